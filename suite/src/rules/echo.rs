//! What a server repeats of a request shows whether it read the text right, and whose answer it gave.

use std::collections::HashSet;

use serde_json::Value;

use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::made_up::MadeUp;
use crate::session::{Exchange, Observation, Sent};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

/// How much of a text is compared.
const PLACES_COMPARED: usize = 8;

#[derive(Default)]
pub struct Echo {
    /// The tools, prompts and templates that have repeated their own request's marker.
    echoing: HashSet<Subject>,
}

impl Echo {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        let Observation::Exchange(exchange) = observation else { return };
        if exchange.request.is_legal() && !exchange.reply.lossy {
            self.own_answer(exchange, cx);
            if !exchange.request.message.bytes.is_ascii() {
                intact_text(exchange, cx);
            }
        }
    }

    /// A tool may mention an earlier call, but one that repeats its input never does so instead.
    fn own_answer(&mut self, exchange: &Exchange, cx: &mut Context) {
        let (request, reply) = (&exchange.request, &exchange.reply.bytes);
        let Some(own) = marker(request) else { return };
        if own.is_in(reply) {
            self.echoing.insert(request.subject(cx.session));
            let latest = cx.session.history.back();
            if latest.is_some_and(|it| it.serial > request.serial && marker(it).is_some()) {
                cx.pass(Rule::ReplyMixedUp);
            }
            return;
        }
        if !exchange.succeeded() || !self.echoing.contains(&request.subject(cx.session)) {
            return;
        }
        // An earlier request's input may come from a cache, but hardly that of a later one.
        let later = cx.session.history.iter().rev().take_while(|it| it.serial > request.serial);
        let other = later.filter(|other| marker(other).is_some_and(|its| its.is_in(reply))).last();
        if let Some(other) = other {
            let ids = [request, other].map(|sent| sent.message.value().field("id").brief());
            let message = format!(
                "the reply to request {} repeats the input of request {}, which ran beside it",
                ids[0], ids[1]
            );
            let violation = Violation::of_server(message)
                .showing([request.message.excerpt(), other.message.excerpt()]);
            cx.fail(
                Rule::ReplyMixedUp,
                violation.at(&exchange.reply, "/result", "answers the other request"),
            );
        }
    }
}

fn marker(sent: &Sent) -> Option<&MadeUp> {
    sent.made_up.as_ref().filter(|word| matches!(word, MadeUp::Marker(_)))
}

fn intact_text(exchange: &Exchange, cx: &mut Context) {
    let params = exchange.request.params();
    let outcome = exchange.error().unwrap_or(exchange.result());
    let (mut sent, mut received) = (Vec::new(), Vec::new());
    wide_texts(params.member("arguments").unwrap_or(params.field("name")), &mut sent);
    wide_texts(outcome, &mut received);
    for (sent, received) in sent.iter().flat_map(|sent| received.iter().map(move |r| (sent, r))) {
        // A tool that shows the text both ways is about encodings.
        if received.contains(sent) {
            return cx.pass(Rule::TextCorrupted);
        }
        if let Some((was, became)) =
            replaced(sent, received).or_else(|| read_as_latin(sent, received))
        {
            let violation =
                Violation::of_server(format!("`{was}` in a request came back as `{became}`"));
            let pointer = if exchange.error().is_some() { "/error" } else { "/result" };
            return cx.fail(
                Rule::TextCorrupted,
                violation.in_reply(exchange, pointer, "holds the mangled text"),
            );
        }
    }
}

/// The first few strings that are not ASCII.
fn wide_texts<'v>(value: &'v Value, found: &mut Vec<&'v str>) {
    match value {
        _ if found.len() == PLACES_COMPARED => {}
        Value::String(text) if !text.is_ascii() => found.push(text),
        Value::Array(items) => items.iter().for_each(|item| wide_texts(item, found)),
        Value::Object(members) => members.values().for_each(|member| wide_texts(member, found)),
        _ => {}
    }
}

/// A place where U+FFFD stands between the neighbours of one wide character. A text that was cut
/// short inside a character has no neighbour on the right, and so does not count.
fn replaced(sent: &str, received: &str) -> Option<(String, String)> {
    const LOST: char = char::REPLACEMENT_CHARACTER;
    let at = received.find(LOST).filter(|_| !sent.contains(LOST))?;
    let rest = received[at..].trim_start_matches(LOST);
    let before = &received[received[..at].char_indices().nth_back(1)?.0..at];
    let after = rest.chars().next()?;
    let places = sent.match_indices(before).take(PLACES_COMPARED);
    let lost =
        places.map(|(start, _)| sent[start + before.len()..].chars()).find_map(|mut next| {
            next.next().filter(|lost| !lost.is_ascii() && next.next() == Some(after))
        })?;
    Some((format!("{before}{lost}{after}"), format!("{before}{LOST}{after}")))
}

/// A place where the bytes of a wide character became characters of their own.
fn read_as_latin(sent: &str, received: &str) -> Option<(String, String)> {
    let (at, wide) = sent.char_indices().find(|(_, c)| !c.is_ascii())?;
    let before = &sent[at.checked_sub(2)?..at];
    let mangled = format!("{before}{}", char::from(sent.as_bytes()[at]));
    let start = received.find(&mangled).filter(|_| !sent.contains(&mangled))?;
    let rest: String =
        received[start + mangled.len()..].chars().take(wide.len_utf8() - 1).collect();
    (!rest.is_empty() && rest.chars().all(|c| !c.is_ascii()))
        .then(|| (format!("{before}{wide}"), mangled + &rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mangling_is_told_from_cutting_and_changing_case() {
        let mangles =
            |received| replaced("qzé 鑫", received).or(read_as_latin("qzé 鑫", received)).is_some();
        assert!(mangles("got qz\u{fffd}\u{fffd} 鑫") && mangles("qzÃ© é‘«"));
        assert!(!mangles("qz\u{fffd}") && !mangles("qz\u{fffd}...") && !mangles("QZÉ 鑫"));
        assert!(!mangles("qzé") && !mangles("other \u{fffd} data"));
    }
}
