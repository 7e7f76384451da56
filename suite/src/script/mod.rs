//! A session as data. The suite's own probes, reproducers and users' tests all have this form.

use serde::Deserialize;
use serde_json::Value;

use crate::client::Persona;
use crate::json::JsonExt;
use crate::ledger::Scope;
use crate::revision::{Revision, Revisions};
use crate::session::{Sent, Session};

static EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/scripts.rs"));

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Script {
    pub about: String,
    /// It runs in the newest of these that the server speaks.
    pub revisions: Option<Revisions>,
    pub transport: Scope,
    /// The capability, as a dotted path, without which it is skipped.
    pub needs: Option<String>,
    pub client: Persona,
    /// It sends what a client must not, so a check runs it last.
    pub invalid: bool,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WrittenStep")]
pub struct Step {
    pub body: Body,
    /// Whether the next step waits until the server has dealt with this one.
    pub wait: bool,
    /// The offsets at which the bytes are cut into separate writes.
    pub split: Vec<usize>,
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
    Raw(Vec<u8>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenStep {
    request: Option<String>,
    notify: Option<String>,
    message: Option<Value>,
    raw: Option<String>,
    #[serde(default)]
    params: Value,
    id: Option<Value>,
    wait: Option<bool>,
    #[serde(default)]
    split: Vec<usize>,
}

impl TryFrom<WrittenStep> for Step {
    type Error = &'static str;

    fn try_from(step: WrittenStep) -> Result<Self, Self::Error> {
        let WrittenStep { params, id, .. } = step;
        let body = match (step.request, step.notify, step.message, step.raw) {
            (Some(method), None, None, None) => Body::Request { method, params, id },
            (None, Some(method), None, None) => Body::Notify { method, params },
            (None, None, Some(message), None) => Body::Message(message),
            (None, None, None, Some(text)) => Body::Raw(text.into_bytes()),
            _ => return Err("a step has exactly one of request, notify, message and raw"),
        };
        Ok(Self { body, wait: step.wait.unwrap_or(true), split: step.split })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ScriptError(String);

impl Script {
    pub fn parse(text: &str) -> Result<Self, ScriptError> {
        serde_saphyr::from_str(text).map_err(|error| ScriptError(error.to_string()))
    }

    /// The scripts of `scripts/`, by name.
    pub fn embedded() -> impl Iterator<Item = (&'static str, Self)> {
        EMBEDDED.iter().map(|(name, text)| {
            (
                *name,
                Self::parse(text).unwrap_or_else(|error| panic!("scripts/{name}.yaml: {error}")),
            )
        })
    }

    pub fn applies_to(&self, session: &Session) -> bool {
        self.revisions.is_none_or(|revisions| revisions.contains(session.revision))
            && self.transport.includes(session.setting.transport)
            && self.needs.as_ref().is_none_or(|capability| session.declares(capability))
    }

    /// The last `length` things that the client sent in a session, as a script that repeats them.
    pub fn recall(session: &Session, length: usize) -> Self {
        let opening = session.opening.as_ref().map(|opening| opening.request.serial);
        let is_step = |sent: &&Sent| {
            Some(sent.serial) > opening
                && sent.method() != "notifications/initialized"
                && !(sent.is_legal() && sent.message.value.is_object() && sent.message.is_reply())
        };
        let sent: Vec<&Sent> = session.history.iter().map(|sent| &**sent).filter(is_step).collect();
        let sent = &sent[sent.len().saturating_sub(length)..];
        let steps = sent.iter().enumerate().map(|(index, this)| Step {
            body: Body::recall(this),
            wait: sent.get(index + 1).is_none_or(|next| !next.overlapping),
            split: this.split.clone(),
        });
        let revision: Revision = session.revision;
        Self {
            revisions: Some(Revisions::only(revision)),
            steps: steps.collect(),
            ..Self::default()
        }
    }
}

impl Body {
    fn recall(sent: &Sent) -> Self {
        let value = &sent.message.value;
        let (method, params) = (sent.method().to_owned(), sent.params().clone());
        if serde_json::to_vec(value).ok().as_ref() != Some(&sent.message.bytes) {
            Self::Raw(sent.message.bytes.clone())
        } else if !sent.standing().is_permitted() || method.is_empty() {
            Self::Message(value.clone())
        } else if sent.is_notification() {
            Self::Notify { method, params }
        } else {
            Self::Request { method, params, id: value.member("id").cloned() }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_embedded_script_says_what_it_is_about() {
        for (name, script) in Script::embedded() {
            assert!(!script.about.is_empty() && !script.steps.is_empty(), "{name}");
        }
    }
}
