//! JUnit XML: a suite for each server, and a case for each finding and each requirement.

use anyhow::Result;
use askama::Template;
use mcp_conform_suite::report::{Finding, Outcome, Report, Server};

use super::{summary, text, words};
use crate::escape;

#[derive(Template)]
#[template(path = "junit.xml")]
struct Junit {
    seconds: f64,
    suites: Vec<Suite>,
}

struct Suite {
    name: String,
    cases: Vec<Case>,
}

struct Case {
    class: String,
    name: String,
    /// `None` for a pass.
    status: Option<Status>,
}

struct Status {
    element: &'static str,
    message: String,
    details: String,
}

pub fn report(report: &Report) -> Result<String> {
    let mut suites: Vec<_> =
        report.servers.iter().map(|server| Suite::of(report, server)).collect();
    let of_file = report.findings.iter().filter(|finding| report.is_of_host_file(finding));
    let case = |finding: &Finding| {
        Case::new(&finding.rule, &finding.subject, Some(found(report, finding)))
    };
    let cases: Vec<_> = of_file.map(case).collect();
    if !cases.is_empty() {
        suites.push(Suite { name: "host file".into(), cases });
    }
    Ok(Junit { seconds: report.run.seconds, suites }.render()? + "\n")
}

impl Case {
    fn new(class: &str, name: &str, status: Option<Status>) -> Self {
        Self { class: escape::line(class), name: escape::line(name), status }
    }
}

impl Suite {
    fn of(report: &Report, server: &Server) -> Self {
        let mut cases = Vec::new();
        let mut add = |class: &str, name: &str, status| {
            cases.push(Case::new(class, &summary::qualified(server, name), status));
        };
        let reason = server.untested.as_ref().map(|reason| {
            let details = text::plain(|page| text::cannot_test(page, server, reason));
            Status { element: "error", message: escape::line(&reason.cause), details }
        });
        add("server", "can be tested", reason);
        for finding in report.findings.iter().filter(|finding| finding.server == server.label) {
            add(&finding.rule, finding.own_subject(), Some(found(report, finding)));
        }
        for row in &server.requirements {
            match summary::overall(row) {
                Outcome::Passed => add("requirements", &row.id, None),
                Outcome::NotObserved => {
                    let reason = row.reason.iter().map(|reason| format!(": {reason}"));
                    let message = format!("not observed{}", reason.collect::<String>());
                    add("requirements", &row.id, Some(skipped(&message)));
                }
                // A failure is already a case, under its finding.
                Outcome::Failed | Outcome::NotApplicable | Outcome::NotTestable => {}
            }
        }
        for tool in server.tools.iter().filter(|tool| !tool.status.was_called()) {
            let message = format!("not called: {}", summary::status(tool.status));
            add("tools", &tool.name, Some(skipped(&message)));
        }
        Self { name: escape::line(summary::name(server)), cases }
    }

    fn count(&self, element: &str) -> usize {
        let statuses = self.cases.iter().filter_map(|case| case.status.as_ref());
        statuses.filter(|status| status.element == element).count()
    }
}

/// JUnit has no warnings. A finding that does not fail the run is skipped, since it did not pass.
fn found(report: &Report, finding: &Finding) -> Status {
    let details = text::plain(|page| text::group(page, &[finding]));
    if finding.fails(report.fail_on) {
        return Status { element: "failure", message: escape::line(&finding.message), details };
    }
    let excuse = words::excuse(finding).unwrap_or_else(|| finding.severity.to_string());
    Status { details, ..skipped(&format!("{excuse}: {}", finding.message)) }
}

fn skipped(message: &str) -> Status {
    Status { element: "skipped", message: escape::line(message), details: String::new() }
}
