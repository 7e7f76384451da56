//! The server's parser: legal messages however they are written, and then illegal ones.

use mcp_conform_suite::client::ping_method;
use mcp_conform_suite::generate::{Corruption, LegalEncoding, Rng, seeded};
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::session::Outgoing;
use serde_json::{Value, json};

use crate::run::client::Client;

/// How many requests go out in one write.
const BURST: usize = 24;

fn ping(client: &mut Client, id: Option<Value>) -> Value {
    client.connection.request(id, ping_method(client.revision()), Value::Null)
}

/// Whether the request was answered, with its own id. After a miss the server's reader may be out
/// of step, and each further one would cost a time-out.
async fn is_answered(client: &mut Client<'_>, outgoing: Outgoing) -> bool {
    let Some(ticket) = client.write(outgoing).await else { return false };
    client.wait(&ticket).await.is_some_and(|exchange| exchange.reply.id().is_some())
}

pub async fn legal(client: &mut Client<'_>) {
    let mut rng = seeded(super::seed(client, "framing"));
    // On a pipe the lifecycles share a reader, so what is costly is sent in one of them.
    let is_spared = client.role.follows && client.bench.config.transport == TransportKind::Stdio;
    for &spelling in &LegalEncoding::ALL[..LegalEncoding::ALL.len() - usize::from(is_spared)] {
        let request = match client.knowledge.echo.clone() {
            Some((method, params))
                if matches!(
                    spelling,
                    LegalEncoding::SplitInCharacters | LegalEncoding::Escaped
                ) =>
            {
                client.connection.request(None, method, params)
            }
            _ => {
                ping(client, (spelling == LegalEncoding::SplitInCharacters).then(|| json!("é鑫😀")))
            }
        };
        let is_callable = request["params"]["name"]
            .as_str()
            .and_then(|name| client.session().catalog.tool(name))
            .is_none_or(|tool| client.may_call(tool));
        if is_callable && !is_answered(client, spelling.write(&request, &mut rng)).await {
            client.knowledge.fragile = true;
            return;
        }
    }
    if !is_spared {
        burst(client, &mut rng).await;
    }
}

/// Many requests in one write, which ends in the middle of the last.
async fn burst(client: &mut Client<'_>, rng: &mut Rng) {
    let mut tickets = Vec::new();
    for number in 1..=BURST {
        let request = ping(client, None);
        let last = (number == BURST).then(|| LegalEncoding::SplitAnywhere.write(&request, rng));
        tickets.extend(client.write(last.unwrap_or_else(|| Outgoing::json(request))).await);
    }
    for ticket in tickets {
        client.knowledge.fragile |=
            client.wait(&ticket).await.is_none_or(|exchange| exchange.reply.id().is_none());
    }
}

pub async fn illegal(client: &mut Client<'_>) {
    let mut rng = seeded(super::seed(client, "damage").wrapping_add(client.role.rank as u64));
    // A reader that fails on ordinary messages is spared extreme ones. The lifecycles share a
    // reader, so the largest is sent in one of them.
    let all = Corruption::GROUPS.len();
    let groups = if client.knowledge.fragile { 2 } else { all - usize::from(client.role.follows) };
    for group in &Corruption::GROUPS[..groups] {
        for damage in *group {
            if !client.is_alive().await {
                return;
            }
            let request = ping(client, None);
            client.write(damage.write(&request, &mut rng)).await;
            // A server may die just after its next reply, so the second fence is the proof.
            client.fence().await;
            client.fence().await;
            if client.connection.is_over() {
                break;
            }
        }
    }
}
