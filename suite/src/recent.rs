//! Queues that forget their oldest entry, so that a session may go on for hours.

use std::collections::VecDeque;

pub trait Recent<T> {
    /// Adds `entry` at the back, and keeps at most `most`.
    fn remember(&mut self, entry: T, most: usize);
}

impl<T> Recent<T> for VecDeque<T> {
    #[inline]
    fn remember(&mut self, entry: T, most: usize) {
        if self.len() == most {
            self.pop_front();
        }
        self.push_back(entry);
    }
}
