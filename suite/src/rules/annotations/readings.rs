//! What readers returned before and after a call. Only one that said the same several times on
//! each side is believed, since a result may change by itself.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::failure;
use crate::json::JsonExt;
use crate::report::{Excerpt, Source};
use crate::session::Sent;
use crate::touch::{is_servers_own, loses_text, words_of};

/// How often a request has to show the same, to rule out chance.
pub const REPEATS: usize = 3;

/// The requests of a session that could read or change data, in order.
pub struct Readings<'s> {
    requests: Vec<(&'s Sent, String)>,
    /// For each reading request, its places among them.
    readers: BTreeMap<String, Vec<usize>>,
}

pub struct Difference<'s> {
    before: Reading<'s>,
    after: Reading<'s>,
}

struct Reading<'s> {
    request: &'s Sent,
    text: String,
    /// The same, with spaces in place of what is labelled as the server's own.
    data: String,
    is_failure: bool,
    has_steady_amounts: bool,
}

/// It is the same for requests that ask for the same.
pub fn key(request: &Sent) -> String {
    let [name, uri, arguments] =
        ["name", "uri", "arguments"].map(|key| request.params().field(key));
    format!("{name} {uri} {arguments}")
}

fn reads(request: &Sent) -> bool {
    request.tool.as_ref().map_or(request.method() == "resources/read", |tool| tool.seems_to_read())
}

impl<'s> Readings<'s> {
    pub fn of(history: &'s VecDeque<Rc<Sent>>) -> Self {
        let wanted = history.iter().filter(|sent| sent.tool.is_some() || reads(sent));
        let requests = Vec::from_iter(wanted.map(|sent| (&**sent, key(sent))));
        let mut readers = BTreeMap::<_, Vec<_>>::new();
        for (place, (request, key)) in requests.iter().enumerate() {
            let target = request.params().text("name").or(request.params().text("uri"));
            if reads(request) && !target.is_some_and(is_servers_own) {
                readers.entry(key.clone()).or_default().push(place);
            }
        }
        readers.retain(|_, places| places.len() >= 2 * REPEATS);
        Self { requests, readers }
    }

    fn place_of(&self, call: &Sent) -> usize {
        self.requests.partition_point(|(other, _)| other.serial < call.serial)
    }

    /// Whether the last call that may have written was the same as this, and both worked.
    pub fn repeats_last_write(&self, call: &Sent) -> bool {
        let place = self.place_of(call);
        let last = self.requests[..place]
            .iter()
            .rfind(|(other, key)| !reads(other) || *key == self.requests[place].1);
        last.is_some_and(|(last, key)| {
            *key == self.requests[place].1
                && !call.overlapping
                && last.has_succeeded()
                && call.has_succeeded()
        })
    }

    /// One for each reader that nothing but this call could have made say something else.
    pub fn around(&self, call: &Sent) -> Vec<Difference<'s>> {
        let place = self.place_of(call);
        let compare = |places: &Vec<usize>| {
            let (earlier, later) = places.split_at(places.partition_point(|other| *other < place));
            let (earlier, later) =
                (earlier.last_chunk::<REPEATS>()?, later.first_chunk::<REPEATS>()?);
            let (first, last, next) = (earlier[0], earlier[REPEATS - 1], later[0]);
            let is_shown_harmless =
                |at: usize| self.requests[first..last].iter().any(|it| it.1 == self.requests[at].1);
            let is_alone = (last + 1..=next).all(|at| is_shown_harmless(at) != (at == place))
                && self.requests[first..=next].iter().all(|(request, _)| !request.overlapping);
            is_alone.then(|| {
                Some(Difference { before: self.steady(earlier)?, after: self.steady(later)? })
            })?
        };
        self.readers.values().filter_map(compare).collect()
    }

    fn steady(&self, places: &[usize; REPEATS]) -> Option<Reading<'s>> {
        let [first, others @ ..] = places.map(|place| Reading::of(self.requests[place].0));
        let (first, others) = (first?, others.into_iter().collect::<Option<Vec<_>>>()?);
        let is_steady = others.iter().all(|other| words_of(&other.data) == words_of(&first.data));
        let has_steady_amounts = others.iter().all(|other| other.amounts() == first.amounts());
        is_steady.then_some(Reading { has_steady_amounts, ..first })
    }
}

