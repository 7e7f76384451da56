//! Repeats the work that asked the client for something, as other clients and with other answers.

use std::rc::Rc;

use mcp_conform_suite::client::{META_CAPABILITIES, Persona};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::session::Sent;
use serde_json::{Value, json};

use crate::run::client::Client;

const ASKERS_PROBED: usize = 16;

/// Work that asked for something in the survey, and that is cheap to repeat.
fn askers(client: &Client) -> Vec<Rc<Sent>> {
    let is_quick = |asker: &&Rc<Sent>| asker.tool.as_ref().is_none_or(|tool| !client.is_slow(tool));
    let askers = client.session().interplay.askers.iter();
    askers.filter(is_quick).take(ASKERS_PROBED).cloned().collect()
}

/// The params that start the same work anew.
fn afresh(asker: &Sent) -> Value {
    let kept = ["name", "uri", "arguments", "task"].into_iter();
    kept.filter_map(|key| Some((key, asker.params().member(key)?.clone()))).collect()
}

async fn play_as(client: &mut Client<'_>, persona: Persona, asker: &Sent) {
    let usual = std::mem::replace(&mut client.connection.persona, persona);
    if !client.revision().is_stateless() {
        client.complete(asker.method(), afresh(asker)).await;
    } else if let Some(retry) = second_round(client, asker).await {
        client.attempt(asker.method(), retry).await;
    }
    client.connection.persona = usual;
}

/// Starts the work anew, since a state may be good for one use, and returns the proper retry.
async fn second_round(client: &mut Client<'_>, asker: &Sent) -> Option<Value> {
    let round = client.attempt(asker.method(), afresh(asker)).await?;
    client.retry_of(&round)
}

async fn retry_with(client: &mut Client<'_>, asker: &Sent, change: fn(&mut Value, &Sent) -> bool) {
    if let Some(mut retry) = second_round(client, asker).await
        && change(&mut retry, asker)
    {
        client.attempt(asker.method(), retry).await;
    }
}

pub async fn refuse(client: &mut Client<'_>) {
    for asker in askers(client) {
        play_as(client, Persona::Declines, &asker).await;
        play_as(client, Persona::Cancels, &asker).await;
        // A stateless client that fails just never comes back.
        if !client.revision().is_stateless() {
            play_as(client, Persona::Fails, &asker).await;
        }
    }
}

/// The request that offers nothing goes twice, and the usual one last, to show whether the server
/// goes by the request before.
pub async fn offer_less(client: &mut Client<'_>) {
    let revision = client.revision();
    let offers = [
        json!({}),
        json!({}),
        json!({"sampling": {}}),
        json!({"elicitation": {}}),
        json!({"elicitation": {"url": {}}}),
        client.connection.persona.capabilities(revision),
    ];
    for asker in askers(client).iter().filter(|_| revision.is_stateless()) {
        for offer in &offers {
            let mut params = afresh(asker);
            params["_meta"][META_CAPABILITIES] = offer.clone();
            client.attempt(asker.method(), params).await;
        }
    }
}

pub async fn vary_retries(client: &mut Client<'_>) {
    let stateless = client.revision().is_stateless();
    for asker in askers(client).iter().filter(|_| stateless) {
        retry_with(client, asker, add_answer).await;
        retry_with(client, asker, drop_answer).await;
    }
}

pub async fn answer_wrongly(client: &mut Client<'_>) {
    for asker in askers(client) {
        play_as(client, Persona::Misanswers, &asker).await;
        if client.revision().is_stateless() {
            retry_with(client, &asker, alter_state).await;
            retry_with(client, &asker, garble_answers).await;
            retry_with(client, &asker, |retry, _| {
                retry.get_mut("inputResponses").map(Value::take).is_some()
            })
            .await;
        }
    }
}

fn add_answer(retry: &mut Value, _: &Sent) -> bool {
    retry["inputResponses"]["mcp-conform-unasked"] = json!({"action": "decline"});
    true
}

fn drop_answer(retry: &mut Value, _: &Sent) -> bool {
    let answers = retry.get_mut("inputResponses").and_then(Value::as_object_mut);
    answers.and_then(|answers| answers.remove(&answers.keys().next()?.clone())).is_some()
}

/// Zero is no result of any kind, and no careless test takes it for a yes.
fn garble_answers(retry: &mut Value, _: &Sent) -> bool {
    let answers = retry.get_mut("inputResponses").and_then(Value::as_object_mut);
    answers.map(|answers| answers.values_mut().for_each(|answer| *answer = json!(0))).is_some()
}

/// A change in the middle survives a lenient decoder. But it could turn a short state into
/// someone else's, or point a writing tool at something else, so those only get a suffix.
fn alter_state(retry: &mut Value, asker: &Sent) -> bool {
    let Some(state) = retry.text("requestState") else { return false };
    let mut letters: Vec<char> = state.chars().collect();
    let middle = letters.len() / 2;
    if letters.len() < 16 || asker.tool.as_ref().is_some_and(|tool| tool.writes) {
        letters.extend("-altered".chars());
    } else {
        letters[middle] = if letters[middle] == '0' { '1' } else { '0' };
    }
    retry["requestState"] = String::from_iter(letters).into();
    true
}
