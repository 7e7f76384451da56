//! The replies to `tasks/*`.

use std::rc::Rc;

use super::life::Task;
use super::{Tasks, check_refusal, negotiation};
use crate::client::META_TASK;
use crate::codes::{INVALID_PARAMS, METHOD_NOT_FOUND};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::session::{Exchange, Legality};
use crate::verdict::{Context, Violation};

const SERVED: [Row; 2] = [Row::TasksMethodsServed, Row::TasksGetAnswered];

/// A violation by a task method, told as "`what` got ...".
fn got(exchange: &Exchange, what: &str) -> Violation {
    Violation::of_method(exchange.method(), format!("{what} got {}", exchange.reaction()))
}

impl Tasks {
    pub(super) fn judge_method(&mut self, exchange: &Rc<Exchange>, cx: &mut Context) {
        let (session, request, method) = (cx.session, &exchange.request, exchange.method());
        let stateless = session.revision.is_stateless();
        let task_id = request.params().field("taskId");
        let is_invented = request.legality() == Legality::BadValue;
        if !(request.legality().is_permitted() || is_invented) || !session.declares("tasks") {
            return;
        }
        if stateless && method == "tasks/result" {
            cx.check(
                Row::TasksResultMethodRemoved,
                exchange.code() == Some(METHOD_NOT_FOUND),
                || {
                    got(exchange, "a method that the extension dropped")
                        .expecting(exchange, METHOD_NOT_FOUND)
                },
            );
            return;
        }
        if !request.is_legal() && !is_invented {
            return;
        }
        let is_served = self.served.contains(method);
        if stateless && !negotiation::declares_extension(request, session) {
            // Of an unknown task from such a client, either mistake may be named.
            let is_there = self.task(task_id).is_some_and(|task| task.must_exist(session));
            if is_there || exchange.code() != Some(INVALID_PARAMS) {
                negotiation::judge_without_extension(exchange, is_served, cx);
            }
            return;
        }
        if !stateless
            && matches!(method, "tasks/list" | "tasks/cancel")
            && !session.declares(&method.replace('/', "."))
        {
            return;
        }
        // The result of a task may be any error, and the extension's other methods have their own rows.
        let has_other_meaning = match method {
            "tasks/result" => self.task(task_id).is_some(),
            _ => stateless && method != "tasks/get",
        };
        if exchange.code() == Some(METHOD_NOT_FOUND) && !has_other_meaning {
            let violation = got(exchange, "a declared method");
            let violation = violation.in_reply(exchange, "/error/code", "not implemented");
            return cx.fail(SERVED, violation);
        }
        let is_known = self.task(task_id).is_some();
        if !stateless && method != "tasks/result" && exchange.error().is_none() {
            if exchange.result().field("_meta").member(META_TASK).is_some() {
                let violation =
                    Violation::of_method(method, "the result names its task in `_meta` too");
                let violation = violation.in_reply(exchange, "/result/_meta", "should be left out");
                cx.fail(Rule::RelatedTaskRedundant, violation);
            } else if is_known {
                cx.pass(Rule::RelatedTaskRedundant);
            }
        }
        if is_known || (method == "tasks/list" && !is_invented) {
            if exchange.error().is_none() {
                self.served.insert(method.to_owned());
            } else if method == "tasks/list" {
                cx.doubt(SERVED);
            }
        }
        match (method, self.task(task_id)) {
            ("tasks/list", _) if is_invented => judge_invented_cursor(exchange, is_served, cx),
            ("tasks/list", _) => self.judge_page(exchange, cx),
            ("tasks/get", Some(task)) => judge_get(task, exchange, cx),
            ("tasks/result", Some(task)) => task.delivered(exchange, cx),
            ("tasks/cancel", Some(task)) => judge_cancel(task, exchange, is_served, cx),
            ("tasks/update", Some(task)) => judge_update(task, exchange, cx),
            // The id may be that of a task which we have forgotten, or which another session made.
            _ if task_id.as_str().is_some_and(|id| request.is_made_up(id)) => {
                judge_unknown(exchange, is_served, cx)
            }
            _ => {}
        }
    }

