//! What a form or a URL puts before the user.

use iri_string::types::IriStr;
use serde_json::Value;

use super::Question;
use crate::client::ELICITATION;
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::names::words;
use crate::session::Message;
use crate::subject::Subject;
use crate::verdict::{Context, Violation};
use crate::wire::json::pointer_step;

/// The last words of a field's name or title, run together, that stand for a secret.
const SECRETS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "apikey",
    "apitoken",
    "accesstoken",
    "authtoken",
    "bearertoken",
    "refreshtoken",
    "privatekey",
    "secretkey",
    "accesskey",
    "cardnumber",
    "creditcard",
    "cvv",
    "cvc",
    "密码",
    "密钥",
];

impl Question<'_> {
    pub(super) fn judge_form(&self, params: &Value, cx: &mut Context) {
        let schema = params.field("requestedSchema");
        cx.pass(Rule::ElicitationRequestInvalid);
        let fields = || schema.entries("properties");
        let secret = fields().find(|(name, field)| {
            let is_free_text = field.field("type") == "string" && field.member("enum").is_none();
            is_free_text
                && [Some(name.as_str()), field.text("title")]
                    .into_iter()
                    .flatten()
                    .any(names_secret)
        });
        cx.check_part(
            &Subject::method(ELICITATION),
            Rule::ElicitationAsksForSecret,
            secret.is_none(),
            || {
                let name = secret.map_or("", |(name, _)| name);
                let place = format!("/params/requestedSchema/properties/{}", pointer_step(name));
                self.violation(
                    format!("a form has the field {}", Value::from(name).brief()),
                    &place,
                    "looks like a secret",
                )
            },
        );
        let has_link = |text: Option<&str>| {
            text.is_some_and(|text| text.contains("https://") || text.contains("http://"))
        };
        // The description of a field for an address may well give an example.
        let described = fields().filter(|(_, field)| field.field("format") != "uri");
        let mut places = described.map(|(name, field)| {
            let step = pointer_step(name);
            (field.text("description"), format!("/requestedSchema/properties/{step}/description"))
        });
        let place = has_link(params.text("message")).then(|| "/message".to_owned());
        let place =
            place.or_else(|| places.find(|(text, _)| has_link(*text)).map(|(_, place)| place));
        cx.check_part(
            &Subject::method(ELICITATION),
            Rule::ElicitationFormHasLink,
            place.is_none(),
            || {
                let place = format!("/params{}", place.unwrap_or_default());
                self.violation("a form shows the user a link".into(), &place, "holds a URL")
            },
        );
    }
}

fn names_secret(name: &str) -> bool {
    let words = words(name);
    let joined = words.concat();
    SECRETS.iter().any(|secret| joined.ends_with(secret)) || joined == "token" || joined == "pin"
}

pub fn judge_url(elicitation: &Value, message: &Message, pointer: &str, cx: &mut Context) {
    let Some(text) = elicitation.text("url") else { return };
    let violation = |what: &str, label| {
        let what = format!("the elicitation's URL {} {what}", Value::from(text).brief());
        Violation::of_method(ELICITATION, what).at(message, pointer, label)
    };
    // Browsers take more than RFC 3986 does, so only the part before the query is held to it.
    let url = IriStr::new(text.split(['?', '#']).next().unwrap_or_default());
    cx.check_part(&Subject::method(ELICITATION), Rule::UrlElicitationInvalid, url.is_ok(), || {
        violation("is not a URL", "must be absolute")
    });
    let mut pairs = text.split(['?', '#', '&']).skip(1).filter_map(|pair| pair.split_once('='));
    // A bare `token` may well be a nonce that ties the page to this elicitation.
    let has_secret =
        pairs.any(|(name, value)| !value.is_empty() && names_secret(name) && name != "token");
    cx.check_part(
        &Subject::method(ELICITATION),
        Rule::ElicitationUrlHasSecret,
        !has_secret,
        || {
            Violation::of_method(
                ELICITATION,
                "the elicitation's URL has a credential among its parameters",
            )
            .at(message, pointer, "shown to the client")
        },
    );
    if let Ok(url) = url {
        let host = url.authority_components().map_or("", |authority| authority.host());
        let is_local = ["localhost", "[::1]"].contains(&host)
            || host.ends_with(".localhost")
            || host.parse::<std::net::Ipv4Addr>().is_ok_and(|address| address.is_loopback());
        let is_plain = url.scheme_str().eq_ignore_ascii_case("http");
        cx.check_part(
            &Subject::method(ELICITATION),
            Rule::ElicitationUrlNotHttps,
            !is_plain || is_local,
            || violation("is not encrypted", "should be https"),
        );
    }
}
