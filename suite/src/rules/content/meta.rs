//! The keys of `_meta`, and the identifiers of extensions, which follow the same grammar.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::client::META_SERVER;
use crate::evidence::shorten;
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::rules::inspection::{BadValue, Inspection};
use crate::verdict::Context;

/// Labels that end far more domain names than they name companies or products.
const TOP_LEVEL_DOMAINS: [&str; 8] = ["com", "org", "net", "io", "dev", "ai", "cn", "edu"];

/// The names that the protocol and its official extensions use under `io.modelcontextprotocol/`.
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
    let is_echo =
        |key: &str| inspection.request.is_some_and(|sent| !sent.message.meta(key).is_null());
    let inspection = inspection.of_server();
    for (key, value) in meta {
        if key == META_SERVER && !is_echo(key) {
            // It stands in every stateless result, so its spelling is not examined each time.
            cx.pass(Rule::MetaKeyInvalid);
            cx.pass(Rule::MetaPrefixNotReverseDns);
        } else if let Some(format) = trace_format(key) {
            let problem = (!value.as_str().is_some_and(|text| format.is_match(text))).then(|| {
                BadValue::new(value, format!("`{key}` is {}", value.brief()), "not in W3C format")
            });
            inspection.judge(Rule::TraceContextInvalid, problem, cx);
        } else if !is_echo(key) {
            let problem = key_problem("the `_meta` key", key, value);
            let problem = problem.or_else(|| trespass(key, value, cx.session.capabilities()));
            inspection.judge(Rule::MetaKeyInvalid, problem, cx);
            if let Some((prefix, _)) = key.split_once('/') {
                inspection.judge(Rule::MetaPrefixNotReverseDns, forward_domain(prefix, value), cx);
            }
        }
    }
}

pub fn extensions(inspection: Inspection, capabilities: &Value, cx: &mut Context) {
    for (id, value) in capabilities.entries("extensions") {
        let unprefixed = (!id.contains('/')).then(|| {
            let message = format!("the extension `{}` has no prefix", shorten(id, 60));
            BadValue::new(value, message, "declared under that name")
        });
        let problem = unprefixed.or_else(|| key_problem("the extension", id, value));
        inspection.judge(Rule::ExtensionIdInvalid, problem, cx);
    }
}

fn key_problem<'a>(noun: &str, key: &str, value: &'a Value) -> Option<BadValue<'a>> {
    let plain = |letter: char| letter.is_ascii_alphanumeric();
    let is_label = |label: &str| {
        label.starts_with(|letter: char| letter.is_ascii_alphabetic()) && label.ends_with(plain)
    };
    let (prefix, name) = key.split_once('/').map_or((None, key), |(p, name)| (Some(p), name));
    let only = |text: &str, signs: &str| text.chars().all(|c| plain(c) || signs.contains(c));
    // The text says MUST of the ends, and only lists what may stand between them.
    let (complaint, mild) = if prefix.is_some_and(|prefix| !prefix.split('.').all(is_label)) {
        (
            "has a prefix whose labels do not all start with a letter and end with a letter or digit",
            false,
        )
    } else if !(name.is_empty() || name.starts_with(plain) && name.ends_with(plain)) {
        // A leading underscore is how some SDKs mark a key as their own, and no host minds it.
        let is_private = name
            .strip_prefix('_')
            .is_some_and(|rest| rest.starts_with(plain) && rest.ends_with(plain));
        ("does not start and end with an ASCII letter or digit", is_private)
    } else if !only(prefix.unwrap_or_default(), ".-") || !only(name, ".-_") {
        ("has a character that such a key may not have", true)
    } else {
        return None;
    };
    let message = format!("{noun} `{}` {complaint}", shorten(key, 60));
    Some(BadValue::new(value, message, "the value of that key").mild_if(mild))
}

/// A key under the protocol's own prefix that neither it nor a declared extension defines.
fn trespass<'a>(key: &str, value: &'a Value, capabilities: &Value) -> Option<BadValue<'a>> {
    let (prefix, name) = key.split_once('/')?;
    let is_reserved = matches!(prefix.split('.').nth(1), Some("modelcontextprotocol" | "mcp"));
    let mut extensions = capabilities.entries("extensions");
    let mut is_defined =
        || DEFINED_NAMES.contains(&name) || extensions.any(|(id, _)| key.starts_with(id));
    (is_reserved && !is_defined()).then(|| {
        let message =
            format!("the `_meta` key `{}` has a prefix reserved for MCP", shorten(key, 60));
        // An extension that we do not know may define it.
        BadValue::new(value, message, "the value of that key").mild_if(true)
    })
}

fn forward_domain<'a>(prefix: &str, value: &'a Value) -> Option<BadValue<'a>> {
    let (first, last) = (prefix.split_once('.')?.0, prefix.rsplit_once('.')?.1);
    let may_lead = first.len() == 2 || first == "app" || TOP_LEVEL_DOMAINS.contains(&first);
    (TOP_LEVEL_DOMAINS.contains(&last) && !may_lead).then(|| {
        let message = format!("the prefix `{}/` is a domain in forward order", shorten(prefix, 60));
        BadValue::new(value, message, "the value of that key")
    })
}

fn trace_format(key: &str) -> Option<&'static Regex> {
    static FORMATS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let parent = "00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}|\
            (0[1-9a-f]|[1-9a-e][0-9a-f]|f[0-9a-e])-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-.*)?";
        let state = r"[ \t]*([a-z0-9][a-z0-9_*/@-]*=[ -~&&[^,=]]+)?[ \t]*";
        let token = "[!#-'*+.0-9A-Z^-z|~-]+";
        let value = r#"[ \t]*=[ \t]*[!-~&&[^",;\\]]*[ \t]*"#;
        let baggage = format!(r"[ \t]*{token}{value}(;[ \t]*{token}({value}|[ \t]*))*");
        [parent.to_owned(), format!("{state}(,{state})*"), format!("({baggage}(,{baggage})*)?")]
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
        let is_valid = |key| key_problem("", key, &Value::Null).is_none();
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
            ("baggage", "user=a%20b;p;q=1 , k=", "user=a b"),
        ] {
            let format = trace_format(key).unwrap();
            assert!(format.is_match(good) && !format.is_match(bad), "{good} {bad}");
        }
    }
}
