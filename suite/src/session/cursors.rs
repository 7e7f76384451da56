//! The cursors that the server has issued in a session.

use foldhash::HashSet;

use super::Exchange;
use crate::json::JsonExt;

/// Past this many bytes of cursors, we no longer know which were issued.
const MOST_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Cursors {
    issued: HashSet<String>,
    bytes: usize,
}

impl Cursors {
    pub(super) fn is_invented(&self, cursor: &str) -> bool {
        self.bytes < MOST_BYTES && !self.issued.contains(cursor)
    }

    pub(super) fn note_reply(&mut self, page: &Exchange) {
        if let Some(next) = page.result().text("nextCursor")
            && self.bytes < MOST_BYTES
            && self.issued.insert(next.to_owned())
        {
            self.bytes += next.len() + size_of::<String>();
        }
    }
}
