//! What sealed launches leave for live ones to try. Only names go from the one kind to the other.

use std::collections::{BTreeMap, BTreeSet};

use super::Verdicts;
use crate::ledger::Rule;
use crate::made_up::STEM;
use crate::policy::{CallPolicy, Permission};
use crate::session::{Kind, Session, Tool};
use crate::subject::Subject;
use crate::touch::{Touch, TouchKind};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct LiveNeed {
    /// Without the outside, the server has no tools to list, or does not stay up.
    pub is_whole: bool,
    /// A list, a prompt, a resource or a completion needed the outside.
    pub has_reads: bool,
    /// The tools that needed it and are allowed, each with whether it was seen to remove something.
    pub tools: BTreeMap<String, bool>,
}

impl LiveNeed {
    /// `policy` is that of a live launch.
    pub fn of<'a>(
        sealed: impl IntoIterator<Item = (&'a Session, &'a Verdicts)>,
        policy: &CallPolicy,
    ) -> Self {
        let (mut need, mut distrusted) = (Self::default(), BTreeSet::new());
        for (session, verdicts) in sealed {
            for subject in &verdicts.needs_outside {
                need.is_whole |= *subject == Subject::method(Kind::Tools.method());
                need.has_reads |= is_read(subject);
            }
            for tool in session.catalog.tools() {
                let touched = || verdicts.touched.get(&tool.name).into_iter().flatten();
                let is_liar = verdicts
                    .violations
                    .contains_key(&(Rule::ReadOnlyToolChangesData, tool.subject()));
                if !policy.names(&tool.name)
                    && (is_liar || touched().any(|it| belies_mark(it, tool)))
                {
                    distrusted.insert(&tool.name);
                }
                if verdicts.needs_outside.contains(&tool.subject())
                    && policy.permission(tool) != Permission::Never
                {
                    *need.tools.entry(tool.name.clone()).or_default() |=
                        touched().any(Touch::loses_data);
                }
            }
        }
        need.tools.retain(|name, _| !distrusted.contains(name));
        need
    }

    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

/// Any other request, such as a ping, can only have run beside one that was refused.
fn is_read(subject: &Subject) -> bool {
    let methods = Kind::ALL.map(Kind::method).into_iter().chain(["completion/complete"]);
    subject.kind().is_some_and(|kind| kind != Kind::Tools)
        || methods.map(Subject::method).any(|method| method == *subject)
}

/// Whether a tool changed the user's data, or let our arguments choose whom it contacts.
fn belies_mark(touch: &Touch, tool: &Tool) -> bool {
    let host = touch.target.rsplit_once(':').map_or(&*touch.target, |(host, _)| host);
    let is_given =
        |arguments: &serde_json::Value| arguments.to_string().to_lowercase().contains(host);
    let is_ours = host.contains(STEM)
        || host.ends_with(".invalid")
        || tool.observed.contacting.get().is_some_and(is_given);
    let is_temporary = touch.kind > TouchKind::Edited && touch.target.starts_with("/tmp/");
    touch.changes_data() && !is_temporary || touch.kind == TouchKind::Contacted && is_ours
}
