//! How each side describes itself.

use super::content::{ICONS, NAME, TITLE};
use super::model::Shape::*;
use super::model::*;
use crate::revision::Revision::*;

pub const IMPLEMENTATION: Shape = Object(&[
    NAME,
    required("version", Text),
    TITLE,
    ICONS,
    optional("description", Text).since(V20251125),
    optional("websiteUrl", Text).since(V20251125),
]);

const EXPERIMENTAL: Field = optional("experimental", Map(&OBJECT));
const EXTENSIONS: Field = optional("extensions", Map(&OBJECT)).since(V20260728);
const LIST_CHANGED: Field = optional("listChanged", Boolean);

/// A capability that is declared by being there.
const fn flag(name: &'static str) -> Field {
    optional(name, OBJECT)
}

const SERVER_TASKS: Shape = Object(&[
    flag("list"),
    flag("cancel"),
    optional("requests", Object(&[optional("tools", Object(&[flag("call")]))])),
]);
pub const SERVER_CAPABILITIES: Shape = Object(&[
    EXPERIMENTAL,
    EXTENSIONS,
    flag("logging"),
    flag("completions").since(V20250326),
    optional("prompts", Object(&[LIST_CHANGED])),
    optional("resources", Object(&[LIST_CHANGED, optional("subscribe", Boolean)])),
    optional("tools", Object(&[LIST_CHANGED])),
    optional("tasks", SERVER_TASKS).only(V20251125),
]);

const CLIENT_TASK_REQUESTS: Shape = Object(&[
    optional("sampling", Object(&[flag("createMessage")])),
    optional("elicitation", Object(&[flag("create")])),
]);
const CLIENT_TASKS: Shape =
    Object(&[flag("list"), flag("cancel"), optional("requests", CLIENT_TASK_REQUESTS)]);
pub const CLIENT_CAPABILITIES: Shape = Object(&[
    EXPERIMENTAL,
    EXTENSIONS,
    optional("roots", Object(&[LIST_CHANGED.until(V20251125)])),
    optional("sampling", Changed(&OBJECT, V20251125, &Object(&[flag("context"), flag("tools")]))),
    optional("elicitation", Changed(&OBJECT, V20251125, &Object(&[flag("form"), flag("url")])))
        .since(V20250618),
    optional("tasks", CLIENT_TASKS).only(V20251125),
]);
