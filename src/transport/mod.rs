//! Moves bytes to and from a server, and reports what happens as events. It judges nothing.

mod stdio;

use mcp_conform_suite::report::Obstacle;
use mcp_conform_suite::session::Outgoing;
use mcp_conform_suite::transcript::Event;

pub use stdio::Stdio;

use crate::target::Access;

pub enum Link {
    Stdio(Stdio),
}

impl Link {
    pub fn open(access: &Access) -> Result<Self, Obstacle> {
        match access {
            Access::Stdio(launch) => Ok(Self::Stdio(Stdio::launch(launch)?)),
            Access::Http { .. } => Err(Obstacle::new("this build cannot test over HTTP")),
        }
    }

    /// Queues a message. It is written while [`Link::next`] is awaited.
    pub fn send(&mut self, outgoing: &Outgoing) {
        match self {
            Self::Stdio(stdio) => stdio.send(outgoing),
        }
    }

    /// The next event. Cancel-safe.
    pub async fn next(&mut self) -> Event {
        match self {
            Self::Stdio(stdio) => stdio.next().await,
        }
    }

    /// Begins to end the session as a host would.
    pub fn close_input(&mut self) {
        match self {
            Self::Stdio(stdio) => stdio.close_input(),
        }
    }

    /// Stops waiting for the session to end in order.
    pub fn terminate(&mut self) {
        match self {
            Self::Stdio(stdio) => stdio.terminate(),
        }
    }

    /// Ends the session at once.
    pub async fn stop(&mut self) {
        match self {
            Self::Stdio(stdio) => stdio.stop().await,
        }
    }

    /// How long the server has waited for a processor, where it runs on this machine.
    pub fn starved(&self) -> Option<Event> {
        match self {
            Self::Stdio(stdio) => Some(stdio.starved()),
        }
    }

    /// Why a server that has answered nothing cannot be tested.
    pub fn explain(&self, stderr: &[u8]) -> Obstacle {
        match self {
            Self::Stdio(stdio) => stdio.explain(stderr),
        }
    }

    /// The signs, if any, that a silent stdio server is waiting for HTTP and not for us.
    pub fn serves_http(&self, stderr: &[u8]) -> Option<Obstacle> {
        match self {
            Self::Stdio(stdio) => stdio.serves_http(stderr),
        }
    }
}
