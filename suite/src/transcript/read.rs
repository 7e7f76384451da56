//! A transcript from its text.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use url::Url;

use super::escape::{Allowance, decode};
use super::{Event, FORMAT, HttpEvent, Outgoing, ServerExit, SessionLog, Transcript};
use crate::evidence::shorten;
use crate::http::{Address, Headers, Request, Response};
use crate::made_up::MadeUp;
use crate::touch::Touch;
use crate::wire::TransportKind;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ReadError {
    pub line: usize,
    pub cause: String,
}

type Outcome<T = ()> = Result<T, String>;

impl FromStr for Transcript {
    type Err = ReadError;

    fn from_str(text: &str) -> Result<Self, ReadError> {
        let mut lines = (1..)
            .zip(text.lines().map(str::trim_ascii))
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let (line, first) = lines.next().unwrap_or((1, ""));
        check_version(first).map_err(|cause| ReadError { line, cause })?;
        let mut reader = Reader::default();
        for (line, text) in lines {
            reader.read(text).map_err(|cause| ReadError { line, cause })?;
        }
        Ok(reader.transcript)
    }
}

fn check_version(line: &str) -> Outcome {
    match first_word(line) {
        ("transcript", version) if version.parse() == Ok(FORMAT) => Ok(()),
        ("transcript", other) => {
            Err(format!("this release reads format {FORMAT}, and not {}", quoted(other)))
        }
        _ => Err(format!("a transcript begins with `transcript {FORMAT}`")),
    }
}

#[derive(Default)]
struct Reader<'t> {
    transcript: Transcript,
    allowance: Allowance,
    /// The rest is of the current session.
    now: Duration,
    /// For each label, its serial number and whether it is an HTTP request.
    labels: HashMap<&'t str, (u64, bool)>,
    /// The serial number of the next message.
    serial: u64,
    /// The label of a request whose body may be on the next line.
    bodiless: Option<&'t str>,
}

impl<'t> Reader<'t> {
    fn read(&mut self, line: &'t str) -> Outcome {
        let (first, rest) = first_word(line);
        let (label, (word, rest)) = match first.strip_suffix(':') {
            Some(label) => (Some(label), first_word(rest)),
            None => (None, (first, rest)),
        };
        let bodiless = self.bodiless.take();
        match (label, word) {
            (None, "session") => self.begin_session(rest),
            (None, _) if self.transcript.sessions.is_empty() => self.setting(word, rest),
            (Some(_), ">") if label == bodiless => self.body(rest),
            (_, ">") => {
                let outgoing = Outgoing::raw(decode(rest, &mut self.allowance)?);
                self.send(label, Event::Sent(outgoing))
            }
            (Some(_), "request") => {
                let head = self.request(rest)?;
                self.bodiless = label;
                self.send(label, Event::Request(head, Outgoing::raw(Vec::new())))
            }
            (Some(label), _) => self.about(label, word, rest),
            (
                None,
                "url" | "redirected-from" | "bound-to" | "given" | "proxied" | "wants-token",
            ) => self.address(word, rest),
            (None, "split" | "automatic" | "made-up-name" | "marker") => self.detail(word, rest),
            (None, "|") => {
                let line = self.chunk(rest)?;
                let chunk = self.last_event().and_then(Event::output_mut);
                chunk.ok_or("`|` goes on with a line of `<` or `!`")?.extend(line);
                Ok(())
            }
            (None, "times") => self.repeat(number(rest)?),
            (None, "at") => {
                let earlier = std::mem::replace(&mut self.now, seconds(rest)?);
                require(earlier <= self.now, "the time goes backwards")
            }
            (None, _) => {
                let event = self.event(word, rest)?;
                self.push(event)
            }
        }
    }

    fn setting(&mut self, word: &str, rest: &str) -> Outcome {
        match word {
            "transport" => self.transcript.transport = variant(rest)?,
            "only" => self.transcript.only = Some(variant(rest)?),
            "limits" => {
                self.transcript.limits = serde_json::from_str(rest)
                    .map_err(|error| format!("in the JSON of the limits: {error}"))?;
            }
            "secret" => {
                let name = self.text(rest)?;
                self.transcript.secrets.push(name);
            }
            _ => return Err(format!("{} cannot come before `session`", quoted(word))),
        }
        Ok(())
    }

    fn begin_session(&mut self, rank: &str) -> Outcome {
        let rank = if rank.is_empty() { 0 } else { number(rank)? };
        self.transcript.sessions.push(SessionLog { rank, ..SessionLog::default() });
        (self.now, self.labels, self.serial) = Default::default();
        Ok(())
    }

    fn session(&mut self) -> Outcome<&mut SessionLog> {
        Ok(self.transcript.sessions.last_mut().ok_or("an event cannot come before `session`")?)
    }

