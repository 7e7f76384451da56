//! What a server offers, gathered from the pages of its lists.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::shared::{Compiled, Schemas};
use super::{Exchange, Habits, Message};
use crate::evidence::shorten;
use crate::json::JsonExt;
use crate::limits::Limits;
use crate::report::Excerpt;
use crate::revision::Revision;
use crate::safety;
use crate::schema::Schema;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub fn listed_by(method: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.method() == method)
    }

    pub fn method(self) -> &'static str {
        ["tools/list", "prompts/list", "resources/list", "resources/templates/list"][self as usize]
    }

    /// The member of the result that holds the items.
    pub fn field(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self as usize]
    }

    /// The member of an item that identifies it.
    pub fn key(self) -> &'static str {
        ["name", "name", "uri", "uriTemplate"][self as usize]
    }

    pub fn capability(self) -> &'static str {
        ["tools", "prompts", "resources", "resources"][self as usize]
    }

    pub fn subject(self, key: &str) -> String {
        format!("{}{}", self.noun(), shorten(key, 200))
    }

    /// The kind of item that a finding's subject names, if it names one.
    pub fn of_subject(subject: &str) -> Option<Self> {
        Self::ALL.into_iter().rfind(|kind| subject.starts_with(kind.noun()))
    }

    fn noun(self) -> &'static str {
        ["tool ", "prompt ", "resource ", "resource template "][self as usize]
    }
}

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
    /// A page gave a cursor that had been followed before.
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

    pub fn subject(&self) -> String {
        self.key().map_or_else(|| self.kind.method().to_owned(), |key| self.kind.subject(key))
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

#[derive(Clone, Default)]
pub struct Catalog {
    /// The latest walk of each kind that came to an end.
    listings: [Option<Rc<Listing>>; 4],
    tools: Rc<Tools>,
}

#[derive(Default)]
struct Tools {
    in_order: Vec<Rc<Tool>>,
    places: HashMap<String, usize>,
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
        walk.keys.extend(items.iter().filter_map(|item| item.text(kind.key())).map(str::to_owned));
        walk.items += items.len();
        walk.bytes += page.reply.bytes.len();
        walk.pages.push(page.clone());
        let repeats = walk.pages.len() > 3 && (1..walk.items / 4).contains(&walk.keys.len());
        walk.end = match page.result().text("nextCursor") {
            None if page.error().is_some() => ListEnd::Refused,
            None => ListEnd::Complete,
            Some(cursor) if !walk.cursors.insert(cursor.to_owned()) => ListEnd::Loop,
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

impl Catalog {
    pub fn listing(&self, kind: Kind) -> Option<&Rc<Listing>> {
        self.listings[kind as usize].as_ref()
    }

    pub fn items(&self, kind: Kind) -> impl Iterator<Item = Item<'_>> {
        self.listing(kind).into_iter().flat_map(|listing| listing.items())
    }

    pub fn has(&self, kind: Kind, key: &str) -> bool {
        self.listing(kind).is_some_and(|listing| listing.keys.contains(key))
    }

    /// Whether the whole list was seen, and `key` is not in it.
    pub fn lacks(&self, kind: Kind, key: &str) -> bool {
        let complete = self.listing(kind).filter(|listing| listing.end == ListEnd::Complete);
        complete.is_some_and(|listing| !listing.keys.contains(key))
    }

    pub fn find(&self, kind: Kind, key: &str) -> Option<Item<'_>> {
        self.items(kind).find(|item| item.key() == Some(key))
    }

    pub fn tool(&self, name: &str) -> Option<&Rc<Tool>> {
        self.tools.places.get(name).map(|place| &self.tools.in_order[*place])
    }

    /// Each tool once, in the server's order.
    pub fn tools(&self) -> &[Rc<Tool>] {
        &self.tools.in_order
    }

    /// The template that `uri` most likely came from: the one with the longest matching start.
    pub fn template_of(&self, uri: &str) -> Option<&str> {
        let start = |template: &str| template.find('{').unwrap_or(template.len());
        let templates = self.items(Kind::Templates).filter_map(|item| item.key());
        let matching = templates.filter(|template| uri.starts_with(&template[..start(template)]));
        matching.max_by_key(|template| start(template))
    }

    pub(super) fn store(
        &mut self,
        mut listing: Rc<Listing>,
        revision: Revision,
        schemas: &Rc<Schemas>,
    ) {
        if let Some(listing) = Rc::get_mut(&mut listing) {
            listing.pages.iter_mut().for_each(|page| schemas.share_page(page));
        }
        if listing.kind == Kind::Tools {
            let mut tools = Tools::default();
            let named = listing.items().filter_map(|item| Some((item.key()?, item)));
            for (name, item) in named.filter(|(name, _)| name.len() <= Tool::LONGEST_NAME) {
                let known = self.tool(name).filter(|tool| *tool.definition == *item.value).cloned();
                let definition = Definition { page: item.page.reply.clone(), index: item.index };
                let tool = known.unwrap_or_else(|| Tool::new(name, definition, revision, schemas));
                let place = *tools.places.entry(name.to_owned()).or_insert(tools.in_order.len());
                match tools.in_order.get_mut(place) {
                    // Either of two with one name may run, so the less safe one stands for both.
                    Some(namesake) if tool.writes => *namesake = tool,
                    Some(_) => {}
                    None => tools.in_order.push(tool),
                }
            }
            self.tools = Rc::new(tools);
        }
        let kind = listing.kind;
        self.listings[kind as usize] = Some(listing);
    }
}

/// A tool's entry, where it stands in its page. A copy would double the memory of a long list.
pub struct Definition {
    page: Rc<Message>,
    index: usize,
}

impl std::ops::Deref for Definition {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.page.value().field("result").field(Kind::Tools.field())[self.index]
    }
}

