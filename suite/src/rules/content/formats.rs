//! The formats of strings in content. Each test passes over a value that is not a string.

use std::sync::LazyLock;

use iri_string::template::UriTemplateStr;
use iri_string::types::{IriStr, UriStr};
use mediatype::MediaType;
use regex::Regex;
use serde_json::Value;

use crate::json::JsonExt;
use crate::rules::inspection::BadValue;

/// How files of these types start, in base64.
const SIGNATURES: [(&str, &[&str]); 3] = [
    ("iVBORw0KGg", &["image/png", "image/apng"]),
    ("/9j/", &["image/jpeg", "image/jpg", "image/pjpeg"]),
    ("R0lGOD", &["image/gif"]),
];

fn is_not<'a>(value: &'a Value, what: &str, label: &str) -> BadValue<'a> {
    BadValue::new(value, format!("{} is not {what}", value.brief()), label)
}

pub fn uri(value: &Value) -> Option<BadValue<'_>> {
    let text = value.as_str().filter(|text| UriStr::new(text).is_err())?;
    // Letters of other scripts make it an IRI, which most clients take.
    let is_iri = IriStr::new(text).is_ok();
    let label = match text {
        _ if is_iri => "characters outside ASCII must be percent-encoded",
        _ if !text.contains(':') => "has no scheme",
        _ if text.contains(' ') => "a space must be written %20",
        _ => "breaks RFC 3986",
    };
    Some(is_not(value, "a URI", label).mild_if(is_iri))
}

pub fn uri_template(value: &Value) -> Option<BadValue<'_>> {
    let text = value.as_str().filter(|text| UriTemplateStr::new(text).is_err())?;
    let in_ascii = text.replace(|letter: char| !letter.is_ascii(), "x");
    let only_foreign_letters = UriTemplateStr::new(&in_ascii).is_ok();
    // RFC 6570 allows them outside the braces, though the parser does not.
    let mut expressions = text.split(['{', '}']).skip(1).step_by(2);
    if only_foreign_letters && expressions.all(str::is_ascii) {
        return None;
    }
    Some(is_not(value, "a URI template", "breaks RFC 6570").mild_if(only_foreign_letters))
}

pub fn mime_type(value: &Value) -> Option<BadValue<'_>> {
    let malformed = MediaType::parse(value.as_str()?).is_err();
    malformed.then(|| is_not(value, "a MIME type", "must be type/subtype"))
}

/// Whether the stated type is not of the `kind`, `image` or `audio`, or not that of the data.
pub fn contradiction<'a>(stated: &'a Value, kind: &str, data: &Value) -> Option<BadValue<'a>> {
    let (essence, data) = (stated.as_str()?.split(';').next()?.trim(), data.as_str()?);
    let known = SIGNATURES.iter().find(|(start, _)| data.starts_with(start));
    let real = match (known, essence.split_once('/')?.0) {
        (Some((_, types)), _) if !types.iter().any(|t| t.eq_ignore_ascii_case(essence)) => types[0],
        // Some containers of sound are registered under `video` or `application`.
        (_, "video" | "application") if kind == "audio" => return None,
        (_, family) if !family.eq_ignore_ascii_case(kind) => kind,
        _ => return None,
    };
    Some(BadValue::new(
        stated,
        format!("{real} data is said to be {}", stated.brief()),
        "not its type",
    ))
}

/// Whether the stated type is one whose files we know by their start, and the data starts otherwise.
/// Hexadecimal digits, and base64 of base64, look like base64 too.
pub fn lacks_signature(stated: &Value, data: &str) -> bool {
    SIGNATURES
        .iter()
        .any(|(start, types)| types.iter().any(|it| stated == it) && !data.starts_with(start))
}

/// Whether data of this type cannot be text.
pub fn is_binary(stated: &str) -> bool {
    let is_media = ["image/", "audio/", "video/"].iter().any(|family| stated.starts_with(family));
    is_media && !stated.contains("xml") || ["application/pdf", "application/zip"].contains(&stated)
}

