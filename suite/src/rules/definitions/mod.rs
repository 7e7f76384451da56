//! What a server lists: each definition by itself, and the list as a whole.

mod headers;
pub mod subschemas;
pub mod tool;

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::inspection::{BadValue, Inspection};
use super::{advice, content};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::session::{Kind, ListEnd, Listing, Observation};
use crate::verdict::Context;

pub fn watch(observation: &Observation, cx: &mut Context) {
    let Observation::Listed(listing) = observation else { return };
    let is_lossy = listing.pages.iter().any(|page| page.reply.lossy);
    if listing.kind == Kind::Tools && (is_lossy || listing.end != ListEnd::Complete) {
        tool::doubt_all(cx);
    }
    if is_lossy {
        return cx.note_gap(format!("`{}` was too large or odd to judge", listing.kind.method()));
    }
    let known = cx.session.catalog.items(listing.kind).map(|item| item.value);
    let is_unchanged = listing.items().map(|item| item.value).eq(known);
    if !is_unchanged || listing.pages.len() > 1 {
        duplicates(listing, cx);
    }
    if is_unchanged {
        return;
    }
    for item in listing.items().filter(|item| item.value.is_object()) {
        let inspection = Inspection::item(item);
        match listing.kind {
            Kind::Resources | Kind::Templates => content::resource(inspection, item.value, cx),
            Kind::Prompts | Kind::Tools => content::trimmings(inspection, item.value, cx),
        }
        match listing.kind {
            Kind::Tools => tool::judge(inspection, item.value, cx),
            Kind::Prompts => repeated_arguments(inspection, item.value, cx),
            Kind::Resources | Kind::Templates => {}
        }
    }
    if listing.kind == Kind::Tools {
        advice::tools::judge(listing, cx);
    }
    if listing.items().any(|item| item.has_huge_name()) {
        let method = listing.kind.method();
        cx.note_gap(format!(
            "An entry of {method} was not used, since a name or URI in it is too long."
        ));
    }
}

fn duplicates(listing: &Listing, cx: &mut Context) {
    // Pages that loop or never end repeat their entries, and have a rule of their own.
    if matches!(listing.end, ListEnd::Loop | ListEnd::Limit) || listing.items().nth(1).is_none() {
        return;
    }
    let rule = match listing.kind {
        Kind::Tools => Rule::ToolNameDuplicate,
        _ => Rule::ListEntryDuplicate,
    };
    // An entry may slip onto the next page of a list that changes while it is read.
    let before = cx.session.catalog.items(listing.kind).map(|item| item.key());
    let stands_still = listing.items().map(|item| item.key()).eq(before);
    let mut pages = HashMap::default();
    for (item, key) in listing.items().filter_map(|item| Some((item, item.key()?))) {
        let earlier = pages.insert(key, item.page);
        if !stands_still && earlier.is_some_and(|page| !Rc::ptr_eq(page, item.page)) {
            cx.doubt(rule);
            continue;
        }
        let problem = earlier.map(|_| {
            let key = item.value.field(listing.kind.key());
            BadValue::new(key, format!("{} is listed twice", key.brief()), "listed before")
        });
        Inspection::item(item).judge(rule, problem, cx);
    }
    // The twin of an entry may be on a page that did not come.
    if listing.end != ListEnd::Complete {
        cx.doubt(rule);
    }
}

fn repeated_arguments(inspection: Inspection, prompt: &Value, cx: &mut Context) {
    let mut seen = HashSet::default();
    let mut names = prompt.list("arguments").iter().map(|argument| argument.field("name"));
    let repeated = names.find(|name| name.as_str().is_some_and(|name| !seen.insert(name)));
    let problem = repeated.map(|name| {
        BadValue::new(
            name,
            format!("the argument {} is listed twice", name.brief()),
            "listed before",
        )
    });
    inspection.judge(Rule::ListEntryDuplicate, problem, cx);
}