impl<'s> Reading<'s> {
    fn of(request: &'s Sent) -> Option<Self> {
        let reply = request.reply();
        let result = reply.field("result");
        let blocks = result.list("content").iter().chain(result.list("contents"));
        let mut texts =
            Vec::from_iter(blocks.filter_map(|block| block.text("text").map(str::to_owned)));
        if texts.is_empty() {
            texts.extend(
                result.member("structuredContent").or(reply.member("error")).map(Value::to_string),
            );
        }
        let is_failure = !result.is_object() || !failure::is_success(result, request.params());
        let text = Vec::from_iter(texts.iter().flat_map(|it| it.split_whitespace())).join(" ");
        let data = without_bookkeeping(&text);
        reply.is_object().then_some(Self {
            request,
            text,
            data,
            is_failure,
            has_steady_amounts: true,
        })
    }

    /// Its whole numbers, other than times and what is labelled like a counter.
    fn amounts(&self) -> Vec<&str> {
        static AMOUNT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?-u)(\w*)["': =]+(\d{1,8})(?:[,})\]]|\.?$|\.? (\w*))"#)
                .expect("a valid pattern")
        });
        let is_own = |word: Option<regex::Match>| {
            word.is_some_and(|it| {
                is_servers_own(it.as_str()) || it.as_str().starts_with(char::is_numeric)
            })
        };
        let amounts =
            AMOUNT.captures_iter(&self.data).filter(|it| !is_own(it.get(1)) && !is_own(it.get(3)));
        amounts.filter_map(|it| Some(it.get(2)?.as_str())).collect()
    }
}

fn without_bookkeeping(text: &str) -> String {
    static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"([A-Za-z_]+)["']? ?[:=] ?("[^"]*"|'[^']*'|[0-9A-Za-z_.:+-]*)"#)
            .expect("a valid pattern")
    });
    let blank = |pair: &regex::Captures| {
        if is_servers_own(&pair[1]) { " ".repeat(pair[0].len()) } else { pair[0].to_owned() }
    };
    LABELLED.replace_all(text, blank).into_owned()
}

impl Difference<'_> {
    pub fn reader(&self) -> &Sent {
        self.after.request
    }

    /// The order does not count: a list may put what was used last first.
    pub fn is_in_words(&self, ignored: &[&str]) -> bool {
        let [before, after] = [&self.before, &self.after].map(|reading| {
            let mut words = words_of(&reading.data);
            words.retain(|word| !ignored.contains(word));
            words.sort_unstable();
            words
        });
        before != after
    }

    /// Whether the amounts add up to less than before. A counter only rises.
    pub fn lowers_amounts(&self) -> bool {
        let sum = |it: &Reading| it.amounts().into_iter().flat_map(str::parse::<u64>).sum::<u64>();
        self.is_in_amounts() && sum(&self.after) < sum(&self.before)
    }

    pub fn is_in_amounts(&self) -> bool {
        self.before.has_steady_amounts
            && self.after.has_steady_amounts
            && self.before.amounts() != self.after.amounts()
    }

    pub fn is_now_failing(&self) -> bool {
        !self.before.is_failure && self.after.is_failure
    }

    pub fn loses_text(&self) -> bool {
        loses_text(&self.before.data, &self.after.data)
    }

    /// The request, and its two results where they first differ.
    pub fn excerpts(&self) -> Vec<Excerpt> {
        let by_words = self.is_in_words(&[]);
        let [before, after] = [&self.before, &self.after]
            .map(|it| if by_words { words_of(&it.data) } else { it.amounts() });
        let same = before.iter().zip(&after).take_while(|(one, other)| one == other).count();
        let excerpt = |Reading { text, data, .. }: &Reading, word: Option<&&str>, label| {
            let start = word.map_or(data.len(), |word| word.as_ptr().addr() - data.as_ptr().addr());
            let mark = start..start + word.map_or(0, |word| word.len());
            Excerpt::marked(Source::Received, text.as_bytes(), mark, label)
        };
        vec![
            self.reader().message.excerpt(),
            excerpt(&self.before, before.get(same), "before the call"),
            excerpt(&self.after, after.get(same), "after it"),
        ]
    }
}
