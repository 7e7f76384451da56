//! What happens between a client and a server, before any meaning is given to it.

mod outgoing;
mod template;

use std::fmt;
use std::time::Duration;

pub use outgoing::Outgoing;
pub use template::RequestTemplate;

use crate::client::Persona;
use crate::http::{Request, Response};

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
    /// How many bytes of memory the client now takes.
    Memory(usize),
    /// How the client answers the server's requests from now on.
    Persona(Persona),
    /// The client closed stdin, which asks the server to exit.
    InputClosed,
    /// The server was still running some time after that, and the client is ending it.
    Terminated,
    /// Nothing more will come.
    Gone(ServerExit),
    /// The client stops, with no verdict on whatever is still open.
    Abandoned,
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

impl fmt::Display for ServerExit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { status, .. } => f.write_str(status),
            Self::Closed(what) => write!(f, "closed its {what}"),
        }
    }
}
