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

    pub fn oldest(&self) -> Option<&Range<u64>> {
        self.stream(self.order.front()?)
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
        self.show(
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
        if let Err(excess) = self.config.limits.admit(data) {
            return self.overflow_in(channel, "a message", excess, watch);
        }
        match self.message_in(data) {
            Ok(message) if resumes && let Some(own) = self.replayed(channel, &message, earlier) => {
                self.show(channel, HttpObservation::Replay { event: &message.bytes, own }, watch);
                self.count_line(&message.bytes, watch);
            }
            Ok(_) if !transfer.is_served() && self.owed(channel).is_none() => {}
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
        if !broken {
            self.rescue(channel, bytes.map(Vec::as_slice), why, watch);
        }
    }

    /// Reports a message that a client would drop, and takes it in so that the session goes on.
    fn rescue(&mut self, channel: &mut Channel, bytes: Option<&[u8]>, why: &str, watch: Watch) {
        let Some(bytes) = bytes else { return };
        if let Err(excess) = self.config.limits.admit(bytes) {
            return self.overflow_in(channel, "a message", excess, watch);
        }
        let message = self.message_in(bytes).ok();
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
        match http.address.endpoint(data).filter(|url| url.origin() == http.address.url.origin()) {
            Some(url) => http.endpoint = Some(url),
            None => self.end(Ending::Abandoned, watch),
        }
    }

    /// If a resumed stream repeats what the session has had, whether that was its own. `earlier` is
    /// where the event's id was seen.
    fn replayed(
        &self,
        channel: &Channel,
        message: &Message,
        earlier: Option<Range<u64>>,
    ) -> Option<bool> {
        let span = &channel.sent.transfer().span;
        match message.id() {
            Some(id) if message.is_reply() && self.request(&id).is_some() => None,
            Some(id) if message.is_reply() => {
                let request = self.history.iter().rfind(|sent| {
                    !sent.message.is_reply() && sent.message.id().as_ref() == Some(&id)
                });
                Some(request.is_none_or(|request| span.contains(&request.serial)))
            }
            _ => earlier.map(|earlier| earlier == *span),
        }
    }

    /// The place among the latest calls of one with the same bytes, where one of the two came on
    /// the GET stream and the other did not.
    pub(super) fn original_of(&self, channel: &Channel, call: &Message) -> Option<usize> {
        let listens = |sent: &Sent| sent.transfer().purpose == Purpose::Listen;
        self.http.as_ref()?.calls.iter().position(|(bytes, at, carrier)| {
            carrier.serial != channel.sent.serial
                && (listens(carrier) || listens(&channel.sent))
                && call.at - *at < COPY_WITHIN
                && *bytes == call.bytes
        })
    }

    /// Shows a call that is a copy of the one at `original`, and remembers any other.
    pub(super) fn note_call(
        &mut self,
        channel: &Channel,
        call: &Message,
        original: Option<usize>,
        watch: Watch,
    ) {
        if let Some(place) = original {
            self.http_mut().calls.remove(place);
            self.show(channel, HttpObservation::Copy(call), watch);
        } else if !self.revision.is_stateless() && call.bytes.len() <= LONGEST_CALL {
            let entry = (call.bytes.clone(), call.at, channel.sent.clone());
            self.http_mut().calls.remember(entry, CALLS_KEPT);
        }
    }
}

impl Message {
    /// Whether a server has no reason to send these same bytes twice.
    pub fn is_unique(&self) -> bool {
        self.id().is_some() || self.method() == "notifications/progress"
    }
}
