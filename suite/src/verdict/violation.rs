//! What a rule says when it is broken.

use crate::evidence::shorten;
use crate::ledger::{Checked, Row, Rule};
use crate::report::{Excerpt, Finding, Severity};
use crate::revision::Revision;
use crate::script::History;
use crate::session::{Exchange, Message, Session};
use crate::subject::Subject;

/// Characters of a message or a note, which may quote the server at any length.
const LONGEST_TEXT: usize = 4_000;

#[derive(Clone, Debug, Default)]
pub struct Violation {
    pub subject: Subject,
    /// What happened, starting in lower case, with no full stop.
    pub message: String,
    pub evidence: Vec<Excerpt>,
    /// A bound on the rule's severity.
    pub at_most: Option<Severity>,
    /// A fix that is more exact than the rule's.
    pub fix: Option<String>,
    pub notes: Vec<String>,
    pub repeat: Option<String>,
    /// What the client had sent by then.
    pub history: Option<History>,
    /// The rows that it breaks. They give its severity and its link.
    pub rows: Vec<Row>,
    /// Those of other rules that it breaks too, and those that other violations of the same rule
    /// and subject broke.
    pub further_rows: Vec<Row>,
    /// It comes near its `rows`, but is not known to break them.
    pub breaks_no_row: bool,
    /// It is in a message that the server sent of its own accord, and which nobody waits for.
    pub is_unawaited: bool,
}

impl Violation {
    pub fn new(subject: Subject, message: impl Into<String>) -> Self {
        Self { subject, message: message.into(), ..Self::default() }
    }

    /// A violation by the server as a whole, which many messages would show alike.
    pub fn of_server(message: impl Into<String>) -> Self {
        Self::new(Subject::Server, message)
    }

    pub fn of_method(method: &str, message: impl Into<String>) -> Self {
        Self::new(Subject::method(method), message)
    }

    /// A violation by whatever the request addressed.
    pub fn of(exchange: &Exchange, session: &Session, message: impl Into<String>) -> Self {
        Self::new(exchange.request.subject(session), message)
    }

    pub fn showing(mut self, excerpts: impl IntoIterator<Item = Excerpt>) -> Self {
        self.evidence.extend(excerpts);
        self
    }

    /// Shows a message, with the value at `pointer` marked.
    pub fn at(mut self, message: &Message, pointer: &str, label: &str) -> Self {
        self.is_unawaited |= message.method().starts_with("notifications/");
        self.showing([message.excerpt_at(pointer, label)])
    }

    /// Shows a request, and its reply with the value at `pointer` marked.
    pub fn in_reply(self, exchange: &Exchange, pointer: &str, label: &str) -> Self {
        self.showing([exchange.request.message.excerpt()]).at(&exchange.reply, pointer, label)
    }

    /// Shows an exchange that should have ended in the error `code`.
    pub fn expecting(self, exchange: &Exchange, code: i128) -> Self {
        match exchange.error() {
            Some(_) => self.in_reply(exchange, "/error/code", &format!("expected {code}")),
            None => self.in_reply(exchange, "/result", &format!("expected error {code}")),
        }
    }

    pub fn at_most(self, severity: Severity) -> Self {
        Self { at_most: Some(severity), ..self }
    }

    /// For what the specification allows, or leaves open. That is never an error.
    pub fn breaking_no_row(self) -> Self {
        let bound = self.at_most.unwrap_or(Severity::Error).min(Severity::Warning);
        Self { breaks_no_row: true, ..self.at_most(bound) }
    }

    /// One defect is one finding, though it may break a row of another rule too.
    pub fn also_breaking(mut self, row: Row) -> Self {
        self.further_rows.push(row);
        self
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// `None` where `revision` does not have the rule.
    pub fn severity(&self, rule: Rule, revision: Revision) -> Option<Severity> {
        Some(rule.severity_of(&self.rows, revision)?.min(self.at_most.unwrap_or(Severity::Error)))
    }

    pub fn breaks(&self, rule: Rule, row: Row) -> bool {
        self.own_rows(&rule).contains(&row) || self.further_rows.contains(&row)
    }

    fn own_rows<'a>(&'a self, rule: &'a Rule) -> &'a [Row] {
        if self.breaks_no_row || self.at_most == Some(Severity::Advice) {
            &[]
        } else if self.rows.is_empty() {
            rule.rows()
        } else {
            &self.rows
        }
    }

    /// Takes in another violation of the same rule and subject. The graver one is told.
    pub(super) fn absorb(&mut self, mut other: Self, rule: Rule, revision: Revision) {
        if other.severity(rule, revision) > self.severity(rule, revision) {
            std::mem::swap(self, &mut other);
        }
        self.further_rows.extend(other.own_rows(&rule).iter().chain(&other.further_rows));
        self.further_rows.sort();
        self.further_rows.dedup();
    }

    pub fn finding(&self, rule: Rule, revision: Revision) -> Option<Finding> {
        let info = rule.info();
        Some(Finding {
            rule: info.id.to_owned(),
            severity: self.severity(rule, revision)?,
            subject: self.subject.to_string(),
            message: shorten(&self.message, LONGEST_TEXT),
            server: None,
            revisions: vec![revision],
            evidence: self.evidence.clone(),
            why: info.why.to_owned(),
            fix: self.fix.clone().unwrap_or_else(|| info.fix.to_owned()),
            link: rule.link(&self.rows, revision),
            sdk: None,
            notes: self.notes.iter().map(|note| shorten(note, LONGEST_TEXT)).collect(),
            repeat: self.repeat.clone(),
            known: false,
            waiver: None,
        })
    }
}
