//! A task comes about only where both sides agreed to it, and each misuse gets its refusal.

use crate::client::META_SUBSCRIPTION;
use crate::codes::{INVALID_REQUEST, METHOD_NOT_FOUND, MISSING_CAPABILITY};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::Severity;
use crate::session::{Exchange, Id, Kind, Message, Sent, Session, TaskSupport, declares};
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
        cx.check(Rule::LegacyTasksKept, old.is_none(), || {
            let violation =
                Violation::of_server("it declares the `tasks` capability of 2025-11-25");
            violation.in_reply(discovery, "/result/capabilities/tasks", "replaced by the extension")
        });
    }
}

/// `plain` is the latest call without a `task` parameter.
pub fn judge_call(call: &Exchange, plain: Option<&Exchange>, cx: &mut Context) {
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
    if as_task && support == TaskSupport::Undeclared {
        return judge_ignored_parameter(call, plain, cx);
    }
    if stateless && is_task {
        let (asked, declared) = (declares_extension(request, session), session.declares("tasks"));
        cx.check(Rule::TaskNotNegotiated, asked && declared, || {
            let side = if asked { "to a server" } else { "from a client" };
            violation(&format!("a call {side} that does not declare the tasks extension")).in_reply(
                call,
                "/result/resultType",
                "not agreed on",
            )
        });
    } else if stateless && call.demands_tasks() {
        cx.pass(Rule::TaskNotNegotiated);
        cx.pass(Rule::TaskRequirementNotEnforced);
    } else if stateless && session.declares("tasks") && call.error().is_some() {
        judge_refusal_without_extension(call, cx);
    }
    match (support, as_task) {
        _ if stateless => {}
        (TaskSupport::Required, false) => {
            let holds = matches!(call.code(), Some(METHOD_NOT_FOUND | INVALID_REQUEST));
            cx.check(Rule::TaskRequirementNotEnforced, holds, || {
                // A client must not send this, so any refusal is nearly as good.
                let bound = if call.succeeded() { Severity::Error } else { Severity::Warning };
                violation("a plain call of a tool that requires a task")
                    .expecting(call, METHOD_NOT_FOUND)
                    .at_most(bound)
            });
        }
        (TaskSupport::Forbidden, true) => {
            cx.check(Rule::TaskOnForbiddenTool, call.code() == Some(METHOD_NOT_FOUND), || {
                let violation = violation("a task call of a tool without task support");
                Violation { subject: Subject::method("tools/call"), ..violation }
                    .expecting(call, METHOD_NOT_FOUND)
            });
        }
        (_, true) if call.succeeded() || call.code() == Some(METHOD_NOT_FOUND) => {
            cx.check(
                Rule::TasksNotServed,
                is_task || call.result().member("task").is_some(),
                || {
                    violation("a task call of a tool with task support").in_reply(
                        call,
                        "/result",
                        "expected `task`",
                    )
                },
            );
        }
        (_, false) if is_task || support == TaskSupport::Optional => {
            cx.check(
                Rule::TaskNotNegotiated,
                !is_task || call.result().member("content").is_some(),
                || {
                    violation("a call without the `task` parameter").in_reply(
                        call,
                        "/result/task",
                        "not asked for",
                    )
                },
            );
        }
        _ => {}
    }
}

fn judge_ignored_parameter(call: &Exchange, plain: Option<&Exchange>, cx: &mut Context) {
    let session = cx.session;
    let is_task = !call.task().is_null();
    let comparable =
        plain.filter(|plain| plain.request.repeats(&call.request) && plain.error().is_none());
    if declares_extension(&call.request, session) || !(is_task || comparable.is_some()) {
        return;
    }
    if is_task && !session.revision.is_stateless() {
        let message = "it runs a call as a task, and does not declare `tasks.requests.tools.call`";
        let violation =
            Violation::of_server(message).in_reply(call, "/result/task", "not declared");
        return cx.fail(Rule::TaskNotNegotiated, violation);
    }
    cx.check(Rule::TaskParameterNotIgnored, !is_task && call.error().is_none(), || {
        let outcome = if is_task { "a task".to_owned() } else { call.reaction() };
        let message = format!("a `task` parameter, which means nothing here, got {outcome}");
        let evidence = [
            call.request.message.excerpt_at("/params/task", "must be ignored"),
            call.reply.excerpt(),
        ];
        // In 2025-11-25 a client must not send it.
        let bound =
            if session.revision.is_stateless() { Severity::Error } else { Severity::Warning };
        Violation::of_method("tools/call", message).showing(evidence).at_most(bound)
    });
}

/// A list is never a task, so the parameter has to be ignored there too.
pub fn judge_listing(listing: &Exchange, cx: &mut Context) {
    let session = cx.session;
    let has_task = listing.request.params().member("task").is_some();
    if has_task && listing.request.is_legal() && session.catalog.listing(Kind::Tools).is_some() {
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
    let message =
        call.reply.value().field("error").text("message").unwrap_or_default().to_lowercase();
    let wants_tasks = message.contains("task")
        && ["extension", "capabilit"].iter().any(|word| message.contains(word));
    if wants_tasks
        && call.code() != Some(MISSING_CAPABILITY)
        && !declares_extension(&call.request, cx.session)
    {
        let message = format!("a call that needs the tasks extension got {}", call.reaction());
        let violation =
            Violation::of(call, cx.session, message).expecting(call, MISSING_CAPABILITY);
        cx.fail(Rule::TaskRequirementNotEnforced, violation);
    }
}

pub fn judge_refused_subscription(listen: &Exchange, cx: &mut Context) {
    let undeclared =
        is_about_tasks(&listen.request) && !declares_extension(&listen.request, cx.session);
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
    if !declares_extension(listen, session) {
        let message = "a client without the tasks extension got a subscription to a task";
        let violation =
            Violation::of_method(listen.method(), message).showing([listen.message.excerpt()]);
        let violation = violation.at(acknowledgement, "/method", "expected error -32021");
        cx.fail(Rule::TaskMethodWithoutCapability, violation);
    }
}

pub fn judge_without_extension(exchange: &Exchange, cx: &mut Context) {
    cx.check(
        Rule::TaskMethodWithoutCapability,
        exchange.code() == Some(MISSING_CAPABILITY),
        || {
            let message =
                format!("a client without the tasks extension got {}", exchange.reaction());
            Violation::of_method(exchange.method(), message).expecting(exchange, MISSING_CAPABILITY)
        },
    );
}
