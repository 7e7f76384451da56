//! Some rows are most often broken in a tool's own code. Other traffic does not earn them.

use crate::json::JsonExt;
use crate::ledger::Row::{self, *};
use crate::report::ToolStatus;
use crate::session::{Session, Tool};
use crate::verdict::Verdicts;

/// These are about all messages, so they need a call of some tool.
const NEED_A_CALL: [Row; 7] = [
    JsonrpcMessageSchema,
    JsonrpcEveryRequestAnswered,
    JsonrpcResultTypePresent,
    JsonrpcResultTypeKnown,
    LifecycleServerInfoInResults,
    StdioStdoutOnlyMessages,
    StdioOneLinePerMessage,
];

/// These depend on what one tool does, such as returning audio or adding further tools.
const NEED_EACH_CALLED: [Row; 5] = [
    LifecycleRespectVersionRecommended,
    LifecycleRespectVersion,
    ToolsListSameEverywhere,
    PromptsListSameEverywhere,
    ResourcesListSameEverywhere,
];

/// What it would take to earn the row, if the tools that did not run could still break it.
pub fn needed_for(row: Row, session: &Session, verdicts: &Verdicts) -> Option<&'static str> {
    let tools = session.catalog.tools();
    let status = |tool: &Tool| verdicts.tools.get(&tool.name).copied();
    let was_called = |tool| status(tool).is_some_and(ToolStatus::was_called);
    let lacks_output = |tool: &Tool| {
        !tool.definition.field("outputSchema").is_null()
            && status(tool) != Some(ToolStatus::Succeeded)
    };
    if NEED_A_CALL.contains(&row) && !tools.is_empty() && !tools.iter().any(|it| was_called(it)) {
        Some("Call a tool in this revision; allow it with --call.")
    } else if NEED_EACH_CALLED.contains(&row) && !tools.iter().all(|it| was_called(it)) {
        Some("Call every tool in one run; allow them with --call, or give them [examples].")
    } else if row == ToolsResultFitsOutputSchema && tools.iter().any(|it| lacks_output(it)) {
        Some(
            "Each tool that has an outputSchema has to work in one run; allow them with --call, or give them [examples].",
        )
    } else {
        None
    }
}
