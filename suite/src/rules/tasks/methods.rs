//! The replies to `tasks/*`.

use std::rc::Rc;

use serde_json::Value;

use super::life::Task;
use super::parts::Parts;
use super::{Tasks, check_refusal, negotiation, times};
use crate::client::META_TASK;
use crate::codes::{INVALID_PARAMS, METHOD_NOT_FOUND};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::report::Severity;
use crate::session::{Exchange, Legality, is_final_status};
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
            check_refusal(
                Row::TasksResultMethodRemoved,
                exchange.code() == Some(METHOD_NOT_FOUND),
                self.served.contains("tasks/get"),
                cx,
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
            if (is_there || exchange.code() != Some(INVALID_PARAMS))
                && negotiation::judge_without_extension(exchange, cx)
                && self.served.contains("tasks/get")
            {
                self.parts.pass(Row::TasksMethodsNeedCapability, method, cx);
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
        // A catch-all refuses any method, or gives an empty result. A poll has to find its task too.
        let has = |key| exchange.result().member(key).is_some();
        if !stateless
            && method != "tasks/get"
            && ["tasks", "status", "content"].into_iter().any(has)
        {
            self.parts.pass(Row::TasksMethodsServed, method, cx);
        }
        let place = self.tasks.iter().position(|task| task.id() == task_id);
        if let Some(place) = place {
            let work = &self.tasks[place].creation.request;
            let mut later = self.tasks.range(..place);
            self.tasks[place].is_outlived |=
                later.any(|it| it.creation.request.repeats(work) && it.had_run_out_by(request));
        }
        let parts = &mut self.parts;
        match (method, place.map(|place| &mut self.tasks[place])) {
            ("tasks/list", _) if is_invented => judge_invented_cursor(exchange, is_served, cx),
            ("tasks/list", _) => self.judge_page(exchange, cx),
            ("tasks/get", Some(task)) => judge_get(task, exchange, parts, cx),
            ("tasks/result", Some(task)) => {
                let named = exchange.result().field("_meta").field(META_TASK).field("taskId");
                if !follows_meta(exchange, named, parts, cx) {
                    task.delivered(exchange, cx);
                }
            }
            ("tasks/cancel", Some(task)) => {
                let is_misled =
                    follows_meta(exchange, exchange.result().field("taskId"), parts, cx);
                if !is_misled {
                    judge_cancel(task, exchange, is_served, cx);
                }
            }
            ("tasks/update", Some(task)) => judge_update(task, exchange, cx),
            // The id may be that of a task which we have forgotten, or which another session made.
            _ if task_id.as_str().is_some_and(|id| request.is_made_up(id)) => {
                judge_unknown(exchange, is_served, parts, cx)
            }
            _ => {}
        }
    }

    fn judge_page(&mut self, page: &Exchange, cx: &mut Context) {
        let start = match (page.request.params().member("cursor"), self.walk.take()) {
            (None, _) => {
                self.tasks.iter_mut().for_each(|task| task.listed = false);
                page.request.clone()
            }
            (Some(cursor), Some((start, due))) if *cursor == due => start,
            _ => return,
        };
        let Some(listed) = page.result().field("tasks").as_array() else { return };
        for (index, entry) in listed.iter().enumerate() {
            times::judge(entry, &page.reply, &format!("/result/tasks/{index}"), cx);
            if let Some(task) = self.task(entry.field("taskId")) {
                task.listed_as(entry, &start, cx);
            }
        }
        let next = page.result().field("nextCursor");
        if !next.is_null() {
            if next == page.request.params().field("cursor") {
                cx.doubt(Row::TasksListedIfRetrievable);
            }
            self.walk = Some((start, next.clone()));
            return;
        }
        let is_due = |task: &&mut Task| task.found.is_some_and(|found| found <= start.serial);
        for task in self.tasks.iter_mut().filter(is_due) {
            if task.listed {
                cx.pass(Row::TasksListedIfRetrievable);
                continue;
            }
            let message =
                format!("the task {}, which `tasks/get` finds, is not listed", task.id().brief());
            let violation = Violation::of_method("tasks/list", message).in_reply(
                page,
                "/result/tasks",
                "lacks the task",
            );
            if task.must_exist(cx.session) {
                cx.fail(Row::TasksListedIfRetrievable, violation);
            } else {
                task.unlisted = Some(violation);
            }
        }
    }
}

