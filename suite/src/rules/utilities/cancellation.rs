//! A cancellation stops its own request and nothing else, and the server cancels only what it may.
//!
//! A server may ignore a cancellation or read it too late, so a message for a cancelled request is
//! a violation only beside evidence that the server acted on it.

use std::collections::VecDeque;
use std::rc::Rc;

use super::has_one_stream;
use crate::client::{META_LOG_LEVEL, ping_method};
use crate::json::JsonExt;
use crate::ledger::Row;
use crate::recent::Recent;
use crate::session::{Ending, Exchange, HttpObservation, Id, Legality, Message, Observation, Sent};
use crate::verdict::{Context, Violation};
use crate::workload::has_demanding_argument;

const CANCELLED: &str = "notifications/cancelled";
const REMEMBERED: usize = 256;
const SILENCE: [Row; 2] = [Row::CancellationNoReplyRecommended, Row::CancellationNoFurtherMessages];
/// The code that LSP, and SDKs that follow it, give a cancelled request.
const REQUEST_CANCELLED: i128 = -32800;

/// A running request that the client has cancelled.
struct Stopped {
    request: Rc<Sent>,
    cancellation: Rc<Sent>,
    /// How often it has reported progress since the server read past the cancellation, and the
    /// latest report.
    reports: u32,
    latest: Option<Rc<Message>>,
}

struct ServerRequest {
    id: Id,
    is_task: bool,
    is_open: bool,
}

#[derive(Default)]
pub struct Cancellation {
    stopped: VecDeque<Stopped>,
    /// The latest cancellation that matched no running request, until the server has lived through it.
    stray: Option<Rc<Sent>>,
    /// The same until the next tool call is over, which a flag that was left set would stop.
    before_call: Option<Rc<Sent>>,
    /// A later request has been answered. A server may die a little after that.
    is_read: bool,
    /// Whether it has lived through one for an unknown request, and through a malformed one.
    ignored: [bool; 2],
    server_requests: VecDeque<ServerRequest>,
}

