//! Ties what a sandbox sees to the requests that were running.

use std::collections::HashMap;
use std::rc::Rc;

use super::{Kind, Observation, Sent, Session, Watch};
use crate::touch::{Touch, TouchKind};

const TOUCHES_OF_A_CALL: usize = 32;
const IDLE_TARGETS: usize = 256;
/// FastMCP and others ask these for their newest release as they start, and do well without.
const REGISTRIES: [&str; 2] = ["pypi.org", "registry.npmjs.org"];

/// What is known of the sandbox that a session runs in.
#[derive(Default)]
pub struct SandboxState {
    /// Changes to files are no longer seen.
    pub is_unwatched: bool,
    /// It has refused the server something.
    pub has_refused: bool,
    /// It did so while no request ran, or to a local service. Later requests may count on either.
    pub has_refused_setup: bool,
    /// How far the server had answered when it was last refused something.
    answered_at_refusal: Option<u64>,
    /// What the server touches by itself says nothing of a call.
    pub idle_touches: HashMap<String, Touch>,
}

impl Session {
    /// Whether the server has answered nothing since its sandbox refused it something.
    pub fn is_silent_since_refusal(&self) -> bool {
        let answered = self.sandbox.as_ref().and_then(|it| it.answered_at_refusal);
        answered.is_some() && answered == self.pairing.answered
    }

    pub(super) fn note_touch(&mut self, touch: Touch, watch: Watch) {
        let is_work = |sent: &&Rc<Sent>| {
            sent.is_awaited() && !sent.is_ping() && Kind::listed_by(sent.method()).is_none()
        };
        let running = self.in_flight().filter(is_work).filter(|_| self.is_open());
        let running = Vec::from_iter(running.cloned());
        let sandbox = self.sandbox.get_or_insert_default();
        let is_update_check = running.is_empty() && REGISTRIES.contains(&&*touch.target);
        if touch.is_refusal() && !is_update_check {
            (sandbox.has_refused, sandbox.answered_at_refusal) = (true, self.pairing.answered);
            sandbox.has_refused_setup |= running.is_empty() || touch.kind == TouchKind::Connected;
            running.iter().for_each(|sent| sent.was_refused.set(true));
        }
        if running.is_empty() && sandbox.idle_touches.len() < IDLE_TARGETS {
            let worst = sandbox.idle_touches.entry(touch.target.clone()).or_insert(touch.clone());
            worst.kind = worst.kind.min(touch.kind);
        }
        if let [only] = &running[..]
            && !sandbox.idle_touches.contains_key(&touch.target)
        {
            let mut touches = only.touches.borrow_mut();
            if touches.len() < TOUCHES_OF_A_CALL && !touches.contains(&touch) {
                touches.push(touch.clone());
            }
        }
        let name = |sent: &Rc<Sent>| sent.tool.as_ref().map(Rc::as_ptr);
        let is_one_tool = running.iter().all(|sent| name(sent) == name(&running[0]));
        let tool = running.first().filter(|_| is_one_tool).and_then(|sent| sent.tool.as_deref());
        watch(self, Observation::Touched(&touch, tool));
    }
}
