//! Tools, resources and prompts are served as they are declared and listed.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;

use crate::codes::{
    INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, MISSING_CAPABILITY, RESOURCE_NOT_FOUND,
    URL_ELICITATION_REQUIRED,
};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::Severity;
use crate::session::Session;
use crate::session::{Exchange, Kind, Legality, ListEnd, Listing, Observation};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

#[derive(Default)]
pub struct Offerings {
    /// The kinds whose list has been answered.
    listed: Vec<Kind>,
    /// A list that was refused when it had no params, and is about to be asked for with some.
    refused: Option<Rc<Exchange>>,
    /// The kinds that were listed in this session, with no sign of a change since.
    current: Vec<Kind>,
    /// The kinds of which a listed item has had a reply other than "method not found".
    served: Vec<Kind>,
    /// The first use of each kind that got that error. It may come from behind one item alone.
    unserved: Vec<(Kind, Rc<Exchange>)>,
    /// The first use of each listed item that was not found. It may have just been withdrawn.
    not_found: BTreeMap<Subject, Rc<Exchange>>,
}

impl Offerings {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::Exchange(exchange) => self.exchange(exchange, cx),
            Observation::Listed(listing) => {
                if !self.current.contains(&listing.kind) {
                    self.current.push(listing.kind);
                }
                self.blame_still_listed(listing, cx);
                if listing.end == ListEnd::Refused {
                    cx.doubt(rules(listing.kind).1);
                }
            }
            Observation::ServerInitiated(call) if call.method().ends_with("/list_changed") => {
                self.current.clear()
            }
            Observation::Sent(sent) if sent.changes_state() => {
                self.current.retain(|kind| *kind == Kind::Tools);
            }
            Observation::Ended => {
                for (kind, exchange) in &self.unserved {
                    if !self.served.contains(kind) {
                        fail_unserved(*kind, exchange, cx);
                    }
                }
            }
            _ => {}
        }
    }

    fn exchange(&mut self, exchange: &Rc<Exchange>, cx: &mut Context) {
        match (exchange.method(), exchange.request.legality()) {
            ("tools/call", Legality::Legal) => self.used(Kind::Tools, exchange, cx),
            ("prompts/get", Legality::Legal) => self.used(Kind::Prompts, exchange, cx),
            ("resources/read", Legality::Legal) => self.used(Kind::Resources, exchange, cx),
            (method, legality) => match Kind::listed_by(method) {
                Some(kind) if legality == Legality::Undeclared => undeclared(kind, exchange, cx),
                Some(kind) if legality == Legality::Legal && !self.listed.contains(&kind) => {
                    self.first_listing(kind, exchange, cx);
                }
                Some(kind)
                    if legality == Legality::Legal
                        && exchange.error().is_some()
                        && exchange.request.params().member("cursor").is_none() =>
                {
                    cx.doubt(rules(kind).1)
                }
                _ => {}
            },
        }
    }

    fn used(&mut self, kind: Kind, exchange: &Rc<Exchange>, cx: &mut Context) {
        let request = &exchange.request;
        let key = request.params().text(kind.key()).unwrap_or_default();
        if request.tool.is_none() && !cx.session.catalog.has(kind, key) {
            return;
        }
        let lacks_method = exchange.code() == Some(METHOD_NOT_FOUND);
        if !lacks_method && !self.served.contains(&kind) {
            self.served.push(kind);
        }
        if exchange.succeeded() {
            // A catch-all gives an empty result for any method.
            let has = |key| exchange.result().field(key).is_array();
            if !cx.session.revision.is_stateless()
                && ["content", "contents", "messages"].into_iter().any(has)
            {
                cx.pass(rules(kind).1);
            }
            return cx.pass(Rule::ListedItemUnavailable);
        }
        let needs_task = request
            .tool
            .as_ref()
            .is_some_and(|tool| tool.definition.field("execution").member("taskSupport").is_some());
        let about_task = needs_task || request.params().member("task").is_some();
        let unknown = says_unknown(exchange, key)
            || kind == Kind::Resources
                && matches!(exchange.code(), Some(RESOURCE_NOT_FOUND | INVALID_PARAMS));
        // With a handshake, the row also asks that what is listed can be used.
        if (unknown || lacks_method && !about_task) && !cx.session.revision.is_stateless() {
            cx.doubt(rules(kind).1);
        }
        if unknown && self.current.contains(&kind) && cx.session.catalog.has(kind, key) {
            self.not_found.entry(Subject::item(kind, key)).or_insert_with(|| exchange.clone());
        } else if !unknown
            && lacks_method
            && !about_task
            && self.unserved.iter().all(|(other, _)| *other != kind)
        {
            self.unserved.push((kind, exchange.clone()));
        }
    }

    fn blame_still_listed(&mut self, listing: &Listing, cx: &mut Context) {
        let kind = listing.kind;
        let is_earlier = |subject: &Subject, used: &mut Rc<Exchange>| {
            subject.kind() == Some(kind) && used.reply.at <= listing.began()
        };
        for (subject, used) in self.not_found.extract_if(.., is_earlier) {
            let key = used.request.params().text(kind.key());
            let Some(item) = listing.items().find(|item| item.key() == key) else { continue };
            let violation =
                Violation::new(subject, "it is listed, but the server does not find it")
                    .showing([used.request.message.excerpt(), used.reply.excerpt()])
                    .showing([item.page.request.message.excerpt()])
                    .showing([item.excerpt_at(&format!("/{}", kind.key()), "still listed")]);
            cx.fail(Rule::ListedItemUnavailable, violation);
        }
    }

    fn first_listing(&mut self, kind: Kind, list: &Rc<Exchange>, cx: &mut Context) {
        let earlier = self.refused.take().filter(|earlier| earlier.method() == list.method());
        if list.error().is_none() {
            self.listed.push(kind);
            if let Some(earlier) = earlier {
                let violation = Violation::of_method(
                    list.method(),
                    "the request is refused unless it has `params`, which are optional",
                );
                cx.fail(
                    Rule::LegalInputRejected,
                    violation.in_reply(&earlier, "/error", "the request is valid"),
                );
            }
        } else if list.request.params().is_null()
            && matches!(list.code(), Some(INVALID_PARAMS | INVALID_REQUEST))
        {
            return self.refused = Some(list.clone());
        }
        declared(kind, list, cx);
    }
}

