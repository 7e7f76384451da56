//! Moves bytes to and from a server, and reports what happens as events. It judges nothing.
//! It reads the session to decide what to send, and all that it does is an event too.

mod http;
mod stdio;

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::http::Address;
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::session::{Observation, Session};
use mcp_conform_suite::transcript::{Event, Outgoing};
use tokio::time::Instant;

pub use http::{HttpServer, HttpTransport, download};
pub use stdio::Stdio;

use crate::server::sandbox::Sandbox;

pub enum Transport {
    Stdio(Stdio),
    Http(HttpTransport),
}

impl Transport {
    /// The one that the server runs in.
    pub fn sandbox(&self) -> Option<Rc<Sandbox>> {
        match self {
            Self::Stdio(stdio) => stdio.sandbox(),
            Self::Http(http) => http.server.dialer.sandbox(),
        }
    }

    /// For the session's config.
    pub fn address(&self) -> Option<Rc<Address>> {
        match self {
            Self::Stdio(_) => None,
            Self::Http(http) => Some(http.server.current_address()),
        }
    }

    /// Queues a message, which is written while [`Transport::next`] is awaited. The event that is
    /// returned has to be the next that `session` sees.
    pub fn send(&mut self, mut outgoing: Outgoing, session: &Session) -> Event {
        match self {
            Self::Stdio(stdio) => {
                outgoing.http = None;
                stdio.send(&outgoing);
                Event::Sent(outgoing)
            }
            Self::Http(http) => http.send(outgoing, session),
        }
    }

    /// It has to be shown all that the session observes.
    pub fn watch(&mut self, seen: &Observation) {
        if let Self::Http(http) = self {
            http.watch(seen);
        }
    }

    /// Does the next thing that the latest event calls for, such as resuming a stream. After each
    /// event it is called until it has no more to tell.
    pub fn react(&mut self, session: &Session) -> Option<Event> {
        match self {
            Self::Http(http) if session.ending.is_none() => http.react(session),
            _ => None,
        }
    }

    /// The next event. Cancel-safe.
    pub async fn next(&mut self) -> Event {
        match self {
            Self::Stdio(stdio) => stdio.next().await,
            Self::Http(http) => http.next().await,
        }
    }

    /// Begins to end the session as a host would.
    pub fn close_input(&mut self) {
        match self {
            Self::Stdio(stdio) => stdio.close_input(),
            Self::Http(http) => http.close_input(),
        }
    }

    /// Stops waiting for the session to end in order.
    pub fn terminate(&mut self) {
        match self {
            Self::Stdio(stdio) => stdio.terminate(),
            Self::Http(http) => http.terminate(),
        }
    }

    /// Ends the session at once.
    pub async fn stop(&mut self) {
        match self {
            Self::Stdio(stdio) => stdio.stop().await,
            Self::Http(http) => http.stop().await,
        }
    }

    /// The end of the latest pause that a rate limit imposed. Time-outs run from there.
    pub fn paused_until(&self) -> Option<Instant> {
        match self {
            Self::Stdio(_) => None,
            Self::Http(http) => Some(http.paused_until()),
        }
    }

    /// How long the server has waited for a processor, where it runs on this machine.
    pub fn cpu_wait(&self) -> Option<Duration> {
        match self {
            Self::Stdio(stdio) => Some(stdio.cpu_wait()),
            Self::Http(http) => http.cpu_wait(),
        }
    }

    /// Why a server that has answered nothing cannot be tested.
    pub fn explain(&self, stderr: &[u8]) -> CannotTest {
        match self {
            Self::Stdio(stdio) => stdio.explain(stderr),
            Self::Http(http) => http.explain(),
        }
    }

    /// The signs, if any, that a silent stdio server is waiting for HTTP and not for us.
    pub fn serves_http(&self, stderr: &[u8]) -> Option<CannotTest> {
        match self {
            Self::Stdio(stdio) => stdio.serves_http(stderr),
            Self::Http(_) => None,
        }
    }
}
