//! Pagination, completion, logging, progress, cancellation, caching and subscriptions.

mod caching;
mod cancellation;
mod completion;
mod flood;
mod list_changes;
mod listen;
mod logging;
mod pagination;
mod progress;
mod resource_updates;

use super::{Watcher, with_memory};
use crate::codes::INVALID_PARAMS;
use crate::ledger::Row;
use crate::report::TransportKind;
use crate::session::{Exchange, Sent, Session};
use crate::verdict::{Context, Violation};

pub fn watchers() -> [Watcher; 10] {
    [
        with_memory(pagination::Pagination::watch),
        with_memory(caching::Caching::watch),
        with_memory(completion::Completion::watch),
        with_memory(logging::Logging::watch),
        with_memory(progress::Progress::watch),
        with_memory(flood::Flood::watch),
        with_memory(cancellation::Cancellation::watch),
        with_memory(list_changes::ListChanges::watch),
        with_memory(resource_updates::ResourceUpdates::watch),
        with_memory(listen::Listen::watch),
    ]
}

/// Whether all of the server's messages come on one stream, and so in the order it sent them.
fn has_one_stream(session: &Session) -> bool {
    session.config.transport != TransportKind::StreamableHttp
}

/// The requests that run the author's code, and are still awaited.
fn work_in_flight(session: &Session) -> impl Iterator<Item = &Sent> {
    session.in_flight().map(|sent| &**sent).filter(|sent| sent.is_work() && sent.is_awaited())
}

/// Whether work is running, all of it sent as message `serial` or later. A notification is then
/// no leftover from before.
fn is_working_since(session: &Session, serial: u64) -> bool {
    work_in_flight(session).next().is_some_and(|oldest| oldest.serial >= serial)
}

/// Checks that a request with `what` was refused as having invalid params. That shows nothing of a
/// server that refuses good requests too, so it passes only where one `is_served`.
fn expect_invalid_params(
    row: Row,
    exchange: &Exchange,
    what: &str,
    is_served: bool,
    cx: &mut Context,
) {
    cx.record_reaction(&format!("{} with {what}", exchange.method()), || exchange.reaction());
    if exchange.code() != Some(INVALID_PARAMS) {
        cx.fail(row, not_refused(exchange, what));
    } else if is_served {
        cx.pass(row);
    }
}

fn not_refused(exchange: &Exchange, what: &str) -> Violation {
    let message = format!("`{}` with {what} got {}", exchange.method(), exchange.reaction());
    Violation::of_server(message).expecting(exchange, INVALID_PARAMS)
}
