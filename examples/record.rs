//! Checks a server as `mcp-conform` does, and writes the transcript.
//!
//!     cargo run --example record -- FILE [replay SCRIPT] [OPTIONS] -- COMMAND

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    mcp_conform::run_if_helper();
    let mut words: Vec<_> = std::env::args_os().collect();
    if words.len() < 3 {
        eprintln!("usage: record FILE [replay SCRIPT] [OPTIONS] -- COMMAND");
        return ExitCode::from(2);
    }
    let file = words.remove(1);
    mcp_conform::cli::main_with(words, Some(file.into()))
}
