//! Turns what a client sent into a script that sends it again.

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::template::{quote, quoted};
use super::{Body, Script, Step, issued};
use crate::client::{self, Persona};
use crate::http::Overrides;
use crate::json::JsonExt;
use crate::revision::{Revision, Revisions};
use crate::session::{Ending, Exchange, Kind, Legality, Sent, Session};

/// What the client had sent by some moment. It is cheap to take, and becomes a script on demand.
#[derive(Clone, Debug)]
pub struct History {
    pub revision: Revision,
    /// The time since the launch.
    pub at: Duration,
    pub crashed: bool,
    /// It left unasked, but with status 0.
    pub shut_down: bool,
    pub hung: bool,
    persona: Persona,
    opening: Option<Rc<Exchange>>,
    sent: Vec<Rc<Sent>>,
    /// How many messages the session had by then.
    count: u64,
}

#[derive(Default)]
pub struct SentScript {
    pub script: Script,
    /// For each step, the messages that it stands for: one, or the pages of a list.
    pub sent: Vec<Vec<Rc<Sent>>>,
}

impl History {
    /// The last `length` things that the client sent in a session.
    pub fn of(session: &Session, length: usize) -> Self {
        let skipped = session.history.len().saturating_sub(length);
        Self {
            revision: session.revision,
            at: session.now,
            crashed: matches!(session.ending, Some(Ending::Crashed(_))),
            shut_down: matches!(&session.ending, Some(Ending::Crashed(exit)) if exit.is_success()),
            hung: matches!(session.ending, Some(Ending::Hung)),
            persona: session.persona,
            opening: session.opening.clone(),
            sent: session.history.iter().skip(skipped).cloned().collect(),
            count: session.next_serial,
        }
    }

    pub fn sent(&self) -> &[Rc<Sent>] {
        &self.sent
    }

    pub fn is_open(&self) -> bool {
        self.opening.is_some()
    }

    /// Paths in the folder `scratch` become paths in that of whoever plays the script.
    pub fn to_script(&self, scratch: &str) -> SentScript {
        let opened_at = self.opening.as_ref().map_or(u64::MAX, |opening| opening.request.serial);
        let (early, later) =
            self.sent.split_at(self.sent.partition_point(|s| s.serial <= opened_at));
        let (mut steps, mut sources) = (Vec::<Step>::new(), Vec::<Vec<Rc<Sent>>>::new());
        for (index, this) in later.iter().enumerate() {
            let next = later.get(index + 1);
            let walk = sources.last_mut().filter(|pages| continues(pages, this));
            if let (Some(pages), Some(Step { body: Body::List(_), .. })) = (walk, steps.last()) {
                pages.push(this.clone());
            } else if !this.automatic || (next.is_none() && is_sync_request(this)) {
                steps.push(self.step(this, next, scratch));
                sources.push(vec![this.clone()]);
            }
        }
        issued::capture_anew(&mut steps, &sources);
        let script = Script {
            revisions: self.is_open().then_some(Revisions::only(self.revision)),
            client: self.persona,
            opening: self.opening_steps(early, scratch),
            steps,
            ..Script::default()
        };
        SentScript { script, sent: sources }
    }

    /// `None` where the session was opened in the usual way.
    fn opening_steps(&self, early: &[Rc<Sent>], scratch: &str) -> Option<Vec<Step>> {
        let early: Vec<_> =
            early.iter().filter(|sent| !(sent.automatic && sent.is_bodiless())).cloned().collect();
        let early = match &self.opening {
            Some(opening) if early.is_empty() => std::slice::from_ref(&opening.request),
            _ => &early,
        };
        if let ([only], true) = (early, self.is_open()) {
            let usual = if self.revision.is_stateless() {
                only.method() == "server/discover" && self.own_params(only).is_null()
            } else {
                *only.params() == self.persona.handshake(self.revision.as_str())
            };
            if usual && only.split.is_empty() {
                return None;
            }
        }
        let step = |(index, sent): (usize, &Rc<Sent>)| Step {
            wait: was_waited_for(sent, early.get(index + 1)),
            split: sent.split.clone(),
            http: head(sent),
            ..verbatim(sent, scratch).into()
        };
        let mut steps: Vec<Step> = early.iter().enumerate().map(step).collect();
        if self.is_open() && !self.revision.is_stateless() {
            let method = "notifications/initialized".to_owned();
            steps.push(Step { wait: false, ..Body::Notify { method, params: Value::Null }.into() });
        }
        Some(steps)
    }

