//! Why the tools could not be tested, should none of them come to do its job.

use super::Context;
use crate::report::CannotTest;
use crate::session::{Kind, Sent};

impl Context<'_> {
    /// Notes why a valid call, or a request for the tools, was turned away. `reason` gives `None`
    /// for a call that was not. Only a tool's first call counts, which has the plainest arguments.
    pub fn note_turned_away(
        &mut self,
        request: &Sent,
        reason: impl FnOnce() -> Option<CannotTest>,
    ) {
        let (revision, verdicts) = (self.session.revision, &mut *self.verdicts);
        let told = |start: &str, joint: &str| {
            let reason = reason()?;
            let cause = format!("{start} in {revision}{joint}{}", reason.cause);
            Some(CannotTest { cause, ..reason })
        };
        if let Some(tool) = &request.tool {
            if !verdicts.turned_away.contains_key(&tool.name) {
                let reason = told("no tool did its job", ", and ");
                verdicts.turned_away.insert(tool.name.clone(), reason);
            }
        } else if request.method() == Kind::Tools.method() && verdicts.failed_list.is_none() {
            verdicts.failed_list = told("the tools could not be listed", ": ");
        }
    }
}
