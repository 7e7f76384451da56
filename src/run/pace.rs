//! A turn of pipelined requests for one tool, prompt or template, sized to how quickly it answers.

use std::collections::VecDeque;
use std::time::Duration;

use mcp_conform_suite::session::RequestTemplate;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::client::Client;
use super::connection::Ticket;
use super::nap;
use super::units::sequences::Actor;
use super::units::tool_cases;

/// The number of requests in a turn adapts, so that each takes about this long.
const TURN: Duration = Duration::from_millis(200);
const LONGEST_TURN: usize = 4096;
const WINDOW: usize = 128;
/// Larger replies would fill the pipe during a nap, and hold the server up.
const SMALL_REPLY: usize = 1024;

#[derive(Clone)]
pub struct Pace {
    /// The requests of the next turn.
    count: usize,
    /// What a request took in the last turn, if the replies were small.
    each: Duration,
    /// How often it lost a reply, and the turns that it still sits out for that.
    strikes: u32,
    rest: u32,
}

impl Pace {
    pub const FIRST: Self = Self { count: 1, each: Duration::ZERO, strikes: 0, rest: 0 };

    /// Returns whether anything was sent.
    pub async fn take_turn(&mut self, client: &mut Client<'_>, actor: &mut Actor) -> bool {
        if self.rest > 0 {
            self.rest -= 1;
            return false;
        }
        if let Some(tool) = &actor.tool {
            client.knowledge.of(tool).broke = false;
        }
        if !actor.is_ready(client) {
            return false;
        }
        let (began, explorer) = (Instant::now(), &mut actor.explorer);
        let window = if actor.may_overlap && !client.knowledge.fragile { WINDOW } else { 1 };
        let template = explorer.params(json!({})).and_then(|params| {
            RequestTemplate::new(client.connection.request(
                Some(0.into()),
                explorer.method(),
                params,
            ))
        });
        let mut open: VecDeque<Ticket> = VecDeque::new();
        let (mut sent, mut received, mut lost) = (0, 0, false);
        loop {
            let goes_on = !lost && began.elapsed() < 2 * TURN;
            let room = if goes_on { (window - open.len()).min(self.count - sent) } else { 0 };
            if room == 0 && open.is_empty() {
                break;
            }
            for _ in 0..room {
                let is_fit = |it: &Value| it.is_object() && !client.knowledge.would_trip(it);
                let Some(arguments) = explorer.arguments().filter(is_fit) else { continue };
                if let Some(template) = &template {
                    open.extend(client.send_like(template, arguments).await);
                } else if let Some(params) = explorer.params(arguments) {
                    open.extend(client.send(explorer.method(), params).await);
                }
            }
            sent += room;
            // Half of the window stays with the server, so that it works while we do.
            let stay = open.len().saturating_sub(window.div_ceil(2));
            while let Some(ticket) = (open.len() > stay).then(|| open.pop_front()).flatten() {
                if !ticket.is_settled() {
                    nap::allow(self.each * (open.len() / 8) as u32);
                }
                match client.wait_patiently(&ticket).await {
                    Some(exchange) => {
                        received += exchange.reply.bytes.len();
                        tool_cases::note_novelty(client, explorer, &exchange);
                    }
                    None => lost = true,
                }
            }
        }
        let each = began.elapsed() / sent.max(1) as u32;
        self.each = if received <= sent * SMALL_REPLY { each } else { Duration::ZERO };
        self.count =
            (TURN.div_duration_f64(each) as usize).clamp(1, LONGEST_TURN.min(4 * self.count));
        if lost {
            // Starting again with one request at a time names the next culprit exactly.
            (self.count, self.strikes) = (1, self.strikes + 1);
            self.rest = 4_u32.saturating_pow(self.strikes);
        }
        true
    }
}
