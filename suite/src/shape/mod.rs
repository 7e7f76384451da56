//! The shapes of results and parameters in every revision, written once with revision tags.
//!
//! The JSON-RPC envelope, formats such as URIs and base64, and the inside of a tool's schema are
//! judged elsewhere. Each function gives every independent mismatch, up to 20.

mod calls;
mod capabilities;
mod content;
mod input;
pub(crate) mod mismatch;
mod model;
mod results;
mod tasks;
mod walk;

use serde_json::{Map, Value};

pub use mismatch::{Mismatch, Problem};
use model::{Field, OBJECT, Shape, in_revision};

use crate::json::JsonExt;
use crate::revision::Revision;

const RESULT: &str = "the result";
const PARAMS: &str = "`params`";

/// Judges the server's result for a request, as the variant that its `resultType` names.
pub fn result(method: &str, revision: Revision, result: &Value) -> Vec<Mismatch> {
    let result_type = revision.is_stateless().then(|| result.text("resultType")).flatten();
    let shape = match result_type {
        None | Some("complete") => find(results::COMPLETE, method, revision).unwrap_or(OBJECT),
        Some(other) => results::incomplete(method, other),
    };
    walk::compare(&[results::EVERY_RESULT, shape], result, revision, RESULT)
}

/// Judges the result of a request that the server runs as a task.
pub fn task_creation(revision: Revision, result: &Value) -> Vec<Mismatch> {
    walk::compare(&[results::EVERY_RESULT, tasks::TASK_CREATED], result, revision, RESULT)
}

/// Judges a request or notification of the server, unless the revision gives it no such method.
pub fn server_call(
    method: &str,
    revision: Revision,
    params: Option<&Value>,
) -> Option<Vec<Mismatch>> {
    call(calls::FROM_SERVER, method, revision, params)
}

/// Judges a request or notification of the client, unless the revision gives it no such method.
pub fn client_call(
    method: &str,
    revision: Revision,
    params: Option<&Value>,
) -> Option<Vec<Mismatch>> {
    call(calls::FROM_CLIENT, method, revision, params)
}

/// Whether the method is named as a notification, and so is sent without an id.
pub fn is_notification(method: &str) -> bool {
    method.starts_with("notifications/")
}

fn call(
    side: &[Field],
    method: &str,
    revision: Revision,
    params: Option<&Value>,
) -> Option<Vec<Mismatch>> {
    let own =
        find(side, method, revision).or_else(|| find(calls::FROM_EITHER, method, revision))?;
    let common =
        if is_notification(method) { calls::EVERY_NOTIFICATION } else { calls::EVERY_REQUEST };
    let compare = |params: &Value| walk::compare(&[common, own], params, revision, PARAMS);
    // In 2025-11-25 a cancellation needs its `params`, though none of their fields.
    let may_be_absent =
        || method != "notifications/cancelled" && compare(&Value::Object(Map::new())).is_empty();
    Some(match params {
        Some(params) => compare(params),
        None if may_be_absent() => Vec::new(),
        None => vec![Mismatch::missing(String::new(), PARAMS)],
    })
}

fn find(table: &[Field], method: &str, revision: Revision) -> Option<Shape> {
    in_revision(table, revision).find(|row| row.name == method).map(|row| row.shape)
}
