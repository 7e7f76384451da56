//! Each kind of cacheable result has its hints, and the pages of a list agree on their scope.
//! A hint that is missing or malformed is found with the shape of its message.

use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::rules::inspection::{BadValue, Inspection};
use crate::session::{Exchange, Kind, Listing, Observation};
use crate::verdict::Context;

#[derive(Default)]
pub struct Caching {
    /// Which lists have been answered, with a page or an error.
    listed: [bool; Kind::ALL.len()],
    has_read: bool,
}

impl Caching {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            _ if !cx.session.revision.is_stateless() => {}
            Observation::Exchange(exchange) if exchange.request.is_legal() => {
                self.reply(exchange, cx)
            }
            Observation::Listed(listing) => same_scope(listing, cx),
            _ => {}
        }
    }

    /// The hints of one method say nothing of those of another, so the rows wait for them all.
    fn reply(&mut self, exchange: &Exchange, cx: &mut Context) {
        let (session, method) = (cx.session, exchange.method());
        match Kind::listed_by(method) {
            Some(kind) => self.listed[kind as usize] = true,
            None if method == "resources/read" => self.has_read |= exchange.is_final(),
            None if method == "server/discover" => {}
            None => return,
        }
        let result = exchange.result();
        if !has_scope(exchange) || result.field("ttlMs").integer() < Some(0) {
            return;
        }
        let is_due = |kind: Kind| {
            let is_readable = kind.capability() == "resources"
                && (session.catalog.items(kind).next().is_some()
                    || !result.list(kind.field()).is_empty());
            session.declares(kind.capability())
                && (!self.listed[kind as usize] || is_readable && !self.has_read)
        };
        if Kind::ALL.into_iter().any(is_due) {
            cx.pass_no_row(Rule::CacheHintsInvalid);
        } else {
            cx.pass([Row::CachingHintsPresent, Row::CachingTtlNotNegative]);
        }
    }
}

fn has_scope(exchange: &Exchange) -> bool {
    matches!(exchange.result().text("cacheScope"), Some("public" | "private"))
}

fn same_scope(listing: &Listing, cx: &mut Context) {
    const RULE: Rule = Rule::CacheScopeDiffersBetweenPages;
    if listing.pages.len() > 1 && !listing.pages.iter().all(|page| has_scope(page)) {
        cx.doubt(RULE);
    }
    let pages = listing.pages.iter().filter(|page| has_scope(page));
    let mut scopes = pages.map(|page| (page, page.result().field("cacheScope")));
    let Some((_, first)) = scopes.next() else { return };
    for (page, scope) in scopes {
        let problem = (scope != first).then(|| {
            let message = format!("the first page is {first}, and a later one {scope}");
            BadValue::new(scope, message, format!("must be {first}"))
        });
        Inspection::reply(page).judge(RULE, problem, cx);
    }
}