/// The task that the request's `_meta` names in place of its `taskId`.
fn contradiction(exchange: &Exchange) -> Option<&Value> {
    let request = &exchange.request;
    let related = request.message.meta(META_TASK).member("taskId");
    related.filter(|related| *related != request.params().field("taskId"))
}

fn misled(exchange: &Exchange) -> Violation {
    got(exchange, "a `taskId` that `_meta` contradicts").in_reply(
        exchange,
        "",
        "the parameter has to count",
    )
}

/// Whether a reply, which is about the task `named`, went by the request's `_meta`.
fn follows_meta(exchange: &Exchange, named: &Value, parts: &mut Parts, cx: &mut Context) -> bool {
    let Some(other) = contradiction(exchange) else { return false };
    if named == other {
        cx.fail(Row::TasksParameterOverMeta, misled(exchange));
    } else if named == exchange.request.params().field("taskId")
        && cx.session.tasks.creation(other).is_some()
    {
        // A server may fall back on the parameter where `_meta` names no task.
        parts.pass(Row::TasksParameterOverMeta, exchange.method(), cx);
    }
    named == other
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

fn judge_unknown(exchange: &Exchange, is_served: bool, parts: &mut Parts, cx: &mut Context) {
    let lenient = cx.session.revision.is_stateless() && exchange.method() != "tasks/get";
    let row = if lenient { Row::TasksUnknownIdOnWrite } else { Row::TasksUnknownIdCode };
    cx.record_reaction(&format!("{} of an unknown task", exchange.method()), || {
        exchange.reaction()
    });
    let is_refused = exchange.code() == Some(INVALID_PARAMS);
    if lenient && is_refused && is_served {
        return parts.pass(row, exchange.method(), cx);
    }
    check_refusal(row, is_refused, is_served, cx, || {
        got(exchange, "a task that does not exist").expecting(exchange, INVALID_PARAMS)
    });
}

fn judge_get(task: &mut Task, get: &Rc<Exchange>, parts: &mut Parts, cx: &mut Context) {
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
    if !task.must_exist(session) || is_excused {
        // Nothing is owed.
    } else if contradiction(get).is_some() {
        if !follows_meta(get, get.result().field("taskId"), parts, cx)
            && !is_first
            && (is_unknown || !is_it)
        {
            cx.fail(Row::TasksParameterOverMeta, misled(get));
        }
    } else if !is_it {
        let violation = Violation::of_method("tasks/get", "it returned another task");
        let violation = violation.in_reply(get, "/result/taskId", "not the one asked for");
        cx.fail(SERVED, violation);
    } else if is_found && !has_task {
        cx.doubt(SERVED);
    } else if is_found {
        parts.pass(Row::TasksMethodsServed, "tasks/get", cx);
        // A server that never looks at its task says "working" too.
        let status = get.result().field("status");
        if is_final_status(status) || status == "input_required" {
            cx.pass(Row::TasksGetAnswered);
        }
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
            cx.doubt(SERVED);
            cx.fail(Rule::TaskNotRetrievable, violation.breaking_no_row());
        }
    } else {
        cx.doubt(SERVED);
    }
    if is_found {
        task.polled(get, parts, cx);
    }
}

