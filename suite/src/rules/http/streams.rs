//! Event streams: what travels on which, their ids, their ends, and whether they flow.

use std::rc::Rc;
use std::time::Duration;

use super::{Case, showing, turned_away};
use crate::client::META_SUBSCRIPTION;
use crate::client::{ELICITATION, ROOTS, SAMPLING};
use crate::http::{CONTENT_TYPE, LAST_EVENT_ID, header_text};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::revision::Revision;
use crate::session::{HttpObservation, Message, Observation, Outcome, Purpose, Sent};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};
use crate::wire::sse::Event;

/// How long a stream may stay open after its reply.
const LINGER_LIMIT: Duration = Duration::from_secs(1);
/// Progress counts as held back if it comes this close to the reply, and this long after the
/// server showed, by answering something else, that it was neither busy nor starved.
const BURST: Duration = Duration::from_millis(20);
const HELD: Duration = Duration::from_millis(400);
const TRACKED: usize = 64;
const ON_POST: [Row; 2] = [Row::HttpPostStreamRelatedRecommended, Row::HttpPostStreamRelated];

#[derive(Default)]
pub struct Streams {
    has_listened: bool,
    /// Whether a second GET got a stream too, once one has been made.
    has_second_get: Option<bool>,
    /// Requests with a progress token that are under way.
    flows: Vec<Flow>,
    /// A stream that ended early, and what that broke if resuming it brings the reply.
    suspended: Option<(u64, Row, Violation)>,
    /// A GET that was told that the session is unknown, which is right if that had ended.
    denied: Option<(u64, Violation)>,
}

struct Flow {
    serial: u64,
    /// When a later request was first answered.
    overtaken: Option<Duration>,
    first_report: Option<Duration>,
    reports: u32,
}

impl Streams {
    pub fn watch(&mut self, seen: &Observation, cx: &mut Context) {
        match seen {
            Observation::Sent(sent)
                if sent.http.is_some() && !sent.message.meta("progressToken").is_null() =>
            {
                self.flows.retain(|flow| cx.session.is_in_flight(flow.serial));
                let flow =
                    Flow { serial: sent.serial, overtaken: None, first_report: None, reports: 0 };
                self.flows.extend((self.flows.len() < TRACKED).then_some(flow));
            }
            Observation::Exchange(exchange) => {
                for flow in
                    self.flows.iter_mut().filter(|flow| flow.serial < exchange.request.serial)
                {
                    flow.overtaken.get_or_insert(exchange.reply.at);
                }
            }
            _ => {}
        }
        let Some((case, what)) = Case::of(seen, cx) else { return };
        if case.transfer.deviation.is_some() || !case.is_streamable() {
            return;
        }
        match what {
            HttpObservation::Head => buffering_header(case, cx),
            HttpObservation::Event { event, first, id_reused } => {
                event_id(case, event, *first, *id_reused, cx)
            }
            HttpObservation::Message(message) => {
                placement(case, message, cx);
                self.sent_once(case, message, cx);
                self.flow(case, message, cx);
                if !message.is_reply() {
                    return;
                }
                let is_resumed =
                    |(serial, ..): &mut (u64, _, _)| case.transfer.span.contains(serial);
                if let Some((_, row, violation)) = self.suspended.take_if(is_resumed) {
                    cx.fail(row, violation);
                }
                if case.transfer.purpose == Purpose::Resume {
                    cx.pass(Row::HttpStreamHasReply);
                }
                let is_later = |(sent, _): &mut (u64, _)| *sent <= case.sent.serial;
                if let Some((_, violation)) = self.denied.take_if(is_later) {
                    cx.fail(Rule::GetResponseInvalid, violation);
                }
            }
            HttpObservation::Copy(message) => {
                let violation = showing(case, "one message came on two streams", &message.bytes);
                // Two notifications without an id may look alike by right.
                cx.fail(
                    Rule::MessageBroadcast,
                    if message.is_unique() { violation } else { violation.breaking_no_row() },
                );
            }
            HttpObservation::Replay { event, own } if !cx.has_failed(Rule::EventIdReused) => {
                replay(case, event, *own, cx)
            }
            HttpObservation::Suspended { .. } if case.transfer.purpose != Purpose::Message => {}
            HttpObservation::Suspended { .. } if case.session.revision < Revision::V20251125 => {
                let subject = case.sent.subject(case.session);
                let message = "a stream was closed before its reply, and had to be resumed";
                let violation = case.violation(subject, message, "", "", "");
                self.suspended = Some((case.sent.serial, Row::HttpNoEarlyClose, violation));
            }
            HttpObservation::Suspended { retry: Some(_), .. } => {
                cx.pass(Rule::StreamClosedWithoutRetry)
            }
            HttpObservation::Suspended { retry: None, .. } => {
                let message =
                    "a stream was closed before its reply, with an event id but no `retry`";
                let violation = case.server_violation(message);
                self.suspended = Some((case.sent.serial, Row::HttpRetryBeforeClose, violation));
            }
            HttpObservation::Closed { lingered: None } => cx.pass(Rule::StreamLeftOpen),
            HttpObservation::Closed { lingered: Some(time) } if *time >= LINGER_LIMIT => {
                cx.fail(
                    Rule::StreamLeftOpen,
                    case.server_violation("a stream was still open a second after its reply"),
                );
            }
            HttpObservation::Outcome(outcome) if case.transfer.purpose == Purpose::Listen => {
                self.listened(case, outcome, cx)
            }
            _ => {}
        }
    }

