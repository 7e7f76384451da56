//! The part of mcp-conform that does I/O. What it knows of the protocol is in `mcp-conform-suite`.

mod atomic_file;
pub mod cli;
pub mod escape;
mod memory;
mod monitor;
pub mod render;
mod repository;
mod reproducers;
pub mod run;
pub mod server;
mod stderr;
mod text_file;
mod timing;
mod transport;
mod versions;

pub use server::sandbox::run_if_helper;
