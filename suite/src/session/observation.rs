//! What a session shows to the rules.

use std::rc::Rc;

use super::{
    Exchange, HttpObservation, Listing, Message, Sent, ServerExchange, Session, Stray, Tool,
};
use crate::report::Excerpt;
use crate::touch::Touch;
use crate::transcript::ServerExit;

/// Something for the rules to look at.
#[derive(Debug)]
pub enum Observation<'a> {
    Sent(&'a Rc<Sent>),
    Stray(&'a Stray),
    /// A point in the life of the HTTP request that carries a message, or none.
    Http(&'a Rc<Sent>, &'a HttpObservation<'a>),
    /// Any message of the server, before it is told apart as one of the next five.
    Received(&'a Rc<Message>),
    /// A request or notification of the server.
    ServerInitiated(&'a Rc<Message>),
    Exchange(&'a Rc<Exchange>),
    /// The client has answered a request of the server. It follows the answer's `Sent`.
    ServerExchange(&'a ServerExchange),
    /// A reply with the wrong id, or none, beside the request that it seems meant for.
    Misaddressed(&'a Rc<Exchange>),
    /// A reply to a notification, or to a request that had its reply.
    Surplus(&'a Exchange),
    /// A reply to nothing that was sent.
    Unsolicited(&'a Rc<Message>),
    /// The last page of a list has come. The catalog still holds the previous walk.
    Listed(&'a Rc<Listing>),
    /// What the sandbox saw, with the tool that was running if no other was.
    Touched(&'a Touch, Option<&'a Tool>),
    Unanswered(&'a Rc<Sent>, Silence),
    /// The session is over. Requests that are still open follow as `Unanswered`, then `Ended`.
    Ending(&'a Ending),
    Ended,
}

impl<'a> Observation<'a> {
    /// A request that the server passed over, or went down with.
    pub fn lost_request(&self, session: &Session) -> Option<&'a Rc<Sent>> {
        let Self::Unanswered(request, silence) = self else { return None };
        let is_down = matches!(session.ending, Some(Ending::Crashed(_) | Ending::Hung));
        (!request.cancelled.get() && (is_down || *silence != Silence::Unknown)).then_some(request)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Silence {
    /// The full time-out passed, while later requests were answered.
    TimedOut,
    /// The server answered what came after it, and the session has ended in order.
    Ignored,
    /// The session ended first, or the reply could not be read: nothing follows from it.
    Unknown,
}

#[derive(Clone, Debug)]
pub enum Ending {
    /// The server left after we closed its input.
    Orderly(ServerExit),
    /// It had to be ended after we closed its input.
    Lingered,
    /// It left unasked.
    Crashed(ServerExit),
    /// It answered nothing for the full time-out.
    Hung,
    /// Its output passed the limit that is named.
    Overflowed(String, Vec<Excerpt>),
    /// We stopped without waiting for anything.
    Abandoned,
}

impl Ending {
    /// Whether the server was still there when we closed its input.
    pub fn is_in_order(&self) -> bool {
        matches!(self, Self::Orderly(_) | Self::Lingered)
    }
}
