//! Probes of the headers in which a stateless request repeats its body.

use mcp_conform_suite::client::{META_VERSION, UNKNOWN_VERSION};
use mcp_conform_suite::http::mirror::{self, METHOD, NAME, Parameter};
use mcp_conform_suite::http::{Overrides, VERSION};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::made_up::STEM;
use mcp_conform_suite::made_up::{MISSING, MadeUp};
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::schema::Validity;
use mcp_conform_suite::session::{Kind, Tool};
use serde_json::{Value, json};

use super::http::{ask, header, lower_case, refuses_all, typical_requests};
use super::survey::prompt_arguments;
use crate::run::client::Client;

const OTHER_NAME: &str = "mcp-conform-other";
/// How many parameters of one tool are probed.
const PARAMETERS_PROBED: usize = 8;

fn mirrors(client: &Client) -> bool {
    client.transport() == TransportKind::StreamableHttp && client.revision().is_stateless()
}

pub async fn standard_headers(client: &mut Client) {
    if !mirrors(client) {
        return;
    }
    let requests = typical_requests(client).await;
    let heads = [
        header(METHOD, "completion/complete"),
        Overrides::default().without(METHOD),
        header(VERSION, UNKNOWN_VERSION),
        header(VERSION, Revision::NEWEST_HANDSHAKE.as_str()),
    ];
    for head in heads {
        refuses_all(client, &requests, &head).await;
    }
    let method = "server/discover";
    // A server may only look the header up among its methods.
    let served = client.first_list().map(Kind::method).map(str::to_owned);
    for other in served.into_iter().chain([method.to_uppercase()]) {
        ask(client, method, &Value::Null, header(METHOD, &other)).await;
    }
    let other_version = json!({"_meta": {META_VERSION: UNKNOWN_VERSION}});
    ask(client, method, &other_version, header(VERSION, client.revision().as_str())).await;
    client.make_up(MadeUp::missing());
    for (method, key, params) in named_requests(client) {
        let name = params.text(key).unwrap_or_default();
        let mut heads = vec![header(NAME, OTHER_NAME), Overrides::default().without(NAME)];
        if !name.contains(MISSING) {
            // Parts of a URI are the same in any case.
            let upper = Some(name.to_uppercase()).filter(|it| key == "name" && it != name);
            let others = upper.into_iter().chain([OTHER_NAME.to_owned()]);
            let wrapped = others.chain([name.to_owned()]).map(|it| mirror::wrap(&it));
            heads.extend(wrapped.map(|value| header(NAME, &value)));
            heads.push(lower_case());
        }
        for overrides in heads {
            ask(client, method, &params, overrides).await;
        }
    }
}

/// One harmless request of each kind that has a name, with the key of that name. Where the server
/// has a kind but none of it can be asked for, the name is made up.
fn named_requests(client: &Client) -> Vec<(&'static str, &'static str, Value)> {
    let catalog = &client.session().catalog;
    let call = client
        .tools()
        .into_iter()
        .filter(|tool| !client.may_harm_user(tool))
        .find_map(|tool| client.plain_call(&tool))
        .or_else(|| catalog.tools().first().map(|_| json!({"name": MISSING, "arguments": {}})));
    let made_up = json!({"uri": format!("file:///{MISSING}/none")});
    let read = (catalog.usable(Kind::Resources).find_map(|item| Some(json!({"uri": item.key()?}))))
        .or(catalog.usable(Kind::Templates).next().map(|_| made_up));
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
            // A server may only hold the header against the schema.
            let member = parameter.schema.list("enum").iter().find(|it| **it != value);
            let other = member.and_then(mirror::text_of).unwrap_or_else(|| match &value {
                Value::Bool(flag) => (!flag).to_string(),
                Value::Number(_) => format!("{text}1"),
                _ => OTHER_NAME.to_owned(),
            });
            let wrapped = mirror::wrap(&text);
            let mut heads = vec![
                header(name, &other),
                header(name, &mirror::wrap(&other)),
                Overrides::default().without(name),
                header(name, &wrapped),
                lower_case(),
            ];
            heads.push(header(name, &wrapped.replacen("?base64?", "?base64?!!!", 1)));
            heads.extend(value.is_number().then(|| header(name, &format!("{text}.0"))));
            probes.extend(heads.into_iter().map(|overrides| (Some(params.clone()), overrides)));
        }
        // A careless server takes these for no value at all.
        for value in [json!(false), json!(0)] {
            probes.push((call(Some(value.clone())), Overrides::default()));
            probes.push((call(Some(value)), Overrides::default().without(name)));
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
