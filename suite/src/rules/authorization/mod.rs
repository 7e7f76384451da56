//! A protected server's side of authorization: whom it serves, and how it refuses the others.
//!
//! A server may leave some requests open to all. It is held to what it protects: each kind of
//! request that it refuses without a token and, if that includes the greeting, everything.

mod metadata;
mod other_user;

use std::collections::VecDeque;
use std::rc::Rc;

use super::http::Case;
use crate::codes::{INVALID_PARAMS, METHOD_NOT_FOUND};
use crate::http::{AUTHORIZATION, Response, challenge};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::recent::Recent;
use crate::session::{Deviation, HttpObservation, Observation, Outcome, Purpose, Sent};
use crate::subject::Subject;
use crate::verdict::{Context, Control};

const CHALLENGE: &str = "WWW-Authenticate";
const KINDS_KEPT: usize = 64;

#[derive(Default)]
pub struct Authorization {
    /// The first request that was refused for want of a token.
    refusal: Option<Rc<Sent>>,
    /// The latest such requests.
    protected: VecDeque<Rc<Sent>>,
    protects_greeting: bool,
    /// A greeting without a token whose refusal does not say why. It was for want of a token if one
    /// with a token is then served.
    unexplained: Option<Rc<Sent>>,
    other_user: other_user::OtherUser,
}

impl Authorization {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        let Some((case, HttpObservation::Outcome(outcome))) = Case::of(observation, cx) else {
            return;
        };
        let Observation::Http(sent, _) = *observation else { return };
        let has_token = || case.session.http.as_ref().is_some_and(|http| http.address.has_token());
        self.other_user.watch(case, outcome, cx);
        if case.status() == 401 && case.transfer.purpose != Purpose::Document {
            self.further_challenge(case, cx);
        }
        match &case.transfer.deviation {
            _ if matches!(case.status(), 502..=504) => {}
            Some(Deviation::NoToken) if case.status() == 0 || outcome.session_denied => {
                cx.doubt(Rule::MissingTokenStatus)
            }
            Some(Deviation::OtherToken) if case.status() == 0 || outcome.session_denied => {
                cx.doubt(Rule::InvalidTokenStatus)
            }
            _ if case.status() == 0 || outcome.session_denied => {}
            Some(Deviation::NoToken) => self.without_token(sent, case, outcome, cx),
            Some(Deviation::OtherToken) => self.made_up_token(case, outcome, cx),
            Some(Deviation::OtherUser) => {}
            None if case.transfer.purpose == Purpose::Document => {
                if let Some(refusal) =
                    self.refusal.as_ref().and_then(|sent| Case::new(sent, cx.session))
                {
                    metadata::document(case, refusal, outcome, cx);
                }
            }
            None if case.status() == 401 && !has_token() => self.refused(sent, cx),
            None if matches!(case.status(), 401 | 403)
                || case.transfer.response_header(CHALLENGE).is_some() =>
            {
                too_few_scopes(case, cx)
            }
            _ if self.unexplained.is_some() && is_greeting(case) && case.is_granted(outcome) => {
                self.unexplained.take().into_iter().for_each(|sent| self.refused(&sent, cx));
            }
            _ => {}
        }
    }

    fn further_challenge(&self, case: Case, cx: &mut Context) {
        let first = self.refusal.as_ref().and_then(|sent| Case::new(sent, cx.session));
        if let Some(first) = first.filter(|first| first.status() == 401) {
            metadata::further_challenge(case, first, cx);
        }
    }

    fn without_token(&mut self, sent: &Rc<Sent>, case: Case, outcome: &Outcome, cx: &mut Context) {
        // These errors come from behind the guard.
        let was_read = case.transfer.is_served()
            && !is_greeting(case)
            && [INVALID_PARAMS, METHOD_NOT_FOUND].map(Some).contains(&outcome.code);
        if case.is_granted(outcome) || was_read {
            // A DELETE has only its status to show, and some servers refuse with 200.
            let refuses_with_200 = self.refusal.as_deref().is_some_and(is_served);
            let is_unclear = refuses_with_200 && case.transfer.purpose == Purpose::EndSession;
            if self.is_behind_greeting(case) && !is_unclear {
                let message = format!(
                    "{} without a token was served, though the greeting needs one",
                    name(case)
                );
                let violation =
                    case.violation(Subject::Server, message, "", "HTTP", "expected 401");
                cx.fail(
                    Rule::InvalidTokenAccepted,
                    violation.also_breaking(Row::AuthorizationMissingToken401),
                );
            } else if is_unclear || fails_in_result(case) {
                cx.doubt(Rule::MissingTokenStatus);
            }
            return;
        }
        match case.status() {
            401 => self.refused(sent, cx),
            403 if is_greeting(case) || is_allowed(case) => self.refused(sent, cx),
            _ if case.lacks_method() && !is_greeting(case) => {}
            _ if !is_greeting(case) => {
                // A second GET may find the place of the stream taken.
                if !case.failed_anyway(outcome) && case.status() != 409 {
                    cx.doubt(Rule::MissingTokenStatus);
                }
            }
            _ if case.is_streamable() => self.unexplained = Some(sent.clone()),
            _ => self.refused(sent, cx),
        }
    }

    fn refused(&mut self, sent: &Rc<Sent>, cx: &mut Context) {
        let Some(case) = Case::new(sent, cx.session) else { return };
        cx.mark_applicable("authorization");
        self.protects_greeting |= is_greeting(case);
        self.protected.remember(sent.clone(), KINDS_KEPT);
        let challenges = cx.check(Rule::MissingTokenStatus, case.status() == 401, || {
            let what = format!("{} without a token", name(case));
            let violation = case.wrong_status(Subject::Server, &what, "", "401");
            // Unless a token has got us in, it may be a firewall that refuses, or anything else.
            if case.session.is_open() { violation } else { violation.breaking_no_row() }
        });
        if self.refusal.is_none() {
            self.refusal = Some(sent.clone());
            if challenges {
                metadata::challenge(case, cx);
            }
        }
    }

    /// A ping that belongs to no session gives nothing away, and may serve as a check of health.
    fn is_behind_greeting(&self, case: Case) -> bool {
        self.protects_greeting && (case.sent.method() != "ping" || case.transfer.in_session)
    }

    fn made_up_token(&self, case: Case, outcome: &Outcome, cx: &mut Context) {
        let is_protected = self.protected.iter().any(|other| case.is_like(other));
        let violation = || {
            let what = format!("{} with a made-up token", name(case));
            case.wrong_status(Subject::Server, &what, AUTHORIZATION, "401")
        };
        if case.is_granted(outcome) && (is_protected || self.is_behind_greeting(case)) {
            let violation = violation().also_breaking(Row::AuthorizationInvalidToken401);
            return cx.fail(Rule::InvalidTokenAccepted, violation);
        }
        if !is_protected {
            return;
        }
        let value = case.transfer.request.headers.get(AUTHORIZATION).unwrap_or_default();
        let is_malformed = value.split_whitespace().count() != 2;
        // A server that refuses every token has not told a good one from a bad one.
        let is_told_apart = is_allowed(case) && !is_malformed;
        let control = || Control::like(case.sent, case.session);
        if is_told_apart && matches!(case.status(), 401 | 403) {
            cx.pass_once_served(Rule::InvalidTokenAccepted, case.sent, control());
        }
        // Anything but a refusal may have come from behind the guard.
        if !matches!(case.status(), 400 | 401 | 403) {
            cx.doubt(Rule::InvalidTokenAccepted);
        }
        match case.status() {
            401 if is_told_apart => {
                cx.pass_once_served(Rule::InvalidTokenStatus, case.sent, control())
            }
            401 => {}
            400 if is_malformed => {}
            _ if cx.has_failed(Rule::MissingTokenStatus)
                || cx.has_failed(Rule::InvalidTokenAccepted) =>
            {
                cx.doubt(Rule::InvalidTokenStatus)
            }
            _ => cx.fail(Rule::InvalidTokenStatus, violation()),
        }
    }
}

