//! Steers generated values toward those that the gate admits, and away from other hosts.

use crate::limits::Limits;
use crate::names::Role;
use crate::policy::invented::{is_nowhere, is_unmatchable_text, names_real_host, within};
use crate::safety::Effects;

/// Where generated values may point.
#[derive(Clone, Debug)]
pub struct ValueConstraints {
    /// A folder of ours that holds one small text file, `sample.txt`.
    pub scratch: String,
    /// The tool gets only cautious values.
    pub writes: bool,
    /// What is said of it, if it writes.
    pub effects: Effects,
    /// It may reach other hosts, and may make a host's name of any word.
    pub is_open_world: bool,
    pub limits: Limits,
}

impl ValueConstraints {
    pub fn new(scratch: impl Into<String>, writes: bool) -> Self {
        let (effects, limits) = Default::default();
        Self { scratch: scratch.into(), writes, effects, is_open_world: false, limits }
    }

    pub(super) fn may_destroy(&self) -> bool {
        self.writes && self.effects.may_destroy()
    }

    /// Whether `text` may be sent in a property with this role.
    pub(super) fn allows(&self, role: Role, text: &str) -> bool {
        if names_real_host(text) || role.is_address() && !is_nowhere(text) {
            return false;
        }
        let is_broad =
            || role == Role::Filter && text.contains(['*', '%', '?', '<', '>', '&', ';', '$']);
        !self.writes
            || is_unmatchable_text(text, &self.scratch, self.may_destroy())
                && (!role.is_path() || self.holds(text))
                && !is_broad()
    }

    /// Whether a text of ours could become the name of a host that somebody owns.
    pub(super) fn may_name_host(&self, text: &str) -> bool {
        let is_name = |text: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        self.is_open_world && is_name(text.trim()) && !is_unmatchable_text(text, "", false)
    }

    pub(super) fn holds(&self, path: &str) -> bool {
        within(&self.scratch, path).is_some()
    }

    pub(super) fn path(&self, name: &str) -> String {
        format!("{}{}{name}", self.scratch, std::path::MAIN_SEPARATOR)
    }
}
