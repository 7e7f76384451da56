//! Repeats the work that asked the client for something, as other clients and with other answers.

use std::rc::Rc;

use mcp_conform_suite::client::{META_CAPABILITIES, Persona};
use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::revision::Feature;
use mcp_conform_suite::session::{Exchange, Sent};
use serde_json::{Value, json};

use super::rounds::{UNASKED, complete, next_round, start};
use crate::run::budget::Depth;
use crate::run::client::Client;
use crate::timing;

const ASKERS_PROBED: usize = 16;

/// The first requests for work that asked the client for something.
fn askers(client: &Client) -> Vec<Rc<Sent>> {
    client.session().server_requests.causes.iter().take(ASKERS_PROBED).cloned().collect()
}

/// The params that start the same work anew.
fn afresh(asker: &Sent) -> Value {
    let kept = ["name", "uri", "arguments", "task"].into_iter();
    kept.filter_map(|key| Some((key, asker.params().member(key)?.clone()))).collect()
}

async fn play_as(client: &mut Client, persona: Persona, asker: &Sent) {
    let usual = client.persona();
    client.behave(|it| it.persona = persona);
    if !client.revision().is_stateless() {
        complete(client, asker.method(), afresh(asker)).await;
    } else if let Some(retry) = second_round(client, asker).await {
        send_retry(client, asker, retry).await;
    }
    client.behave(|it| it.persona = usual);
}

/// Starts the work anew, since a state may be good for one use, and returns the proper retry.
async fn second_round(client: &mut Client, asker: &Sent) -> Option<Value> {
    let round = client.request(asker.method(), afresh(asker)).await?;
    let retry = next_round(client, &round)?;
    if retry.member("inputResponses").is_some() {
        return Some(retry);
    }
    // The first round had only a state.
    let round = client.request(asker.method(), retry).await?;
    next_round(client, &round)
}

async fn retry_with(client: &mut Client, asker: &Sent, change: impl Fn(&mut Value) -> bool) {
    if let Some(mut retry) = second_round(client, asker).await
        && change(&mut retry)
    {
        send_retry(client, asker, retry).await;
    }
}

/// No reply is owed to a retry that a client must not send, but it should come before the next round.
async fn send_retry(client: &mut Client, asker: &Sent, retry: Value) {
    let Some(ticket) = client.send(asker.method(), retry).await else { return };
    if !ticket.sent().is_awaited() {
        client.wait_for(timing::PATIENCE, |_| ticket.is_settled()).await;
    }
    client.wait(&ticket).await;
}

pub async fn refuse(client: &mut Client) {
    for asker in askers(client) {
        // A different reply to a refusal means something only if the usual one stays the same.
        play_as(client, client.persona(), &asker).await;
        play_as(client, Persona::Declines, &asker).await;
        play_as(client, Persona::Cancels, &asker).await;
        // A stateless client that fails just never comes back.
        if !client.revision().is_stateless() {
            play_as(client, Persona::Fails, &asker).await;
        }
    }
}

/// Lets a URL elicitation of 2025-11-25 go on, so that the server may announce its completion.
pub async fn accept_links(client: &mut Client) {
    let revision = client.revision();
    if revision.is_stateless() || !revision.has(Feature::UrlElicitation) {
        return;
    }
    let usual = client.persona();
    client.behave(|it| it.persona = Persona::AcceptsLinks);
    for asker in askers(client).iter().filter(|asker| asker.params().member("task").is_none()) {
        if let Some(call) = client.send(asker.method(), afresh(asker)).await
            && !client.wait_for(timing::URL_ELICITATION, |_| call.is_settled()).await
        {
            client.cancel(&call);
        }
    }
    client.behave(|it| it.persona = usual);
}

/// The request that offers nothing goes twice, and the usual one last, to show whether the server
/// goes by the request before.
pub async fn offer_less(client: &mut Client) {
    let revision = client.revision();
    if !revision.is_stateless() {
        return;
    }
    let offers = [
        json!({}),
        json!({"experimental": {}}),
        json!({}),
        json!({"sampling": {}}),
        json!({"sampling": {"context": {}}}),
        json!({"roots": {}}),
        json!({"elicitation": {}}),
        json!({"elicitation": {"url": {}}}),
        client.persona().capabilities(revision),
    ];
    for asker in &askers(client) {
        let is_later_round = |it: &Rc<Exchange>| it.request.repeats(asker) && it.request.is_retry();
        let has_later_round = client.session().rounds.asked.iter().any(is_later_round);
        for offer in &offers {
            let mut params = afresh(asker);
            params["_meta"][META_CAPABILITIES] = offer.clone();
            if has_later_round {
                start(client, asker.method(), params).await;
            } else {
                client.request(asker.method(), params).await;
            }
        }
    }
}

pub async fn vary_retries(client: &mut Client) {
    if !client.revision().is_stateless() {
        return;
    }
    for asker in &askers(client) {
        // A second plain retry shows whether the same answers always bring the same result.
        retry_with(client, asker, |_| true).await;
        retry_with(client, asker, add_answers).await;
    }
}

pub async fn answer_wrongly(client: &mut Client) {
    // Those of the generated calls, which the next ones push out.
    let rounds = Vec::from_iter(client.session().rounds.asked.iter().cloned());
    for asker in askers(client) {
        play_as(client, Persona::Misanswers, &asker).await;
        let is_harmless = is_harmless(client, &asker);
        if is_harmless && has_form(client, &asker) {
            play_as(client, Persona::Oversteps, &asker).await;
            play_as(client, Persona::LeavesBlank, &asker).await;
        }
        if client.revision().is_stateless() {
            retry_with(client, &asker, |retry| alter_state(retry, is_harmless)).await;
            retry_with(client, &asker, drop_answer).await;
            retry_with(client, &asker, drop_all_answers).await;
            retry_with(client, &asker, garble_answers).await;
            if is_harmless {
                retry_with(client, &asker, invent_action).await;
            }
            retry_with(client, &asker, |retry| {
                retry.get_mut("inputResponses").map(Value::take).is_some()
            })
            .await;
        }
    }
    swap_states(client, &rounds).await;
}

