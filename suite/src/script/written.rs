//! A script as YAML.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::template::{compact, map_texts, quote, references};
use super::{Body, Script, Step, is_default};
use crate::http::Overrides;
use crate::made_up::MadeUp;
use crate::revision::Revisions;
use crate::secrets::Secrets;
use crate::session::Kind;

const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A reproducer may hold whatever a server may be sent.
const DEEPEST: usize = 128;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ScriptError(String);

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct WrittenStep {
    #[serde(skip_serializing_if = "is_default")]
    request: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    notify: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    message: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    raw: Option<String>,
    #[serde(skip_serializing)]
    hex: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    list: Option<String>,
    #[serde(skip_serializing_if = "is_default", rename = "await")]
    awaited: Option<String>,
    /// Milliseconds.
    #[serde(skip_serializing_if = "is_default")]
    pause: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    close: Option<Closed>,
    #[serde(skip_serializing_if = "is_default")]
    name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    id: Option<Value>,
    #[serde(skip_serializing_if = "is_default")]
    params: Value,
    #[serde(skip_serializing_if = "is_default")]
    split: Vec<usize>,
    #[serde(skip_serializing_if = "is_default")]
    http: Overrides,
    #[serde(skip_serializing_if = "is_default", rename = "made-up")]
    made_up: Option<MadeUp>,
    #[serde(skip_serializing_if = "is_default")]
    wait: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    expect: Map<String, Value>,
    #[serde(skip_serializing_if = "is_default")]
    capture: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Closed {
    Input,
}

impl TryFrom<WrittenStep> for Step {
    type Error = String;

    fn try_from(step: WrittenStep) -> Result<Self, String> {
        let WrittenStep { params, id, name, split, http, expect, capture, .. } = step;
        http.check()?;
        let texts = [&step.request, &step.notify, &step.raw].map(|text| text.clone().into());
        let values = [Some(&params), id.as_ref(), step.message.as_ref()].into_iter().flatten();
        for template in texts.iter().chain(values).chain(expect.values()) {
            references(template)?;
        }
        if id.is_some() && step.request.is_none() {
            return Err("only a `request` has an `id`".into());
        }
        if !params.is_null() && step.request.is_none() && step.notify.is_none() {
            return Err("only a `request` or `notify` has `params`".into());
        }
        let made_up = step.made_up.or_else(|| {
            let mut sent = texts.iter().chain([&params]).chain(&step.message);
            sent.find_map(|value| MadeUp::in_stored_step(&value.to_string()))
        });
        let bodies = [
            step.request.map(|method| Body::Request { method, params: params.clone(), id }),
            step.notify.map(|method| Body::Notify { method, params }),
            step.message.map(Body::Message),
            step.raw.map(Body::Raw),
            step.hex.map(|digits| from_hex(&digits)).transpose()?,
            step.list.map(|name| list_named(&name)).transpose()?,
            step.awaited.map(Body::Await),
            step.pause.map(|millis| Body::Pause(Duration::from_millis(millis))),
            step.close.map(|Closed::Input| Body::CloseInput),
        ];
        let mut bodies = bodies.into_iter().flatten();
        let first = bodies.next().or(http.method.as_ref().map(|_| Body::Nothing));
        let (Some(body), None) = (first, bodies.next()) else {
            return Err("a step has exactly one of request, notify, message, raw, hex, list, \
                        await, pause and close, or else an `http` with a `method`"
                .into());
        };
        let mut pointers = expect.keys().chain(capture.values()).peekable();
        match body {
            Body::Pause(time) if time > LONGEST_PAUSE => {
                return Err(format!("a pause is at most {} ms", LONGEST_PAUSE.as_millis()));
            }
            Body::Notify { .. } | Body::Nothing | Body::Pause(_) | Body::CloseInput
                if pointers.peek().is_some() =>
            {
                return Err("this step gets no reply, so it has no `expect` or `capture`".into());
            }
            _ => {}
        }
        if let Some(pointer) = pointers.find(|pointer| !pointer.starts_with('/')) {
            return Err(format!(
                "{pointer:?} is not a pointer into the reply, like /result/isError"
            ));
        }
        Ok(Self {
            body,
            name,
            wait: step.wait.unwrap_or(true),
            split,
            http,
            made_up,
            expect,
            capture,
        })
    }
}

impl From<Step> for WrittenStep {
    fn from(step: Step) -> Self {
        let Step { body, name, wait, split, http, made_up, expect, capture } = step;
        let wait = (!wait).then_some(false);
        let rest = Self { name, wait, split, http, made_up, expect, capture, ..Self::default() };
        match body {
            Body::Request { method, params, id } => {
                Self { request: Some(method), params, id, ..rest }
            }
            Body::Notify { method, params } => Self { notify: Some(method), params, ..rest },
            Body::Message(message) => Self { message: Some(message), ..rest },
            Body::Raw(text) => Self { raw: Some(text), ..rest },
            Body::Nothing => rest,
            Body::List(kind) => Self { list: Some(kind.field().to_owned()), ..rest },
            Body::Await(what) => Self { awaited: Some(what), ..rest },
            Body::Pause(time) => Self { pause: Some(time.as_millis() as u64), ..rest },
            Body::CloseInput => Self { close: Some(Closed::Input), ..rest },
        }
    }
}

fn from_hex(text: &str) -> Result<Body, String> {
    let digits = text.chars().filter(|c| !c.is_whitespace()).map(|c| c.to_digit(16));
    let digits = digits.collect::<Option<Vec<_>>>().filter(|digits| digits.len() % 2 == 0);
    let digits = digits.ok_or("`hex` is pairs of hexadecimal digits, like \"7b ff\"")?;
    let bytes: Vec<u8> = digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect();
    Ok(Body::Raw(quote(&bytes, "")))
}

fn list_named(name: &str) -> Result<Body, String> {
    let kind = Kind::ALL.into_iter().find(|kind| kind.field() == name);
    let names = || Kind::ALL.map(Kind::field).join(", ");
    kind.map(Body::List).ok_or_else(|| format!("{name:?} is not a list; they are {}", names()))
}

pub(super) fn revisions<S: Serializer>(
    revisions: &Option<Revisions>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let written = |Revisions { first, last }| {
        if first == last { first.to_string() } else { format!("{first}..{last}") }
    };
    revisions.map(written).serialize(serializer)
}

pub(super) mod rule {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::ledger::Rule;

    pub fn serialize<S: Serializer>(rule: &Rule, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(rule.id())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Rule, D::Error> {
        let id = String::deserialize(deserializer)?;
        let unknown = || format!("{id:?} is not a rule; `mcp-conform explain` lists them");
        Rule::from_id(&id).ok_or_else(|| Error::custom(unknown()))
    }
}

/// Where the steps of a script stand in its text.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Places {
    opening: Option<Vec<Spanned<IgnoredAny>>>,
    steps: Vec<Spanned<IgnoredAny>>,
}

fn read<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, ScriptError> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: DEEPEST },
    };
    serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| ScriptError(error.to_string()))
}