pub fn base64(value: &Value) -> Option<BadValue<'_>> {
    let text = value.as_str()?;
    let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/';
    let digits = text.trim_end_matches('=');
    let padded = text.len() % 4 == 0 && text.len() - digits.len() <= 2;
    if padded && digits.bytes().all(is_digit) {
        return None;
    }
    let joined = text.replace(['\r', '\n'], "");
    let digits = joined.trim_end_matches('=');
    let decodable = digits.bytes().all(is_digit) && digits.len() % 4 != 1;
    let label = match text {
        _ if decodable && joined.len() < text.len() => {
            "has line breaks, which strict decoders refuse"
        }
        _ if decodable => "is wrongly padded, which strict decoders refuse",
        _ if text.starts_with("data:") => "must not start with `data:`",
        _ => "cannot be decoded",
    };
    Some(is_not(value, "standard base64", label).mild_if(decodable))
}

pub fn timestamp(value: &Value) -> Option<BadValue<'_>> {
    static ISO_8601: LazyLock<Regex> = LazyLock::new(|| {
        let in_month = r"(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01])";
        let date = format!(r"\d{{4}}-?({in_month}|W[0-5]\d-?[1-7]|[0-3]\d\d)");
        let time = r"([01]\d|2[0-4])(:?[0-5]\d(:?([0-5]\d|60))?)?([.,]\d+)?(Z|[+-]\d\d(:?\d\d)?)?";
        Regex::new(&format!("(?i-u)^{date}(T{time})?$")).expect("a valid pattern")
    });
    let malformed = !ISO_8601.is_match(value.as_str()?);
    malformed.then(|| is_not(value, "an ISO 8601 time", "write it like 2025-01-12T15:00:58Z"))
}

pub fn icon(icon: &Value) -> Option<BadValue<'_>> {
    let scheme = icon.text("src")?.split_once(':').unwrap_or_default().0;
    if !["https", "data"].iter().any(|usable| usable.eq_ignore_ascii_case(scheme)) {
        let problem = is_not(icon.field("src"), "an https or data URI", "clients do not load this");
        return Some(problem.legal_if(scheme.eq_ignore_ascii_case("http")));
    }
    let is_size = |size: &str| {
        let sides = size.split_once(['x', 'X']).map(|(width, height)| [width, height]);
        size.eq_ignore_ascii_case("any")
            || sides.is_some_and(|sides| sides.iter().all(|side| side.parse::<u32>().is_ok()))
    };
    let odd = icon.list("sizes").iter().find(|size| size.as_str().is_some_and(|s| !is_size(s)));
    let odd = odd.map(|size| is_not(size, "an icon size", "must be like \"48x48\", or \"any\""));
    odd.or_else(|| mime_type(icon.field("mimeType")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assert_sorts(test: fn(&Value) -> Option<BadValue>, good: &[&str], bad: &[&str]) {
        for text in good.iter().chain(bad) {
            assert_eq!(test(&json!(text)).is_some(), bad.contains(text), "{text}");
        }
    }

    #[test]
    fn unusual_but_legal_values_pass() {
        assert_sorts(
            uri,
            &["urn:a:b", "file:///a%20b#c", "x+y://[::1]/?q"],
            &["a.txt", "a:b c", "a:%"],
        );
        assert_sorts(
            uri_template,
            &["a://{+p}{?q,r*}", "a://笔记/{id}"],
            &["a://{id", "a://{a-b}", "a://{名}"],
        );
        assert_sorts(
            mime_type,
            &["text/html;profile=mcp-app", "Image/SVG+xml"],
            &["png", "", "a b/c"],
        );
        assert_sorts(
            base64,
            &["", "QQ==", "+/8="],
            &["QQ", "QQ==\n", "-_8=", "Q===", "data:,QQ=="],
        );
        assert_sorts(
            timestamp,
            &[
                "2025-01-12",
                "2025-01-12T15:00:58.5+08:00",
                "20250112T1500Z",
                "2025-W02-7",
                "2025-012",
            ],
            &["2025-13-01", "2025-01-12 15:00:58", "1736694058", "yesterday"],
        );
    }
}
