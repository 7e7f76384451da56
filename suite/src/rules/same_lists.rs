//! Without a handshake, every connection gets the same lists. A list may change over time, so a
//! difference counts only where time cannot explain it.

use std::collections::BTreeSet;

use foldhash::HashSet;

use crate::client::SERVER_LAG;
use crate::evidence::shorten;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::session::{Kind, ListEnd, Listing, Observation};
use crate::verdict::{Context, Sighting, Violation};

/// How many walks of a session are noted, and how long their lists may be.
const MOST_WALKS: usize = 32;
const MOST_KEYS: usize = 5_000;

#[derive(Default)]
pub struct SameLists {
    has_called: bool,
    has_written: bool,
}

impl SameLists {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::Sent(sent) if sent.method() == "tools/call" => {
                self.has_called = true;
                self.has_written |= sent.changes_state();
            }
            Observation::Listed(listing)
                if listing.end == ListEnd::Complete && cx.session.revision.is_stateless() =>
            {
                same_order(listing, cx);
                // A tool may be meant to change a list. One that only reads may leave a resource.
                let has_cause = match listing.kind {
                    Kind::Tools | Kind::Prompts => self.has_written,
                    Kind::Resources | Kind::Templates => self.has_called,
                };
                if !has_cause {
                    note(listing, cx);
                }
                // Whatever caused a change, it may be this connection's alone.
                let before = cx.session.catalog.listing(listing.kind);
                if before.is_some_and(|before| listing.change_from(before).is_some()) {
                    cx.doubt(row_of(listing.kind));
                }
            }
            _ => {}
        }
    }
}

fn note(listing: &Listing, cx: &mut Context) {
    let (session, noted) = (cx.session, &mut cx.verdicts.sightings);
    let (Some(began), Some(opening), Some(first)) =
        (session.began, &session.opening, listing.pages.first())
    else {
        return;
    };
    if noted.len() >= MOST_WALKS || listing.keys().len() > MOST_KEYS {
        return;
    }
    let keys =
        || listing.items().filter(|item| !item.has_huge_name()).filter_map(|item| item.key());
    let same = noted.iter().map(|it| &it.keys).find(|known| known.iter().eq(keys())).cloned();
    noted.push(Sighting {
        kind: listing.kind,
        keys: same.unwrap_or_else(|| keys().map(str::to_owned).collect()),
        session: began,
        asked: began + listing.began(),
        answered: began + session.now,
        age: listing.began().saturating_sub(opening.reply.at),
        names_client: listing.names_client(),
        reply: first.reply.excerpt(),
    });
}

/// Compares a walk of the tools with the one before it.
fn same_order(after: &Listing, cx: &mut Context) {
    let Some(before) = cx.session.catalog.listing(Kind::Tools) else { return };
    // A tool that was removed and added again may take another place.
    let has_changed = after.change_from(before).is_some()
        || cx.session.subscriptions.announced(Kind::Tools, before.began());
    if after.kind != Kind::Tools || after.keys().len() < 2 || has_changed {
        return;
    }
    let moved = before.items().zip(after.items()).find(|(old, new)| old.key() != new.key());
    let violation = moved.map(|(old, new)| {
        let places = [old.excerpt_at("/name", "at first"), new.excerpt_at("/name", "then")];
        Violation::of_method(after.kind.method(), "the same tools came in another order")
            .showing(places)
    });
    cx.judge(Rule::ToolOrderUnstable, violation);
}

/// Holds each list that a session saw against those just before and after it.
pub fn compare(cx: &mut Context) {
    let mut all = std::mem::take(&mut cx.verdicts.sightings);
    all.sort_by_key(|it| it.asked);
    let sessions: BTreeSet<_> = all.iter().map(|it| it.session).collect();
    for seen in &all {
        for session in &sessions {
            let is_own = *session == seen.session;
            let walks = all.iter().filter(|it| {
                (it.session, it.kind) == (*session, seen.kind)
                    && (it.names_client == seen.names_client) != is_own
            });
            let Some(after) = walks.clone().find(|it| it.asked >= seen.answered) else { continue };
            let earlier = walks.filter(|it| it.answered <= seen.asked).rev();
            let Some(since) = earlier.take_while(|it| it.keys == after.keys).last() else {
                continue;
            };
            if is_own {
                with_and_without_name(seen, after, cx);
            } else {
                on_two_connections(seen, since, after, cx);
            }
        }
    }
}

fn with_and_without_name(seen: &Sighting, other: &Sighting, cx: &mut Context) {
    if seen.kind != Kind::Tools || seen.names_client {
        return;
    }
    let violation = only_in(seen, other).or_else(|| only_in(other, seen)).map(|key| {
        let message = format!("whether `{key}` is listed depends on the request's `clientInfo`");
        violation(message, other, seen)
    });
    match violation {
        Some(violation) => cx.fail(Row::LifecycleClientInfoNotDecisive, violation),
        None => cx.pass_no_row(Row::LifecycleClientInfoNotDecisive),
    }
}

/// `seen` fell into a time in which another connection got one list, from `since` until `other`.
fn on_two_connections(seen: &Sighting, since: &Sighting, other: &Sighting, cx: &mut Context) {
    let row = row_of(seen.kind);
    let extra = only_in(seen, other);
    let difference = extra.clone().or_else(|| only_in(other, seen));
    // A list may follow the time since the process began, as when it is still being loaded.
    let is_as_old = (since.age + SERVER_LAG..=other.age).contains(&seen.age);
    let is_reordered = seen.kind == Kind::Tools && !shared(seen, other).eq(shared(other, seen));
    if is_reordered && is_as_old {
        let message = "two processes list the same tools in different orders".to_owned();
        cx.fail(Rule::ToolOrderUnstable, violation(message, other, seen));
    } else if is_reordered {
        cx.doubt(Rule::ToolOrderUnstable);
    }
    match difference {
        None if seen.keys.is_empty() => {}
        None if seen.kind == Kind::Templates => cx.pass_no_row(row),
        None => cx.pass(row),
        Some(key) if is_as_old => {
            let message = format!("at the same moment, only one of two processes lists `{key}`");
            // What is only lacking may yet be loaded.
            let bound = if extra.is_some() { Severity::Error } else { Severity::Warning };
            cx.fail(row, violation(message, other, seen).at_most(bound));
        }
        Some(_) => cx.doubt(row),
    }
}

fn row_of(kind: Kind) -> Row {
    match kind {
        Kind::Tools => Row::ToolsListSameEverywhere,
        Kind::Prompts => Row::PromptsListSameEverywhere,
        Kind::Resources | Kind::Templates => Row::ResourcesListSameEverywhere,
    }
}

fn violation(message: String, one: &Sighting, other: &Sighting) -> Violation {
    Violation::of_method(one.kind.method(), message)
        .showing([one.reply.clone(), other.reply.clone()])
}

fn only_in(one: &Sighting, other: &Sighting) -> Option<String> {
    let known: HashSet<_> = other.keys.iter().collect();
    one.keys.iter().find(|key| !known.contains(key)).map(|key| shorten(key, 100))
}

/// The keys of `one` that `other` has too.
fn shared<'a>(one: &'a Sighting, other: &'a Sighting) -> impl Iterator<Item = &'a String> {
    let known: HashSet<_> = other.keys.iter().collect();
    one.keys.iter().filter(move |key| known.contains(key))
}
