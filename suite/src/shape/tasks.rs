//! Tasks: part of the core in 2025-11-25, and an extension in 2026-07-28.

use super::input::INPUT_REQUESTS;
use super::model::Shape::*;
use super::model::*;
use crate::revision::Revision::*;

pub const TASK_ID: Field = required("taskId", Text);
/// Asks for a request to be run as a task.
pub const AS_TASK: Shape =
    Object(&[optional("task", Object(&[optional("ttl", Integer)])).only(V20251125)]);

const BESIDE_STATUS: Shape = Object(&[
    TASK_ID,
    optional("statusMessage", Text),
    required("createdAt", Text),
    required("lastUpdatedAt", Text),
    required("ttl", AnyOf(&[Integer, Null])).only(V20251125),
    optional("pollInterval", Integer).only(V20251125),
    required("ttlMs", AnyOf(&[Integer, Null])).since(V20260728),
    optional("pollIntervalMs", Integer).since(V20260728),
]);
const STATUS: Shape = Word(&["working", "input_required", "completed", "failed", "cancelled"]);
pub const TASK: Shape = AllOf(&[BESIDE_STATUS, Object(&[required("status", STATUS)])]);

const STATUS_WITH_PAYLOAD: Shape = Tagged(
    "status",
    &[
        case("working", OBJECT),
        case("input_required", Object(&[required("inputRequests", INPUT_REQUESTS)])),
        case("completed", Object(&[required("result", OBJECT)])),
        case("failed", Object(&[required("error", OBJECT)])),
        case("cancelled", OBJECT),
    ],
);
/// A task as it is polled or pushed.
pub const TASK_STATE: Shape =
    Changed(&TASK, V20260728, &AllOf(&[BESIDE_STATUS, STATUS_WITH_PAYLOAD]));

pub const TASK_CREATED: Shape = Changed(&Object(&[required("task", TASK)]), V20260728, &TASK);
