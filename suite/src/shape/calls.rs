//! The parameters of each request and notification.

use super::capabilities::{CLIENT_CAPABILITIES, IMPLEMENTATION};
use super::content::{NAME, TITLE, URI};
use super::input::{ELICITATION, ELICITATION_ID, INPUT_RESPONSES, SAMPLING};
use super::model::Shape::*;
use super::model::*;
use super::tasks::{AS_TASK, TASK_ID, TASK_STATE};
use crate::client::{
    LOG_LEVELS, META_CAPABILITIES, META_CLIENT, META_LOG_LEVEL, META_SUBSCRIPTION, META_VERSION,
};
use crate::revision::Revision::*;

const ID: Shape = AnyOf(&[Text, Integer]);
pub const SUBSCRIPTION_ID: Field = required(META_SUBSCRIPTION, ID).since(V20260728);
const LOG_LEVEL: Shape = Word(&LOG_LEVELS);

const PROGRESS_TOKEN: Field = optional("progressToken", ID);
const STATELESS_META: Shape = Object(&[
    required(META_VERSION, Text),
    required(META_CAPABILITIES, CLIENT_CAPABILITIES),
    optional(META_CLIENT, IMPLEMENTATION),
    optional(META_LOG_LEVEL, LOG_LEVEL),
    PROGRESS_TOKEN,
]);
pub const EVERY_REQUEST: Shape = Object(&[
    optional("_meta", Object(&[PROGRESS_TOKEN])).until(V20251125),
    required("_meta", STATELESS_META).since(V20260728),
]);
pub const EVERY_NOTIFICATION: Shape =
    Object(&[optional("_meta", Object(&[Field { required: false, ..SUBSCRIPTION_ID }]))]);

const PAGE: Shape = Object(&[optional("cursor", Text)]);
const RETRY: Shape = Object(&[
    optional("inputResponses", INPUT_RESPONSES).since(V20260728),
    optional("requestState", Text).since(V20260728),
]);
const INITIALIZE: Shape = Object(&[
    required("protocolVersion", Text),
    required("capabilities", CLIENT_CAPABILITIES),
    required("clientInfo", IMPLEMENTATION),
]);
const PROMPT_ARGUMENTS: Field = optional("arguments", Map(&Text));
const REFERENCE: Shape = Tagged(
    "type",
    &[case("ref/prompt", Object(&[NAME, TITLE])), case("ref/resource", Object(&[URI]))],
);
const COMPLETE: Shape = Object(&[
    required("ref", REFERENCE),
    required("argument", Object(&[NAME, required("value", Text)])),
    optional("context", Object(&[PROMPT_ARGUMENTS])).since(V20250618),
]);
const SUBSCRIPTION: Shape = Object(&[required(
    "notifications",
    Object(&[
        optional("toolsListChanged", Boolean),
        optional("promptsListChanged", Boolean),
        optional("resourcesListChanged", Boolean),
        optional("resourceSubscriptions", TEXTS),
        optional("taskIds", TEXTS),
    ]),
)]);
const CANCELLED: Shape = Object(&[
    required("requestId", ID).until(V20250618),
    optional("requestId", ID).only(V20251125),
    required("requestId", ID).since(V20260728),
    optional("reason", Text),
]);
const PROGRESS: Shape = Object(&[
    required("progressToken", ID),
    required("progress", Number),
    optional("total", Number),
    optional("message", Text).since(V20250326),
]);
const LOG_MESSAGE: Shape =
    Object(&[required("level", LOG_LEVEL), optional("logger", Text), required("data", Any)]);
const ABOUT_TASK: Shape = Object(&[TASK_ID]);

pub static FROM_EITHER: &[Field] = &[
    case("ping", OBJECT).until(V20251125),
    case("notifications/cancelled", CANCELLED),
    case("notifications/progress", PROGRESS).until(V20251125),
    case("tasks/get", ABOUT_TASK).only(V20251125),
    case("tasks/cancel", ABOUT_TASK).only(V20251125),
    case("tasks/result", ABOUT_TASK).only(V20251125),
    case("tasks/list", PAGE).only(V20251125),
    case("notifications/tasks/status", TASK_STATE).only(V20251125),
];

pub static FROM_CLIENT: &[Field] = &[
    case("tools/call", AllOf(&[Object(&[NAME, optional("arguments", OBJECT)]), AS_TASK, RETRY])),
    case("tools/list", PAGE),
    case("prompts/get", AllOf(&[Object(&[NAME, PROMPT_ARGUMENTS]), RETRY])),
    case("prompts/list", PAGE),
    case("resources/read", AllOf(&[Object(&[URI]), RETRY])),
    case("resources/list", PAGE),
    case("resources/templates/list", PAGE),
    case("completion/complete", COMPLETE),
    case("initialize", INITIALIZE).until(V20251125),
    case("resources/subscribe", Object(&[URI])).until(V20251125),
    case("resources/unsubscribe", Object(&[URI])).until(V20251125),
    case("logging/setLevel", Object(&[required("level", LOG_LEVEL)])).until(V20251125),
    case("notifications/initialized", OBJECT).until(V20251125),
    case("notifications/roots/list_changed", OBJECT).until(V20251125),
    case("server/discover", OBJECT).since(V20260728),
    case("subscriptions/listen", SUBSCRIPTION).since(V20260728),
    case("tasks/get", ABOUT_TASK).since(V20260728),
    case("tasks/cancel", ABOUT_TASK).since(V20260728),
    case("tasks/update", Object(&[TASK_ID, required("inputResponses", INPUT_RESPONSES)]))
        .since(V20260728),
];

pub static FROM_SERVER: &[Field] = &[
    case("notifications/message", LOG_MESSAGE),
    case("notifications/resources/updated", Object(&[URI])),
    case("notifications/resources/list_changed", OBJECT),
    case("notifications/prompts/list_changed", OBJECT),
    case("notifications/tools/list_changed", OBJECT),
    case("roots/list", OBJECT).until(V20251125),
    case("sampling/createMessage", AllOf(&[SAMPLING, AS_TASK])).until(V20251125),
    case("elicitation/create", AllOf(&[ELICITATION, AS_TASK])).since(V20250618).until(V20251125),
    case("notifications/elicitation/complete", Object(&[ELICITATION_ID])).only(V20251125),
    case("notifications/progress", PROGRESS).since(V20260728),
    case("notifications/subscriptions/acknowledged", SUBSCRIPTION).since(V20260728),
    case("notifications/tasks", TASK_STATE).since(V20260728),
];
