//! What a sandboxed server is seen to do besides answering, and which of it concerns the user's data.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::names::{singular, words};

/// What a server keeps for itself. A change to it is none to the user's data.
const SERVERS_OWN: &str = "access audit backup bak cache cached call counter heartbeat hit last \
    lock log metric pid request revision stat statistic telemetry temp tmp trace usage version";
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

    /// The same, of a file that existed before.
    pub fn changes_existing_data(&self) -> bool {
        self.kind <= TouchKind::Edited && self.changes_data()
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
    let is_own =
        |word: &String| SERVERS_OWN.split(' ').any(|own| own == word || own == singular(word));
    folders.split('/').any(|folder| OWN_FOLDERS.contains(&folder)) || words(name).iter().any(is_own)
}

/// Without the words that hold a digit: counts, times and ids come and go by themselves.
pub fn words_of(text: &str) -> Vec<&str> {
    let all = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    all.filter(|word| !word.is_empty() && !word.contains(char::is_numeric)).collect()
}

/// Whether something was taken out, or most was replaced. One word for another is an edit.
pub fn loses_words(before: &[&str], after: &[&str]) -> bool {
    let [known, kept] = [before, after].map(|words| HashSet::<&&str>::from_iter(words));
    let lost = known.difference(&kept).count();
    lost > 0 && after.len() < before.len() || 2 * lost > known.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_caches_and_counters_are_the_servers_own() {
        for path in ["server.log", "logs/today.txt", "~/.cache/x/y", "hits.json", "get_stats"] {
            assert!(is_servers_own(path), "{path}");
        }
        for path in ["/tmp/work/notes.db", "catalog.json", "blog/status.md", "/log-viewer/a.txt"] {
            assert!(!is_servers_own(path), "{path}");
        }
    }

    #[test]
    fn only_text_that_is_gone_is_lost() {
        let loses = |before, after| loses_words(&words_of(before), &words_of(after));
        assert!(loses("buy milk, call Ann", "call Ann") && loses("buy milk", "walk the dog"));
        assert!(!loses("buy milk: open", "buy milk: done") && !loses("a b", "a b c"));
        assert!(!loses("seen 41 at 2027-01-05T10:00Z", "seen 42 at 2027-01-06T11:00Z"));
    }
}
