//! How a session takes in what the server writes.

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::pairing::Match;
use super::{
    Ending, Exchange, HISTORY_REPLY_BYTES, Id, KeptReply, Kind, Legality, Message, Observation,
    Piece, Session, Silence, Watch, tool_observations,
};
use crate::client::META_VERSION;
use crate::json::JsonExt;
use crate::limits::Excess;
use crate::report::{Excerpt, Source};
use crate::revision::{Feature, Revision};

const STDERR_KEPT: usize = 16 << 10;
/// Output counts as endless past its limit and this allowance for each message of our own.
const LINES_PER_MESSAGE: usize = 100;
const STDERR_PER_MESSAGE: usize = 64 << 10;
/// A request of the server counts as this many lines, since it has to be answered.
const LINES_PER_REQUEST: usize = 10;
/// A long line counts once more for each so many bytes, or the limit would take hours to reach.
const BYTES_PER_LINE: usize = 16 << 10;
/// A session with less traffic is not the one that filled the memory.
const HARMLESS_BYTES: usize = 4 << 20;
/// After how many bytes of traffic the memory in use is compared with its limit again.
const CHECK_EVERY: usize = 1 << 20;
const FLOWING_BYTES: usize = 256 << 10;
const FLOWING_PAUSE: Duration = Duration::from_secs(1);
/// Larger replies are kept for reproducers only while memory is plentiful.
const SMALL_REPLY_BYTES: usize = 8 << 10;

/// How much the server has put out.
#[derive(Default)]
pub(super) struct OutputCounts {
    lines: usize,
    bytes: usize,
    unchecked: usize,
    /// When stdout last had bytes.
    latest: Duration,
    /// Over half of the memory was in use at the last check.
    pub is_tight: bool,
    stderr: usize,
    /// Our answers to its requests, which earn it no allowance.
    pub answers: usize,
}

impl Session {
    pub(super) fn read_stdout(&mut self, mut bytes: &[u8], watch: Watch) {
        let (mut pieces, length) = (Vec::new(), bytes.len());
        while !bytes.is_empty() && self.ending.is_none() {
            let awaited = |id: &Id| self.pairing.get(id).is_some();
            self.stdout.read(&mut bytes, &self.config.limits, &awaited, &mut pieces);
            self.take_pieces(&mut pieces, watch);
        }
        self.output.latest = self.now;
        self.count_bytes(length, watch);
    }

    pub(super) fn take_pieces(&mut self, pieces: &mut Vec<Piece>, watch: Watch) {
        for piece in pieces.drain(..) {
            let message = |bytes, json| Message::new(Source::Received, self.now, bytes, json);
            match piece {
                Piece::Message(bytes, json) => self.receive(message(bytes, json), false, watch),
                Piece::Rescued(bytes, json) => self.receive(message(bytes, json), true, watch),
                Piece::Garbled(id) => {
                    let serial = self.request(&id).map(|request| request.serial);
                    if let Some(request) =
                        serial.and_then(|serial| self.pairing.answer(serial, true))
                    {
                        watch(self, Observation::Unanswered(&request, Silence::Unknown));
                    }
                }
                Piece::Stray(stray) => {
                    watch(self, Observation::Stray(&stray));
                    self.count_line(&stray.line, watch);
                }
                Piece::Excess(excess, start) => {
                    let what = self.config.limits.passed("a line", excess);
                    self.overflow(what, vec![start], watch);
                }
            }
        }
    }

    /// Ends the session at one of our limits. The evidence begins with what was being asked.
    pub(super) fn overflow(&mut self, what: String, mut evidence: Vec<Excerpt>, watch: Watch) {
        let asked = self.in_flight().find(|sent| sent.is_awaited());
        evidence.splice(..0, asked.map(|sent| sent.message.excerpt()));
        self.end(Ending::Overflowed(what, evidence), watch);
    }