fn judge_cancel(task: &mut Task, cancel: &Rc<Exchange>, is_served: bool, cx: &mut Context) {
    let (was_over, must_exist) = (task.had_ended_by(&cancel.request), task.must_exist(cx.session));
    task.cancelled |= cancel.error().is_none();
    if task.found.is_none() && cancel.code() == Some(INVALID_PARAMS) {
        // It may have ended already, or have been lost, which `tasks/get` shows.
        let is_owed = cx.session.revision.is_stateless();
        task.refusal = is_owed.then(|| (Row::TasksCancelAcknowledged, unacknowledged(cancel)));
    } else if cx.session.revision.is_stateless() {
        if cancel.error().is_some() && task.end.is_some() && must_exist {
            // The text speaks only of cancelling a task that is under way.
            cx.fail(Rule::TaskCancellationMishandled, unacknowledged(cancel).breaking_no_row());
        } else if must_exist
            && judge_acknowledgement(Row::TasksCancelAcknowledged, cancel, cx)
            && !was_over
        {
            cx.pass(Row::TasksCancelAcknowledged);
        }
    } else if was_over {
        let is_refused = cancel.code() == Some(INVALID_PARAMS);
        // A task that has been dropped gets the same code, so a poll has to find it still.
        task.refused_as_final = is_refused && is_served;
        check_refusal(Row::TasksCancelFinalCode, is_refused, false, cx, || {
            got(cancel, "cancelling a task that had ended").expecting(cancel, INVALID_PARAMS)
        });
    } else if cancel.error().is_some() {
        task.refusal = Some(if is_served && contradiction(cancel).is_some() {
            (Row::TasksParameterOverMeta, misled(cancel))
        } else {
            // The server may have failed for a reason of its own.
            let violation = got(cancel, "cancelling a task that was running");
            let violation = violation.in_reply(cancel, "/error", "expected the cancelled task");
            (Row::TasksCancelSetsStatus, violation.breaking_no_row())
        });
    } else if let Some(status) = cancel.result().member("status") {
        times::judge(cancel.result(), &cancel.reply, "/result", cx);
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
    let is_taken = update.error().is_none();
    let (mut is_open, mut is_repeated, mut is_unasked) = (false, false, false);
    for (key, _) in update.request.params().entries("inputResponses") {
        match task.questions.get_mut(key) {
            Some(question) if question.is_answered => is_repeated = true,
            Some(question) => (question.is_answered, is_open) = (is_taken, true),
            None => is_unasked = true,
        }
    }
    let (acknowledged, ignored) =
        (Row::TasksUpdateAcknowledged, Row::TasksUpdateIgnoresUnknownKeys);
    if is_taken {
        // An answer that changes nothing may take a short cut.
        if judge_acknowledgement(acknowledged, update, cx) && is_open {
            cx.pass(acknowledged);
        }
        task.took_stray_answer = is_unasked && !is_open && task.needs_input;
        task.took_repeated_answer |= is_repeated && !is_open;
    } else if is_open {
        // An answer may be refused for its content.
        cx.doubt(acknowledged);
    } else if (is_unasked || is_repeated) && task.end.is_none() {
        // A task that has ended meanwhile takes no answer.
        let violation = got(update, "an answer under a key that is not open");
        task.refusal = Some((ignored, violation.in_reply(update, "/error", "should be ignored")));
    }
}

/// Returns whether it is the empty result, and nothing more.
fn judge_acknowledgement(row: Row, exchange: &Exchange, cx: &mut Context) -> bool {
    let is_task_field = |key: &&str| exchange.result().member(key).is_some();
    let kind = exchange.result().field("resultType");
    let has_task =
        ["taskId", "status", "task", "result", "inputRequests"].iter().any(is_task_field);
    if exchange.error().is_some() || kind == "task" || has_task {
        cx.fail(row, unacknowledged(exchange));
        return false;
    }
    let mut keys = exchange.reply.value().entries("result").map(|(key, _)| key);
    // The schema lets any result have further members.
    let is_empty = kind == "complete" && keys.all(|key| key == "resultType" || key == "_meta");
    cx.pass_no_row(row);
    if !is_empty {
        cx.doubt(row);
    }
    is_empty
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
