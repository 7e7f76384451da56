//! Getting a prompt that is not there, or without what it needs.

use foldhash::HashSet;
use serde_json::Value;

use super::offerings::{is_undecided, names_nothing};
use crate::codes::{INTERNAL_ERROR, INVALID_PARAMS};
use crate::evidence::shorten;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::session::{Exchange, Item, Kind, Observation};
use crate::subject::Subject;
use crate::verdict::{Context, Control, Violation};

#[derive(Default)]
pub struct Prompts {
    /// The prompts that have given their messages.
    working: HashSet<Subject>,
}

impl Prompts {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        let Observation::Exchange(get) = observation else { return };
        if get.method() != "prompts/get" || !get.request.is_legal() || is_undecided(get) {
            return;
        }
        let (session, params) = (cx.session, get.request.params());
        let name = params.text("name").unwrap_or_default();
        let Some(prompt) = session.catalog.find(Kind::Prompts, name) else {
            return unlisted(get, name, cx);
        };
        match missing_argument(&prompt, params) {
            // The server may have asked for the argument in place of refusing.
            Some(_) if get.depends_on_client() => {}
            Some(missing) => self.without_required(get, &prompt, missing, cx),
            None => {
                self.working.extend(get.succeeded().then(|| prompt.subject()));
                without_optional(get, &prompt, cx);
            }
        }
    }

    fn without_required(&self, get: &Exchange, prompt: &Item, missing: &str, cx: &mut Context) {
        const ROWS: [Row; 2] = [Row::PromptsMissingArgumentCode, Row::PromptsValidateArguments];
        cx.record_reaction("prompt without its required argument", || get.reaction());
        let violation = |subject| {
            let (name, reaction) = (prompt.key().unwrap_or_default(), get.reaction());
            let message =
                format!("`{name}` without its required argument `{missing}` got {reaction}");
            Violation::new(subject, message).expecting(get, INVALID_PARAMS)
        };
        match get.code() {
            None => cx.fail(ROWS, violation(prompt.subject())),
            Some(INVALID_PARAMS) if self.working.contains(&prompt.subject()) => {
                cx.pass_once_served(ROWS, &get.request, Control::Item(prompt.subject()))
            }
            Some(INVALID_PARAMS) => {}
            // A wrong code comes from the one place that checks arguments, whichever the prompt.
            Some(_) => {
                cx.fail(Row::PromptsMissingArgumentCode, violation(Subject::method("prompts/get")))
            }
        }
    }
}

fn unlisted(get: &Exchange, name: &str, cx: &mut Context) {
    if names_nothing(get, Kind::Prompts, name, cx.session) {
        cx.record_reaction("unknown prompt", || get.reaction());
        let is_right = get.code() == Some(INVALID_PARAMS);
        cx.check_once_served(Rule::UnknownPromptMishandled, &get.request, is_right, || {
            let message = format!("a prompt that does not exist got {}", get.reaction());
            Violation::new(Subject::UnknownPrompt, message).expecting(get, INVALID_PARAMS)
        });
    }
}

/// The first required argument of a prompt that `params` leaves out.
pub(super) fn missing_argument<'a>(prompt: &Item<'a>, params: &Value) -> Option<&'a str> {
    let arguments = prompt.value.list("arguments").iter();
    let required = arguments.filter(|argument| argument.field("required") == true);
    let mut names = required.filter_map(|argument| argument.text("name"));
    names.find(|name| params.field("arguments").member(name).is_none())
}

/// A prompt may refuse any value, so only a refusal that names an absent argument as needed counts.
fn without_optional(get: &Exchange, prompt: &Item, cx: &mut Context) {
    let given = get.request.params().field("arguments");
    let names = prompt.value.list("arguments").iter().filter_map(|argument| argument.text("name"));
    let mut absent = names.filter(|name| given.member(name).is_none()).peekable();
    if absent.peek().is_some() && get.succeeded() && get.is_final() {
        return cx.pass(Rule::OptionalPromptArgumentRequired);
    }
    // An internal error has a rule of its own.
    if get.code() == Some(INTERNAL_ERROR) {
        return;
    }
    let Some(complaint) = get.complaint() else { return };
    let lowered = complaint.to_lowercase();
    let words: HashSet<&str> =
        lowered.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).collect();
    let says = |any: &[&str]| any.iter().any(|word| words.contains(*word));
    // A list of arguments cannot express a need that depends on the others.
    let is_needed = says(&["required", "missing"])
        && !says(&["or", "either", "one", "when", "if", "unless", "optional"]);
    if let Some(name) = absent.find(|name| is_needed && says(&[&name.to_lowercase()])) {
        let message = format!(
            "`{name}` is not marked as required, but a request without it was refused: {}",
            shorten(complaint, 100)
        );
        let violation =
            Violation::new(prompt.subject(), message).in_reply(get, "/error/message", "refused");
        cx.fail(Rule::OptionalPromptArgumentRequired, violation);
    }
}