    fn address(&mut self, word: &str, rest: &str) -> Outcome {
        require(self.transcript.transport != TransportKind::Stdio, "stdio has no address")?;
        let url = || Url::parse(rest).map_err(|error| format!("this is no URL: {error}"));
        let name = self.text(rest);
        let address = &mut self.session()?.address;
        match (word, address) {
            ("url", address) => {
                let (redirected_from, proxied, given, wants_token, bound_to) = Default::default();
                let url = url()?;
                *address =
                    Some(Address { url, redirected_from, proxied, given, wants_token, bound_to });
            }
            (_, None) => return Err(format!("`{word}` follows `url`")),
            ("redirected-from", Some(address)) => address.redirected_from = Some(url()?),
            ("bound-to", Some(address)) => {
                address.bound_to.push(rest.parse().map_err(|_| "this is no IP address")?)
            }
            ("given", Some(address)) => address.given.push(name?),
            ("proxied", Some(address)) => address.proxied = alone(true, rest)?,
            (_, Some(address)) => address.wants_token = alone(true, rest)?,
        }
        Ok(())
    }

    fn event(&mut self, word: &str, rest: &str) -> Outcome<Event> {
        Ok(match word {
            "<" if self.transcript.transport != TransportKind::Stdio => {
                return Err("over HTTP, `<` needs the label of its request".into());
            }
            "<" => Event::Stdout(self.chunk(rest)?),
            "!" => Event::Stderr(self.chunk(rest)?),
            "began" => Event::Began(seconds(rest)?),
            "cpu-wait" => Event::CpuWait(seconds(rest)?),
            "memory" => Event::Memory(number(rest)?),
            "persona" => Event::Persona(variant(rest)?),
            "sealed" => alone(Event::Sealed, rest)?,
            "touched" => {
                let (kind, target) = first_word(rest);
                Event::Touched(Touch { kind: variant(kind)?, target: self.text(target)? })
            }
            "unwatched" => alone(Event::Unwatched, rest)?,
            "input-closed" => alone(Event::InputClosed, rest)?,
            "terminated" => alone(Event::Terminated, rest)?,
            "abandoned" => alone(Event::Abandoned, rest)?,
            "closed" => Event::Gone(ServerExit::Closed(self.text(rest)?)),
            "gone" | "gone-leaving-processes" => Event::Gone(ServerExit::Exited {
                status: self.text(rest)?,
                survivors: word != "gone",
            }),
            _ => return Err(format!("{} is not an event that goes without a label", quoted(word))),
        })
    }

    /// An event about what was sent under `label`.
    fn about(&mut self, label: &str, word: &str, rest: &str) -> Outcome {
        let unknown = || format!("nothing was sent under the label {}", quoted(label));
        let (serial, is_request) = *self.labels.get(label).ok_or_else(unknown)?;
        let event = match word {
            "deadline" => return self.push(alone(Event::Deadline(serial), rest)?),
            "retry" => {
                let (status, head) = first_word(rest);
                HttpEvent::Retry(number(status)?, self.request(head)?)
            }
            "response" => {
                let (status, headers, bare) = self.head(rest)?;
                require(bare.is_empty(), "a header of a response is written as `NAME: VALUE`")?;
                HttpEvent::Head(Response { status: number(status)?, headers })
            }
            "<" => HttpEvent::Body(self.chunk(rest)?),
            "end" => alone(HttpEvent::End(None), rest)?,
            "broken" => HttpEvent::End(Some(self.text(rest)?)),
            "disconnected" => alone(HttpEvent::Disconnected, rest)?,
            _ => return Err(format!("{} is not an event that takes a label", quoted(word))),
        };
        require(is_request, "this label is not that of a `request`")?;
        self.push(Event::Http(serial, event))
    }

    fn push(&mut self, event: Event) -> Outcome {
        let (now, is_stdio) = (self.now, self.transcript.transport == TransportKind::Stdio);
        let session = self.session()?;
        require(is_stdio || session.address.is_some(), "a session over HTTP begins with `url`")?;
        session.events.push((now, event));
        Ok(())
    }

    fn send(&mut self, label: Option<&'t str>, event: Event) -> Outcome {
        let is_request = matches!(event, Event::Request(..));
        let is_stdio = self.transcript.transport == TransportKind::Stdio;
        require(!(is_request && is_stdio), "stdio has no `request`; name a `transport`")?;
        if let Some(label) = label
            && self.labels.insert(label, (self.serial, is_request)).is_some()
        {
            return Err(format!("the label {} is taken", quoted(label)));
        }
        self.serial += event.outgoing().map_or(0, Outgoing::serials);
        self.push(event)
    }