fn is_greeting(case: Case) -> bool {
    match case.transfer.purpose {
        Purpose::Listen => !case.is_streamable(),
        _ => matches!(case.sent.method(), "initialize" | "server/discover"),
    }
}

fn is_served(sent: &Sent) -> bool {
    sent.http.as_ref().is_some_and(|transfer| transfer.is_served())
}

/// Whether the user's token gets this request served.
fn is_allowed(case: Case) -> bool {
    if is_greeting(case) { case.session.is_open() } else { case.ordinary().is_some_and(is_served) }
}

/// Whether a tool that works with the user's token reports a failure, as it may to ask for one.
fn fails_in_result(case: Case) -> bool {
    case.sent.reply().field("result").field("isError") == true
        && case.ordinary().is_some_and(Sent::has_succeeded)
}

fn name(case: Case) -> String {
    match case.sent.method() {
        "" => format!("a {}", case.transfer.method()),
        method => format!("`{method}`"),
    }
}

fn names_scopes(response: &Response) -> bool {
    challenge::parameter(response, "scope").is_some_and(|scopes| !scopes.trim().is_empty())
}

/// Only the challenge can tell that the user's token is good, and lacks a scope.
fn too_few_scopes(case: Case, cx: &mut Context) {
    let Some(response) = case.transfer.response.get() else { return };
    if challenge::parameter(response, "error").as_deref() != Some("insufficient_scope") {
        let is_forbidden = case.status() == 403;
        return cx.doubt(if is_forbidden {
            Row::AuthorizationScopeChallenge
        } else {
            Row::AuthorizationInsufficientScope403
        });
    }
    metadata::asked_scopes(case, response, cx);
    if challenge::named_metadata(response).is_none() {
        cx.doubt(Row::AuthorizationScopeChallenge);
    }
    cx.mark_applicable("authorization");
    cx.check(Row::AuthorizationInsufficientScope403, case.status() == 403, || {
        case.wrong_status(Subject::Server, "a token with too few scopes", "", "403")
    });
    cx.check(Row::AuthorizationScopeChallenge, names_scopes(response), || {
        let message = "a token has too few scopes, and the challenge does not say which it needs";
        case.violation(Subject::Server, message, "", CHALLENGE, "")
    });
}