    /// Counts a message that had another stream to go to. Where there are two GET streams, those
    /// are the likeliest to get the same, so it has to be one of theirs.
    fn sent_once(&self, case: Case, message: &Message, cx: &mut Context) {
        let Case { transfer, session, .. } = case;
        if message.is_reply()
            || !session.http.as_ref().is_some_and(|http| http.is_listening())
                && transfer.purpose != Purpose::Listen
        {
            return;
        }
        let listens = transfer.purpose == Purpose::Listen;
        let has_stream = |sent: &Rc<Sent>| sent.http.as_ref().is_some_and(|it| it.has_stream());
        let is_telling = match self.has_second_get {
            Some(true) => listens,
            Some(false) => !listens || session.in_flight().any(has_stream),
            None => false,
        };
        if is_telling {
            cx.pass(Rule::MessageBroadcast)
        } else {
            cx.pass_no_row(Rule::MessageBroadcast)
        }
    }

    /// A server may have no room for a second GET stream, so only the first has a finding.
    fn listened(&mut self, case: Case, outcome: &Outcome, cx: &mut Context) {
        let is_stream = case.transfer.is_served() && case.has_stream();
        let is_turned_away = turned_away::reason(case).is_some();
        if std::mem::replace(&mut self.has_listened, true) {
            self.has_second_get = Some(is_stream);
            if !(is_stream || is_turned_away || (400..500).contains(&case.status())) {
                cx.doubt(Rule::GetResponseInvalid);
            }
            return;
        }
        if is_turned_away || outcome.session_denied && cx.has_failed(Rule::SessionLost) {
            return;
        }
        cx.record_reaction("GET", || {
            if is_stream { "an event stream".into() } else { format!("HTTP {}", case.status()) }
        });
        let violation = || match outcome.broken {
            Some(why) => case.server_violation(format!("a GET got no complete response: {why}")),
            None if case.transfer.is_served() => case.violation(
                Subject::Server,
                "a GET got something other than an event stream",
                "",
                CONTENT_TYPE,
                "expected text/event-stream",
            ),
            None => case.wrong_status(Subject::Server, "a GET", "", "an event stream or 405"),
        };
        if outcome.session_denied {
            self.denied = Some((case.session.next_serial, violation()));
        } else {
            cx.check(Rule::GetResponseInvalid, is_stream || case.status() == 405, violation);
        }
    }

