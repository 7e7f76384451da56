//! From the body of a response to messages, and to the fate of its request.

use super::*;
use crate::codes::HEADER_MISMATCH;
use crate::http::denies_session;
use crate::session::Legality;
use crate::transcript::ServerExit;
use crate::wire::json::{self, NotJsonKind};
use crate::wire::sse::BOM;

impl Session {
    pub(super) fn read_body(&mut self, channel: &mut Channel, mut bytes: &[u8], watch: Watch) {
        channel.sent.transfer().keep_body(bytes);
        let (limits, length) = (self.config.limits, bytes.len());
        channel.buffered += length;
        if channel.parser.is_none() && channel.buffered <= limits.message_size {
            limits.extend(&mut channel.body, bytes);
        }
        while let Some(event) = channel.parser.as_mut().and_then(|parser| parser.read(&mut bytes)) {
            if self.ending.is_some() {
                return;
            }
            let messages = channel.messages;
            self.read_event(channel, event, watch);
            if channel.messages > messages {
                channel.buffered = bytes.len();
            }
        }
        if channel.buffered > limits.message_size {
            let what = if channel.parser.is_some() {
                "an event stream gave no message, and"
            } else {
                "a response body"
            };
            self.overflow_in(channel, what, Excess::Size, watch);
        }
        self.count_bytes(length, watch);
    }

    pub(super) fn end_body(&mut self, channel: &mut Channel, broken: Option<&str>, watch: Watch) {
        let sent = channel.sent.clone();
        let transfer = sent.transfer();
        let streamable = self.config.transport == TransportKind::StreamableHttp;
        if let Some(event) = channel.parser.as_mut().map(sse::Parser::finish) {
            self.read_cut_event(channel, event, broken.is_some(), watch);
        } else if broken.is_none() && streamable && transfer.purpose == Purpose::Message {
            self.read_whole(channel, watch);
        }
        if channel.should_close() {
            self.show(channel, HttpObservation::Closed { lingered: None }, watch);
        }
        if let Some((request, last_event_id)) = self.resumable(channel) {
            return self.suspend(channel, &request, last_event_id, watch);
        }
        self.conclude(channel, broken, watch);
        if !streamable && transfer.purpose == Purpose::Listen && transfer.deviation.is_none() {
            self.end(Ending::Crashed(ServerExit::Closed("event stream".into())), watch);
        }
    }

    fn read_whole(&mut self, channel: &mut Channel, watch: Watch) {
        if let Err(excess) = self.config.limits.admit(&channel.body) {
            return self.overflow_in(channel, "a message", excess, watch);
        }
        let served = channel.sent.transfer().is_served();
        let owed = self.owed(channel).cloned();
        if served && channel.body.starts_with(BOM) {
            let excerpt =
                Excerpt::marked(Source::Received, &channel.body, 0..BOM.len(), "JSON has none");
            self.garbage(channel, "a response body starts with a byte order mark", excerpt, watch);
            channel.body.drain(..BOM.len());
        }
        match self.message_in(&channel.body) {
            Ok(message) if served && owed.is_none() && message.is_reply() => {
                channel.code = message.value().field("error").field("code").integer();
            }
            Ok(message) if served => self.deliver(channel, message, watch),
            Ok(message) => self.read_refusal(channel, message, watch),
            Err((why, excerpt)) if served && owed.is_some() && !channel.body.is_empty() => {
                self.garbage(channel, &format!("a response body {why}"), excerpt, watch);
            }
            Err(_) => {}
        }
    }

    /// An error status may come with anything. It is a reply only if it answers the message itself.
    fn read_refusal(&mut self, channel: &mut Channel, message: Message, watch: Watch) {
        channel.code = message.value().field("error").field("code").integer();
        let Some(request) = self.owed(channel) else { return };
        let has_its_id = message.id().is_some() && message.id() == request.message.id();
        let answers = match request.legality() {
            // The head was refused, and the message itself never looked at.
            legality if channel.code == Some(HEADER_MISMATCH) && legality != Legality::BadHead => {
                false
            }
            legality if legality.is_permitted() => has_its_id,
            _ => {
                has_its_id
                    || (message.value().member("jsonrpc").is_some() && channel.code.is_some())
            }
        };
        if answers
            && !self.denies_session(channel)
            && ![401, 403].contains(&channel.sent.transfer().status())
        {
            self.deliver(channel, message, watch);
        }
    }

    fn denies_session(&self, channel: &Channel) -> bool {
        let (sent, transfer) = (&channel.sent, channel.sent.transfer());
        transfer.in_session
            && !transfer.is_served()
            && denies_session(transfer.status(), &channel.body, sent.message.value())
    }

    /// The message in `bytes`, or else what is wrong with them.
    pub(super) fn message_in(&self, bytes: &[u8]) -> Result<Message, (&'static str, Excerpt)> {
        let json = json::parse(bytes).map_err(|error| {
            let why = match error.kind {
                NotJsonKind::NotUtf8 => "is not UTF-8",
                NotJsonKind::Syntax => "is not JSON",
                NotJsonKind::Truncated => "ends in the middle of its JSON",
                NotJsonKind::TrailingBytes => "holds more than one JSON value",
            };
            (why, Excerpt::marked(Source::Received, bytes, error.offset..error.offset + 1, "here"))
        })?;
        let first = json.value.get(0).unwrap_or(&json.value);
        if ["jsonrpc", "method", "result", "error"].iter().all(|key| first.member(key).is_none()) {
            return Err((
                "is JSON, but no JSON-RPC message",
                Excerpt::new(Source::Received, bytes),
            ));
        }
        Ok(Message::new(Source::Received, self.now, bytes.to_vec(), json))
    }

