//! The resident size of this process, by which a server's output is bounded.

use std::cell::Cell;
use std::time::{Duration, Instant};

use mcp_conform_suite::limits::Limits;
use mcp_conform_suite::transcript::Event;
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

/// Measuring is too slow to do for each event, and memory cannot grow by much in this time.
const READING_LASTS: Duration = Duration::from_millis(5);
/// Readings are rounded up to this, so that a transcript has few of them.
const STEP: usize = 4 << 20;

thread_local! {
    static LATEST: Cell<Option<(Instant, usize)>> = const { Cell::new(None) };
}

/// What a session with these limits has to be told before its next event, if anything.
pub fn news(limits: &Limits) -> Option<Event> {
    let bytes = in_use(limits);
    (bytes != limits.memory_in_use).then_some(Event::Memory(bytes))
}

pub fn in_use(limits: &Limits) -> usize {
    let bytes = match LATEST.get() {
        Some((taken, bytes)) if taken.elapsed() < READING_LASTS => bytes,
        _ => {
            let mut bytes = resident();
            if bytes > limits.memory / 2 {
                // Free pages go back to the system.
                mi_collect(true);
                bytes = resident();
            }
            LATEST.set(Some((Instant::now(), bytes)));
            bytes
        }
    };
    bytes.next_multiple_of(STEP)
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
