//! The allocator, which counts what the heap holds so that a server's output can be bounded by it.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use mimalloc::MiMalloc;

/// A thread adds to the shared count in steps of this size, which keeps counting cheap.
const STEP: usize = 256 << 10;
/// Freed pages go back to the system once the heap is this far below its peak. The allocator
/// itself waits a while, in which a few large messages would double the resident size.
const SLACK: isize = 24 << 20;

static HELD: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static UNCOUNTED: Cell<isize> = const { Cell::new(0) };
}

unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

/// About how many bytes of the heap are in use.
pub fn held() -> usize {
    HELD.load(Relaxed).try_into().unwrap_or(0)
}

pub struct Metered;

// SAFETY: each call goes to mimalloc unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Metered {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        unsafe { MiMalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { MiMalloc.dealloc(block, layout) };
        count(-layout.size().cast_signed());
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // Both blocks are there while the bytes are copied.
        count(size.cast_signed());
        let moved = unsafe { MiMalloc.realloc(block, layout, size) };
        count(-layout.size().cast_signed());
        moved
    }
}

#[inline]
fn count(change: isize) {
    let uncounted = UNCOUNTED.get().wrapping_add(change);
    if uncounted.unsigned_abs() < STEP {
        UNCOUNTED.set(uncounted);
    } else {
        settle(uncounted);
    }
}

#[cold]
fn settle(change: isize) {
    UNCOUNTED.set(0);
    let held = HELD.fetch_add(change, Relaxed).wrapping_add(change);
    if PEAK.fetch_max(held, Relaxed).wrapping_sub(held) > SLACK {
        PEAK.store(held, Relaxed);
        mi_collect(true);
    }
}