    fn flow(&mut self, case: Case, message: &Message, cx: &mut Context) {
        let Some(flow) = self.flows.iter_mut().find(|flow| flow.serial == case.sent.serial) else {
            return;
        };
        if message.method() == "notifications/progress" {
            flow.first_report.get_or_insert(message.at);
            flow.reports += 1;
        }
        if !message.is_reply() || flow.reports < 2 {
            return;
        }
        let Some(first) = flow.first_report else { return };
        if message.at - first > HELD {
            cx.pass(Rule::StreamBuffered);
        } else if message.at - first < BURST
            && flow.overtaken.is_some_and(|then| then + HELD < first)
        {
            let subject = case.sent.subject(case.session);
            let message = format!(
                "{subject} took its time, and all {} reports of its progress came at \
                 once, with the reply",
                flow.reports
            );
            cx.fail(Rule::StreamBuffered, case.server_violation(message));
        }
    }
}

fn replay(case: Case, event: &[u8], is_own: bool, cx: &mut Context) {
    let later =
        case.session.history.iter().rev().take_while(|it| it.serial >= case.transfer.span.end);
    let mut later = later.filter_map(|sent| sent.http.as_ref());
    if !is_own {
        let message = "a resumed stream replayed a message of another stream";
        cx.fail(Rule::ResumptionReplaysOtherStream, showing(case, message, event));
    } else if later.any(|it| it.purpose == Purpose::Message && it.has_stream()) {
        cx.pass(Rule::ResumptionReplaysOtherStream);
    }
}

fn buffering_header(case: Case, cx: &mut Context) {
    const HEADER: &str = "X-Accel-Buffering";
    let Some(response) = case.transfer.response.get() else { return };
    if !response.is_stream() || !case.session.revision.is_stateless() {
        return;
    }
    let headers = &response.headers;
    let is_proxy = |name: &str| {
        ["nginx", "openresty", "cloudflare", "envoy"]
            .iter()
            .any(|proxy| name.to_lowercase().contains(proxy))
    };
    // A proxy takes the header for itself.
    if headers.get(HEADER).is_some()
        || !(headers.get("Via").is_some() || headers.get("Server").is_some_and(is_proxy))
    {
        cx.check(
            Rule::BufferingHeaderMissing,
            headers.get(HEADER).is_some_and(|value| value.eq_ignore_ascii_case("no")),
            || {
                case.violation(
                    Subject::Server,
                    "an event stream comes without `X-Accel-Buffering: no`",
                    "",
                    CONTENT_TYPE,
                    "",
                )
            },
        );
    }
}

fn event_id(case: Case, event: &Event, first: bool, reused: bool, cx: &mut Context) {
    let has_data = event.data.as_ref().is_some_and(|data| !data.is_empty());
    if has_data
        && !cx.has_failed(Rule::EventIdReused)
        && let Some(last_had) = case.transfer.request.headers.get(LAST_EVENT_ID)
        && event.id.as_deref().is_some_and(|id| header_text(id) == last_had)
    {
        let violation = case.violation(
            Subject::ResumedStream,
            "a resumed stream replayed the very event that the client last had",
            LAST_EVENT_ID,
            "",
            "",
        );
        cx.fail(
            Rule::ResumptionReplaysOtherStream,
            violation.fix("Replay only the events after Last-Event-ID.").breaking_no_row(),
        );
    }
    let has_others =
        || case.session.http.as_ref().is_some_and(|it| it.has_event_ids_beside(case.sent.serial));
    match &event.id {
        Some(id) if reused => {
            let violation = showing(
                case,
                "an event has the id of an earlier one",
                format!("id: {}", header_text(id)).as_bytes(),
            );
            // The start of a GET stream marks no message, so little can go wrong with it.
            if first && case.transfer.purpose == Purpose::Listen && !has_data {
                cx.fail(Rule::EventIdReused, violation.at_most(Severity::Warning));
            } else {
                cx.revise(Rule::EventIdReused, |earlier| earlier.at_most = None);
                cx.fail(Rule::EventIdReused, violation);
            }
        }
        // A resumed stream repeats ids by right.
        Some(_) if case.transfer.purpose != Purpose::Resume && has_others() => {
            cx.pass(Rule::EventIdReused)
        }
        _ => {}
    }
    // The revision is still unsettled in the response to `initialize`.
    if first && case.transfer.purpose == Purpose::Message && case.session.is_open() {
        let primes = event.id.is_some() && !has_data;
        // An empty id leaves the client with none to resume from, and without a `data` field its
        // parser may show it no event.
        if event.id.as_ref().is_some_and(|id| id.is_empty() || event.data.is_none()) {
            cx.doubt(Rule::StreamNotPrimed);
        }
        if primes || !cx.has_failed(Rule::StreamNotPrimed) {
            cx.check(Rule::StreamNotPrimed, primes, || {
                case.server_violation("a stream begins without an event that has an id and no data")
            });
        }
    }
}

