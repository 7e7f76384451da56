//! Probes of the headers in which a stateless request repeats its body.

use mcp_conform_suite::client::UNKNOWN_VERSION;
use mcp_conform_suite::http::mirror::{self, METHOD, NAME, Parameter};
use mcp_conform_suite::http::{Overrides, VERSION};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::policy::STEM;
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::schema::Validity;
use mcp_conform_suite::session::{Kind, Tool};
use serde_json::{Value, json};

use super::http::{ask, header};
use super::survey::prompt_arguments;
use crate::run::client::Client;

const OTHER_NAME: &str = "mcp-conform-other";
/// How many parameters of one tool are probed.
const PARAMETERS_PROBED: usize = 4;

fn mirrors(client: &Client) -> bool {
    client.transport() == TransportKind::StreamableHttp && client.revision().is_stateless()
}

pub async fn standard_headers(client: &mut Client) {
    if !mirrors(client) {
        return;
    }
    let method = "server/discover";
    let heads = [
        header(METHOD, "prompts/list"),
        header(METHOD, &method.to_uppercase()),
        Overrides::default().without(METHOD),
        header(VERSION, UNKNOWN_VERSION),
    ];
    for overrides in heads {
        ask(client, method, &Value::Null, overrides).await;
    }
    for (method, key, params) in named_requests(client) {
        let name = params.text(key).unwrap_or_default();
        let heads = [
            header(NAME, OTHER_NAME),
            Overrides::default().without(NAME),
            header(NAME, &mirror::wrap(name)),
        ];
        for overrides in heads {
            ask(client, method, &params, overrides).await;
        }
    }
}

/// One harmless request of each kind that has a name, with the key of that name.
fn named_requests(client: &Client) -> Vec<(&'static str, &'static str, Value)> {
    let catalog = &client.session().catalog;
    let call = client
        .tools()
        .into_iter()
        .filter(|tool| !client.may_harm_user(tool))
        .find_map(|tool| client.plain_call(&tool));
    let read = catalog.usable(Kind::Resources).find_map(|item| Some(json!({"uri": item.key()?})));
    let get = catalog.usable(Kind::Prompts).find_map(|item| {
        Some(json!({"name": item.key()?, "arguments": prompt_arguments(item.value)}))
    });
    let all = [
        ("tools/call", "name", call),
        ("resources/read", "uri", read),
        ("prompts/get", "name", get),
    ];
    all.into_iter().filter_map(|(method, key, params)| Some((method, key, params?))).collect()
}

pub async fn parameter_headers(client: &mut Client, tool: &Tool) {
    let parameters =
        if mirrors(client) { mirror::parameters(&tool.definition) } else { Vec::new() };
    for parameter in parameters.iter().take(PARAMETERS_PROBED) {
        let Some(plain) = client.config().plain_arguments(tool) else { return };
        let call = |value: Option<Value>| {
            let arguments = with_value(plain.clone(), parameter, value)?;
            let is_valid = matches!(tool.input_schema()?.check(&arguments), Validity::Valid);
            is_valid.then(|| json!({"name": tool.name, "arguments": arguments}))
        };
        let name = &parameter.header;
        let own = [parameter.value(&plain), parameter.schema.field("default")]
            .into_iter()
            .chain(parameter.schema.list("enum"));
        let mut values = own.cloned().chain([json!(STEM), json!(1), json!(true)]);
        let mut probes = Vec::new();
        if let Some((text, params, value)) = values
            .find_map(|value| Some((mirror::text_of(&value)?, call(Some(value.clone()))?, value)))
        {
            let other = match &value {
                Value::Bool(flag) => (!flag).to_string(),
                _ => mirror::wrap(&format!("{text}1")),
            };
            let wrapped = mirror::wrap(&text);
            let mut heads = vec![
                header(name, &other),
                Overrides::default().without(name),
                header(name, &wrapped),
            ];
            heads.push(header(name, &wrapped.replacen("?base64?", "?base64?!!!", 1)));
            heads.extend(value.is_number().then(|| header(name, &format!("{text}.0"))));
            probes.extend(heads.into_iter().map(|overrides| (Some(params.clone()), overrides)));
        }
        // The first travels as Latin-1, and the second as UTF-8.
        for text in ["é", "笔记"].map(|end| format!("{STEM}{end}")) {
            probes.push((call(Some(text.as_str().into())), header(name, &text)));
        }
        for value in [
            None,
            Some(Value::Null),
            Some(json!(format!(" {STEM}笔记 "))),
            Some(json!("=?base64?YQ==")),
            Some(json!("YQ==?=")),
        ] {
            probes.push((call(value), Overrides::default()));
        }
        for (params, overrides) in probes {
            if let Some(params) = params {
                ask(client, "tools/call", &params, overrides).await;
            }
        }
    }
}

/// `arguments`, with the parameter set or left out.
fn with_value(mut arguments: Value, parameter: &Parameter, value: Option<Value>) -> Option<Value> {
    let (last, parents) = parameter.path.split_last()?;
    let mut holder = arguments.as_object_mut()?;
    for key in parents {
        holder = holder.entry(*key).or_insert(json!({})).as_object_mut()?;
    }
    match value {
        Some(value) => holder.insert((*last).to_owned(), value),
        None => holder.shift_remove(*last),
    };
    Some(arguments)
}