impl Cancellation {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::Sent(sent) if sent.method() == CANCELLED => self.sent(sent, cx),
            Observation::Exchange(exchange) => self.reply(exchange, cx),
            Observation::Unanswered(request, _) => {
                if observation.lost_request(cx.session).is_some() && request.is_awaited() {
                    self.may_have_harmed(cx);
                    self.take_before(request).inspect(|stray| doubt_ignored(stray, cx));
                }
                self.unanswered(request, cx)
            }
            Observation::Surplus(exchange)
                if exchange.method() == CANCELLED
                    && exchange.request.legality() != Legality::Extreme =>
            {
                let violation =
                    Violation::of_server("a cancellation that matches no request got a reply");
                let violation = violation.in_reply(exchange, "", "must not be sent");
                not_ignored(&exchange.request, violation, cx);
            }
            // A complaint may bear the id that was cancelled, or none.
            Observation::Surplus(_) | Observation::Unsolicited(_) => self.may_have_harmed(cx),
            Observation::Http(sent, HttpObservation::Head) if sent.method() == CANCELLED => {
                let status = sent.http.as_ref().map_or(0, |transfer| transfer.status());
                // Over HTTP, a malformed message is rightly refused.
                if status >= if sent.legality() == Legality::BadParams { 500 } else { 400 } {
                    doubt_ignored(sent, cx);
                }
            }
            Observation::ServerInitiated(call) => self.call(call, cx),
            Observation::ServerExchange(exchange) => {
                let id = exchange.request.id();
                let answered =
                    self.server_requests.iter_mut().rfind(|it| Some(&it.id) == id.as_ref());
                answered.into_iter().for_each(|request| request.is_open = false);
            }
            Observation::Ending(Ending::Crashed(_) | Ending::Hung) => {
                self.may_have_harmed(cx);
                if self.stopped.iter().any(|one| one.request.is_work()) {
                    cx.doubt(Row::CancellationRacesHandled);
                }
            }
            _ => {}
        }
    }

    fn sent(&mut self, cancellation: &Rc<Sent>, cx: &Context) {
        let id = Id::of(cancellation.params().field("requestId"));
        let Some(request) = id.and_then(|id| cx.session.request(&id)) else {
            self.before_call = Some(cancellation.clone());
            return (self.stray, self.is_read) = (Some(cancellation.clone()), false);
        };
        let (request, cancellation) = (request.clone(), cancellation.clone());
        let stopped = Stopped { request, cancellation, reports: 0, latest: None };
        self.stopped.remember(stopped, REMEMBERED);
    }

    fn take_stopped(&mut self, request: &Sent) -> Option<Stopped> {
        let place = self.stopped.iter().position(|one| one.request.serial == request.serial)?;
        self.stopped.remove(place)
    }

    /// The stray cancellation that this is the first tool call after.
    fn take_before(&mut self, request: &Sent) -> Option<Rc<Sent>> {
        self.before_call.take_if(|stray| request.tool.is_some() && stray.serial < request.serial)
    }

    fn reply(&mut self, exchange: &Exchange, cx: &mut Context) {
        let (request, session) = (&exchange.request, cx.session);
        if let Some(Stopped { cancellation, .. }) = self.take_stopped(request) {
            // Closing stdin makes a server abort what is still running, cancelled or not.
            if says_cancelled(exchange) && cancellation.is_legal() && !session.input_closed {
                let message =
                    "the server stopped a cancelled request, and answered it all the same";
                let violation = Violation::of_server(message);
                let violation =
                    violation.showing([request.message.excerpt(), cancellation.message.excerpt()]);
                cx.fail(SILENCE, violation.at(&exchange.reply, "/id", "cancelled"));
            } else if request.is_work() && session.has_read_past(cancellation.serial) {
                // Only the server knows whether this request could not be cancelled.
                cx.doubt(SILENCE);
            }
            return;
        }
        if let Some(stray) = self.take_before(request)
            && !exchange.succeeded()
            && !exchange.may_be_our_doing()
        {
            stopped_later_call(&stray, exchange, cx);
        }
        let Some(stray) = self.stray.as_ref() else { return };
        if !request.is_legal() {
            return;
        }
        if request.serial < stray.serial && !request.cancelled.get() {
            if says_cancelled(exchange) {
                stopped_another(stray, exchange, cx);
            }
        } else if exchange.error().is_some() {
            // Any other request may fail for reasons of its own.
            if request.method() == ping_method(session.revision) {
                self.may_have_harmed(cx);
            }
        } else if !session.in_flight().any(|sent| sent.is_awaited() && sent.serial < stray.serial)
            && std::mem::replace(&mut self.is_read, true)
        {
            match stray.legality() {
                Legality::Legal => cx.pass(Row::CancellationRacesHandled),
                Legality::BadValue => self.ignored[0] = true,
                Legality::BadParams => self.ignored[1] = true,
                _ => {}
            }
            if self.ignored == [true; 2] {
                cx.pass(Row::CancellationIgnoreInvalid);
            }
            self.stray = None;
        }
    }

    /// The server has stopped working before it was seen to live through a stray cancellation.
    fn may_have_harmed(&self, cx: &mut Context) {
        self.stray.iter().for_each(|stray| doubt_ignored(stray, cx));
    }

    fn unanswered(&mut self, request: &Sent, cx: &mut Context) {
        let Some(stopped) = self.take_stopped(request) else { return };
        let Some(usual) = request.tool.as_ref().and_then(|tool| tool.observed.quickest.get())
        else {
            return;
        };
        // Arguments that ask for much may keep it at work for longer than usual.
        if !cx.session.has_read_past(stopped.cancellation.serial) || has_demanding_argument(request)
        {
            return;
        }
        // Silence shows something only once the reply would have come, and only if we still listen.
        let now = cx.session.now;
        let is_overdue = now > request.message.at + usual * 2;
        if is_overdue && (has_one_stream(cx.session) || !cx.session.revision.is_stateless()) {
            cx.pass(Row::CancellationNoReplyRecommended);
        }
        // The work ran to its end and the reply was withheld, so the cancellation was known. One
        // report may have been on its way by then.
        let is_final = |report: &Rc<Message>| {
            let params = report.params();
            params.member("total") == params.member("progress") && now > report.at + usual
        };
        match stopped.latest.filter(|report| stopped.reports > 1 && is_final(report)) {
            Some(report) => {
                let message =
                    "the server withheld the reply to a cancelled request, but not its progress";
                let violation =
                    Violation::of_server(message).showing([stopped.cancellation.message.excerpt()]);
                let violation =
                    violation.at(&report, "/params/progressToken", "of the cancelled request");
                cx.fail(Row::CancellationNoFurtherMessages, violation);
            }
            None if stopped.reports == 0 && is_overdue => {
                cx.pass(Row::CancellationNoFurtherMessages)
            }
            None if stopped.reports > 1 => cx.doubt(Row::CancellationNoFurtherMessages),
            None => {}
        }
    }

    fn call(&mut self, call: &Rc<Message>, cx: &mut Context) {
        match (call.method(), call.id()) {
            (CANCELLED, _) if cx.session.is_open() => self.by_server(call, cx),
            ("notifications/progress", _) => {
                let token = call.params().member("progressToken");
                let is_late = |one: &&mut Stopped| {
                    token == Some(one.request.message.meta("progressToken"))
                        && cx.session.has_read_past(one.cancellation.serial)
                };
                for stopped in self.stopped.iter_mut().filter(is_late) {
                    stopped.reports += 1;
                    stopped.latest = Some(call.clone());
                }
            }
            ("notifications/message", _) => {
                let session = cx.session;
                let has_level = |sent: &Sent| !sent.message.meta(META_LOG_LEVEL).is_null();
                let is_late = |one: &Stopped| {
                    one.request.is_work()
                        && has_level(&one.request)
                        && session.has_read_past(one.cancellation.serial)
                };
                if self.stopped.iter().any(is_late)
                    && !session.in_flight().any(|sent| sent.is_awaited() && has_level(sent))
                {
                    cx.doubt(Row::CancellationNoFurtherMessages);
                }
            }
            ("tasks/cancel", Some(_)) if self.server_requests.iter().any(|it| it.is_task) => {
                cx.pass(Row::CancellationNotForTasks)
            }
            (_, Some(id)) => {
                let is_task = call.params().member("task").is_some();
                self.server_requests
                    .remember(ServerRequest { id, is_task, is_open: true }, REMEMBERED);
            }
            _ => {}
        }
    }

    /// Our answer may cross with the cancellation, so any request that the server made will do.
    fn by_server(&self, call: &Message, cx: &mut Context) {
        let named = call.params().field("requestId");
        let id = Id::of(named);
        let own = self.server_requests.iter().rfind(|known| Some(&known.id) == id.as_ref());
        let (row, holds, problem) = match own {
            _ if cx.session.revision.is_stateless() => {
                let subscription = cx.session.subscriptions.get(named);
                // It may only repeat our own cancellation, as it would that of any request.
                if subscription.is_some_and(|one| one.request.cancelled.get()) {
                    return cx.doubt(Row::CancellationNoFurtherMessages);
                }
                (Row::CancellationOnlySubscriptions, subscription.is_some(), "is no subscription")
            }
            Some(own) if own.is_task => (Row::CancellationNotForTasks, false, "is a task"),
            Some(own) if !own.is_open => return cx.doubt(Row::CancellationOwnOpenRequests),
            None if self.server_requests.len() == REMEMBERED => return,
            own => (Row::CancellationOwnOpenRequests, own.is_some(), "is no request of its own"),
        };
        cx.check(row, holds, || {
            let message = format!("the server cancelled {}, which {problem}", named.brief());
            Violation::of_method(CANCELLED, message).at(call, "/params/requestId", problem)
        });
    }
}

