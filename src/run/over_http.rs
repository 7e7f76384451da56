//! What a run and its sessions do only over HTTP.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::client::Persona;
use mcp_conform_suite::http::Overrides;
use mcp_conform_suite::report::{CannotTest, TransportKind};
use mcp_conform_suite::session::{HttpSession, Outgoing, Sent};
use mcp_conform_suite::transcript::{Event, ServerExit};

use super::bench::Bench;
use super::connection::{Connection, Ticket};
use super::monitor::interruption;
use super::opening::Unopened;
use super::units;
use crate::server::Access;
use crate::transport::HttpServer;

/// How long a response may take that no reply is owed in. The server may be ignoring the request.
const RESPONSE_GRACE: Duration = Duration::from_secs(2);
/// How long a stream gets to end after its reply: a little more than the rule allows.
const LINGER_GRACE: Duration = Duration::from_millis(1100);

impl Bench<'_> {
    /// Starts and finds a server over HTTP, and learns its transport.
    pub async fn reach(&mut self) -> Result<(), CannotTest> {
        let Access::Http { endpoint, launch } = &self.target.access else { return Ok(()) };
        self.config.transport = TransportKind::StreamableHttp;
        let reaching = async {
            let mut site = HttpServer::new(
                endpoint,
                launch.as_ref(),
                self.settings.timeout,
                self.settings.limits,
            )
            .await?;
            site.locate().await;
            Ok::<_, CannotTest>(site)
        };
        let site = tokio::select! {
            site = reaching => site?,
            () = self.monitor.interrupted() => return Err(interruption()),
        };
        if let Some(token) = &site.token {
            self.config.secrets = Rc::new(self.config.secrets.with("ACCESS_TOKEN", token));
        }
        self.config.transport = site.transport;
        self.site = Some(Rc::new(site));
        Ok(())
    }

    /// Checks what can be checked of a server that has locked us out.
    pub async fn examine_lock(&self) {
        let Some(site) = &self.site else { return };
        let Some(halt) = site.halt.borrow_mut().take_if(|halt| halt.locked) else { return };
        if let Ok(mut connection) =
            Connection::new(self, &self.target.access, Persona::OffersNothing)
        {
            units::knock(&mut connection).await;
            let judge = connection.close().await;
            self.record.borrow_mut().add(usize::MAX, judge);
        }
        site.halt.replace(Some(halt));
    }

    /// Stops a server that we started, and tells what cut the run short, if anything did.
    pub async fn leave(&self) -> Result<(), CannotTest> {
        let Some(site) = &self.site else { return Ok(()) };
        site.stop().await;
        site.halted().map_or(Ok(()), Err)
    }
}

impl Connection<'_> {
    pub fn http(&self) -> Option<&HttpSession> {
        self.session().http.as_ref()
    }

    /// Opens the stream on which a server sends what no request of ours asks for.
    pub(super) fn listen(&mut self) {
        self.write(Outgoing::bodiless(Overrides::method("GET")));
    }

    /// Waits, but not for long, for the responses to all that is owed no reply.
    pub async fn await_responses(&mut self) {
        let next = self.session().next_serial;
        let since = std::mem::replace(&mut self.responses_awaited, next);
        self.run_unhurried(RESPONSE_GRACE, |this| {
            this.http().is_none_or(|http| !http.is_pending_since(since))
        })
        .await;
    }

    /// Makes a request, and waits until its response has shown how it was taken.
    pub async fn probe(&mut self, outgoing: Outgoing) -> Option<Ticket> {
        let ticket = self.write(outgoing)?;
        self.await_response(&ticket).await;
        Some(ticket)
    }

    pub async fn await_response(&mut self, ticket: &Ticket) {
        let serial = ticket.sent().serial;
        self.run_unhurried(RESPONSE_GRACE, |this| {
            this.http().is_none_or(|http| !http.is_pending(serial))
        })
        .await;
    }

    /// Time spent waiting for a rate limit does not count against `limit`.
    async fn run_unhurried(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) {
        loop {
            let began = tokio::time::Instant::now();
            if self.run_until(Some(limit), &done).await
                || self.is_over()
                || self.transport.paused_until() < Some(began)
            {
                return;
            }
        }
    }

    /// Ends the session as a host would, and sees whether it is really over.
    pub(super) async fn sign_off(&mut self) {
        self.await_responses().await;
        self.run_until(Some(LINGER_GRACE), |this| {
            !this.http().is_some_and(HttpSession::has_lingering)
        })
        .await;
        if self.http().is_some_and(|http| http.session_id.is_some() && !http.ended) {
            self.probe(Outgoing::bodiless(Overrides::method("DELETE"))).await;
            if let Some(ping) =
                self.http().is_some_and(|http| http.ended).then(|| self.ping()).flatten()
            {
                self.await_response(&ping).await;
            }
        }
        if !self.is_over() {
            self.transport.close_input();
            self.observe(Event::InputClosed);
            self.observe(Event::Gone(ServerExit::Closed("connection".into())));
        }
    }

    /// Why a greeting that got no reply opened no session.
    pub(super) fn unopened_over_http(&self, greeting: &Sent) -> Option<Unopened> {
        let transfer = greeting.http.as_ref()?;
        let (method, status) = (greeting.method(), transfer.status());
        let mut reason = self.transport.explain(&self.session().stderr);
        if status == 0 {
            return Some(Unopened::Unreachable(reason));
        }
        reason.cause =
            format!("the server answered `{method}` with HTTP {status}, and no usable reply came");
        reason.evidence =
            [greeting.request_excerpts(self.session(), ""), transfer.response_excerpts("", "")]
                .concat();
        Some(if transfer.is_served() {
            Unopened::Unreachable(reason)
        } else {
            Unopened::Refused(reason)
        })
    }
}
