//! A listed tool, with its schemas compiled when they are first needed.

use std::cell::OnceCell;
use std::rc::Rc;

use serde_json::Value;

use super::shared::{Compiled, Schemas};
use super::{Item, Kind, Message, ToolObservations};
use crate::json::JsonExt;
use crate::revision::Revision;
use crate::safety::{self, Claims, Effects};
use crate::schema::Schema;
use crate::subject::Subject;

/// A tool's entry, where it stands in its page. A copy would double the memory of a long list.
pub struct Definition {
    page: Rc<Message>,
    index: usize,
}

impl std::ops::Deref for Definition {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.page.value().field("result").field(Kind::Tools.field())[self.index]
    }
}

impl From<Item<'_>> for Definition {
    fn from(item: Item) -> Self {
        Self { page: item.page.reply.clone(), index: item.index }
    }
}

#[cfg(test)]
impl From<Value> for Definition {
    fn from(entry: Value) -> Self {
        let page = serde_json::json!({"result": {"tools": [entry]}}).to_string().into_bytes();
        let json = crate::wire::json::parse(&page).unwrap();
        let page = Message::new(crate::report::Source::Received, Default::default(), page, json);
        Self { page: page.into(), index: 0 }
    }
}

pub struct Tool {
    pub name: String,
    pub definition: Definition,
    /// It is not known to be read-only.
    pub changes_state: bool,
    pub claims: Claims,
    pub observed: ToolObservations,
    effects: OnceCell<Effects>,
    revision: Revision,
    schemas: Rc<Schemas>,
    input: OnceCell<Option<Compiled>>,
    output: OnceCell<Option<Compiled>>,
}

impl Tool {
    pub(crate) fn new(
        name: &str,
        definition: Definition,
        revision: Revision,
        schemas: &Rc<Schemas>,
    ) -> Rc<Self> {
        Rc::new(Self {
            name: name.to_owned(),
            changes_state: !safety::is_read_only(name, &definition),
            claims: Claims::of(&definition),
            definition,
            observed: ToolObservations::default(),
            effects: OnceCell::new(),
            revision,
            schemas: schemas.clone(),
            input: OnceCell::new(),
            output: OnceCell::new(),
        })
    }

    pub fn subject(&self) -> Subject {
        Subject::tool(&self.name)
    }

    pub fn effects(&self) -> &Effects {
        self.effects.get_or_init(|| Effects::of(&self.name, &self.definition))
    }

    /// It is marked read-only, or else named like a reader.
    pub fn seems_to_read(&self) -> bool {
        !self.changes_state || self.effects().seems_to_read
    }

    /// `None` when it is absent or cannot be compiled.
    pub fn input_schema(&self) -> Option<&Schema> {
        self.schema(&self.input, "inputSchema")
    }

    pub fn output_schema(&self) -> Option<&Schema> {
        self.schema(&self.output, "outputSchema")
    }

    fn schema<'a>(&self, cell: &'a OnceCell<Option<Compiled>>, key: &str) -> Option<&'a Schema> {
        let declared = self.definition.member(key).filter(|schema| schema.is_object());
        let compile = || declared.map(|schema| self.schemas.compile(schema, self.revision));
        cell.get_or_init(compile).as_deref()?.as_ref().ok()
    }
}

impl std::fmt::Debug for Tool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.subject())
    }
}
