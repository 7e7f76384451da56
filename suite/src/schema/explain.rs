//! Puts the validator's errors into the words of a [`Mismatch`].

use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::{JsonType, ValidationError};
use serde_json::Value;

use crate::evidence::shorten;
use crate::shape::mismatch::{alternatives, quote, type_of};
use crate::shape::{Mismatch, Problem};
use crate::wire::json::pointer_step;

const COMPLAINT_CHARACTERS: usize = 240;

pub fn mismatch(error: &ValidationError, whole: &str) -> Mismatch {
    let (pointer, instance) = (error.instance_path().to_string(), error.instance());
    let member = |key: &str| format!("{pointer}/{}", pointer_step(key));
    let wrong = |found: String, choices: String| {
        let wanted = shorten(&format!("must be {choices}"), COMPLAINT_CHARACTERS);
        Mismatch::wrong(pointer.clone(), whole, &format!("is {found}"), wanted)
    };
    let wrong_type = |types: Vec<JsonType>| {
        let found = if instance.is_f64() { quote(instance) } else { type_of(instance).to_owned() };
        wrong(found, alternatives(types.into_iter().map(with_article)))
    };
    let complaint = match error.kind() {
        Kind::Required { property } => {
            return Mismatch::missing(member(property.as_str().unwrap_or_default()), whole);
        }
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected }
            if !unexpected.is_empty() =>
        {
            let mismatch =
                Mismatch::new(member(&unexpected[0]), whole, "is not allowed by the schema");
            return Mismatch { problem: Problem::Unexpected, ..mismatch };
        }
        Kind::Type { .. } => return wrong_type(wanted_types(error)),
        Kind::Format { format } => {
            format!("is {}, which is not in the format `{format}`", quote(instance))
        }
        Kind::Enum { options } => {
            let options = options.as_array().into_iter().flatten().map(quote);
            return wrong(quote(instance), alternatives(options));
        }
        Kind::AnyOf { context } | Kind::OneOfNotValid { context } => {
            // A branch for another type says nothing about what the value was meant to be.
            let (other_types, meant): (Vec<_>, Vec<_>) =
                context.iter().filter_map(|errors| errors.first()).partition(|branch| {
                    matches!(branch.kind(), Kind::Type { .. })
                        && branch.instance_path() == error.instance_path()
                });
            match meant[..] {
                [only] => return mismatch(only, whole),
                [] => return wrong_type(other_types.into_iter().flat_map(wanted_types).collect()),
                _ => format!("is {}, which fits none of the alternatives", quote(instance)),
            }
        }
        _ => format!("is not valid: {}", error.masked_with(quote(instance))),
    };
    Mismatch::new(pointer, whole, &shorten(&complaint, COMPLAINT_CHARACTERS))
}

/// Whether the error may rest on a pattern that the engine gave up on, or on rounding.
pub fn is_uncertain(error: &ValidationError) -> bool {
    match error.kind() {
        Kind::BacktrackLimitExceeded { .. } => true,
        Kind::ExclusiveMinimum { limit } | Kind::ExclusiveMaximum { limit } => {
            may_be_rounded(limit) && may_be_rounded(error.instance())
        }
        Kind::MultipleOf { .. } | Kind::UniqueItems => may_be_rounded(error.instance()),
        Kind::PropertyNames { error } => is_uncertain(error),
        Kind::AnyOf { context }
        | Kind::OneOfNotValid { context }
        | Kind::OneOfMultipleValid { context } => context.iter().flatten().any(is_uncertain),
        _ => false,
    }
}

/// An integer beyond 64 bits is read as the nearest double, which its neighbours share.
fn may_be_rounded(value: &Value) -> bool {
    match value {
        Value::Number(number) => {
            number.is_f64() && number.as_f64().is_some_and(|it| it.abs() >= 2_f64.powi(63))
        }
        Value::Array(items) => items.iter().any(may_be_rounded),
        Value::Object(members) => members.values().any(may_be_rounded),
        _ => false,
    }
}

fn wanted_types(error: &ValidationError) -> Vec<JsonType> {
    match error.kind() {
        Kind::Type { kind: TypeKind::Single(only) } => vec![*only],
        Kind::Type { kind: TypeKind::Multiple(types) } => types.iter().collect(),
        _ => Vec::new(),
    }
}

fn with_article(json_type: JsonType) -> String {
    match json_type {
        JsonType::Null => json_type.to_string(),
        JsonType::Array | JsonType::Integer | JsonType::Object => format!("an {json_type}"),
        _ => format!("a {json_type}"),
    }
}
