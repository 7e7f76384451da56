//! The search for the first version with a regression.

use anyhow::{Result, bail, ensure};
use mcp_conform_suite::diff::{Change, diff};
use mcp_conform_suite::report::{FORMAT, Finding, Report, Severity};
use serde::Serialize;

use super::{Package, Stage, Trial, Untested};

const NOT_AGAIN: &str = "A second check of this version did not show it. If it comes and goes, \
                         versions that have it may have been taken for good.";

#[derive(Default, Serialize)]
pub struct Bisection {
    pub format: u32,
    pub command: &'static str,
    pub sdk: Option<String>,
    pub rule: Option<String>,
    /// The earliest version that was seen to have the regression.
    pub first_bad: Option<String>,
    pub last_good: Option<String>,
    /// Versions between those two that could not be tested. Any may be the true first.
    pub untested_between: Vec<String>,
    /// Why there is no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// The regression, as `first_bad` shows it.
    pub findings: Vec<Finding>,
    pub changes: Vec<Change>,
    pub reproducer: Option<Reproducer>,
    /// In the order tried.
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
pub struct Reproducer {
    pub command: String,
    pub script: String,
}

#[derive(Serialize)]
pub struct Step {
    pub version: String,
    pub result: Mark,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub untested: Option<Untested>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Good,
    Bad,
    Skipped,
}

/// A check that the search needs.
pub struct Ask<'a> {
    pub version: &'a str,
    /// The rules that are followed, once they are known. Looking into others would be time lost.
    pub rules: &'a [String],
    pub reproduce: bool,
}

/// What the bad end has and the good end lacks.
struct Regression {
    good: Report,
    rules: Vec<String>,
    changes: Vec<Change>,
    /// The server no longer starts, so a version on which it does not is bad and not skipped.
    is_dead: bool,
}

