//! Reading a resource, above all one that is not there.

use iri_string::types::IriStr;

use super::offerings::names_nothing;
use crate::codes::{INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::report::Severity;
use crate::session::{Exchange, Kind, Observation};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

pub fn watch(observation: &Observation, cx: &mut Context) {
    let Observation::Exchange(read) = observation else { return };
    if read.method() != "resources/read"
        || !read.request.is_legal()
        || read.code() == Some(METHOD_NOT_FOUND)
    {
        return;
    }
    let uri = read.request.params().text("uri").unwrap_or_default();
    if cx.session.revision.is_stateless() && read.code() == Some(RESOURCE_NOT_FOUND) {
        let violation = Violation::new(
            Subject::MissingResource,
            "a missing resource got error -32002, which this revision retired",
        );
        cx.fail(Rule::MissingResourceCode, violation.expecting(read, INVALID_PARAMS));
    }
    let catalog = &cx.session.catalog;
    let is_unoffered = || catalog.lacks(Kind::Resources, uri) && catalog.template_of(uri).is_none();
    if IriStr::new(uri).is_err() && (read.request.is_made_up(uri) || is_unoffered()) {
        cx.check(Rule::MalformedUriAccepted, read.error().is_some(), || {
            Violation::new(
                Subject::MalformedUri,
                "reading something that is not a URI got a result",
            )
            .expecting(read, INVALID_PARAMS)
        });
    } else if names_nothing(read, Kind::Resources, uri, cx.session)
        || read.code() == Some(RESOURCE_NOT_FOUND) && is_unoffered()
    {
        missing(read, uri, cx);
    } else {
        own_contents(read, uri, cx);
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

fn missing(read: &Exchange, uri: &str, cx: &mut Context) {
    let stateless = cx.session.revision.is_stateless();
    let expected = if stateless { INVALID_PARAMS } else { RESOURCE_NOT_FOUND };
    let is_empty = read.result().field("contents").as_array().is_some_and(Vec::is_empty);
    let violation = |what: &str| {
        Violation::new(
            Subject::MissingResource,
            format!("reading a resource that does not exist got {what}"),
        )
        .expecting(read, expected)
    };
    if cx.session.catalog.template_of(uri).is_some() {
        // A template may make up a resource for any value, and refuse one for any reason.
        if is_empty {
            cx.fail(Rule::MissingResourceAccepted, violation("empty contents"));
        }
        return;
    }
    cx.record_reaction("missing resource", || read.reaction());
    cx.check(Rule::MissingResourceAccepted, read.error().is_some(), || {
        if is_empty {
            violation("empty contents")
        } else {
            // The server may really have a resource for every URI.
            violation("a result").at_most(Severity::Warning)
        }
    });
    let Some(code) = read.code() else { return };
    if !cx.check(Rule::MissingResourceNewerCode, stateless || code != INVALID_PARAMS, || {
        violation(&read.reaction())
    }) {
        return;
    }
    if cx.check(Rule::MissingResourceCode, code == expected, || violation(&read.reaction())) {
        cx.check(Rule::MissingResourceUriOmitted, read.error_data().field("uri") == uri, || {
            Violation::new(
                Subject::MissingResource,
                "the error does not say which resource is missing",
            )
            .in_reply(read, "/error/data/uri", "no `data.uri`")
        });
    }
}
