//! Getting a prompt that is not there, or without what it needs.

use super::refusals::INVALID_PARAMS;
use crate::json::JsonExt;
use crate::judge::{Context, Fault};
use crate::ledger::Rule;
use crate::session::{Kind, Seen};

pub fn watch(seen: &Seen, cx: &mut Context) {
    let Seen::Exchange(get) = seen else { return };
    if get.method() != "prompts/get" || !get.request.is_legal() {
        return;
    }
    let (session, params) = (cx.session, get.request.params());
    let name = params.text("name").unwrap_or_default();
    let refused = get.code() == Some(INVALID_PARAMS);
    let Some(prompt) = session.catalog.find(Kind::Prompts, name) else {
        if name.contains(super::MISSING) {
            cx.behaves("unknown prompt", || get.reaction());
            cx.check(Rule::UnknownPromptMishandled, refused, || {
                Fault::new(
                    "unknown prompt",
                    format!("a prompt that does not exist got {}", get.reaction()),
                )
                .expecting(get, INVALID_PARAMS)
            });
        }
        return;
    };
    let required =
        prompt.value.list("arguments").iter().filter(|argument| argument.field("required") == true);
    let mut required = required.filter_map(|argument| argument.text("name"));
    let Some(missing) = required.find(|name| params.field("arguments").member(name).is_none())
    else {
        return;
    };
    // The server may ask for the argument in place of refusing.
    if get.error().is_none() && !get.is_final() {
        return;
    }
    cx.behaves("prompt without its required argument", || get.reaction());
    cx.check(Rule::MissingPromptArgumentMishandled, refused, || {
        // A wrong code comes from the one place that checks arguments, whichever the prompt.
        let subject = if get.error().is_some() { "prompts/get".into() } else { prompt.subject() };
        let message =
            format!("`{name}` without its required argument `{missing}` got {}", get.reaction());
        Fault::new(subject, message).expecting(get, INVALID_PARAMS)
    });
}
