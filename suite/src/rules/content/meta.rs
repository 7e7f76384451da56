//! The keys of `_meta`, and the identifiers of extensions, which follow the same grammar.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::client::TASKS_EXTENSION;
use crate::evidence::shorten;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::rules::inspection::{BadValue, Inspection};
use crate::verdict::Context;

/// Labels that end far more domain names than they name companies or products.
const TOP_LEVEL_DOMAINS: [&str; 8] = ["com", "org", "net", "io", "dev", "ai", "cn", "edu"];

const PROTOCOL: &str = "io.modelcontextprotocol/";
/// The names that the protocol and its official extensions use under that prefix.
const DEFINED_NAMES: [&str; 10] = [
    "serverInfo",
    "subscriptionId",
    "related-task",
    "model-immediate-response",
    "protocolVersion",
    "clientInfo",
    "clientCapabilities",
    "logLevel",
    "tasks",
    "ui",
];

/// Judges the `_meta` of `holder`. One line of code puts a key everywhere, so the server is blamed.
pub fn judge(inspection: Inspection, holder: &Value, cx: &mut Context) {
    let Some(meta) = holder.field("_meta").as_object() else { return };
    let request = inspection.request;
    let inspection = inspection.of_server();
    for (key, value) in meta {
        // The protocol's own keys are not of the server's making.
        let is_defined = key.strip_prefix(PROTOCOL).is_some_and(|it| DEFINED_NAMES.contains(&it));
        if is_defined
            || request.is_some_and(|sent| sent.params().field("_meta").member(key) == Some(value))
        {
            continue;
        }
        if let Some(format) = trace_format(key) {
            let is_valid =
                |text| format.is_match(text) && !(key == "traceparent" && has_zero_id(text));
            let problem = (!value.as_str().is_some_and(is_valid)).then(|| {
                BadValue::new(value, format!("`{key}` is {}", value.brief()), "not in W3C format")
            });
            if problem.is_some() || value != "" {
                inspection.judge(Rule::TraceContextInvalid, problem, cx);
            }
            continue;
        }
        let (prefix, name) = split(key);
        let bad_key = |flaw| bad_key("the `_meta` key", key, value, flaw);
        if let Some(prefix) = prefix {
            let flaw =
                flaw_of_prefix(prefix).or_else(|| trespass(prefix, cx.session.capabilities()));
            inspection.judge(Row::ContentMetaPrefixFormat, flaw.map(bad_key), cx);
            if prefix.contains('.') {
                inspection.judge(Rule::MetaPrefixNotReverseDns, forward_domain(prefix, value), cx);
            }
            if !is_reversed_domain(prefix) {
                cx.doubt(Rule::MetaPrefixNotReverseDns);
            }
        }
        inspection.judge(Row::ContentMetaNameFormat, flaw_of_name(name).map(bad_key), cx);
    }
}

pub fn extensions(inspection: Inspection, capabilities: &Value, cx: &mut Context) {
    for (id, value) in capabilities.entries("extensions") {
        let flaw = match split(id) {
            (Some(prefix), name) => flaw_of_prefix(prefix).or_else(|| flaw_of_name(name)),
            (None, _) => Some(Flaw::Forbidden("has no prefix")),
        };
        let problem = flaw.map(|flaw| bad_key("the extension", id, value, flaw));
        inspection.judge(Rule::ExtensionIdInvalid, problem, cx);
    }
}

/// What is wrong with a key, in words that follow it.
enum Flaw {
    Forbidden(&'static str),
    /// Forbidden, but no host minds it.
    Harmless(&'static str),
    Doubtful(&'static str),
}

/// The text says MUST of the ends of a key's parts, and only lists what may stand between them.
const ODD_CHARACTER: Flaw = Flaw::Doubtful("has a character that such a key may not have");

fn bad_key<'a>(noun: &str, key: &str, value: &'a Value, flaw: Flaw) -> BadValue<'a> {
    let (Flaw::Forbidden(complaint) | Flaw::Harmless(complaint) | Flaw::Doubtful(complaint)) = flaw;
    let message = format!("{noun} `{}` {complaint}", shorten(key, 60));
    BadValue::new(value, message, "the value of that key")
        .mild_if(matches!(flaw, Flaw::Harmless(_)))
        .doubtful_if(matches!(flaw, Flaw::Doubtful(_)))
}

fn split(key: &str) -> (Option<&str>, &str) {
    key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name))
}

fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric()
}

fn flaw_of_prefix(prefix: &str) -> Option<Flaw> {
    let is_label = |label: &str| {
        label.starts_with(|letter: char| letter.is_ascii_alphabetic()) && label.ends_with(is_plain)
    };
    if !prefix.split('.').all(is_label) {
        return Some(Flaw::Forbidden(
            "has a prefix whose labels do not all start with a letter and end with a letter or digit",
        ));
    }
    prefix.contains(|sign| !is_plain(sign) && !".-".contains(sign)).then_some(ODD_CHARACTER)
}

