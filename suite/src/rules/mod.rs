//! The rules: pure functions of what a session has seen. They never know why the client sent
//! something, so they judge scripted, generated and replayed traffic alike.

mod arguments;
mod echo;
mod envelope;
mod liveness;
mod shapes;
mod stdout;

pub use echo::marker;
pub use liveness::asks_for_long_work;

use crate::judge::Context;
use crate::session::{Seen, Session};

/// The rules of one area, with whatever they remember of one session.
pub type Watcher = Box<dyn FnMut(&Seen, &mut Context)>;

pub fn watchers() -> Vec<Watcher> {
    vec![
        Box::new(stdout::watch),
        with_memory(envelope::Envelope::watch),
        Box::new(liveness::watch),
        Box::new(shapes::watch),
        with_memory(arguments::Arguments::watch),
        with_memory(echo::Echo::watch),
    ]
}

/// The rules that compare the session of `cx` with `all` sessions of the run, once they are over.
pub fn compare(_all: &[&Session], _cx: &mut Context) {}

fn with_memory<M: Default + 'static>(watch: fn(&mut M, &Seen, &mut Context)) -> Watcher {
    let mut memory = M::default();
    Box::new(move |seen, cx| watch(&mut memory, seen, cx))
}
