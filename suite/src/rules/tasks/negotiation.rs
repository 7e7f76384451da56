//! A task comes about only where both sides agreed to it, and each misuse gets its refusal.

use super::check_refusal;
use super::life::Task;
use super::parts::{Parts, WITH_EXTENSION, WITHOUT_EXTENSION};
use crate::client::META_SUBSCRIPTION;
use crate::codes::{INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, MISSING_CAPABILITY};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::schema::Validity;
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

/// What became of the same call before.
#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    pub plain: Option<&'a Exchange>,
    pub task: Option<&'a Task>,
}

impl Earlier<'_> {
    fn was_served(self) -> bool {
        self.plain.is_some_and(|plain| plain.error().is_none())
    }
}

pub fn judge_call(call: &Exchange, earlier: Earlier, parts: &mut Parts, cx: &mut Context) {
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
    if as_task && stateless && declares_extension(request, session) {
        return judge_parameter_beside_extension(call, earlier, parts, cx);
    }
    if as_task && support == TaskSupport::Undeclared {
        return judge_ignored_parameter(call, earlier, parts, cx);
    }
    if stateless {
        return judge_with_extension(call, tool, earlier.task, cx);
    }
    match (support, as_task) {
        (TaskSupport::Required, false) => {
            let holds = matches!(call.code(), Some(METHOD_NOT_FOUND | INVALID_REQUEST));
            check_refusal(
                Rule::TaskRequirementNotEnforced,
                holds,
                earlier.task.is_some(),
                cx,
                || {
                    // A client must not send this, so any refusal is nearly as good.
                    let bound = if call.succeeded() { Severity::Error } else { Severity::Warning };
                    violation("a plain call of a tool that requires a task")
                        .expecting(call, METHOD_NOT_FOUND)
                        .at_most(bound)
                },
            );
        }
        (TaskSupport::Forbidden, true) => {
            let holds = call.code() == Some(METHOD_NOT_FOUND);
            check_refusal(Rule::TaskOnForbiddenTool, holds, earlier.was_served(), cx, || {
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
        // The server may have turned the request down, or have run it on the spot.
        (_, true) if call.error().is_none() && matches!(request.arguments(), Validity::Valid) => {
            cx.doubt(Row::TasksCreateResult)
        }
        (_, false) if is_task && call.result().member("content").is_none() => {
            let violation = violation("a call without the `task` parameter");
            let violation = violation.in_reply(call, "/result/task", "not asked for");
            cx.fail(Rule::TaskNotNegotiated, violation.breaking_no_row());
        }
        _ => {}
    }
}

fn judge_with_extension(call: &Exchange, tool: &Tool, task: Option<&Task>, cx: &mut Context) {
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
        } else if task.is_some() && (call.demands_tasks() || call.succeeded() && call.is_final()) {
            // Only now could the server go by an earlier declaration.
            cx.pass(Row::TasksOnlyForDeclaringRequests);
        }
        if task.is_some_and(|task| task.outcome.is_success)
            && !call.succeeded()
            && !call.demands_tasks()
        {
            cx.doubt(Row::TasksRequiredCapabilityError);
        }
        judge_refusal_without_extension(call, cx);
    } else if is_task && !session.declares("tasks") {
        // A client that declares the extension has to be ready for a task.
        cx.fail(Rule::TaskNotNegotiated, violation("to a server").breaking_no_row());
    }
}

fn heeded(call: &Exchange, outcome: &str) -> Violation {
    let message = format!("a `task` parameter, which means nothing here, got {outcome}");
    let parameter = call.request.message.excerpt_at("/params/task", "must be ignored");
    Violation::of_method(call.method(), message).showing([parameter, call.reply.excerpt()])
}

/// The call may become a task in any case, but not one that the parameter has shaped.
fn judge_parameter_beside_extension(
    call: &Exchange,
    earlier: Earlier,
    parts: &mut Parts,
    cx: &mut Context,
) {
    let row = Row::TasksIgnoreLegacyParameter;
    if !cx.session.declares("tasks") {
        return;
    }
    let is_refused = matches!(call.code(), Some(INVALID_PARAMS | INVALID_REQUEST));
    let usual = earlier.task.map(|task| task.creation.task().field("ttlMs"));
    let wish = call.request.params().field("task").member("ttl");
    match (call.task().member("ttlMs"), usual) {
        _ if is_refused && (usual.is_some() || earlier.was_served()) => {
            cx.fail(row, heeded(call, &call.reaction()))
        }
        (Some(given), Some(usual)) if given == usual && Some(given) != wish => {
            parts.pass(row, WITH_EXTENSION, cx)
        }
        (Some(given), Some(usual)) if given != usual && Some(given) == wish => {
            cx.fail(row, heeded(call, "a task with its `ttl`"))
        }
        (None, None) => {}
        // The server alone decides on a task, but the parameter may have swayed it.
        _ => cx.doubt(row),
    }
}

fn judge_ignored_parameter(call: &Exchange, earlier: Earlier, parts: &mut Parts, cx: &mut Context) {
    let session = cx.session;
    let is_task = !call.task().is_null();
    if call.demands_tasks() && earlier.task.is_some() {
        return parts.pass(Row::TasksIgnoreLegacyParameter, WITHOUT_EXTENSION, cx);
    }
    if !is_task && !earlier.was_served() {
        return;
    }
    if is_task && !session.revision.is_stateless() {
        let message = "it runs a call as a task, and does not declare `tasks.requests.tools.call`";
        let violation =
            Violation::of_server(message).in_reply(call, "/result/task", "not declared");
        return cx.fail(Rule::TaskNotNegotiated, violation);
    }
    if !is_task && call.error().is_none() {
        cx.pass_no_row(Rule::TaskParameterNotIgnored);
        if !call.succeeded() && earlier.plain.is_some_and(Exchange::succeeded) {
            cx.doubt(Rule::TaskParameterNotIgnored);
        } else if !call.succeeded() || !call.is_final() {
            // It may not have come as far as the parameter.
        } else if !session.revision.is_stateless() {
            cx.pass(Row::TasksIgnoreUndeclaredAugmentation);
        } else if earlier.task.is_some() {
            // Only work that can be a task could take the parameter as a wish for one.
            parts.pass(Row::TasksIgnoreLegacyParameter, WITHOUT_EXTENSION, cx);
        }
        return;
    }
    let violation = heeded(call, &if is_task { "a task".to_owned() } else { call.reaction() });
    if is_task {
        cx.doubt(Row::TasksOnlyForDeclaringRequests);
    }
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

/// Only a tool call can be a task, so any other request has to ignore the parameter.
pub fn judge_other_request(exchange: &Exchange, plain: Option<&Exchange>, cx: &mut Context) {
    let (session, request) = (cx.session, &exchange.request);
    if !exchange.task().is_null() && !declares_extension(request, session) {
        // The rule on result types has the finding.
        cx.doubt(Row::TasksOnlyForDeclaringRequests);
    }
    let was_served = if request.is_work() {
        plain.is_some_and(Exchange::succeeded)
    } else {
        session.catalog.listing(Kind::Tools).is_some()
    };
    if request.params().member("task").is_none() || !request.is_legal() || !was_served {
        return;
    }
    let is_task = exchange.result().field("task").member("taskId").is_some();
    if is_task {
        cx.fail(Rule::TaskParameterNotIgnored, heeded(exchange, "a task"));
    } else if exchange.error().is_some() {
        // A client should not send it.
        let violation = heeded(exchange, &exchange.reaction()).at_most(Severity::Warning);
        cx.fail(Rule::TaskParameterNotIgnored, violation);
    } else if !session.revision.is_stateless() && session.declares("tasks.requests.tools.call") {
        cx.pass(Rule::TaskParameterNotIgnored);
    } else {
        // It does not speak for the calls of tools, which have to ignore the parameter too.
        cx.pass_no_row(Rule::TaskParameterNotIgnored);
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
        judge_without_extension(listen, cx);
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

/// Returns whether the request got its refusal.
pub fn judge_without_extension(exchange: &Exchange, cx: &mut Context) -> bool {
    let is_refused = exchange.code() == Some(MISSING_CAPABILITY);
    check_refusal(Rule::TaskMethodWithoutCapability, is_refused, false, cx, || {
        let message = format!("a client without the tasks extension got {}", exchange.reaction());
        Violation::of_method(exchange.method(), message).expecting(exchange, MISSING_CAPABILITY)
    });
    is_refused
}
