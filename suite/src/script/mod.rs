//! A session as data. The suite's own probes, reproducers and users' tests all have this form.

mod history;
mod issued;
mod pointer;
mod template;
#[cfg(test)]
mod tests;
mod written;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::history::{History, SentScript};
pub use self::pointer::{find, meets};
pub use self::template::{PING, SCRATCH, Variables, references};
pub use self::written::ScriptError;
use crate::client::Persona;
use crate::http::Overrides;
use crate::json::JsonExt;
use crate::ledger::{Rule, Scope};
use crate::made_up::MadeUp;
use crate::revision::Revisions;
use crate::session::{Kind, Session};
use crate::subject;

static EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/scripts.rs"));

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Script {
    /// What findings call it: the name of its file.
    #[serde(skip)]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub about: String,
    #[serde(skip_serializing_if = "is_default")]
    pub reproduces: Option<Reproduces>,
    #[serde(skip_serializing_if = "is_default", serialize_with = "written::revisions")]
    pub revisions: Option<Revisions>,
    #[serde(skip_serializing_if = "is_default")]
    pub transport: Scope,
    /// The capability, as a dotted path, without which it is skipped.
    #[serde(skip_serializing_if = "is_default")]
    pub needs: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub client: Persona,
    /// It sends what a client must not, so a check runs it last.
    #[serde(skip_serializing_if = "is_default")]
    pub invalid: bool,
    /// It may only run in a sandbox.
    #[serde(skip_serializing_if = "is_default")]
    pub sealed: bool,
    /// What is sent in place of the usual handshake or discovery.
    #[serde(skip_serializing_if = "is_default")]
    pub opening: Option<Vec<Step>>,
    pub steps: Vec<Step>,
}

/// The one finding that a reproducer is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Reproduces {
    #[serde(with = "written::rule")]
    pub rule: Rule,
    pub subject: String,
    /// No one session shows it, so a whole check looks for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole_check: bool,
}

impl Reproduces {
    /// The kind of item that the finding is about, if it is about one.
    pub fn kind(&self) -> Option<Kind> {
        subject::stored_kind(&self.subject)
    }
}

/// Its texts are templates, in which `${name}` stands for a value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "written::WrittenStep", into = "written::WrittenStep")]
pub struct Step {
    pub body: Body,
    /// What an `await` calls it.
    pub name: Option<String>,
    /// Whether the next step waits until the server has dealt with this one.
    pub wait: bool,
    /// The offsets at which the bytes are cut into separate writes.
    pub split: Vec<usize>,
    /// How its HTTP request differs from a host's.
    pub http: Overrides,
    pub made_up: Option<MadeUp>,
    /// What the reply must hold, by pointer.
    pub expect: Map<String, Value>,
    /// Where in the reply each variable gets its value.
    pub capture: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    /// The runner adds the envelope, the revision's metadata and, if there is none, an id.
    Request {
        method: String,
        params: Value,
        id: Option<Value>,
    },
    Notify {
        method: String,
        params: Value,
    },
    /// Sent as it stands.
    Message(Value),
    /// Sent as it stands, and followed by a newline.
    Raw(String),
    /// An HTTP request that holds no message.
    Nothing,
    /// A walk through all pages. Its reply is the first page.
    List(Kind),
    /// Waits for the reply to the step of this name, or for the server to send this method.
    Await(String),
    Pause(Duration),
    CloseInput,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Script {
    /// The scripts of `scripts/`, by name.
    pub fn embedded() -> impl Iterator<Item = (&'static str, Self)> {
        EMBEDDED.iter().map(|&(name, text)| {
            let script =
                Self::parse(text).unwrap_or_else(|error| panic!("scripts/{name}.yaml: {error}"));
            (name, Self { name: name.to_owned(), ..script })
        })
    }

    pub fn applies_to(&self, session: &Session) -> bool {
        self.revisions.is_none_or(|revisions| revisions.contains(session.revision))
            && self.transport.includes(session.config.transport)
            && self.needs.as_ref().is_none_or(|capability| session.declares(capability))
    }

    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.opening.iter().flatten().chain(&self.steps)
    }

