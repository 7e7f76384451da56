//! What a sampling request means.

use serde_json::Value;

use super::Question;
use crate::json::JsonExt;
use crate::ledger::Row;
use crate::schema::Validity;
use crate::verdict::Context;

impl Question<'_> {
    pub(super) fn judge_sampling(&self, params: &Value, cx: &mut Context) {
        self.pass(Row::SamplingRequestFields, cx);
        if !params.list("messages").is_empty() {
            self.pass(Row::SamplingMessageFields, cx);
        }
        self.judge_context(params.field("includeContext"), cx);
        self.judge_tool_results(params.list("messages"), cx);
        self.judge_structured_results(params, cx);
    }

    fn judge_context(&self, context: &Value, cx: &mut Context) {
        let is_declared = self.offered.field("sampling").member("context").is_some();
        let (avoid, needs) =
            (Row::SamplingAvoidIncludeContext, Row::SamplingContextNeedsCapability);
        if context != "thisServer" && context != "allServers" {
            // A server may be leaving it out only because the client lacks the capability.
            return self.pass(if is_declared { avoid } else { needs }, cx);
        }
        for row in [avoid].into_iter().chain((!is_declared).then_some(needs)) {
            self.check(row, false, cx, || {
                let message = format!("`includeContext` is {}", context.brief());
                self.violation(message, "/params/includeContext", "deprecated")
            });
        }
    }

    fn judge_structured_results(&self, params: &Value, cx: &mut Context) {
        for (index, pair) in params.list("messages").windows(2).enumerate() {
            for result in blocks(&pair[1]).iter().filter(|it| it.field("isError") != true) {
                let Some(content) = result.member("structuredContent") else { continue };
                let Some(schema) = output_schema(result, &pair[0], params) else { continue };
                let schema = cx.session.config.schemas.compile(schema, cx.session.revision);
                let row = Row::SamplingStructuredResultFits;
                match schema.as_ref().as_ref().map(|schema| schema.check(content)) {
                    Ok(Validity::Valid) => cx.pass(row),
                    Ok(Validity::Invalid(mismatch)) => self.check(row, false, cx, || {
                        let message = format!("in the result of a tool use, {}", mismatch.message);
                        let place = format!("/params/messages/{}", index + 1);
                        self.violation(message, &place, "breaks the tool's `outputSchema`")
                    }),
                    _ => {}
                }
            }
        }
    }

    fn judge_tool_results(&self, messages: &[Value], cx: &mut Context) {
        let mut uses = Vec::new();
        for (index, message) in messages.iter().chain([&Value::Null]).enumerate() {
            let violation = |what: &str| {
                let place = format!("/params/messages/{}", index.min(messages.len() - 1));
                self.violation(what.into(), &place, "unbalanced")
            };
            let results = ids(message, "tool_result", "toolUseId");
            let holds = uses == results && message.field("role") == "user";
            if holds && uses.len() == 1 {
                // The usual mistake is to answer only the first of several.
                cx.pass_no_row(Row::SamplingEveryUseAnswered);
            } else if !uses.is_empty() || !results.is_empty() {
                self.check(Row::SamplingEveryUseAnswered, holds, cx, || {
                    violation("the tool uses of one message and the tool results of the next do not match")
                });
            }
            if !results.is_empty() {
                let holds = blocks(message).iter().all(|it| it.field("type") == "tool_result");
                self.check(Row::SamplingResultsAlone, holds, cx, || {
                    violation("tool results are not alone in a message of the user")
                });
            }
            uses = ids(message, "tool_use", "id");
        }
    }
}

/// That of the tool whose use, in the message `before`, brought the result.
fn output_schema<'a>(result: &Value, before: &Value, params: &'a Value) -> Option<&'a Value> {
    let id = result.member("toolUseId")?;
    let name = blocks(before).iter().find(|block| block.field("id") == id)?.field("name");
    params.list("tools").iter().find(|tool| tool.field("name") == name)?.member("outputSchema")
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