fn flaw_of_name(name: &str) -> Option<Flaw> {
    const ENDS: &str = "does not start and end with an ASCII letter or digit";
    let has_plain_ends = |name: &str| name.starts_with(is_plain) && name.ends_with(is_plain);
    if name.is_empty() || has_plain_ends(name) {
        name.contains(|sign| !is_plain(sign) && !".-_".contains(sign)).then_some(ODD_CHARACTER)
    } else if name.strip_prefix('_').is_some_and(has_plain_ends) {
        // That is how some SDKs mark a key as their own.
        Some(Flaw::Harmless(ENDS))
    } else {
        Some(Flaw::Forbidden(ENDS))
    }
}

/// Official extensions define keys under the reserved prefixes, and we cannot know them all.
fn trespass(prefix: &str, capabilities: &Value) -> Option<Flaw> {
    let is_reserved = |prefix: &str| {
        matches!(prefix.split(['.', '/']).nth(1), Some("modelcontextprotocol" | "mcp"))
    };
    // The tasks extension is the one whose keys we know.
    let mut extensions = capabilities.entries("extensions");
    let may_be_defined = extensions.any(|(id, _)| is_reserved(id) && id != TASKS_EXTENSION);
    (is_reserved(prefix) && !may_be_defined)
        .then_some(Flaw::Doubtful("has a prefix reserved for MCP"))
}

fn forward_domain<'a>(prefix: &str, value: &'a Value) -> Option<BadValue<'a>> {
    let (first, last) = (prefix.split_once('.')?.0, prefix.rsplit_once('.')?.1);
    let may_lead = first.len() == 2 || first == "app" || TOP_LEVEL_DOMAINS.contains(&first);
    (TOP_LEVEL_DOMAINS.contains(&last) && !may_lead).then(|| {
        let message = format!("the prefix `{}/` is a domain in forward order", shorten(prefix, 60));
        BadValue::new(value, message, "the value of that key")
    })
}

fn is_reversed_domain(prefix: &str) -> bool {
    let is_top_level = |label| TOP_LEVEL_DOMAINS.contains(&label);
    prefix.split_once('.').is_some_and(|(first, _)| is_top_level(first))
        && !prefix.rsplit('.').next().is_some_and(is_top_level)
}

/// W3C forbids an id of only zeroes, for the trace and for the parent.
fn has_zero_id(traceparent: &str) -> bool {
    traceparent.split('-').skip(1).take(2).any(|id| id.bytes().all(|digit| digit == b'0'))
}

fn trace_format(key: &str) -> Option<&'static Regex> {
    static FORMATS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let parent = "00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}|\
            (0[1-9a-f]|[1-9a-e][0-9a-f]|f[0-9a-e])-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-.*)?";
        let state = r"[ \t]*([a-z0-9][a-z0-9_*/@-]*=[ -~&&[^,=]]+)?[ \t]*";
        let token = "[!#-'*+.0-9A-Z^-z|~-]+";
        let value = r#"[ \t]*=[ \t]*[!-~&&[^",;\\]]*[ \t]*"#;
        let baggage = format!(r"[ \t]*{token}{value}(;[ \t]*{token}({value}|[ \t]*))*");
        [
            parent.to_owned(),
            format!("{state}(,{state}){{0,31}}"),
            format!("({baggage}(,{baggage})*)?"),
        ]
        .map(|format| Regex::new(&format!("^({format})$")).expect("a valid pattern"))
    });
    let index = ["traceparent", "tracestate", "baggage"].iter().position(|name| *name == key)?;
    Some(&FORMATS[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_the_grammar() {
        let is_valid = |key| {
            let (prefix, name) = split(key);
            prefix.and_then(flaw_of_prefix).or(flaw_of_name(name)).is_none()
        };
        assert!(
            ["", "a", "ui/resourceUri", "com.example-1/a_b.c", "com.example/"]
                .into_iter()
                .all(is_valid)
        );
        assert!(!["_a", "a.", "/a", "1a.b/c", "a..b/c", "a b", "笔记"].into_iter().any(is_valid));
    }

    #[test]
    fn trace_fields_follow_w3c() {
        let ids = format!("{}-{}-01", "a1".repeat(16), "b2".repeat(8));
        for (key, good, bad) in [
            ("traceparent", &*format!("00-{ids}"), &*format!("ff-{ids}")),
            ("traceparent", &format!("01-{ids}-more"), &format!("00-{ids}-more")),
            ("tracestate", "a=1, t@v=x y,", "A=1"),
            ("tracestate", &["a=1"; 32].join(","), &["a=1"; 33].join(",")),
            ("baggage", "user=a%20b;p;q=1 , k=", "user=a b"),
        ] {
            let format = trace_format(key).unwrap();
            assert!(format.is_match(good) && !format.is_match(bad), "{good} {bad}");
        }
    }
}
