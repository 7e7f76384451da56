//! The client that we play: what it declares, and the messages that it builds.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::revision::{Feature, Revision};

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
    /// Offers the same, and fills in forms with values of the wrong types.
    Misanswers,
    /// Offers the same, and gives one field of a form a value of the right type that it does not allow.
    Oversteps,
    /// Offers the same, and accepts forms without filling them in.
    LeavesBlank,
    /// Offers only forms, and sampling with context but without tools, and grants those.
    OffersLittle,
    OffersNothing,
}

impl Persona {
    pub fn capabilities(self, revision: Revision) -> Value {
        let mut capabilities = match self {
            Self::OffersNothing => return json!({}),
            Self::OffersLittle if revision.has(Feature::UrlElicitation) => {
                json!({"sampling": {"context": {}}})
            }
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
