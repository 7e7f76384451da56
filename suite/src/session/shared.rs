//! What the sessions of a run hold only once, however many of them the server lists it to.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use foldhash::HashMap;
use serde_json::Value;

use super::{Exchange, Message};
use crate::json::JsonExt;
use crate::limits::Limits;
use crate::revision::{Feature, Revision};
use crate::schema::{Cost, Schema, SchemaError};

pub type Compiled = Rc<Result<Schema, SchemaError>>;

/// The schemas of a run, each compiled once however many sessions list it.
#[derive(Default)]
pub struct Schemas {
    compiled: RefCell<HashMap<(String, bool), Compiled>>,
    /// The long pages of lists, by their length less that of the id.
    pages: RefCell<HashMap<usize, Vec<Weak<Message>>>>,
    limits: Limits,
    /// The latest reading, and what has been compiled since: one list may hold many large schemas.
    memory_in_use: Cell<usize>,
}

impl Schemas {
    /// A server that invents schemas without end must not fill the memory.
    const CAPACITY: usize = 10_000;

    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    pub(super) fn note_memory(&self, bytes: usize) {
        self.memory_in_use.set(bytes);
    }

    /// Lets a page that has been judged give up its value, if an earlier page has the same result.
    pub(super) fn share_page(&self, page: &mut Rc<Exchange>) {
        const LONG: usize = 4 << 10;
        const COMPARED: usize = 64;
        let Exchange { request, reply } = &**page;
        if reply.bytes.len() < LONG {
            return;
        }
        let mut pages = self.pages.borrow_mut();
        if pages.len() >= Self::CAPACITY {
            pages.clear();
        }
        let id = reply.value().field("id").to_string();
        let alike = pages.entry(reply.bytes.len().saturating_sub(id.len())).or_default();
        alike.retain(|other| other.strong_count() > 0);
        let has_same_result = |other: &Rc<Message>| other.value().field("result") == page.result();
        match alike.iter().take(COMPARED).filter_map(Weak::upgrade).find(has_same_result) {
            Some(original) => {
                let reply = Rc::new(reply.sharing(&original));
                *page = Rc::new(Exchange { request: request.clone(), reply });
            }
            None => alike.push(Rc::downgrade(reply)),
        }
    }

    pub fn compile(&self, schema: &Value, revision: Revision) -> Compiled {
        let mut compiled = self.compiled.borrow_mut();
        if compiled.len() >= Self::CAPACITY {
            compiled.clear();
        }
        let key = (schema.to_string(), revision.has(Feature::DefaultDialect));
        let compile = || {
            let limits = Limits { memory_in_use: self.memory_in_use.get(), ..self.limits };
            let outcome = Schema::compile_within(schema, revision, &limits);
            if outcome.is_ok() {
                let bytes = Cost::of(schema).bytes(&limits).unwrap_or_default();
                self.memory_in_use.update(|in_use| in_use.saturating_add(bytes));
            }
            Rc::new(outcome)
        };
        compiled.entry(key).or_insert_with(compile).clone()
    }
}
