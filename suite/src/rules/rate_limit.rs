//! A server may turn any request away to limit its rate. That says nothing about the request.

use std::sync::LazyLock;

use regex::Regex;

use super::Watcher;
use crate::json::JsonExt;
use crate::session::{Exchange, Observation, Silence};

/// JSON-RPC has no code for it, so servers borrow that of HTTP.
const TOO_MANY_REQUESTS: i128 = 429;

pub fn is_hit(exchange: &Exchange) -> bool {
    static SAYS_SO: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = "(?i-u)rate[ _-]?limit|too many (requests|calls)|throttl|slow down|overloaded\
            |(try again|retry)[ _-](in|after) |quota|(server|service) (is )?busy";
        Regex::new(pattern).expect("a valid pattern")
    });
    let names_a_wait = || {
        let mut data = exchange.reply.value().field("error").entries("data");
        data.any(|(key, _)| key.starts_with("retry") && key.contains("fter"))
    };
    exchange.code() == Some(TOO_MANY_REQUESTS)
        || exchange.complaint().is_some_and(|text| SAYS_SO.is_match(text) || names_a_wait())
}

/// Shows these rules a request that met the limit as one whose answer is not known.
pub fn hidden_from(mut watchers: Vec<Watcher>) -> Watcher {
    Box::new(move |observation, cx| {
        let observation = match observation {
            Observation::Exchange(exchange) if exchange.error().is_some() && is_hit(exchange) => {
                cx.note_gap("The server limited its rate, so some requests showed nothing.");
                &Observation::Unanswered(&exchange.request, Silence::Unknown)
            }
            other => other,
        };
        watchers.iter_mut().for_each(|watch| watch(observation, cx));
    })
}
