//! The values of `format` that the TypeScript SDK's client asserts, through `ajv-formats`.
//! Where its idea of a format differs from the RFC's, its idea counts here.

use std::sync::LazyLock;

use iri_string::types::{UriReferenceStr, UriStr};
use regex::Regex;
use url::{Host, Url};

type Test = fn(&str) -> bool;

macro_rules! matching {
    ($pattern:expr) => {
        |text| {
            static WHOLE: LazyLock<Regex> = LazyLock::new(|| whole(&$pattern));
            WHOLE.is_match(text)
        }
    };
}

const CLOCK: &str = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?";
const ZONE: &str = r"(?i:z)|[+-]([01]\d|2[0-3])(:?[0-5]\d)?";
const LABEL: &str = "[[:alnum:]]([[:alnum:]-]*[[:alnum:]])?";
const ATOM: &str = "[!#-'*+/-9=?A-Z^-~-]+";

const IS_TIME: Test = matching!(format!("{CLOCK}({ZONE})"));
const IS_LOCAL_TIME: Test = matching!(format!("{CLOCK}({ZONE})?"));

/// Tests that take the place of the validator's own, or that it lacks.
pub const OF_TEXT: [(&str, Test); 14] = [
    ("date", is_date),
    ("time", IS_TIME),
    ("iso-time", IS_LOCAL_TIME),
    ("date-time", |text| is_date_and(IS_TIME, text)),
    ("iso-date-time", |text| is_date_and(IS_LOCAL_TIME, text)),
    ("duration", is_duration),
    ("email", matching!(format!(r"{ATOM}(\.{ATOM})*@{LABEL}(\.{LABEL})+"))),
    ("hostname", matching!(format!(r"{LABEL}(\.{LABEL})*\.?"))),
    ("uuid", matching!("(?i:urn:uuid:)?[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}")),
    ("byte", |text| text.lines().next().is_none() || text.lines().any(is_base64)),
    ("uri", |text| UriStr::new(text).is_ok()),
    ("uri-reference", |text| UriReferenceStr::new(&text.replace('"', "_")).is_ok()),
    ("url", is_public_url),
    ("regex", |text| regress::Regex::new(text).is_ok()),
];
/// The validator's own tests of these are as good.
const BUILT_IN: [&str; 5] =
    ["ipv4", "ipv6", "json-pointer", "relative-json-pointer", "uri-template"];
/// The validator knows these, and the client does not.
pub const IGNORED: [&str; 4] = ["iri", "iri-reference", "idn-email", "idn-hostname"];
/// Formats of whole numbers, each with the first magnitude that is too large.
pub const OF_NUMBERS: [(&str, f64); 2] = [("int32", 2_147_483_648.0), ("int64", f64::INFINITY)];

pub fn is_checked(format: &str) -> bool {
    let (texts, numbers) = (OF_TEXT.map(|(name, _)| name), OF_NUMBERS.map(|(name, _)| name));
    texts.contains(&format) || numbers.contains(&format) || BUILT_IN.contains(&format)
}

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u)^({pattern})$")).expect("a valid pattern")
}

fn is_date(text: &str) -> bool {
    let has_form: Test = matching!(r"\d{4}-\d\d-\d\d");
    let number = |place: std::ops::Range<usize>| text[place].parse::<u32>().unwrap_or_default();
    let is_leap = |year: u32| year.is_multiple_of(if year.is_multiple_of(100) { 400 } else { 4 });
    let days = || match number(5..7) {
        2 => 28 + u32::from(is_leap(number(0..4))),
        4 | 6 | 9 | 11 => 30,
        1..=12 => 31,
        _ => 0,
    };
    has_form(text) && (1..=days()).contains(&number(8..10))
}

fn is_date_and(is_time: Test, text: &str) -> bool {
    let parts =
        text.split_once(|sign: char| sign.eq_ignore_ascii_case(&'t') || sign.is_whitespace());
    parts.is_some_and(|(date, time)| is_date(date) && is_time(time))
}

fn is_duration(text: &str) -> bool {
    let has_form: Test = matching!(r"P(\d+W|(\d+Y)?(\d+M)?(\d+D)?(T(\d+H)?(\d+M)?(\d+S)?)?)");
    has_form(text) && !text.ends_with(['P', 'T'])
}

fn is_base64(line: &str) -> bool {
    let has_form: Test = matching!("[[:alnum:]+/]*={0,2}");
    has_form(line) && line.len().is_multiple_of(4)
}

fn is_public_url(text: &str) -> bool {
    let Ok(url) = Url::parse(text) else { return false };
    let is_public = match url.host() {
        Some(Host::Domain(name)) => name.contains('.'),
        Some(Host::Ipv4(it)) => !(it.is_private() || it.is_loopback() || it.is_link_local()),
        _ => false,
    };
    is_public
        && matches!(url.scheme(), "http" | "https" | "ftp")
        && !text.contains(char::is_whitespace)
}
