//! The JSON Schemas that a server publishes: whether they are valid, and what they accept.
//!
//! A schema is untrusted. Nothing is fetched for it, `format` is not asserted, and what would
//! take too much time, memory or stack is refused before the validator sees it.

mod cost;
mod explain;
mod graph;
mod pattern;
mod reference;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::Value;

use crate::evidence::shorten;
use crate::limits::Limits;
use crate::revision::{Feature, Revision};
use crate::shape::Mismatch;
pub use cost::Cost;
use graph::Graph;

const SCHEMA: &str = "the schema";
const INSTANCE: &str = "the value";

#[derive(Debug)]
pub struct Schema {
    validator: Validator,
    /// The draft-07 reading, where the revision leaves the dialect open and the two may differ.
    other_reading: Option<Validator>,
    graph: Graph,
}

/// Why a schema cannot be used. Pointers lead from the schema's root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SchemaError {
    /// It breaks its dialect's meta-schema.
    Invalid(Mismatch),
    /// A local `$ref` leads nowhere.
    DanglingRef(Mismatch),
    /// The value of `$schema`.
    UnknownDialect(String),
    ExternalRef(Mismatch),
    /// A regular expression is not ECMA-262.
    ForeignPattern(Mismatch),
    /// It is past one of our limits, for which the server is not to blame.
    TooCostly(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Validity {
    Valid,
    Invalid(Mismatch),
    /// Deciding costs too much, or the answer depends on a dialect that nobody named.
    Inconclusive,
}

impl Schema {
    pub fn compile(schema: &Value, revision: Revision) -> Result<Self, SchemaError> {
        Self::compile_within(schema, revision, &Limits::default())
    }

    pub fn compile_within(
        schema: &Value,
        revision: Revision,
        limits: &Limits,
    ) -> Result<Self, SchemaError> {
        graph::check_size(schema, limits)?;
        let schema = &*reference::with_encoded_fragments(schema);
        let dialect = schema.get("$schema").and_then(Value::as_str);
        let draft = dialect.map_or(Draft::Draft202012, Draft::from_schema_uri);
        if let (Draft::Unknown, Some(dialect)) = (draft, dialect) {
            return Err(SchemaError::UnknownDialect(shorten(dialect, 200)));
        }
        let compiled = Self::compile_as(schema, draft, limits);
        if dialect.is_some() || revision.has(Feature::DefaultDialect) {
            return compiled;
        }
        match compiled {
            Ok(compiled) if compiled.graph.depends_on_dialect => {
                let other = Self::compile_as(schema, Draft::Draft7, limits);
                Ok(Self { other_reading: other.ok().map(|other| other.validator), ..compiled })
            }
            Err(SchemaError::Invalid(_) | SchemaError::DanglingRef(_)) => {
                Self::compile_as(schema, Draft::Draft7, limits)
            }
            compiled => compiled,
        }
    }

    fn compile_as(schema: &Value, draft: Draft, limits: &Limits) -> Result<Self, SchemaError> {
        let graph = Graph::of(schema, draft, limits.subschemas)?;
        let mut options = jsonschema::options()
            .offline()
            .with_draft(draft)
            .should_validate_formats(false)
            .without_content_media_type_support("application/json");
        for encoding in ["base64", "base64url", "base32", "base32hex", "base16"] {
            options = options.without_content_encoding_support(encoding);
        }
        // With a limit, even simple patterns are compiled at once and in full.
        if graph.backtracks {
            let limited = PatternOptions::fancy_regex().backtrack_limit(pattern::BACKTRACK_LIMIT);
            options = options.with_pattern_options(limited);
        }
        let validator = options.build(schema).map_err(|error| match error.kind() {
            ValidationErrorKind::Format { format } if format == "regex" => {
                pattern::unusable(error.instance(), error.instance_path().to_string())
            }
            ValidationErrorKind::Referencing(error) => reference::unresolved(error, String::new()),
            _ => SchemaError::Invalid(explain::mismatch(&error, SCHEMA)),
        })?;
        Ok(Self { validator, other_reading: None, graph })
    }

    pub fn check(&self, instance: &Value) -> Validity {
        if !self.graph.can_decide(instance) {
            return Validity::Inconclusive;
        }
        if self.validator.is_valid(instance) {
            return Validity::Valid;
        }
        if self.other_reading.as_ref().is_some_and(|other| other.is_valid(instance)) {
            return Validity::Inconclusive;
        }
        let explained = self.graph.can_explain(instance).then(|| self.validator.validate(instance));
        match explained.and_then(Result::err) {
            Some(error) if explain::gave_up(&error) => Validity::Inconclusive,
            Some(error) => Validity::Invalid(explain::mismatch(&error, INSTANCE)),
            None if self.graph.backtracks => Validity::Inconclusive,
            None => {
                Validity::Invalid(Mismatch::new(String::new(), INSTANCE, "does not fit the schema"))
            }
        }
    }
}
