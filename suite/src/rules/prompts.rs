//! Getting a prompt that is not there, or without what it needs.

use foldhash::HashSet;
use serde_json::Value;

use super::arguments::is_about_arguments;
use super::offerings::{is_undecided, names_nothing};
use crate::codes::{INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST};
use crate::evidence::shorten;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::session::{Exchange, Item, Kind, Legality, Observation, Sent};
use crate::subject::Subject;
use crate::verdict::{Context, Control, Violation};

const ROWS: [Row; 2] = [Row::PromptsMissingArgumentCode, Row::PromptsValidateArguments];

#[derive(Default)]
pub struct Prompts {
    /// The prompts that have given their messages.
    working: HashSet<Subject>,
}

impl Prompts {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        let Observation::Exchange(get) = observation else {
            let lost = observation.lost_request(cx.session);
            return lost.into_iter().for_each(|request| unanswered(request, cx));
        };
        if get.method() != "prompts/get" || is_undecided(get) {
            return;
        }
        let has_bad_arguments = get.request.legality() == Legality::BadParams
            && get.request.params().member("arguments").is_some();
        let is_refused = matches!(get.code(), Some(INVALID_PARAMS | INVALID_REQUEST));
        if has_bad_arguments && !is_refused {
            cx.doubt(Row::PromptsValidateArguments);
        }
        if !get.request.is_legal() {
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
                // The prompt works, so it may have tripped over a value that nobody checked.
                if get.error().is_some() && !is_refused && self.working.contains(&prompt.subject())
                {
                    cx.doubt(Row::PromptsValidateArguments);
                }
                self.working.extend(get.succeeded().then(|| prompt.subject()));
                without_optional(get, &prompt, cx);
            }
        }
    }

    fn without_required(&self, get: &Exchange, prompt: &Item, missing: &str, cx: &mut Context) {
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
                if !is_about_arguments(get, [missing].into_iter()) {
                    cx.doubt(Row::PromptsValidateArguments);
                }
                cx.pass_once_served(ROWS, &get.request, Control::Item(prompt.subject()))
            }
            Some(INVALID_PARAMS) => {}
            // A wrong code comes from the one place that checks arguments, whichever the prompt.
            Some(_) => {
                cx.doubt(Row::PromptsValidateArguments);
                cx.fail(Row::PromptsMissingArgumentCode, violation(Subject::method("prompts/get")))
            }
        }
    }
}

fn unanswered(get: &Sent, cx: &mut Context) {
    let Some(name) = get.params().text("name").filter(|_| get.method() == "prompts/get") else {
        return;
    };
    match cx.session.catalog.find(Kind::Prompts, name) {
        None => cx.doubt(Rule::UnknownPromptMishandled),
        Some(prompt) if missing_argument(&prompt, get.params()).is_some() => cx.doubt(ROWS),
        Some(_) => cx.doubt(Row::PromptsValidateArguments),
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
