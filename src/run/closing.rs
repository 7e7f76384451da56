//! Ends a session, and its server.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::session::{Ending, Legality, Sent};
use mcp_conform_suite::transcript::Event;

use super::connection::Connection;

const LATE_REFUSAL: Duration = Duration::from_millis(400);

impl Connection<'_> {
    /// Waits for the replies that are owed.
    pub(super) async fn drain(&mut self) {
        if self.session().is_open() {
            self.run_until(None, |this| !this.session().in_flight().any(|sent| sent.is_awaited()))
                .await;
            // Most servers ignore a broken envelope, but a refusal of bad params may only be late.
            let is_late = |sent: &Rc<Sent>| {
                use Legality::*;
                matches!(sent.legality(), BadParams | MissingMeta | UnsupportedVersion | Undeclared)
                    && !sent.cancelled.get()
            };
            self.run_until(Some(LATE_REFUSAL), |this| !this.session().in_flight().any(is_late))
                .await;
        }
    }

    /// Ends the session as a host would, and stops the server.
    pub async fn close(mut self) -> Judge {
        self.drain().await;
        if self.http().is_some() {
            self.sign_off().await;
        } else if !self.is_over() {
            let grace = self.exit_grace();
            self.close_input();
            if !self.run_until(Some(grace), Self::is_over).await {
                self.observe(Event::Terminated);
                self.transport.terminate();
                self.run_until(Some(Duration::from_secs(1)), Self::is_over).await;
            }
        }
        self.stop().await;
        self.judge
    }

    pub fn close_input(&mut self) {
        if !self.session().input_closed {
            self.observe(Event::InputClosed);
            self.transport.close_input();
        }
    }

    /// Ends the session and the server at once.
    pub async fn stop(&mut self) {
        if self.http().is_some() && matches!(self.session().ending, Some(Ending::Hung)) {
            self.transport.terminate();
        }
        self.abandon();
        self.transport.stop().await;
    }

    /// How long a server gets to exit. It grows with the time that the server took to start, which
    /// shows how busy the machine is. Only the stateless revision asks for an exit.
    fn exit_grace(&self) -> Duration {
        match self.session().revision.is_stateless() {
            true => (4 * self.start_up()).max(Duration::from_secs(2)),
            false => self.start_up().max(Duration::from_millis(300)),
        }
    }
}
