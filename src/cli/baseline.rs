//! `--baseline` and `--update-baseline`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use mcp_conform_suite::report::Report;
use mcp_conform_suite::report::baseline::Baseline;
use mcp_conform_suite::report::waiver::{self, Override};

use crate::render::words::count;
use crate::{atomic_file, escape, stderr};

pub struct BaselineFile<'a> {
    given: Option<(&'a Path, Baseline)>,
    is_updated: bool,
}

impl<'a> BaselineFile<'a> {
    /// Call it before the run, so that a bad file does not cost the run's results.
    pub fn open(path: Option<&'a Path>, is_updated: bool) -> Result<Self> {
        let Some(path) = path else {
            ensure!(!is_updated, "--update-baseline needs --baseline FILE");
            return Ok(Self { given: None, is_updated });
        };
        let name = path.display();
        ensure!(
            is_updated || path.exists(),
            "there is no baseline {name}; --update-baseline creates it"
        );
        if is_updated {
            atomic_file::check_writable(path)?;
        }
        let bytes = if path.exists() { fs::read(path) } else { Ok(Vec::new()) };
        let baseline = match bytes.with_context(|| format!("cannot read {name}"))? {
            bytes if is_updated && bytes.trim_ascii().is_empty() => Baseline::default(),
            bytes => Baseline::parse(&bytes).map_err(|problem| anyhow!("{name} {problem}"))?,
        };
        Ok(Self { given: Some((path, baseline)), is_updated })
    }

    /// Gives `report` its verdict. It has one even if the file could not be updated.
    pub fn apply(&self, report: &mut Report, overrides: &[Override]) -> Result<()> {
        let Some((path, baseline)) = &self.given else {
            waiver::apply(report, overrides);
            return Ok(());
        };
        baseline.apply(report, overrides);
        if self.is_updated { update(path, baseline, report) } else { Ok(()) }
    }
}

fn update(path: &Path, old: &Baseline, report: &mut Report) -> Result<()> {
    let name = path.display();
    let untested =
        report.servers.iter().find_map(|it| it.untested.as_ref().or(it.unusable.as_ref()));
    let shard = report.run.shard.map(|_| "a shard is only a part of a run");
    if let Some(cause) = untested.map(|why| why.cause.as_str()).or(shard) {
        stderr::note(&format!("{name} was not updated: {}", escape::line(cause)));
        return Ok(());
    }
    let new = old.updated(report);
    let text = escape::json(new.to_json());
    // Git may have given the file other line ends.
    if !fs::read_to_string(path).is_ok_and(|earlier| earlier.lines().eq(text.lines())) {
        atomic_file::write_atomically(path, &text)?;
    }
    let kept = match new.not_looked_for(report) {
        0 => String::new(),
        kept => {
            format!(", of which this run did not look for {kept}; delete the file to start anew")
        }
    };
    stderr::note(&format!(
        "{name} now holds {}{kept}",
        count(new.known_findings(), "known finding")
    ));
    report.findings.iter_mut().for_each(|finding| finding.known = true);
    report.conclude();
    Ok(())
}
