//! Compares a value with a shape. Nothing is allocated until something is wrong.

use serde_json::Value;

use super::mismatch::{Mismatch, Problem, alternatives, quote, type_of};
use super::model::{Field, Shape, in_revision};
use crate::json::JsonExt;
use crate::revision::Revision;
use crate::wire::json::pointer_step;

const MISMATCH_LIMIT: usize = 20;

/// The value must have all of the shapes. `whole` is what messages call it.
pub fn compare(shapes: &[Shape], value: &Value, revision: Revision, whole: &str) -> Vec<Mismatch> {
    let mut walk = Matcher { revision, whole, room: MISMATCH_LIMIT, fits: true, found: Vec::new() };
    shapes.iter().for_each(|shape| walk.value(shape, value, Path::Root));
    // Several of the shapes may have the same complaint, such as that the value is no object.
    walk.found.dedup_by(|a, b| a.pointer == b.pointer);
    walk.found
}

#[derive(Clone, Copy)]
enum Path<'a> {
    Root,
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    fn pointer(self) -> String {
        match self {
            Self::Root => String::new(),
            Self::Key(parent, key) => format!("{}/{}", parent.pointer(), pointer_step(key)),
            Self::Index(parent, index) => format!("{}/{index}", parent.pointer()),
        }
    }
}

struct Matcher<'a> {
    revision: Revision,
    whole: &'a str,
    /// How many mismatches to put into words.
    room: usize,
    fits: bool,
    found: Vec<Mismatch>,
}

impl Matcher<'_> {
    fn value(&mut self, shape: &Shape, value: &Value, path: Path) {
        let (revision, shape) = (self.revision, shape.at(self.revision));
        if !shape.admits(value, revision) {
            let show_value = match shape {
                Shape::Word(_) => true,
                Shape::Integer | Shape::Count | Shape::Fraction => value.is_number(),
                Shape::AnyOf(_) => value.is_f64(),
                _ => false,
            };
            return self.wrong(path, || {
                let found = if show_value { quote(value) } else { type_of(value).to_owned() };
                (format!("is {found}"), format!("must be {}", shape.describe(revision)))
            });
        }
        match (shape, value) {
            (Shape::List(item), Value::Array(items)) => self.items(item, items, path),
            (Shape::ShortList(item, most), Value::Array(items)) => {
                if items.len() > *most {
                    self.wrong(path, || {
                        (format!("has {} items", items.len()), format!("may have {most}"))
                    });
                }
                self.items(item, items, path);
            }
            (Shape::Map(shape), Value::Object(members)) => {
                for (key, value) in members {
                    self.value(shape, value, Path::Key(&path, key));
                }
            }
            (Shape::Object(fields), _) => {
                in_revision(fields, revision).for_each(|field| self.field(field, value, path));
            }
            (Shape::EitherField(fields), _) => {
                self.either_field(fields, value, path);
            }
            (Shape::Tagged(tag, variants), _) => {
                if let Some(variant) = self.variant(variants, value.member(tag), path, tag) {
                    self.value(&variant.shape, value, path);
                }
            }
            (Shape::AllOf(shapes), _) => {
                shapes.iter().for_each(|shape| self.value(shape, value, path));
            }
            (Shape::AnyOf(shapes), _) => self.any_of(shapes, value, path),
            _ => {}
        }
    }

    fn items(&mut self, shape: &Shape, items: &[Value], path: Path) {
        for (index, item) in items.iter().enumerate() {
            self.value(shape, item, Path::Index(&path, index));
        }
    }

    fn field(&mut self, field: &Field, object: &Value, parent: Path) {
        let (path, revision) = (Path::Key(&parent, field.name), self.revision);
        match object.member(field.name) {
            Some(Value::Null) if !field.required && !field.shape.admits(&Value::Null, revision) => {
                let wanted = || field.shape.describe(revision);
                self.wrong(path, || {
                    ("is null".into(), format!("must be left out or be {}", wanted()))
                });
            }
            Some(value) => self.value(&field.shape, value, path),
            None if field.required => self.report(|whole| Mismatch::missing(path.pointer(), whole)),
            None => {}
        }
    }

    fn either_field(&mut self, fields: &[Field; 2], object: &Value, path: Path) {
        if fields.iter().any(|field| self.trial(0, |walk| walk.field(field, object, path)).fits) {
            return;
        }
        let [first, second] = fields.map(|field| field.name);
        match fields.iter().find(|field| object.member(field.name).is_some()) {
            Some(present) => self.field(present, object, path),
            None => self.report(|whole| {
                let complaint = format!("has neither `{first}` nor `{second}`");
                let message = Mismatch::new(path.pointer(), whole, &complaint).message;
                Mismatch {
                    pointer: Path::Key(&path, first).pointer(),
                    problem: Problem::Missing,
                    message,
                }
            }),
        }
    }

    /// The variant that a tag names. If there is none, the tag is to blame.
    fn variant<'v>(
        &mut self,
        variants: &'v [Field],
        tag: Option<&Value>,
        parent: Path,
        tag_name: &str,
    ) -> Option<&'v Field> {
        let (path, revision) = (Path::Key(&parent, tag_name), self.revision);
        let named = |variant: &&Field| tag.map_or(!variant.required, |tag| tag == variant.name);
        let variant = in_revision(variants, revision).find(named);
        match (variant, tag) {
            (Some(_), _) => {}
            (None, None) => self.report(|whole| Mismatch::missing(path.pointer(), whole)),
            (None, Some(tag)) if variants.iter().any(|variant| named(&variant)) => {
                self.report(|whole| {
                    let complaint =
                        format!("is {}, which revision {revision} does not have", quote(tag));
                    Mismatch::new(path.pointer(), whole, &complaint)
                })
            }
            (None, Some(tag)) => self.wrong(path, || {
                let names = in_revision(variants, revision).map(|v| format!("{:?}", v.name));
                (format!("is {}", quote(tag)), format!("must be {}", alternatives(names)))
            }),
        }
        variant
    }

    /// If no shape fits, blames the one that the value lacks the least of.
    fn any_of(&mut self, shapes: &[Shape], value: &Value, path: Path) {
        let candidates = || shapes.iter().filter(|shape| shape.admits(value, self.revision));
        let trial = |shape, room| self.trial(room, |walk| walk.value(shape, value, path));
        if candidates().any(|shape| trial(shape, 0).fits) {
            return;
        }
        let lacking =
            |shape| trial(shape, self.room).found.iter().filter(|found| found.is_missing()).count();
        if let Some(nearest) = candidates().min_by_key(|shape| lacking(shape)) {
            self.value(nearest, value, path);
        }
    }

    fn trial(&self, room: usize, attempt: impl FnOnce(&mut Self)) -> Self {
        let mut walk = Self { room, fits: true, found: Vec::new(), ..*self };
        attempt(&mut walk);
        walk
    }

    /// `words` gives what was found, and what is wanted.
    fn wrong(&mut self, path: Path, words: impl FnOnce() -> (String, String)) {
        self.report(|whole| {
            let (found, wanted) = words();
            Mismatch::wrong(path.pointer(), whole, &found, wanted)
        });
    }

    fn report(&mut self, mismatch: impl FnOnce(&str) -> Mismatch) {
        self.fits = false;
        if self.found.len() < self.room {
            self.found.push(mismatch(self.whole));
        }
    }
}