#[cfg(test)]
impl From<Value> for Definition {
    fn from(entry: Value) -> Self {
        let page = serde_json::json!({"result": {"tools": [entry]}}).to_string().into_bytes();
        let json = crate::wire::json::parse(&page).unwrap();
        let page = Message::new(crate::report::Source::Received, Duration::ZERO, page, json);
        Self { page: page.into(), index: 0 }
    }
}

pub struct Tool {
    pub name: String,
    pub definition: Definition,
    /// It is not known to be read-only.
    pub writes: bool,
    pub habits: Habits,
    revision: Revision,
    schemas: Rc<Schemas>,
    input: OnceCell<Option<Compiled>>,
    output: OnceCell<Option<Compiled>>,
}

impl Tool {
    /// A longer name would be copied into each call, and no host takes one.
    pub const LONGEST_NAME: usize = 4 << 10;

    pub(crate) fn new(
        name: &str,
        definition: Definition,
        revision: Revision,
        schemas: &Rc<Schemas>,
    ) -> Rc<Self> {
        Rc::new(Self {
            name: name.to_owned(),
            writes: !safety::is_read_only(name, &definition),
            definition,
            habits: Habits::default(),
            revision,
            schemas: schemas.clone(),
            input: OnceCell::new(),
            output: OnceCell::new(),
        })
    }

    pub fn subject(&self) -> String {
        Kind::Tools.subject(&self.name)
    }

    /// `None` when it is absent or cannot be compiled.
    pub fn input_schema(&self) -> Option<&Schema> {
        self.schema(&self.input, "inputSchema")
    }

    pub fn output_schema(&self) -> Option<&Schema> {
        self.schema(&self.output, "outputSchema")
    }

    fn schema<'a>(&self, cell: &'a OnceCell<Option<Compiled>>, key: &str) -> Option<&'a Schema> {
        let declared = self.definition.member(key).filter(|schema| schema.is_object());
        let compile = || declared.map(|schema| self.schemas.compile(schema, self.revision));
        cell.get_or_init(compile).as_deref()?.as_ref().ok()
    }
}

impl std::fmt::Debug for Tool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.subject())
    }
}
