//! Progress names a token that a running request gave, rises, and stops when the work does.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use super::{has_one_stream, work_in_flight};
use crate::json::{JsonExt, SAFE_INTEGER};
use crate::ledger::{Row, Rule};
use crate::session::{Exchange, HttpObservation, Id, Message, Observation, Sent};
use crate::verdict::{Context, Violation};

const TOKEN: &str = "progressToken";
const TOKEN_ROWS: [Row; 2] = [Row::ProgressTokenFromRequest, Row::ProgressTokenType];
/// How many tokens are remembered after their request has been settled.
const REMEMBERED: usize = 256;

struct Track {
    request: Rc<Sent>,
    latest: Option<Rc<Message>>,
    /// The message that ended the work.
    end: Option<Rc<Message>>,
    /// Progress for another request with the same token may still come.
    shared: bool,
}

#[derive(Default)]
pub struct Progress {
    tracks: HashMap<Id, Track>,
    settled: VecDeque<(Id, u64)>,
    /// A token that may still be in use has been forgotten.
    forgot: bool,
    /// The request in whose HTTP response the latest message came.
    stream: Option<u64>,
    /// Whether a tool that reports progress has done its work with a string as its token, with an
    /// integer, and with none.
    tried: [bool; 3],
    /// When work that has reported progress and ended would have reported more.
    quiet_until: Option<Duration>,
}

