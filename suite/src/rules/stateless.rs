//! Discovery, and the version and metadata that each request of the stateless lifecycle carries.

use std::rc::Rc;

use super::error_codes;
use crate::client::{META_CAPABILITIES, META_CLIENT, META_VERSION};
use crate::codes::{INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, UNSUPPORTED_VERSION};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::Severity;
use crate::revision;
use crate::session::{Exchange, Kind, Legality, Observation, Session, capability_for};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

const DISCOVER: &str = "server/discover";

#[derive(Default)]
pub struct Stateless {
    /// The exchanges that went ahead of the discovery. They are judged once the session has shown
    /// itself to be stateless.
    early: Vec<Rc<Exchange>>,
}

impl Stateless {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match *observation {
            Observation::Exchange(exchange)
                if exchange.request.legality() == Legality::Premature =>
            {
                let is_stateless = exchange.request.message.meta(META_VERSION).is_string();
                self.early.extend((is_stateless && self.early.len() < 2).then(|| exchange.clone()));
            }
            Observation::Exchange(exchange) => metadata(exchange, cx),
            Observation::Ended if cx.session.revision.is_stateless() => {
                self.early.iter().for_each(|early| judge_early(early, cx));
            }
            _ => {}
        }
    }
}

fn judge_early(early: &Exchange, cx: &mut Context) {
    error_codes::judge_code(early, cx);
    if early.request.message.meta(META_VERSION).as_str().is_some_and(revision::is_unknown) {
        if early.code() == Some(UNSUPPORTED_VERSION) {
            cx.revise(Rule::UnsupportedVersionErrorInvalid, |violation| {
                if violation.subject == Subject::RequestInUnsupportedVersion {
                    let why = "A warning only: the first request is checked, which is where hosts choose a version.";
                    (violation.at_most, violation.notes) = (Some(Severity::Warning), vec![why.to_owned()]);
                }
            });
        }
        if !cx.has_failed(Rule::UnsupportedVersionErrorInvalid) {
            unsupported_version(early, cx);
        }
    } else if early.method() == "tools/list" && cx.session.catalog.listing(Kind::Tools).is_some() {
        if early.error().is_none() {
            return cx.pass_no_row(Rule::StateCarriedBetweenRequests);
        }
        let message =
            format!("`tools/list` works only after `{DISCOVER}`, which a client need not send");
        let violation = Violation::of_method(DISCOVER, message).in_reply(
            early,
            "/error",
            "the request is valid",
        );
        cx.fail(Rule::StateCarriedBetweenRequests, violation);
    }
}

fn metadata(exchange: &Rc<Exchange>, cx: &mut Context) {
    let session = cx.session;
    let legality = exchange.request.legality();
    match legality {
        Legality::UnsupportedVersion | Legality::MissingMeta if is_unserved(exchange, session) => {}
        Legality::UnsupportedVersion => unsupported_version(exchange, cx),
        Legality::MissingMeta => missing_meta(exchange, cx),
        Legality::Legal if exchange.request.is_ping() => optional_meta(exchange, cx),
        _ => {}
    }
    match (legality, exchange.error()) {
        // What it lacks may have been taken from an earlier request.
        (Legality::UnsupportedVersion | Legality::MissingMeta, None) => {
            cx.doubt(Rule::StateCarriedBetweenRequests)
        }
        (Legality::Legal, Some(_)) if exchange.method() == DISCOVER => {
            cx.doubt(Rule::DiscoverFailed)
        }
        _ => {}
    }
    if session.revision.is_stateless()
        && session.opening.as_ref().is_some_and(|opening| Rc::ptr_eq(opening, exchange))
    {
        discovery(exchange, cx);
    }
}

/// Whether it was refused as a method that the server does not declare. Which of two mistakes a
/// server meets first is its own affair.
fn is_unserved(exchange: &Exchange, session: &Session) -> bool {
    exchange.code() == Some(METHOD_NOT_FOUND)
        && capability_for(exchange.method(), session.revision)
            .is_some_and(|capability| !session.declares(capability))
}

