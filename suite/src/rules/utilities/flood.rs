//! Logs and progress come at a rate that a host can show.

use std::time::Duration;

use super::work_in_flight;
use crate::client::ping_method;
use crate::ledger::{Row, Rule};
use crate::session::Observation;
use crate::verdict::{Context, Violation};

const METHODS: [&str; 2] = ["notifications/message", "notifications/progress"];
const ROWS: [Row; 2] = [Row::LoggingRateLimit, Row::ProgressRateLimit];
/// The specification names no rate, so only one that nobody could follow counts.
const MANY: u32 = 2_000;
const SHORT: Duration = Duration::from_secs(10);

/// For each method, how many have come with no request finishing, and since when.
#[derive(Default)]
pub struct Flood([(u32, Duration); 2]);

impl Flood {
    pub fn watch(&mut self, observation: &Observation, cx: &mut Context) {
        match observation {
            Observation::ServerInitiated(call) => {
                let Some(kind) = METHODS.iter().position(|method| *method == call.method()) else {
                    return;
                };
                let (count, since) = &mut self.0[kind];
                if *count == 0 || call.at > *since + SHORT {
                    (*count, *since) = (0, call.at);
                }
                *count += 1;
                if *count == MANY {
                    let message =
                        format!("{MANY} of them came within {SHORT:?}, during one request");
                    let running =
                        work_in_flight(cx.session).next().map(|sent| sent.message.excerpt());
                    let violation = Violation::of_method(call.method(), message).showing(running);
                    cx.fail(ROWS[kind], violation.showing([call.excerpt()]));
                }
            }
            Observation::Exchange(exchange)
                if exchange.method() != ping_method(cx.session.revision) =>
            {
                // A modest rate may be that of a slow tool, and shows no limit.
                let counts = std::mem::take(&mut self.0);
                if counts.iter().any(|(count, _)| *count > 0) {
                    cx.pass_no_row(Rule::NotificationFlood);
                }
            }
            _ => {}
        }
    }
}
