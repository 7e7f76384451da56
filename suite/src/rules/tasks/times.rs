//! When a task was created and last updated.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::session::Message;
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

/// A date and a time of ISO 8601, in its extended or its basic form.
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u) ^\d{4} -? (0[1-9]|1[0-2]) -? (0[1-9]|[12]\d|3[01]) [Tt\x20]
        ([01]\d|2[0-4]) :? [0-5]\d (:? ([0-5]\d|60) ([.,]\d+)?)?
        (?<zone> [Zz] | [+-] ([01]\d|2[0-3]) (:? [0-5]\d)?)?$";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Judges the task at the pointer `at` of a message.
pub fn judge(state: &Value, message: &Message, at: &str, cx: &mut Context) {
    for key in ["createdAt", "lastUpdatedAt"] {
        let Some(time) = state.text(key) else { continue };
        let violation = || {
            Violation::of_server(format!("a task's `{key}` is {}", state[key].brief())).at(
                message,
                &format!("{at}/{key}"),
                "must be an ISO 8601 time",
            )
        };
        if let Some(found) = TIMESTAMP.captures(time) {
            // The text names ISO 8601, which has no space, and links to RFC 3339, which needs a zone.
            if time.contains(' ') || found.name("zone").is_none() {
                cx.doubt(Row::TasksTimestamps);
            }
            cx.pass(Row::TasksTimestamps);
        } else if cx.session.revision.is_stateless() {
            // The extension names the format only in a comment of its schema.
            cx.fail(Rule::TaskObjectInvalid, violation().breaking_no_row());
        } else {
            cx.check_part(&Subject::Server, Row::TasksTimestamps, false, violation);
        }
    }
}

/// Holds a later state of a task against its first.
pub fn compare(first: &Value, later: &Value, cx: &mut Context) {
    let has_changed = |key| first.field(key) != later.field(key);
    // Within a whole second, a task may well change its status.
    let is_exact = later.text("lastUpdatedAt").is_some_and(|time| time.contains('.'));
    if has_changed("createdAt")
        || (is_exact && has_changed("status") && !has_changed("lastUpdatedAt"))
    {
        cx.doubt(Row::TasksTimestamps);
    }
}
