//! A check: discover what the server offers, plan the clients, and run them side by side.

use std::cell::RefCell;
use std::rc::Rc;

use futures_util::future::join_all;
use mcp_conform_suite::client::Persona;
use mcp_conform_suite::judge::Results;
use mcp_conform_suite::policy::CallGate;
use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::revision::{Revision, Revisions};
use mcp_conform_suite::session::{Ending, Kind, ListEnd};
use serde_json::Value;

use super::budget::{Budget, Depth, Stage};
use super::client::Client;
use super::connection::opening::{Failure, Greeting, not_spoken};
use super::launcher::{LaunchSpec, Launcher, Opened};
use super::plan::{ClientSpec, Discovered, plan};
use super::probes::{self, same_lists};
use super::tally::Tally;

struct Check<'a> {
    launcher: &'a Rc<Launcher>,
    tally: Rc<RefCell<Tally>>,
}

/// Returns what the sessions showed, and why there was none if so.
pub async fn check(launcher: &Rc<Launcher>) -> (Results, Result<(), CannotTest>) {
    let check = Check { launcher, tally: Rc::default() };
    let outcome = check.run().await;
    probe_lockout(launcher).await;
    let mut results = launcher.take_results().await;
    check.tally.borrow().report_to(&mut results);
    let spoken: Vec<_> = results.verdicts.keys().copied().collect();
    let only = launcher.config.settings.revision;
    results.settle(only);
    match only {
        Some(wanted) if !spoken.is_empty() && !spoken.contains(&wanted) => {
            (results, Err(not_spoken(wanted, &spoken)))
        }
        _ => (results, outcome),
    }
}

/// Checks what can be checked of an HTTP server that has refused us for want of a token.
pub async fn probe_lockout(launcher: &Rc<Launcher>) {
    let Some(server) = &launcher.http else { return };
    let Some(halt) = server.halt.borrow_mut().take_if(|halt| halt.locked) else { return };
    let persona = Persona::OffersNothing;
    let spec = LaunchSpec { persona, rank: usize::MAX, ..LaunchSpec::new(Greeting::None) };
    if let Ok(opened) = launcher.open(spec).await {
        let gate = Rc::new(CallGate::new(&launcher.config.policy, 0));
        let mut client = Client::for_one_launch(launcher, opened, gate);
        probes::probe_auth(&mut client).await;
        client.close().await;
    }
    server.halt.replace(Some(halt));
}

