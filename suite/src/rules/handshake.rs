//! `initialize`, the choice of a version, and `ping`.

use std::rc::Rc;

use super::{error_codes, rate_limit};
use crate::codes::INVALID_PARAMS;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::{Excerpt, Severity};
use crate::revision::{self, Feature, Revision};
use crate::session::{Ending, Exchange, Legality, Message, Observation, Session};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

const INITIALIZE: &str = "initialize";
const VERSION: &str = "/result/protocolVersion";

#[derive(Default)]
pub struct Handshake {
    pinged: bool,
    /// The client held its `initialized` back until the server had answered a ping.
    gave_time: bool,
}

impl Handshake {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::ServerInitiated(call) if !cx.session.revision.is_stateless() => {
                self.request(call, cx)
            }
            Observation::Exchange(exchange) if exchange.method() == "ping" => {
                self.ping(exchange, cx)
            }
            Observation::Exchange(exchange)
                if exchange.method() == INITIALIZE
                    && cx.session.is_open()
                    && !cx.session.was_opened_by(&exchange.request) =>
            {
                repeated(exchange, cx)
            }
            _ => {}
        }
    }

    /// Only a server that has something to ask can ask it too early.
    fn request(&self, call: &Message, cx: &mut Context) {
        let (method, session) = (call.method(), cx.session);
        // The handshake lasts until the client says that it is ready.
        if !session.initialized && !matches!(method, "ping" | "notifications/message") {
            cx.doubt(Row::LifecycleInitializeFirst);
        }
        if call.id().is_none() || method == "ping" {
            return;
        }
        let violation = || {
            let message =
                format!("`{method}` was sent before the client had said that it was ready");
            Violation::of_method(method, message).at(call, "/method", "too early")
        };
        if !session.initialized || self.gave_time {
            cx.check(Row::LifecycleWaitForInitialized, session.initialized, violation);
        }
        cx.check(
            Row::LifecycleInitializeFirst,
            session.is_open() || session.initialized,
            violation,
        );
    }

    fn ping(&mut self, exchange: &Exchange, cx: &mut Context) {
        let legality = exchange.request.legality();
        let is_early = legality == Legality::Premature && cx.session.is_open();
        self.gave_time |= is_early;
        if !is_early && legality != Legality::Legal {
            return;
        }
        // Once a ping has worked, a refusal may be about something else in the request.
        if self.pinged && exchange.error().is_some() {
            return cx.doubt(Rule::PingFailed);
        }
        self.pinged = exchange.error().is_none();
        let members = exchange.result().as_object();
        let is_empty = members.is_some_and(|members| members.keys().all(|key| key == "_meta"));
        cx.check(Rule::PingFailed, is_empty, || match exchange.error() {
            Some(_) if is_early => Violation::new(
                Subject::PingDuringHandshake,
                format!(
                    "a ping got {} before the client had said that it was ready",
                    exchange.reaction()
                ),
            )
            .in_reply(exchange, "/error", "expected an empty result")
            .at_most(Severity::Warning),
            Some(_) => {
                let violation =
                    Violation::of_method("ping", format!("a ping got {}", exchange.reaction()))
                        .in_reply(exchange, "/error", "expected an empty result");
                // A code of the server's own may be that of a limit.
                if exchange.code().is_none_or(rate_limit::is_defined) {
                    violation
                } else {
                    violation.breaking_no_row()
                }
            }
            None => Violation::of_method("ping", "the result of a ping is not empty").in_reply(
                exchange,
                "/result",
                "expected {}",
            ),
        });
    }
}

/// A second handshake costs no launch, and so it is the one that asks for a version of the future.
fn repeated(greeting: &Exchange, cx: &mut Context) {
    let asked = greeting.request.params().text("protocolVersion").unwrap_or_default();
    if revision::is_unknown(asked) && greeting.result().field("protocolVersion") == asked {
        let message = format!("in a second handshake, the server agreed to version {asked}");
        let violation = Violation::of_method(INITIALIZE, message).in_reply(
            greeting,
            VERSION,
            "no revision has this name",
        );
        cx.fail(Rule::UnknownVersionAccepted, violation.breaking_no_row());
    }
}

