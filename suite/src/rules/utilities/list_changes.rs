//! A change of a list is announced if and only if that was declared.

use std::time::Duration;

use foldhash::HashSet;

use super::has_one_stream;
use crate::client::SERVER_LAG;
use crate::evidence::shorten;
use crate::ledger::Rule;
use crate::session::{Kind, ListEnd, Listing, Message, Observation};
use crate::verdict::{Context, Violation};

#[derive(Default)]
pub struct ListChanges {
    /// When a tool was last called, and when one that may write.
    last_call: Option<Duration>,
    last_write: Option<Duration>,
    /// How often each list has been walked.
    walks: [u64; 4],
    /// For each list, a change that may yet be announced.
    pending: [Option<Change>; 4],
}

struct Change {
    /// When the list was last seen without it.
    since: Duration,
    found: Duration,
    violation: Violation,
}

impl ListChanges {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::Sent(sent) if sent.method() == "tools/call" => {
                self.last_call = Some(sent.message.at);
                if sent.changes_state() {
                    self.last_write = self.last_call;
                }
            }
            Observation::ServerInitiated(call) if cx.session.is_open() => {
                judge_declaration(call, cx)
            }
            Observation::Listed(listing) => self.listed(listing, cx),
            Observation::Ending(ending) => {
                let in_order = ending.is_in_order();
                for kind in Kind::ALL {
                    let found = self.pending[kind as usize].as_ref().map(|change| change.found);
                    if in_order || found.is_some_and(|found| cx.session.now >= found + SERVER_LAG) {
                        self.settle(kind, cx);
                    }
                }
            }
            _ => {}
        }
    }

    fn listed(&mut self, after: &Listing, cx: &mut Context) {
        let kind = after.kind;
        self.walks[kind as usize] += 1;
        // Before the first walk, the catalog may be that of a process that has since crashed.
        if self.walks[kind as usize] <= 1 {
            return;
        }
        let before = cx.session.catalog.listing(kind);
        let Some(before) = before.filter(|before| before.end == ListEnd::Complete) else { return };
        // A list that depends on who asks has not changed, and has a rule of its own.
        if after.end != ListEnd::Complete || after.names_client() != before.names_client() {
            return;
        }
        let since = before.began();
        let is_told = cx.session.subscriptions.announced(kind, since);
        let Some(violation) = difference(before, after) else {
            // Whether new details make a new list is left open, and a description may hold the date.
            let values = |list| Listing::items(list).map(|item| item.value).collect::<HashSet<_>>();
            if kind == Kind::Prompts && !is_told && values(before) != values(after) {
                cx.doubt(unannounced(kind));
            }
            return;
        };
        // A tool that only reads may still leave its output as a resource.
        let cause = match kind {
            Kind::Tools | Kind::Prompts => self.last_write,
            Kind::Resources | Kind::Templates => self.last_call,
        };
        let unexplained = cause < Some(since);
        // A server may still be loading when it is first asked.
        if unexplained && self.walks[kind as usize] == 2 {
            if !is_told {
                cx.doubt(unannounced(kind));
            }
            return;
        }
        // Without a GET stream a server may have had no way to tell.
        let http = cx.session.http.as_ref().filter(|_| !has_one_stream(cx.session));
        if !cx.session.revision.is_stateless() && http.is_some_and(|http| !http.is_listening()) {
            return;
        }
        self.settle(kind, cx);
        self.pending[kind as usize] = Some(Change { since, found: cx.session.now, violation });
    }

    fn settle(&mut self, kind: Kind, cx: &mut Context) {
        let Some(Change { since, mut violation, .. }) = self.pending[kind as usize].take() else {
            return;
        };
        let session = cx.session;
        let announced = session.subscriptions.announced(kind, since);
        if !session.declares(kind.change_capability()) {
            return;
        }
        if !session.revision.is_stateless() {
            violation.message.push_str(", and no notification said so");
            cx.check(unannounced(kind), announced, || violation);
            return;
        }
        violation.message.push_str(", and a subscription that asked was not told");
        for (subscription, told) in session.subscriptions.audience(kind, since) {
            // Its notification may have come under the id of another.
            if announced && !told {
                cx.doubt(Rule::SubscriptionIdInvalid);
            }
            cx.check(unannounced(kind), told, || {
                violation.clone().showing([subscription.request.message.excerpt()])
            });
        }
    }
}

fn unannounced(kind: Kind) -> Rule {
    match kind {
        Kind::Tools => Rule::ToolListChangeUnannounced,
        Kind::Prompts => Rule::PromptListChangeUnannounced,
        Kind::Resources | Kind::Templates => Rule::ResourceListChangeUnannounced,
    }
}

fn difference(before: &Listing, after: &Listing) -> Option<Violation> {
    let (item, what) = after.change_from(before)?;
    let message = format!("`{}` {what}", shorten(item.key()?, 100));
    Some(Violation::of_method(after.kind.method(), message).showing([item.excerpt_at("", what)]))
}

fn judge_declaration(call: &Message, cx: &mut Context) {
    let method = call.method();
    let capability = match Kind::announced_by(method) {
        Some(kind) => kind.change_capability(),
        None if method == "notifications/resources/updated" => "resources.subscribe",
        None => return,
    };
    cx.check(Rule::NotificationUndeclared, cx.session.declares(capability), || {
        Violation::of_method(
            method,
            format!("the server sent it, though `{capability}` is not declared"),
        )
        .at(call, "/method", &format!("needs `{capability}`"))
    });
}
