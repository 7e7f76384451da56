//! A transcript as text.

use std::collections::BTreeSet;
use std::fmt::{Display, Formatter, Result};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::escape::encode;
use super::{Event, FORMAT, HttpEvent, Outgoing, ServerExit, SessionLog, Transcript};
use crate::http::{Address, Headers, Request};
use crate::limits::Limits;
use crate::made_up::MadeUp;
use crate::wire::TransportKind;

impl Display for Transcript {
    fn fmt(&self, f: &mut Formatter) -> Result {
        writeln!(f, "transcript {FORMAT}")?;
        if self.transport != TransportKind::Stdio {
            writeln!(f, "transport {}", name_of(self.transport))?;
        }
        let usual = value_of(Limits::default());
        if let Value::Object(mut limits) = value_of(self.limits) {
            limits.retain(|name, value| usual[name] != *value);
            if !limits.is_empty() {
                writeln!(f, "limits {}", Value::Object(limits))?;
            }
        }
        self.only.iter().try_for_each(|revision| writeln!(f, "only {}", revision.as_str()))?;
        self.secrets.iter().try_for_each(|name| writeln!(f, "secret {}", text(name)))?;
        self.sessions.iter().try_for_each(|session| write_session(f, session))
    }
}

fn write_session(f: &mut Formatter, session: &SessionLog) -> Result {
    match session.rank {
        0 => writeln!(f, "session")?,
        rank => writeln!(f, "session {rank}")?,
    }
    session.address.iter().try_for_each(|address| write_address(f, address))?;
    let named: BTreeSet<_> = session.events.iter().filter_map(|(_, it)| it.refers_to()).collect();
    let (mut now, mut serial) = (Duration::ZERO, 0);
    let repeats = |one: &(Duration, Event), next: &_| one.1.outgoing().is_none() && one == next;
    for alike in session.events.chunk_by(repeats) {
        let (at, event) = &alike[0];
        if *at != now {
            now = *at;
            writeln!(f, "at {}", seconds(now))?;
        }
        write_event(f, event, serial, named.contains(&serial))?;
        if alike.len() > 1 {
            writeln!(f, "  times {}", alike.len())?;
        }
        serial += event.outgoing().map_or(0, Outgoing::serials);
    }
    Ok(())
}

fn write_address(f: &mut Formatter, address: &Address) -> Result {
    writeln!(f, "url {}", address.url)?;
    address.redirected_from.iter().try_for_each(|url| writeln!(f, "redirected-from {url}"))?;
    address.bound_to.iter().try_for_each(|ip| writeln!(f, "bound-to {ip}"))?;
    address.given.iter().try_for_each(|name| writeln!(f, "given {}", text(name)))?;
    let flags = [("proxied", address.proxied), ("wants-token", address.wants_token)];
    flags.iter().filter(|(_, is_set)| *is_set).try_for_each(|(flag, _)| writeln!(f, "{flag}"))
}

/// `serial` is the number of what it sends. It `is_named` if a later event refers to it.
fn write_event(f: &mut Formatter, event: &Event, serial: u64, is_named: bool) -> Result {
    match event {
        Event::Sent(outgoing) => {
            let label = if is_named { format!("{serial}: ") } else { String::new() };
            write_line(f, &format!("{label}>"), &encode(&outgoing.bytes, &[]))?;
            write_details(f, outgoing)
        }
        Event::Request(head, outgoing) => {
            writeln!(f, "{serial}: request {}", request(head))?;
            if !outgoing.bytes.is_empty() {
                writeln!(f, "{serial}: > {}", encode(&outgoing.bytes, &[]))?;
            }
            write_details(f, outgoing)
        }
        Event::Stdout(bytes) => write_chunk(f, "<", bytes),
        Event::Stderr(bytes) => write_chunk(f, "!", bytes),
        Event::Http(serial, event) => write_http(f, *serial, event),
        Event::Deadline(serial) => writeln!(f, "{serial}: deadline"),
        Event::Began(time) => writeln!(f, "began {}", seconds(*time)),
        Event::CpuWait(time) => writeln!(f, "cpu-wait {}", seconds(*time)),
        Event::Memory(bytes) => writeln!(f, "memory {bytes}"),
        Event::Persona(persona) => writeln!(f, "persona {}", name_of(persona)),
        Event::Sealed => writeln!(f, "sealed"),
        Event::Touched(touch) => {
            write_line(f, &format!("touched {}", name_of(touch.kind)), &text(&touch.target))
        }
        Event::Unwatched => writeln!(f, "unwatched"),
        Event::InputClosed => writeln!(f, "input-closed"),
        Event::Terminated => writeln!(f, "terminated"),
        Event::Gone(ServerExit::Exited { status, survivors }) => {
            write_line(f, if *survivors { "gone-leaving-processes" } else { "gone" }, &text(status))
        }
        Event::Gone(ServerExit::Closed(what)) => write_line(f, "closed", &text(what)),
        Event::Abandoned => writeln!(f, "abandoned"),
    }
}