impl Bisection {
    /// `versions` run from the good end to the bad end. `test` fails only to end the search.
    pub async fn search(
        sdk: Option<&Package>,
        rule: Option<&str>,
        versions: &[String],
        test: impl AsyncFnMut(Ask<'_>) -> Result<Trial>,
    ) -> Self {
        let (sdk, rule) = (sdk.map(Package::to_string), rule.map(str::to_owned));
        let mut found = Self { format: FORMAT, command: "bisect", sdk, rule, ..Self::default() };
        found.problem = found.narrow(versions, test).await.err().map(|error| format!("{error:#}"));
        found
    }

    async fn narrow(
        &mut self,
        versions: &[String],
        mut test: impl AsyncFnMut(Ask<'_>) -> Result<Trial>,
    ) -> Result<()> {
        let [first, .., last] = versions else { bail!("there must be two versions at least") };
        let ask = |version, rules| Ask { version, rules, reproduce: false };
        let named = Vec::from_iter(self.rule.clone());
        let good = test(ask(first, &named)).await?;
        let Some(report) = good.tested() else {
            self.record(&good, Mark::Skipped);
            bail!("the good end, {first}, could not be tested");
        };
        let mut worst = test(ask(last, &named)).await?;
        let regression = self.between(&good, report, &worst)?;

        let (mut low, mut high, mut skipped) = (0, versions.len() - 1, Vec::new());
        while let Some(at) = next(low, high, &skipped) {
            let trial = test(ask(&versions[at], &regression.rules)).await?;
            let mark = regression.judge(&trial);
            self.record(&trial, mark);
            match mark {
                Mark::Good => low = at,
                Mark::Bad => (high, worst) = (at, trial),
                Mark::Skipped => skipped.push(at),
            }
        }
        self.last_good = Some(versions[low].clone());
        self.first_bad = Some(versions[high].clone());
        self.untested_between = versions[low + 1..high].to_vec();
        if let Ok(report) = &worst.outcome {
            (self.findings, self.changes) = regression.shown_by(report);
        }
        if !self.findings.is_empty() {
            let again =
                test(Ask { reproduce: true, ..ask(&versions[high], &regression.rules) }).await?;
            let findings = again.outcome.map(|report| regression.shown_by(&report).0);
            match findings.ok().filter(|findings| !findings.is_empty()) {
                Some(findings) => self.findings = findings,
                None => self.findings[0].notes.push(NOT_AGAIN.to_owned()),
            }
        }
        self.reproducer = self.findings.iter().find_map(Reproducer::of);
        Ok(())
    }

    /// Checks both ends, and settles what to follow.
    fn between(&mut self, good: &Trial, before: &Report, bad: &Trial) -> Result<Regression> {
        let mut regression = Regression {
            good: before.clone(),
            rules: Vec::new(),
            changes: Vec::new(),
            is_dead: false,
        };
        let whole = bad.tested().map(|after| (diff(before, after), after.fail_on));
        match (&self.rule, whole) {
            (Some(rule), _) => regression.rules.push(rule.clone()),
            (None, Some((diff, fail_on))) => {
                // Where nothing new fails the run, new warnings are what the user can have meant.
                let least = if diff.regression { fail_on } else { Severity::Warning };
                let new = diff.new.into_iter().filter(|finding| finding.fails(least));
                regression.rules = new.map(|finding| finding.rule).collect();
                regression.changes = diff.changes.into_iter().filter(|c| c.breaking).collect();
            }
            (None, None) => regression.is_dead = true,
        }
        let mark = regression.judge(bad);
        let has_rule =
            |report: &Report| report.findings.iter().any(|f| Some(&f.rule) == self.rule.as_ref());
        let is_old = has_rule(before) && mark != Mark::Bad;
        let is_at_both_ends = is_old && bad.tested().is_some_and(has_rule);
        self.record(good, if is_old { Mark::Bad } else { Mark::Good });
        self.record(bad, if is_at_both_ends { Mark::Bad } else { mark });
        let (good, bad) = (&good.version, &bad.version);
        ensure!(mark != Mark::Skipped, "the bad end, {bad}, could not be tested");
        match &self.rule {
            _ if mark == Mark::Bad => Ok(regression),
            Some(rule) if is_old => bail!("the good end, {good}, already has {rule}"),
            Some(rule) => bail!("the bad end, {bad}, does not have {rule}; does it need --call?"),
            None => {
                bail!("there is no regression from {good} to {bad}; `matrix` shows what differs")
            }
        }
    }

    fn record(&mut self, trial: &Trial, result: Mark) {
        let (version, notes) = (trial.version.clone(), trial.notes.clone());
        self.steps.push(Step { version, result, untested: trial.untested(), notes });
    }
}

impl Regression {
    fn shown_by(&self, report: &Report) -> (Vec<Finding>, Vec<Change>) {
        let mut diff = diff(&self.good, report);
        diff.new.retain(|finding| self.rules.contains(&finding.rule));
        diff.changes.retain(|change| {
            let is_same = |known: &Change| known.subject == change.subject;
            change.breaking && (self.is_dead || self.changes.iter().any(is_same))
        });
        (diff.new, diff.changes)
    }

    fn judge(&self, trial: &Trial) -> Mark {
        let Ok(report) = &trial.outcome else { return Mark::Skipped };
        let (findings, changes) = self.shown_by(report);
        match trial.untested().map(|untested| untested.stage) {
            Some(Stage::Start) if self.is_dead => Mark::Bad,
            None if self.is_dead => Mark::Good,
            _ if !findings.is_empty() => Mark::Bad,
            Some(_) => Mark::Skipped,
            None if changes.is_empty() => Mark::Good,
            None => Mark::Bad,
        }
    }
}

impl Reproducer {
    fn of(finding: &Finding) -> Option<Self> {
        let command = finding.repeat.clone()?;
        let words = shell_words::split(command.strip_prefix("mcp-conform replay ")?).ok()?;
        Some(Self { script: std::fs::read_to_string(words.first()?).ok()?, command })
    }
}

/// The version farthest from all that were tried: the middle, unless some were skipped. Those that
/// cannot be tested come in runs, so their neighbours are a poor choice.
fn next(low: usize, high: usize, skipped: &[usize]) -> Option<usize> {
    let room =
        |at: usize| skipped.iter().chain([&low, &high]).map(|known| known.abs_diff(at)).min();
    (low + 1..high).filter(|at| !skipped.contains(at)).max_by_key(|&at| room(at))
}
