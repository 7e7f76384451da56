//! Values that the text around them calls a credential, as in `password=…` and `Bearer …`.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::looks;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// The password of each URL.
pub fn passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    static LOGIN: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"://[^/ \n:@"]*:([^$/ \n"][^/ \n"]*)@"#));
    LOGIN.captures_iter(text).filter_map(|login| Some(login.get(1)?.range()))
}

/// Each value that follows the name of a secret or a scheme of authentication, with that name.
pub fn values(text: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    static LABEL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"(?i-u)\b(?:bearer|basic) +|[a-z][\w.-]*[\\"']* *[:=] *[\\"']*(?:token +)?"#)
    });
    let mut end = 0;
    LABEL.find_iter(text).filter_map(move |label| {
        let name = label.as_str().split(['\\', '"', '\'', ' ', ':', '=']).next()?;
        let name = if looks::listed("Bearer Basic", name) { "Authorization" } else { name };
        if label.end() < end || !looks::names_secret(name) {
            return None;
        }
        let is_border = |c: char| c.is_whitespace() || "\\\"'`&;,<>()[]{}…".contains(c);
        end = label.end() + text[label.end()..].split(is_border).next()?.len();
        Some((name, label.end()..end))
    })
}

/// In what the user wrote, each value that its place shows to be a credential, with its label.
pub fn certain(text: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    static OPTION: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"(?-u)(?:^|\s)--?([\w-]+) +["']?(?u:([^-\s"'][^\s"']*))"#));
    // Over HTTP, a user without a password is a token.
    static USER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"https?://([^$/ \n:@"][^/ \n:@"]*):?@"#));
    let options =
        OPTION.captures_iter(text).filter_map(|it| Some((it.get(1)?.as_str(), it.get(2)?.range())));
    let named = values(text)
        .chain(options)
        .filter(|(name, at)| looks::is_password(name, &text[at.clone()]));
    let users = USER.captures_iter(text).filter_map(|login| Some(login.get(1)?.range()));
    passwords(text).chain(users).map(|place| ("password", place)).chain(named)
}

/// Passwords of URLs, and labelled values that nobody would take for a word of the text.
pub fn evident(text: &str) -> impl Iterator<Item = (&str, Range<usize>)> {
    let random = values(text).filter(|(_, place)| looks::is_random(&text[place.clone()]));
    passwords(text).map(|place| ("password", place)).chain(random)
}
