//! The JSON Schemas that a server publishes: whether they are valid, and what they accept.
//!
//! A schema is untrusted. Nothing is fetched for it, and what would take too much time, memory or
//! stack is refused before the validator sees it. `format` has no part in what is valid.

pub(crate) mod branch;
mod cost;
mod explain;
mod format;
mod graph;
pub(crate) mod pattern;
mod reference;

use std::cell::OnceCell;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, ValidationOptions, Validator};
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
    draft: Draft,
    /// Neither the schema nor the revision names a dialect, so draft-07 may be meant.
    is_dialect_open: bool,
    graph: Graph,
    /// The schema, if one of the next two readings differs. They are compiled on first use.
    source: Option<Value>,
    as_draft_7: OnceCell<Option<Validator>>,
    with_formats: OnceCell<Option<Validator>>,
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
            Ok(compiled) => Ok(Self { is_dialect_open: true, ..compiled }),
            Err(SchemaError::Invalid(_) | SchemaError::DanglingRef(_)) => {
                Self::compile_as(schema, Draft::Draft7, limits)
            }
            compiled => compiled,
        }
    }

    fn compile_as(schema: &Value, draft: Draft, limits: &Limits) -> Result<Self, SchemaError> {
        let graph = Graph::of(schema, draft, limits.subschemas)?;
        let validator =
            options(draft, &graph).build(schema).map_err(|error| match error.kind() {
                ValidationErrorKind::Format { format } if format == "regex" => {
                    pattern::unusable(error.instance(), error.instance_path().to_string())
                }
                ValidationErrorKind::Referencing(error) => {
                    reference::unresolved(error, String::new())
                }
                _ => SchemaError::Invalid(explain::mismatch(&error, SCHEMA)),
            })?;
        let source = (graph.depends_on_dialect || graph.has_formats).then(|| schema.clone());
        let (as_draft_7, with_formats) = Default::default();
        Ok(Self {
            validator,
            draft,
            is_dialect_open: false,
            graph,
            source,
            as_draft_7,
            with_formats,
        })
    }

    /// Whether a value that is not valid would be so without the keywords that came after draft-07.
    pub fn fits_draft_7(&self, instance: &Value) -> bool {
        let compile = || {
            let mut schema = self.source.clone()?;
            schema.as_object_mut()?.remove("$schema");
            options(Draft::Draft7, &self.graph).build(&schema).ok()
        };
        self.graph.depends_on_dialect
            && self.draft > Draft::Draft7
            && self.as_draft_7.get_or_init(compile).as_ref().is_some_and(|it| it.is_valid(instance))
    }

    /// Holds a valid value against the schema's formats, if it has any that clients assert.
    pub fn check_formats(&self, instance: &Value) -> Option<Result<(), Mismatch>> {
        let compile = || {
            let mut options = options(self.draft, &self.graph).should_validate_formats(true);
            for (name, test) in format::OF_TEXT {
                options = options.with_format(name, test);
            }
            for name in format::IGNORED {
                options = options.with_format(name, |_: &str| true);
            }
            for (name, bound) in format::OF_NUMBERS {
                options = options.with_number_format(name, move |number: &serde_json::Number| {
                    number
                        .as_f64()
                        .is_some_and(|it| it.fract() == 0.0 && (-bound..bound).contains(&it))
                });
            }
            options.build(self.source.as_ref()?).ok()
        };
        let validator = self.graph.has_formats.then(|| self.with_formats.get_or_init(compile))?;
        let validator = validator.as_ref()?;
        if validator.is_valid(instance) {
            return Some(Ok(()));
        }
        let error =
            self.graph.can_explain(instance).then(|| validator.validate(instance))?.err()?;
        Some(Err(explain::mismatch(&error, INSTANCE)))
    }

    pub fn check(&self, instance: &Value) -> Validity {
        // Only the engine that cannot backtrack has the word boundaries of ECMA-262.
        let is_misread =
            self.graph.backtracks && self.graph.has_boundaries && !instance.to_string().is_ascii();
        if is_misread || !self.graph.can_decide(instance) {
            return Validity::Inconclusive;
        }
        if self.validator.is_valid(instance) {
            return Validity::Valid;
        }
        if self.is_dialect_open && self.fits_draft_7(instance) {
            return Validity::Inconclusive;
        }
        let explained = self.graph.can_explain(instance).then(|| self.validator.validate(instance));
        match explained.and_then(Result::err) {
            Some(error) if explain::is_uncertain(&error) => Validity::Inconclusive,
            Some(error) => Validity::Invalid(explain::mismatch(&error, INSTANCE)),
            None if self.graph.backtracks => Validity::Inconclusive,
            None => {
                Validity::Invalid(Mismatch::new(String::new(), INSTANCE, "does not fit the schema"))
            }
        }
    }
}

fn options(draft: Draft, graph: &Graph) -> ValidationOptions<'static> {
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
        options.with_pattern_options(limited)
    } else if graph.has_boundaries {
        options.with_pattern_options(PatternOptions::regex())
    } else {
        options
    }
}