fn stopped_another(stray: &Sent, exchange: &Exchange, cx: &mut Context) {
    let message = "a cancellation stopped a request that it does not name";
    let violation = Violation::of_method(CANCELLED, message)
        .at(&stray.message, "/params/requestId", "matches no running request")
        .in_reply(exchange, "/id", "not cancelled");
    not_ignored(stray, violation, cx);
}

/// The call may speak of something else that was cancelled, unless it only reads, has worked, and
/// has not failed in this way before.
fn stopped_later_call(stray: &Sent, exchange: &Exchange, cx: &mut Context) {
    let call = &exchange.request;
    let is_same = |sent: &&Rc<Sent>| {
        sent.method() == call.method()
            && ["name", "arguments"]
                .iter()
                .all(|key| sent.params().field(key) == call.params().field(key))
    };
    let earlier = || cx.session.history.iter().filter(|sent| sent.serial < stray.serial);
    let outcome = |sent: &Sent| ["result", "error"].map(|key| sent.reply().field(key).clone());
    let is_flaky = earlier().any(|sent| outcome(sent) == outcome(call));
    let has_worked = earlier().rfind(is_same).is_some_and(|it| it.has_succeeded());
    let says_so = says_cancelled(exchange);
    if says_so && has_worked && !is_flaky && !call.changes_state() {
        stopped_another(stray, exchange, cx);
    } else if says_so || has_worked {
        doubt_ignored(stray, cx);
    }
}

/// A late cancellation is one of those that are to be ignored.
fn doubt_ignored(cancellation: &Sent, cx: &mut Context) {
    cx.doubt(Row::CancellationIgnoreInvalid);
    if cancellation.is_legal() {
        cx.doubt(Row::CancellationRacesHandled);
    }
}

/// Only a cancellation that a client may send can have crossed with the reply.
fn not_ignored(cancellation: &Sent, violation: Violation, cx: &mut Context) {
    if cancellation.is_legal() {
        cx.fail([Row::CancellationRacesHandled, Row::CancellationIgnoreInvalid], violation);
    } else {
        cx.fail(Row::CancellationIgnoreInvalid, violation);
    }
}

/// Whether a reply says that its request was cancelled. A tool's own report of failure may speak
/// of cancelled orders or bookings, so it counts only if it says next to nothing else.
fn says_cancelled(exchange: &Exchange) -> bool {
    let text = exchange.complaint();
    let is_notice = |text: &str| {
        let text = text.to_lowercase();
        let about_request = exchange.error().is_some()
            || !text.trim().contains(' ')
            || ["request", "operation", "call", "client"].iter().any(|word| text.contains(word));
        about_request && ["cancelled", "canceled", "aborted"].iter().any(|word| text.contains(word))
    };
    exchange.code() == Some(REQUEST_CANCELLED) || text.is_some_and(is_notice)
}
