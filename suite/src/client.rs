//! The client that we play: what it declares, and how it answers a server that asks for something.

use std::time::Duration;

use iri_string::percent_encode::PercentEncoded;
use iri_string::spec::UriSpec;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::codes::{INTERNAL_ERROR, METHOD_NOT_FOUND};
use crate::generate::{Generator, ValueConstraints};
use crate::json::JsonExt;
use crate::revision::{Feature, Revision};
use crate::session::Exchange;

pub const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const META_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const META_CLIENT: &str = "io.modelcontextprotocol/clientInfo";
pub const META_SERVER: &str = "io.modelcontextprotocol/serverInfo";
pub const META_LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const META_SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
pub const META_TASK: &str = "io.modelcontextprotocol/related-task";
pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// From the least severe to the most.
pub const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// How long a notification that is due may lag behind the server's replies.
pub const SERVER_LAG: Duration = Duration::from_secs(2);
/// What a server may ask of a client.
pub const SAMPLING: &str = "sampling/createMessage";
pub const ELICITATION: &str = "elicitation/create";
pub const ROOTS: &str = "roots/list";
pub const QUESTIONS: [&str; 3] = [SAMPLING, ELICITATION, ROOTS];

/// Our own pings take their ids from here, so that their number does not shift the others.
pub const FIRST_PING_ID: u64 = 1_000_000_000;

/// A protocol version of the right form that no server can have.
pub const UNKNOWN_VERSION: &str = "1999-01-01";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Persona {
    /// Offers sampling, elicitation and roots, and grants what is asked.
    #[default]
    Accepts,
    /// Offers the same, refuses, and has no roots.
    Declines,
    /// Offers the same, and dismisses every form.
    Cancels,
    /// Offers the same, and answers each request with an error.
    Fails,
    /// Like `Accepts`, and also agrees to open a URL, which it never does.
    AcceptsLinks,
    /// Offers the same, and fills in forms with values that break their schema.
    Misanswers,
    /// Offers only forms and sampling without tools, and grants those.
    OffersLittle,
    OffersNothing,
}

impl Persona {
    pub fn capabilities(self, revision: Revision) -> Value {
        let mut capabilities = match self {
            Self::OffersNothing => return json!({}),
            Self::OffersLittle => json!({"sampling": {}}),
            _ if revision.is_stateless() => json!({"roots": {}, "sampling": {}}),
            _ => json!({"roots": {"listChanged": true}, "sampling": {}}),
        };
        if revision.has(Feature::UrlElicitation) && self != Self::OffersLittle {
            capabilities["elicitation"] = json!({"form": {}, "url": {}});
            capabilities["sampling"] = json!({"tools": {}});
        } else if revision.has(Feature::Elicitation) {
            capabilities["elicitation"] = json!({});
        }
        if self == Self::Declines {
            // A server has to ignore what it does not know.
            capabilities["experimental"] = json!({"com.example/unknown": {}});
        }
        capabilities
    }

    /// The params of `initialize`.
    pub fn handshake(self, version: &str) -> Value {
        let capabilities = self.capabilities(version.parse().unwrap_or(Revision::NEWEST_HANDSHAKE));
        json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": identity()})
    }

    /// Adds the metadata that a stateless request carries, where `params` does not set it already.
    pub fn add_meta(self, params: &mut Value, revision: Revision) {
        if params.is_null() {
            *params = json!({});
        }
        let meta = params.as_object_mut().map(|params| params.entry("_meta").or_insert(json!({})));
        if let Some(Value::Object(meta)) = meta {
            meta.entry(META_VERSION).or_insert_with(|| revision.as_str().into());
            meta.entry(META_CAPABILITIES).or_insert_with(|| self.capabilities(revision));
            meta.entry(META_CLIENT).or_insert_with(identity);
        }
    }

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

fn identity() -> Value {
    // A fixed version keeps the evidence in a stored report the same across our releases.
    json!({"name": "mcp-conform", "version": "1"})
}

/// The place of a log level in [`LOG_LEVELS`].
pub fn log_rank(level: &Value) -> Option<usize> {
    LOG_LEVELS.iter().position(|known| level == known)
}

/// The cheapest request that every server of a revision answers.
pub fn ping_method(revision: Revision) -> &'static str {
    if revision.is_stateless() { "server/discover" } else { "ping" }
}

/// The [`ping_method`] of each lifecycle.
pub fn ping_methods() -> [&'static str; 2] {
    [Revision::NEWEST_HANDSHAKE, Revision::NEWEST].map(ping_method)
}

/// A request or, without an id, a notification. `null` params are left out.
pub fn message(id: Option<Value>, method: &str, params: Value) -> Value {
    let mut message = serde_json::Map::with_capacity(4);
    message.insert("jsonrpc".into(), "2.0".into());
    message.extend(id.map(|id| ("id".into(), id)));
    message.insert("method".into(), method.into());
    message.extend((!params.is_null()).then(|| ("params".into(), params)));
    message.into()
}
