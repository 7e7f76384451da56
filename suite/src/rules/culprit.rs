//! The first guess at which message a crash or hang is to be put down to, by the order of events.

use std::rc::Rc;

use crate::client::ping_method;
use crate::session::{Sent, Session};

/// A server may die a little after the input that kills it. This many messages stay under suspicion.
const SUSPECTS: usize = 6;

fn is_unusually_written(sent: &Sent) -> bool {
    let message = &sent.message;
    !sent.split.is_empty()
        || message.bytes.len() > 1024
        || message.bytes != message.value().to_string().as_bytes()
}

/// The message that most likely brought the server down. Invalid input is suspected first, since
/// that gives the milder verdict.
pub fn culprit(session: &Session) -> Option<&Rc<Sent>> {
    let latest = || session.history.iter().rev();
    let unread_count = latest().take_while(|sent| !session.has_read_past(sent.serial)).count();
    let unread = || session.history.iter().skip(session.history.len() - unread_count);
    let recent = || latest().take(unread_count + SUSPECTS);
    let is_ping = |sent: &Sent| sent.method() == ping_method(session.revision);
    let is_suspect = |sent: &&Rc<Sent>| {
        let unanswered = session.is_in_flight(sent.serial)
            || sent.is_notification()
            || sent.message.value().is_array();
        unanswered
            && (!is_ping(sent) || is_unusually_written(sent))
            && sent.method() != "notifications/initialized"
    };
    let first_invalid = unread().find(|sent| sent.is_invalid()).filter(is_suspect);
    if let Some(invalid) = first_invalid.or_else(|| unread().rfind(|sent| sent.is_invalid())) {
        return Some(invalid);
    }
    let suspect = unread().find(is_suspect);
    if suspect.is_some_and(|sent| sent.tool.is_some()) {
        return suspect;
    }
    let invalid = recent().find(|sent| sent.is_invalid());
    invalid.or(suspect).or_else(|| recent().find(|sent| !is_ping(sent))).or(session.history.back())
}