impl Script {
    /// An error gives the line and column of the mistake.
    pub fn parse(text: &str) -> Result<Self, ScriptError> {
        let script: Self = read(text)?;
        let mut names = std::collections::BTreeSet::new();
        for (index, step) in script.all_steps().enumerate() {
            if let Body::Await(what) = &step.body
                && !(what.contains('/') || what == "ping" || names.contains(what))
            {
                let Places { opening, steps } = read(text)?;
                let place = opening.iter().flatten().chain(&steps).nth(index);
                let (line, column) =
                    place.map_or((1, 1), |step| (step.defined.line(), step.defined.column()));
                return Err(ScriptError(format!(
                    "{what:?} is neither the name of an earlier step nor a method at line {line}, \
                     column {column}"
                )));
            }
            names.extend(&step.name);
        }
        Ok(script)
    }

    /// The script as it is written: each secret is a variable, and each long run a repetition.
    pub fn to_json(&self, secrets: &Secrets) -> Result<Value, ScriptError> {
        let tree = serde_json::to_value(self).map_err(|error| ScriptError(error.to_string()))?;
        let mut masked = map_texts(&tree, &|text| compact(&secrets.mask_known(text)));
        mask_numbers(&mut masked, secrets);
        // A password may be a word such as `tools`, and the script must still mean the same.
        let in_step =
            |at| ["list", "request", "params/name"].map(|key| format!("/steps/{at}/{key}"));
        let names = (0..self.steps.len()).flat_map(in_step).chain(["/reproduces/subject".into()]);
        for pointer in names {
            if let (Some(Value::String(name)), Some(place)) =
                (tree.pointer(&pointer), masked.pointer_mut(&pointer))
            {
                *place = compact(&secrets.mask_wording(name)).into();
            }
        }
        Ok(masked)
    }

    pub fn to_yaml(&self, secrets: &Secrets) -> Result<String, ScriptError> {
        let options = serde_saphyr::ser_options! {
            prefer_block_scalars: false,
            compact_list_indent: false,
        };
        serde_saphyr::to_string_with_options(&self.to_json(secrets)?, options)
            .map_err(|error| ScriptError(error.to_string()))
    }
}

fn mask_numbers(value: &mut Value, secrets: &Secrets) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mask_numbers(item, secrets)),
        Value::Object(members) => members.values_mut().for_each(|item| mask_numbers(item, secrets)),
        Value::Number(number) => {
            if let std::borrow::Cow::Owned(masked) = secrets.mask_known(&number.to_string()) {
                *value = masked.into();
            }
        }
        _ => {}
    }
}
