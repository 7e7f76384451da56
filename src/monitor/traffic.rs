//! Shows a session's traffic as it happens, for `--verbose`.

use std::collections::BTreeMap;

use mcp_conform_suite::evidence::shorten;
use mcp_conform_suite::secrets::Secrets;
use mcp_conform_suite::transcript::{Event, HttpEvent};

use super::Monitor;
use crate::escape;

/// Bytes that are kept of one line.
const LINE_KEPT: usize = 4096;

/// Holds the unfinished line of each pipe, so that a secret split between writes is still masked.
pub struct Traffic {
    session: u64,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    bodies: BTreeMap<u64, Vec<u8>>,
}

impl Traffic {
    pub fn of_session(session: u64) -> Self {
        Self { session, stdout: Vec::new(), stderr: Vec::new(), bodies: BTreeMap::new() }
    }

    pub fn show(&mut self, event: &Event, secrets: &Secrets, monitor: &Monitor) {
        let say = |direction: &str, line: &[u8]| {
            let line = String::from_utf8_lossy(&line[..line.len().min(LINE_KEPT)]);
            let text = escape::line(&secrets.mask(&shorten(line.trim_end(), LINE_KEPT / 4 - 1)));
            monitor.say(&format!("[{}] {direction:>8} {text}", self.session));
        };
        let (direction, line, bytes) = match event {
            Event::Sent(outgoing) => return say("sent", &outgoing.bytes),
            Event::Request(head, outgoing) => {
                let path = head.path.iter().map(|path| format!(" {path}"));
                let headers =
                    head.headers.0.iter().map(|(name, value)| format!(", {name}: {value}"));
                say(
                    "sent",
                    (head.method.clone() + &String::from_iter(path.chain(headers))).as_bytes(),
                );
                if !outgoing.bytes.is_empty() {
                    say("sent", &outgoing.bytes);
                }
                return;
            }
            Event::Http(_, HttpEvent::Head(response)) => {
                return say(
                    "received",
                    response.excerpt("", "").text.replace('\n', ", ").as_bytes(),
                );
            }
            Event::Http(serial, HttpEvent::Body(bytes)) => {
                ("received", self.bodies.entry(*serial).or_default(), bytes)
            }
            Event::Http(serial, HttpEvent::End(broken)) => {
                self.bodies
                    .remove(serial)
                    .filter(|rest| !rest.is_empty())
                    .inspect(|rest| say("received", rest));
                return broken.iter().for_each(|why| say("broken", why.as_bytes()));
            }
            Event::Stdout(bytes) => ("received", &mut self.stdout, bytes),
            Event::Stderr(bytes) => ("stderr", &mut self.stderr, bytes),
            Event::Gone(exit) => return say("server", exit.to_string().as_bytes()),
            Event::Touched(touch) => return say("sandbox", touch.to_string().as_bytes()),
            _ => return,
        };
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            line.extend(part.iter().take(LINE_KEPT - line.len()));
            if part.ends_with(b"\n") {
                say(direction, &std::mem::take(line));
            }
        }
    }
}
