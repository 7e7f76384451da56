//! A server may turn any request away to limit its rate. That says nothing about the request.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;

use super::Watcher;
use super::calls::has_worked_with;
use crate::codes::{
    HEADER_MISMATCH, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, RESOURCE_NOT_FOUND,
    UNSUPPORTED_VERSION, URL_ELICITATION_REQUIRED,
};
use crate::evidence::shorten;
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::session::{Exchange, Kind, Observation, Sent, Session, Silence};
use crate::subject::Subject;
use crate::verdict::{Context, Verdicts};

const GAP: &str = "The server limited its rate, so some requests showed nothing.";
/// How often we look for the violations that one error brings. A long run must not pay for that.
const TRACED: usize = 256;
/// JSON-RPC has no code for it, so servers borrow that of HTTP.
const TOO_MANY_REQUESTS: i128 = 429;

pub fn is_hit(exchange: &Exchange) -> bool {
    static SAYS_SO: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = "(?i-u)rate[ _-]?limit|too many (\\w+ )?(requests|calls|invocations)|throttl\
            |slow down|overloaded|(requests?|calls?) (per |a |/ ?)(sec|min|hour|day)\
            |(request|call|usage) (limit|budget)|(try again|retry)[ _-](in|after) |quota|(server|service) (is )?busy";
        Regex::new(pattern).expect("a valid pattern")
    });
    let names_a_wait = || {
        let mut data = exchange.reply.value().field("error").entries("data");
        data.any(|(key, _)| key.starts_with("retry") && key.contains("fter"))
    };
    exchange.code() == Some(TOO_MANY_REQUESTS)
        || exchange.complaint().is_some_and(|text| SAYS_SO.is_match(text) || names_a_wait())
}

pub(crate) fn was_met(verdicts: &Verdicts) -> bool {
    verdicts.gaps.contains(GAP)
}

/// Shows these rules a request that met the limit as one whose answer is not known.
pub fn hidden_from(mut watchers: Vec<Watcher>) -> Watcher {
    let mut errors = OwnErrors::default();
    Box::new(move |observation, cx| {
        let mut show = |observation: &Observation, cx: &mut Context| {
            watchers.iter_mut().for_each(|watch| watch(observation, cx))
        };
        let Observation::Exchange(exchange) = observation else { return show(observation, cx) };
        let own = errors.note(exchange, cx);
        if own.as_ref().is_some_and(|error| error.comes_and_goes) || is_hit(exchange) {
            cx.note_gap(GAP);
            return show(&Observation::Unanswered(&exchange.request, Silence::Unknown), cx);
        }
        let Some(own) = own.filter(|error| error.traced < TRACED) else {
            return show(observation, cx);
        };
        own.traced += 1;
        let known: BTreeSet<_> = cx.verdicts.violations.keys().cloned().collect();
        show(observation, cx);
        own.blamed.extend(cx.verdicts.violations.keys().filter(|it| !known.contains(it)).cloned());
    })
}

/// A limit need not say what it is. It shows as an error of the server's own for a plain request
/// that works at other times, or for a call of a reader that has worked with the same arguments.
#[derive(Default)]
struct OwnErrors {
    errors: Vec<OwnError>,
    /// The methods whose plain requests have had a result.
    working: Vec<String>,
}

#[derive(Default)]
struct OwnError {
    code: i128,
    /// Its message without the digits.
    words: String,
    /// The methods whose plain requests have had it.
    methods: Vec<String>,
    comes_and_goes: bool,
    /// The violations that rest on it.
    blamed: Vec<(Rule, Subject)>,
    traced: usize,
}

impl OwnErrors {
    const KEPT: usize = 16;

    /// Returns the exchange's error, if that has a code of the server's own.
    fn note(&mut self, exchange: &Exchange, cx: &mut Context) -> Option<&mut OwnError> {
        let place = self.place_of(exchange);
        let (request, method) = (&exchange.request, exchange.method());
        let is_plain = (request.is_ping() || Kind::listed_by(method).is_some())
            && request.is_legal()
            && request.params().member("cursor").is_none();
        let methods = match place {
            Some(place) => Some(&mut self.errors[place].methods),
            None => exchange.error().is_none().then_some(&mut self.working),
        };
        if let Some(methods) =
            methods.filter(|known| is_plain && !known.iter().any(|it| it == method))
        {
            methods.push(method.to_owned());
            self.withdraw(cx);
        }
        let error = &mut self.errors[place?];
        if let Some(tool) = request.tool.as_ref().filter(|tool| !tool.changes_state)
            && !error.comes_and_goes
            && error.traced < TRACED
            && !exchange.may_be_our_doing()
            && !is_near_cancellation(request, cx.session)
            && has_worked_with(tool, request, cx.session)
        {
            error.comes_and_goes = true;
            self.withdraw(cx);
        }
        self.errors.get_mut(place?)
    }

    fn place_of(&mut self, exchange: &Exchange) -> Option<usize> {
        let code = exchange.code().filter(|code| !is_defined(*code))?;
        let words = shorten(exchange.complaint()?, 100).replace(char::is_numeric, "");
        let known = self.errors.iter().position(|it| it.code == code && it.words == words);
        if known.is_some() || self.errors.len() == Self::KEPT {
            return known;
        }
        self.errors.push(OwnError { code, words, ..OwnError::default() });
        Some(self.errors.len() - 1)
    }

    fn withdraw(&mut self, cx: &mut Context) {
        for error in &mut self.errors {
            error.comes_and_goes |= error.methods.iter().any(|it| self.working.contains(it));
            if error.comes_and_goes {
                cx.note_gap(GAP);
                cx.verdicts.violations.retain(|identity, _| !error.blamed.contains(identity));
                error.blamed.clear();
            }
        }
    }
}

/// A cancellation may stop a running call, or the next one, in place of the one that was meant.
fn is_near_cancellation(call: &Sent, session: &Session) -> bool {
    let is_near = |sent: &&Rc<Sent>| sent.serial >= call.serial || sent.tool.is_none();
    session
        .history
        .iter()
        .rev()
        .take_while(is_near)
        .any(|sent| sent.method() == "notifications/cancelled")
}

/// Whether JSON-RPC or MCP gives the code a meaning.
pub fn is_defined(code: i128) -> bool {
    matches!(
        code,
        PARSE_ERROR
            | INTERNAL_ERROR..=INVALID_REQUEST
            | UNSUPPORTED_VERSION..=HEADER_MISMATCH
            | RESOURCE_NOT_FOUND
            | URL_ELICITATION_REQUIRED
    )
}