impl Progress {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::Sent(request) => self.begin(request, cx),
            Observation::Exchange(exchange) | Observation::Misaddressed(exchange) => {
                self.reply(exchange, cx)
            }
            Observation::Unanswered(request, _) => {
                self.settle(request);
            }
            Observation::Http(request, HttpObservation::Message(_)) => {
                self.stream = Some(request.serial)
            }
            Observation::ServerInitiated(call)
                if call.method() == "notifications/progress" && !call.lossy =>
            {
                self.report(call, cx);
            }
            // The token of a task that has ended is no longer that of a running request.
            Observation::Ended if cx.verdicts.has_broken(Row::TasksProgressTokenKept) => {
                cx.doubt(Row::ProgressTokenFromRequest)
            }
            _ => {}
        }
    }

    fn begin(&mut self, request: &Rc<Sent>, cx: &Context) {
        let Some(token) = Id::of(request.message.meta(TOKEN)) else { return };
        // Late progress of one tool must not be blamed on the next.
        let is_of_other = |old: &Track| old.shared || old.request.target() != request.target();
        let may_go_on =
            |old: &Track| old.end.is_none() || !has_one_stream(cx.session) || is_of_other(old);
        let shared = self.tracks.get(&token).is_some_and(may_go_on);
        let request = request.clone();
        self.tracks.insert(token, Track { request, latest: None, end: None, shared });
    }

    fn settle(&mut self, request: &Sent) -> Option<&mut Track> {
        let token = Id::of(request.message.meta(TOKEN))?;
        if self.settled.len() == REMEMBERED
            && let Some((oldest, serial)) = self.settled.pop_front()
            && self.tracks.get(&oldest).is_some_and(|track| track.request.serial == serial)
        {
            self.forgot |= self.tracks.remove(&oldest).is_some_and(|track| track.end.is_none());
        }
        self.settled.push_back((token.clone(), request.serial));
        self.tracks.get_mut(&token).filter(|track| track.request.serial == request.serial)
    }

    fn reply(&mut self, exchange: &Exchange, cx: &mut Context) {
        let (request, at) = (&exchange.request, exchange.reply.at);
        if self.quiet_until.take_if(|until| *until <= request.message.at).is_some() {
            cx.pass(Rule::ProgressAfterCompletion);
        }
        if request.tool.as_ref().is_some_and(|tool| tool.observed.reports_progress.get())
            && exchange.succeeded()
            && exchange.is_final()
        {
            let token = request.message.meta(TOKEN);
            let track = Id::of(token).and_then(|token| self.tracks.get(&token));
            let has_reported = track.is_some_and(|track| track.latest.is_some());
            let kind = if token.is_null() { 2 } else { usize::from(token.is_number()) };
            self.tried[kind] |= token.is_null() || has_reported;
            if self.tried == [true; 3] && cx.verdicts.has_held(Rule::ProgressTokenUnknown) {
                cx.pass(TOKEN_ROWS);
            }
        }
        let Some(track) = self.settle(request) else { return };
        // The token of a task outlasts the reply, and the rules on tasks judge its end.
        let result = exchange.result();
        let is_task = result.member("task").unwrap_or(result).member("taskId").is_some();
        track.end = (exchange.is_final() || !is_task).then(|| exchange.reply.clone());
        if track.latest.is_some() && track.end.is_some() {
            // A timer that has fired within the call would fire again within as long.
            cx.pass_no_row(Rule::ProgressAfterCompletion);
            self.quiet_until.get_or_insert(at + at.saturating_sub(request.message.at));
        }
    }

    fn report(&mut self, report: &Rc<Message>, cx: &mut Context) {
        let token = Id::of(report.params().field(TOKEN));
        let Some(track) = token.as_ref().and_then(|token| self.tracks.get_mut(token)) else {
            return self.unknown(token.as_ref(), report, cx);
        };
        cx.pass_no_row(TOKEN_ROWS);
        if track.shared {
            return;
        }
        let session = cx.session;
        let violation = |message: String| Violation::new(track.request.subject(session), message);
        if let Some(end) = &track.end {
            let is_in_order = has_one_stream(session) || self.stream == Some(track.request.serial);
            if is_in_order && !track.request.cancelled.get() {
                let violation = violation("progress was reported after the work had ended".into());
                let violation = violation.showing([end.excerpt()]);
                let violation = violation.at(report, "/params/progressToken", "no longer valid");
                let violation = violation.also_breaking(Row::ProgressTokenFromRequest);
                cx.fail(Rule::ProgressAfterCompletion, violation);
            } else {
                cx.doubt(Rule::ProgressAfterCompletion);
                cx.doubt(Row::ProgressTokenFromRequest);
            }
            return;
        }
        let value = |report: &Message| report.params().field("progress").as_f64();
        if value(report).is_none() {
            cx.doubt(Rule::ProgressNotIncreasing);
        }
        if let Some(earlier) = track.latest.replace(report.clone())
            && let (Some(before), Some(now)) = (value(&earlier), value(report))
        {
            // Large whole numbers that differ may be the same float.
            let whole = |report: &Message| report.params().field("progress").integer();
            let has_grown =
                now > before || whole(report).zip(whole(&earlier)).is_some_and(|(a, b)| a > b);
            cx.check(Rule::ProgressNotIncreasing, has_grown, || {
                violation(format!("progress went from {before} to {now}"))
                    .showing([earlier.excerpt()])
                    .at(report, "/params/progress", &format!("must be more than {before}"))
            });
        }
    }

    fn unknown(&self, token: Option<&Id>, report: &Message, cx: &mut Context) {
        let (session, given) = (cx.session, report.params().member(TOKEN));
        let echoes = |sent: &Rc<Sent>| given == sent.params().field("_meta").member(TOKEN);
        let is_rounded =
            matches!(token, Some(Id::Integer(number)) if number.saturating_abs() > SAFE_INTEGER);
        if is_rounded || (given.is_some() && session.history.iter().any(echoes)) {
            return;
        }
        if self.forgot {
            return cx.doubt(TOKEN_ROWS);
        }
        let shown = report.params().field(TOKEN).brief();
        let similar =
            self.tracks.iter().find(|(known, _)| token.is_some_and(|id| id.resembles(known)));
        let violation = match (similar, work_in_flight(session).next()) {
            (Some((_, Track { request, .. })), _) => {
                let sent = request.message.meta(TOKEN).brief();
                Violation::of_server(format!("the progress token {sent} came back as {shown}"))
                    .showing([request.message.excerpt()])
            }
            (None, running) => {
                let message = match given {
                    Some(_) => format!("progress names the token {shown}, which no request gave"),
                    None => "progress names no token".to_owned(),
                };
                Violation::of_server(message).showing(running.map(|sent| sent.message.excerpt()))
            }
        };
        let violation =
            violation.at(report, "/params/progressToken", "must be the request's own token");
        match token {
            Some(_) => cx.fail(Row::ProgressTokenFromRequest, violation),
            None => cx.fail(TOKEN_ROWS, violation),
        }
    }
}
