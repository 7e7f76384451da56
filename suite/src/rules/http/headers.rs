//! The version header, the headers that mirror the body, and the statuses that go with errors.

use std::collections::BTreeSet;

use serde_json::Value;

use super::posts::refusal_row;
use super::{Case, turned_away};
use crate::codes::{HEADER_MISMATCH, METHOD_NOT_FOUND, MISSING_CAPABILITY, UNSUPPORTED_VERSION};
use crate::http::{SESSION_ID, VERSION, mirror};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::revision::Revision;
use crate::schema::Validity;
use crate::session::{Deviation, HttpObservation, Legality, Observation, Outcome, Purpose};
use crate::subject::Subject;
use crate::verdict::{Context, Control, Violation};

#[derive(Default)]
pub struct Headers {
    /// In a stateless session, `initialize` was refused: the server has no other lifecycle.
    only_stateless: bool,
    /// The refusal of a request without the version header. It is right if the server lacks the
    /// revision that it should then assume.
    without_version: Option<Violation>,
    /// The headers that the server has been seen to compare with the body. One that ignores a
    /// header accepts any form of it, which shows nothing.
    compared: BTreeSet<String>,
}

impl Headers {
    pub fn watch(&mut self, seen: &Observation, cx: &mut Context) {
        let Some((case, HttpObservation::Outcome(outcome))) = Case::of(seen, cx) else { return };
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
            Some(Deviation::Legacy) if case.sent.method() == "initialize" => {
                self.only_stateless = !served
            }
            Some(Deviation::Legacy) if self.only_stateless => legacy(case, served, cx),
            None if case.session.revision.is_stateless() => {
                error_status(case, outcome, cx);
                if case.sent.legality().is_permitted() {
                    self.correct_headers(case, outcome, cx);
                }
            }
            _ => {}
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
        if let Some((name, _)) =
            transfer.request.headers.0.iter().find(|(_, value)| mirror::is_wrapped(value))
        {
            if !accepted || self.compares(name) && case.has_result(outcome) {
                cx.check(Rule::EncodedHeaderRefused, accepted, || {
                    violation(Subject::Server, "a correct header in base64", name)
                });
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

fn no_version_header(case: Case, served: bool, cx: &mut Context) {
    if served {
        let what = "a stateless request without the version header";
        let violation =
            case.wrong_status(Subject::VersionHeader, what, "", "400, or the way of 2025-03-26");
        cx.fail(Row::HttpStandardHeadersRequired, violation.at_most(Severity::Advice));
    }
}

fn mismatch(case: Case, name: &str, outcome: &Outcome, cx: &mut Context) {
    let sent = case.transfer.request.headers.get(name);
    let row = match sent {
        Some(value) if mirror::is_parameter(name) && !value.is_ascii() => {
            Row::HttpParameterHeaderCharacters
        }
        _ if mirror::is_parameter(name) => Row::HttpParameterHeaderMatches,
        None => Row::HttpStandardHeadersRequired,
        Some(_) if name == VERSION => Row::HttpVersionHeaderMatches,
        Some(_) => Row::HttpHeadersMatchBody,
    };
    // The server may stop at a version that it lacks, and so never compare it.
    if name == VERSION && case.status() == 400 && outcome.code == Some(UNSUPPORTED_VERSION) {
        return;
    }
    let is_right = case.status() == 400 && outcome.code == Some(HEADER_MISMATCH);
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
    // Once a stream has carried something, its status is past changing.
    if outcome.messages > 1 || case.sent.is_notification() {
        return;
    }
    let Some(code) = outcome.code else { return };
    let (row, subject, expected) = match (case.sent.legality(), code) {
        (_, MISSING_CAPABILITY) => (Row::HttpMissingCapability400, Subject::Server, 400),
        (Legality::UnsupportedVersion, _) => return unsupported_version(case, cx),
        (Legality::MissingMeta, _) => {
            (Row::HttpIncompleteMeta400, Subject::RequestWithoutMeta, 400)
        }
        (Legality::UnknownMethod, METHOD_NOT_FOUND) => {
            (Row::HttpUnknownMethod404, Subject::UnknownMethod, 404)
        }
        _ => return,
    };
    if case.status() == expected {
        return cx.pass_once_served(row, case.sent, Control::Any);
    }
    let message = format!("error {code} came with HTTP {}", case.status());
    cx.fail(row, case.violation(subject, message, "", "HTTP", &format!("expected {expected}")));
}

fn legacy(case: Case, served: bool, cx: &mut Context) {
    let transfer = case.transfer;
    let (holds, message, answered) = if transfer.purpose != Purpose::Message {
        (
            case.status() == 405,
            format!("a {} got HTTP {}, and not 405", transfer.method(), case.status()),
            "HTTP",
        )
    } else if served {
        (
            transfer.response_header(SESSION_ID).is_none(),
            "a response has a session id".to_owned(),
            SESSION_ID,
        )
    } else {
        (false, "a request was refused for a header of an earlier revision".to_owned(), "HTTP")
    };
    let is_message = transfer.purpose == Purpose::Message;
    let row = if is_message { Row::HttpLegacyHeadersIgnored } else { Row::HttpLegacyMethods405 };
    cx.check(row, holds, || case.violation(Subject::Server, message, SESSION_ID, answered, ""));
}
