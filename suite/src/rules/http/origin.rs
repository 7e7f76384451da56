//! Where a request says that it comes from and goes to, and where the server listens.

use super::Case;
use crate::http::Address;
use crate::ledger::{Row, Rule};
use crate::session::{Deviation, HttpObservation, Observation, Outcome};
use crate::subject::Subject;
use crate::verdict::{Context, Control, Violation};

pub fn watch(seen: &Observation, cx: &mut Context) {
    let Some((case, HttpObservation::Outcome(outcome))) = Case::of(seen, cx) else { return };
    let Some(address) = case.session.http.as_ref().map(|http| &http.address) else { return };
    let transfer = case.transfer;
    let served = case.is_granted(outcome);
    match &transfer.deviation {
        Some(Deviation::ForeignOrigin) if served && address.is_local() => {
            let origin = transfer.request.headers.get("Origin").unwrap_or_default();
            let message = format!(
                "a server on this machine served a {} from the origin {origin}",
                transfer.method()
            );
            let violation =
                case.violation(Subject::Server, message, "Origin", "HTTP", "expected 403");
            cx.fail(
                Rule::ForeignOriginAccepted,
                violation.also_breaking(Row::HttpInvalidOrigin403),
            );
        }
        Some(Deviation::ForeignOrigin) if served => {
            cx.doubt(Rule::ForeignOriginAccepted);
            cx.doubt(Rule::ForeignOriginStatus);
            cx.note_gap(
                "The server serves any Origin. On a remote server that may be its policy, \
             so it was not judged.",
            );
        }
        Some(Deviation::ForeignOrigin | Deviation::ForeignHost) if case.failed_anyway(outcome) => {}
        Some(Deviation::ForeignOrigin) => refused(case, outcome, cx),
        Some(Deviation::ForeignHost)
            if address.is_local() && !cx.has_failed(Rule::ForeignOriginAccepted) =>
        {
            cx.check(Rule::ForeignHostAccepted, !served, || {
                case.wrong_status(
                    Subject::Server,
                    "a request for a foreign host",
                    "Host",
                    "a refusal",
                )
            });
        }
        None if !case.session.is_open() || case.session.was_opened_by(case.sent) => {
            binding(address, cx);
            cx.check(Rule::EndpointRedirects, address.redirected_from.is_none(), || {
                let from = address.redirected_from.as_ref().map_or("", |url| url.path());
                Violation::of_server(format!(
                    "{from} redirects to {}, which was tested in its place",
                    address.url.path()
                ))
                .fix(format!(
                    "Give hosts the URL {}, or serve the endpoint at both paths.",
                    address.url
                ))
            });
        }
        _ => {}
    }
}

fn refused(case: Case, outcome: &Outcome, cx: &mut Context) {
    let status = case.status();
    if case.transfer.overrides.sets("Host") || outcome.session_denied || case.lacks_method() {
        return;
    }
    // These may be turned away for other reasons, such as a limit on streams or on sessions.
    if !case.is_post() || case.sent.method() == "initialize" {
        if status != 403 {
            cx.doubt(Rule::ForeignOriginStatus);
        }
        return;
    }
    // A handler may crash on the header without having looked at its value.
    if matches!(status, 0 | 500..) || case.transfer.is_served() && !case.sent.is_ping() {
        cx.doubt(Rule::ForeignOriginAccepted);
    }
    let control = Control::like(case.sent, case.session);
    cx.pass_once_served(Rule::ForeignOriginAccepted, case.sent, control);
    if status != 0 {
        cx.check_once_served(Rule::ForeignOriginStatus, case.sent, status == 403, || {
            case.wrong_status(Subject::Server, "a request from a foreign origin", "Origin", "403")
        });
    }
}

fn binding(address: &Address, cx: &mut Context) {
    if address.is_local() && !address.bound_to.is_empty() {
        let open = address.bound_to.iter().find(|ip| !ip.to_canonical().is_loopback());
        let told = |ip| format!("the server listens on {ip}, where other machines can reach it");
        cx.judge(Rule::ListensBeyondLoopback, open.map(told).map(Violation::of_server));
    }
}
