//! What a server returns, beyond its shape: URIs, base64, MIME types, annotations and `_meta`.
//! A value of the wrong type is passed over, since the shape rules report it.

pub mod formats;
pub mod meta;

use serde_json::Value;

use super::inspection::{BadValue, Inspection};
use crate::client::META_SERVER;
use crate::evidence::shorten;
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::session::{Exchange, Kind, Observation};
use crate::subject::Subject;
use crate::verdict::Context;
use crate::wire::json;

/// Comparing a result's text with its structure means parsing it, which a long session spares.
const COMPARED_MESSAGES: u64 = 5_000;

const URI_ROWS: [Row; 2] = [Row::ResourcesUriFormat, Row::ResourcesCustomSchemeSyntax];

pub fn watch(observation: &Observation, cx: &mut Context) {
    match observation {
        _ if !cx.session.is_open() => {}
        Observation::Exchange(exchange) if exchange.request.is_legal() && !exchange.reply.lossy => {
            result(exchange, cx);
        }
        Observation::ServerInitiated(call) if !call.lossy => {
            let inspection = Inspection::call(call);
            meta::judge(inspection, call.params(), cx);
            messages(inspection, call.params(), cx);
            let is_update = call.method() == "notifications/resources/updated";
            if is_update && formats::uri(call.params().field("uri")).is_some() {
                cx.doubt(URI_ROWS);
            }
        }
        _ => {}
    }
}

fn result(exchange: &Exchange, cx: &mut Context) {
    let (inspection, result) = (Inspection::reply(exchange), exchange.result());
    if !result.is_object() {
        return;
    }
    meta::judge(inspection, result, cx);
    let has_usable_meta = result.member("_meta").is_none_or(Value::is_object);
    if cx.session.revision.is_stateless() && has_usable_meta {
        server_info(inspection.of_server(), exchange, cx);
    } else if !has_usable_meta {
        cx.doubt(Row::LifecycleServerInfoInResults);
    }
    for (_, request) in result.entries("inputRequests") {
        meta::judge(inspection, request.field("params"), cx);
        messages(inspection, request.field("params"), cx);
    }
    match exchange.method() {
        "tools/call" | "tasks/result" => tool_output(inspection, result, cx),
        "tasks/get" => {
            meta::judge(inspection, result.field("result"), cx);
            tool_output(inspection, result.field("result"), cx)
        }
        "prompts/get" => messages(inspection, result, cx),
        "resources/read" => {
            for contents in result.list("contents") {
                resource_contents(inspection, contents, false, cx);
            }
        }
        "initialize" | "server/discover" => {
            icons(inspection.of_server(), result.field("serverInfo"), cx);
            icons(inspection.of_server(), result.field("_meta").field(META_SERVER), cx);
            meta::extensions(inspection.of_server(), result.field("capabilities"), cx);
        }
        _ => {}
    }
}

fn server_info(inspection: Inspection, exchange: &Exchange, cx: &mut Context) {
    let (method, result) = (exchange.method(), exchange.result());
    let row = match method {
        "server/discover" => Row::LifecycleServerInfoInDiscover,
        _ => Row::LifecycleServerInfoInResults,
    };
    if let Some(info) = result.field("_meta").member(META_SERVER) {
        let is_named = info.text("name").is_some_and(|name| !name.is_empty());
        if is_named && info.text("version").is_some() { cx.pass(row) } else { cx.doubt(row) }
    } else if !cx.has_failed_on(row, &Subject::Server) {
        let message = format!("the result of `{method}` does not name the server");
        let problem = BadValue::new(result, message, format!("its `_meta` has no {META_SERVER}"));
        inspection.judge(row, Some(problem), cx);
    }
}

fn tool_output(inspection: Inspection, output: &Value, cx: &mut Context) {
    let blocks = output.list("content");
    blocks.iter().for_each(|content| block(inspection, content, cx));
    let first = |kind: &str| blocks.iter().find(|block| block.field("type") == kind);
    let structured = output.member("structuredContent").filter(|value| !value.is_null());
    if let Some(structured) = structured {
        let is_early = inspection.request.is_some_and(|request| request.serial < COMPARED_MESSAGES);
        if !output.field("content").is_array() {
            cx.doubt(Rule::StructuredContentWithoutText);
        } else if first("text").is_none() {
            let message = "the result has `structuredContent`, and no text block";
            let label = "a client that reads only `content` misses this";
            let problem = BadValue::new(structured, message, label);
            inspection.judge(Rule::StructuredContentWithoutText, Some(problem), cx);
        } else if is_early {
            compare_with_text(inspection, blocks, structured, cx);
        }
    }
    if let Some(embedded) = first("resource") {
        let problem = (!cx.session.declares("resources")).then(|| {
            let message =
                "the result embeds a resource, but the server does not declare `resources`";
            BadValue::new(embedded.field("type"), message, "needs the capability")
        });
        inspection.judge(Rule::EmbeddedResourceWithoutCapability, problem, cx);
    }
}