impl Check<'_> {
    async fn run(&self) -> Result<(), CannotTest> {
        let (mut first, discovered) = self.discover().await?;
        let discovered = Rc::new(discovered);
        let only = self.launcher.config.settings.revision;
        let clients = plan(&discovered, &Revision::ALL, only);
        let stages = if self.is_wanted(&first) { first.stages() } else { &[] };
        // The others begin once this has used everything, so that each hang is met only once.
        let (early, late) = stages.split_at(stages.partition_point(|it| *it <= Stage::Survey));
        probes::run(&mut first, early).await;
        let rest_of_first = async {
            probes::run(&mut first, late).await;
            first.close().await;
        };
        let others = clients.iter().map(|spec| self.execute(spec, &discovered));
        tokio::join!(rest_of_first, join_all(others));
        Ok(())
    }

    /// Opens the first session, with nothing else running, and lists what the server offers.
    async fn discover(&self) -> Result<(Client, Discovered), CannotTest> {
        // What a stateless session shows is judged by whether the server also has a handshake.
        let allowed = match self.launcher.config.settings.revision {
            Some(only) if !only.is_stateless() => Revisions::only(only),
            _ => Revisions::ALL,
        };
        let opened = self.launcher.open_best(allowed, |revision| {
            let discovery = Greeting::Discovery { revision, fallback: None };
            LaunchSpec::new(if revision.is_stateless() {
                discovery
            } else {
                Greeting::usual(revision)
            })
        });
        let mut client = self.client(opened.await?, Depth::Full);
        let (mut endless_lists, mut lost_lists) = (Vec::new(), Vec::new());
        for kind in self.lists_of(&client) {
            let is_answered = client.list(kind).await.is_some_and(|first| first.reply().is_some());
            match client.session().catalog.listing(kind) {
                Some(listing) if listing.end == ListEnd::Limit => endless_lists.push(kind),
                None if !is_answered
                    && !matches!(client.session().ending, Some(Ending::Crashed(_))) =>
                {
                    lost_lists.push(kind)
                }
                _ => {}
            }
        }
        let lists = Kind::ALL.map(|kind| same_lists::keys(client.session(), kind));
        let has_writers = client.tools().iter().any(|tool| client.config().disturbs_others(tool));
        let revision = client.revision();
        Ok((client, Discovered { revision, has_writers, endless_lists, lost_lists, lists }))
    }

    async fn execute(&self, spec: &ClientSpec, discovered: &Rc<Discovered>) {
        let opened = self.launcher.open(spec.launch).await;
        let fell_back = |opened: &Opened| !opened.connection.session().revision.is_stateless();
        let fallback = match (opened, &spec.fallback) {
            (Ok(opened), Some(fallback)) if fell_back(&opened) => {
                let opened = Opened { spec: fallback.launch, ..opened };
                return self.drive(opened, fallback.depth, discovered).await;
            }
            (Ok(opened), None) => return self.drive(opened, spec.depth, discovered).await,
            (Ok(opened), Some(fallback)) => {
                let other = Box::pin(self.execute(fallback, discovered));
                tokio::join!(self.drive(opened, spec.depth, discovered), other);
                return;
            }
            (Err(unopened), fallback) => {
                // The rules judge a refusal, and a server that exits on a discovery.
                let is_discovery = matches!(spec.launch.greeting, Greeting::Discovery { .. });
                if unopened.how != Failure::Refused
                    && !(is_discovery && unopened.how == Failure::Exited)
                {
                    let (version, cause) = (spec.launch.greeting.version(), unopened.reason.cause);
                    let gap = format!("A client that asked for {version} got no session: {cause}.");
                    self.launcher.note_gap(gap);
                }
                fallback
            }
        };
        if let Some(fallback) = fallback {
            Box::pin(self.execute(fallback, discovered)).await;
        }
    }

    async fn drive(&self, opened: Opened, depth: Depth, discovered: &Rc<Discovered>) {
        let LaunchSpec { greeting, persona, .. } = opened.spec;
        let mut client = self.client(opened, depth);
        client.knowledge.discovered = Some(discovered.clone());
        // A server that answers in a revision which has its session shows nothing new, except to
        // the client that offers nothing.
        let asked = greeting.version().parse().ok();
        if asked.is_none_or(|asked| client.revision() == asked) || persona == Persona::OffersNothing
        {
            for kind in self.lists_of(&client) {
                if depth == Depth::Smoke && discovered.endless_lists.contains(&kind) {
                    client.request(kind.method(), Value::Null).await;
                } else if !discovered.lost_lists.contains(&kind) {
                    client.list(kind).await;
                }
            }
            if self.is_wanted(&client) {
                let stages = client.stages();
                probes::run(&mut client, stages).await;
            }
        }
        client.close().await;
    }

    fn client(&self, opened: Opened, depth: Depth) -> Client {
        let config = &self.launcher.config;
        let budget = Budget::new(depth, &config.settings.limits);
        // A tool that asks the client something must meet the one that offers nothing.
        let cap = budget.capped_calls.max((opened.spec.persona == Persona::OffersNothing).into());
        let gate = Rc::new(CallGate::new(&config.policy, cap));
        Client::new(self.launcher, &self.tally, opened, budget, gate)
    }

    fn is_wanted(&self, client: &Client) -> bool {
        let only = self.launcher.config.settings.revision;
        only.is_none_or(|only| only == client.revision())
            && client.session().capabilities().is_object()
    }

    fn lists_of(&self, client: &Client) -> Vec<Kind> {
        let is_declared = |kind: &Kind| client.session().declares(kind.capability());
        Kind::ALL.into_iter().filter(|kind| self.is_wanted(client) && is_declared(kind)).collect()
    }
}
