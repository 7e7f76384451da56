//! Progress names a token that a running request gave, rises, and stops when the work does.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;
use serde_json::Value;

use super::{has_one_stream, work_in_flight};
use crate::json::JsonExt;
use crate::judge::{Context, Fault};
use crate::ledger::Rule;
use crate::session::{Exchange, Id, Message, Seen, Sent};

const TOKEN: &str = "progressToken";
/// How many tokens are remembered after their request has been settled.
const REMEMBERED: usize = 256;
/// JavaScript rounds integers from here on.
const INEXACT: u128 = 1 << 53;

struct Track {
    request: Rc<Sent>,
    latest: Option<Rc<Message>>,
    /// The task that the request became, for which the token stays valid.
    task: Option<String>,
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
}

impl Progress {
    pub fn watch(&mut self, seen: &Seen, cx: &mut Context) {
        match seen {
            Seen::Sent(request) => self.begin(request, cx),
            Seen::Exchange(exchange) | Seen::Misaddressed(exchange) => self.reply(exchange, cx),
            Seen::Unanswered(request, _) => drop(self.settle(request)),
            Seen::Call(call) => match call.method() {
                "notifications/progress" if !call.lossy => self.report(call, cx),
                "notifications/tasks" | "notifications/tasks/status" => {
                    self.task_status(call.params(), call);
                }
                _ => {}
            },
            _ => {}
        }
    }

    fn begin(&mut self, request: &Rc<Sent>, cx: &Context) {
        let Some(token) = Id::of(request.message.meta(TOKEN)) else { return };
        let may_go_on = |old: &Track| old.end.is_none() || !has_one_stream(cx.session);
        let shared = self.tracks.get(&token).is_some_and(may_go_on);
        let request = request.clone();
        self.tracks.insert(token, Track { request, latest: None, task: None, end: None, shared });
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
        let result = exchange.result();
        if exchange.method().starts_with("tasks/") {
            self.task_status(result, &exchange.reply);
        }
        let Some(track) = self.settle(&exchange.request) else { return };
        let task = result.member("task").unwrap_or(result).text("taskId");
        track.task = task.filter(|_| !exchange.is_final()).map(str::to_owned);
        track.end = track.task.is_none().then(|| exchange.reply.clone());
        if track.latest.is_some() && track.end.is_some() {
            cx.pass(Rule::ProgressAfterCompletion);
        }
    }

    fn task_status(&mut self, task: &Value, message: &Rc<Message>) {
        if let Some("completed" | "failed" | "cancelled") = task.text("status") {
            let id = task.text("taskId");
            let tracks = self.tracks.values_mut();
            for track in tracks.filter(|track| id.is_some() && track.task.as_deref() == id) {
                track.end.get_or_insert_with(|| message.clone());
            }
        }
    }

    fn report(&mut self, report: &Rc<Message>, cx: &mut Context) {
        let token = Id::of(report.params().field(TOKEN));
        let Some(track) = token.as_ref().and_then(|token| self.tracks.get_mut(token)) else {
            return self.unknown(token.as_ref(), report, cx);
        };
        cx.pass(Rule::ProgressTokenUnknown);
        if track.shared {
            return;
        }
        let session = cx.session;
        let fault = |message: String| Fault::new(track.request.subject(session), message);
        if let Some(end) = &track.end {
            if has_one_stream(session) && !track.request.cancelled.get() {
                let fault = fault("progress was reported after the work had ended".into());
                let fault = fault.showing([end.excerpt()]);
                let fault = fault.at(report, "/params/progressToken", "no longer valid");
                cx.fail(Rule::ProgressAfterCompletion, fault);
            }
            return;
        }
        let value = |report: &Message| report.params().field("progress").as_f64();
        if let Some(earlier) = track.latest.replace(report.clone())
            && let (Some(before), Some(now)) = (value(&earlier), value(report))
        {
            cx.check(Rule::ProgressNotIncreasing, now > before, || {
                fault(format!("progress went from {before} to {now}"))
                    .showing([earlier.excerpt()])
                    .at(report, "/params/progress", &format!("must be more than {before}"))
            });
        }
    }

    fn unknown(&self, token: Option<&Id>, report: &Message, cx: &mut Context) {
        let (session, given) = (cx.session, report.params().member(TOKEN));
        let echoes = |sent: &Rc<Sent>| given == sent.params().field("_meta").member(TOKEN);
        let is_rounded =
            matches!(token, Some(Id::Integer(number)) if number.unsigned_abs() >= INEXACT);
        if self.forgot || is_rounded || (given.is_some() && session.history.iter().any(echoes)) {
            return;
        }
        let shown = report.params().field(TOKEN).brief();
        let similar =
            self.tracks.iter().find(|(known, _)| token.is_some_and(|id| id.resembles(known)));
        let fault = match (similar, work_in_flight(session).next()) {
            (Some((_, Track { request, .. })), _) => {
                let sent = request.message.meta(TOKEN).brief();
                Fault::of_server(format!("the progress token {sent} came back as {shown}"))
                    .showing([request.message.excerpt()])
            }
            (None, running) => {
                let message = match given {
                    Some(_) => format!("progress names the token {shown}, which no request gave"),
                    None => "progress names no token".to_owned(),
                };
                Fault::of_server(message).showing(running.map(|sent| sent.message.excerpt()))
            }
        };
        let fault = fault.at(report, "/params/progressToken", "must be the request's own token");
        cx.fail(Rule::ProgressTokenUnknown, fault);
    }
}
