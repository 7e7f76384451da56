//! How the client that we play answers a server that asks for something.

use iri_string::percent_encode::PercentEncoded;
use iri_string::spec::UriSpec;
use serde_json::{Value, json};

use crate::client::{ELICITATION, META_TASK, Persona, ROOTS, SAMPLING};
use crate::codes::{INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND};
use crate::generate::{Generator, ValueConstraints};
use crate::json::{JsonExt, pointer_where};
use crate::safety::{Effects, looks_like_writer};
use crate::session::Exchange;

impl Persona {
    /// The result, or else the error, with which it answers a request of the server.
    pub fn answer(self, method: &str, params: &Value, scratch: &str) -> Result<Value, Value> {
        let mut result = self.bare_answer(method, params, scratch)?;
        // Each message of a task names it.
        if let Some(task) = params.field("_meta").member(META_TASK) {
            result["_meta"] = json!({META_TASK: task});
        }
        Ok(result)
    }

    fn bare_answer(self, method: &str, params: &Value, scratch: &str) -> Result<Value, Value> {
        let error = |code: i128, message: &str| Err(json!({"code": code, "message": message}));
        match (self, method) {
            (_, "ping") => Ok(json!({})),
            (Self::OffersNothing, _) | (Self::OffersLittle, ROOTS) => {
                error(METHOD_NOT_FOUND, "Method not found")
            }
            (Self::Fails, _) => error(INTERNAL_ERROR, "The client could not do that"),
            (Self::Declines | Self::Cancels, ROOTS) => Ok(json!({"roots": []})),
            (_, ROOTS) => Ok(json!({"roots": [{"uri": file_uri(scratch), "name": "scratch"}]})),
            (Self::OffersLittle, SAMPLING | ELICITATION)
                if params.field("mode") == "url"
                    || params.member("tools").or(params.member("toolChoice")).is_some() =>
            {
                error(INVALID_PARAMS, "The client did not declare that")
            }
            (_, SAMPLING) => match sample(params, scratch) {
                Some(sample) if !matches!(self, Self::Declines | Self::Cancels) => Ok(sample),
                _ => error(-1, "The user declined"),
            },
            (Self::AcceptsLinks, ELICITATION) if params.field("mode") == "url" => {
                Ok(json!({"action": "accept"}))
            }
            (Self::Cancels, ELICITATION) => Ok(json!({"action": "cancel"})),
            (_, ELICITATION) if self == Self::Declines || params.field("mode") == "url" => {
                Ok(json!({"action": "decline"}))
            }
            (_, ELICITATION) => Ok(match self.fill_in(params.field("requestedSchema"), scratch) {
                Some(content) => json!({"action": "accept", "content": content}),
                None => json!({"action": "cancel"}),
            }),
            _ => error(METHOD_NOT_FOUND, "Method not found"),
        }
    }

    /// Invented values for a form. No box is ever ticked.
    fn fill_in(self, schema: &Value, scratch: &str) -> Option<Value> {
        if self == Self::LeavesBlank {
            return Some(json!({}));
        }
        let constraints = ValueConstraints::new(scratch, true);
        let mut content = Generator::new(schema, &constraints).plain().filter(Value::is_object)?;
        for (name, field) in schema.entries("properties") {
            content[name] = match (self, field.text("type")) {
                (Self::Misanswers, Some("boolean")) => json!(0),
                (Self::Misanswers, Some("string")) => json!(987_654_321),
                (Self::Misanswers, _) => json!("mcpconform"),
                (_, Some("boolean")) => json!(false),
                _ => continue,
            };
        }
        if self == Self::Oversteps {
            // With several mistakes, the one that the server notices would hide the others.
            let fields = schema.entries("properties");
            let wrong = fields.filter_map(|(name, field)| Some((name, overstep(field)?)));
            if let Some((name, value)) =
                wrong.min_by_key(|(name, _)| is_choice(&schema["properties"][name]))
            {
                content[name] = value;
            }
        }
        Some(content)
    }

    /// The `inputResponses` for some `inputRequests`, unless it has no result for one of them.
    pub fn answers(self, requests: &Value, scratch: &str) -> Option<Value> {
        let answers = requests.as_object()?.iter().map(|(key, request)| {
            let answer = self.answer(request.text("method")?, request.field("params"), scratch);
            Some((key.clone(), answer.ok()?))
        });
        answers.collect()
    }

    /// The params with which a request is sent again, if its result asks for input that we give.
    pub fn retry(self, exchange: &Exchange, scratch: &str) -> Option<Value> {
        let result = exchange.result();
        if !exchange.asks_for_input() {
            return None;
        }
        let mut params = exchange.request.params().as_object()?.clone();
        params.retain(|key, _| key != "inputResponses" && key != "requestState");
        if let Some(requests) = result.member("inputRequests") {
            params.insert("inputResponses".into(), self.answers(requests, scratch)?);
        }
        params.extend(
            result.member("requestState").map(|state| ("requestState".into(), state.clone())),
        );
        Some(params.into())
    }
}

