//! What a shorter transcript has to keep.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use mcp_conform_suite::judge::Results;
use mcp_conform_suite::ledger::Row;
use mcp_conform_suite::report::Finding;
use mcp_conform_suite::session::Observation;
use mcp_conform_suite::transcript::Transcript;

pub struct Goal {
    /// The shortest so far.
    pub best: Transcript,
    judged: Judged,
    wanted: Vec<String>,
    /// The rows that have to stay in doubt.
    pub rows: Vec<Row>,
}

struct Judged {
    findings: Vec<Finding>,
    doubted: Vec<Row>,
    /// How many of the client's messages are illegal in each way.
    illegal: BTreeMap<u8, usize>,
}

impl Goal {
    /// Keeps the first finding of each rule among `ids`, and each row in doubt.
    pub fn new(transcript: Transcript, ids: &str) -> Result<Self> {
        let judged = judge(&transcript);
        let row = |id| judged.doubted.iter().copied().find(|row| row.info().id == id);
        let rows = ids.split(',').filter_map(row).collect();
        let first = |rule| {
            let finding = judged.findings.iter().find(|finding| finding.rule == rule);
            finding.map(gist).with_context(|| format!("it neither trips nor doubts {rule}"))
        };
        let wanted =
            ids.split(',').filter(|id| row(id).is_none()).map(first).collect::<Result<_>>()?;
        Ok(Self { best: transcript, judged, wanted, rows })
    }

    /// Takes `candidate` as the best if it has the wanted findings and no new one, and the client
    /// does no more wrong in it.
    pub fn offer(&mut self, candidate: Transcript) -> bool {
        let (new, old) = (judge(&candidate), &self.judged);
        let is_known = |finding: &Finding| {
            old.findings
                .iter()
                .any(|it| (&it.rule, &it.subject) == (&finding.rule, &finding.subject))
        };
        let holds =
            self.wanted.iter().all(|it| new.findings.iter().any(|found| gist(found) == *it))
                && self.rows.iter().all(|row| new.doubted.contains(row))
                && new.findings.iter().all(is_known)
                && new.illegal.iter().all(|(way, count)| old.illegal.get(way) >= Some(count));
        if holds {
            (self.best, self.judged) = (candidate, new);
        }
        holds
    }

    /// Offers the best with a change.
    pub fn attempt(&mut self, change: impl FnOnce(&mut Transcript)) -> bool {
        let mut candidate = self.best.clone();
        change(&mut candidate);
        candidate == self.best || self.offer(candidate)
    }

    /// All that the best trips.
    pub fn rules(&self) -> String {
        let rules: BTreeSet<_> = self.judged.findings.iter().map(|it| it.rule.as_str()).collect();
        if rules.is_empty() { "-".to_owned() } else { Vec::from_iter(rules).join(",") }
    }
}

fn judge(transcript: &Transcript) -> Judged {
    let mut illegal = BTreeMap::new();
    let mut results = Results::of(transcript, &mut |seen| match seen {
        Observation::Sent(sent) if !sent.is_legal() => {
            *illegal.entry(sent.legality() as u8).or_default() += 1;
        }
        _ => {}
    });
    let findings = results.findings(transcript.transport);
    let is_doubted = |row: &Row| results.settled().any(|(_, it)| it.is_in_doubt(*row));
    Judged { findings, doubted: Row::ALL.into_iter().filter(is_doubted).collect(), illegal }
}

/// Counts, times and places in a list change as a transcript shrinks.
fn gist(finding: &Finding) -> String {
    let message = finding.message.replace(|letter: char| letter.is_ascii_digit(), "");
    format!("{} {} {} {message}", finding.severity, finding.rule, finding.subject)
}
