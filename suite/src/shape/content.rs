//! What a server offers, and the content that it returns.

use super::model::Shape::*;
use super::model::*;
use crate::revision::Revision::*;

pub const META: Field = optional("_meta", OBJECT).since(V20250618);
pub const NAME: Field = required("name", Text);
pub const URI: Field = required("uri", Text);
pub const TITLE: Field = optional("title", Text).since(V20250618);
pub const DESCRIPTION: Field = optional("description", Text);
pub const ROLE: Shape = Word(&["user", "assistant"]);
const MIME_TYPE: Field = optional("mimeType", Text);

const ICON: Shape = Object(&[
    required("src", Text),
    MIME_TYPE,
    optional("sizes", TEXTS),
    optional("theme", Word(&["light", "dark"])),
]);
pub const ICONS: Field = optional("icons", List(&ICON)).since(V20251125);

const ANNOTATIONS: Field = optional(
    "annotations",
    Object(&[
        optional("audience", List(&ROLE)),
        optional("priority", Fraction),
        optional("lastModified", Text).since(V20250618),
    ]),
);

const LISTED: Shape = Object(&[NAME, TITLE, DESCRIPTION, ICONS, META]);

pub const RESOURCE: Shape =
    AllOf(&[LISTED, Object(&[URI, MIME_TYPE, ANNOTATIONS, optional("size", Integer)])]);

pub const RESOURCE_TEMPLATE: Shape =
    AllOf(&[LISTED, Object(&[required("uriTemplate", Text), MIME_TYPE, ANNOTATIONS])]);

pub const RESOURCE_CONTENTS: Shape = AllOf(&[
    Object(&[URI, MIME_TYPE, META]),
    EitherField(&[required("text", Text), required("blob", Text)]),
]);

const PROMPT_ARGUMENT: Shape = Object(&[NAME, TITLE, DESCRIPTION, optional("required", Boolean)]);
pub const PROMPT: Shape =
    AllOf(&[LISTED, Object(&[optional("arguments", List(&PROMPT_ARGUMENT))])]);

pub const DIALECT: Field = optional("$schema", Text).since(V20251125);
const OBJECT_SCHEMA: Shape = Object(&[
    required("type", Word(&["object"])),
    DIALECT,
    optional("properties", Map(&OBJECT)).until(V20251125),
    optional("required", TEXTS).until(V20251125),
]);
const TOOL_ANNOTATIONS: Shape = Object(&[
    optional("title", Text),
    optional("readOnlyHint", Boolean),
    optional("destructiveHint", Boolean),
    optional("idempotentHint", Boolean),
    optional("openWorldHint", Boolean),
]);
const TOOL_EXECUTION: Shape =
    Object(&[optional("taskSupport", Word(&["forbidden", "optional", "required"]))]);
pub const TOOL: Shape = AllOf(&[
    LISTED,
    Object(&[
        required("inputSchema", OBJECT_SCHEMA),
        optional("outputSchema", Changed(&OBJECT_SCHEMA, V20260728, &Object(&[DIALECT])))
            .since(V20250618),
        optional("annotations", TOOL_ANNOTATIONS).since(V20250326),
        optional("execution", TOOL_EXECUTION).only(V20251125),
    ]),
]);

const MEDIA: Shape =
    Object(&[required("data", Text), required("mimeType", Text), ANNOTATIONS, META]);
pub const TEXT_BLOCK: Field = case("text", Object(&[required("text", Text), ANNOTATIONS, META]));
pub const IMAGE_BLOCK: Field = case("image", MEDIA);
pub const AUDIO_BLOCK: Field = case("audio", MEDIA).since(V20250326);

pub const CONTENT_BLOCK: Shape = Tagged(
    "type",
    &[
        TEXT_BLOCK,
        IMAGE_BLOCK,
        AUDIO_BLOCK,
        case("resource_link", RESOURCE).since(V20250618),
        case("resource", Object(&[required("resource", RESOURCE_CONTENTS), ANNOTATIONS, META])),
    ],
);

pub const PROMPT_MESSAGE: Shape =
    Object(&[required("role", ROLE), required("content", CONTENT_BLOCK)]);

pub const TOOL_OUTPUT: Shape = Object(&[
    optional("isError", Boolean),
    optional("structuredContent", Changed(&OBJECT, V20260728, &Any)).since(V20250618),
    required("content", List(&CONTENT_BLOCK)),
]);