/// Judges a session's `initialize` by what all sessions show the server to support.
pub fn compare(all: &[&Session], cx: &mut Context) {
    let spoken = || all.iter().filter(|session| session.is_open()).map(|session| session.revision);
    let supported = || spoken().filter(|revision| revision.has(Feature::Handshake));
    if supported().next().is_some() {
        died_at_once(all, cx);
    }
    let Some(greeting) = &cx.session.greeting else { return };
    let asked = greeting.request.params().text("protocolVersion").unwrap_or_default();
    let is_supported = supported().any(|revision| revision.as_str() == asked);
    if let Some(error) = greeting.error() {
        let violation = |message: &str, label| {
            Violation::of_method(INITIALIZE, message).in_reply(greeting, "/error", label)
        };
        if supported().next().is_none() && spoken().next().is_some() {
            error_codes::judge_code(greeting, cx);
            cx.check(
                Rule::InitializeErrorOmitsVersions,
                error.to_string().contains(Revision::NEWEST.as_str()),
                || {
                    violation(
                        "the refusal of `initialize` does not say which versions the server speaks",
                        "should name them",
                    )
                },
            );
        } else if supported().next().is_some() && !is_supported {
            cx.doubt(Rule::UnknownVersionAccepted);
            let explains = greeting.code() == Some(INVALID_PARAMS)
                && !error.field("data").list("supported").is_empty();
            cx.check(Rule::UnknownVersionRefused, explains, || {
                violation(
                    &format!(
                        "a client that asked for {asked} got {} and no other version",
                        greeting.reaction()
                    ),
                    "should offer one",
                )
            });
        }
        return;
    }
    let Some(answer) = greeting.result().text("protocolVersion") else { return };
    let violation = |message: String, label: &str| {
        Violation::of_method(INITIALIZE, message).in_reply(greeting, VERSION, label)
    };
    let Some(offered) =
        answer.parse::<Revision>().ok().filter(|offered| offered.has(Feature::Handshake))
    else {
        let message = format!(
            "the server answered with version {}",
            greeting.result()["protocolVersion"].brief()
        );
        let rule = if revision::is_unknown(asked) && answer == asked {
            Rule::UnknownVersionAccepted
        } else {
            Rule::InitializeFailed
        };
        let violation = violation(message, "no revision with a handshake has this name");
        // It may well support the stateless revision, a draft, or one that is newer than we are.
        let is_offer = rule == Rule::InitializeFailed && is_date(answer);
        cx.doubt(Rule::UnknownVersionAccepted);
        return cx.fail(rule, if is_offer { violation.breaking_no_row() } else { violation });
    };
    // Its discovery may name a version that no handshake gets.
    let names_it = |opening: &Rc<Exchange>| {
        opening.result().list("supportedVersions").iter().any(|it| it == asked)
    };
    if answer != asked && all.iter().flat_map(|session| &session.opening).any(names_it) {
        cx.doubt(Rule::SupportedVersionNotEchoed);
    }
    if is_supported {
        cx.check(Rule::SupportedVersionNotEchoed, answer == asked, || {
            violation(format!("a client that asked for {asked} got {answer}, though another client got {asked}"), &format!("expected {asked}"))
        });
    } else if let Some(newest) = supported().max() {
        // A server may name a version in which it then serves nothing.
        let works = all.iter().any(|session| session.revision == offered && session.has_served);
        let pass = if works { Context::pass } else { Context::pass_no_row };
        pass(cx, Rule::UnknownVersionAccepted);
        pass(cx, Rule::UnknownVersionRefused);
        // A server with one version has no other to offer.
        if supported().all(|revision| revision == newest) {
            return;
        }
        cx.check(Rule::FallbackVersionNotLatest, offered == newest, || {
            violation(
                format!(
                    "in place of {asked} the server offered {answer}, though it speaks {newest}"
                ),
                &format!("expected {newest}"),
            )
        });
    }
}

fn is_date(version: &str) -> bool {
    version.replace(|sign: char| sign.is_ascii_digit(), "0") == "0000-00-00"
}

/// Judges a session that ended at its first request, though the server is able to start.
fn died_at_once(all: &[&Session], cx: &mut Context) {
    let first_words = |session: &'_ Session| {
        let died = !session.is_open() && matches!(session.ending, Some(Ending::Crashed(_)));
        if died { session.first.clone() } else { None }
    };
    let Some(first) = first_words(cx.session) else { return };
    let probes = all
        .iter()
        .filter_map(|session| first_words(session))
        .filter(|first| first.method() != INITIALIZE);
    // Either needs a second witness, as one death may have been over a port or a stale lock.
    let (rule, subject, when) = if first.method() != INITIALIZE && probes.count() > 1 {
        (
            Rule::CrashOnInvalidInput,
            Subject::RequestBeforeInitialize,
            "a request comes before `initialize`, as it does from newer hosts",
        )
    } else if first.params().text("protocolVersion").is_some_and(revision::is_unknown)
        && all.iter().filter(|session| session.is_open()).count() > 1
    {
        cx.doubt(Rule::UnknownVersionAccepted);
        cx.doubt(Rule::UnknownVersionRefused);
        (
            Rule::ServerCrash,
            Subject::method(INITIALIZE),
            "a client asks for a version that it does not know",
        )
    } else {
        return;
    };
    let violation = Violation::new(subject, format!("the server exits when {when}"))
        .showing([first.message.excerpt()]);
    cx.fail(rule, violation.showing(Excerpt::stderr_end(&cx.session.stderr, 4)));
}
