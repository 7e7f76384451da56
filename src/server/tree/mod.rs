//! Each platform's way to keep hold of a process and its descendants.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::Tree;
#[cfg(windows)]
pub use windows::Tree;
