//! What a tool has been seen to do while it runs, so that a probe can pick one that suits it.

use std::cell::{Cell, OnceCell};
use std::time::Duration;

use serde_json::Value;

use super::{Exchange, Kind, Message, Session};
use crate::client::log_rank;
use crate::json::JsonExt;
use crate::touch::TouchKind;

#[derive(Clone, Debug, Default)]
pub struct ToolObservations {
    pub logs: Cell<bool>,
    /// The least severe level at which it logged, as an index into `LOG_LEVELS`.
    pub lowest_level: Cell<Option<usize>>,
    /// When it last logged in this session.
    pub latest_log: Cell<Option<Duration>>,
    pub reports_progress: Cell<bool>,
    pub changes_list: Cell<bool>,
    pub updates_resource: Cell<bool>,
    /// The server answered a later request while it ran.
    pub yields: Cell<bool>,
    /// How long its quickest successful call took.
    pub quickest: Cell<Option<Duration>>,
    /// The arguments of its first call that the sandbox refused anything, and the network.
    pub refused: OnceCell<Value>,
    pub contacting: OnceCell<Value>,
    /// Those of its first that worked and changed a file with data, and of its first that lost some.
    pub changing: OnceCell<Value>,
    pub losing: OnceCell<Value>,
}

impl ToolObservations {
    /// What this and another session saw of one tool, taken together.
    pub fn merged(&self, other: &Self) -> Self {
        fn least<T: Copy + Ord>(one: &Cell<Option<T>>, other: &Cell<Option<T>>) -> Cell<Option<T>> {
            one.get().into_iter().chain(other.get()).min().into()
        }
        let either =
            |flag: fn(&Self) -> &Cell<bool>| (flag(self).get() || flag(other).get()).into();
        let first = |cell: fn(&Self) -> &OnceCell<Value>| {
            if cell(self).get().is_some() { cell(self) } else { cell(other) }.clone()
        };
        Self {
            refused: first(|seen| &seen.refused),
            contacting: first(|seen| &seen.contacting),
            changing: first(|seen| &seen.changing),
            losing: first(|seen| &seen.losing),
            logs: either(|seen| &seen.logs),
            lowest_level: least(&self.lowest_level, &other.lowest_level),
            latest_log: self.latest_log.clone(),
            reports_progress: either(|seen| &seen.reports_progress),
            changes_list: either(|seen| &seen.changes_list),
            updates_resource: either(|seen| &seen.updates_resource),
            yields: either(|seen| &seen.yields),
            quickest: least(&self.quickest, &other.quickest),
        }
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
            observed.latest_log.set(Some(call.at));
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
    let Some(tool) = &exchange.request.tool else { return };
    let arguments = || exchange.request.params().field("arguments").clone();
    if exchange.request.was_refused.get() {
        tool.observed.refused.get_or_init(arguments);
    }
    let is_done = exchange.succeeded() || exchange.request.was_refused.get();
    for touch in exchange.request.touches().iter() {
        let first = match touch.kind {
            TouchKind::Contacted => &tool.observed.contacting,
            _ if touch.loses_data() => &tool.observed.losing,
            _ if touch.changes_data() && is_done => &tool.observed.changing,
            _ => continue,
        };
        first.get_or_init(arguments);
    }
    if !exchange.succeeded() {
        return;
    }
    let took = exchange.reply.at.saturating_sub(exchange.request.message.at);
    tool.observed.quickest.update(|known| Some(known.map_or(took, |known| known.min(took))));
    tool.observed.yields.update(|known| known || session.has_read_past(exchange.request.serial));
}