fn is_choice(field: &Value) -> bool {
    field.member("enum").or(field.member("oneOf")).is_some()
}

/// A value that has the type of a form's field, and breaks one of its limits.
fn overstep(field: &Value) -> Option<Value> {
    let limit = |key| field.field(key).as_i64();
    match field.text("type")? {
        "string" if is_choice(field) => Some("mcpconform".into()),
        "string" => {
            let too_long =
                limit("maxLength").filter(|most| (0..1000).contains(most)).map(|most| most + 1);
            let too_short = limit("minLength").filter(|least| *least > 0).map(|_| 0);
            too_long.or(too_short).map(|length| "x".repeat(length as usize).into())
        }
        "integer" | "number" => {
            let too_high = limit("maximum").and_then(|most| most.checked_add(1));
            too_high.or_else(|| limit("minimum")?.checked_sub(1)).map(Value::from)
        }
        _ => None,
    }
}

/// What a model says, unless it would have to use a tool and none will do.
fn sample(params: &Value, scratch: &str) -> Option<Value> {
    const WORDS: [&str; 4] = ["A", " sample", " answer", "."];
    let (content, reason) = if params.field("toolChoice").field("mode") == "required" {
        (params.list("tools").iter().find_map(|it| tool_uses(it, params, scratch))?, "toolUse")
    } else {
        let most = params.field("maxTokens").as_u64().map_or(usize::MAX, |most| most as usize);
        let text: String = WORDS.into_iter().take(most).collect();
        let reason = if most < WORDS.len() { "maxTokens" } else { "endTurn" };
        (json!({"type": "text", "text": text}), reason)
    };
    Some(
        json!({"role": "assistant", "content": content, "model": "mcp-conform", "stopReason": reason}),
    )
}

/// The server runs the tool, so none is used that may change something. Nor is one used again later in
/// a conversation, which ends a loop. There are two uses at once, as models make them.
fn tool_uses(tool: &Value, params: &Value, scratch: &str) -> Option<Value> {
    let name = tool.text("name")?;
    let id = format!("mcp-conform-{name}");
    let is_barred = looks_like_writer(name)
        || Effects::of(name, tool).may_destroy()
        || tool.field("annotations").field("readOnlyHint") == false
        || pointer_where(params.field("messages"), &|value| *value == *id).is_some();
    let constraints = ValueConstraints::new(scratch, true);
    let input = Generator::new(tool.field("inputSchema"), &constraints).plain()?;
    let with_id = |id: &str| json!({"type": "tool_use", "id": id, "name": name, "input": input});
    (!is_barred).then(|| json!([with_id(&id), with_id(&format!("{id}-again"))]))
}

fn file_uri(path: &str) -> String {
    let path = path.replace('\\', "/");
    format!("file:///{}", PercentEncoded::<_, UriSpec>::from_path(path.trim_start_matches('/')))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sampled(params: Value) -> Result<Value, Value> {
        Persona::Accepts.answer(SAMPLING, &params, "/scratch")
    }

    #[test]
    fn a_tool_is_used_only_where_that_is_required_and_it_changes_nothing() {
        let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
        let (both, required) = ([tool("delete_file"), tool("rate")], json!({"mode": "required"}));
        assert_eq!(sampled(json!({"tools": both})).unwrap()["content"]["type"], "text");
        let used = sampled(json!({"tools": both, "toolChoice": required})).unwrap();
        assert_eq!([&used["content"][1]["name"], &used["stopReason"]], ["rate", "toolUse"]);
        let again = json!({"tools": both, "toolChoice": required, "messages": [used]});
        assert_eq!(sampled(again).unwrap_err()["code"], -1);
    }

    #[test]
    fn an_answer_names_the_task_of_its_question() {
        let meta = json!({META_TASK: {"taskId": "a"}});
        assert_eq!(sampled(json!({"_meta": meta})).unwrap()["_meta"], meta);
    }

    #[test]
    fn only_one_limit_of_a_form_is_overstepped() {
        let properties = json!({
            "size": {"type": "string", "enum": ["small"]},
            "seats": {"type": "integer", "maximum": 4},
        });
        let form =
            json!({"type": "object", "properties": properties, "required": ["size", "seats"]});
        assert_eq!(
            Persona::Oversteps.fill_in(&form, "/scratch"),
            Some(json!({"size": "small", "seats": 5}))
        );
    }

    #[test]
    fn a_sample_keeps_to_its_number_of_tokens() {
        let short = sampled(json!({"maxTokens": 1})).unwrap();
        assert_eq!([&short["content"]["text"], &short["stopReason"]], ["A", "maxTokens"]);
    }
}
