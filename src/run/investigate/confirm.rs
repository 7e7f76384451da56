//! Shows a violation again on a fresh launch, with as little as it takes.

use std::rc::Rc;

use mcp_conform_suite::blame::steps::{around_loss, guesses, shown_steps};
use mcp_conform_suite::blame::{Identity, Outcome, is_crash_or_hang};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::script::SentScript;
use mcp_conform_suite::subject::Subject;
use mcp_conform_suite::verdict::Violation;

use super::replayer::{Conditions, Replayer};
use super::shrink::Search;
use crate::run::budget::{CONFIRMING_LAUNCHES, shrinking_launches};
use crate::timing;

/// How often requests that overlapped are sent again, since a race need not show each time.
const RACE_TRIES: usize = 3;

pub struct Confirmation<'a> {
    search: Search<'a>,
    sent: SentScript,
    /// The steps that the evidence quotes.
    shown: Vec<usize>,
    /// A fresh launch that got only those steps did not show it.
    pub is_harmless_alone: bool,
    /// It is a lost reply that nothing but the number of earlier requests explains.
    pub may_be_rate_limited: bool,
}

impl<'a> Confirmation<'a> {
    /// Tries what the evidence quotes, and nothing else.
    pub async fn begin(replayer: &'a Replayer, rule: Rule, violation: Violation) -> Self {
        let config = replayer.config();
        let history = violation.history.as_ref();
        let sent = history.map(|it| it.to_script(&config.scratch.path)).unwrap_or_default();
        let shown = shown_steps(&sent, &violation);
        let (has_history, is_item) = (history.is_some(), violation.subject.kind().is_some());
        // A rate limit holds a reply back. It does not end the response.
        let has_timed_out = history.zip(shown.iter().min()).is_some_and(|(history, step)| {
            history.at.saturating_sub(sent.sent[*step][0].message.at) >= config.settings.timeout
        });
        let mut conditions = Conditions::default();
        // A reproducer has to fail with the time-out that it will be played with.
        if is_silence(rule, &violation) && config.settings.reproducers.is_none() {
            let tools = shown.iter().filter_map(|step| sent.sent[*step][0].tool.as_ref());
            let usual =
                tools.filter_map(|tool| tool.observed.quickest.get()).max().unwrap_or_default();
            conditions.short_timeout = Some(timing::repeated_loss(config.settings.timeout, usual));
        }
        let launches = if has_history { CONFIRMING_LAUNCHES } else { 0 };
        let mut search = Search::new(replayer, rule, violation, conditions, launches);
        search.adopt_first([sent.script.keeping(shown.iter().copied())]).await;
        let is_harmless_alone = !search.clean.is_empty();
        let mut this = Self { search, sent, shown, is_harmless_alone, may_be_rate_limited: false };
        this.may_be_rate_limited = is_harmless_alone
            && rule == Rule::NoReply
            && is_item
            && has_timed_out
            && this.play_with_neighbours().await;
        this
    }

    pub fn identity(&self) -> Identity {
        (self.search.rule, self.search.violation.subject.clone())
    }

    /// Plays a lost request with its neighbours, and returns whether it was answered.
    async fn play_with_neighbours(&mut self) -> bool {
        let Some(steps) = around_loss(&self.sent, &self.shown) else { return false };
        let tries = if steps.len() > 2 { RACE_TRIES } else { 1 };
        self.search.play_repeatedly(self.sent.script.keeping(steps), tries).await
    }

    /// With `shrinks` off, the first script that shows the violation is taken as it is.
    pub async fn finish(self, shrinks: bool) -> Outcome {
        let identity = self.identity();
        let Self { mut search, sent, shown, .. } = self;
        let (rule, config) = (search.rule, search.replayer.config());
        let is_thorough = config.settings.reproducers.is_some();
        let (step_launches, value_launches) =
            shrinking_launches(is_silence(rule, &search.violation), is_thorough);
        let (whole, is_fatal) = (&sent.script, is_crash_or_hang(rule, &search.violation));
        if search.best.is_none() && (is_fatal || step_launches > 0) {
            search
                .adopt_first(
                    guesses(&sent, &shown, is_fatal).into_iter().map(|it| whole.keeping(it)),
                )
                .await;
        }
        if search.best.is_none() {
            search.adopt_first([whole.clone()]).await;
        }
        // A race needs the most launches to shrink, and it is enough to know that cancelling is to blame.
        if identity.1 == Subject::RunningCancelled
            && !is_thorough
            && let Some(script) = search.script()
        {
            let mut rest = script.clone();
            rest.steps.retain(|step| !step.body.sends("notifications/cancelled"));
            search.launches = 1;
            if !search.adopt_first([rest]).await {
                return Outcome {
                    identity,
                    script,
                    recurred: Some(true),
                    rule,
                    violation: search.violation,
                };
            }
        }
        if shrinks {
            // Another call that may harm the user is for confirming only, unless reproducers were asked for.
            let mut tools: Vec<_> =
                sent.sent.iter().filter_map(|pages| pages[0].tool.clone()).collect();
            tools.retain(|it| {
                !search.replayer.is_capped(it) && (is_thorough || !config.policy.may_harm_user(it))
            });
            tools.dedup_by(|a, b| Rc::ptr_eq(a, b));
            search.launches = step_launches;
            if is_fatal {
                search.try_lists_alone().await;
            }
            search.drop_steps().await;
            search.launches = value_launches;
            search.simplify(&tools).await;
        }
        if let Some(best) = search.best.take() {
            let script = if best.needs_tail { search.with_tail(&best.script) } else { best.script };
            return Outcome {
                identity,
                script,
                recurred: Some(true),
                rule: best.rule,
                violation: best.violation,
            };
        }
        let was_tried = search.clean.iter().any(|script| script.steps.len() == whole.steps.len());
        let (script, recurred) = (search.with_tail(whole), was_tried.then_some(false));
        Outcome { identity, script, recurred, rule, violation: search.violation }
    }
}

fn is_silence(rule: Rule, violation: &Violation) -> bool {
    rule == Rule::NoReply || violation.history.as_ref().is_some_and(|history| history.hung)
}
