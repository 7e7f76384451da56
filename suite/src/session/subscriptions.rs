//! Who listens for changes, and what they have been told.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::{Id, Kind, Message, Sent};
use crate::client::META_SUBSCRIPTION;
use crate::json::JsonExt;

pub const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
const REMEMBERED: usize = 256;

impl Kind {
    /// The list whose change a notification announces. Templates count as resources.
    pub fn announced_by(method: &str) -> Option<Self> {
        let list = method.strip_suffix("/list_changed")?.strip_prefix("notifications/")?;
        Self::ALL.into_iter().find(|kind| kind.capability() == list)
    }

    /// The capability with which a server promises to announce changes.
    pub fn change_capability(self) -> &'static str {
        ["tools.listChanged", "prompts.listChanged", "resources.listChanged"][self.announcer()]
    }

    /// The member of a subscription's filter that asks for changes.
    pub fn change_filter(self) -> &'static str {
        ["toolsListChanged", "promptsListChanged", "resourcesListChanged"][self.announcer()]
    }

    fn announcer(self) -> usize {
        (self as usize).min(Self::Resources as usize)
    }
}

/// When a change to each list was last announced.
#[derive(Debug, Default)]
struct Announcements([Option<Duration>; 3]);

impl Announcements {
    fn note(&mut self, call: &Message) {
        if let Some(kind) = Kind::announced_by(call.method()) {
            self.0[kind.announcer()] = Some(call.at);
        }
    }

    fn since(&self, kind: Kind, time: Duration) -> bool {
        self.0[kind.announcer()] >= Some(time)
    }
}

/// One `subscriptions/listen`.
#[derive(Debug)]
pub struct Subscription {
    pub request: Rc<Sent>,
    pub acknowledged: Option<Duration>,
    /// The part of its filter that the server agreed to.
    agreed: Value,
    /// The server has answered or cancelled it.
    pub ended: bool,
    announcements: Announcements,
}

impl Subscription {
    pub fn filter(&self) -> &Value {
        self.request.params().field("notifications")
    }

    pub fn is_live(&self) -> bool {
        !self.ended && !self.request.cancelled.get()
    }

    fn has_id(&self, id: &Value) -> bool {
        Id::of(id).is_some_and(|id| self.request.message.id() == Some(id))
    }
}

#[derive(Debug, Default)]
pub struct Subscriptions {
    /// Oldest first, ended ones included.
    all: VecDeque<Subscription>,
    announcements: Announcements,
}

impl Subscriptions {
    pub fn iter(&self) -> impl Iterator<Item = &Subscription> {
        self.all.iter()
    }

    pub fn get(&self, id: &Value) -> Option<&Subscription> {
        self.all.iter().rfind(|subscription| subscription.has_id(id))
    }

    /// Whether a change to a list has been announced since `time`, to anyone.
    pub fn announced(&self, kind: Kind, time: Duration) -> bool {
        self.announcements.since(kind, time)
    }

    /// The subscriptions that have been promised changes to a list from `time` until now, each with
    /// whether it was told of one.
    pub fn audience(
        &self,
        kind: Kind,
        time: Duration,
    ) -> impl Iterator<Item = (&Subscription, bool)> {
        let listens = move |one: &&Subscription| {
            one.is_live()
                && one.acknowledged.is_some_and(|at| at <= time)
                && [one.filter(), &one.agreed]
                    .iter()
                    .all(|it| it.field(kind.change_filter()) == true)
        };
        self.iter().filter(listens).map(move |one| (one, one.announcements.since(kind, time)))
    }

    pub(super) fn open(&mut self, request: &Rc<Sent>) {
        if self.all.len() == REMEMBERED {
            let spent = self.iter().position(|subscription| !subscription.is_live());
            self.all.remove(spent.unwrap_or_default());
        }
        let (request, announcements) = (request.clone(), Announcements::default());
        self.all.push_back(Subscription {
            request,
            acknowledged: None,
            agreed: Value::Null,
            ended: false,
            announcements,
        });
    }

    pub(super) fn end(&mut self, id: &Value) {
        self.all.iter_mut().filter(|one| one.has_id(id)).for_each(|one| one.ended = true);
    }

    /// A message with a wrong tag is credited to all that it may be meant for, so that the tag is
    /// its only fault.
    pub(super) fn note(&mut self, call: &Message) {
        self.announcements.note(call);
        if call.method() == "notifications/cancelled" {
            return self.end(call.params().field("requestId"));
        }
        let tag = call.meta(META_SUBSCRIPTION);
        let is_known = self.get(tag).is_some();
        for one in self.all.iter_mut().filter(|one| !is_known || one.has_id(tag)) {
            one.announcements.note(call);
            if call.method() == ACKNOWLEDGED {
                one.acknowledged.get_or_insert(call.at);
                if one.agreed.is_null() {
                    one.agreed = call.params().field("notifications").clone();
                }
            }
        }
    }
}
