//! Batches, in the one revision that has them.

use crate::ledger::{Row, Rule};
use crate::report::{Excerpt, Severity, Source};
use crate::revision::Feature;
use crate::session::{Exchange, HttpSession, Legality, Observation, Sent, Session, Silence};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

#[derive(Default)]
pub struct Batches {
    /// Whether any request of a batch has had its reply.
    served: bool,
    /// Whether one has had a result. Errors may refuse the batch, member by member.
    has_result: bool,
}

impl Batches {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        let session = cx.session;
        match observation {
            Observation::Exchange(exchange) if exchange.request.legality() == Legality::Batched => {
                self.reply(exchange, cx)
            }
            Observation::Unanswered(request, Silence::Ignored)
                if request.legality() == Legality::Batched =>
            {
                let (rule, message) = if self.served {
                    (Rule::BatchReplyInvalid, "one request of a batch got no reply")
                } else {
                    (Rule::BatchUnsupported, "a batch got no reply")
                };
                cx.fail(
                    rule,
                    Violation::new(Subject::Batch, message).showing(batch_of(request, session)),
                );
            }
            Observation::Stray(stray)
                if stray.line.trim_ascii() == b"[]" && was_sent_a_batch(session) =>
            {
                let violation =
                    Violation::new(Subject::Batch, "a batch was answered with an empty array");
                cx.fail(
                    Rule::BatchReplyInvalid,
                    violation.showing([Excerpt::new(Source::Received, &stray.line)]),
                );
            }
            Observation::Received(message) if message.batched && is_unexpected(session) => {
                let violation = Violation::of_server(
                    "a message came inside an array, and this revision has no batches",
                );
                let violation = violation
                    .also_breaking(Row::LifecycleRespectVersionRecommended)
                    .also_breaking(Row::LifecycleRespectVersion);
                cx.fail(Rule::EnvelopeInvalid, violation.showing([message.excerpt()]));
            }
            Observation::Unanswered(request, _) if request.legality() == Legality::Batched => {
                cx.doubt(Rule::BatchReplyInvalid)
            }
            _ => {}
        }
    }

    fn reply(&mut self, exchange: &Exchange, cx: &mut Context) {
        let (session, reply) = (cx.session, &exchange.reply);
        let violation = |message: String| {
            Violation::new(Subject::Batch, message)
                .showing(batch_of(&exchange.request, session))
                .showing([reply.excerpt()])
        };
        let is_refused = exchange.error().is_some() && exchange.request.is_ping();
        if reply.id().is_none() || is_refused && !reply.batched {
            let message = format!("a batch got {}", exchange.reaction());
            return cx.fail(Rule::BatchUnsupported, violation(message));
        }
        self.served = true;
        // In an event stream, the replies may come one by one.
        if !reply.batched && !session.http.as_ref().is_some_and(HttpSession::is_streaming) {
            let message = "the replies to a batch did not come as an array".to_owned();
            cx.fail(Rule::BatchReplyInvalid, violation(message).breaking_no_row());
        }
        self.has_result |= exchange.error().is_none();
        if is_refused {
            cx.doubt(Rule::BatchUnsupported);
        } else if self.has_result {
            cx.pass(Rule::BatchUnsupported);
            if !session.in_flight().any(|sent| sent.legality() == Legality::Batched) {
                cx.pass(Rule::BatchReplyInvalid);
            }
        }
    }
}

/// Whether a batch from the server would be out of place.
fn is_unexpected(session: &Session) -> bool {
    session.is_open() && !session.revision.has(Feature::Batches) && !was_sent_a_batch(session)
}

fn was_sent_a_batch(session: &Session) -> bool {
    session.history.iter().any(|sent| sent.message.value().is_array())
}

fn batch_of(member: &Sent, session: &Session) -> Option<Excerpt> {
    let line = session.history.iter().rfind(|line| line.serial < member.serial)?;
    Some(line.message.excerpt())
}

/// The next revision dropped batches, so a server that speaks it is rarely sent one.
pub fn compare(all: &[&Session], cx: &mut Context) {
    if all.iter().any(|other| other.is_open() && other.revision > cx.session.revision) {
        cx.revise(Rule::BatchUnsupported, |violation| {
            let why =
                "A warning only: the server also speaks later revisions, which have no batches.";
            (violation.at_most, violation.notes) = (Some(Severity::Warning), vec![why.to_owned()]);
        });
    }
}