fn discovery(opening: &Exchange, cx: &mut Context) {
    let revision = cx.session.revision.as_str();
    if opening.method() != DISCOVER {
        cx.note_gap(format!("Without `{DISCOVER}` the server's capabilities in {revision} are unknown, so that revision was not tested further."));
        let violation = Violation::of_method(
            DISCOVER,
            format!("the server answers requests of {revision}, but not `{DISCOVER}`"),
        );
        return cx
            .fail(Rule::DiscoverFailed, violation.in_reply(opening, "/result/resultType", ""));
    }
    if !opening.result().field("capabilities").is_object() {
        cx.doubt(Rule::DiscoverFailed);
    }
    let Some(versions) = opening.result().field("supportedVersions").as_array() else { return };
    cx.check(Rule::DiscoverFailed, versions.iter().any(|version| version == revision), || {
        let violation = Violation::of_method(
            DISCOVER,
            format!("the server answers in {revision}, but does not list it"),
        );
        violation.in_reply(opening, "/result/supportedVersions", &format!("lacks {revision}"))
    });
}

fn unsupported_version(exchange: &Exchange, cx: &mut Context) {
    let asked = exchange.request.message.meta(META_VERSION);
    let advertised = cx
        .session
        .opening
        .as_ref()
        .map_or(&[][..], |opening| opening.result().list("supportedVersions"));
    if advertised.contains(asked) {
        return;
    }
    cx.record_reaction("unsupported version", || exchange.reaction());
    let data = exchange.error_data();
    let supported = data.list("supported");
    let violation = |message: String| Violation::new(Subject::UnsupportedVersionError, message);
    let problem = if exchange.code() != Some(UNSUPPORTED_VERSION) {
        let message =
            format!("a request for version {} got {}", asked.brief(), exchange.reaction());
        Some(
            Violation::new(Subject::RequestInUnsupportedVersion, message)
                .expecting(exchange, UNSUPPORTED_VERSION),
        )
    } else if !supported.iter().any(|version| version == cx.session.revision.as_str())
        || supported.contains(asked)
    {
        let violation = violation(
            "the error for an unsupported version does not list those that are supported".into(),
        );
        Some(violation.in_reply(
            exchange,
            "/error/data/supported",
            "`data.supported` must name them",
        ))
    } else if data.field("requested") != asked {
        let violation = violation(
            "the error for an unsupported version does not repeat the one asked for".into(),
        );
        Some(violation.in_reply(
            exchange,
            "/error/data/requested",
            &format!("`data.requested` must be {}", asked.brief()),
        ))
    } else {
        None
    };
    cx.judge(Rule::UnsupportedVersionErrorInvalid, problem);
}

fn missing_meta(exchange: &Exchange, cx: &mut Context) {
    let message = &exchange.request.message;
    let subject =
        match (message.meta(META_VERSION).is_null(), message.meta(META_CAPABILITIES).is_null()) {
            (true, _) => Subject::RequestWithoutVersion,
            (false, true) => Subject::RequestWithoutCapabilities,
            (false, false) => return,
        };
    cx.record_reaction(&subject.to_string(), || exchange.reaction());
    let is_refused = exchange.code() == Some(INVALID_PARAMS);
    cx.check_once_served(Rule::RequestMetaNotEnforced, &exchange.request, is_refused, || {
        Violation::new(subject.clone(), format!("a {subject} got {}", exchange.reaction()))
            .expecting(exchange, INVALID_PARAMS)
    });
}

fn optional_meta(exchange: &Exchange, cx: &mut Context) {
    let Some(meta) = exchange.request.params().field("_meta").as_object() else { return };
    let what = if cx.session.revision.is_stateless() && !meta.contains_key(META_CLIENT) {
        "without `clientInfo`, which is optional,"
    } else if meta.keys().any(|key| !key.starts_with("io.modelcontextprotocol/")) {
        "with further keys in `_meta`"
    } else {
        return;
    };
    let refused = matches!(exchange.code(), Some(INVALID_PARAMS | INVALID_REQUEST));
    cx.check(Rule::OptionalMetaRequired, !refused, || {
        Violation::of_server(format!("a request {what} got {}", exchange.reaction()))
            .in_reply(exchange, "/error", "")
    });
}

/// A server that has a handshake too may take a request with no version for one of that lifecycle.
pub fn compare(all: &[&Session], cx: &mut Context) {
    if all.iter().any(|session| session.is_open() && !session.revision.is_stateless()) {
        cx.revise(Rule::RequestMetaNotEnforced, |violation| {
            violation.at_most =
                (violation.subject == Subject::RequestWithoutVersion).then_some(Severity::Warning);
        });
    }
}