fn has_form(client: &Client, asker: &Sent) -> bool {
    let session = client.session();
    let own = session.server_requests.questions.iter().filter(|(cause, _)| cause.repeats(asker));
    let rounds = session.rounds.asked.iter().filter(|round| round.request.repeats(asker));
    let in_rounds = rounds.flat_map(|round| round.input_requests()).map(|(_, request)| request);
    let mut questions = own.map(|(_, question)| question.value()).chain(in_rounds);
    questions.any(|question| question.field("params").member("requestedSchema").is_some())
}

/// Presents the state of one piece of work with another: that of another item, and that of the
/// same item with other arguments. All are harmless, in case it is honoured.
async fn swap_states(client: &mut Client, rounds: &[Rc<Exchange>]) {
    let mut askers = askers(client);
    askers.retain(|asker| client.revision().is_stateless() && is_harmless(client, asker));
    let other_arguments = askers.iter().find_map(|asker| {
        let mut others = rounds
            .iter()
            .filter(|it| it.result().member("requestState").is_some())
            .map(|it| &it.request);
        let other = others
            .find(|it| it.target() == asker.target() && it.is_legal() && !it.is_same_call(asker))?;
        Some([other.clone(), asker.clone()])
    });
    swap_first_two(client, &askers).await;
    swap_first_two(client, other_arguments.as_slice().as_flattened()).await;
}

async fn swap_first_two(client: &mut Client, askers: &[Rc<Sent>]) {
    let mut other_state = None;
    for asker in askers {
        let Some(mut retry) = second_round(client, asker).await else { continue };
        let Some(state) = retry.get_mut("requestState") else { continue };
        match other_state.take() {
            None => other_state = Some(state.take()),
            Some(other) => {
                *state = other;
                return send_retry(client, asker, retry).await;
            }
        }
    }
}

/// Gets questions from one process, and brings the answers to the next. A reset between the two
/// would take away a state that the server has rightly stored.
pub async fn change_process(client: &mut Client) {
    let config = client.config();
    if !client.revision().is_stateless() || !config.is_stdio() || config.settings.reset.is_some() {
        return;
    }
    let mut retries = Vec::new();
    for asker in askers(client) {
        if is_harmless(client, &asker) {
            retry_with(client, &asker, |_| true).await;
            retries.extend(second_round(client, &asker).await.map(|retry| (asker, retry)));
        }
    }
    // A launch is dear, and without a state little can be lost with the process.
    if client.budget().depth != Depth::Full {
        retries.retain(|(_, retry)| retry.member("requestState").is_some());
    }
    if !retries.is_empty() {
        client.renew_session().await;
    }
    for (asker, retry) in retries {
        client.request(asker.method(), retry).await;
    }
}

fn is_harmless(client: &Client, asker: &Sent) -> bool {
    asker.tool.as_ref().is_none_or(|tool| !client.may_harm_user(tool))
}

/// One goes before the others and one behind, for a server that takes an answer by its place.
fn add_answers(retry: &mut Value) -> bool {
    let extra = |place: &str| (format!("{UNASKED}-{place}"), json!({"action": "decline"}));
    let own = retry.entries("inputResponses").map(|(key, answer)| (key.clone(), answer.clone()));
    retry["inputResponses"] =
        [extra("first")].into_iter().chain(own).chain([extra("last")]).collect();
    true
}

/// Without its state too, the retry would be a new start.
fn drop_all_answers(retry: &mut Value) -> bool {
    retry.member("requestState").is_some()
        && retry.as_object_mut().and_then(|retry| retry.remove("inputResponses")).is_some()
}

/// A careless test may take it for a yes, so only a yes is changed.
fn invent_action(retry: &mut Value) -> bool {
    let answers = retry.get_mut("inputResponses").and_then(Value::as_object_mut);
    let accepted =
        answers.and_then(|all| all.values_mut().find(|it| it.field("action") == "accept"));
    accepted.map(|answer| answer["action"] = "mcpconform".into()).is_some()
}

fn drop_answer(retry: &mut Value) -> bool {
    let answers = retry.get_mut("inputResponses").and_then(Value::as_object_mut);
    answers.and_then(|answers| answers.remove(&answers.keys().next()?.clone())).is_some()
}

/// Zero is no result of any kind, and no careless test takes it for a yes.
fn garble_answers(retry: &mut Value) -> bool {
    let answers = retry.get_mut("inputResponses").and_then(Value::as_object_mut);
    answers.map(|answers| answers.values_mut().for_each(|answer| *answer = json!(0))).is_some()
}

/// A change in the middle survives a lenient decoder. But it could turn a short state into
/// someone else's, or point a writing tool at something else, so those only get a suffix.
fn alter_state(retry: &mut Value, is_harmless: bool) -> bool {
    let Some(state) = retry.text("requestState") else { return false };
    let mut letters: Vec<char> = state.chars().collect();
    let middle = letters.len() / 2;
    if letters.len() < 16 || !is_harmless {
        letters.extend("-altered".chars());
    } else {
        letters[middle] = if letters[middle] == '0' { '1' } else { '0' };
    }
    retry["requestState"] = String::from_iter(letters).into();
    true
}
