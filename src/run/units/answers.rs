//! Repeats the work that asked the client for something, as other clients and with other answers.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::client::{META_CAPABILITIES, Persona};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::revision::Feature;
use mcp_conform_suite::session::Sent;
use serde_json::{Value, json};

use crate::run::client::Client;

const ASKERS_PROBED: usize = 16;
/// A server may wait for ever for the user to finish on its page.
const LINK_PATIENCE: Duration = Duration::from_millis(500);

/// Work that asked for something in the survey, and that is cheap to repeat.
fn askers(client: &Client) -> Vec<Rc<Sent>> {
    let is_quick = |asker: &&Rc<Sent>| asker.tool.as_ref().is_none_or(|tool| !client.is_slow(tool));
    let askers = client.session().server_requests.causes.iter();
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
    let retry = client.retry_of(&round)?;
    if retry.member("inputResponses").is_some() {
        return Some(retry);
    }
    // The first round had only a state.
    let round = client.attempt(asker.method(), retry).await?;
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

/// Lets a URL elicitation of 2025-11-25 go on, so that the server may announce its completion.
pub async fn accept_links(client: &mut Client<'_>) {
    let revision = client.revision();
    if revision.is_stateless() || !revision.has(Feature::UrlElicitation) {
        return;
    }
    let usual = std::mem::replace(&mut client.connection.persona, Persona::AcceptsLinks);
    for asker in askers(client).iter().filter(|asker| asker.params().member("task").is_none()) {
        if let Some(call) = client.send(asker.method(), afresh(asker)).await
            && !client.connection.run_until(Some(LINK_PATIENCE), |_| call.is_settled()).await
        {
            client.cancel(&call).await;
        }
    }
    client.connection.persona = usual;
}

/// The request that offers nothing goes twice, and the usual one last, to show whether the server
/// goes by the request before.
pub async fn offer_less(client: &mut Client<'_>) {
    let revision = client.revision();
    let offers = [
        json!({}),
        json!({"experimental": {}}),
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
    swap_states(client).await;
}

/// Presents the state of one piece of work with another. Neither writes, in case it is honoured.
async fn swap_states(client: &mut Client<'_>) {
    let stateless = client.revision().is_stateless();
    let reads = |asker: &Rc<Sent>| stateless && asker.tool.as_ref().is_none_or(|tool| !tool.writes);
    let mut other_state = None;
    for asker in askers(client).into_iter().filter(reads) {
        let Some(mut retry) = second_round(client, &asker).await else { continue };
        let Some(state) = retry.get_mut("requestState") else { continue };
        match other_state.take() {
            None => other_state = Some(state.take()),
            Some(other) => {
                *state = other;
                return drop(client.attempt(asker.method(), retry).await);
            }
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
