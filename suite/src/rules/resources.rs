//! Reading a resource, above all one that is not there.

use std::sync::LazyLock;

use iri_string::types::IriStr;
use regex::Regex;
use serde_json::Value;

use super::offerings::{is_undecided, names_nothing};
use super::refusals::wording;
use crate::codes::{
    INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND,
};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::names::word_in;
use crate::report::Severity;
use crate::session::{Exchange, Kind, Legality, Observation, Sent};
use crate::subject::Subject;
use crate::verdict::{Context, Control, Violation};

static MISSING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i-u)not found|unknown|no such|not exist|enoent").expect("a valid pattern")
});

#[derive(Default)]
pub struct Resources {
    /// A read has given contents, so the server does not refuse them all.
    serves: bool,
    /// The code of the latest error for a listed resource.
    refusal: Option<i128>,
    /// The wording of the latest error for a missing one.
    not_found: Option<String>,
}

impl Resources {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        let Observation::Exchange(read) = observation else {
            let lost = observation.lost_request(cx.session);
            return lost.into_iter().for_each(|request| unanswered(request, cx));
        };
        if read.method() != "resources/read" || is_undecided(read) {
            return;
        }
        if read.code() == Some(METHOD_NOT_FOUND) {
            return cx.doubt(Rule::MissingResourceCode);
        }
        let Some(uri) = read.request.params().text("uri") else { return };
        let (catalog, legality) = (&cx.session.catalog, read.request.legality());
        if cx.session.revision.is_stateless()
            && legality == Legality::Legal
            && read.code() == Some(RESOURCE_NOT_FOUND)
        {
            let message = "a missing resource got error -32002, which this revision retired";
            let violation = Violation::new(Subject::MissingResource, message)
                .also_breaking(Row::JsonrpcNoRetiredCode)
                .also_breaking(Row::JsonrpcAvoidLegacyCodes);
            cx.fail(Rule::MissingResourceCode, violation.expecting(read, INVALID_PARAMS));
        }
        let is_unoffered =
            || catalog.lacks(Kind::Resources, uri) && catalog.template_of(uri).is_none();
        match legality {
            Legality::Legal | Legality::BadValue
                if IriStr::new(uri).is_err()
                    && (read.request.is_made_up(uri) || is_unoffered()) =>
            {
                self.malformed(read, cx)
            }
            Legality::Legal
                if names_nothing(read, Kind::Resources, uri, cx.session)
                    || read.code() == Some(RESOURCE_NOT_FOUND) && is_unoffered() =>
            {
                self.missing(read, uri, cx)
            }
            Legality::Legal => {
                self.serves |= read.succeeded();
                self.refusal =
                    read.code().filter(|_| catalog.has(Kind::Resources, uri)).or(self.refusal);
                own_contents(read, uri, cx);
                // What was listed may be gone, and a value that we gave a template may name nothing.
                if read.code().is_some_and(|code| code != code_for_missing(cx))
                    && read.complaint().is_some_and(|text| MISSING.is_match(text))
                {
                    cx.doubt(Rule::MissingResourceCode);
                }
            }
            _ => {}
        }
    }

    fn malformed(&self, read: &Exchange, cx: &mut Context) {
        if read.error().is_none() {
            let message = "reading something that is not a URI got a result";
            let violation = Violation::new(Subject::MalformedUri, message);
            return cx.fail(Rule::MalformedUriAccepted, violation.expecting(read, INVALID_PARAMS));
        }
        let sent = read.request.params().text("uri").unwrap_or_default();
        let speaks_of_uri =
            |text: &str| word_in(&text.replace(sent, " "), &["uri", "url"]).is_some();
        // A server that only looks the text up does not find it either, or trips over it.
        let is_told_apart = self.not_found.as_ref().is_some_and(|usual| *usual != wording(read))
            && !read.complaint().is_some_and(|text| MISSING.is_match(text))
            && read.complaint().is_some_and(speaks_of_uri)
            && matches!(read.code(), Some(INVALID_PARAMS | INVALID_REQUEST));
        if is_told_apart {
            cx.pass_once_served(Rule::MalformedUriAccepted, &read.request, any_read(read));
        } else if self.serves {
            cx.pass_no_row(Rule::MalformedUriAccepted);
        }
    }

    fn missing(&mut self, read: &Exchange, uri: &str, cx: &mut Context) {
        let has_template = cx.session.catalog.template_of(uri).is_some();
        if !has_template {
            cx.record_reaction("missing resource", || read.reaction());
        }
        let Some(code) = read.code() else { return accepted(read, has_template, cx) };
        // A template may refuse a value for any reason, and the server may refuse every read.
        let has_other_cause = read.depends_on_client() || self.refusal == Some(code);
        if has_template || has_other_cause && !says_missing(read) {
            if code != code_for_missing(cx) {
                cx.doubt(Rule::MissingResourceCode);
            }
            let is_plainly_missing = read.complaint().is_some_and(|text| MISSING.is_match(text));
            if is_plainly_missing && !matches!(code, INVALID_PARAMS | RESOURCE_NOT_FOUND) {
                // Unless it says so, what is missing may be a part of the server.
                let is_named = read.complaint().is_some_and(|text| read.request.is_made_up(text));
                let bound = if is_named { Severity::Warning } else { Severity::Advice };
                let wrong = violation(read, &read.reaction(), cx).at_most(bound);
                cx.fail(Rule::MissingResourceCode, wrong.breaking_no_row());
            }
            return;
        }
        self.not_found = Some(wording(read));
        if self.serves {
            cx.pass_once_served(Rule::MissingResourceAccepted, &read.request, any_read(read));
        }
        refused(read, uri, code, cx);
    }
}