/// Text that has the members of the structured content is held against it. Text of any other form
/// shows nothing: it may be a summary, or what an SDK wrapped into a single member.
fn compare_with_text(
    inspection: Inspection,
    blocks: &[Value],
    structured: &Value,
    cx: &mut Context,
) {
    let limits = &cx.session.config.limits;
    let parsed = |block: &Value| {
        let text = block.text("text").filter(|text| limits.admit(text.as_bytes()).is_ok())?;
        json::parse(text.as_bytes()).ok().filter(|told| !told.lossy).map(|told| told.value)
    };
    for (block, told) in blocks.iter().filter_map(|block| Some((block, parsed(block)?))) {
        if told == *structured {
            return cx.pass(Rule::StructuredContentWithoutText);
        }
        if let ([_], Some(key)) = (blocks, contradicted_member(structured, &told)) {
            let message =
                format!("the text and `structuredContent` disagree on `{}`", shorten(key, 60));
            let problem = BadValue::new(block.field("text"), message, "should be the same JSON");
            inspection.judge(Rule::StructuredContentWithoutText, Some(problem), cx);
        }
    }
    cx.doubt(Rule::StructuredContentWithoutText);
}

fn contradicted_member<'a>(structured: &'a Value, told: &Value) -> Option<&'a str> {
    let members = structured.as_object().filter(|members| members.len() > 1)?;
    let same_keys = told.as_object()?.len() == members.len()
        && members.keys().all(|key| told.member(key).is_some());
    let (key, _) =
        members.iter().find(|(key, value)| same_keys && differ(value, told.field(key)))?;
    Some(key)
}

/// Two serializers may round a number, coerce a type or fill in a default, and none of that counts.
fn differ(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => {
            one.len() != other.len() || one.iter().zip(other).any(|(one, other)| differ(one, other))
        }
        (Value::Object(one), _) => one.iter().any(|(key, value)| differ(value, other.field(key))),
        (Value::Number(a), Value::Number(b)) => !a.is_f64() && !b.is_f64() && a != b,
        (Value::String(_), Value::String(_)) | (Value::Bool(_), Value::Bool(_)) => one != other,
        _ => false,
    }
}

/// The messages of a prompt or of a sampling request.
fn messages(inspection: Inspection, holder: &Value, cx: &mut Context) {
    for message in holder.list("messages") {
        meta::judge(inspection, message, cx);
        block(inspection, message.field("content"), cx);
        // The text asks a prompt's embedded resource for the type that the schema leaves optional.
        let embedded = message.field("content").field("resource");
        if embedded.is_object() && embedded.member("mimeType").is_none() {
            let problem =
                BadValue::new(embedded, "an embedded resource has no `mimeType`", "needs one");
            inspection.judge(Rule::EmbeddedResourceInvalid, Some(problem.mild_if(true)), cx);
        }
        message.list("content").iter().for_each(|content| block(inspection, content, cx));
    }
}

fn block(inspection: Inspection, block: &Value, cx: &mut Context) {
    match block.text("type") {
        Some(kind @ ("image" | "audio")) if block.text("data").is_some() => {
            let (data, mime_type) = (block.field("data"), block.field("mimeType"));
            let malformed = formats::mime_type(mime_type);
            let contradiction = formats::contradiction(mime_type, kind, data);
            if data == ""
                || !mime_type.is_string()
                || contradiction.is_some()
                || formats::lacks_signature(mime_type, data.as_str().unwrap_or_default())
            {
                cx.doubt(Rule::MediaContentInvalid);
            }
            if malformed.is_none() && mime_type.is_string() {
                inspection.judge(Rule::MimeTypeWrong, contradiction, cx);
            }
            inspection.judge(
                Rule::MediaContentInvalid,
                malformed.or_else(|| formats::base64(data)),
                cx,
            );
        }
        Some("image" | "audio") => cx.doubt(Rule::MediaContentInvalid),
        Some("resource") => {
            resource_contents(inspection, block.field("resource"), true, cx);
        }
        Some("tool_result") => {
            block.list("content").iter().for_each(|inner| self::block(inspection, inner, cx))
        }
        Some("resource_link") => return resource(inspection, block, cx),
        _ => {}
    }
    trimmings(inspection, block, cx);
}

