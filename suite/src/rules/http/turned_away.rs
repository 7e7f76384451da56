//! Requests that a server turns away by their status alone, as it is free to. That is no finding,
//! but what was turned away has not been tested.

use super::Case;
use crate::report::CannotTest;
use crate::session::Outcome;
use crate::verdict::Context;

/// Servers and proxies refuse heads from about twice this size on, each with a status of its own.
const LARGE_HEAD: usize = 4096;

/// The limit or policy that the status tells of, if it does.
pub fn reason(case: Case) -> Option<&'static str> {
    let (request, response) = (&case.transfer.request, case.transfer.response.get()?);
    let head_size = || request.headers.0.iter().map(|(_, value)| value.len()).sum::<usize>();
    let leads_away = || {
        let url = &case.session.http.as_ref()?.address.url;
        Some(response.redirect(&request.method, url)?.origin() != url.origin())
    };
    Some(match response.status {
        200..300 => return None,
        401 | 403 => "the credentials do not allow it",
        402 | 451 => "the server's terms do not allow it",
        411 => "its length was not given",
        413 => "it is larger than the server takes",
        503 => "the server was unavailable",
        _ if leads_away() == Some(true) => "no request of ours goes to another origin",
        _ if head_size() > LARGE_HEAD => "its head is larger than the server takes",
        _ => return None,
    })
}

/// Notes a valid request that got only a status, so that a run in which no tool worked is no pass.
pub fn note(case: Case, outcome: &Outcome, cx: &mut Context) {
    let Case { sent, transfer, session } = case;
    if !sent.is_legal() || !session.is_open() || outcome.unanswered.is_none() {
        return;
    }
    let denial = outcome.session_denied.then_some("the server does not know the session");
    let Some(why) = reason(case).or(denial) else { return };
    let told = format!("{} got HTTP {}: {why}", sent.subject(session), case.status());
    // Chunks are ours to try, and the end of a session has a note of its own.
    if case.status() != 411 && !outcome.session_denied {
        cx.note_gap(format!("A request for {told}."));
    }
    cx.note_turned_away(sent, || {
        let evidence = [sent.request_excerpts(session, ""), transfer.response_excerpts("HTTP", "")];
        let fix = match case.status() {
            401 | 403 => "Pass a token that allows it, with --token-env NAME or --client-id.",
            _ => "Read the server's log, and that of any gateway in front of it.",
        };
        Some(CannotTest { evidence: evidence.concat(), ..CannotTest::new(told).fix(fix) })
    });
}
