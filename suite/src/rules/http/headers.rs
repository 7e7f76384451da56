//! The version header, the headers that mirror the body, and the statuses that go with errors.

use std::collections::BTreeSet;

use serde_json::Value;

use super::posts::refusal_row;
use super::{Case, turned_away};
use crate::codes::{HEADER_MISMATCH, METHOD_NOT_FOUND, MISSING_CAPABILITY, UNSUPPORTED_VERSION};
use crate::http::{CONTENT_TYPE, SESSION_ID, VERSION, mirror};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::revision::Revision;
use crate::schema::Validity;
use crate::session::{Deviation, HttpObservation, Legality, Observation, Outcome};
use crate::shape;
use crate::subject::Subject;
use crate::verdict::{Context, Control, Violation};

#[derive(Default)]
pub struct Headers {
    /// In a stateless session, `initialize` was refused: the server has no other lifecycle.
    only_stateless: bool,
    /// A response of a stateless session had a session id, which is wrong if that is so.
    issued_id: Option<Violation>,
    /// The refusal of a request without the version header. It is right if the server lacks the
    /// revision that it should then assume.
    without_version: Option<Violation>,
    /// The headers that the server has been seen to compare with the body. One that ignores a
    /// header accepts any form of it, which shows nothing.
    compared: BTreeSet<String>,
    /// Which of GET and DELETE a server without sessions has answered with 405.
    disallowed: BTreeSet<String>,
}

impl Headers {
    pub fn watch(&mut self, seen: &Observation, cx: &mut Context) {
        let Some((case, HttpObservation::Outcome(outcome))) = Case::of(seen, cx) else { return };
        self.judge(case, outcome, cx);
        if case.session.revision.is_stateless()
            && self.issued_id.is_none()
            && case.transfer.response_header(SESSION_ID).is_some()
        {
            let message = "a response has a session id";
            self.issued_id = Some(case.violation(Subject::Server, message, "", SESSION_ID, ""));
        }
        if let Some(violation) = self.issued_id.take_if(|_| self.only_stateless) {
            cx.fail(Row::HttpLegacyHeadersIgnored, violation);
        }
    }

    fn judge(&mut self, case: Case, outcome: &Outcome, cx: &mut Context) {
        let status = case.status();
        // Only a stateless server knows this error, so it would have served the greeting otherwise.
        if !case.session.is_open()
            && case.transfer.deviation.is_none()
            && case.transfer.request.headers.get(VERSION).is_some()
            && outcome.code == Some(HEADER_MISMATCH)
        {
            self.correct_headers(case, outcome, cx);
        }
        if !case.is_streamable()
            || status == 0
            || turned_away::reason(case).is_some()
            || outcome.session_denied
            || !case.session.is_open()
        {
            return;
        }
        let served = case.is_granted(outcome);
        match &case.transfer.deviation {
            Some(Deviation::Mismatch(name)) if case.failed_anyway(outcome) => {
                cx.doubt(mismatch_row(case, name))
            }
            Some(_) if case.failed_anyway(outcome) => {}
            Some(Deviation::NoVersion) if case.sent.method() == "initialize" => {}
            Some(Deviation::NoVersion) if served => cx.pass_no_row(Rule::VersionHeaderRequired),
            Some(Deviation::NoVersion) => {
                let what = "a request without the version header";
                self.without_version =
                    Some(case.wrong_status(Subject::Server, what, "", "a reply"));
            }
            Some(Deviation::OtherVersion(Revision::V20250326)) if served => {
                if let Some(violation) = self.without_version.take() {
                    let note = "The same request was served when it named 2025-03-26.";
                    cx.fail(Rule::VersionHeaderRequired, violation.note(note));
                }
            }
            Some(Deviation::UnsupportedVersion) if !case.is_post() => {
                unsupported_version_without_body(case, served, cx)
            }
            Some(Deviation::UnsupportedVersion) => unsupported_version(case, cx),
            // A server that also has the handshake may take it for a request of 2025-03-26.
            Some(Deviation::Mismatch(name))
                if name == VERSION
                    && case.transfer.request.headers.get(name).is_none()
                    && !self.only_stateless =>
            {
                no_version_header(case, served, cx);
            }
            Some(Deviation::Mismatch(name)) => {
                if outcome.code == Some(HEADER_MISMATCH)
                    && case.transfer.request.headers.get(name).is_some()
                {
                    self.compared.insert(name.to_ascii_lowercase());
                }
                mismatch(case, name, outcome, cx)
            }
            Some(Deviation::Fraction(name)) if outcome.code == Some(HEADER_MISMATCH) => {
                let what = "a header that spells its integer with `.0`";
                let violation = case.wrong_status(Subject::Server, what, name, "a reply");
                cx.fail(Row::HttpCompareIntegersNumerically, violation);
            }
            Some(Deviation::Fraction(name)) if self.compares(name) && case.has_result(outcome) => {
                cx.pass(Row::HttpCompareIntegersNumerically)
            }
            Some(Deviation::Fraction(_)) if !served => {
                cx.doubt(Row::HttpCompareIntegersNumerically)
            }
            Some(Deviation::Legacy) if case.sent.method() == "initialize" => {
                self.only_stateless = !served
            }
            Some(Deviation::Legacy) if self.only_stateless => self.legacy(case, served, cx),
            None if case.session.revision.is_stateless() => {
                error_status(case, outcome, cx);
                if case.sent.legality().is_permitted() {
                    self.correct_headers(case, outcome, cx);
                }
            }
            _ => {}
        }
    }