fn resource_contents(
    inspection: Inspection,
    contents: &Value,
    is_embedded: bool,
    cx: &mut Context,
) {
    let (uri, mime_type) = (contents.field("uri"), contents.field("mimeType"));
    // A URI that the request holds is either ours, or was judged where the server gave it.
    let is_repeated = inspection.request.is_some_and(|request| {
        let mut arguments = request.params().entries("arguments");
        request.params().field("uri") == uri || arguments.any(|(_, value)| value == uri)
    });
    match uri {
        Value::String(_) if is_repeated => {
            if is_embedded && formats::uri(uri).is_some() {
                cx.doubt(Rule::EmbeddedResourceInvalid);
            }
        }
        Value::String(_) if is_embedded => {
            if formats::uri(uri).is_some() {
                cx.doubt(URI_ROWS);
            }
            inspection.judge(Rule::EmbeddedResourceInvalid, formats::uri(uri), cx)
        }
        _ => resource_uri(inspection, uri, cx),
    }
    if mime_type.is_string() {
        let rule = if is_embedded { Rule::EmbeddedResourceInvalid } else { Rule::MimeTypeWrong };
        inspection.judge(rule, formats::mime_type(mime_type), cx);
    }
    let mut is_whole = mime_type.is_string();
    match contents.field("blob") {
        blob @ Value::String(text) if !text.is_empty() => {
            let undecodable = formats::base64(blob);
            is_whole &= undecodable.is_none();
            if formats::lacks_signature(mime_type, text) {
                is_whole = false;
                cx.doubt(Rule::BlobNotBase64);
            }
            inspection.judge(Rule::BlobNotBase64, undecodable, cx);
            if mime_type.as_str().is_some_and(|stated| stated.starts_with("image/")) {
                let contradiction = formats::contradiction(mime_type, "image", blob);
                is_whole &= contradiction.is_none();
                inspection.judge(Rule::MimeTypeWrong, contradiction, cx);
            }
        }
        // Binary data that comes as text has been encoded in some other way.
        Value::Null if mime_type.as_str().is_some_and(formats::is_binary) => {
            is_whole = false;
            cx.doubt(Rule::BlobNotBase64);
        }
        Value::String(_) | Value::Null => {}
        _ => cx.doubt(Rule::BlobNotBase64),
    }
    if is_embedded && !is_whole {
        cx.doubt(Rule::EmbeddedResourceInvalid);
    }
    meta::judge(inspection, contents, cx);
}

fn resource_uri(inspection: Inspection, uri: &Value, cx: &mut Context) {
    const COMMON_SCHEMES: [&str; 4] = ["https", "http", "file", "git"];
    let Some(text) = uri.as_str() else { return cx.doubt(Row::ResourcesUriFormat) };
    inspection.judge(Row::ResourcesUriFormat, formats::uri(uri), cx);
    let is_common = |scheme: &str| COMMON_SCHEMES.iter().any(|it| it.eq_ignore_ascii_case(scheme));
    if text.split_once(':').is_some_and(|(scheme, _)| !is_common(scheme)) {
        inspection.judge(Row::ResourcesCustomSchemeSyntax, formats::uri(uri), cx);
    }
}

/// A listed resource or template, or a link to a resource.
pub fn resource(inspection: Inspection, resource: &Value, cx: &mut Context) {
    type Test = fn(&Value) -> Option<BadValue>;
    let is_template =
        inspection.message.value().field("result").member(Kind::Templates.field()).is_some();
    if !is_template {
        resource_uri(inspection, resource.field("uri"), cx);
    } else if resource.text("uriTemplate").is_none() {
        cx.doubt(Rule::UriTemplateInvalid);
    }
    let tests: [(&str, Rule, Test); 2] = [
        ("uriTemplate", Rule::UriTemplateInvalid, formats::uri_template),
        ("mimeType", Rule::MimeTypeWrong, formats::mime_type),
    ];
    for (key, rule, test) in tests {
        if resource.text(key).is_some() {
            inspection.judge(rule, test(resource.field(key)), cx);
        }
    }
    trimmings(inspection, resource, cx);
}

/// What any listed thing or block may carry.
pub fn trimmings(inspection: Inspection, holder: &Value, cx: &mut Context) {
    let modified = holder.field("annotations").field("lastModified");
    if modified.is_string() {
        inspection.judge(Rule::TimestampAnnotationInvalid, formats::timestamp(modified), cx);
    }
    icons(inspection, holder, cx);
    meta::judge(inspection, holder, cx);
}

fn icons(inspection: Inspection, holder: &Value, cx: &mut Context) {
    for icon in holder.list("icons") {
        inspection.judge(Rule::IconUnusable, formats::icon(icon), cx);
    }
}