    fn body(&mut self, text: &str) -> Outcome {
        let body = Outgoing::raw(decode(text, &mut self.allowance)?);
        self.serial += body.serials() - 1;
        *self.last_outgoing()? = body;
        Ok(())
    }

    fn detail(&mut self, word: &str, rest: &str) -> Outcome {
        let text = self.text(rest);
        let outgoing = self.last_outgoing()?;
        match word {
            "split" => outgoing.split = rest.split(' ').map(number).collect::<Outcome<_>>()?,
            "automatic" => outgoing.automatic = alone(true, rest)?,
            "marker" => outgoing.made_up = Some(MadeUp::Marker(text?)),
            _ => outgoing.made_up = Some(MadeUp::Name(text?)),
        }
        Ok(())
    }

    fn repeat(&mut self, times: usize) -> Outcome {
        let more = times.checked_sub(1).ok_or("an event happens at least once")?;
        let last = self.session()?.events.last().filter(|(_, event)| event.outgoing().is_none());
        let last = last.cloned().ok_or("`times` follows an event that sends nothing")?;
        // Its debug form is at least as long as what it holds.
        self.allowance.spend(more, size_of_val(&last) + format!("{last:?}").len())?;
        self.session()?.events.extend(std::iter::repeat_n(last, more));
        Ok(())
    }

    fn last_event(&mut self) -> Option<&mut Event> {
        Some(&mut self.transcript.sessions.last_mut()?.events.last_mut()?.1)
    }

    fn last_outgoing(&mut self) -> Outcome<&mut Outgoing> {
        match self.last_event() {
            Some(Event::Sent(outgoing) | Event::Request(_, outgoing)) => Ok(outgoing),
            _ => Err("this follows a line of `>` or `request`".into()),
        }
    }

    fn request(&mut self, text: &str) -> Outcome<Box<Request>> {
        let (start, headers, given) = self.head(text)?;
        let mut words = start.split_ascii_whitespace().peekable();
        let method = self.text(words.next().ok_or("a request begins with its method")?)?;
        let path = words.next_if(|word| word.starts_with('/'));
        let path = path.map(|path| self.text(path)).transpose()?;
        let lower_case = words.next_if_eq(&"lower-case").is_some();
        let head = Box::new(Request { method, path, headers, given, lower_case });
        alone(head, words.next().unwrap_or_default())
    }

    /// The text before the first `|`, the headers, and the names that have no value.
    fn head<'l>(&mut self, text: &'l str) -> Outcome<(&'l str, Headers, Vec<String>)> {
        let mut fields = text.split('|').map(str::trim_ascii);
        let start = fields.next().unwrap_or_default();
        let (mut headers, mut bare) = (Headers::default(), Vec::new());
        for field in fields {
            match field.split_once(':') {
                Some((name, value)) => {
                    headers.0.push((self.text(name)?, self.text(value.trim_ascii())?));
                }
                None => bare.push(self.text(field)?),
            }
        }
        Ok((start, headers, bare))
    }

    fn chunk(&mut self, line: &str) -> Outcome<Vec<u8>> {
        match line.strip_suffix('%') {
            Some(unfinished) => decode(unfinished, &mut self.allowance),
            None => Ok([decode(line, &mut self.allowance)?, b"\n".into()].concat()),
        }
    }

    fn text(&mut self, text: &str) -> Outcome<String> {
        String::from_utf8(decode(text, &mut self.allowance)?)
            .map_err(|_| "this is not UTF-8".into())
    }
}

fn first_word(line: &str) -> (&str, &str) {
    line.split_once(' ').map_or((line, ""), |(word, rest)| (word, rest.trim_ascii_start()))
}

fn require(holds: bool, cause: &str) -> Outcome {
    if holds { Ok(()) } else { Err(cause.into()) }
}

/// `value`, if nothing follows the word that stands for it.
fn alone<T>(value: T, rest: &str) -> Outcome<T> {
    if rest.is_empty() { Ok(value) } else { Err(format!("{} is unexpected", quoted(rest))) }
}

fn quoted(text: &str) -> String {
    format!("{:?}", shorten(text, 40))
}

fn number<T: FromStr>(text: &str) -> Outcome<T> {
    text.parse().map_err(|_| format!("{} is not a whole number of a usable size", quoted(text)))
}

fn seconds(text: &str) -> Outcome<Duration> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    match (whole.parse::<u32>(), format!("{fraction:0<9}").parse()) {
        (Ok(whole), Ok(nanos)) if fraction.len() <= 9 => Ok(Duration::new(whole.into(), nanos)),
        _ => Err(format!("{} is not a time in seconds, such as 1.5", quoted(text))),
    }
}

fn variant<T: DeserializeOwned>(name: &str) -> Outcome<T> {
    serde_json::from_value(shorten(name, 40).into()).map_err(|error| error.to_string())
}