    fn legacy(&mut self, case: Case, served: bool, cx: &mut Context) {
        let violation = |message| case.violation(Subject::Server, message, SESSION_ID, "HTTP", "");
        let (row, method) = (Row::HttpLegacyMethods405, case.transfer.method());
        if case.is_post() {
            cx.check(Row::HttpLegacyHeadersIgnored, served, || {
                violation("a request was refused for a header of an earlier revision".to_owned())
            });
        } else if case.status() == 405 {
            self.disallowed.insert(method.to_owned());
            if ["GET", "DELETE"].iter().all(|verb| self.disallowed.contains(*verb)) {
                cx.pass(row);
            }
        } else {
            if case.transfer.request.headers.get(SESSION_ID).is_some() {
                cx.doubt(Row::HttpLegacyHeadersIgnored);
            }
            cx.fail(row, violation(format!("a {method} got HTTP {}, and not 405", case.status())));
        }
    }

    fn compares(&self, name: &str) -> bool {
        self.compared.contains(&name.to_ascii_lowercase())
    }

    fn correct_headers(&self, case: Case, outcome: &Outcome, cx: &mut Context) {
        let Case { sent, transfer, session } = case;
        let accepted = outcome.code != Some(HEADER_MISMATCH);
        let violation = |subject: Subject, what: &str, name: &str| -> Violation {
            case.violation(
                subject,
                format!("{what} was refused as a mismatch"),
                name,
                "HTTP",
                "expected a reply",
            )
        };
        let parameters =
            sent.tool.as_ref().map(|tool| mirror::parameters(&tool.definition)).unwrap_or_default();
        let has_form = |parameter: &mirror::Parameter| {
            let value = parameter.value(sent.params().field("arguments"));
            value.is_null() || mirror::text_of(value).is_some()
        };
        // Without the tool's schema, or with arguments that break it, no header is known to be right.
        let is_sound = || {
            parameters.is_empty()
                || (parameters.iter().all(has_form) && matches!(sent.arguments(), Validity::Valid))
        };
        let is_doubtful = sent.method() == "tools/call" && (sent.tool.is_none() || !is_sound());
        let is_explained = !parameters.is_empty()
            && cx
                .failed_subjects(Rule::ParameterHeaderTooStrict)
                .any(|subject| *subject == sent.subject(session));
        if is_doubtful || is_explained || sent.is_notification() {
            return;
        }
        // The same request has been made with the usual spelling, so only that can be at fault.
        let is_respelled = transfer.request.lower_case && transfer.overrides.sets(CONTENT_TYPE);
        if is_respelled && !accepted {
            let what = "a request with the names of its headers in lower case";
            cx.fail(refusal_row(case), violation(Subject::Server, what, ""));
        } else if let Some((name, _)) =
            transfer.request.headers.0.iter().find(|(_, value)| mirror::is_wrapped(value))
        {
            if !accepted || self.compares(name) && case.has_result(outcome) {
                cx.check(Rule::EncodedHeaderRefused, accepted, || {
                    violation(Subject::Server, "a correct header in base64", name)
                });
            } else if !transfer.is_served() && !case.failed_anyway(outcome) {
                cx.doubt(Rule::EncodedHeaderRefused);
            }
        } else if !parameters.is_empty() {
            let violation =
                || violation(sent.subject(session), "a call with correct headers", "Mcp-Param-");
            let values = || parameters.iter().map(|it| it.value(sent.params().field("arguments")));
            if !accepted && values().any(Value::is_f64) {
                let what = "a header whose integer the body spells with `.0`";
                let violation = case.wrong_status(Subject::Server, what, "Mcp-Param-", "a reply");
                cx.fail(Row::HttpCompareIntegersNumerically, violation);
            } else if values().any(Value::is_null) && (!accepted || case.has_result(outcome)) {
                cx.check(Row::HttpNoHeaderForAbsentValue, accepted, violation);
            } else if !accepted {
                cx.fail(Rule::ParameterHeaderTooStrict, violation());
            } else if values().any(Value::is_null) && !transfer.is_served() {
                cx.doubt(Row::HttpNoHeaderForAbsentValue);
            }
        } else if !accepted {
            let name = transfer.overrides.headers.keys().next().map_or("", String::as_str);
            cx.fail(
                refusal_row(case),
                violation(Subject::Server, "a request with correct headers", name),
            );
        }
    }
}

