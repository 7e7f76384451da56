//! The result of each request that a client can make.

use super::calls::SUBSCRIPTION_ID;
use super::capabilities::{IMPLEMENTATION, SERVER_CAPABILITIES};
use super::content::*;
use super::input::INPUT_REQUESTS;
use super::model::Shape::*;
use super::model::*;
use super::tasks::{TASK, TASK_CREATED, TASK_STATE};
use crate::client::META_SERVER;
use crate::revision::Revision::*;

const SERVER_INFO: Field = optional(META_SERVER, IMPLEMENTATION).since(V20260728);
pub const EVERY_RESULT: Shape = Object(&[
    required("resultType", Text).since(V20260728),
    optional("_meta", Object(&[SERVER_INFO])),
]);

const CACHEABLE: Shape = Object(&[
    required("ttlMs", Count).since(V20260728),
    required("cacheScope", Word(&["public", "private"])).since(V20260728),
]);

/// A page with the list of this name.
macro_rules! page {
    ($name:literal, $item:expr) => {
        AllOf(&[CACHEABLE, Object(&[optional("nextCursor", Text), required($name, List(&$item))])])
    };
}

const INTRODUCTION: Shape = Object(&[
    required("capabilities", SERVER_CAPABILITIES),
    optional("instructions", Text),
    required("protocolVersion", Text).until(V20251125),
    required("serverInfo", IMPLEMENTATION).until(V20251125),
    required("supportedVersions", TEXTS).since(V20260728),
]);
const CONTENTS: Shape = Object(&[required("contents", List(&RESOURCE_CONTENTS))]);
const COMPLETION: Shape = Object(&[
    required("values", ShortList(&Text, 100)),
    optional("total", Integer),
    optional("hasMore", Boolean),
]);

/// Results that are complete. A method that is not here has no fields of its own.
pub static COMPLETE: &[Field] = &[
    case("tools/call", TOOL_OUTPUT),
    case("tools/list", page!("tools", TOOL)),
    case("prompts/get", Object(&[DESCRIPTION, required("messages", List(&PROMPT_MESSAGE))])),
    case("prompts/list", page!("prompts", PROMPT)),
    case("resources/read", AllOf(&[CACHEABLE, CONTENTS])),
    case("resources/list", page!("resources", RESOURCE)),
    case("resources/templates/list", page!("resourceTemplates", RESOURCE_TEMPLATE)),
    case("completion/complete", Object(&[required("completion", COMPLETION)])),
    case("initialize", INTRODUCTION).until(V20251125),
    case("server/discover", AllOf(&[CACHEABLE, INTRODUCTION])).since(V20260728),
    case("subscriptions/listen", Object(&[required("_meta", Object(&[SUBSCRIPTION_ID]))]))
        .since(V20260728),
    case("tasks/get", TASK_STATE).since(V20251125),
    case("tasks/cancel", TASK).only(V20251125),
    case("tasks/list", page!("tasks", TASK)).only(V20251125),
];

const INPUT_REQUIRED: Shape = AllOf(&[
    Object(&[optional("inputRequests", INPUT_REQUESTS), optional("requestState", Text)]),
    EitherField(&[required("inputRequests", Any), required("requestState", Any)]),
]);

macro_rules! result_types {
    ($($word:literal),*) => {
        const { Object(&[required("resultType", Word(&[$($word),*]))]) }
    };
}

/// The shape of a result whose `resultType` is not `complete`, or the types that the method has.
pub fn incomplete(method: &str, result_type: &str) -> Shape {
    match (method, result_type) {
        ("tools/call" | "prompts/get" | "resources/read", "input_required") => INPUT_REQUIRED,
        ("tools/call", "task") => TASK_CREATED,
        ("tools/call", _) => result_types!("complete", "input_required", "task"),
        ("prompts/get" | "resources/read", _) => result_types!("complete", "input_required"),
        _ => result_types!("complete"),
    }
}
