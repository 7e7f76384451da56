//! The events of a stream: their ids, replays and copies, and the endpoint of HTTP+SSE.

use foldhash::HashMap;

use super::*;
use crate::http::header_text;
use crate::recent::Recent;

const IDS_KEPT: usize = 4096;
const LONGEST_ID: usize = 4096;
const CALLS_KEPT: usize = 32;
const LONGEST_CALL: usize = 16 << 10;
/// Copies of one message arrive together.
const COPY_WITHIN: Duration = Duration::from_millis(100);

/// The latest event ids, each with the span of the stream that it was on.
#[derive(Default)]
pub(super) struct EventIds {
    streams: HashMap<Rc<str>, Range<u64>>,
    order: VecDeque<Rc<str>>,
}

impl EventIds {
    pub fn stream(&self, id: &str) -> Option<&Range<u64>> {
        self.streams.get(id)
    }

    pub fn of(&self, serial: u64) -> impl Iterator<Item = &str> {
        let on_stream =
            move |id: &&Rc<str>| self.stream(id).is_some_and(|span| span.start == serial);
        self.order.iter().filter(on_stream).map(|id| &**id)
    }

    /// Returns the stream that had the id before.
    fn add(&mut self, id: &str, span: &Range<u64>) -> Option<Range<u64>> {
        let id: Rc<str> = id.into();
        let earlier = self.streams.insert(id.clone(), span.clone());
        self.order.extend(earlier.is_none().then_some(id));
        if self.order.len() > IDS_KEPT {
            self.order.pop_front().map(|oldest| self.streams.remove(&oldest));
        }
        earlier
    }
}

impl Session {
    pub(super) fn read_event(&mut self, channel: &mut Channel, event: sse::Event, watch: Watch) {
        let sent = channel.sent.clone();
        let transfer = sent.transfer();
        let id =
            event.id.as_deref().filter(|id| (1..LONGEST_ID).contains(&id.len())).map(header_text);
        let earlier = id.as_ref().and_then(|id| self.http_mut().event_ids.add(id, &transfer.span));
        let resumes = transfer.purpose == Purpose::Resume;
        let first = channel.events == 0;
        self.tell(
            channel,
            HttpObservation::Event {
                event: &event,
                first,
                id_reused: earlier.is_some() && !resumes,
            },
            watch,
        );
        channel.events += 1;
        channel.retry = event.retry.map(Duration::from_millis).or(channel.retry);
        if event.id.is_some() {
            channel.last_event_id = id;
        }
        if event.kind == b"endpoint" && self.config.transport == TransportKind::Sse {
            return self.read_endpoint(event.data.as_deref().unwrap_or_default(), watch);
        }
        let Some(data) = event.data.as_deref().filter(|data| !data.trim_ascii().is_empty()) else {
            let why = "a message stands in an event stream without `data:` before it";
            return self.rescue(channel, event.stray.as_deref(), why, watch);
        };
        if !event.is_message() {
            let why = "a message comes in an event whose type is not `message`";
            return self.rescue(channel, Some(data), why, watch);
        }
        if !self.admits(channel, data, watch) {
            return;
        }
        match self.message_in(data) {
            Ok(message) if resumes && self.is_replay(channel, &message, earlier, watch) => {}
            Ok(message) if !transfer.is_served() && self.owed(channel).is_none() => drop(message),
            Ok(message) => self.deliver(channel, message, watch),
            Err((why, excerpt)) => {
                self.garbage(channel, &format!("the data of an event {why}"), excerpt, watch)
            }
        }
    }

    pub(super) fn read_cut_event(
        &mut self,
        channel: &mut Channel,
        event: sse::Event,
        broken: bool,
        watch: Watch,
    ) {
        let (bytes, why) = match &event.data {
            Some(data) => {
                (Some(data), "the stream ends without the blank line that completes its last event")
            }
            None => (event.stray.as_ref(), "a body of plain JSON is labelled as an event stream"),
        };
        self.rescue(channel, bytes.filter(|_| !broken).map(Vec::as_slice), why, watch);
    }

    /// Reports a message that a client would drop, and takes it in so that the session goes on.
    fn rescue(&mut self, channel: &mut Channel, bytes: Option<&[u8]>, why: &str, watch: Watch) {
        let bytes = bytes.filter(|bytes| self.admits(channel, bytes, watch));
        let message = bytes.and_then(|bytes| self.message_in(bytes).ok());
        if let Some(message) = message.filter(|message| message.value().member("jsonrpc").is_some())
        {
            self.garbage(channel, why, message.excerpt(), watch);
            // A resumed stream may repeat what was rescued before, and no id tells.
            let is_owed =
                message.is_reply() && message.id().is_some_and(|id| self.request(&id).is_some());
            if is_owed || channel.sent.transfer().purpose != Purpose::Resume {
                self.deliver(channel, message, watch);
            }
        }
    }

    fn read_endpoint(&mut self, data: &[u8], watch: Watch) {
        let http = self.http_mut();
        match http.address.endpoint(data) {
            Ok(url) => {
                http.orders.push(Order::PostTo(url.clone()));
                http.endpoint = Some(url);
            }
            Err(_) => self.end(Ending::Abandoned, watch),
        }
    }

    /// Whether a resumed stream repeats what the session has had. `earlier` is where its id was
    /// seen.
    fn is_replay(
        &mut self,
        channel: &Channel,
        message: &Message,
        earlier: Option<Range<u64>>,
        watch: Watch,
    ) -> bool {
        let span = &channel.sent.transfer().span;
        let answered = message.id().filter(|_| message.is_reply());
        let own = match answered {
            Some(id) if self.request(&id).is_some() => return false,
            Some(id) => {
                let request = self.history.iter().rfind(|sent| {
                    !sent.message.is_reply() && sent.message.id().as_ref() == Some(&id)
                });
                request.is_none_or(|request| span.contains(&request.serial))
            }
            None if earlier.is_none() => return false,
            None => earlier.as_ref() == Some(span),
        };
        self.tell(channel, HttpObservation::Replay { event: &message.bytes, own }, watch);
        self.count_line(&message.bytes, watch);
        true
    }

    /// Tells of a call that the GET stream and another both carry. Returns whether it is
    /// certainly one message, and not two that look alike.
    pub(super) fn is_copy(&mut self, channel: &Channel, call: &Message, watch: Watch) -> bool {
        if self.revision.is_stateless() || call.bytes.len() > LONGEST_CALL {
            return false;
        }
        let listens = |sent: &Sent| sent.transfer().purpose == Purpose::Listen;
        let is_twin = |(bytes, at, carrier): &(Vec<u8>, Duration, Rc<Sent>)| {
            carrier.serial != channel.sent.serial
                && (listens(carrier) || listens(&channel.sent))
                && call.at - *at < COPY_WITHIN
                && *bytes == call.bytes
        };
        let calls = &mut self.http_mut().calls;
        if let Some(place) = calls.iter().position(is_twin) {
            calls.remove(place);
            self.tell(channel, HttpObservation::Copy(call), watch);
            return call.is_unique();
        }
        calls.remember((call.bytes.clone(), call.at, channel.sent.clone()), CALLS_KEPT);
        false
    }
}

impl Message {
    /// Whether a server has no reason to send these same bytes twice.
    pub fn is_unique(&self) -> bool {
        self.id().is_some() || self.method() == "notifications/progress"
    }
}