fn unsupported_version(case: Case, cx: &mut Context) {
    cx.record_reaction("unsupported version header", || format!("HTTP {}", case.status()));
    cx.check_once_served(Rule::VersionHeaderNotChecked, case.sent, case.status() == 400, || {
        case.wrong_status(
            Subject::Server,
            "a request for a version that the server does not have",
            VERSION,
            "400",
        )
    });
}

/// The text speaks of requests, which may mean only those of JSON-RPC.
fn unsupported_version_without_body(case: Case, served: bool, cx: &mut Context) {
    if served {
        let what =
            format!("a {} for a version that the server does not have", case.transfer.method());
        let violation = case.wrong_status(Subject::Server, &what, VERSION, "400");
        cx.fail(Rule::VersionHeaderNotChecked, violation.breaking_no_row());
    } else if case.status() != 400 && !case.lacks_method() {
        cx.doubt(Rule::VersionHeaderNotChecked);
    }
}

fn no_version_header(case: Case, served: bool, cx: &mut Context) {
    if served {
        let what = "a stateless request without the version header";
        let violation =
            case.wrong_status(Subject::VersionHeader, what, "", "400, or the way of 2025-03-26");
        cx.fail(Row::HttpStandardHeadersRequired, violation.at_most(Severity::Advice));
        cx.doubt(Row::HttpStandardHeadersRequired);
    }
}

fn mismatch_row(case: Case, name: &str) -> Row {
    let is_name = name.eq_ignore_ascii_case(mirror::NAME);
    match case.transfer.request.headers.get(name) {
        Some(value) if mirror::is_parameter(name) && !value.is_ascii() => {
            Row::HttpParameterHeaderCharacters
        }
        _ if mirror::is_parameter(name) => Row::HttpParameterHeaderMatches,
        None if is_name => Row::HttpNameHeaderRequired,
        None => Row::HttpStandardHeadersRequired,
        Some(_) if is_name => Row::HttpNameHeaderMatches,
        Some(_) if name == VERSION => Row::HttpVersionHeaderMatches,
        Some(_) => Row::HttpHeadersMatchBody,
    }
}

