//! Reading a resource that is not there.

use iri_string::types::IriStr;

use super::refusals::{INVALID_PARAMS, RESOURCE_NOT_FOUND};
use crate::json::JsonExt;
use crate::judge::{Context, Fault};
use crate::ledger::Rule;
use crate::report::Severity;
use crate::session::{Exchange, Seen};

const SUBJECT: &str = "missing resource";

pub fn watch(seen: &Seen, cx: &mut Context) {
    let Seen::Exchange(read) = seen else { return };
    if read.method() != "resources/read" || !read.request.is_legal() || !is_missing(read) {
        return;
    }
    let uri = read.request.params().text("uri").unwrap_or_default();
    if IriStr::new(uri).is_err() {
        cx.check(Rule::MalformedUriAccepted, read.error().is_some(), || {
            Fault::new("malformed URI", "reading something that is not a URI got a result")
                .expecting(read, INVALID_PARAMS)
        });
    } else {
        missing(read, uri, cx);
    }
}

pub fn is_missing(read: &Exchange) -> bool {
    read.request.params().text("uri").is_some_and(|uri| uri.contains(super::MISSING))
}

fn missing(read: &Exchange, uri: &str, cx: &mut Context) {
    let stateless = cx.session.revision.is_stateless();
    let expected = if stateless { INVALID_PARAMS } else { RESOURCE_NOT_FOUND };
    let is_empty = read.result().field("contents").as_array().is_some_and(Vec::is_empty);
    let fault = |what: &str| {
        Fault::new(SUBJECT, format!("reading a resource that does not exist got {what}"))
            .expecting(read, expected)
    };
    if cx.session.catalog.template_of(uri).is_some() {
        // A template may make up a resource for any value, and refuse one for any reason.
        if is_empty {
            cx.fail(Rule::MissingResourceAccepted, fault("empty contents"));
        } else if stateless && read.code() == Some(RESOURCE_NOT_FOUND) {
            cx.fail(Rule::MissingResourceCode, fault(&read.reaction()));
        }
        return;
    }
    cx.behaves(SUBJECT, || read.reaction());
    cx.check(Rule::MissingResourceAccepted, read.error().is_some(), || match is_empty {
        true => fault("empty contents"),
        // The server may really have a resource for every URI.
        false => fault("a result").at_most(Severity::Warning),
    });
    let Some(code) = read.code() else { return };
    if cx.check(Rule::MissingResourceCode, code == expected, || fault(&read.reaction())) {
        cx.check(
            Rule::MissingResourceUriOmitted,
            read.reply.value.field("error").field("data").field("uri") == uri,
            || {
                Fault::new(SUBJECT, "the error does not say which resource is missing").in_reply(
                    read,
                    "/error/data/uri",
                    "no `data.uri`",
                )
            },
        );
    }
}
