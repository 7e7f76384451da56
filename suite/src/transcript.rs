//! What happens between a client and a server, before any meaning is given to it.

use std::fmt;
use std::time::Duration;

use crate::http::Response;
use crate::session::Outgoing;

#[derive(Debug)]
pub enum Event {
    /// The client wrote one line.
    Sent(Outgoing),
    /// Bytes from stdout, cut wherever the pipe cut them.
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// News of the response to the HTTP request with this serial number.
    Http(u64, HttpEvent),
    /// The client cannot go on, through no fault of the server.
    Halted,
    /// The full time-out has passed for the request with this serial number.
    Deadline(u64),
    /// How long the server has by now been kept waiting for a processor.
    CpuWait(Duration),
    /// The client closed stdin, which asks the server to exit.
    InputClosed,
    /// The server was still running some time after that, and the client is ending it.
    Terminated,
    /// Nothing more will come.
    Gone(Departure),
}

#[derive(Debug)]
pub enum HttpEvent {
    Head(Response),
    /// Bytes of the body, unpacked, and cut wherever the network cut them.
    Body(Vec<u8>),
    /// With the reason, if the connection failed before the response was complete.
    End(Option<String>),
}

/// How a server went away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Departure {
    Exited {
        /// Such as `exited with status 1`.
        status: String,
        /// Whether other processes of its tree were still running.
        survivors: bool,
    },
    /// It closed this pipe and kept running.
    ClosedPipe(&'static str),
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { status, .. } => f.write_str(status),
            Self::ClosedPipe(pipe) => write!(f, "closed its {pipe}"),
        }
    }
}
