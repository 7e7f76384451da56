//! JUnit XML: a suite for each server, and a case for each finding and each requirement.

use std::time::Duration;

use anyhow::Result;
use mcp_conform_suite::report::{Finding, Outcome, Report, RequirementOutcome, Server};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{escape, summary, text, words};

pub fn report(report: &Report) -> Result<String> {
    let mut junit = quick_junit::Report::new("mcp-conform");
    junit.set_time(Duration::try_from_secs_f64(report.run.seconds).unwrap_or_default());
    junit.add_test_suites(report.servers.iter().map(|server| suite(report, server)));
    Ok(junit.to_string()?)
}

fn suite(report: &Report, server: &Server) -> TestSuite {
    let mut suite = TestSuite::new(escape::line(summary::name(server)));
    let mut add = |class: &str, name: &str, status| {
        let mut case = TestCase::new(escape::line(&summary::qualified(server, name)), status);
        case.set_classname(escape::line(class));
        suite.add_test_case(case);
    };
    add("server", "can be tested", tested(server));
    for finding in report.findings.iter().filter(|finding| finding.server == server.label) {
        add(&finding.rule, finding.own_subject(), found(report, finding));
    }
    for row in &server.requirements {
        if let Some(status) = requirement(row) {
            add("requirements", &row.id, status);
        }
    }
    for tool in server.tools.iter().filter(|tool| !tool.status.was_called()) {
        add("tools", &tool.name, skipped(&format!("not called: {}", summary::status(tool.status))));
    }
    suite
}

fn tested(server: &Server) -> TestCaseStatus {
    let Some(obstacle) = &server.untested else { return TestCaseStatus::success() };
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
    status.set_message(escape::line(&obstacle.cause));
    status.set_description(text::plain(|page| text::obstacle(page, server, obstacle)));
    status
}

/// JUnit has no warnings. A finding that does not fail the run is skipped, since it did not pass.
fn found(report: &Report, finding: &Finding) -> TestCaseStatus {
    let mut status = if finding.fails(report.fail_on) {
        let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        status.set_message(escape::line(&finding.message));
        status
    } else {
        let excuse = words::excuse(finding).unwrap_or_else(|| finding.severity.to_string());
        skipped(&format!("{excuse}: {}", finding.message))
    };
    status.set_type(finding.severity.to_string());
    status.set_description(text::plain(|page| text::group(page, &[finding])));
    status
}

fn requirement(row: &RequirementOutcome) -> Option<TestCaseStatus> {
    match summary::overall(row) {
        Outcome::Passed => Some(TestCaseStatus::success()),
        Outcome::NotObserved => Some(skipped(&match &row.reason {
            Some(reason) => format!("not observed: {reason}"),
            None => "not observed".to_owned(),
        })),
        // A failure is already a case, under its finding.
        Outcome::Failed | Outcome::NotApplicable | Outcome::NotTestable => None,
    }
}

fn skipped(message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::skipped();
    status.set_message(escape::line(message));
    status
}
