//! What a sandboxed server is seen to do besides answering, and which of it concerns the user's data.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::made_up::STEM;
use crate::names::{singular, words};

/// What a server keeps for itself. A change to it is none to the user's data.
const SERVERS_OWN: &str = "audit backup bak cache cached counter heartbeat history hit last lck lock log \
    metric pid recent rev revision stat statistic telemetry tmp token trace usage version";
/// These say so only at the end of a longer name: `search_index`, but not `index` or `call_notes`.
const OWN_ENDINGS: &str = "access at call count index request temp";
const OWN_FOLDERS: [&str; 7] = ["log", "logs", ".logs", "cache", "caches", ".cache", ".npm"];

/// A file that changed, or an attempt to reach the outside, which the sandbox refused.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Touch {
    pub kind: TouchKind,
    /// A path, from the server's folder if it lies there, or else a host, an address or a socket.
    pub target: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TouchKind {
    // These four are said only of what existed before the launch.
    Removed,
    /// Some of its text is gone, and is in no other file that changed with it.
    Overwrote,
    Moved,
    Edited,
    Created,
    /// A file that the launch had made was changed or removed.
    Changed,
    /// A host on the network.
    Contacted,
    /// A port or socket on the same machine.
    Connected,
}

impl Touch {
    pub fn is_refusal(&self) -> bool {
        self.kind >= TouchKind::Contacted
    }

    /// Whether it changed a file that may hold the user's data.
    pub fn changes_data(&self) -> bool {
        !self.is_refusal() && !is_servers_own(&self.target)
    }

    pub fn loses_data(&self) -> bool {
        self.kind <= TouchKind::Overwrote && self.changes_data()
    }
}

impl std::fmt::Display for Touch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.kind.serialize(&mut *f)?;
        let joint = if self.kind == TouchKind::Connected { " to" } else { "" };
        write!(f, "{joint} {}", self.target)
    }
}

/// Whether a file, a tool or a label is named like a log, a cache or a counter.
pub fn is_servers_own(path: &str) -> bool {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    let is_among =
        |word: &String, list: &str| list.split(' ').any(|own| own == word || own == singular(word));
    let stem = words(name.trim_start_matches('.').split('.').next().unwrap_or_default());
    folders.split('/').any(|folder| OWN_FOLDERS.contains(&folder))
        || words(name).iter().any(|word| is_among(word, SERVERS_OWN))
        || matches!(&stem[..], [_, .., last] if is_among(last, OWN_ENDINGS))
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|it| !it.is_empty())
}

/// Without the words that hold a digit, unless they are ours: counts, times and ids come and go by themselves.
pub fn words_of(text: &str) -> Vec<&str> {
    tokens(text).filter(|word| !word.contains(char::is_numeric) || word.contains(STEM)).collect()
}

/// Whether something was taken out, or most was replaced. One word for another is an edit.
pub fn loses_text(before: &str, after: &str) -> bool {
    let is_halved = 2 * tokens(after).count() < tokens(before).count();
    let (before, after) = (words_of(before), words_of(after));
    let [known, kept] = [&before, &after].map(HashSet::<&&str>::from_iter);
    let lost = known.difference(&kept).count();
    is_halved || lost > 0 && after.len() < before.len() || 2 * lost > known.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_caches_and_counters_are_the_servers_own() {
        for path in [
            "server.log",
            "logs/today.txt",
            "~/.cache/x/y",
            "hits.json",
            "get_stats",
            ".search_index.json",
            "viewed_at",
        ] {
            assert!(is_servers_own(path), "{path}");
        }
        for path in [
            "/tmp/work/notes.db",
            "catalog.json",
            "blog/status.md",
            "/log-viewer/a.txt",
            "requests.json",
            "call_notes.json",
            "index.html",
        ] {
            assert!(!is_servers_own(path), "{path}");
        }
    }

    #[test]
    fn only_text_that_is_gone_is_lost() {
        let loses = loses_text;
        assert!(loses("day,sum\n1,20\n2,35\n", "day,sum\n"));
        assert!(loses("buy milk, call Ann", "call Ann") && loses("buy milk", "walk the dog"));
        assert!(!loses("buy milk: open", "buy milk: done") && !loses("a b", "a b c"));
        assert!(!loses("seen 41 at 2027-01-05T10:00Z", "seen 42 at 2027-01-06T11:00Z"));
    }
}