    /// The lists without which the rules could not tell what its steps address.
    pub fn needed_lists(&self) -> impl Iterator<Item = Kind> {
        Kind::ALL.into_iter().filter(|kind| {
            let users: &[&str] = match kind {
                Kind::Tools => &["tools/call"],
                Kind::Prompts => &["prompts/get", "completion/complete"],
                Kind::Resources | Kind::Templates => &[
                    "resources/read",
                    "resources/subscribe",
                    "subscriptions/listen",
                    "completion/complete",
                ],
            };
            let used = |step: &Step| users.iter().any(|method| step.body.sends(method));
            self.steps.iter().any(used)
        })
    }

    /// The same script with only the `chosen` steps, those that capture what they use, and those
    /// that they refer to.
    pub fn keeping(&self, chosen: impl IntoIterator<Item = usize>) -> Self {
        let mut chosen: BTreeSet<usize> = chosen.into_iter().collect();
        let (mut wanted, mut steps) = (BTreeSet::new(), Vec::new());
        for (index, step) in self.steps.iter().enumerate().rev() {
            if chosen.contains(&index) || step.capture.keys().any(|name| wanted.contains(name)) {
                let earlier = &self.steps[..index];
                chosen.extend(earlier.iter().rposition(|other| step.body.refers_to(&other.body)));
                let mut step = step.clone();
                step.capture.retain(|name, _| wanted.contains(name));
                wanted.extend(step.body.variables());
                steps.push(step);
            }
        }
        steps.reverse();
        self.with_steps(steps)
    }

    pub fn with_steps(&self, steps: Vec<Step>) -> Self {
        Self {
            name: self.name.clone(),
            about: self.about.clone(),
            reproduces: self.reproduces.clone(),
            needs: self.needs.clone(),
            opening: self.opening.clone(),
            steps,
            ..*self
        }
    }
}

impl Step {
    /// A request with exactly these params, but for paths in the folder `scratch`.
    pub fn request(method: &str, params: &Value, scratch: &str) -> Self {
        let params = template::quoted(params, scratch);
        Body::Request { method: method.to_owned(), params, id: None }.into()
    }

    /// The cheapest request of the session's revision.
    pub fn ping() -> Self {
        Body::Request { method: format!("${{{PING}}}"), params: Value::Null, id: None }.into()
    }
}

impl From<Body> for Step {
    fn from(body: Body) -> Self {
        let (split, http, expect, capture) = Default::default();
        Self { body, name: None, wait: true, split, http, made_up: None, expect, capture }
    }
}

impl Body {
    /// Whether it may send this method. Raw bytes are not parsed, so any mention counts.
    pub fn sends(&self, wanted: &str) -> bool {
        match self {
            Self::Request { method, .. } | Self::Notify { method, .. } => method == wanted,
            Self::Message(message) => message.to_string().contains(wanted),
            Self::Raw(text) => text.replace("\\/", "/").contains(wanted),
            _ => false,
        }
    }

    /// The params of a request, however it is written, unless as raw bytes.
    pub fn params(&self) -> &Value {
        match self {
            Self::Request { params, .. } | Self::Notify { params, .. } => params,
            Self::Message(message) => message.field("params"),
            _ => &Value::Null,
        }
    }

    /// Whether it cancels `earlier`, or answers its questions. That decides if a client may send it.
    fn refers_to(&self, earlier: &Self) -> bool {
        let id = match earlier {
            Self::Request { id, .. } => id.as_ref(),
            Self::Message(message) => message.member("id"),
            _ => None,
        };
        let is_retry = |body: &Self| {
            ["inputResponses", "requestState"].iter().any(|key| body.params().member(key).is_some())
        };
        let has_same = |key: &&str| self.params().member(key) == earlier.params().member(key);
        id.is_some() && self.params().member("requestId") == id
            || is_retry(self)
                && !is_retry(earlier)
                && ["name", "uri", "arguments"].iter().all(has_same)
    }

    /// The names that its texts refer to.
    pub fn variables(&self) -> Vec<String> {
        let names = |value: &Value| references(value).unwrap_or_default();
        match self {
            Self::Request { method, params, id } => {
                let method = Value::from(method.as_str());
                [&method, params].into_iter().chain(id).flat_map(names).collect()
            }
            Self::Notify { params, .. } | Self::Message(params) => names(params),
            Self::Raw(text) => names(&text.as_str().into()),
            _ => Vec::new(),
        }
    }
}
