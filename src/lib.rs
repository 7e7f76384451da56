//! The part of mcp-conform that does I/O. What it knows of the protocol is in `mcp-conform-suite`.

pub mod cli;
mod memory;
pub mod render;
pub mod run;
pub mod server;
mod text_file;
mod transport;
mod versions;
