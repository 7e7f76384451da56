//! What a server may ask of a client, and the answers: sampling, elicitation and roots.

use super::content::*;
use super::model::Shape::*;
use super::model::*;
use crate::revision::Revision::*;

const TOOL_USE: Shape = Object(&[required("id", Text), NAME, required("input", OBJECT), META]);
const TOOL_RESULT: Shape = AllOf(&[Object(&[required("toolUseId", Text), META]), TOOL_OUTPUT]);
const SAMPLING_BLOCK: Shape = Tagged(
    "type",
    &[
        TEXT_BLOCK,
        IMAGE_BLOCK,
        AUDIO_BLOCK,
        case("tool_use", TOOL_USE).since(V20251125),
        case("tool_result", TOOL_RESULT).since(V20251125),
    ],
);
const SAMPLING_CONTENT: Shape =
    Changed(&SAMPLING_BLOCK, V20251125, &AnyOf(&[SAMPLING_BLOCK, List(&SAMPLING_BLOCK)]));
const SAMPLING_MESSAGE: Shape =
    Object(&[required("role", ROLE), required("content", SAMPLING_CONTENT), META.since(V20251125)]);
const MODEL_PREFERENCES: Shape = Object(&[
    optional("hints", List(&Object(&[optional("name", Text)]))),
    optional("costPriority", Fraction),
    optional("speedPriority", Fraction),
    optional("intelligencePriority", Fraction),
]);
const TOOL_CHOICE: Shape = Object(&[optional("mode", Word(&["auto", "required", "none"]))]);

pub const SAMPLING: Shape = Object(&[
    required("maxTokens", Integer),
    required("messages", List(&SAMPLING_MESSAGE)),
    optional("modelPreferences", MODEL_PREFERENCES),
    optional("systemPrompt", Text),
    optional("includeContext", Word(&["none", "thisServer", "allServers"])),
    optional("temperature", Number),
    optional("stopSequences", TEXTS),
    optional("metadata", OBJECT),
    optional("tools", List(&TOOL)).since(V20251125),
    optional("toolChoice", TOOL_CHOICE).since(V20251125),
]);

const fn default(shape: Shape) -> Field {
    optional("default", shape).since(V20251125)
}

const TITLED_OPTIONS: Shape = List(&Object(&[required("const", Text), required("title", Text)]));
const FREE_TEXT: Shape = Object(&[
    optional("minLength", Integer),
    optional("maxLength", Integer),
    optional("format", Word(&["email", "uri", "date", "date-time"])),
]);
const NAMED_CHOICE: Shape =
    Object(&[required("enum", TEXTS), optional("enumNames", TEXTS).until(V20250618)]);
const STRING_FIELD: Shape = AllOf(&[
    Object(&[default(Text)]),
    Changed(
        &AnyOf(&[FREE_TEXT, NAMED_CHOICE]),
        V20251125,
        &AnyOf(&[FREE_TEXT, NAMED_CHOICE, Object(&[required("oneOf", TITLED_OPTIONS)])]),
    ),
]);
const NUMBER_FIELD: Shape =
    Object(&[optional("minimum", Number), optional("maximum", Number), default(Number)]);
const CHOICES: Shape = AnyOf(&[
    Object(&[required("type", Word(&["string"])), required("enum", TEXTS)]),
    Object(&[required("anyOf", TITLED_OPTIONS)]),
]);
const CHOICES_FIELD: Shape = Object(&[
    required("items", CHOICES),
    optional("minItems", Integer),
    optional("maxItems", Integer),
    default(TEXTS),
]);
const FORM_FIELD: Shape = AllOf(&[
    Object(&[TITLE, DESCRIPTION]),
    Tagged(
        "type",
        &[
            case("string", STRING_FIELD),
            case("number", NUMBER_FIELD),
            case("integer", NUMBER_FIELD),
            case("boolean", Object(&[optional("default", Boolean)])),
            case("array", CHOICES_FIELD).since(V20251125),
        ],
    ),
]);
const FORM_SCHEMA: Shape = Object(&[
    DIALECT,
    required("type", Word(&["object"])),
    required("properties", Map(&FORM_FIELD)),
    optional("required", TEXTS),
]);
const MESSAGE: Field = required("message", Text);
const FORM: Shape = Object(&[MESSAGE, required("requestedSchema", FORM_SCHEMA)]);
pub const ELICITATION_ID: Field = required("elicitationId", Text).until(V20251125);
const VISIT: Shape = Object(&[MESSAGE, required("url", Text), ELICITATION_ID]);

pub const ELICITATION: Shape =
    Changed(&FORM, V20251125, &Tagged("mode", &[optional("form", FORM), case("url", VISIT)]));

pub const INPUT_REQUESTS: Shape = Map(&Tagged(
    "method",
    &[
        case("sampling/createMessage", Object(&[required("params", SAMPLING)])),
        case("elicitation/create", Object(&[required("params", ELICITATION)])),
        case("roots/list", Object(&[optional("params", Object(&[META]))])),
    ],
));

const ELICITED: Shape = Object(&[
    required("action", Word(&["accept", "decline", "cancel"])),
    optional("content", Map(&AnyOf(&[Text, Number, Boolean, TEXTS]))),
]);
const SAMPLED: Shape =
    AllOf(&[SAMPLING_MESSAGE, Object(&[required("model", Text), optional("stopReason", Text)])]);
const ROOTS: Shape =
    Object(&[required("roots", List(&Object(&[URI, optional("name", Text), META])))]);

pub const INPUT_RESPONSES: Shape = Map(&AnyOf(&[ELICITED, SAMPLED, ROOTS]));