    /// A large message that is still coming in may only be slow, on a busy machine.
    pub(super) fn time_out(&mut self, watch: Watch) {
        let is_flowing = self.now.saturating_sub(self.output.latest) < FLOWING_PAUSE;
        if !is_flowing || self.stdout.pending() < FLOWING_BYTES {
            return self.end(Ending::Hung, watch);
        }
        let start = Vec::from_iter(self.stdout.take_unfinished());
        self.overflow("a long line was still arriving when --timeout passed".into(), start, watch);
    }

    fn allowance(&self, each: usize) -> usize {
        (self.next_serial as usize - self.output.answers).saturating_mul(each)
    }

    pub(super) fn count_line(&mut self, line: &[u8], watch: Watch) {
        self.output.lines += 1 + line.len() / BYTES_PER_LINE;
        let lines = self.output.lines + (LINES_PER_REQUEST - 1) * self.output.answers;
        let limit = self.config.limits.lines;
        if lines.saturating_sub(self.allowance(LINES_PER_MESSAGE)) > limit {
            let what = format!(
                "it sent more messages that nothing asked for than the {limit} of --limit lines"
            );
            self.overflow(what, vec![Excerpt::new(Source::Received, line)], watch);
        }
    }

    /// Whatever keeps a part of the server's output, here is where the sum is bounded.
    pub(super) fn count_bytes(&mut self, bytes: usize, watch: Watch) {
        self.output.bytes = self.output.bytes.saturating_add(bytes);
        self.output.unchecked += bytes;
        if self.output.unchecked < CHECK_EVERY {
            return;
        }
        let limits = &self.config.limits;
        (self.output.unchecked, self.output.is_tight) = (0, !limits.has_room(limits.memory / 2));
        if self.output.is_tight && self.output.bytes > HARMLESS_BYTES && !limits.has_room(0) {
            self.overflow(limits.passed("more of its output", Excess::Memory), Vec::new(), watch);
        }
    }

    pub(super) fn read_stderr(&mut self, bytes: &[u8], watch: Watch) {
        self.stderr.extend_from_slice(bytes);
        if self.stderr.len() > 2 * STDERR_KEPT {
            self.stderr.splice(..self.stderr.len() - STDERR_KEPT, "…".bytes());
        }
        self.output.stderr = self.output.stderr.saturating_add(bytes.len());
        let limit = self.config.limits.stderr;
        if self.output.stderr.saturating_sub(self.allowance(STDERR_PER_MESSAGE)) > limit {
            let what = format!("its stderr passed {limit} bytes, the most of --limit stderr");
            self.end(Ending::Overflowed(what, Excerpt::stderr_end(&self.stderr, 1)), watch);
        }
    }

    pub(super) fn receive(&mut self, message: Message, rescued: bool, watch: Watch) {
        if message.value().is_array() {
            for member in message.innermost_members() {
                if self.ending.is_none() {
                    self.receive(member, rescued, watch);
                }
            }
            return;
        }
        let message = Rc::new(message);
        watch(self, Observation::Received(&message));
        let open = self.pairing.open().len();
        if message.is_reply() {
            self.receive_reply(&message, rescued, watch);
        } else {
            self.receive_call(&message, watch);
        }
        // A reply that was waited for may be as long as it likes.
        if self.pairing.open().len() == open {
            self.count_line(&message.bytes, watch);
        }
    }

    fn receive_call(&mut self, call: &Rc<Message>, watch: Watch) {
        if let Some(token) = call.params().member("progressToken") {
            let request = self.in_flight().find(|sent| sent.message.meta("progressToken") == token);
            request.inspect(|request| request.note_progress(call));
        }
        tool_observations::note_call(call, self);
        self.subscriptions.note(call);
        self.note_server_request(call);
        watch(self, Observation::ServerInitiated(call));
    }

    fn keep_reply(&mut self, Exchange { request, reply }: &Exchange) {
        let in_history = self.history.front().is_some_and(|first| first.serial <= request.serial);
        let most = if self.output.is_tight { SMALL_REPLY_BYTES } else { HISTORY_REPLY_BYTES };
        let fits = in_history && !request.message.batched && reply.bytes.len() <= most;
        let bytes: &[u8] = if fits { &reply.bytes } else { &[] };
        if request.answer.get().is_none() {
            request.answer.set(KeptReply { bytes: bytes.into(), before: self.next_serial });
            self.history_bytes += bytes.len();
        }
    }

