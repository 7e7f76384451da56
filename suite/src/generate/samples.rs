//! The strings that values are made from: believable ones and awkward ones.

use std::sync::LazyLock;

use rand::RngExt;

use super::Rng;
use crate::made_up::STEM;
use crate::names::{singular, terms};
use crate::policy::invented::UUID_MIDDLE;

/// The longest string that we make, in characters.
pub(super) const LONGEST: usize = 1 << 17;

/// The ordinary string. A server may put it into a host's name, so nobody would own it.
pub(super) const WORD: &str = "mcpconformqzxv";

/// Legal strings that programs mishandle, the likeliest first. Their words are nonsense, so that as
/// a search they find nothing. Those of one group can be joined, and so tried in one call.
pub(super) fn awkward() -> Vec<Vec<&'static str>> {
    // Longer than a pipe's buffer, so that some read ends inside a character.
    static WIDE: LazyLock<String> = LazyLock::new(|| STEM.to_owned() + &"鑫😀é".repeat(8_000));
    let groups = [
        vec![""],
        vec!["qzé 鑫犇 😀", "QZX İẞǅ"],
        vec![" qzx\tqzy ", "qz\u{2028}x\u{2029}y\u{85}z", "qzx\nqzy\r\nqzw\n"],
        vec!["qz'x \"qzy\" qz\\w", "qz% qz%s {qz} {0}"],
        vec!["0"],
        vec!["qz(x [qzy *+?", "<qz>qzx & qzy</qz>", "qzx/qzy", "qzx,qzy;qzw:qzv|qzu"],
        vec![" "],
        vec![filler(300)],
        vec![WIDE.as_str()],
        vec!["qz\u{0}x\u{1b}y\u{7f}"],
    ];
    let rest = [
        "null",
        "{\"qz\": [1]}",
        "-1",
        filler(5_000),
        "\u{feff}qze\u{301}\u{200d}\u{202e}שלום\u{fffd}\u{ffff}",
        "q",
        "qz#x?y=1&z=%20@w",
        "90210.50",
        "constructor",
        "true",
        "[]",
        "NaN",
        "-qzx",
        "😀",
        "*",
        "qzx.qzy_qzw-qzv.",
        "007",
        filler(70_000),
    ];
    groups.into_iter().chain(rest.map(|text| vec![text])).collect()
}

/// That many plain letters, up to `LONGEST`.
pub(super) fn filler(length: usize) -> &'static str {
    static LETTERS: LazyLock<String> = LazyLock::new(|| STEM.repeat(LONGEST / STEM.len() + 1));
    &LETTERS[..length.min(LONGEST)]
}

/// Values of a format: an ordinary one, then its corners. Empty for a format that we don't know.
pub(super) fn of_format(format: &str) -> &'static [&'static str] {
    match format {
        "date" => &["2025-01-15", "2024-02-29", "1902-12-31", "9999-12-31", "0001-01-01"],
        "date-time" => &[
            "2025-01-15T12:30:00Z",
            "2024-02-29T23:59:59.999999+05:45",
            "1970-01-01T00:00:00Z",
            "1902-12-31T23:59:59-08:00",
            "9999-12-31T23:59:59Z",
            "0001-01-01T00:00:00Z",
        ],
        "time" => &["12:30:00Z", "00:00:00Z", "23:59:59.999+05:45"],
        "duration" => &["PT1S", "PT0S"],
        "uuid" | "uuid4" | "guid" => &[
            "7c0f04a1-5b1e-4c57-9d3a-6e2f8b90c4d1",
            "7C0F04A1-5B1E-4C57-9D3A-6E2F8B90C4D2",
            "ffffffff-ffff-4fff-bfff-ffffffffffff",
        ],
        "email" | "idn-email" => {
            &["sample@example.invalid", "first.o'last+tag@mail.example.invalid", "Q@q.invalid"]
        }
        "hostname" | "idn-hostname" => &["example.invalid", "a-1.b.example.invalid", "Q.invalid"],
        "ipv4" => &["192.0.2.1", "192.0.2.255"],
        "ipv6" => &["2001:db8::1", "2001:db8:0:0:ffff:ffff:ffff:ffff"],
        "uri" | "url" | "iri" | "uri-reference" | "iri-reference" => &[
            "https://example.invalid/sample",
            "http://example.invalid",
            "https://example.invalid:8443/a%20b/%E9%91%AB?x=1&y=#part",
            "https://example.invalid/",
        ],
        "uri-template" => &["https://example.invalid/{sample}"],
        "json-pointer" => &["/sample", "/a~1b/0", ""],
        "relative-json-pointer" => &["0/sample", "1#"],
        "regex" => &["mcpconform", "^mcpconform[0-9]+$"],
        "byte" | "base64" => &["c2FtcGxl", "c2FtcGxlcw==", "AP/+++8=", "", "mcpconformAA"],
        "json" | "json-string" => &["{\"mcpconform\":1}", "{\"mcpconform\":[null,\"é\"]}"],
        _ => &[],
    }
}

