//! Advice on time. What the server spent waiting for a processor does not count against it.

use std::collections::HashSet;
use std::time::Duration;

use super::limits;
use crate::client::ping_method;
use crate::ledger::Rule;
use crate::session::{Exchange, Observation};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};
use crate::workload::asks_for_much;

/// How long a ping must have been stuck behind a call, with nothing else coming from the server.
const STUCK: Duration = Duration::from_secs(1);
/// A busy machine may stall the whole server once, so a shorter call has to do it twice.
const BEYOND_A_STALL: Duration = Duration::from_secs(4);
/// A ping that overtakes a younger call shows nothing.
const UNDER_WAY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Timing {
    last_reply: Duration,
    cpu_wait_before: Duration,
    /// The tools behind which a ping was stuck.
    blockers: HashSet<String>,
}

impl Timing {
    pub fn watch(&mut self, seen: &Observation, cx: &mut Context) {
        let Observation::Exchange(exchange) = seen else { return };
        let (session, request) = (cx.session, &exchange.request);
        let cpu_wait = session.cpu_wait.saturating_sub(self.cpu_wait_before);
        // When the reply would have come on an idle machine.
        let end = exchange.reply.at.saturating_sub(cpu_wait);
        // The wait behind other requests is not this one's.
        let took = end.saturating_sub(request.message.at.max(self.last_reply));
        if session.was_opened_by(request) {
            cx.check(Rule::SlowStart, took <= limits::START, || {
                Violation::new(
                    Subject::StartUp,
                    format!("the first reply came after {} s", took.as_secs()),
                )
            });
        } else if request.tool.is_some() {
            slow_call(exchange, end, cx);
            if took >= STUCK {
                blocked_ping(exchange, end, took, &mut self.blockers, cx);
            }
        } else if request.method() == ping_method(session.revision) {
            let mut calls =
                session.in_flight().filter(|sent| sent.tool.is_some() && sent.is_awaited());
            if calls.any(|call| call.message.at + UNDER_WAY <= request.message.at) {
                cx.pass(Rule::SlowToolBlocksServer);
            }
        }
        (self.last_reply, self.cpu_wait_before) = (exchange.reply.at, session.cpu_wait);
    }
}

fn slow_call(exchange: &Exchange, end: Duration, cx: &mut Context) {
    let (session, call) = (cx.session, &exchange.request);
    let took = end.saturating_sub(call.message.at);
    let excused = || call.overlapping || asks_for_much(call);
    if took <= limits::CALL || !excused() {
        cx.check(Rule::SlowCall, took <= limits::CALL, || {
            Violation::of(exchange, session, format!("the call took {} s", took.as_secs()))
                .showing([call.message.excerpt()])
        });
    }
}

/// The order of replies tells: a server that is merely slow answers the ping first.
fn blocked_ping(
    exchange: &Exchange,
    end: Duration,
    took: Duration,
    blockers: &mut HashSet<String>,
    cx: &mut Context,
) {
    let (session, call) = (cx.session, &exchange.request);
    let ping = session.in_flight().find(|sent| {
        sent.method() == ping_method(session.revision)
            && sent.is_legal()
            && sent.serial > call.serial
            && sent.message.at + STUCK <= end
    });
    if let (Some(ping), Some(tool)) = (ping, &call.tool)
        && (!blockers.insert(tool.name.clone()) || took >= BEYOND_A_STALL)
    {
        let message = format!("`{}` got no reply for as long as the call ran", ping.method());
        let violation = Violation::of(exchange, session, message);
        cx.fail(
            Rule::SlowToolBlocksServer,
            violation.showing([call.message.excerpt(), ping.message.excerpt()]),
        );
    }
}
