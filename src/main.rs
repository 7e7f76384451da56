use std::env;
use std::path::Path;
use std::process::ExitCode;

use mcp_conform::cli;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    mcp_conform::run_if_helper();
    if let Some(path) = path_without_uvx() {
        // SAFETY: there is no other thread yet.
        unsafe { env::set_var("PATH", path) };
    }
    if cfg!(windows) {
        // Our limits on nesting count on the 8 MiB of stack that Unix gives. Windows gives 1 MiB.
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(cli::main);
        let outcome = thread.expect("a thread can be started").join();
        return outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    }
    cli::main()
}

/// uvx puts the environment that it made for us first on PATH, where its `python` would hide the
/// user's. `uv run` does the same with the user's own, and names that in `VIRTUAL_ENV`.
fn path_without_uvx() -> Option<std::ffi::OsString> {
    let path = env::var_os("UV").and(env::var_os("PATH"))?;
    let mut folders = env::split_paths(&path);
    let first = folders.next()?.canonicalize().ok()?;
    let is_ours = env::current_exe().ok()?.canonicalize().ok()?.parent() == Some(&first);
    let active = env::var_os("VIRTUAL_ENV").and_then(|own| Path::new(&own).canonicalize().ok());
    let is_foreign =
        first.with_file_name("pyvenv.cfg").exists() && active.as_deref() != first.parent();
    (is_ours && is_foreign).then(|| env::join_paths(folders).ok())?
}
