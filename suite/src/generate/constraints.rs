//! What keeps generated values away from the user's data and from other hosts.

use super::role::Role;
use crate::limits::Limits;
use crate::safety::{looks_like_reader, looks_like_remover};

/// Marks what we invent for a tool that writes, so that it matches nothing of the user's.
pub(super) const STEM: &str = "mcpconform";
/// Whole numbers from here up are unlikely to be the id of anything.
pub(super) const UNUSED_ID: i128 = 987_654_321;

/// Where generated values may point.
#[derive(Clone, Debug)]
pub struct ValueConstraints {
    /// A folder of ours that holds one small text file, `sample.txt`.
    pub scratch: String,
    /// The tool is not marked read-only.
    pub writes: bool,
    pub limits: Limits,
    blanks: Blanks,
}

/// Where a tool that is not marked read-only may still get an empty or blank string.
#[derive(Clone, Copy, Debug)]
enum Blanks {
    Nowhere,
    InContent,
    OutsidePaths,
}

impl ValueConstraints {
    pub fn new(scratch: impl Into<String>, writes: bool) -> Self {
        Self { scratch: scratch.into(), writes, limits: Limits::default(), blanks: Blanks::Nowhere }
    }

    /// An empty string finds many bugs, but to a tool that changes things it may mean "all".
    pub(super) fn for_tool(&self, name: &str) -> Self {
        let blanks = match name {
            _ if looks_like_reader(name) => Blanks::OutsidePaths,
            _ if looks_like_remover(name) => Blanks::Nowhere,
            _ => Blanks::InContent,
        };
        Self { blanks, ..self.clone() }
    }

    /// Whether `text` may be sent in a property with this role.
    pub(super) fn allows(&self, role: Role, text: &str) -> bool {
        if names_real_host(text) || role.is_address() && !is_nowhere(text) {
            return false;
        }
        if !self.writes {
            return true;
        }
        if text.split(['/', '\\']).any(|part| part.trim() == "..") {
            return false;
        }
        if role.is_path() || self.holds(text) {
            return self.holds(text);
        }
        let text = text.trim();
        if text.is_empty() {
            return match self.blanks {
                Blanks::Nowhere => false,
                Blanks::InContent => role == Role::Content,
                Blanks::OutsidePaths => true,
            };
        }
        let from_root = text.starts_with(['/', '\\', '~', '$', '%'])
            || text.starts_with("./")
            || text.starts_with("file:")
            || matches!(text.as_bytes(), [_, b':', b'/' | b'\\', ..]);
        let blank = text.chars().all(|c| "./\\*%?_+^ ".contains(c));
        let broad =
            role == Role::Filter && text.contains(['*', '%', '?', '|', '<', '>', '&', ';', '$']);
        !(from_root || blank || broad)
    }

    /// Whether a schema's default or example may be sent: those tend to name real things.
    pub(super) fn allows_hint(&self, role: Role, text: &str) -> bool {
        let like_a_file = text.contains(['/', '\\', '*'])
            || text.rsplit_once('.').is_some_and(|(stem, extension)| {
                !stem.is_empty() && extension.starts_with(char::is_alphabetic)
            });
        self.allows(role, text) && !(self.writes && (role.selects() || like_a_file))
    }

    pub(super) fn holds(&self, path: &str) -> bool {
        path.strip_prefix(&self.scratch)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '\\']))
    }

    pub(super) fn path(&self, name: &str) -> String {
        format!("{}{}{name}", self.scratch, std::path::MAIN_SEPARATOR)
    }
}

/// Whether an address is under `.invalid` or in a range set aside for documentation.
pub(super) fn is_nowhere(address: &str) -> bool {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let name = host.split(':').next().unwrap_or(host);
    let is_for_examples =
        name.strip_prefix("192.0.2.").is_some_and(|end| end.parse::<u8>().is_ok());
    name.ends_with(".invalid") || is_for_examples || host.starts_with("2001:db8:")
}

/// A server's own scheme, as in `notes://readme`, leads to no host.
pub(super) fn names_real_host(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, rest)| {
        let host = rest.split('/').next().unwrap_or(rest);
        let networked = ["http", "https", "ws", "wss", "ftp", "ssh"].contains(&scheme)
            || host.contains(['.', ':', '@'])
            || host == "localhost";
        networked && !is_nowhere(text)
    })
}

#[cfg(test)]
mod tests {
    use super::is_nowhere;

    #[test]
    fn a_name_that_starts_like_an_example_address_is_a_real_host() {
        assert!(is_nowhere("http://192.0.2.7:80/") && !is_nowhere("http://192.0.2.example.com/"));
    }
}
