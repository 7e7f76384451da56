use mcp_conform_suite::report::{
    CannotTest, Severity, Shard, TransportKind, Verdict, baseline, waiver,
};

use super::*;

fn against(old: &Report, new: Report) -> Report {
    changed(new, |new| baseline::apply(new, old))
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
    let old = report(&[finding("r", "error", "tool a")]);
    let is_fixed = |change| !against(&old, changed(report(&[]), change)).fixed.is_empty();
    let looked: [fn(&mut Report); 4] = [
        |_| {},
        |new| new.servers[0].tools[1] = tool("b", "not-allowed"),
        |new| (new.servers[0].tools, new.run.observations) = (vec![], vec![]),
        |new| {
            (new.findings, new.run.observations) = (vec![finding("r", "error", "tool b")], vec![])
        },
    ];
    let did_not: [fn(&mut Report); 10] = [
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
    assert_eq!(did_not.map(is_fixed), [false; 10]);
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
