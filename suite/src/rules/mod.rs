//! The rules: pure functions of what a session has seen. They never know why the client sent
//! something, so they judge scripted, generated and replayed traffic alike.

mod advice;
pub mod annotations;
mod answers;
mod arguments;
mod authorization;
mod batches;
mod calls;
mod content;
mod culprit;
mod definitions;
mod echo;
mod envelope;
mod error_codes;
mod handshake;
mod http;
mod inspection;
mod liveness;
mod offerings;
mod prompts;
mod questions;
pub mod rate_limit;
mod reference;
mod refusals;
mod resources;
mod same_lists;
pub mod sandbox;
mod shapes;
mod stateless;
mod stdout;
mod tasks;
mod tool_status;
mod utilities;
mod wider;

use crate::ledger::Rule;
use crate::report::TransportKind;
use crate::session::{Observation, Session};
use crate::verdict::Context;

/// Rules, each with another that reports the same defect more exactly or more gravely.
/// Where both fail for one subject, only the second is shown.
pub const SUPERSEDED: &[(Rule, Rule)] = &[
    (Rule::ToolNameNotPortable, Rule::ToolNameInvalid),
    (Rule::ToolNameTooLongForHosts, Rule::ToolNameInvalid),
    (Rule::BooleanPropertySchema, Rule::InputSchemaInvalid),
    (Rule::BooleanPropertySchema, Rule::OutputSchemaInvalid),
    (Rule::LegalInputRejected, Rule::OptionalMetaRequired),
    (Rule::CancellationMishandled, Rule::NotificationAnswered),
    (Rule::DuplicateJsonKey, Rule::InputRequiredInvalid),
    (Rule::DestructiveToolMarkedSafe, Rule::ReadOnlyToolChangesData),
    (Rule::DestructiveToolMarkedSafe, Rule::NonDestructiveToolRemovesData),
    (Rule::OutputSchemaRootNotObject, Rule::OutputSchemaInvalid),
];

/// The rules of one area, with whatever they remember of one session.
pub type Watcher = Box<dyn FnMut(&Observation, &mut Context)>;

pub fn watchers(transport: TransportKind) -> Vec<Watcher> {
    // These judge what a reply means for its request.
    let mut of_outcomes: Vec<Watcher> = vec![
        with_memory(batches::Batches::watch),
        Box::new(refusals::watch),
        with_memory(handshake::Handshake::watch),
        with_memory(stateless::Stateless::watch),
        with_memory(offerings::Offerings::watch),
        Box::new(calls::watch),
        with_memory(resources::Resources::watch),
        with_memory(prompts::Prompts::watch),
        with_memory(arguments::Arguments::watch),
        with_memory(echo::Echo::watch),
        with_memory(questions::Questions::watch),
        with_memory(answers::Answers::watch),
        with_memory(tasks::Tasks::watch),
        with_memory(reference::References::watch),
    ];
    of_outcomes.extend(utilities::watchers());
    let mut watchers: Vec<Watcher> = vec![
        with_memory(stdout::Stdout::watch),
        with_memory(envelope::Envelope::watch),
        Box::new(liveness::watch),
        Box::new(error_codes::watch),
        Box::new(tool_status::watch),
        Box::new(shapes::watch),
        Box::new(content::watch),
        Box::new(definitions::watch),
        with_memory(same_lists::SameLists::watch),
        with_memory(advice::replies::Replies::watch),
        Box::new(crate::sdk::watch),
        with_memory(advice::timing::Timing::watch),
        with_memory(annotations::Annotations::watch),
        sandbox::hidden_from(vec![rate_limit::hidden_from(of_outcomes)]),
    ];
    if transport != TransportKind::Stdio {
        watchers.extend(http::watchers());
        watchers.push(with_memory(authorization::Authorization::watch));
    }
    watchers
}

/// The rules that compare the session of `cx` with `all` sessions of the run, once they are over.
pub fn compare(all: &[&Session], cx: &mut Context) {
    handshake::compare(all, cx);
    stateless::compare(all, cx);
    batches::compare(all, cx);
    same_lists::compare(cx);
    http::compare(all, cx);
    questions::compare(all, cx);
    answers::compare(all, cx);
    annotations::compare(cx);
    wider::compare(cx);
}

fn with_memory<M: Default + 'static>(
    watch: impl Fn(&mut M, &Observation, &mut Context) + 'static,
) -> Watcher {
    let mut memory = M::default();
    Box::new(move |observation, cx| watch(&mut memory, observation, cx))
}
