//! How the client that we play answers a server that asks for something.

use iri_string::percent_encode::PercentEncoded;
use iri_string::spec::UriSpec;
use serde_json::{Value, json};

use crate::client::{ELICITATION, Persona, ROOTS, SAMPLING};
use crate::codes::{INTERNAL_ERROR, METHOD_NOT_FOUND};
use crate::generate::{Generator, ValueConstraints};
use crate::json::JsonExt;
use crate::session::Exchange;

impl Persona {
    /// The result, or else the error, with which it answers a request of the server.
    pub fn answer(self, method: &str, params: &Value, scratch: &str) -> Result<Value, Value> {
        let error = |code: i128, message: &str| Err(json!({"code": code, "message": message}));
        match (self, method) {
            (_, "ping") => Ok(json!({})),
            (Self::OffersNothing, _) | (Self::OffersLittle, ROOTS) => {
                error(METHOD_NOT_FOUND, "Method not found")
            }
            (Self::Fails, _) => error(INTERNAL_ERROR, "The client could not do that"),
            (Self::Declines | Self::Cancels, ROOTS) => Ok(json!({"roots": []})),
            (_, ROOTS) => Ok(json!({"roots": [{"uri": file_uri(scratch), "name": "scratch"}]})),
            (Self::Declines | Self::Cancels, SAMPLING) => error(-1, "The user declined"),
            // Never a tool use, which would have the server run a tool that nobody allowed.
            (_, SAMPLING) => Ok(json!({
                "role": "assistant",
                "content": {"type": "text", "text": "A sample answer."},
                "model": "mcp-conform",
                "stopReason": "endTurn",
            })),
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
        let constraints = ValueConstraints::new(scratch, true);
        let mut content = Generator::new(schema, &constraints).plain().filter(Value::is_object)?;
        for (name, field) in schema.entries("properties") {
            content[name] = match (self, field.text("type")) {
                (Self::Misanswers, Some("boolean")) => json!(0),
                (Self::Misanswers, Some("string")) => match field.field("maxLength").as_u64() {
                    Some(limit @ ..1000) => "x".repeat(limit as usize + 1).into(),
                    _ => json!(987_654_321),
                },
                (Self::Misanswers, _) => json!("mcpconform"),
                (_, Some("boolean")) => json!(false),
                _ => continue,
            };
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

fn file_uri(path: &str) -> String {
    let path = path.replace('\\', "/");
    format!("file:///{}", PercentEncoded::<_, UriSpec>::from_path(path.trim_start_matches('/')))
}
