//! A walk through the pages of a list.

use std::rc::Rc;
use std::time::Duration;

use foldhash::HashSet;
use serde_json::Value;

use super::{Exchange, Kind};
use crate::client::META_CLIENT;
use crate::json::JsonExt;
use crate::limits::Limits;
use crate::report::Excerpt;
use crate::subject::Subject;

/// In bytes. A URI or a cursor may hold data.
const LONGEST_NAME: usize = 4 << 10;
const LONGEST_URI: usize = 256 << 10;
const LONGEST_CURSOR: usize = 256 << 10;

/// One walk through the pages of a list.
#[derive(Debug)]
pub struct Listing {
    pub kind: Kind,
    pub pages: Vec<Rc<Exchange>>,
    pub end: ListEnd,
    /// The limit that ended it, in words that can follow "after".
    pub limit: String,
    keys: HashSet<String>,
    cursors: HashSet<String>,
    items: usize,
    bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListEnd {
    Complete,
    /// A page gave a cursor that had been followed before, and no new entry.
    Loop,
    /// It went past our limits.
    Limit,
    /// A page after the first was refused with this exchange, the last of `pages`.
    Refused,
}

/// An entry of a list, and where it stands in the traffic.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub kind: Kind,
    pub value: &'a Value,
    pub page: &'a Rc<Exchange>,
    pub index: usize,
}

impl<'a> Item<'a> {
    pub fn key(&self) -> Option<&'a str> {
        self.value.text(self.kind.key())
    }

    /// Whether a request for it would have to repeat a name or URI that no host takes.
    pub fn has_huge_name(&self) -> bool {
        let most = if self.kind == Kind::Resources { LONGEST_URI } else { LONGEST_NAME };
        let arguments = self.value.list("arguments").iter().filter_map(|one| one.text("name"));
        arguments.chain(self.key()).any(|name| name.len() > most)
    }

    pub fn subject(&self) -> Subject {
        self.key().map_or_else(
            || Subject::method(self.kind.method()),
            |key| Subject::item(self.kind, key),
        )
    }

    /// Marks the value at `pointer` within the item.
    pub fn excerpt_at(&self, pointer: &str, label: &str) -> Excerpt {
        let pointer = format!("/result/{}/{}{pointer}", self.kind.field(), self.index);
        self.page.reply.excerpt_at(&pointer, label)
    }
}

impl Listing {
    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        self.pages.iter().flat_map(move |page| {
            let values = page.result().list(self.kind.field()).iter().enumerate();
            values.map(move |(index, value)| Item { kind: self.kind, value, page, index })
        })
    }

    pub fn keys(&self) -> &HashSet<String> {
        &self.keys
    }

    /// When its first page was asked for.
    pub fn began(&self) -> Duration {
        self.pages.first().map_or(Duration::ZERO, |page| page.request.message.at)
    }

    /// Whether it was asked for with `clientInfo`.
    pub fn names_client(&self) -> bool {
        self.pages.first().is_some_and(|page| !page.request.message.meta(META_CLIENT).is_null())
    }

    /// An entry that differs from an earlier walk, and how. Only of tools do the details count:
    /// the size and date of a resource change with its content.
    pub fn change_from<'a>(&'a self, before: &'a Self) -> Option<(Item<'a>, &'static str)> {
        let only_in = |one: &'a Self, other: &Self| {
            one.items().find(|item| item.key().is_some_and(|key| !other.keys.contains(key)))
        };
        let redefined = || {
            let old: HashSet<&Value> = before.items().map(|item| item.value).collect();
            self.items().find(|item| self.kind == Kind::Tools && !old.contains(item.value))
        };
        (only_in(self, before).map(|item| (item, "was added")))
            .or_else(|| only_in(before, self).map(|item| (item, "was removed")))
            .or_else(|| redefined().map(|item| (item, "was redefined")))
    }

    fn limit_passed(&self, limits: &Limits) -> Option<String> {
        // What the catalog, the rules and the report will add for each entry.
        const ENTRY_BYTES: usize = 1 << 10;
        const ORDINARY_ITEMS: usize = 2_000;
        let taken = self.pages.last()?.reply.at.saturating_sub(self.began());
        Some(if self.items >= limits.list_items {
            format!("{} entries, the limit of --max-list-items", limits.list_items)
        } else if self.bytes > limits.message_size {
            format!("{} bytes, the limit of --max-message-size", limits.message_size)
        } else if self.next_cursor()?.len() > LONGEST_CURSOR {
            format!("a page whose cursor has over {LONGEST_CURSOR} bytes")
        } else if self.pages.len() >= limits.list_pages {
            format!("{} pages, the most of --limit list-pages", limits.list_pages)
        } else if taken > limits.list_time {
            format!("{:?}, the most of --limit list-time", limits.list_time)
        } else if self.items > ORDINARY_ITEMS && !limits.has_room(self.items * ENTRY_BYTES) {
            "as many entries as fit --limit memory".to_owned()
        } else {
            return None;
        })
    }

    fn next_cursor(&self) -> Option<&str> {
        self.pages.last()?.result().text("nextCursor")
    }
}

/// The walks that are under way.
#[derive(Default)]
pub(super) struct Walks([Option<Listing>; 4]);

impl Walks {
    pub fn next_cursor(&self, kind: Kind) -> Option<&str> {
        self.0[kind as usize].as_ref()?.next_cursor()
    }

    /// Adds a page to its walk, and returns the walk if that ends it.
    pub fn follow(&mut self, kind: Kind, page: &Rc<Exchange>, limits: Limits) -> Option<Listing> {
        let mut walk = match page.request.params().text("cursor") {
            None if page.error().is_some() => return None,
            None => Listing {
                kind,
                pages: Vec::new(),
                end: ListEnd::Complete,
                limit: String::new(),
                keys: HashSet::default(),
                cursors: HashSet::default(),
                items: 0,
                bytes: 0,
            },
            cursor => self.0[kind as usize].take_if(|walk| walk.next_cursor() == cursor)?,
        };
        let items = page.result().list(kind.field());
        let known = walk.keys.len();
        walk.keys.extend(items.iter().filter_map(|item| item.text(kind.key())).map(str::to_owned));
        walk.items += items.len();
        walk.bytes += page.reply.bytes.len();
        walk.pages.push(page.clone());
        let repeats = walk.pages.len() > 3 && (1..walk.items / 4).contains(&walk.keys.len());
        walk.end = match page.result().text("nextCursor") {
            None if page.error().is_some() => ListEnd::Refused,
            None => ListEnd::Complete,
            // One cursor may stand for a position that the server keeps, and moves on.
            Some(cursor) if !walk.cursors.insert(cursor.to_owned()) && walk.keys.len() == known => {
                ListEnd::Loop
            }
            // The cursors are new each time, but the entries are not.
            Some(_) if repeats => ListEnd::Loop,
            Some(_) if let Some(limit) = walk.limit_passed(&limits) => {
                walk.limit = limit;
                ListEnd::Limit
            }
            Some(_) => {
                self.0[kind as usize] = Some(walk);
                return None;
            }
        };
        Some(walk)
    }
}
