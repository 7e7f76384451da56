//! The language in which shapes are written.

use serde_json::Value;

use super::mismatch::alternatives;
use crate::revision::{Revision, Revisions};

/// What a JSON value must look like. An object may always have members that its shape omits.
#[derive(Clone, Copy)]
pub enum Shape {
    Any,
    Null,
    Boolean,
    Text,
    Number,
    Integer,
    /// An integer that is not negative.
    Count,
    /// A number from 0 to 1.
    Fraction,
    /// One of these strings.
    Word(&'static [&'static str]),
    List(&'static Shape),
    /// A list of at most so many items.
    ShortList(&'static Shape, usize),
    /// An object with any keys, whose values all have one shape.
    Map(&'static Shape),
    Object(&'static [Field]),
    /// An object in which at least one of two fields is present and right.
    EitherField(&'static [Field; 2]),
    /// An object whose member of this name says which variant it is. A variant that is not
    /// required also applies when the member is absent.
    Tagged(&'static str, &'static [Field]),
    AllOf(&'static [Shape]),
    AnyOf(&'static [Shape]),
    /// The first shape before a revision, and the second from it on.
    Changed(&'static Shape, Revision, &'static Shape),
}

/// A named shape that some revisions have: a member, a variant, or the parameters of a method.
#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    pub revisions: Revisions,
}

pub const OBJECT: Shape = Shape::Object(&[]);
pub const TEXTS: Shape = Shape::List(&Shape::Text);

pub const fn required(name: &'static str, shape: Shape) -> Field {
    Field { name, shape, required: true, revisions: Revisions::ALL }
}

pub const fn optional(name: &'static str, shape: Shape) -> Field {
    Field { required: false, ..required(name, shape) }
}

/// A variant of a [`Shape::Tagged`], or a row of a table of methods.
pub const fn case(name: &'static str, shape: Shape) -> Field {
    required(name, shape)
}

impl Field {
    pub const fn since(mut self, first: Revision) -> Self {
        self.revisions.first = first;
        self
    }

    pub const fn until(mut self, last: Revision) -> Self {
        self.revisions.last = last;
        self
    }

    pub const fn only(self, revision: Revision) -> Self {
        self.since(revision).until(revision)
    }
}

pub fn in_revision(fields: &[Field], revision: Revision) -> impl Iterator<Item = &Field> {
    fields.iter().filter(move |field| field.revisions.contains(revision))
}

impl Shape {
    pub fn at(&self, revision: Revision) -> &Self {
        match self {
            Self::Changed(before, change, _) if revision < *change => before.at(revision),
            Self::Changed(_, _, after) => after.at(revision),
            unchanged => unchanged,
        }
    }

    /// Whether the value is right in itself, whatever it contains.
    #[inline]
    pub fn admits(&self, value: &Value, revision: Revision) -> bool {
        let number = |test: fn(f64) -> bool| value.as_f64().is_some_and(test);
        match self {
            Self::Any => true,
            Self::Null => value.is_null(),
            Self::Boolean => value.is_boolean(),
            Self::Text => value.is_string(),
            Self::Number => value.is_number(),
            Self::Integer => number(|n| n.fract() == 0.0),
            Self::Count => number(|n| n.fract() == 0.0 && n >= 0.0),
            Self::Fraction => number(|n| (0.0..=1.0).contains(&n)),
            Self::Word(words) => value.as_str().is_some_and(|word| words.contains(&word)),
            Self::List(_) | Self::ShortList(..) => value.is_array(),
            Self::AnyOf(shapes) => shapes.iter().any(|shape| shape.admits(value, revision)),
            Self::Changed(..) => self.at(revision).admits(value, revision),
            _ => value.is_object(),
        }
    }

    /// What [`Self::admits`] asks for, in words.
    pub fn describe(&self, revision: Revision) -> String {
        let words = match self {
            Self::Any => "a JSON value",
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Text => "a string",
            Self::Number => "a number",
            Self::Integer => "an integer",
            Self::Count => "an integer of 0 or more",
            Self::Fraction => "a number from 0 to 1",
            Self::Word(words) => return alternatives(words.iter().map(|word| format!("{word:?}"))),
            Self::List(_) | Self::ShortList(..) => "an array",
            Self::AnyOf(shapes) => {
                return alternatives(shapes.iter().map(|shape| shape.describe(revision)));
            }
            Self::Changed(..) => return self.at(revision).describe(revision),
            _ => "an object",
        };
        words.to_owned()
    }
}
