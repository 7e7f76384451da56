//! A message whose values are being judged one by one. A bad value is found again by its address.

use serde_json::Value;

use crate::json::pointer_where;
use crate::ledger::Checked;
use crate::report::Severity;
use crate::session::{Exchange, Item, Message, Sent};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

/// How many subjects one rule is reported for. A generated list may have thousands alike.
const SUBJECTS_PER_RULE: usize = 100;

#[derive(Clone, Copy)]
pub struct Inspection<'a> {
    pub message: &'a Message,
    pub request: Option<&'a Sent>,
    about: About<'a>,
}

#[derive(Clone, Copy)]
enum About<'a> {
    /// What the request addressed, or else the message's method.
    Addressed,
    Item(Item<'a>),
    Server,
}

/// A value of the message that breaks a rule.
pub struct BadValue<'a> {
    value: &'a Value,
    message: String,
    label: String,
    at_most: Severity,
    breaks_no_row: bool,
}

impl<'a> BadValue<'a> {
    pub fn new(value: &'a Value, message: impl Into<String>, label: impl Into<String>) -> Self {
        let (message, label) = (message.into(), label.into());
        Self { value, message, label, at_most: Severity::Error, breaks_no_row: false }
    }

    /// For what the specification does not forbid in so many words.
    pub fn doubtful_if(self, breaks_no_row: bool) -> Self {
        Self { breaks_no_row, ..self.mild_if(breaks_no_row) }
    }

    pub fn legal_if(self, legal: bool) -> Self {
        if legal { Self { at_most: Severity::Advice, breaks_no_row: true, ..self } } else { self }
    }

    /// For what most clients put up with.
    pub fn mild_if(self, mild: bool) -> Self {
        Self { at_most: if mild { Severity::Warning } else { self.at_most }, ..self }
    }
}

impl<'a> Inspection<'a> {
    pub fn reply(exchange: &'a Exchange) -> Self {
        Self { request: Some(&exchange.request), ..Self::call(&exchange.reply) }
    }

    pub fn call(message: &'a Message) -> Self {
        Self { message, request: None, about: About::Addressed }
    }

    pub fn item(item: Item<'a>) -> Self {
        Self { about: About::Item(item), ..Self::call(&item.page.reply) }
    }

    /// The same, for a violation that one cause gives to many tools or messages.
    pub fn of_server(self) -> Self {
        Self { about: About::Server, ..self }
    }

    /// Passes the rule, or fails it for the bad value.
    pub fn judge(&self, checked: impl Checked, bad_value: Option<BadValue>, cx: &mut Context) {
        let Some(BadValue { value, message, label, at_most, breaks_no_row }) = bad_value else {
            return cx.pass(checked);
        };
        let subject = match (self.about, self.request) {
            (About::Server, _) => Subject::Server,
            (About::Item(item), _) => item.subject(),
            (About::Addressed, Some(request)) => request.subject(cx.session),
            (About::Addressed, None) => Subject::method(self.message.method()),
        };
        let rule = checked.rule();
        let is_known = cx.failed_subjects(rule).any(|known| *known == subject);
        if is_known && (breaks_no_row || cx.has_failed_on(checked, &subject)) {
            return;
        }
        if !is_known && cx.failed_subjects(rule).count() >= SUBJECTS_PER_RULE {
            return cx.note_gap(format!("{} is shown only {SUBJECTS_PER_RULE} times", rule.id()));
        }
        let pointer = pointer_where(self.message.value(), &|other| std::ptr::eq(other, value));
        let violation = Violation::new(subject, message)
            .showing(self.request.map(|request| request.message.excerpt()))
            .at(self.message, &pointer.unwrap_or_default(), &label);
        cx.fail(checked, Violation { breaks_no_row, ..violation.at_most(at_most) });
    }
}
