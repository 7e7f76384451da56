//! A list has an end, its cursors keep their meaning, and other cursors are refused.

use std::rc::Rc;

use foldhash::HashSet;

use super::{expect_invalid_params, not_refused};
use crate::codes::{INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::rules::envelope::pass_if;
use crate::rules::rate_limit;
use crate::session::{Exchange, Kind, Legality, ListEnd, Listing, Observation};
use crate::verdict::{Context, Violation};

const INVALID_CURSOR: [Row; 2] =
    [Row::PaginationInvalidCursorCode, Row::PaginationInvalidCursorGraceful];

#[derive(Default)]
pub struct Pagination {
    /// For each list, a cursor that gave another page. It is a violation if the list has not changed.
    suspects: [Option<Violation>; 4],
}

impl Pagination {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::Exchange(page) => {
                let Some(kind) = Kind::listed_by(page.method()) else { return };
                match (page.request.params().text("cursor"), page.request.legality()) {
                    (Some(cursor), Legality::Legal) => self.repeated(kind, cursor, page, cx),
                    (Some(cursor), Legality::BadValue) => invented(kind, cursor, page, cx),
                    _ => {}
                }
            }
            Observation::Listed(listing) => self.listed(listing, cx),
            _ => {
                let Some(lost) = observation.lost_request(cx.session) else { return };
                if Kind::listed_by(lost.method()).is_some()
                    && lost.params().text("cursor").is_some()
                {
                    match lost.legality() {
                        Legality::Legal => cx.doubt(Rule::CursorUnstable),
                        _ => cx.doubt(INVALID_CURSOR),
                    }
                }
            }
        }
    }

    fn repeated(&mut self, kind: Kind, cursor: &str, page: &Exchange, cx: &mut Context) {
        let Some(listing) = cx.session.catalog.listing(kind) else { return };
        let same_cursor = |old: &&Rc<Exchange>| old.request.params().text("cursor") == Some(cursor);
        let Some(first) = listing.pages.iter().find(same_cursor) else { return };
        if matches!(listing.end, ListEnd::Loop | ListEnd::Refused) {
            return;
        }
        if page.error().is_none() && keys(kind, first) == keys(kind, page) {
            return pass_if(!page.result().list(kind.field()).is_empty(), Rule::CursorUnstable, cx);
        }
        // In a new walk, the cursor has been issued anew.
        if cx.session.next_cursor(kind) != Some(cursor) {
            cx.doubt(Rule::CursorUnstable);
        }
        if cx.session.subscriptions.announced(kind, listing.began()) {
            return;
        }
        let outcome = page.error().map_or("other entries".to_owned(), |_| page.reaction());
        let message = format!("a cursor that was used again got {outcome}, on an unchanged list");
        let violation =
            Violation::of_method(kind.method(), message).showing([first.reply.excerpt()]);
        let violation = violation.at(&page.request.message, "/params/cursor", "used before");
        self.suspects[kind as usize].get_or_insert(violation.showing([page.reply.excerpt()]));
    }

    fn listed(&mut self, listing: &Listing, cx: &mut Context) {
        let (kind, pages) = (listing.kind, listing.pages.len());
        let Some(last) = listing.pages.last() else { return };
        let violation = |message: String| Violation::of_method(kind.method(), message);
        let cut_short = |cause: &str| {
            format!("Only the start of `{}` was checked, because {cause}.", kind.method())
        };
        let suspect = self.suspects[kind as usize].take();
        // A client that cannot get to the end has not been given the list.
        match (listing.end, kind) {
            (ListEnd::Complete | ListEnd::Limit, _) | (_, Kind::Templates) => {}
            (_, Kind::Tools) => cx.doubt(Rule::ToolsNotServed),
            (_, Kind::Prompts) => cx.doubt(Rule::PromptsNotServed),
            (_, Kind::Resources) => cx.doubt(Rule::ResourcesNotServed),
        }
        match listing.end {
            ListEnd::Complete => {
                if pages > 1 {
                    cx.pass(Rule::PaginationLoop);
                }
                let before = cx.session.catalog.listing(kind);
                if let Some(violation) = suspect
                    && before.is_some_and(|before| before.keys() == listing.keys())
                {
                    cx.fail(Rule::CursorUnstable, violation);
                }
            }
            ListEnd::Loop => {
                let violation = violation(format!("page {pages} leads back to an earlier page"));
                let violation =
                    violation.in_reply(last, "/result/nextCursor", "the list never ends");
                cx.fail(Rule::PaginationLoop, violation);
                cx.doubt(Rule::CursorUnstable);
                cx.note_gap(cut_short("its pages run in a circle"));
            }
            ListEnd::Limit => {
                let limit = &listing.limit;
                let violation = violation(format!("the list had not ended after {limit}"));
                cx.fail(
                    Rule::OutputLimit,
                    violation.in_reply(last, "/result/nextCursor", "yet more"),
                );
                cx.note_gap(cut_short(&format!("it goes on past {limit}")));
            }
            ListEnd::Refused => {
                cx.note_gap(cut_short("a later page was refused"));
                if !cx.session.subscriptions.announced(kind, listing.began())
                    && !rate_limit::is_hit(last)
                {
                    let message = format!(
                        "the cursor that the server had just issued got {}",
                        last.reaction()
                    );
                    cx.fail(
                        Rule::CursorUnstable,
                        violation(message).in_reply(last, "/error", "refused"),
                    );
                }
            }
        }
    }
}

fn keys(kind: Kind, page: &Exchange) -> HashSet<&str> {
    page.result().list(kind.field()).iter().filter_map(|item| item.text(kind.key())).collect()
}

fn invented(kind: Kind, cursor: &str, page: &Exchange, cx: &mut Context) {
    let Some(listing) = cx.session.catalog.listing(kind) else { return };
    const WHAT: &str = "an invalid cursor";
    let [code, graceful] = INVALID_CURSOR;
    // A number or a token may be a good cursor that we were never given. Several words are not.
    let is_nonsense = cursor.trim().contains(' ') && cursor.contains(char::is_alphabetic);
    let is_served = listing.end != ListEnd::Refused;
    match page.code() {
        Some(METHOD_NOT_FOUND) => return cx.doubt(INVALID_CURSOR),
        // A list of one page has no cursors to check, and loses nothing by ignoring one.
        None if !is_nonsense || listing.pages.len() == 1 => return cx.doubt(code),
        Some(INVALID_PARAMS) if !is_nonsense => return,
        _ => expect_invalid_params(code, page, WHAT, is_served, cx),
    }
    match page.code() {
        Some(INTERNAL_ERROR) => cx.fail(graceful, not_refused(page, WHAT)),
        Some(INVALID_PARAMS) if is_served => cx.pass(graceful),
        // Another code may be what the SDK makes of an exception.
        _ => cx.doubt(graceful),
    }
}
