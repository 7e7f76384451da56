//! Log messages are declared, asked for, and no more detailed than the client wants.

use std::rc::Rc;

use serde_json::Value;

use super::{expect_invalid_params, has_one_stream, is_working_since, work_in_flight};
use crate::client::{META_LOG_LEVEL, META_SUBSCRIPTION, SERVER_LAG, log_rank};
use crate::codes::METHOD_NOT_FOUND;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::session::{
    Exchange, HttpObservation, Legality, Message, Observation, Sent, Session, Subscription,
};
use crate::verdict::{Context, Violation};

const SET_LEVEL: &str = "logging/setLevel";
const LOG: &str = "notifications/message";

#[derive(Default)]
pub struct Logging {
    /// The request that set the level in force, and the first message that was sent under it.
    level: Option<(Rc<Sent>, u64)>,
    /// A log message that came before the capabilities did.
    early: Option<Rc<Message>>,
    /// Some stateless request has asked for logs.
    asked: bool,
    /// We gave up on one that had, so it may log at any time.
    abandoned: bool,
    /// A valid level has been set.
    has_taken_level: bool,
    /// The request in whose HTTP response the latest message came.
    stream: Option<Rc<Sent>>,
}

impl Logging {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        let stateless = cx.session.revision.is_stateless();
        match observation {
            Observation::Sent(sent) if stateless => self.asked |= asks_for_logs(sent),
            Observation::Sent(sent) if sent.method() == SET_LEVEL => self.level = None,
            Observation::Unanswered(sent, _) => {
                self.abandoned |= asks_for_logs(sent);
                let level = match sent.method() {
                    SET_LEVEL => sent.params().field("level"),
                    _ => sent.message.meta(META_LOG_LEVEL),
                };
                if is_unknown(level) && observation.lost_request(cx.session).is_some() {
                    cx.doubt(Row::LoggingInvalidLevelCode);
                }
            }
            Observation::Http(request, HttpObservation::Message(_)) => {
                self.stream = Some(Rc::clone(request))
            }
            Observation::ServerInitiated(log) if log.method() == LOG => self.log(log, cx),
            Observation::Exchange(exchange) if cx.session.is_open() => {
                if !exchange.request.legality().is_permitted() && !cx.session.declares("logging") {
                    cx.pass(Rule::UndeclaredLogOnInvalidInput);
                }
                if let Some(log) = self.early.take() {
                    judge_declaration(&log, cx);
                }
                match exchange.method() {
                    SET_LEVEL if !stateless => self.set_level(exchange, cx),
                    _ => self.finished(exchange, cx),
                }
            }
            _ => {}
        }
    }

    fn set_level(&mut self, exchange: &Exchange, cx: &mut Context) {
        let request = &exchange.request;
        let level = request.params().field("level");
        if request.is_legal() {
            let served = cx.check(Rule::LoggingNotServed, exchange.error().is_none(), || {
                let (level, reaction) = (level.brief(), exchange.reaction());
                let message =
                    format!("`logging` is declared, but the level {level} got {reaction}");
                Violation::of_method(SET_LEVEL, message).in_reply(exchange, "/error", "refused")
            });
            self.has_taken_level |= served;
            let is_last = cx.session.history.iter().rfind(|sent| sent.method() == SET_LEVEL);
            let is_alone = !cx.session.in_flight().any(|sent| sent.method() == SET_LEVEL);
            if served && is_alone && is_last.is_some_and(|last| last.serial == request.serial) {
                self.level = Some((request.clone(), cx.session.next_serial));
            }
        } else if exchange.code() != Some(METHOD_NOT_FOUND) {
            judge_unknown_level(level, exchange, self.has_taken_level, cx);
        }
    }

    /// A tool that is known to log has run where it had to hold back.
    fn finished(&mut self, exchange: &Exchange, cx: &mut Context) {
        let request = &exchange.request;
        let level = match &self.level {
            _ if cx.session.revision.is_stateless() => request.message.meta(META_LOG_LEVEL),
            Some((set, since)) if request.serial >= *since => set.params().field("level"),
            _ => return,
        };
        self.has_taken_level |= exchange.error().is_none() && log_rank(level).is_some();
        judge_unknown_level(level, exchange, self.has_taken_level, cx);
        if exchange.succeeded()
            && exchange.is_final()
            && request.tool.as_ref().is_some_and(|tool| tool.observed.logs.get())
        {
            match log_rank(level) {
                None if level.is_null() && !self.abandoned => {
                    cx.pass(Row::LoggingOnlyWhenRequested)
                }
                None | Some(0) => {}
                Some(_) => cx.pass(Rule::LogLevelIgnored),
            }
        }
    }

    fn log(&mut self, log: &Rc<Message>, cx: &mut Context) {
        let session = cx.session;
        if !session.is_open() {
            self.early.get_or_insert_with(|| log.clone());
            return;
        }
        if !judge_declaration(log, cx) {
            return;
        }
        if !session.revision.is_stateless() {
            if let Some((set, since)) = &self.level
                && is_working_since(session, *since)
                && self.is_sent_under(set, log, session)
            {
                judge_level(log, set, set.params().field("level"), cx);
            }
            return;
        }
        let stream = self.stream.as_deref();
        // On one stream, a subscription with a level is to blame if nothing else can be.
        let has_level = |one: &Subscription| !one.request.message.meta(META_LOG_LEVEL).is_null();
        let is_on_subscription = !log.meta(META_SUBSCRIPTION).is_null()
            || stream.is_none()
                && !self.asked
                && work_in_flight(session).next().is_none()
                && session.subscriptions.iter().any(has_level)
            || stream.is_some_and(|request| request.method() == "subscriptions/listen");
        if is_on_subscription {
            let violation = Violation::of_server("a log message was sent on a subscription");
            let violation = violation.at(log, "/params/_meta", "logs belong to a request");
            cx.doubt(Row::LoggingOnlyWhenRequested);
            cx.doubt(Row::SubscriptionsOnlyRequestedTypes);
            return cx.fail(Row::LoggingOnlyOnRequestStream, violation);
        }
        let asking = session.in_flight().filter(|sent| asks_for_logs(sent));
        let lowest = |sent: &&Rc<Sent>| log_rank(sent.message.meta(META_LOG_LEVEL));
        let (asking, cancelled): (Vec<_>, Vec<_>) = asking.partition(|sent| !sent.cancelled.get());
        let may_be_left_over = self.abandoned || !cancelled.is_empty();
        match asking.into_iter().min_by_key(lowest) {
            None if may_be_left_over => {
                if work_in_flight(session).next().is_some() {
                    cx.doubt(Row::LoggingOnlyWhenRequested);
                }
            }
            _ if may_be_left_over => {}
            Some(_) if stream.is_some_and(|request| !asks_for_logs(request)) => {
                let message = "a log message came in the response to a request with no log level";
                let violation = Violation::of_server(message)
                    .showing(stream.map(|request| request.message.excerpt()));
                let violation = violation.at(log, "/method", "not asked for here");
                cx.doubt(Row::LoggingOnlyWhenRequested);
                cx.fail(Row::LoggingOnlyOnRequestStream, violation);
            }
            Some(request) => {
                // Only beside another stream could it have gone astray.
                if session.subscriptions.iter().any(|one| one.is_live()) {
                    cx.pass(Row::LoggingOnlyOnRequestStream);
                }
                judge_level(log, request, request.message.meta(META_LOG_LEVEL), cx)
            }
            None => self.unrequested(log, cx),
        }
    }

    /// Whether the server must have sent `log` after it took the level. On a stream that the running
    /// request does not own, a message of earlier work can come after the reply to `set`.
    fn is_sent_under(&self, set: &Sent, log: &Message, session: &Session) -> bool {
        let is_new_work = |request: &Rc<Sent>| request.is_work() && request.serial > set.serial;
        has_one_stream(session)
            || self.stream.as_ref().is_some_and(is_new_work)
            || log.at >= set.message.at + SERVER_LAG
    }

    fn unrequested(&self, log: &Message, cx: &mut Context) {
        let running = work_in_flight(cx.session).next();
        if running.is_none() && cx.has_failed(Rule::LogNotRequested) {
            return;
        }
        let shown = |violation: Violation| {
            let violation = violation.showing(running.map(|request| request.message.excerpt()));
            violation.at(log, "/method", "not asked for")
        };
        if running.is_some() || !self.asked {
            let message = "a log message came, though no running request has a log level";
            cx.fail(Row::LoggingOnlyWhenRequested, shown(Violation::of_server(message)));
        } else {
            // It may be the tail of a request that did ask.
            let message = "a log message came after its request had been answered";
            let violation = Violation::of_method(LOG, message).breaking_no_row();
            cx.doubt([Row::LoggingOnlyWhenRequested, Row::LoggingOnlyOnRequestStream]);
            cx.fail(Rule::LogNotRequested, shown(violation));
        }
    }
}

