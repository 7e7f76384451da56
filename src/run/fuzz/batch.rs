//! Batches of pipelined requests for one tool, prompt or template, sized to how quickly it answers.

use std::collections::VecDeque;

use mcp_conform_suite::session::RequestTemplate;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::run::client::Client;
use crate::run::probes::explorers;
use crate::run::probes::sequences::FuzzTarget;
use crate::timing;

const LARGEST_BATCH: usize = 4096;
const MOST_IN_FLIGHT: usize = 128;
/// Replies in flight are held in memory together, so fewer large ones are asked for at once.
const BYTES_IN_FLIGHT: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Batches {
    /// How many requests the next has, beyond one.
    extra: usize,
    /// The bytes of a reply in the last one, on average.
    reply_size: usize,
    /// How often a reply did not come, and how many turns are still left out for that.
    failures: u32,
    turns_off: u32,
}

impl Batches {
    /// Returns whether anything was sent.
    pub async fn send_next(&mut self, client: &mut Client, target: &mut FuzzTarget) -> bool {
        if self.turns_off > 0 {
            self.turns_off -= 1;
            return false;
        }
        target.tool.iter().for_each(|tool| client.forget_failure(tool));
        if !target.admit(client) {
            return false;
        }
        let (began, size, explorer) = (Instant::now(), 1 + self.extra, &mut target.explorer);
        let overlaps = target.may_overlap && !client.knowledge.parser_is_broken;
        let most = if overlaps { MOST_IN_FLIGHT } else { 1 };
        let window = (BYTES_IN_FLIGHT / self.reply_size.max(1)).clamp(1, most);
        let mut template = None;
        if let Some(params) = explorer.params(json!({})) {
            let request = client.build(Some(0.into()), explorer.method(), params).await;
            template = request.and_then(RequestTemplate::new);
        }
        let (mut open, mut sent, mut received, mut has_failed) = (VecDeque::new(), 0, 0, false);
        loop {
            let goes_on = !has_failed && began.elapsed() < 2 * timing::FUZZ_BATCH;
            let room = if goes_on { (window - open.len()).min(size - sent) } else { 0 };
            if room == 0 && open.is_empty() {
                break;
            }
            for _ in 0..room {
                let is_fit =
                    |it: &Value| it.is_object() && !client.knowledge.hits_known_parser_bug(it);
                let Some(arguments) = explorer.arguments().filter(is_fit) else { continue };
                if let Some(template) = &template {
                    open.extend(client.send_like(template, arguments).await);
                } else if let Some(params) = explorer.params(arguments) {
                    open.extend(client.send(explorer.method(), params).await);
                }
            }
            sent += room;
            // Half of the window stays with the server, so that it works while we do.
            for _ in 0..open.len().min(window.div_ceil(2)) {
                let Some(ticket) = open.pop_front() else { break };
                match client.wait(&ticket).await {
                    Some(exchange) => {
                        received += exchange.reply.bytes.len();
                        explorers::feed_back(client, explorer, &exchange);
                    }
                    None => has_failed = true,
                }
            }
        }
        self.reply_size = received / sent.max(1);
        let fitting =
            timing::FUZZ_BATCH.div_duration_f64(began.elapsed() / sent.max(1) as u32) as usize;
        self.extra = fitting.clamp(1, LARGEST_BATCH.min(4 * size)) - 1;
        if has_failed {
            // Starting again with one request at a time names the next culprit exactly.
            (self.extra, self.failures) = (0, self.failures + 1);
            self.turns_off = 4_u32.saturating_pow(self.failures);
        }
        received > 0 || has_failed
    }
}
