//! The gate that each outgoing message has to pass. What it cannot tell to be allowed, it refuses.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use memchr::memmem;
use serde_json::{Map, Value};

use super::{CallPolicy, Created, Permission};
use crate::json::JsonExt;
use crate::made_up::MadeUp;
use crate::session::{Catalog, Outgoing, Tool};

const CALL: &str = "tools/call";

/// Sessions that share a gate share its cap.
pub struct CallGate {
    /// `None` for the user's own scripts, which may call whatever they name.
    policy: Option<CallPolicy>,
    cap: u32,
    /// What other sessions were offered. A short script may call a tool without listing it.
    known: Vec<Catalog>,
    capped_calls: RefCell<HashMap<String, u32>>,
}

impl CallGate {
    /// A tool whose permission is capped gets `cap` calls.
    pub fn new(policy: &CallPolicy, cap: u32) -> Self {
        Self { policy: Some(policy.clone()), cap, ..Self::for_own_scripts() }
    }

    pub fn for_own_scripts() -> Self {
        Self { policy: None, cap: 0, known: Vec::new(), capped_calls: RefCell::default() }
    }

    pub fn knowing(self, known: Vec<Catalog>) -> Self {
        Self { known, ..self }
    }

    /// Whether the tool of this name is known to change nothing.
    pub fn knows_as_reader(&self, name: &str) -> bool {
        let mut listed = self.known.iter().filter_map(|catalog| catalog.tool(name)).peekable();
        listed.peek().is_some() && listed.all(|tool| !tool.changes_state)
    }

    pub fn permission(&self, tool: &Tool) -> Permission {
        self.policy.as_ref().map_or(Permission::Freely, |policy| policy.permission(tool))
    }

    /// Whether one more call of the tool would pass.
    pub fn allows(&self, tool: &Tool) -> bool {
        match self.permission(tool) {
            Permission::Never => false,
            Permission::Capped => {
                self.capped_calls.borrow().get(&tool.name).copied().unwrap_or(0) < self.cap
            }
            Permission::Freely => true,
        }
    }

    /// Counts the calls in a message that is about to be sent, in a launch that has this `catalog`
    /// and has `created` these things. `false` if it must not be.
    #[must_use]
    pub fn admit(&self, outgoing: &Outgoing, catalog: &Catalog, created: &Created) -> bool {
        let Some(policy) = &self.policy else { return true };
        // A lenient parser may read a call where we read no JSON.
        if outgoing.values().is_empty() {
            return memmem::find(&outgoing.bytes, CALL.as_bytes()).is_none();
        }
        let mut calls = outgoing.values().iter().filter(|message| message.field("method") == CALL);
        calls.all(|call| {
            let none = Value::Object(Map::new());
            let arguments = call.field("params").member("arguments").unwrap_or(&none);
            // Of two members with one key, the server may read the other.
            let is_ambiguous = outgoing.json.as_ref().is_some_and(|it| it.duplicate_key.is_some());
            let takes = |tool: &Tool| policy.admits_arguments(tool, arguments, created);
            !is_ambiguous && self.admit_call(call, outgoing.made_up.as_ref(), catalog, takes)
        })
    }

    fn admit_call(
        &self,
        call: &Value,
        made_up: Option<&MadeUp>,
        catalog: &Catalog,
        takes_arguments: impl Fn(&Tool) -> bool,
    ) -> bool {
        let name = match call.field("params").field("name") {
            Value::String(name) => name.as_str(),
            Value::Null => return true,
            // JavaScript would take `7` for "7", and `["wipe"]` for "wipe".
            Value::Number(number) => return catalog.tool(&number.to_string()).is_none(),
            _ => return false,
        };
        let catalogs = || std::iter::once(catalog).chain(&self.known);
        let mut listed = catalogs().filter_map(|catalog| catalog.tool(name));
        if let Some(tool) = listed.next() {
            return listed.all(|other| self.allows(other) && takes_arguments(other))
                && takes_arguments(tool)
                && self.count(tool);
        }
        // A server may ignore case, and may run tools that it does not list.
        let is_respelled = |tool: &&Rc<Tool>| tool.name.eq_ignore_ascii_case(name);
        let mut respelled = catalogs().flat_map(Catalog::tools).filter(is_respelled).peekable();
        if respelled.peek().is_some() {
            return respelled.all(|tool| takes_arguments(tool) && self.count(tool));
        }
        matches!(made_up, Some(MadeUp::Name(word)) if name.contains(word))
    }

    fn count(&self, tool: &Tool) -> bool {
        let is_allowed = self.allows(tool);
        if is_allowed && self.permission(tool) == Permission::Capped {
            *self.capped_calls.borrow_mut().entry(tool.name.clone()).or_default() += 1;
        }
        is_allowed
    }
}