/// Whether a message travels on the stream where it belongs.
fn placement(case: Case, message: &Message, cx: &mut Context) {
    let Case { sent, transfer, session } = case;
    let listens = transfer.purpose == Purpose::Listen;
    let has_get_stream = session.http.as_ref().is_some_and(|http| http.is_listening());
    let violation = |text: &str| showing(case, text, &message.bytes);
    if listens && message.is_reply() {
        cx.fail(Rule::ReplyOnGetStream, violation("a reply came on the GET stream"));
    } else if message.is_reply() && has_get_stream {
        cx.pass(Rule::ReplyOnGetStream);
    }
    let token = message.params().member("progressToken");
    let has_token = |request: &&Rc<Sent>| Some(request.message.meta("progressToken")) == token;
    let is_change =
        message.method().ends_with("/list_changed") || !message.meta(META_SUBSCRIPTION).is_null();
    let (belongs, what) = if message.is_reply() && !listens {
        let Some(request) = message.id().and_then(|id| session.request(&id)) else { return };
        if transfer.span.contains(&request.serial) {
            return;
        }
        (false, "a reply came in the response to another request")
    } else if token.is_some() {
        // The progress of a task outlasts the stream of its request.
        let is_plain = |request: &&Rc<Sent>| request.params().member("task").is_none();
        let answered = listens.then_some(&session.history).into_iter().flatten();
        let mut requests =
            session.in_flight().chain(answered).filter(has_token).filter(is_plain).peekable();
        if requests.peek().is_none() {
            return;
        }
        let what = if listens {
            "a request's progress came on the GET stream"
        } else {
            "a request's progress came on the stream of another"
        };
        (requests.any(|request| transfer.span.contains(&request.serial)), what)
    } else if is_change && session.revision.is_stateless() {
        let belongs = sent.method() == "subscriptions/listen";
        let what = "a notification for subscribers came on the stream of a request";
        // The request may have caused the change, and then the two are related after a fashion.
        if !belongs && message.meta(META_SUBSCRIPTION).is_null() {
            return cx.fail(ON_POST, violation(what).breaking_no_row());
        }
        (belongs, what)
    } else {
        return unnamed_request(case, message, cx);
    };
    if listens {
        cx.fail(Row::HttpGetStreamUnrelated, violation(what));
    } else if !belongs {
        cx.fail(ON_POST, violation(what));
        // Its own stream may have had it too.
        cx.doubt(Rule::MessageBroadcast);
    } else {
        // A careless server writes to the latest stream.
        if session.in_flight().any(|other| other.serial > sent.serial) {
            cx.pass(ON_POST)
        } else {
            cx.pass_no_row(ON_POST)
        }
        if has_get_stream {
            cx.pass(Row::HttpGetStreamUnrelated);
        }
    }
}

/// Other messages do not say which request they concern, if any.
fn unnamed_request(case: Case, message: &Message, cx: &mut Context) {
    let Case { sent, transfer, session } = case;
    let method = message.method();
    let is_change =
        method.ends_with("/list_changed") || method == "notifications/resources/updated";
    let is_part_of_work =
        matches!(method, SAMPLING | ELICITATION | ROOTS | "notifications/message");
    match transfer.purpose {
        Purpose::Listen if is_part_of_work && session.in_flight().any(|it| it.is_work()) => {
            cx.doubt(Row::HttpGetStreamUnrelated)
        }
        Purpose::Message if is_change && !sent.is_work() => cx.doubt(ON_POST),
        Purpose::Message if is_part_of_work && sent.method() == "subscriptions/listen" => {
            cx.doubt(ON_POST)
        }
        _ => {}
    }
}