/// Another value of a format that has many.
pub(super) fn random_of_format(format: &str, rng: &mut Rng) -> Option<String> {
    let mut up_to = |limit: u32| rng.random_range(1..=limit);
    let mut date = || format!("{}-{:02}-{:02}", 1950 + up_to(100), up_to(12), up_to(28));
    Some(match format {
        "date" => date(),
        "date-time" => format!("{}T{:02}:{:02}:00Z", date(), up_to(23), up_to(59)),
        "uuid" => format!("{:08x}{UUID_MIDDLE}6e2f{:08x}", up_to(u32::MAX), up_to(u32::MAX)),
        "email" => format!("q{}@example.invalid", up_to(9_999)),
        "hostname" => format!("q{}.invalid", up_to(9_999)),
        "ipv4" => format!("192.0.2.{}", up_to(254)),
        "uri" => format!("https://example.invalid/{}", up_to(9_999)),
        _ => return None,
    })
}

/// What a model would put in a property of this name, where any text would be refused.
pub(super) fn believable(name: &str, description: &str) -> &'static [&'static str] {
    let words = terms(name);
    let by_name = match singular(words.last().map_or("", String::as_str)) {
        "timezone" | "tz" | "zone" => &["UTC", "Asia/Kathmandu", "America/New_York"],
        "date" | "day" | "birthday" | "deadline" | "due" => of_format("date"),
        "timestamp" | "datetime" | "since" | "until" => of_format("date-time"),
        "at" if words.len() > 1 => of_format("date-time"),
        "time" if description.contains("ISO") => of_format("date-time"),
        "time" => &["12:30", "00:00", "23:59"],
        "duration" | "delay" | "timeout" | "interval" | "second" => &["1"],
        "uuid" | "guid" => of_format("uuid"),
        "base64" => of_format("base64"),
        "json" => of_format("json"),
        "language" | "lang" | "locale" => &["en", "zh-CN"],
        "country" => &["US", "JP"],
        "currency" => &["USD", "JPY"],
        "city" | "location" => &["London", "São Paulo"],
        "color" | "colour" => &["#336699", "red"],
        "phone" => &["+12025550100"],
        "version" => &["1.0.0", "2.0.0-rc.1"],
        "extension" | "ext" => &[".txt"],
        "encoding" | "charset" => &["utf-8"],
        "delimiter" | "separator" => &[","],
        "expression" | "formula" => &["1 + 2", "1 / 0"],
        "cell" => &["A1"],
        "range" => &["A1:B2"],
        _ => &[][..],
    };
    match by_name {
        [] if description.contains("YYYY-MM-DD") => of_format("date"),
        [] if description.contains("8601") || description.contains("3339") => {
            of_format("date-time")
        }
        [] if description.contains("UUID") => of_format("uuid"),
        _ => by_name,
    }
}

/// The quoted examples of a description such as "A zone, e.g. 'Asia/Tokyo' or 'UTC'".
pub(super) fn quoted_examples(description: &str) -> impl Iterator<Item = &str> {
    let cues = ["e.g.", "xample", "such as", "like ", "ne of", "例如"];
    let start = cues.iter().filter_map(|cue| description.find(cue)).min();
    let rest = start.map_or("", |start| &description[start..]);
    let mut parts: Vec<&str> = rest.split(['\'', '"', '`']).collect();
    parts.pop();
    parts.into_iter().skip(1).step_by(2).filter(|text| (1..=80).contains(&text.len())).take(4)
}
