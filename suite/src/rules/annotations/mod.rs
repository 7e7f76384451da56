//! A tool does what its annotations say, as far as a sandbox shows.

mod readings;
mod suggest;

use std::collections::HashMap;

pub use self::readings::REPEATS;
use self::readings::{Difference, Readings};
pub(super) use self::suggest::compare;
use crate::json::{JsonExt, pointer_where};
use crate::ledger::Rule;
use crate::safety::{Claims, speaks_of_loss};
use crate::session::{Exchange, Observation, Sent, Tool};
use crate::touch::{Touch, TouchKind, words_of};
use crate::verdict::{Context, Violation};

#[derive(Default)]
pub struct Annotations {
    /// The tools that were called and may write. One of them may save its work during a later call.
    writers: Vec<String>,
    /// By tool and arguments, how many calls have tried the network, unless one has not.
    contacts: HashMap<String, Option<usize>>,
}

impl Annotations {
    pub fn watch(&mut self, seen: &Observation, cx: &mut Context) {
        match seen {
            _ if cx.session.sandbox.is_none() => {}
            Observation::Touched(touch, Some(tool)) => cx.verdicts.note_touch(&tool.name, touch),
            Observation::Sent(call) if self.writers.len() < 2 => {
                let writer = call.tool.as_ref().filter(|tool| !tool.seems_to_read());
                let name =
                    writer.map(|tool| &tool.name).filter(|name| !self.writers.contains(name));
                self.writers.extend(name.cloned());
            }
            Observation::Exchange(exchange) if !exchange.request.overlapping => {
                if let Some(tool) = &exchange.request.tool {
                    self.judge_network(tool, exchange, cx);
                    self.judge_files(tool, exchange, cx);
                }
            }
            Observation::Ending(_) => judge_readings(cx),
            _ => {}
        }
    }

    /// What a server does on the side does not come with each call that has the same arguments.
    fn judge_network(&mut self, tool: &Tool, exchange: &Exchange, cx: &mut Context) {
        const MOST_KEPT: usize = 256;
        if !tool.claims.is_closed_world {
            return;
        }
        let call = &exchange.request;
        let contact = call.touches().iter().find(|it| it.kind == TouchKind::Contacted).cloned();
        if contact.is_none() && exchange.succeeded() {
            cx.pass(Rule::ClosedWorldToolReachesNetwork);
        }
        if contact.is_none() && self.contacts.is_empty() || self.contacts.len() >= MOST_KEPT {
            return;
        }
        let count = self.contacts.entry(readings::key(call)).or_insert(Some(0));
        *count = count.filter(|_| contact.is_some()).map(|count| count + 1);
        if let Some(contact) = contact.filter(|_| *count == Some(REPEATS)) {
            let message =
                format!("it is marked closed-world, but tries to reach {}", contact.target);
            cx.fail(Rule::ClosedWorldToolReachesNetwork, violation(tool, call, message));
        }
    }

    /// Some changes speak for themselves. The others may be the server's own business.
    fn judge_files(&self, tool: &Tool, exchange: &Exchange, cx: &mut Context) {
        let (call, claims) = (&exchange.request, tool.claims);
        let is_watched = cx.session.sandbox.as_ref().is_some_and(|it| !it.is_unwatched);
        let touches = call.touches();
        let mut changes = touches.iter().filter(|it| it.changes_data()).peekable();
        if changes.peek().is_none() {
            let claimed = [
                (claims.is_read_only, Rule::ReadOnlyToolChangesData),
                (claims.is_additive, Rule::NonDestructiveToolRemovesData),
            ];
            let kept = claimed.into_iter().filter(|it| it.0 && is_watched && exchange.succeeded());
            return kept.for_each(|(_, rule)| cx.pass(rule));
        }
        if self.writers.iter().any(|writer| *writer != tool.name) {
            return;
        }
        let is_asked_for = |touch: &Touch| {
            let is_it =
                |path: &str| path == touch.target || path.ends_with(&format!("/{}", touch.target));
            pointer_where(call.params().field("arguments"), &|it| it.as_str().is_some_and(is_it))
                .is_some()
        };
        let (rule, claim, change) = if claims.is_read_only {
            let change = changes.find(|it| it.kind <= TouchKind::Moved || is_asked_for(it));
            (Rule::ReadOnlyToolChangesData, "read-only", change)
        } else if claims.is_additive {
            (
                Rule::NonDestructiveToolRemovesData,
                "not destructive",
                changes.find(|it| it.loses_data()),
            )
        } else {
            return;
        };
        if let Some(change) = change {
            cx.fail(rule, violation(tool, call, format!("it is marked {claim}, but {change}")));
        }
    }
}

fn violation(tool: &Tool, call: &Sent, message: String) -> Violation {
    Violation::new(tool.subject(), message).showing([call.message.excerpt()])
}

/// Judges each call that changed a file, and each repeated one, by what readers returned around it.
fn judge_readings(cx: &mut Context) {
    let history = &cx.session.history;
    let is_suspect = |call: &Sent, claims: Claims| {
        claims.is_idempotent
            || claims.limit_changes() && call.touches().iter().any(Touch::changes_data)
    };
    let calls = history.iter().filter_map(|call| Some((call, call.tool.as_ref()?)));
    let suspects = Vec::from_iter(calls.filter(|(call, tool)| is_suspect(call, tool.claims)));
    if suspects.is_empty() {
        return;
    }
    let readings = Readings::of(history);
    for (call, tool) in suspects {
        let (claims, touches) = (tool.claims, call.touches());
        let change = touches.iter().find(|it| it.changes_data());
        let differences = readings.around(call);
        let mut judge = |rule, claim: &str, test: &dyn Fn(&Difference) -> bool| {
            if let Some(difference) = differences.iter().find(|it| test(it)) {
                let reader = difference.reader().subject(cx.session);
                let deed = change.map_or_else(|| "changed its state".to_owned(), Touch::to_string);
                let message = format!(
                    "it is marked {claim} {deed}, and {reader} then returned something else"
                );
                cx.fail(rule, violation(tool, call, message).showing(difference.excerpts()));
            } else if !differences.is_empty() {
                cx.pass(rule);
            }
        };
        if claims.is_read_only {
            // A server may make its files on first use, and a reader may list them.
            let made = touches.iter().filter(|it| it.kind == TouchKind::Created);
            let names = Vec::from_iter(made.flat_map(|it| words_of(&it.target)));
            let is_change = |it: &Difference| it.is_in_words(&names) || it.lowers_amounts();
            judge(Rule::ReadOnlyToolChangesData, "read-only, but", &is_change);
        }
        if claims.is_additive && change.is_some() {
            // What has left one list may only have been closed, or put in another.
            let description = tool.definition.text("description").unwrap_or_default();
            let may_remove = speaks_of_loss(&format!("{} {description}", tool.name));
            let is_removal = |it: &Difference| it.is_now_failing() || may_remove && it.loses_text();
            judge(Rule::NonDestructiveToolRemovesData, "not destructive, but", &is_removal);
        }
        if claims.is_idempotent && readings.repeats_last_write(call) {
            let (rule, claim) =
                (Rule::IdempotentToolChangesMore, "idempotent, but the same call again");
            judge(rule, claim, &|it| it.is_in_words(&[]) || it.is_in_amounts());
            if let Some(new) =
                touches.iter().find(|it| it.kind == TouchKind::Created && it.changes_data())
            {
                cx.fail(rule, violation(tool, call, format!("it is marked {claim} {new}")));
            }
        }
    }
}
