//! Whether a tool's result reports a failure, though its `isError` may not say so.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::json::JsonExt;
use crate::names::starts_in_any_case;
use crate::wire::json;

const FAILURE_STARTS: [&str; 14] = [
    "error:",
    "error executing",
    "error occurred",
    "an error occurred",
    "exception:",
    "failed to ",
    "failed:",
    "traceback (most",
    "[error]",
    "❌",
    "错误:",
    "错误：",
    "出错",
    "发生错误",
];
/// What Python, JavaScript, Go, Java and Rust say when code reads what is not there.
const EXCEPTIONS: &[&str] = &[
    "nonetype",
    "keyerror",
    "indexerror",
    "attributeerror",
    "typeerror",
    "traceback (most",
    "out of range",
    "out of bounds",
    "has no attribute",
    "cannot read propert",
    "cannot destructure",
    "nil pointer",
    "nullpointer",
    "panicked",
];
/// How much of a text's first line says what kind of text it is.
const OPENING: usize = 120;

/// The part of a result that is plainly the report of a failure. `params` are the call's.
pub fn stated<'a>(result: &'a Value, params: &Value) -> Option<&'a Value> {
    // A tool may only be repeating what it was given, or be asked for such a text.
    let is_given = |it: &str| it.eq_ignore_ascii_case("error") || reads_as_failure(it);
    report_in(result, params).filter(|_| !texts_of(params).any(is_given))
}

/// The part of a result that may be the report of a failure. That is too little to blame anybody.
pub fn suspected<'a>(result: &'a Value, params: &Value) -> Option<&'a Value> {
    let speaks = |text: &&Value| text.as_str().is_some_and(|it| speaks_of_failure(it, params));
    report_in(result, params)
        .or_else(|| result.member("structuredContent").filter(|data| has_failure_flag(data)))
        .or_else(|| result.list("content").first()?.member("text").filter(speaks))
}

/// Whether a final result shows that the tool did its job. A doubt is enough to say no.
pub fn is_success(result: &Value, params: &Value) -> bool {
    result.field("isError") != true && suspected(result, params).is_none()
}

/// Whether a text passes on an exception that nobody foresaw.
pub fn names_exception(text: &str) -> bool {
    let text = text.to_lowercase();
    EXCEPTIONS.iter().any(|it| text.contains(it))
}

/// A long text is more likely a document that mentions an error than a report of one. But a report
/// may quote the arguments, more than once and with escapes.
fn is_document(text: &str, params: &Value) -> bool {
    const LONGEST_FAILURE: usize = 2_000;
    let quoted = || 4 * params.field("arguments").to_string().len();
    text.len() > LONGEST_FAILURE && text.len() > LONGEST_FAILURE + quoted()
}

fn report_in<'a>(result: &'a Value, params: &Value) -> Option<&'a Value> {
    let is_report = |text: &str| !is_document(text, params) && reads_as_failure(text);
    let text = match result.list("content") {
        [only] => only.member("text").filter(|text| text.as_str().is_some_and(is_report)),
        _ => None,
    };
    text.or(result.member("structuredContent").filter(|data| states_failure(data)))
}

fn texts_of(params: &Value) -> impl Iterator<Item = &str> {
    params.entries("arguments").filter_map(|(_, value)| value.as_str())
}

fn speaks_of_failure(text: &str, params: &Value) -> bool {
    static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
        let words = [
            "error|exception|fail|failed|failure|invalid|illegal|unknown|unsupported|unavailable",
            "cannot|can't|could not|couldn't|unable to|must|requires|is required|missing|timed out",
            "denied|refused|forbidden|unauthori[sz]ed|no such|does not exist|doesn't exist",
            "not (found|allowed|permitted|configured|connected|supported|available|initiali[sz]ed|set)",
            "already exists|out of range|fehler|erreur|errore|erro",
        ];
        let elsewhere = "错误|失败|无法|不存在|エラー|失敗|오류|실패|[Оо]шибка|❌";
        let pattern = format!(r"(?i-u:\b({})\b)|{elsewhere}", words.join("|"));
        Regex::new(&pattern).expect("a valid pattern")
    });
    if is_document(text, params) {
        return false;
    }
    if let Ok(json) = json::parse(text.as_bytes()) {
        return has_failure_flag(&json.value);
    }
    let line = text.trim_start().lines().next().unwrap_or_default();
    let name = params.text("name").unwrap_or_default().to_lowercase();
    FAILURE.find_iter(&line[..line.floor_char_boundary(OPENING)]).any(|word| {
        let is_quoted = |given: &str| {
            let mut quotes = line.match_indices(given).map(|(start, _)| start);
            given.len() > word.len()
                && quotes.any(|start| start <= word.start() && word.end() <= start + given.len())
        };
        // A tool such as `list_failed_builds` has failures for its topic.
        !name.contains(&word.as_str().to_lowercase()) && !texts_of(params).any(is_quoted)
    })
}