fn write_http(f: &mut Formatter, serial: u64, event: &HttpEvent) -> Result {
    match event {
        HttpEvent::Retry(status, head) => writeln!(f, "{serial}: retry {status} {}", request(head)),
        HttpEvent::Head(response) => {
            writeln!(f, "{serial}: response {}{}", response.status, fields(&response.headers))
        }
        HttpEvent::Body(bytes) => write_chunk(f, &format!("{serial}: <"), bytes),
        HttpEvent::End(None) => writeln!(f, "{serial}: end"),
        HttpEvent::End(Some(why)) => write_line(f, &format!("{serial}: broken"), &text(why)),
        HttpEvent::Disconnected => writeln!(f, "{serial}: disconnected"),
    }
}

fn write_details(f: &mut Formatter, outgoing: &Outgoing) -> Result {
    if !outgoing.split.is_empty() {
        let offsets: Vec<_> = outgoing.split.iter().map(usize::to_string).collect();
        writeln!(f, "  split {}", offsets.join(" "))?;
    }
    if outgoing.automatic {
        writeln!(f, "  automatic")?;
    }
    match &outgoing.made_up {
        Some(MadeUp::Name(word)) => write_line(f, "  made-up-name", &text(word)),
        Some(MadeUp::Marker(word)) => write_line(f, "  marker", &text(word)),
        None => Ok(()),
    }
}

/// One line for each line of the chunk. A last one that has no newline ends in `%`.
fn write_chunk(f: &mut Formatter, start: &str, bytes: &[u8]) -> Result {
    let further = format!("{:>1$}", "|", start.len());
    let lines = bytes.split_inclusive(|byte| *byte == b'\n');
    for (index, line) in lines.chain(bytes.is_empty().then_some(bytes)).enumerate() {
        let line = match line.strip_suffix(b"\n") {
            Some(whole) => encode(whole, &[]),
            None => encode(line, &[]) + "%",
        };
        write_line(f, if index == 0 { start } else { &further }, &line)?;
    }
    Ok(())
}

fn write_line(f: &mut Formatter, start: &str, rest: &str) -> Result {
    if rest.is_empty() { writeln!(f, "{start}") } else { writeln!(f, "{start} {rest}") }
}

fn request(head: &Request) -> String {
    let mut line = word(&head.method);
    line.extend(head.path.as_ref().map(|path| format!(" {}", word(path))));
    line.extend(head.lower_case.then_some(" lower-case"));
    line += &fields(&head.headers);
    line.extend(head.given.iter().map(|name| format!(" | {}", word(name))));
    line
}

fn fields(headers: &Headers) -> String {
    let field = |(name, value): &(String, String)| {
        format!(" | {}: {}", word(name), encode(value.as_bytes(), &['|'])).trim_end().to_owned()
    };
    headers.0.iter().map(field).collect()
}

fn text(text: &str) -> String {
    encode(text.as_bytes(), &[])
}

/// It holds none of the separators of a head.
fn word(text: &str) -> String {
    encode(text.as_bytes(), &['|', ':', ' '])
}

fn seconds(time: Duration) -> String {
    let exact = format!("{}.{:09}", time.as_secs(), time.subsec_nanos());
    exact.trim_end_matches('0').trim_end_matches('.').to_owned()
}

fn value_of(value: impl Serialize) -> Value {
    serde_json::to_value(value).unwrap_or_default()
}

fn name_of(variant: impl Serialize) -> String {
    value_of(variant).as_str().unwrap_or_default().to_owned()
}
