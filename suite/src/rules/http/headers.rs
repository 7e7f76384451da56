//! The version header, the headers that mirror the body, and the statuses that go with errors.

use super::Case;
use crate::codes::{HEADER_MISMATCH, METHOD_NOT_FOUND, MISSING_CAPABILITY, UNSUPPORTED_VERSION};
use crate::http::{SESSION_ID, VERSION, mirror};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::Severity;
use crate::schema::Validity;
use crate::session::{Deviation, HttpObservation, Legality, Observation, Outcome, Purpose};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

#[derive(Default)]
pub struct Headers {
    /// In a stateless session, `initialize` was refused: the server has no other lifecycle.
    only_stateless: bool,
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
            correct_headers(case, outcome, cx);
        }
        if !case.is_streamable()
            || matches!(status, 0 | 401 | 403)
            || outcome.session_denied
            || !case.session.is_open()
        {
            return;
        }
        let served = case.is_granted(outcome);
        match &case.transfer.deviation {
            Some(Deviation::NoVersion) => {
                cx.check(Rule::VersionHeaderRequired, served, || {
                    case.wrong_status(
                        Subject::Server,
                        "a request without the version header",
                        "",
                        "a reply",
                    )
                });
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
            Some(Deviation::Mismatch(name)) => mismatch(case, name, outcome, cx),
            Some(Deviation::Fraction(name)) if !cx.has_failed(Rule::ParameterHeaderTooStrict) => {
                cx.check(
                    Rule::ParameterHeaderTooStrict,
                    outcome.code != Some(HEADER_MISMATCH),
                    || {
                        let violation = case.wrong_status(
                            Subject::Server,
                            "a header that spells its integer with `.0`",
                            name,
                            "a reply",
                        );
                        violation.at_most(Severity::Warning)
                    },
                );
            }
            Some(Deviation::Legacy) if case.sent.method() == "initialize" => {
                self.only_stateless = !served
            }
            Some(Deviation::Legacy) if self.only_stateless => legacy(case, served, cx),
            None if case.session.revision.is_stateless() => {
                error_status(case, outcome, cx);
                if case.sent.legality().is_permitted() {
                    correct_headers(case, outcome, cx);
                }
            }
            _ => {}
        }
    }
}

fn unsupported_version(case: Case, cx: &mut Context) {
    cx.record_reaction("unsupported version header", || format!("HTTP {}", case.status()));
    cx.check(Rule::VersionHeaderNotChecked, case.status() == 400, || {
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
        cx.fail(Rule::HeaderMismatchAccepted, violation.at_most(Severity::Warning));
    }
}

fn mismatch(case: Case, name: &str, outcome: &Outcome, cx: &mut Context) {
    let is_parameter = mirror::is_parameter(name);
    let rule = if is_parameter {
        Rule::ParameterHeaderMismatchAccepted
    } else {
        Rule::HeaderMismatchAccepted
    };
    let sent = case.transfer.request.headers.get(name);
    let is_refusal = outcome.code == Some(HEADER_MISMATCH)
        || (name == VERSION && outcome.code == Some(UNSUPPORTED_VERSION));
    cx.check(rule, case.status() == 400 && is_refusal, || {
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
        if may_be_gateway { violation.at_most(Severity::Warning) } else { violation }
    });
}

fn correct_headers(case: Case, outcome: &Outcome, cx: &mut Context) {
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
        cx.check(Rule::EncodedHeaderRefused, accepted, || {
            violation(Subject::Server, "a correct header in base64", name)
        });
    } else if !parameters.is_empty() {
        cx.check(Rule::ParameterHeaderTooStrict, accepted, || {
            violation(sent.subject(session), "a call with correct headers", "Mcp-Param-")
        });
    } else if !accepted {
        let name = transfer.overrides.headers.keys().next().map_or("", String::as_str);
        cx.fail(
            Rule::ValidPostRefused,
            violation(Subject::Server, "a request with correct headers", name),
        );
    }
}

fn error_status(case: Case, outcome: &Outcome, cx: &mut Context) {
    // Once a stream has carried something, its status is past changing.
    if outcome.messages > 1 || case.sent.is_notification() {
        return;
    }
    let Some(code) = outcome.code else { return };
    let (rule, subject, expected) = match (case.sent.legality(), code) {
        (_, MISSING_CAPABILITY) => (Rule::MissingCapabilityStatus, Subject::Server, 400),
        (Legality::UnsupportedVersion, _) => return unsupported_version(case, cx),
        (Legality::MissingMeta, _) => (Rule::ErrorStatusWrong, Subject::RequestWithoutMeta, 400),
        (Legality::UnknownMethod, METHOD_NOT_FOUND) => {
            (Rule::ErrorStatusWrong, Subject::UnknownMethod, 404)
        }
        _ => return,
    };
    cx.check(rule, case.status() == expected, || {
        let message = format!("error {code} came with HTTP {}", case.status());
        case.violation(subject, message, "", "HTTP", &format!("expected {expected}"))
    });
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
    cx.check(Rule::LegacyTrafficMishandled, holds, || {
        case.violation(Subject::Server, message, SESSION_ID, answered, "")
    });
}