fn mismatch(case: Case, name: &str, outcome: &Outcome, cx: &mut Context) {
    let (sent, row) = (case.transfer.request.headers.get(name), mismatch_row(case, name));
    // The server may stop at a version that it lacks, and so never compare it.
    if name == VERSION && case.status() == 400 && outcome.code == Some(UNSUPPORTED_VERSION) {
        return;
    }
    let is_right = case.status() == 400 && outcome.code == Some(HEADER_MISMATCH);
    // A header of a revision with a handshake may lead to code that has no such rule.
    let is_older = |sent: &str| sent.parse::<Revision>().is_ok_and(|it| !it.is_stateless());
    if name == VERSION && sent.is_some_and(is_older) && !is_right {
        return if case.is_granted(outcome) {
            cx.doubt(row)
        };
    }
    if name == VERSION && case.status() != 400 {
        cx.doubt(Row::HttpUnsupportedVersion400);
    }
    // It may also stop at a name that it lacks.
    if case.sent.made_up.is_some() {
        return if is_right {
            cx.pass_once_served(row, case.sent, Control::Any)
        } else {
            cx.doubt(row)
        };
    }
    // A server that lets any encoded value pass has decoded none.
    if !is_right && sent.is_some_and(|it| mirror::is_wrapped(it) && mirror::decode(it).is_some()) {
        cx.doubt(Rule::EncodedHeaderRefused);
    }
    cx.check_once_served(row, case.sent, is_right, || {
        let breach = match sent.map(mirror::decode) {
            None => "is missing",
            Some(None) => "is malformed",
            Some(Some(_)) => "contradicts the body",
        };
        let got = match outcome.code {
            Some(code) => format!("HTTP {} with error {code}", case.status()),
            None if case.transfer.is_served() => "served".to_owned(),
            None => format!("HTTP {} without a JSON-RPC error", case.status()),
        };
        let message = format!("a request whose {name} header {breach} got {got}");
        let violation = case.violation(
            Subject::Server,
            message,
            name,
            "HTTP",
            "expected 400 with error -32020",
        );
        // A gateway in front of the server may refuse with the status alone.
        let may_be_gateway = outcome.code.is_none() && (400..500).contains(&case.status());
        // The text does not say how strictly base64 is read, and usual decoders skip stray bytes.
        let is_loose =
            sent.is_some_and(|it| mirror::is_wrapped(it) && mirror::decode(it).is_none());
        if may_be_gateway || is_loose { violation.breaking_no_row() } else { violation }
    });
}

fn error_status(case: Case, outcome: &Outcome, cx: &mut Context) {
    let (sent, code) = (case.sent, outcome.code);
    if sent.is_notification() || sent.cancelled.get() {
        return;
    }
    let lacks_method = code == Some(METHOD_NOT_FOUND);
    let (row, subject, expected) = match sent.legality() {
        _ if code == Some(MISSING_CAPABILITY) => {
            (Row::HttpMissingCapability400, Subject::Server, 400)
        }
        Legality::UnsupportedVersion => (Row::HttpUnsupportedVersion400, Subject::Server, 400),
        Legality::MissingMeta => (Row::HttpIncompleteMeta400, Subject::RequestWithoutMeta, 400),
        Legality::UnknownMethod => (Row::HttpUnknownMethod404, Subject::UnknownMethod, 404),
        Legality::Undeclared | Legality::Legal if lacks_method && !sent.is_work() => {
            (Row::HttpUnknownMethod404, Subject::UnknownMethod, 404)
        }
        _ => return,
    };
    // Another rule has the finding where the error is missing or wrong. And once a stream has
    // carried something, its status is past changing.
    let is_its_error = |_: &i128| row != Row::HttpUnknownMethod404 || lacks_method;
    let Some(code) = code.filter(is_its_error).filter(|_| outcome.messages <= 1) else {
        let is_right = if row == Row::HttpUnknownMethod404 {
            // A server may still have a method that the revision has dropped.
            code.is_none()
                && shape::client_call(sent.method(), Revision::NEWEST_HANDSHAKE, None).is_some()
        } else {
            case.status() == expected
        };
        return if !is_right {
            cx.doubt(row)
        };
    };
    if row == Row::HttpUnsupportedVersion400 {
        return unsupported_version(case, cx);
    }
    if case.status() == expected {
        return cx.pass_once_served(row, sent, Control::Any);
    }
    let message = format!("error {code} came with HTTP {}", case.status());
    let violation = case.violation(subject, message, "", "HTTP", &format!("expected {expected}"));
    // A method that the server has declared may be missing for only these params.
    let is_unclear = lacks_method && sent.is_legal();
    cx.fail(row, if is_unclear { violation.breaking_no_row() } else { violation });
}
