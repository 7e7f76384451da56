//! Cells that anyone may read, and only the session may write, as events arrive.

use std::cell::{Cell, OnceCell};

#[derive(Debug, Default)]
pub struct ReadOnlyCell<T: Copy>(Cell<T>);

impl<T: Copy> ReadOnlyCell<T> {
    #[inline]
    pub fn get(&self) -> T {
        self.0.get()
    }

    pub(super) fn set(&self, value: T) {
        self.0.set(value);
    }
}

#[derive(Debug)]
pub struct ReadOnlyOnce<T>(OnceCell<T>);

impl<T> ReadOnlyOnce<T> {
    pub(super) fn new() -> Self {
        Self(OnceCell::new())
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }

    /// The first value stays.
    pub(super) fn set(&self, value: T) -> &T {
        self.0.get_or_init(|| value)
    }
}
