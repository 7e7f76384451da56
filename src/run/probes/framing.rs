//! The server's parser: legal messages however they are written, and then illegal ones.

use mcp_conform_suite::client::ping_method;
use mcp_conform_suite::generate::{Corruption, LegalEncoding, Rng, seeded};
use mcp_conform_suite::session::Outgoing;
use serde_json::{Value, json};

use crate::run::budget::Depth;
use crate::run::client::Client;
use crate::run::connection::Ticket;

/// How many requests go out in one write.
const BURST: usize = 24;

async fn ping(client: &mut Client, id: Option<Value>) -> Option<Value> {
    client.build(id, ping_method(client.revision()), Value::Null).await
}

/// Whether the request was answered, with its own id.
async fn is_answered(client: &mut Client, ticket: &Ticket) -> bool {
    client.wait(ticket).await.is_some_and(|exchange| exchange.reply.id().is_some())
}

/// It stops at the first miss, since the server's parser may then be out of step.
pub async fn legal(client: &mut Client) {
    let mut rng = seeded(client.seed("framing"));
    // On a pipe the lifecycles share a parser, so what is costly is sent in one of them.
    let is_thorough = client.budget().depth == Depth::Full || !client.config().is_stdio();
    let largest = is_thorough.then_some(LegalEncoding::LARGEST);
    for encoding in
        LegalEncoding::SMALL.iter().copied().chain([LegalEncoding::LARGE]).chain(largest)
    {
        let is_split = encoding == LegalEncoding::SplitInCharacters;
        let request = match client.knowledge.echo.clone() {
            Some((method, params)) if is_split || encoding == LegalEncoding::Escaped => {
                client.build(None, method, params).await
            }
            _ => ping(client, is_split.then(|| json!("é鑫😀"))).await,
        };
        if let Some(request) = request
            && let Some(ticket) = client.write(encoding.write(&request, &mut rng)).await
            && !is_answered(client, &ticket).await
        {
            client.knowledge.parser_is_broken = true;
            return;
        }
    }
    if is_thorough {
        burst(client, &mut rng).await;
    }
}

/// Many requests in one write, which ends in the middle of the last.
async fn burst(client: &mut Client, rng: &mut Rng) {
    let mut tickets = Vec::new();
    for number in 1..=BURST {
        let Some(request) = ping(client, None).await else { return };
        let last = (number == BURST).then(|| LegalEncoding::SplitAnywhere.write(&request, rng));
        tickets.extend(client.write(last.unwrap_or_else(|| Outgoing::json(request))).await);
    }
    for ticket in tickets {
        client.knowledge.parser_is_broken |= !is_answered(client, &ticket).await;
    }
}

pub async fn illegal(client: &mut Client) {
    let mut rng = seeded(client.seed("corruption"));
    let [syntax, encoding, extreme, huge] = Corruption::GROUPS;
    // A parser that fails on ordinary messages is spared extreme ones. The lifecycles share a
    // parser, so the largest is sent in one of them.
    let groups = match client.budget().depth {
        _ if client.knowledge.parser_is_broken => vec![syntax, encoding],
        Depth::Full => vec![syntax, encoding, extreme, huge],
        _ => vec![syntax, encoding, extreme],
    };
    for group in groups {
        for corruption in group {
            let Some(request) = ping(client, None).await else { return };
            client.write(corruption.write(&request, &mut rng)).await;
            // A server may die just after its next reply, so the second one is the proof.
            if !(client.sync().await && client.sync().await) {
                break;
            }
        }
    }
}
