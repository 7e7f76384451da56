//! What a server offers, gathered from the pages of its lists.

use std::rc::Rc;

use foldhash::HashMap;
use serde_json::Value;

use super::{Item, ListEnd, Listing, Schemas, Tool};
use crate::json::JsonExt;
pub use crate::kind::Kind;
use crate::revision::Revision;
use crate::subject::Subject;

#[derive(Clone, Default)]
pub struct Catalog {
    /// The latest walk of each kind that came to an end.
    listings: [Option<Rc<Listing>>; 4],
    /// The same when a tool that may write was first called.
    before_writes: Option<[Option<Rc<Listing>>; 4]>,
    tools: Rc<Tools>,
}

#[derive(Default)]
struct Tools {
    in_order: Vec<Rc<Tool>>,
    places: HashMap<String, usize>,
}

impl Catalog {
    pub fn listing(&self, kind: Kind) -> Option<&Rc<Listing>> {
        self.listings[kind as usize].as_ref()
    }

    pub fn items(&self, kind: Kind) -> impl Iterator<Item = Item<'_>> {
        self.listing(kind).into_iter().flat_map(|listing| listing.items())
    }

    /// Without what our own calls have added or removed.
    pub fn original_items(&self, kind: Kind) -> impl Iterator<Item = Item<'_>> {
        let before = self.before_writes.as_ref().and_then(|all| all[kind as usize].as_ref());
        before.or(self.listing(kind)).into_iter().flat_map(|listing| listing.items())
    }

    pub(super) fn note_write(&mut self) {
        self.before_writes.get_or_insert_with(|| self.listings.clone());
    }

    /// The items that a request can name.
    pub fn usable(&self, kind: Kind) -> impl Iterator<Item = Item<'_>> {
        self.items(kind).filter(|item| item.key().is_some() && !item.has_huge_name())
    }

    pub fn has(&self, kind: Kind, key: &str) -> bool {
        self.listing(kind).is_some_and(|listing| listing.keys().contains(key))
    }

    /// Whether the whole list was seen, and `key` is not in it.
    pub fn lacks(&self, kind: Kind, key: &str) -> bool {
        let complete = self.listing(kind).filter(|listing| listing.end == ListEnd::Complete);
        complete.is_some_and(|listing| !listing.keys().contains(key))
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

    /// The listed tool, prompt, resource or template that a request is for.
    pub fn addressed_by(&self, request: &Value) -> Option<Subject> {
        let params = request.field("params");
        let listed = |kind: Kind| {
            let key = params.text(kind.key()).filter(|key| self.has(kind, key))?;
            Some(Subject::item(kind, key))
        };
        let template =
            || Some(Subject::item(Kind::Templates, self.template_of(params.text("uri")?)?));
        match request.text("method")? {
            "tools/call" => listed(Kind::Tools),
            "prompts/get" => listed(Kind::Prompts),
            "resources/read" => listed(Kind::Resources).or_else(template),
            _ => None,
        }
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
            for (name, item) in named.filter(|(_, item)| !item.has_huge_name()) {
                let known = self.tool(name).filter(|tool| *tool.definition == *item.value).cloned();
                let definition = item.into();
                let tool = known.unwrap_or_else(|| Tool::new(name, definition, revision, schemas));
                let place = *tools.places.entry(name.to_owned()).or_insert(tools.in_order.len());
                match tools.in_order.get_mut(place) {
                    // Either of two with one name may run, so the less safe one stands for both.
                    Some(namesake) if tool.changes_state => *namesake = tool,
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
