//! What happens between a client and a server, before any meaning is given to it.
//! docs/transcripts.md describes its text form.

mod escape;
mod outgoing;
mod read;
mod template;
mod write;

use std::fmt;
use std::time::Duration;

pub use outgoing::Outgoing;
pub use read::ReadError;
pub use template::RequestTemplate;

use crate::client::Persona;
use crate::http::{Address, Request, Response};
use crate::limits::Limits;
use crate::revision::Revision;
use crate::touch::Touch;
use crate::wire::TransportKind;

/// The version of the text form.
const FORMAT: u32 = 1;

/// All that is needed to judge the sessions with one server. `Display` and `FromStr` give and take
/// its text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript {
    pub transport: TransportKind,
    pub limits: Limits,
    /// The one revision that is judged.
    pub only: Option<Revision>,
    /// The names of the user's credentials. `${NAME}` stands for each.
    pub secrets: Vec<String>,
    /// In the order in which they ended.
    pub sessions: Vec<SessionLog>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionLog {
    /// Where two sessions show the same thing, the one of lower rank is quoted.
    pub rank: usize,
    pub address: Option<Address>,
    /// Each with the time since the session began.
    pub events: Vec<(Duration, Event)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The client wrote one line. Over HTTP this is a cancellation that it expresses by closing a
    /// stream, so no request carries it.
    Sent(Outgoing),
    /// Bytes from stdout, cut wherever the pipe cut them.
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// The client made an HTTP request with this head and body.
    Request(Box<Request>, Outgoing),
    /// News of the HTTP request with this serial number.
    Http(u64, HttpEvent),
    /// The full time-out has passed for the request with this serial number.
    Deadline(u64),
    /// How long the server has by now been kept waiting for a processor.
    CpuWait(Duration),
    /// How long after the first session of the run this one began.
    Began(Duration),
    /// How many bytes of memory the client now takes.
    Memory(usize),
    /// How the client answers the server's requests from now on.
    Persona(Persona),
    /// The server runs in a sandbox.
    Sealed,
    /// The sandbox saw this.
    Touched(Touch),
    /// From here on it does not see changes to files.
    Unwatched,
    /// The client closed stdin, which asks the server to exit.
    InputClosed,
    /// The server was still running some time after that, and the client is ending it.
    Terminated,
    /// Nothing more will come.
    Gone(ServerExit),
    /// The client stops, with no verdict on whatever is still open.
    Abandoned,
}

impl Event {
    /// What the client sent with it.
    pub fn outgoing(&self) -> Option<&Outgoing> {
        match self {
            Self::Sent(outgoing) | Self::Request(_, outgoing) => Some(outgoing),
            _ => None,
        }
    }

    /// The serial number of the earlier message that it is about.
    pub fn refers_to(&self) -> Option<u64> {
        match self {
            Self::Http(serial, _) | Self::Deadline(serial) => Some(*serial),
            _ => None,
        }
    }

    /// The bytes that the server put out with it.
    pub fn output_mut(&mut self) -> Option<&mut Vec<u8>> {
        match self {
            Self::Stdout(bytes) | Self::Stderr(bytes) | Self::Http(_, HttpEvent::Body(bytes)) => {
                Some(bytes)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum HttpEvent {
    /// A response with this status said that the session is unknown, and the client sends the same
    /// body again with this head.
    Retry(u16, Box<Request>),
    Head(Response),
    /// Bytes of the body, unpacked, and cut wherever the network cut them.
    Body(Vec<u8>),
    /// With the reason, if the connection failed before the response was complete.
    End(Option<String>),
    /// The client closed the connection before the response was complete.
    Disconnected,
}

/// How a server went away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerExit {
    Exited {
        /// Such as `exited with status 1`.
        status: String,
        /// Whether other processes of its tree were still running.
        survivors: bool,
    },
    /// It closed this, such as `stdout` or `port`, and may still be running.
    Closed(String),
}

impl ServerExit {
    /// The status of a process that reports no failure.
    pub const SUCCESS: &str = "exited with status 0";

    pub fn is_success(&self) -> bool {
        matches!(self, Self::Exited { status, .. } if status == Self::SUCCESS)
    }

    /// Whether it reported no failure, or was ended by a signal that is sent on purpose.
    pub fn is_deliberate(&self) -> bool {
        let Self::Exited { status, .. } = self else { return false };
        self.is_success() || ["SIGTERM", "SIGKILL", "SIGINT"].iter().any(|it| status.ends_with(it))
    }
}

impl fmt::Display for ServerExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { status, .. } => f.write_str(status),
            Self::Closed(what) => write!(f, "closed its {what}"),
        }
    }
}
