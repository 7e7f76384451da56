use mcp_conform_suite::report::baseline::Baseline;
use mcp_conform_suite::report::{CannotTest, Severity, Shard, TransportKind, Verdict, waiver};

use super::*;

fn against(old: &Report, new: Report) -> Report {
    let stored = Baseline::parse(Baseline::of(old).to_json().as_bytes()).unwrap();
    changed(new, |new| stored.apply(new, &[]))
}

/// Says how many cases the tool `a` got.
fn cover(report: &mut Report, covered: usize, total: usize) {
    report.servers[0].tools[0].coverage = from(json!({ "covered": covered, "total": total }));
}

#[test]
fn a_tool_that_stopped_working_fails_even_with_a_known_finding() {
    let crash = [finding("r", "error", "tool a")];
    let now = |old: &Report, change: fn(&mut Report)| against(old, changed(report(&crash), change));
    let old = report(&crash);
    let stopped: [fn(&mut Report); 3] = [
        |new| new.servers[0].tools[0] = tool("a", "never-succeeded"),
        |new| drop(new.servers[0].tools.remove(0)),
        |new| {
            new.servers[0].tools[0] = tool("a", "never-succeeded");
            new.servers[0].unusable = Some(CannotTest::new("no database"));
        },
    ];
    for change in stopped {
        let new = now(&old, change);
        assert_eq!(new.findings[0].identity(), ("tool-stopped-working", "tool a"));
        assert_eq!(new.verdict, Verdict::Fail);
        assert_eq!(against(&old, new.clone()), new, "a stored report gets it once");
    }
    let uncalled = now(&old, |new| new.servers[0].tools[0] = tool("a", "not-allowed"));
    assert!(uncalled.verdict == Verdict::Pass && uncalled.servers[0].gaps[0].contains("tool a"));
    let released = changed(old, |old| old.run.strict_success = false);
    assert_eq!(now(&released, stopped[0]).verdict, Verdict::Pass);
    assert_eq!(now(&released, stopped[2]).verdict, Verdict::Untested);
}

#[test]
fn an_update_drops_only_what_it_saw_to_be_gone() {
    let findings = ["tool a", "tool b", "tool c"].map(|subject| finding("r", "error", subject));
    let old = Baseline::of(&changed(report(&findings), |old| cover(old, 6, 9)));
    let slower = changed(report(&findings), |new| cover(new, 3, 9));
    assert_eq!(old.updated(&slower).to_json(), old.to_json());

    let new = changed(report(&[]), |new| new.servers[0].tools[0] = tool("a", "not-allowed"));
    let written: Value = serde_json::from_str(&old.updated(&new).to_json()).unwrap();
    assert_eq!(written["findings"].as_array().unwrap().len(), 1);
    assert_eq!(written["findings"][0]["subject"], "tool a");
    assert_eq!(written["working_tools"], json!([{ "name": "a" }, { "name": "b" }]));
}

