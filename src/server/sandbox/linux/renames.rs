//! An overlay refuses to rename a folder that exists outside. So just before the server does that,
//! we put a copy in its place.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::libc::{self, seccomp_notif};

/// The system calls, and whether a folder's descriptor comes before the path.
pub const CALLS: &[(libc::c_long, bool)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_renameat, true),
    // The library names this `renameat` only for musl.
    #[cfg(target_arch = "aarch64")]
    (38, true),
    (libc::SYS_renameat2, true),
];

/// Where this fails, so does the call.
pub fn prepare(call: &seccomp_notif, has_descriptor: bool) -> io::Result<()> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let address = call.data.args[usize::from(has_descriptor)];
    File::open(format!("/proc/{}/mem", call.pid))?.read_at(&mut bytes, address)?;
    let path = CStr::from_bytes_until_nul(&bytes).map_err(io::Error::other)?;
    let start = match call.data.args[0] as libc::c_int {
        folder if has_descriptor && folder != libc::AT_FDCWD => format!("fd/{folder}"),
        _ => "cwd".to_owned(),
    };
    let path = PathBuf::from(format!("/proc/{}/{start}", call.pid))
        .join(OsStr::from_bytes(path.to_bytes()));
    if fs::symlink_metadata(&path)?.is_dir() { replace(&path.canonicalize()?) } else { Ok(()) }
}

fn replace(folder: &Path) -> io::Result<()> {
    let beside = folder.with_file_name(".mcp-conform-copy");
    match fs::rename(folder, &beside) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            copy(folder, &beside).inspect_err(|_| _ = fs::remove_dir_all(&beside))?;
            fs::remove_dir_all(folder)?;
        }
        outcome => outcome?,
    }
    fs::rename(beside, folder)
}

/// By hard links, so that a file which the server has open stays the same file.
fn copy(folder: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() { copy(&from, &to) } else { fs::hard_link(from, to) }?;
    }
    fs::set_permissions(to, fs::metadata(folder)?.permissions())
}
