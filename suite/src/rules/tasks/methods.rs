//! The replies to `tasks/*`.

use std::rc::Rc;

use serde_json::Value;

use super::life::Task;
use super::{Tasks, negotiation};
use crate::client::META_TASK;
use crate::codes::{INVALID_PARAMS, METHOD_NOT_FOUND};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::Severity;
use crate::session::Exchange;
use crate::verdict::{Context, Violation};

/// A violation by a task method, told as "`what` got ...".
fn got(exchange: &Exchange, what: &str) -> Violation {
    Violation::of_method(exchange.method(), format!("{what} got {}", exchange.reaction()))
}

impl Tasks {
    pub(super) fn judge_method(&mut self, exchange: &Rc<Exchange>, cx: &mut Context) {
        let (session, request, method) = (cx.session, &exchange.request, exchange.method());
        let stateless = session.revision.is_stateless();
        if !request.legality().is_permitted() || !session.declares("tasks") {
            return;
        }
        let task_id = request.params().field("taskId");
        if stateless && method == "tasks/result" {
            cx.check(Rule::LegacyTasksKept, exchange.code() == Some(METHOD_NOT_FOUND), || {
                got(exchange, "a method that the extension dropped")
                    .expecting(exchange, METHOD_NOT_FOUND)
            });
            return;
        }
        if !request.is_legal() {
            return;
        }
        if stateless && !negotiation::declares_extension(request, session) {
            // Of an unknown task from such a client, either mistake may be named.
            if self.task(task_id).is_some() || exchange.code() != Some(INVALID_PARAMS) {
                negotiation::judge_without_extension(exchange, cx);
            }
            return;
        }
        let declared = stateless
            || !matches!(method, "tasks/list" | "tasks/cancel")
            || session.declares(&method.replace('/', "."));
        // The result of a task may be any error.
        let is_outcome = method == "tasks/result" && self.task(task_id).is_some();
        if !declared
            || !(is_outcome
                || cx.check(
                    Rule::TasksNotServed,
                    exchange.code() != Some(METHOD_NOT_FOUND),
                    || {
                        got(exchange, "a declared method").in_reply(
                            exchange,
                            "/error/code",
                            "not implemented",
                        )
                    },
                ))
        {
            return;
        }
        if !stateless && method != "tasks/result" && exchange.error().is_none() {
            let related = exchange.result().field("_meta").member(META_TASK);
            cx.check(Rule::RelatedTaskRedundant, related.is_none(), || {
                let violation =
                    Violation::of_method(method, "the result names its task in `_meta` too");
                violation.in_reply(exchange, "/result/_meta", "should be left out")
            });
        }
        match (method, self.task(task_id)) {
            ("tasks/list", _) => self.judge_page(exchange, cx),
            ("tasks/get", Some(task)) => judge_get(task, exchange, cx),
            ("tasks/result", Some(task)) => task.delivered(exchange, cx),
            ("tasks/cancel", Some(task)) => judge_cancel(task, exchange, cx),
            ("tasks/update", Some(task)) => judge_update(task, exchange, cx),
            // The id may be that of a task which we have forgotten, or which another session made.
            _ if task_id.as_str().is_some_and(|id| request.is_made_up(id)) => {
                judge_unknown(exchange, cx)
            }
            _ => {}
        }
    }

    fn judge_page(&mut self, page: &Exchange, cx: &mut Context) {
        match page.request.params().member("cursor") {
            None => self.walk = page.request.serial,
            Some(cursor) if *cursor == self.cursor => {}
            Some(_) => {
                cx.check(Rule::UnknownTaskMishandled, page.code() == Some(INVALID_PARAMS), || {
                    let violation = got(page, "a cursor that the server never issued")
                        .expecting(page, INVALID_PARAMS);
                    // With no tasks to page through, ignoring the cursor misleads nobody.
                    let is_empty = page.error().is_none() && page.result().list("tasks").is_empty();
                    if is_empty { violation.at_most(Severity::Warning) } else { violation }
                });
                return;
            }
        }
        let Some(listed) = page.result().field("tasks").as_array() else { return };
        self.cursor = page.result().field("nextCursor").clone();
        for entry in listed {
            if let Some(task) = self.task(entry.field("taskId")) {
                task.listed = true;
            }
        }
        if !self.cursor.is_null() {
            return;
        }
        let is_due = |task: &&Task| {
            task.found.is_some_and(|found| found <= self.walk) && task.must_exist(cx.session)
        };
        let due: Vec<_> = self.tasks.iter().filter(is_due).collect();
        for task in due {
            cx.check(Rule::TaskNotRetrievable, task.listed, || {
                let message = format!(
                    "the task {}, which `tasks/get` finds, is not listed",
                    task.id().brief()
                );
                Violation::of_method("tasks/list", message).in_reply(
                    page,
                    "/result/tasks",
                    "lacks the task",
                )
            });
        }
    }
}

