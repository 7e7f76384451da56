//! Tools that hang, that limit their rate, or that are only slow.

use serde_json::Value;

use crate::support::*;

const FOR_EVER: &str = "3600000";

fn check(options: &[&str], switches: &[&str]) -> Value {
    check_fixture(
        &[&["--revision", "2025-11-25"], options].concat(),
        &[&["--plain"], switches].concat(),
    )
}

fn gaps(report: &Value) -> String {
    report["servers"][0]["gaps"].to_string()
}

/// The tools that did not succeed, and those whose cases count as sent.
fn failed_and_covered(report: &Value) -> (Vec<&str>, usize) {
    let tools = report["servers"][0]["tools"].as_array().unwrap();
    let failed = tools.iter().filter(|tool| tool["status"] != "succeeded");
    let covered = tools.iter().filter(|tool| tool["coverage"]["covered"].as_u64() > Some(0));
    (failed.map(|tool| tool["name"].as_str().unwrap()).collect(), covered.count())
}

#[test]
fn tools_that_hang_do_not_keep_the_others_from_being_tested() {
    let cases =
        [["--delay", "2"], ["--delay-aside", "2"], ["--delay", "1"], ["--delay-aside", "1"]];
    for_each(cases.into(), |[delay, jobs]| {
        let report = check(
            &["--timeout", "4s", "--jobs", jobs],
            &[delay, &format!("count_by_t:{FOR_EVER}")],
        );
        let hanging = ["count_by_tags", "count_by_title"];
        assert_eq!(findings(&report), hanging.map(|tool| format!("error no-reply: tool {tool}")));
        assert_eq!(failed_and_covered(&report), (vec![hanging[1], hanging[0]], 8));
        Ok(())
    });
}

#[test]
fn a_large_number_does_not_excuse_a_hang() {
    let report = check(&["--timeout", "3s"], &["--delay", &format!("count_by_year:{FOR_EVER}")]);
    assert_eq!(findings(&report), ["error no-reply: tool count_by_year"]);
}

#[test]
fn fuzz_goes_on_past_a_tool_that_hangs() {
    let fuzz = ["fuzz", "--duration", "1ms", "--timeout", "4s", "--revision", "2025-11-25"];
    let report =
        check_fixture(&fuzz, &["--plain", "--delay", &format!("count_by_title:{FOR_EVER}")]);
    assert_eq!(findings(&report), ["error no-reply: tool count_by_title"]);
    assert_eq!(failed_and_covered(&report).0, ["count_by_title"]);
}

#[test]
fn a_reply_that_a_rate_limit_holds_back_is_no_finding() {
    for_each(vec!["--delay", "--delay-aside"], |delay| {
        let report =
            check(&["--timeout", "4s"], &[delay, &format!("count_by_title:{FOR_EVER}:12")]);
        assert_eq!(findings(&report), [""; 0]);
        assert!(gaps(&report).contains("No reply came in time from tool count_by_title"));
        Ok(())
    });
}

#[test]
fn the_clock_cuts_the_calls_of_a_slow_tool_short_and_keeps_their_order() {
    let distinct_calls = |limit: &str, delay: &str| {
        let journal = tempfile::NamedTempFile::new().unwrap();
        let options =
            ["--call", "none", "--call", "count_by_year", "--limit", limit, "--sandbox=off"];
        let report =
            check(&options, &["--delay", delay, "--journal", journal.path().to_str().unwrap()]);
        let mut calls: Vec<String> = Vec::new();
        for line in std::fs::read_to_string(journal).unwrap().lines() {
            if !calls.iter().any(|call| call == line) {
                calls.push(line.to_owned());
            }
        }
        (calls, gaps(&report))
    };
    let (all, no_gaps) = distinct_calls("call-time=1h", "count:0");
    let (some, gaps) = distinct_calls("call-time=2s", "count:200");
    let mut rest = all.iter();
    assert!(
        some.len() < all.len() && some.iter().all(|call| rest.any(|it| it == call)),
        "{some:?}"
    );
    assert!(gaps.contains("not sent to tool count_by_year") && !no_gaps.contains("not sent"));
}

#[test]
fn a_slow_call_is_cancelled_even_if_other_probes_have_used_up_their_time() {
    let options = ["--revision", "2026-07-28", "--call", "none", "--call", "count_by_year"];
    let options = [&options[..], &["--limit", "call-time=3s"]].concat();
    // The call has to outlast any stall of a busy machine.
    let switches = ["--plain", "--delay", "count_by_year:400", "--fault", "cancel-crashes"];
    let report = check_fixture(&options, &switches);
    assert_eq!(findings(&report), ["error server-crash: cancellation of a running request"]);
}

#[test]
fn a_long_run_says_what_it_is_doing_where_there_is_no_terminal() {
    let options = ["--timeout", "6s", "--call", "none", "--call", "count_by_year", "--"];
    let server = [fixture(), "--plain", "--delay", &format!("count_by_year:{FOR_EVER}")];
    let output = product().args(options).args(server).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.lines().any(|line| line.starts_with('[') && line.contains(" s] ")), "{stderr}");
}