/// The rules against using a kind without declaring it, and against the reverse.
fn rules(kind: Kind) -> (Rule, Rule) {
    match kind {
        Kind::Tools => (Rule::ToolsUndeclared, Rule::ToolsNotServed),
        Kind::Prompts => (Rule::PromptsUndeclared, Rule::PromptsNotServed),
        Kind::Resources => (Rule::ResourcesUndeclared, Rule::ResourcesNotServed),
        Kind::Templates => (Rule::ResourcesUndeclared, Rule::ResourceTemplatesNotServed),
    }
}

fn undeclared(kind: Kind, list: &Exchange, cx: &mut Context) {
    let (capability, opening) = (kind.capability(), &cx.session.opening);
    if list.result().list(kind.field()).is_empty() {
        return;
    }
    let violation = Violation::new(
        Subject::Capability(capability),
        format!("the server has {capability}, but does not declare them"),
    )
    .showing(opening.iter().map(|opening| {
        opening.reply.excerpt_at("/result/capabilities", &format!("lacks `{capability}`"))
    }))
    .in_reply(list, &format!("/result/{}", kind.field()), "");
    cx.fail(rules(kind).0, violation);
}

fn declared(kind: Kind, list: &Exchange, cx: &mut Context) {
    if list.request.params().member("cursor").is_some() {
        return;
    }
    if !list.result().list(kind.field()).is_empty() {
        cx.pass(rules(kind).0);
    }
    let (rule, is_list) = (rules(kind).1, list.result().field(kind.field()).is_array());
    match list.error() {
        // With a handshake, the row also asks that what is listed can be used.
        None if is_list && cx.session.revision.is_stateless() => cx.pass(rule),
        None => cx.pass_no_row(rule),
        Some(_) if list.code() == Some(METHOD_NOT_FOUND) => cx.fail(rule, not_served(kind, list)),
        // Any other error may come from a service behind the server.
        Some(_) => cx.fail(rule, not_served(kind, list).at_most(Severity::Warning)),
    }
    if list.error().is_some() && kind != Kind::Templates {
        cx.note_gap(format!(
            "`{}` failed, so no {} were tested.",
            kind.method(),
            kind.capability()
        ));
    }
}

fn not_served(kind: Kind, exchange: &Exchange) -> Violation {
    let (capability, method) = (kind.capability(), exchange.method());
    let message =
        format!("the server declares {capability}, but `{method}` got {}", exchange.reaction());
    Violation::of_method(method, message).in_reply(exchange, "/error", "")
}

/// A listed item was used, and the method for that is missing.
fn fail_unserved(kind: Kind, exchange: &Exchange, cx: &mut Context) {
    // There the row is about the list alone.
    let breaks_no_row = cx.session.revision.is_stateless();
    cx.fail(rules(kind).1, Violation { breaks_no_row, ..not_served(kind, exchange) });
}

/// Whether the server wants something of the client before it looks at what was asked for.
pub fn is_undecided(exchange: &Exchange) -> bool {
    exchange.asks_for_input()
        || matches!(exchange.code(), Some(MISSING_CAPABILITY | URL_ELICITATION_REQUIRED))
}

/// Whether the request names something that does not exist: the client made the name up, or the
/// server neither lists nor knows it.
pub fn names_nothing(exchange: &Exchange, kind: Kind, key: &str, session: &Session) -> bool {
    exchange.request.is_made_up(key)
        || session.catalog.lacks(kind, key) && says_unknown(exchange, key)
}

/// Whether a failure says that the tool, prompt or resource itself does not exist.
pub fn says_unknown(exchange: &Exchange, key: &str) -> bool {
    static UNKNOWN: LazyLock<Regex> = LazyLock::new(|| {
        let noun = "(?:tool|prompt|resource)";
        let pattern = format!(
            r"(?i-u)(?:unknown|no such) {noun}|{noun} (?:[!-~]+ )?(?:not found|does not exist)"
        );
        Regex::new(&pattern).expect("a valid pattern")
    });
    let text = exchange.complaint().unwrap_or_default();
    // A tool may well report that some other tool or resource is unknown.
    let is_bare = |said: regex::Match| exchange.error().is_some() && said.len() == text.len();
    let names_it = |said: regex::Match| text[said.start()..].contains(key);
    text.len() < 400 && UNKNOWN.find(text).is_some_and(|said| is_bare(said) || names_it(said))
}
