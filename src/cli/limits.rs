//! `--limit NAME=VALUE`, which moves one of the limits of a run.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use mcp_conform_suite::limits::Limits;

use super::options::{duration, size};

type Setter = fn(&mut Limits, &str) -> Result<()>;

const SETTERS: [(&str, Setter); 19] = [
    ("message-size", |limits, text| size(text).map(|size| limits.message_size = size)),
    ("values", |limits, text| count(text).map(|count| limits.values = count)),
    ("memory", |limits, text| size(text).map(|size| limits.memory = size)),
    ("list-items", |limits, text| count(text).map(|count| limits.list_items = count)),
    ("list-pages", |limits, text| count(text).map(|count| limits.list_pages = count)),
    ("list-time", |limits, text| duration(text).map(|time| limits.list_time = time)),
    ("lines", |limits, text| count(text).map(|count| limits.lines = count)),
    ("stderr", |limits, text| size(text).map(|size| limits.stderr = size)),
    ("subschemas", |limits, text| count(text).map(|count| limits.subschemas = count)),
    ("tools", |limits, text| count(text).map(|count| limits.tools = count)),
    ("sample", |limits, text| count(text).map(|count| limits.sample = count)),
    ("input-rounds", |limits, text| count(text).map(|count| limits.input_rounds = count)),
    ("relaunches", |limits, text| {
        text.parse().ok().context("write a whole number").map(|count| limits.relaunches = count)
    }),
    ("call-time", |limits, text| duration(text).map(|time| limits.call_time = time)),
    ("redirects", |limits, text| count(text).map(|count| limits.redirects = count)),
    ("rate-wait", |limits, text| duration(text).map(|time| limits.rate_wait = time)),
    ("definitions", |limits, text| size(text).map(|size| limits.definitions = size)),
    ("disk", |limits, text| size(text).map(|size| limits.disk = size)),
    ("processes", |limits, text| count(text).map(|count| limits.processes = count)),
];

/// One use of the option.
#[derive(Clone, Debug)]
pub struct Limit {
    set: Setter,
    value: String,
}

impl std::str::FromStr for Limit {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        let (_, set) =
            SETTERS.into_iter().find(|(known, _)| *known == name).with_context(|| {
                format!(
                    "write NAME=VALUE, with one of {}",
                    SETTERS.map(|(name, _)| name).join(", ")
                )
            })?;
        set(&mut Limits::default(), value)?;
        Ok(Self { set, value: value.to_owned() })
    }
}

/// `limits` with the `chosen` ones, of which the last counts. Those that nobody chose follow
/// the time-out and the size of a message, so that raising one thing is enough.
pub fn resolve(limits: Limits, timeout: Duration, chosen: &[Limit]) -> Result<Limits> {
    let with_chosen = |mut limits: Limits| {
        chosen.iter().try_for_each(|limit| (limit.set)(&mut limits, &limit.value)).map(|()| limits)
    };
    let (usual, limits) = (Limits::default(), with_chosen(limits)?);
    let growth =
        limits.message_size.div_ceil(usual.message_size).max(limits.values.div_ceil(usual.values));
    with_chosen(Limits {
        memory: usual.memory.saturating_mul(growth),
        list_time: 2 * timeout,
        rate_wait: 4 * timeout,
        ..limits
    })
}

fn count(text: &str) -> Result<usize> {
    text.parse().ok().map(NonZeroUsize::get).context("write a whole number above zero")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(chosen: &[&str]) -> Limits {
        let chosen: Vec<Limit> = chosen.iter().map(|text| text.parse().unwrap()).collect();
        resolve(Limits::default(), Duration::from_secs(5), &chosen).unwrap()
    }

    #[test]
    fn limits_follow_each_other_unless_they_are_chosen() {
        assert_eq!(resolved(&["message-size=64MiB"]).memory, 2 * Limits::default().memory);
        assert_eq!(resolved(&["memory=1GiB", "values=9000000"]).memory, 1 << 30);
        assert_eq!(resolved(&[]).list_time, Duration::from_secs(10));
        assert_eq!(resolved(&["lines=1", "lines=2"]).lines, 2);
    }

    #[test]
    fn a_wrong_limit_is_refused() {
        for text in ["", "lines", "lines=0", "lines=1MiB", "memory=-1", "depth=3"] {
            assert!(text.parse::<Limit>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_docs_state_each_limit() {
        let docs = include_str!("../../docs/limits.md");
        for (name, _) in SETTERS {
            assert!(docs.contains(&format!("| `{name}` |")), "{name}");
        }
    }
}