#[test]
fn a_baseline_knows_a_resource_without_naming_it() {
    let about = |uri: &str| report(&[finding("r", "error", &format!("resource {uri}"))]);
    let old = about("file:///letters/doctor.md");
    let text = Baseline::of(&old).to_json();
    assert!(text.contains(r#""subject":"resource #07500bb9d8c48fa0""#), "{text}");
    assert_eq!(against(&old, old.clone()).verdict, Verdict::Pass);
    assert_eq!(against(&old, about("file:///letters/bank.md")).verdict, Verdict::Fail);
    let listed = vec![json!({ "uri": "file:///letters/doctor.md" })];
    let mended = against(&old, changed(report(&[]), |new| new.servers[0].resources = listed));
    assert_eq!(mended.fixed[0].subject, old.findings[0].subject);
}

#[test]
fn only_new_and_worse_findings_fail() {
    let old = report(&[finding("r", "error", "tool a"), finding("r", "warning", "tool b")]);
    let verdict = |now| against(&old, report(&[now])).verdict;
    assert_eq!(verdict(finding("r", "error", "tool a")), Verdict::Pass);
    assert_eq!(verdict(finding("r", "error", "tool b")), Verdict::Fail);
    assert_eq!(verdict(finding("r", "error", "tool c")), Verdict::Fail);
    assert_eq!(verdict(finding("other", "error", "tool a")), Verdict::Fail);
}

#[test]
fn a_finding_is_fixed_only_if_the_run_looked() {
    let old = changed(report(&[finding("r", "error", "tool a")]), |old| cover(old, 6, 9));
    let is_fixed = |change| {
        !against(&old, changed(changed(report(&[]), |new| cover(new, 6, 9)), change))
            .fixed
            .is_empty()
    };
    let looked: [fn(&mut Report); 4] = [
        |_| {},
        |new| new.servers[0].tools[1] = tool("b", "not-allowed"),
        |new| cover(new, 4, 4),
        |new| {
            (new.findings, new.run.observations) = (vec![finding("r", "error", "tool b")], vec![])
        },
    ];
    let did_not: [fn(&mut Report); 16] = [
        |new| new.servers[0].tools.clear(),
        |new| cover(new, 5, 9),
        |new| new.run.seed = 2,
        |new| new.servers[0].unfinished = ["tool a".into()].into(),
        |new| new.servers[0].unfinished = ["tools/list".into()].into(),
        |new| new.servers[0].unfinished = ["server".into()].into(),
        |new| new.servers[0].tools[0] = tool("a", "not-allowed"),
        |new| new.servers[0].tools[0] = tool("a", "never-succeeded"),
        |new| new.servers[0].untested = Some(CannotTest::new("it exited")),
        |new| new.servers[0].revisions.retain(|revision, _| revision.as_str() == NEW),
        |new| new.servers[0].transport = TransportKind::StreamableHttp,
        |new| new.servers[0].label = Some("another".into()),
        |new| new.run.observations = from(json!([{ "r": 0 }])),
        |new| new.run.interrupted = true,
        |new| new.run.command = "fuzz".into(),
        |new| new.run.shard = Some(Shard { index: 1, count: 2 }),
    ];
    assert_eq!(looked.map(is_fixed), [true; 4]);
    assert_eq!(did_not.map(is_fixed), [false; 16]);
}

#[test]
fn a_finding_of_a_host_file_is_fixed_only_if_all_its_servers_were_tested() {
    let of = |labels: &[&str], findings: &[Finding]| {
        let servers = labels.iter().map(|label| from(json!({ "label": label })));
        changed(report(findings), |report| report.servers = servers.collect())
    };
    let old = of(&["a", "b"], &[finding("collision", "advice", "tool x")]);
    assert_eq!(against(&old, of(&["a", "b"], &[])).fixed.len(), 1);
    assert_eq!(against(&old, of(&["a"], &[])).fixed.len(), 0);
}

#[test]
fn the_override_for_a_subject_beats_the_one_for_its_rule() {
    let mut labelled = finding("r", "warning", "files: tool a");
    labelled.server = Some("files".into());
    let others = [finding("r", "error", "tool b"), finding("other", "advice", "tool a")];
    let mut report = report(&[&[labelled][..], &others].concat());
    let overrides: Vec<waiver::Override> = from(json!([
        { "id": "r", "subject": "tool a", "severity": "error", "reason": "it matters here" },
        { "id": "r", "severity": "off", "reason": "the SDK does it" },
    ]));
    waiver::apply(&mut report, &overrides);
    let [raised, untouched, off] = report.findings.as_slice() else { panic!() };
    assert_eq!((raised.severity, raised.original_severity()), (Severity::Error, Severity::Warning));
    assert_eq!(untouched.waiver, None);
    assert!(off.is_excused() && off.waiver.as_ref().unwrap().reason == "the SDK does it");
    assert_eq!(report.verdict, Verdict::Fail);
    waiver::apply(&mut report, &overrides[1..]);
    assert_eq!(report.verdict, Verdict::Pass);
}
