use mcp_conform_suite::report::merge::merge;
use mcp_conform_suite::report::{CannotTest, Shard, TransportKind, Verdict};

use super::*;

fn part(index: u32, change: impl FnOnce(&mut Report)) -> (String, Report) {
    let mut part = changed(report(&[]), change);
    part.run.shard.get_or_insert(Shard { index, count: 2 });
    (format!("part{index}.json"), part)
}

fn row(old: &str, new: &str, reason: Option<&str>) -> Value {
    let outcomes = json!({ OLD: old, NEW: new });
    json!([{ "id": "q", "level": "MUST", "summary": "s", "outcomes": outcomes, "reason": reason }])
}

#[test]
fn parts_add_up_to_one_whole_run() {
    let first = part(1, |part| {
        part.findings = vec![finding("r", "warning", "tool a")];
        part.run.requests = 5;
        part.servers[0].tools[1] = tool("b", "not-reached");
        part.servers[0].gaps = vec!["both".into()];
        part.servers[0].requirements = from(row("passed", "not-observed", Some("not reached")));
    });
    let second = part(2, |part| {
        part.findings = vec![finding("r", "error", "tool a"), finding("r", "advice", "tool b")];
        part.findings[0].revisions = from(json!([NEW]));
        part.run.requests = 7;
        part.servers[0].tools[0] = tool("a", "not-reached");
        part.servers[0].prompts = vec![json!({ "name": "p" })];
        part.servers[0].behaviour = from(json!({ "probe": { NEW: "silence" } }));
        part.servers[0].gaps = vec!["both".into(), "second".into()];
        part.servers[0].requirements = from(row("not-observed", "failed", Some("not reached")));
    });
    let expected = changed(second.1.clone(), |whole| {
        whole.findings[0].revisions = from(json!([OLD, NEW]));
        whole.servers[0].tools[0] = tool("a", "succeeded");
        whole.servers[0].requirements = from(row("passed", "failed", None));
        (whole.run.shard, whole.run.requests) = (None, 12);
        whole.run.observations = from(json!([{ "r": 6 }]));
    });
    assert_eq!(merge(vec![first.clone(), second.clone()]).unwrap(), expected);
    assert_eq!(merge(vec![second, first]).unwrap(), expected);
}

#[test]
fn the_whole_is_untested_only_if_no_part_had_a_tool_that_worked() {
    let turned_away = |index| {
        part(index, |part| {
            part.servers[0].tools = vec![tool("a", "not-reached"), tool("b", "not-reached")];
            part.servers[0].unusable_in_shard = Some(CannotTest::new("no key"));
        })
    };
    let verdict = |parts| merge(parts).unwrap().verdict;
    assert_eq!(turned_away(1).1.verdict, Verdict::Pass);
    assert_eq!(verdict(vec![turned_away(1), turned_away(2)]), Verdict::Untested);
    assert_eq!(verdict(vec![turned_away(1), part(2, |_| {})]), Verdict::Pass);
}

#[test]
fn one_untested_part_leaves_the_whole_untested() {
    let broken = part(2, |part| {
        part.servers[0] = Default::default();
        part.servers[0].untested = Some(CannotTest::new("it exited"));
    });
    assert_eq!(merge(vec![part(1, |_| {}), broken]).unwrap().verdict, Verdict::Untested);
}

#[test]
fn jobs_may_serve_on_different_ports() {
    let on = |port: u16| {
        move |part: &mut Report| {
            part.servers[0].transport = TransportKind::StreamableHttp;
            part.run.target = format!("http://127.0.0.1:{port}/mcp");
        }
    };
    assert!(merge(vec![part(1, on(8001)), part(2, on(41002))]).is_ok());
}

#[test]
fn a_set_that_is_not_one_whole_run_is_refused() {
    let three = Some(Shard { index: 2, count: 3 });
    for (second, expected) in [
        (None, "there is no report of shard 2/2"),
        (Some(part(1, |_| {})), "are both shard 1/2"),
        (Some(("whole.json".into(), report(&[]))), "whole.json is the report of a whole run"),
        (Some(part(2, |part| part.run.shard = three)), "its number of shards is `3`, not `2`"),
        (Some(part(2, |part| part.run.seed = 9)), "its seed is `9`"),
        (Some(part(2, |part| part.run.target = "./other".into())), "its target is `./other`"),
        (Some(part(2, |part| part.servers[0].version = Some("2".into()))), "server is `notes 2`"),
    ] {
        let parts = [part(1, |_| {})].into_iter().chain(second).collect();
        let message = merge(parts).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
