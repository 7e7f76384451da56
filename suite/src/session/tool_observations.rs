//! What a tool has been seen to do while it runs, so that a probe can pick one that suits it.

use std::cell::Cell;
use std::time::Duration;

use super::{Exchange, Kind, Message, Session};
use crate::client::log_rank;
use crate::json::JsonExt;

#[derive(Debug, Default)]
pub struct ToolObservations {
    pub logs: Cell<bool>,
    /// The least severe level at which it logged, as an index into `LOG_LEVELS`.
    pub lowest_level: Cell<Option<usize>>,
    pub reports_progress: Cell<bool>,
    pub changes_list: Cell<bool>,
    pub updates_resource: Cell<bool>,
    /// The server answered a later request while it ran.
    pub yields: Cell<bool>,
    /// A ping was stuck behind one of its calls.
    pub held_up_ping: Cell<bool>,
    /// How long its quickest successful call took.
    pub quickest: Cell<Option<Duration>>,
}

impl ToolObservations {
    /// Whether each call lasted long enough for another message to reach the server meanwhile.
    pub fn is_unhurried(&self) -> bool {
        self.quickest.get().is_some_and(|time| time >= Duration::from_millis(30))
    }
}

/// Credits a notification to the tool that is running, if only one is.
pub(super) fn note_call(call: &Message, session: &Session) {
    let awaited = session.in_flight().filter(|sent| sent.is_awaited());
    let mut running = awaited.filter_map(|sent| sent.tool.as_ref());
    let (Some(tool), None) = (running.next(), running.next()) else { return };
    let observed = &tool.observed;
    match call.method() {
        "notifications/message" => {
            observed.logs.set(true);
            let level = log_rank(call.params().field("level"));
            observed.lowest_level.update(|lowest| lowest.into_iter().chain(level).min());
        }
        "notifications/progress" => observed.reports_progress.set(true),
        "notifications/resources/updated" => observed.updates_resource.set(true),
        method if Kind::announced_by(method).is_some() => observed.changes_list.set(true),
        _ => {}
    }
}

pub(super) fn note_reply(exchange: &Exchange, session: &Session) {
    let Some(tool) = exchange.request.tool.as_ref().filter(|_| exchange.succeeded()) else {
        return;
    };
    let took = exchange.reply.at.saturating_sub(exchange.request.message.at);
    tool.observed.quickest.update(|known| Some(known.map_or(took, |known| known.min(took))));
    tool.observed.yields.update(|known| known || session.has_read_past(exchange.request.serial));
}