fn unanswered(read: &Sent, cx: &mut Context) {
    let Some(uri) = read.params().text("uri").filter(|_| read.method() == "resources/read") else {
        return;
    };
    if IriStr::new(uri).is_err() {
        cx.doubt(Rule::MalformedUriAccepted);
    } else if !cx.session.catalog.has(Kind::Resources, uri) {
        cx.doubt(Rule::MissingResourceCode);
        cx.doubt(Row::ResourcesNotFoundIsError);
    }
}

/// Contents may have other URIs than the one asked for, but hardly that of the read before.
fn own_contents(read: &Exchange, uri: &str, cx: &mut Context) {
    let [contents] = read.result().list("contents") else { return };
    let Some(given) = contents.text("uri").filter(|given| !given.starts_with(uri)) else { return };
    let mut earlier =
        cx.session.history.iter().rev().filter(|sent| sent.serial < read.request.serial);
    let previous = earlier.find(|sent| sent.method() == "resources/read");
    let is_listed = |uri| cx.session.catalog.has(Kind::Resources, uri);
    if previous.is_some_and(|previous| previous.params().field("uri") == given)
        && is_listed(uri)
        && is_listed(given)
    {
        let violation = Violation::of_method(
            "resources/read",
            "a read got the contents that the one before had asked for",
        );
        cx.fail(
            Rule::ReplyMixedUp,
            violation
                .in_reply(read, "/result/contents/0/uri", "another resource")
                .at_most(Severity::Warning),
        );
    }
}

fn any_read(read: &Exchange) -> Control {
    Control::Method(read.method().to_owned())
}

fn says_missing(read: &Exchange) -> bool {
    matches!(read.code(), Some(RESOURCE_NOT_FOUND | INVALID_PARAMS))
        || read.complaint().is_some_and(|text| MISSING.is_match(text))
}

fn violation(read: &Exchange, what: &str, cx: &Context) -> Violation {
    let message = format!("reading a resource that does not exist got {what}");
    Violation::new(Subject::MissingResource, message).expecting(read, code_for_missing(cx))
}

fn code_for_missing(cx: &Context) -> i128 {
    if cx.session.revision.is_stateless() { INVALID_PARAMS } else { RESOURCE_NOT_FOUND }
}

fn accepted(read: &Exchange, has_template: bool, cx: &mut Context) {
    let is_empty = read.result().list("contents").is_empty();
    // A template may make up a resource for any value, even an empty one. So may any server.
    let is_excuse = |contents: &Value| {
        contents.text("text").is_some_and(|text| {
            matches!(text.trim(), "" | "null" | "None") || MISSING.is_match(text)
        })
    };
    if has_template && !is_empty && !read.result().list("contents").iter().any(is_excuse) {
        return;
    }
    cx.doubt(Rule::MissingResourceCode);
    let violation = match (is_empty, has_template) {
        (false, true) => return cx.doubt(Row::ResourcesNotFoundIsError),
        (false, false) => violation(read, "a result", cx).breaking_no_row(),
        (true, true) => violation(read, "empty contents", cx).breaking_no_row(),
        (true, false) => {
            violation(read, "empty contents", cx).also_breaking(Row::ResourcesNotFoundCode)
        }
    };
    cx.fail(Rule::MissingResourceAccepted, violation);
}

fn refused(read: &Exchange, uri: &str, code: i128, cx: &mut Context) {
    let wrong = violation(read, &read.reaction(), cx);
    let is_newer = code == INVALID_PARAMS && !cx.session.revision.is_stateless();
    if !cx.check(Rule::MissingResourceNewerCode, !is_newer, || wrong.clone()) {
        return cx.doubt(Rule::MissingResourceCode);
    }
    // A code of the server's own may deny access, whether or not the resource is there.
    let is_plain = says_missing(read) || (INTERNAL_ERROR..=INVALID_REQUEST).contains(&code);
    let wrong = if is_plain { wrong } else { wrong.breaking_no_row() };
    let is_right = code == code_for_missing(cx);
    if cx.check_once_served(Rule::MissingResourceCode, &read.request, is_right, || wrong) {
        cx.check(Rule::MissingResourceUriOmitted, read.error_data().field("uri") == uri, || {
            let message = "the error does not say which resource is missing";
            let violation = Violation::new(Subject::MissingResource, message);
            violation.in_reply(read, "/error/data/uri", "no `data.uri`")
        });
    }
}