    fn receive_reply(&mut self, reply: &Rc<Message>, rescued: bool, watch: Watch) {
        let with = |request| Exchange { request, reply: reply.clone() };
        let (exchange, exact) = match self.pairing.pair(reply, rescued) {
            Match::Exact(request) => (Rc::new(with(request)), true),
            Match::Guessed(request) => (Rc::new(with(request)), false),
            Match::Notification(request) => {
                return watch(self, Observation::Surplus(&with(request)));
            }
            Match::Second(serial) => {
                return match self.history.iter().rfind(|line| line.serial <= serial) {
                    Some(request) => watch(self, Observation::Surplus(&with(request.clone()))),
                    None => watch(self, Observation::Unsolicited(reply)),
                };
            }
            Match::None => return watch(self, Observation::Unsolicited(reply)),
            Match::Excused => return,
        };
        // The envelope's rules have spoken. What such a reply means is anybody's guess.
        let is_unclear = exchange.error().is_some()
            && (exchange.code().is_none() || !exchange.result().is_null());
        if is_unclear && exact && self.is_open() {
            return watch(self, Observation::Unanswered(&exchange.request, Silence::Unknown));
        }
        if !self.is_open() && exchange.method() == "initialize" {
            self.greeting = Some(exchange.clone());
        }
        self.keep_reply(&exchange);
        if let Some(revision) = self.opening.is_none().then(|| opens(&exchange, self)).flatten() {
            exchange.request.legality.set(Legality::Legal);
            (self.revision, self.opening) = (revision, Some(exchange.clone()));
        }
        self.has_served = self.has_served
            || exchange.request.is_legal()
                && exchange.method() != "initialize"
                && exchange.error().is_none();
        tool_observations::note_reply(&exchange, self);
        if exchange.method() == "subscriptions/listen" {
            self.subscriptions.end(exchange.request.message.value().field("id"));
        }
        self.server_requests.note_reply(&exchange, &self.tasks);
        self.rounds.note_reply(&exchange);
        self.cursors.note_reply(&exchange);
        self.tasks.note_reply(&exchange);
        watch(
            self,
            if exact {
                Observation::Exchange(&exchange)
            } else {
                Observation::Misaddressed(&exchange)
            },
        );
        let usable = matches!(exchange.request.legality(), Legality::Legal | Legality::Undeclared);
        if usable
            && let Some(kind) = Kind::listed_by(exchange.method())
            && let Some(listing) = self.walks.follow(kind, &exchange, self.config.limits)
        {
            let listing = Rc::new(listing);
            watch(self, Observation::Listed(&listing));
            self.catalog.store(listing, self.revision, &self.config.schemas);
        }
    }
}

/// The revision that an exchange opens a session in.
fn opens(exchange: &Exchange, session: &Session) -> Option<Revision> {
    let result = Some(exchange.result()).filter(|result| result.is_object())?;
    if exchange.method() == "initialize" {
        let handshake = |holder: &Value| {
            let revision = holder.text("protocolVersion")?.parse::<Revision>().ok();
            revision.filter(|revision| revision.has(Feature::Handshake))
        };
        return handshake(result).or_else(|| handshake(exchange.request.params()));
    }
    // A server with a handshake may answer any method, but knows nothing of these members.
    let stateless =
        ["resultType", "supportedVersions"].iter().any(|key| result.member(key).is_some());
    let asked = exchange.request.message.meta(META_VERSION).as_str()?.parse::<Revision>().ok();
    // A request that goes ahead of the discovery leaves the opening to it.
    let mut later = session.history.iter().filter(|sent| sent.serial > exchange.request.serial);
    let is_early = later.any(|sent| sent.method() == "server/discover");
    asked.filter(|revision| stateless && revision.is_stateless() && !is_early)
}
