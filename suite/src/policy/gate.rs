//! The gate that each outgoing message has to pass. What it cannot tell to be allowed, it refuses.

use std::cell::RefCell;

use foldhash::HashMap;
use memchr::memmem;
use serde_json::Value;

use super::{CallPolicy, Permission};
use crate::json::JsonExt;
use crate::made_up::MadeUp;
use crate::session::{Catalog, Outgoing, Tool};

const CALL: &str = "tools/call";

/// Sessions that share a gate share its cap.
pub struct CallGate {
    /// `None` for the user's own scripts, which may call whatever they name.
    policy: Option<CallPolicy>,
    cap: u32,
    capped_calls: RefCell<HashMap<String, u32>>,
}

impl CallGate {
    /// A tool whose permission is capped gets `cap` calls.
    pub fn new(policy: &CallPolicy, cap: u32) -> Self {
        Self { policy: Some(policy.clone()), cap, capped_calls: RefCell::default() }
    }

    pub fn for_own_scripts() -> Self {
        Self { policy: None, cap: 0, capped_calls: RefCell::default() }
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

    /// Counts the calls in a message that is about to be sent. `false` if it must not be.
    #[must_use]
    pub fn admit(&self, outgoing: &Outgoing, catalog: &Catalog) -> bool {
        if self.policy.is_none() {
            return true;
        }
        // A lenient parser may read a call where we read no JSON.
        if outgoing.values().is_empty() {
            return memmem::find(&outgoing.bytes, CALL.as_bytes()).is_none();
        }
        let mut calls = outgoing.values().iter().filter(|message| message.field("method") == CALL);
        calls.all(|call| self.admit_call(call, outgoing.made_up.as_ref(), catalog))
    }

    fn admit_call(&self, call: &Value, made_up: Option<&MadeUp>, catalog: &Catalog) -> bool {
        let Some(name) = call.field("params").text("name") else { return true };
        if let Some(tool) = catalog.tool(name) {
            return self.count(tool);
        }
        // A server may ignore case, and may run tools that it does not list.
        let is_respelled = |tool: &&std::rc::Rc<Tool>| tool.name.eq_ignore_ascii_case(name);
        let mut respelled = catalog.tools().iter().filter(is_respelled).peekable();
        if respelled.peek().is_some() {
            return respelled.all(|tool| self.count(tool));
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