fn asks_for_logs(request: &Sent) -> bool {
    !request.message.meta(META_LOG_LEVEL).is_null() && request.method() != "subscriptions/listen"
}

fn is_unknown(level: &Value) -> bool {
    level.is_string() && log_rank(level).is_none()
}

fn judge_unknown_level(level: &Value, exchange: &Exchange, is_served: bool, cx: &mut Context) {
    if exchange.request.legality() == Legality::BadParams
        && is_unknown(level)
        && cx.session.declares("logging")
    {
        let row = Row::LoggingInvalidLevelCode;
        expect_invalid_params(row, exchange, "an unknown log level", is_served, cx);
    }
}

/// Returns `false` for a complaint about invalid input, which is judged as nothing else.
fn judge_declaration(log: &Message, cx: &mut Context) -> bool {
    let session = cx.session;
    if session.declares("logging") {
        cx.pass(Rule::LoggingUndeclared);
        return true;
    }
    let is_idle = work_in_flight(session).next().is_none();
    let is_invalid = |sent: &&Rc<Sent>| match sent.legality() {
        // A server that lacks batches takes one for invalid input, and has its own finding for that.
        Legality::Legal if sent.message.value().is_array() => is_idle,
        Legality::Legal | Legality::UnknownMethod | Legality::Undeclared => false,
        Legality::Premature => is_idle,
        _ => true,
    };
    let is_habit = !is_idle && cx.has_failed(Rule::LoggingUndeclared);
    // What has had its answer is done with, if there is work that explains the message.
    let is_open = |sent: &&Rc<Sent>| is_idle || sent.answer.get().is_none();
    let cause =
        if is_habit { None } else { session.history.iter().filter(is_open).rfind(is_invalid) };
    let (rule, message) = match cause {
        Some(_) => (Rule::UndeclaredLogOnInvalidInput, "invalid input brought a log message"),
        None => (Rule::LoggingUndeclared, "the server sent a log message"),
    };
    let violation = Violation::of_server(format!("{message}, though `logging` is not declared"));
    let trigger = cause.map(|sent| &**sent).or_else(|| work_in_flight(session).next());
    let violation = violation.showing(trigger.map(|sent| sent.message.excerpt()));
    cx.fail(rule, violation.at(log, "/method", "needs the capability `logging`"));
    cause.is_none()
}

fn judge_level(log: &Message, request: &Sent, wanted: &Value, cx: &mut Context) {
    let given = log.params().field("level");
    let (Some(floor @ 1..), Some(level)) = (log_rank(wanted), log_rank(given)) else { return };
    cx.check(Rule::LogLevelIgnored, level >= floor, || {
        let (given, wanted) = (given.brief(), wanted.brief());
        Violation::of_server(format!(
            "a log message of level {given} came, though {wanted} was set"
        ))
        .showing([request.message.excerpt()])
        .at(log, "/params/level", &format!("below {wanted}"))
    });
}
