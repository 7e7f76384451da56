//! The values that we invent so that they match nothing that exists. Each is known by its looks.

use crate::made_up::STEM;

/// Numbers this far from zero are no index, and unlikely to be the id of anything.
pub const UNUSED_ID: i128 = 987_654_321;
/// The middle of each UUID of ours.
pub const UUID_MIDDLE: &str = "-5b1e-4c57-9d3a-";
/// A year on which nothing is recorded, and which a 32-bit clock still holds.
pub const EMPTY_YEAR: &str = "1902-";

pub fn is_unmatchable_number(number: f64) -> bool {
    number.abs() >= UNUSED_ID as f64
}

/// A larger one may wrap round to a real id in a smaller type, and a negative one mean "no limit".
pub fn is_unused_id(number: f64) -> bool {
    number.fract() == 0.0 && (UNUSED_ID as f64..1e9).contains(&number)
}

/// With `is_strict`, it must also stay one word to a pattern, a list or a shell, and be no bound.
pub fn is_unmatchable_text(text: &str, scratch: &str, is_strict: bool) -> bool {
    let in_scratch = within(scratch, text);
    let own = in_scratch.unwrap_or(text);
    let is_plain = |letter: char| letter.is_alphanumeric() || "-_.@:/\\".contains(letter);
    if own.split(['/', '\\']).any(|part| part.trim() == "..")
        || own.contains('|')
        || is_strict && !own.chars().all(is_plain)
    {
        return false;
    }
    let is_rooted = text.trim_start().starts_with(['/', '\\', '~', '$', '%', '.'])
        || text.starts_with("file:")
        || matches!(text.as_bytes(), [_, b':', b'/' | b'\\', ..]);
    in_scratch.is_some()
        || text.contains(STEM) && !is_rooted && !names_real_host(text)
        || text.len() == 36 && text.to_ascii_lowercase().contains(UUID_MIDDLE)
        || !is_strict && text.starts_with(EMPTY_YEAR)
        || is_nowhere(text) && !text.contains(char::is_whitespace)
}

/// The rest of a path that lies in `folder`.
pub fn within<'p>(folder: &str, path: &'p str) -> Option<&'p str> {
    let rest = path.strip_prefix(folder).filter(|_| !folder.is_empty());
    rest.filter(|rest| rest.is_empty() || rest.starts_with(['/', '\\']))
}

/// Whether an address is under `.invalid` or in a range set aside for documentation.
pub fn is_nowhere(address: &str) -> bool {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let name = host.split(':').next().unwrap_or(host);
    let is_for_examples =
        name.strip_prefix("192.0.2.").is_some_and(|end| end.parse::<u8>().is_ok());
    name.ends_with(".invalid") || is_for_examples || host.starts_with("2001:db8:")
}

/// A server's own scheme, as in `notes://readme`, leads to no host.
pub fn names_real_host(text: &str) -> bool {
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
