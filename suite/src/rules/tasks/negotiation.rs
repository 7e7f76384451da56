//! A task comes about only where both sides agreed to it, and each misuse gets its refusal.

use super::check_refusal;
use crate::client::META_SUBSCRIPTION;
use crate::codes::{INVALID_REQUEST, METHOD_NOT_FOUND, MISSING_CAPABILITY};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::session::{Exchange, Id, Kind, Message, Sent, Session, TaskSupport, Tool, declares};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

pub fn declares_extension(request: &Sent, session: &Session) -> bool {
    declares(session.client_capabilities(Some(request)), session.revision, "tasks")
}

pub fn is_about_tasks(listen: &Sent) -> bool {
    !listen.params().field("notifications").list("taskIds").is_empty()
}

pub fn judge_capabilities(discovery: &Exchange, cx: &mut Context) {
    let session = cx.session;
    let old = discovery.result().field("capabilities").member("tasks");
    if session.revision.is_stateless() && (old.is_some() || session.declares("tasks")) {
        cx.check(Row::TasksNoLegacyCapability, old.is_none(), || {
            let violation =
                Violation::of_server("it declares the `tasks` capability of 2025-11-25");
            violation.in_reply(discovery, "/result/capabilities/tasks", "replaced by the extension")
        });
    }
}

/// `plain` is the latest call without a `task` parameter. `was_task` says that the same call has
/// been run as a task before.
pub fn judge_call(call: &Exchange, plain: Option<&Exchange>, was_task: bool, cx: &mut Context) {
    let (session, request) = (cx.session, &call.request);
    let Some(tool) = request.tool.as_ref() else { return };
    if !request.legality().is_permitted() {
        return;
    }
    let (as_task, is_task) = (request.params().member("task").is_some(), !call.task().is_null());
    let support = session.task_support(tool);
    let reaction = || if is_task { "a task".to_owned() } else { call.reaction() };
    let violation = |what: &str| Violation::of(call, session, format!("{what} got {}", reaction()));
    let stateless = session.revision.is_stateless();
    let plain = plain.filter(|plain| plain.request.repeats(request) && plain.error().is_none());
    if as_task && support == TaskSupport::Undeclared {
        return judge_ignored_parameter(call, plain, was_task, cx);
    }
    if stateless {
        return judge_with_extension(call, tool, was_task, cx);
    }
    match (support, as_task) {
        (TaskSupport::Required, false) => {
            let holds = matches!(call.code(), Some(METHOD_NOT_FOUND | INVALID_REQUEST));
            check_refusal(Rule::TaskRequirementNotEnforced, holds, was_task, cx, || {
                // A client must not send this, so any refusal is nearly as good.
                let bound = if call.succeeded() { Severity::Error } else { Severity::Warning };
                violation("a plain call of a tool that requires a task")
                    .expecting(call, METHOD_NOT_FOUND)
                    .at_most(bound)
            });
        }
        (TaskSupport::Forbidden, true) => {
            let holds = call.code() == Some(METHOD_NOT_FOUND);
            check_refusal(Rule::TaskOnForbiddenTool, holds, plain.is_some(), cx, || {
                let violation = violation("a task call of a tool without task support");
                Violation { subject: Subject::method("tools/call"), ..violation }
                    .expecting(call, METHOD_NOT_FOUND)
            });
        }
        (_, true) if call.succeeded() || call.code() == Some(METHOD_NOT_FOUND) => {
            if call.result().member("task").is_none() {
                let violation = violation("a task call of a tool with task support");
                let violation = violation.in_reply(call, "/result", "expected `task`");
                cx.fail(Row::TasksCreateResult, violation);
            } else if call.task().text("taskId").is_some() {
                cx.pass(Row::TasksCreateResult);
                cx.pass(Row::TasksCapabilityDeclared);
            }
        }
        (_, false) if is_task && call.result().member("content").is_none() => {
            let violation = violation("a call without the `task` parameter");
            let violation = violation.in_reply(call, "/result/task", "not asked for");
            cx.fail(Rule::TaskNotNegotiated, violation.breaking_no_row());
        }
        _ => {}
    }
}

fn judge_with_extension(call: &Exchange, tool: &Tool, was_task: bool, cx: &mut Context) {
    let (session, is_task) = (cx.session, !call.task().is_null());
    let violation = |side: &str| {
        let message = format!("a call {side} that does not declare the tasks extension got a task");
        Violation::of(call, session, message).in_reply(call, "/result/resultType", "not agreed on")
    };
    if !(is_task || call.demands_tasks() || session.tasks.has_made_task(tool)) {
        // Nothing shows that the tool has to do with tasks.
    } else if !declares_extension(&call.request, session) {
        if is_task {
            cx.fail(Row::TasksOnlyForDeclaringRequests, violation("from a client"));
        } else if call.demands_tasks() || (was_task && call.succeeded() && call.is_final()) {
            cx.pass(Row::TasksOnlyForDeclaringRequests);
        }
        judge_refusal_without_extension(call, cx);
    } else if is_task && !session.declares("tasks") {
        // A client that declares the extension has to be ready for a task.
        cx.fail(Rule::TaskNotNegotiated, violation("to a server").breaking_no_row());
    }
}

