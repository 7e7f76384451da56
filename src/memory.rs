//! The resident size of this process, by which a server's output is bounded.

// It is this crate that links the functions below.
use mimalloc as _;

unsafe extern "C" {
    safe fn mi_collect(force: bool);
    safe fn mi_process_info(
        elapsed: Option<&mut usize>,
        user: Option<&mut usize>,
        system: Option<&mut usize>,
        resident: Option<&mut usize>,
        peak_resident: Option<&mut usize>,
        committed: Option<&mut usize>,
        peak_committed: Option<&mut usize>,
        page_faults: Option<&mut usize>,
    );
}

/// Whether at most `bytes` are resident, if need be once free pages have gone back to the system.
pub fn is_within(bytes: usize) -> bool {
    resident() <= bytes || {
        mi_collect(true);
        resident() <= bytes
    }
}

fn resident() -> usize {
    from_kernel().unwrap_or_else(|| {
        let mut resident = 0;
        mi_process_info(None, None, None, Some(&mut resident), None, None, None, None);
        resident
    })
}

/// On Linux the allocator only estimates it.
fn from_kernel() -> Option<usize> {
    cfg_select! {
        target_os = "linux" => {
            let pages = procfs::process::Process::myself().ok()?.statm().ok()?.resident;
            usize::try_from(pages * procfs::page_size()).ok()
        }
        _ => None,
    }
}
