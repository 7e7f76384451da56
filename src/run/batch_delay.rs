//! Lets replies gather. Waking for each reply and each line of stderr costs about as much as a
//! quick server spends on the call, and on a small machine the server pays for it.

use std::cell::Cell;
use std::time::Duration;

const LONGEST: Duration = Duration::from_millis(4);

thread_local! {
    static NEXT: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Asks for a nap the next time that no session has anything to do.
pub(super) fn allow(length: Duration) {
    NEXT.set(length.min(LONGEST));
}

/// For the runtime to call before it waits for events. No event ends this sleep.
pub fn take() {
    let length = NEXT.take();
    if !length.is_zero() {
        std::thread::sleep(length);
    }
}