    fn step(&self, sent: &Sent, next: Option<&Rc<Sent>>, scratch: &str) -> Step {
        let is_synced = next.is_some_and(|next| is_sync_request(next));
        let is_owed_reply = sent.legality().is_permitted() && !sent.is_notification();
        // A status alone may answer a faulty head, and later steps are judged in its light.
        let wait = was_waited_for(sent, next)
            || (is_synced && !is_owed_reply)
            || sent.legality() == Legality::BadHead;
        let body = self.short_form(sent, scratch).unwrap_or_else(|| verbatim(sent, scratch));
        let body = match (Kind::listed_by(sent.method()), body) {
            (Some(kind), Body::Request { params: Value::Null, id: None, .. })
                if wait && sent.split.is_empty() && head(sent) == Overrides::default() =>
            {
                Body::List(kind)
            }
            (_, body) => body,
        };
        Step {
            wait,
            split: sent.split.clone(),
            http: head(sent),
            made_up: sent.made_up.clone(),
            ..body.into()
        }
    }

    /// The message without what the runner adds, if adding that gives the same message.
    fn short_form(&self, sent: &Sent, scratch: &str) -> Option<Body> {
        let id = sent.message.value().member("id").cloned();
        let own = if id.is_some() { self.own_params(sent) } else { sent.params().clone() };
        let mut params = own.clone();
        if id.is_some() && self.revision.is_stateless() {
            self.persona.add_meta(&mut params, self.revision);
        }
        let rebuilt = client::message(id.clone(), sent.method(), params);
        if rebuilt != *sent.message.value() || !is_spelled_plainly(sent) || id == Some(Value::Null)
        {
            return None;
        }
        let (method, params) = (quote(sent.method().as_bytes(), ""), quoted(&own, scratch));
        let Some(id) = id else { return Some(Body::Notify { method, params }) };
        let is_named = self.sent.iter().any(|other| *other.params().field("requestId") == id);
        let is_routine =
            sent.automatic || id.as_u64().is_some_and(|id| (1..=self.count).contains(&id));
        let id = (is_named || !is_routine).then(|| quoted(&id, scratch));
        Some(Body::Request { method, params, id })
    }

    /// The params without the metadata that every stateless request carries.
    fn own_params(&self, sent: &Sent) -> Value {
        let (mut params, mut usual) = (sent.params().clone(), Value::Null);
        if self.revision.is_stateless()
            && let Some(members) = params.as_object_mut()
        {
            self.persona.add_meta(&mut usual, self.revision);
            if let Some(Value::Object(meta)) = members.get_mut("_meta") {
                meta.retain(|key, value| usual["_meta"].member(key) != Some(value));
                if meta.is_empty() {
                    members.shift_remove("_meta");
                }
            }
            if members.is_empty() {
                return Value::Null;
            }
        }
        params
    }
}

/// Whether the client asked it only to learn that the server is alive, or has read this far.
fn is_sync_request(sent: &Sent) -> bool {
    let is_request = !sent.method().is_empty() && !sent.is_notification();
    sent.automatic && is_request && sent.legality() != Legality::BadHead
}

/// Whether its reply came before anything else was sent, but for replies and pings.
fn was_waited_for(sent: &Sent, next: Option<&Rc<Sent>>) -> bool {
    let is_aside = |next: &Sent| next.method().is_empty() || is_sync_request(next);
    next.is_none_or(|next| {
        let answer = sent.answer.get();
        answer.is_some_and(|answer| answer.before <= next.serial || is_aside(next))
    })
}

/// Whether `sent` asks for the page after the last of `pages`.
fn continues(pages: &[Rc<Sent>], sent: &Sent) -> bool {
    pages.last().filter(|last| last.method() == sent.method()).is_some_and(|last| {
        let cursor = sent.params().member("cursor");
        cursor.is_some() && last.reply().field("result").member("nextCursor") == cursor
    })
}

/// Whether writing its value gives its bytes again, and YAML can hold that value.
fn is_spelled_plainly(sent: &Sent) -> bool {
    let plain = || serde_json::to_vec(sent.message.value()).unwrap_or_default();
    sent.legality() != Legality::Extreme && plain() == sent.message.bytes
}

fn head(sent: &Sent) -> Overrides {
    let Some(transfer) = &sent.http else { return Overrides::default() };
    let mut head = Overrides { close: transfer.closed_early.get(), ..transfer.overrides.clone() };
    head.headers.values_mut().flatten().for_each(|value| *value = quote(value.as_bytes(), ""));
    head
}

fn verbatim(sent: &Sent, scratch: &str) -> Body {
    match sent.message.value() {
        _ if sent.is_bodiless() => Body::Nothing,
        value if !value.is_null() && is_spelled_plainly(sent) => {
            Body::Message(quoted(value, scratch))
        }
        _ => Body::Raw(quote(&sent.message.bytes, scratch)),
    }
}