    pub(super) fn garbage(
        &mut self,
        channel: &mut Channel,
        why: &str,
        excerpt: Excerpt,
        watch: Watch,
    ) {
        channel.garbled = true;
        self.show(channel, HttpObservation::Garbage(why, excerpt), watch);
        self.count_line(why.as_bytes(), watch);
    }

    pub(super) fn deliver(&mut self, channel: &mut Channel, message: Message, watch: Watch) {
        channel.messages += 1;
        self.show(channel, HttpObservation::Message(&message), watch);
        let is_reply = message.is_reply();
        let transfer = channel.sent.transfer();
        if is_reply {
            channel.code = message.value().field("error").field("code").integer();
        } else {
            let copied = self.original_of(channel, &message);
            self.note_call(channel, &message, copied, watch);
            // Otherwise they may be two messages that look alike.
            let is_copy = copied.is_some() && message.is_unique();
            if is_copy || self.is_overtaken(transfer, &message) {
                return self.count_line(&message.bytes, watch);
            }
        }
        let streamable = self.config.transport == TransportKind::StreamableHttp;
        // A reply on the GET stream has its finding, and is not also one too many.
        let is_astray = is_reply && streamable && transfer.purpose == Purpose::Listen;
        if is_reply && let Some(request) = message.id().and_then(|id| self.request(&id).cloned()) {
            self.set_current_request(&request);
        } else if is_astray {
            return self.count_line(&message.bytes, watch);
        }
        self.pairing.carrier = (streamable && !is_astray).then_some(transfer.span.start);
        self.receive(message, is_astray, watch);
        self.pairing.carrier = None;
        if is_reply && channel.parser.is_some() && self.owed(channel).is_none() {
            self.conclude(channel, None, watch);
        }
    }

    /// Progress on the GET stream may arrive after the reply that it was sent before.
    fn is_overtaken(&self, transfer: &Transfer, call: &Message) -> bool {
        let Some(token) = call.params().member("progressToken") else { return false };
        let has_token = |sent: &Rc<Sent>| sent.message.meta("progressToken") == token;
        self.config.transport == TransportKind::StreamableHttp
            && transfer.purpose == Purpose::Listen
            && !self.in_flight().any(has_token)
            && self
                .history
                .iter()
                .any(|sent| has_token(sent) && sent.params().member("task").is_none())
    }

    /// For a stream that ended too soon and can be resumed, the request whose reply is missing and
    /// the id to resume from.
    fn resumable<'c>(&self, channel: &'c Channel) -> Option<(Rc<Sent>, &'c str)> {
        let transfer = channel.sent.transfer();
        let resumable = channel.parser.is_some()
            && transfer.is_served()
            && self.config.transport == TransportKind::StreamableHttp
            && self.is_open()
            && !self.revision.is_stateless()
            && !self.input_closed;
        // A resumed stream that ends with nothing new, not even a time to come back, is over.
        let goes_on = channel.events > 0 || self.http.as_ref()?.has_named_retry;
        if !(resumable && goes_on) {
            return None;
        }
        let request = self.owed(channel).filter(|request| request.is_awaited())?;
        Some((request.clone(), channel.last_event_id.as_deref()?))
    }

    fn suspend(&mut self, channel: &Channel, request: &Sent, last_event_id: &str, watch: Watch) {
        let retry = channel.retry;
        if retry.is_some_and(|retry| retry >= Duration::from_secs(1)) {
            request.at_work_until.set(Duration::MAX);
        }
        self.http_mut().has_named_retry |= retry.is_some();
        self.show(channel, HttpObservation::Suspended { last_event_id, retry }, watch);
    }

    /// Shows the outcome, and settles the requests that can no longer get their reply.
    pub(super) fn conclude(&mut self, channel: &mut Channel, broken: Option<&str>, watch: Watch) {
        if channel.concluded.is_some() || self.ending.is_some() {
            return;
        }
        channel.concluded = Some(self.now);
        let transfer = channel.sent.transfer();
        let replies_elsewhere = self.config.transport == TransportKind::Sse && transfer.is_served();
        let session_denied = self.denies_session(channel);
        let outcome = Outcome {
            body: &channel.body,
            code: channel.code,
            messages: channel.messages,
            unanswered: if replies_elsewhere { None } else { self.owed(channel) },
            broken,
            garbled: channel.garbled,
            is_resumable: channel.last_event_id.is_some() && !self.revision.is_stateless(),
            session_denied,
        };
        self.show(channel, HttpObservation::Outcome(outcome), watch);
        if !replies_elsewhere {
            transfer.span.clone().for_each(|serial| self.give_up(serial, Silence::Unknown, watch));
        }
        if session_denied && transfer.purpose == Purpose::Message {
            self.http_mut().denied = true;
            self.end(Ending::Abandoned, watch);
        }
    }
}
