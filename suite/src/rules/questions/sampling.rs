//! What a sampling request means.

use serde_json::Value;

use super::Question;
use crate::client::SAMPLING;
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::subject::Subject;
use crate::verdict::Context;

impl Question<'_> {
    pub(super) fn judge_sampling(&self, params: &Value, cx: &mut Context) {
        cx.pass(Rule::SamplingRequestInvalid);
        let context = params.field("includeContext");
        cx.check_part(
            &Subject::method(SAMPLING),
            Rule::SamplingContextDeprecated,
            context != "thisServer" && context != "allServers",
            || {
                let message = format!("`includeContext` is {}", context.brief());
                self.violation(message, "/params/includeContext", "deprecated")
            },
        );
        let messages = params.list("messages");
        let uses_tools = |message| {
            ids(message, "tool_use", "id").len() + ids(message, "tool_result", "toolUseId").len()
                > 0
        };
        if !messages.iter().any(uses_tools) {
            return;
        }
        let problem =
            (0..=messages.len()).find_map(|index| Some((index, imbalance(messages, index)?)));
        cx.check_part(
            &Subject::method(SAMPLING),
            Rule::SamplingToolResultsUnbalanced,
            problem.is_none(),
            || {
                let (index, message) = problem.unwrap_or_default();
                let place = format!("/params/messages/{}", index.min(messages.len() - 1));
                self.violation(message.into(), &place, "unbalanced")
            },
        );
    }
}

fn blocks(message: &Value) -> &[Value] {
    let content = message.field("content");
    content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice)
}

/// The sorted ids of a message's blocks of one type.
fn ids<'a>(message: &'a Value, kind: &str, key: &str) -> Vec<&'a str> {
    let of_kind = blocks(message).iter().filter(|block| block.field("type") == kind);
    let mut ids: Vec<_> = of_kind.filter_map(|block| block.text(key)).collect();
    ids.sort_unstable();
    ids
}

/// What is wrong between the message at `index`, which may be past the end, and the one before it.
fn imbalance(messages: &[Value], index: usize) -> Option<&'static str> {
    let before = index.checked_sub(1).map_or(&Value::Null, |before| &messages[before]);
    let message = messages.get(index).unwrap_or(&Value::Null);
    let (uses, results) = (ids(before, "tool_use", "id"), ids(message, "tool_result", "toolUseId"));
    if uses != results {
        Some("the tool uses of one message and the tool results of the next do not match")
    } else if !results.is_empty()
        && (results.len() < blocks(message).len() || message.field("role") != "user")
    {
        Some("tool results are not alone in a message of the user")
    } else {
        None
    }
}