fn judge_unknown(exchange: &Exchange, cx: &mut Context) {
    let lenient = cx.session.revision.is_stateless() && exchange.method() != "tasks/get";
    let rule = if lenient { Rule::UnknownTaskAcknowledged } else { Rule::UnknownTaskMishandled };
    cx.record_reaction(&format!("{} of an unknown task", exchange.method()), || {
        exchange.reaction()
    });
    cx.check(rule, exchange.code() == Some(INVALID_PARAMS), || {
        got(exchange, "a task that does not exist").expecting(exchange, INVALID_PARAMS)
    });
}

fn judge_get(task: &mut Task, get: &Rc<Exchange>, cx: &mut Context) {
    let is_it = get.result().text("taskId").is_none_or(|id| task.id() == id);
    let is_found = get.error().is_none() && is_it;
    if !get.request.message.meta(META_TASK).is_null() {
        if task.found.is_some() && task.must_exist(cx.session) {
            cx.check(Rule::UnknownTaskMishandled, is_found, || {
                let violation = got(get, "a `taskId` that `_meta` contradicts");
                violation.in_reply(get, "", "the parameter has to count")
            });
        }
    } else if task.must_exist(cx.session)
        // Later polls may be turned away for coming too often.
        && (is_found || task.found.is_none() || get.code() == Some(INVALID_PARAMS) || !is_it)
    {
        cx.check(Rule::TaskNotRetrievable, is_found, || {
            if is_it {
                got(get, "a task that was just created").in_reply(
                    get,
                    "/error",
                    "expected the task",
                )
            } else {
                Violation::of_method("tasks/get", "it returned another task").in_reply(
                    get,
                    "/result/taskId",
                    "not the one asked for",
                )
            }
        });
    }
    if is_found {
        task.polled(get, cx);
    }
}

fn judge_cancel(task: &mut Task, cancel: &Rc<Exchange>, cx: &mut Context) {
    let rule = Rule::TaskCancellationMishandled;
    let (was_over, must_exist) = (task.had_ended_by(&cancel.request), task.must_exist(cx.session));
    task.cancelled = true;
    if task.found.is_none() && cancel.code() == Some(INVALID_PARAMS) {
        // It may have ended already, or have been lost, which `tasks/get` shows.
    } else if cx.session.revision.is_stateless() {
        if must_exist {
            cx.check(rule, is_acknowledgement(cancel), || unacknowledged(cancel));
        }
    } else if was_over {
        cx.check(rule, cancel.code() == Some(INVALID_PARAMS), || {
            got(cancel, "cancelling a task that had ended").expecting(cancel, INVALID_PARAMS)
        });
    } else if let Some(status) = cancel.result().member("status") {
        let holds = cx.check(rule, status == "cancelled", || {
            let message = format!("the cancelled task has the status {}", status.brief());
            Violation::of_method("tasks/cancel", message).in_reply(
                cancel,
                "/result/status",
                "must be \"cancelled\"",
            )
        });
        if holds {
            task.ends(status, &cancel.reply, cx.session);
        }
    }
}

fn judge_update(task: &mut Task, update: &Exchange, cx: &mut Context) {
    let answers = update.request.params().field("inputResponses").as_object();
    let keys = || answers.into_iter().flat_map(|answers| answers.keys());
    let is_asked = keys().any(|key| task.questions.contains_key(key));
    // An answer may be refused for its content, and an ended task takes none.
    if task.found.is_none()
        || !task.must_exist(cx.session)
        || (update.error().is_some() && (is_asked || task.end.is_some()))
    {
        return;
    }
    if update.error().is_some() {
        return task.refused_update =
            Some(got(update, "an answer under a key that is not open").in_reply(
                update,
                "/error",
                "should be ignored",
            ));
    }
    cx.check(Rule::TaskInputMishandled, is_acknowledgement(update), || unacknowledged(update));
}

fn is_acknowledgement(exchange: &Exchange) -> bool {
    let is_task_field = |key: &&str| exchange.result().member(key).is_some();
    exchange.error().is_none()
        && exchange.result().field("resultType") != &Value::from("task")
        && !["taskId", "status", "task", "result", "inputRequests"].iter().any(is_task_field)
}

fn unacknowledged(exchange: &Exchange) -> Violation {
    let message = match exchange.error() {
        Some(_) => format!("a task of this client got {}", exchange.reaction()),
        None => "the acknowledgement holds a task".to_owned(),
    };
    Violation::of_method(exchange.method(), message).in_reply(
        exchange,
        "/result",
        "must be an empty result",
    )
}
