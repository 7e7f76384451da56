//! What kind of answer the client gave, derived from the messages alone.

use serde_json::Value;

use crate::client::{ELICITATION, ROOTS};
use crate::json::JsonExt;
use crate::schema::Validity;
use crate::session::{Exchange, Legality, Sent, Session};

/// The keys and requests of an `input_required` result, or of a task that waits for input.
pub fn input_requests(exchange: &Exchange) -> impl Iterator<Item = (&String, &Value)> {
    exchange.result().entries("inputRequests")
}

/// How the client took up what it was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retry {
    Proper,
    /// Proper, with answers that nobody asked for.
    Padded,
    NoRoots,
    RootsError,
    Declined,
    Cancelled,
    /// An error in place of a form or a sample.
    Error,
    Incomplete,
    /// Form data that breaks the requested schema.
    WrongData,
    Malformed,
    AlteredState,
}

impl Retry {
    /// A retry, as the answer to `round`. Of several mistakes the gravest counts.
    pub fn of(round: &Exchange, retry: &Sent, session: &Session) -> Self {
        let answers = retry.params().field("inputResponses");
        if retry.params().field("requestState") != round.result().field("requestState") {
            return Self::AlteredState;
        }
        if retry.legality() == Legality::BadParams {
            return Self::Malformed;
        }
        let each = input_requests(round).map(|(key, request)| match answers.member(key) {
            Some(answer) => Self::of_answer(request, Some(answer), session),
            None => Self::Incomplete,
        });
        let given = answers.as_object().map_or(0, |answers| answers.len());
        let least = if given > input_requests(round).count() { Self::Padded } else { Self::Proper };
        each.fold(least, Self::max)
    }

    /// The result for one request of the server, or `None` for an error.
    pub fn of_answer(request: &Value, answer: Option<&Value>, session: &Session) -> Self {
        let method = request.text("method").unwrap_or_default();
        let Some(answer) = answer else {
            return if method == ROOTS { Self::RootsError } else { Self::Error };
        };
        match (method, answer.text("action")) {
            (ROOTS, _) if answer.list("roots").is_empty() => Self::NoRoots,
            (ELICITATION, Some("decline")) => Self::Declined,
            (ELICITATION, Some("cancel")) => Self::Cancelled,
            (ELICITATION, _) if breaks_form(request.field("params"), answer, session) => {
                Self::WrongData
            }
            _ => Self::Proper,
        }
    }
}

fn breaks_form(params: &Value, answer: &Value, session: &Session) -> bool {
    let Some(schema) = params.member("requestedSchema") else { return false };
    let schema = session.config.schemas.compile(schema, session.revision);
    let validity = schema.as_ref().as_ref().map(|schema| schema.check(answer.field("content")));
    matches!(validity, Ok(Validity::Invalid(_)))
}
