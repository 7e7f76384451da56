//! What a form or a URL puts before the user.

use iri_string::types::IriStr;
use serde_json::Value;
use url::{Host, Url};

use super::Question;
use crate::client::ELICITATION;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::names::words;
use crate::session::Message;
use crate::subject::Subject;
use crate::verdict::{Context, Violation};
use crate::wire::json::pointer_step;

/// The last words of a name, run together, that stand for nothing but a secret.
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
/// What follows one of these is not the thing that is asked for, as in "name of the secret".
const PHRASE_ENDS: &[&str] = &[
    "of", "for", "to", "from", "with", "without", "in", "on", "about", "that", "which", "not",
    "no", "never",
];

impl Question<'_> {
    pub(super) fn judge_form(&self, params: &Value, cx: &mut Context) {
        self.pass(Row::ElicitationCommonParams, cx);
        self.pass(Row::ElicitationFormParams, cx);
        if params.field("requestedSchema").member("properties").is_some() {
            self.pass(Row::ElicitationFlatSchema, cx);
            self.judge_secrets(params, cx);
        }
        self.judge_links(params, cx);
    }

    fn judge_secrets(&self, params: &Value, cx: &mut Context) {
        let is_free_text = |field: &Value| {
            field.field("type") == "string"
                && ["enum", "oneOf", "format"].iter().all(|key| field.member(key).is_none())
        };
        let fields = params.field("requestedSchema").entries("properties");
        let free: Vec<_> = fields.filter(|(_, field)| is_free_text(field)).collect();
        let message = params.text("message").filter(|text| free.len() == 1 && is_one_clause(text));
        let secret = free.iter().find(|(name, field)| {
            let labels = [Some(&***name), field.text("title"), field.text("description"), message];
            labels.into_iter().flatten().any(names_secret)
        });
        // Words can show that a field is for a secret, but never that it is not.
        let Some((name, _)) = secret else { return cx.pass_no_row(Rule::ElicitationAsksForSecret) };
        cx.check_part(&Subject::method(ELICITATION), Rule::ElicitationAsksForSecret, false, || {
            let message = format!("a form has the field {}", Value::from(&***name).brief());
            let place = format!("/params/requestedSchema/properties/{}", pointer_step(name));
            self.violation(message, &place, "looks like a secret")
        });
    }

    fn judge_links(&self, params: &Value, cx: &mut Context) {
        let has_link = |text: &Value| {
            text.as_str().is_some_and(|text| text.contains("https://") || text.contains("http://"))
        };
        // The description of a field for an address may well give an example.
        let described = params.field("requestedSchema").entries("properties").find(|(_, field)| {
            field.field("format") != "uri" && has_link(field.field("description"))
        });
        let place = match described {
            _ if has_link(params.field("message")) => "/params/message".to_owned(),
            Some((name, _)) => {
                format!("/params/requestedSchema/properties/{}/description", pointer_step(name))
            }
            None => return cx.pass(Rule::ElicitationFormHasLink),
        };
        if !cx.has_failed(Rule::ElicitationFormHasLink) {
            let violation =
                self.violation("a form shows the user a link".into(), &place, "holds a URL");
            cx.fail(Rule::ElicitationFormHasLink, violation);
        }
    }
}

fn clauses(text: &str) -> impl Iterator<Item = &str> {
    text.split(['.', ',', ';', ':', '?', '!', '(', '\n']).filter(|it| !it.trim().is_empty())
}

fn is_one_clause(text: &str) -> bool {
    clauses(text).count() == 1
}

/// Whether a secret is the thing that a name, or the first clause of a text, speaks of.
fn names_secret(text: &str) -> bool {
    let clause = if text.contains(' ') { clauses(text).next().unwrap_or_default() } else { text };
    let phrase = words(clause).into_iter().take_while(|word| !PHRASE_ENDS.contains(&&**word));
    let joined: String = phrase.collect();
    SECRETS.iter().any(|secret| joined.ends_with(secret))
}

pub fn judge_url(elicitation: &Value, message: &Message, pointer: &str, cx: &mut Context) {
    let Some(text) = elicitation.text("url") else { return };
    let subject = Subject::method(ELICITATION);
    let violation = |what: &str, label| {
        let what = format!("the elicitation's URL {} {what}", Value::from(text).brief());
        Violation::of_method(ELICITATION, what).at(message, pointer, label)
    };
    // Browsers take more than RFC 3986 does, so only the part before the query is held to it.
    let is_url = IriStr::new(text.split(['?', '#']).next().unwrap_or_default()).is_ok();
    cx.check_part(&subject, Row::ElicitationUrlValid, is_url, || {
        violation("is not a URL", "must be absolute")
    });
    let Ok(url) = Url::parse(text) else { return cx.doubt(Row::ElicitationUrlValid) };
    if IriStr::new(text).is_err() {
        cx.doubt(Row::ElicitationUrlValid);
    }
    let mut pairs = text.split(['?', '#', '&']).skip(1).filter_map(|pair| pair.split_once('='));
    let has_secret = url.password().is_some()
        || pairs.any(|(name, value)| !value.is_empty() && names_secret(name));
    if !has_secret {
        // Nobody can say what the path holds, or a parameter with another name.
        cx.pass_no_row(Rule::ElicitationUrlHasSecret);
    } else {
        cx.check_part(&subject, Rule::ElicitationUrlHasSecret, false, || {
            let what = "the elicitation's URL has a credential among its parameters";
            Violation::of_method(ELICITATION, what).at(message, pointer, "shown to the client")
        });
    }
    if matches!(url.scheme(), "http" | "https") && !is_for_development(&url) {
        cx.check_part(&subject, Rule::ElicitationUrlNotHttps, url.scheme() == "https", || {
            violation("is not encrypted", "should be https")
        });
    } else if !is_for_development(&url) {
        cx.doubt(Rule::ElicitationUrlNotHttps);
    }
}

fn is_for_development(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => {
            matches!(name.rsplit('.').next(), Some("localhost" | "test" | "local"))
        }
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_names_a_secret_only_if_that_is_what_it_asks_for() {
        for text in
            ["apiKey", "auth.password", "Type your API key to go on", "Password (8 letters)"]
        {
            assert!(names_secret(text), "{text}");
        }
        for text in ["token", "password_hint", "Name of the secret", "Login, not your password"] {
            assert!(!names_secret(text), "{text}");
        }
    }
}