    fn judge_page(&mut self, page: &Exchange, cx: &mut Context) {
        if page.request.params().member("cursor").is_none() {
            self.walk = page.request.serial;
        }
        let Some(listed) = page.result().field("tasks").as_array() else { return };
        for entry in listed {
            if let Some(task) = self.task(entry.field("taskId")) {
                task.listed = true;
            }
        }
        if !page.result().field("nextCursor").is_null() {
            return;
        }
        let is_due = |task: &&Task| {
            task.found.is_some_and(|found| found <= self.walk) && task.must_exist(cx.session)
        };
        let due: Vec<_> = self.tasks.iter().filter(is_due).collect();
        for task in due {
            cx.check(Row::TasksListedIfRetrievable, task.listed, || {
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

fn judge_invented_cursor(page: &Exchange, is_served: bool, cx: &mut Context) {
    let is_refused = page.code() == Some(INVALID_PARAMS);
    check_refusal(Row::TasksInvalidCursorCode, is_refused, is_served, cx, || {
        let violation =
            got(page, "a cursor that the server never issued").expecting(page, INVALID_PARAMS);
        // With no tasks to page through, ignoring the cursor misleads nobody.
        let is_empty = page.error().is_none() && page.result().list("tasks").is_empty();
        if is_empty { violation.at_most(Severity::Warning) } else { violation }
    });
}

fn judge_unknown(exchange: &Exchange, is_served: bool, cx: &mut Context) {
    let lenient = cx.session.revision.is_stateless() && exchange.method() != "tasks/get";
    let row = if lenient { Row::TasksUnknownIdOnWrite } else { Row::TasksUnknownIdCode };
    cx.record_reaction(&format!("{} of an unknown task", exchange.method()), || {
        exchange.reaction()
    });
    check_refusal(row, exchange.code() == Some(INVALID_PARAMS), is_served, cx, || {
        got(exchange, "a task that does not exist").expecting(exchange, INVALID_PARAMS)
    });
}

fn judge_get(task: &mut Task, get: &Rc<Exchange>, cx: &mut Context) {
    let session = cx.session;
    let (is_first, stateless) = (task.found.is_none(), session.revision.is_stateless());
    let is_it = get.result().text("taskId").is_none_or(|id| task.id() == id);
    let is_found = get.error().is_none() && is_it;
    let has_task =
        get.result().field("taskId") == task.id() && get.result().text("status").is_some();
    let is_unknown = get.code() == Some(INVALID_PARAMS);
    // A server may turn away a poll that comes sooner than it asked.
    let is_excused = get.error().is_some()
        && session.tasks.pace(task.id()).was_early
        && !(is_first && is_unknown);
    let related = get.request.message.meta(META_TASK).field("taskId");
    if !task.must_exist(session) || is_excused {
        // Nothing is owed.
    } else if !related.is_null() && related != task.id() {
        if !is_first && (is_unknown || !is_it) {
            let violation = got(get, "a `taskId` that `_meta` contradicts");
            let violation = violation.in_reply(get, "", "the parameter has to count");
            cx.fail(Row::TasksParameterOverMeta, violation);
        } else if has_task && session.tasks.creation(related).is_some() {
            // A server may fall back on the parameter where `_meta` names no task.
            cx.pass(Row::TasksParameterOverMeta);
        }
    } else if !is_it {
        let violation = Violation::of_method("tasks/get", "it returned another task");
        let violation = violation.in_reply(get, "/result/taskId", "not the one asked for");
        cx.fail(SERVED, violation);
    } else if is_found && !has_task {
        cx.doubt(SERVED);
    } else if is_found {
        cx.pass(SERVED);
        if is_first {
            cx.pass(Row::TasksDurableBeforeReply);
        }
    } else if is_first || is_unknown {
        let violation = got(get, "a task that was just created");
        let violation = violation.in_reply(get, "/error", "expected the task");
        if is_first && stateless {
            cx.fail(Row::TasksDurableBeforeReply, violation);
        } else {
            // Only the extension demands that a new task is there, and neither design says MUST
            // of keeping it.
            cx.doubt(Row::TasksTtlStated);
            cx.fail(Rule::TaskNotRetrievable, violation.breaking_no_row());
        }
    }
    if is_found {
        task.polled(get, cx);
    }
}

fn judge_cancel(task: &mut Task, cancel: &Rc<Exchange>, is_served: bool, cx: &mut Context) {
    let (was_over, must_exist) = (task.had_ended_by(&cancel.request), task.must_exist(cx.session));
    task.cancelled |= cancel.error().is_none();
    if task.found.is_none() && cancel.code() == Some(INVALID_PARAMS) {
        // It may have ended already, or have been lost, which `tasks/get` shows.
    } else if cx.session.revision.is_stateless() {
        if cancel.error().is_some() && task.end.is_some() && must_exist {
            // The text speaks only of cancelling a task that is under way.
            cx.fail(Rule::TaskCancellationMishandled, unacknowledged(cancel).breaking_no_row());
        } else if must_exist {
            judge_acknowledgement(Row::TasksCancelAcknowledged, cancel, cx);
        }
    } else if was_over {
        let is_refused = cancel.code() == Some(INVALID_PARAMS);
        check_refusal(Row::TasksCancelFinalCode, is_refused, is_served, cx, || {
            got(cancel, "cancelling a task that had ended").expecting(cancel, INVALID_PARAMS)
        });
    } else if let Some(status) = cancel.result().member("status") {
        if status == "cancelled" {
            // Only a poll shows that this is true.
            return task.ends(status, &cancel.reply, cx.session);
        }
        let message = format!("the cancelled task has the status {}", status.brief());
        let violation = Violation::of_method("tasks/cancel", message);
        let violation = violation.in_reply(cancel, "/result/status", "must be \"cancelled\"");
        cx.fail(Row::TasksCancelSetsStatus, violation);
    }
}

fn judge_update(task: &mut Task, update: &Exchange, cx: &mut Context) {
    if task.found.is_none() || !task.must_exist(cx.session) {
        return;
    }
    let (mut is_asked, mut is_unasked) = (false, false);
    for (key, _) in update.request.params().entries("inputResponses") {
        match task.questions.get_mut(key) {
            Some(question) => {
                question.is_answered |= update.error().is_none();
                is_asked = true;
            }
            None => is_unasked = true,
        }
    }
    if update.error().is_none() {
        judge_acknowledgement(Row::TasksUpdateAcknowledged, update, cx);
        task.took_stray_answer = is_unasked && !is_asked && task.needs_input;
    } else if is_unasked && !is_asked && task.end.is_none() {
        // An answer may be refused for its content, and an ended task takes none.
        let violation = got(update, "an answer under a key that is not open");
        task.refused_update = Some(violation.in_reply(update, "/error", "should be ignored"));
    }
}

fn judge_acknowledgement(row: Row, exchange: &Exchange, cx: &mut Context) {
    let is_task_field = |key: &&str| exchange.result().member(key).is_some();
    let kind = exchange.result().field("resultType");
    let has_task =
        ["taskId", "status", "task", "result", "inputRequests"].iter().any(is_task_field);
    if exchange.error().is_some() || kind == "task" || has_task {
        cx.fail(row, unacknowledged(exchange));
    } else if kind == "complete" {
        cx.pass(row);
    }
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