fn judge_ignored_parameter(
    call: &Exchange,
    plain: Option<&Exchange>,
    was_task: bool,
    cx: &mut Context,
) {
    let session = cx.session;
    let is_task = !call.task().is_null();
    if declares_extension(&call.request, session) || !(is_task || plain.is_some()) {
        return;
    }
    if is_task && !session.revision.is_stateless() {
        let message = "it runs a call as a task, and does not declare `tasks.requests.tools.call`";
        let violation =
            Violation::of_server(message).in_reply(call, "/result/task", "not declared");
        return cx.fail(Rule::TaskNotNegotiated, violation);
    }
    if !is_task && call.error().is_none() {
        // With the extension, only work that can be a task could take the parameter as a wish for one.
        let could_heed = was_task || !session.revision.is_stateless();
        if could_heed && call.succeeded() && call.is_final() {
            cx.pass(Rule::TaskParameterNotIgnored);
        } else {
            cx.pass_no_row(Rule::TaskParameterNotIgnored);
        }
        return;
    }
    let outcome = if is_task { "a task".to_owned() } else { call.reaction() };
    let message = format!("a `task` parameter, which means nothing here, got {outcome}");
    let parameter = call.request.message.excerpt_at("/params/task", "must be ignored");
    let violation =
        Violation::of_method("tools/call", message).showing([parameter, call.reply.excerpt()]);
    if !session.revision.is_stateless() {
        // A client must not send it.
        cx.fail(Rule::TaskParameterNotIgnored, violation.at_most(Severity::Warning));
    } else if is_task || session.declares("tasks") {
        cx.fail(Rule::TaskParameterNotIgnored, violation);
    } else {
        // The extension does not bind a server that lacks it.
        cx.fail(Rule::TaskParameterNotIgnored, violation.breaking_no_row());
    }
}

/// A list is never a task, so the parameter has to be ignored there too.
pub fn judge_listing(listing: &Exchange, cx: &mut Context) {
    let session = cx.session;
    let has_task = listing.request.params().member("task").is_some();
    if has_task && listing.request.is_legal() && session.catalog.listing(Kind::Tools).is_some() {
        // A list speaks for the server only where no call of a tool has to ignore the parameter.
        let is_last_occasion = !session.revision.is_stateless()
            && session.declares("tasks.requests.tools.call")
            && listing.result().field("tools").is_array();
        if listing.error().is_none() && !is_last_occasion {
            return cx.pass_no_row(Rule::TaskParameterNotIgnored);
        }
        cx.check(Rule::TaskParameterNotIgnored, listing.error().is_none(), || {
            let message =
                format!("a `task` parameter, which means nothing here, got {}", listing.reaction());
            let violation = Violation::of_method(listing.method(), message).in_reply(
                listing,
                "/error",
                "expected the list",
            );
            // A client should not send it.
            violation.at_most(Severity::Warning)
        });
    }
}

/// An error that speaks of tasks, to a client without them, is the refusal in the wrong form.
fn judge_refusal_without_extension(call: &Exchange, cx: &mut Context) {
    if call.demands_tasks() {
        return cx.pass(Rule::TaskRequirementNotEnforced);
    }
    let message =
        call.reply.value().field("error").text("message").unwrap_or_default().to_lowercase();
    let wants_tasks = message.contains("task")
        && ["extension", "capabilit"].iter().any(|word| message.contains(word));
    if wants_tasks && call.code() != Some(MISSING_CAPABILITY) {
        let message = format!("a call that needs the tasks extension got {}", call.reaction());
        let violation =
            Violation::of(call, cx.session, message).expecting(call, MISSING_CAPABILITY);
        cx.fail(Rule::TaskRequirementNotEnforced, violation);
    }
}

pub fn judge_refused_subscription(listen: &Exchange, cx: &mut Context) {
    let undeclared = cx.session.declares("tasks")
        && is_about_tasks(&listen.request)
        && !declares_extension(&listen.request, cx.session);
    // A server need not have subscriptions at all.
    if undeclared && listen.code().is_some_and(|code| code != METHOD_NOT_FOUND) {
        judge_without_extension(listen, false, cx);
    }
}

pub fn judge_subscription(acknowledgement: &Message, cx: &mut Context) {
    let session = cx.session;
    let listen =
        Id::of(acknowledgement.meta(META_SUBSCRIPTION)).and_then(|id| session.request(&id));
    let Some(listen) = listen.filter(|listen| is_about_tasks(listen)) else { return };
    if session.declares("tasks") && !declares_extension(listen, session) {
        let message = "a client without the tasks extension got a subscription to a task";
        let violation =
            Violation::of_method(listen.method(), message).showing([listen.message.excerpt()]);
        let violation = violation.at(acknowledgement, "/method", "expected error -32021");
        cx.fail(Rule::TaskMethodWithoutCapability, violation);
    }
}

pub fn judge_without_extension(exchange: &Exchange, is_served: bool, cx: &mut Context) {
    check_refusal(
        Rule::TaskMethodWithoutCapability,
        exchange.code() == Some(MISSING_CAPABILITY),
        is_served,
        cx,
        || {
            let message =
                format!("a client without the tasks extension got {}", exchange.reaction());
            Violation::of_method(exchange.method(), message).expecting(exchange, MISSING_CAPABILITY)
        },
    );
}
