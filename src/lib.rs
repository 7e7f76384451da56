//! The part of mcp-conform that does I/O. What it knows of the protocol is in `mcp-conform-suite`.

mod atomic_file;
pub mod cli;
pub mod escape;
mod memory;
pub mod render;
pub mod run;
pub mod server;
mod stderr;
mod text_file;
mod transport;
mod versions;