fn reads_as_failure(text: &str) -> bool {
    let starts = |start: &&str| starts_in_any_case(text, start);
    let may_state = || text.starts_with('{') && (text.contains("rror") || text.contains("false"));
    // As in 查询失败：…, where the action comes first.
    let failed_action = || {
        text.split([':', '：'])
            .next()
            .is_some_and(|head| head.len() <= 30 && head.ends_with("失败"))
    };
    !text.starts_with('{') && FAILURE_STARTS.iter().any(starts)
        || !text.is_ascii() && failed_action()
        || may_state() && json::parse(text.as_bytes()).is_ok_and(|json| states_failure(&json.value))
}

/// Whether an object is nothing but the report of a failure, and not a record that has one.
fn states_failure(data: &Value) -> bool {
    const OF_A_REPORT: &str =
        "error success ok status object code message msg detail details reason hint request_id";
    let Some(members) = data.as_object() else { return false };
    let others = || members.keys().filter(|key| !OF_A_REPORT.split(' ').any(|known| known == *key));
    has_failure_flag(data) && others().count() <= 1
}

fn has_failure_flag(data: &Value) -> bool {
    let error = data.field("error");
    error.as_str().is_some_and(|text| !text.is_empty())
        || error.as_object().is_some_and(|error| !error.is_empty())
        || error == true
        || data.field("success") == false
        || data.field("status") == "error"
        || data.field("object") == "error"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn data_that_mentions_an_error_is_no_failure() {
        let failures = [
            "Error: no such user",
            r#"{"error": "用户不存在"}"#,
            "查询失败：超时",
            r#"{"success":false}"#,
        ];
        assert!(failures.into_iter().all(reads_as_failure));
        let data = [
            "Errors: 0",
            r#"{"error":null,"id":1}"#,
            r#"{"job":1,"at":2,"error":"disk full"}"#,
            "失败是成功之母",
        ];
        assert!(!data.into_iter().any(reads_as_failure));
    }

    #[test]
    fn a_failure_stays_one_when_it_quotes_a_long_argument() {
        let long = "a".repeat(10_000);
        let result =
            json!({"content": [{"type": "text", "text": format!("Error: no link {long}")}]});
        assert!(!is_success(&result, &json!({"arguments": {"links": [long]}})));
        assert!(is_success(&result, &json!({"arguments": {"file": "build.log"}})));
    }

    #[test]
    fn a_failure_in_plain_text_is_no_success() {
        let succeeds = |text: &str| {
            let params = json!({"name": "list_denied_logins", "arguments": {"query": "invalid dates", "level": "error"}});
            is_success(&json!({"content": [{"type": "text", "text": text}]}), &params)
        };
        for text in [
            "Database error: no such table: sample",
            "The deck could not be opened",
            "Order 7 not found",
            "invalid query: invalid dates",
            "Traceback (most recent call last):",
            r#"{"error": "No deck is open", "slide": 1, "deck": null, "tried": 2}"#,
            "Ошибка: нет доступа",
        ] {
            assert!(!succeeds(text), "{text}");
        }
        for text in [
            "No notes match",
            "3 hits for invalid dates",
            "Denied: 4",
            "Log\nerror: disk full",
            "[]",
        ] {
            assert!(succeeds(text), "{text}");
        }
    }
}
