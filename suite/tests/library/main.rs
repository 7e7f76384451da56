//! The parts of the suite that the rules stand on.

mod gate;
mod json;
mod live;
mod passes;
mod properties;
mod reports;
mod schema;
mod secrets;
mod shape;
mod shape_oracle;
mod tool_status;

use std::path::PathBuf;

/// The folder with the official schemas and the lists of real tools.
fn shared() -> PathBuf {
    std::env::var_os("MCP_CONFORM_SHARED").expect("this test needs MCP_CONFORM_SHARED").into()
}
