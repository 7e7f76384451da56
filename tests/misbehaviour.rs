//! Whatever a server does, the run ends in a report that names the cause, within the cap on memory.
#![cfg(target_os = "linux")]

mod support;

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use nix::libc;
use serde_json::Value;
use support::*;

const CAP_MIB: i64 = 256;
const SECRET: &str = "nk-5f1e9c2a7b3d4e68";

/// Replaying these takes one launch, where a check takes several.
const SCRIPTS: [(&str, &str); 3] = [
    ("tags.yaml", "steps: [{request: tools/call, params: {name: list_tags}}]"),
    ("prompts.yaml", "steps: [{request: prompts/list}]"),
    (
        "scan.yaml",
        "steps: [{request: tools/call, params: {name: scan_links, _meta: {progressToken: 1}}}]",
    ),
];

/// The server's options, ours, the verdict, and the cause as the report words it.
const CASES: &str = "
--fault endless-line | replay tags.yaml | untested | the limit of --max-message-size
--fault endless-notifications | replay tags.yaml --limit lines=100 | untested | --limit lines
--fault endless-huge-notifications | replay tags.yaml --limit lines=100 | untested | --limit lines
--fault endless-requests | replay tags.yaml --limit lines=100 | untested | --limit lines
--fault endless-stderr | --call none --limit stderr=1KiB | any | --limit stderr
--fault endless-pages | fuzz --duration 1ms --call none --limit list-pages=3 | pass | --limit list-pages
--tools 5 | fuzz --duration 1ms --limit tools=2 | pass | Only the first 2 tools were called
--fault endless-slow-pages | replay tags.yaml --limit list-time=2s | pass | --limit list-time
--fault endless-progress --oddity progress-without-total | replay scan.yaml --timeout 3s | pass | still at work when the time-out passed
--fault endless-progress --oddity progress-without-total | --call none --call scan_links --timeout 4s | pass | still at work when the time-out passed
--fault reply-lost-after-progress | replay scan.yaml --timeout 2s | fail | no reply came within the time-out
--http --fault endless-body | replay prompts.yaml | untested | a response body passed
--http --fault endless-gzip | replay prompts.yaml --limit message-size=1MiB | untested | a response body passed
--http --fault endless-event | replay scan.yaml --limit message-size=1MiB | untested | an event stream gave no message
--http --fault endless-redirects | --limit redirects=9 | untested | more than 9 times
--http --fault body-drip | replay prompts.yaml --timeout 3s | fail | had neither ended nor given its reply
--fault drip | replay tags.yaml --timeout 3s | fail | made no whole message
--fault stops-reading | replay tags.yaml --timeout 3s | fail | stopped answering
--fault closes-stdout | replay tags.yaml | fail | closed its stdout
--fault closes-stdin | replay tags.yaml | fail | closed its stdin
--fault closes-stderr | replay tags.yaml | pass | \"findings\":[]
--fault json-nested-deep | replay tags.yaml | pass | json-not-portable
--fault json-huge-numbers | replay tags.yaml | pass | json-not-portable
--fault json-tiny-values | replay tags.yaml | untested | --limit values
--http --fault json-tiny-values | replay tags.yaml | untested | --limit values
--fault json-tiny-values | replay tags.yaml --limit values=2000000 --limit memory=64MiB | untested | --limit memory
--fault huge-definition | replay tags.yaml | pass | --limit definitions
--fault huge-cursor | replay tags.yaml | any | a page whose cursor has over
--fault huge-argument-name | fuzz --duration 1ms --call none | pass | a name or URI in it is too long
--fault schema-huge-text | fuzz --duration 1ms --call none --call list_tags | pass | too large for --limit subschemas
--fault schema-cycle | --call none --call list_tags | pass | references in a loop
--fault schema-doubling | replay tags.yaml | pass | of tool \\\"list_tags\\\" was not used
--fault schema-ref-chain | replay tags.yaml | pass | over 64 in a row
--fault schema-backtracking | replay tags.yaml | pass | could not be checked against its output schema
--fault schema-billion-items | fuzz --duration 1ms --call none --call list_tags | pass | demands a value that is too large
--fault schema-huge-enum | fuzz --duration 1ms --call none --call list_tags | pass | too large for --limit subschemas
--fault schema-heavy-patterns | fuzz --duration 1ms --call none --call list_tags | pass | too many large patterns
";

/// Runs the product in `folder`, where it leaves `out` and `err`. Returns its peak memory in MiB.
fn run(folder: &Path, server: &str, options: &str) -> i64 {
    SCRIPTS.iter().for_each(|(name, script)| fs::write(folder.join(name), script).unwrap());
    let switches: Vec<_> = server.split(' ').collect();
    let served = (switches[0] == "--http").then(|| Served::fixture("--http", &switches[1..], &[]));
    let mut command = Command::new(PRODUCT);
    command.args(options.split(' ')).args(["--revision", "2025-11-25", "--report", "r.json"]);
    match &served {
        Some(served) => command.args(["--url", &served.url]),
        None => command.args(["--", fixture()]).args(switches),
    };
    let [out, err] = ["out", "err"].map(|name| File::create(folder.join(name)).unwrap());
    command.current_dir(folder).env("NO_PROXY", "*").env_remove("GITHUB_ACTIONS");
    let id = command.stdout(out).stderr(err).spawn().unwrap().id().cast_signed();
    // SAFETY: `rusage` is plain numbers, and the child is ours and not yet waited for.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::wait4(id, &mut 0, 0, &mut usage), id);
        usage
    };
    usage.ru_maxrss / 1024
}

#[test]
fn each_misbehaviour_is_named_within_the_cap_on_memory() {
    for_each(CASES.trim().lines().collect(), |case| {
        let [server, options, verdict, cause] = case.split(" | ").collect::<Vec<_>>()[..] else {
            panic!("{case} lacks a column");
        };
        let folder = tempfile::tempdir().unwrap();
        let peak = run(folder.path(), server, options);
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
        let report: Value = serde_json::from_str(&read("r.json")).unwrap_or_default();
        let is_met = (report["verdict"] == verdict
            || verdict == "any" && errors(&report).is_empty())
            && report.to_string().contains(cause)
            && (verdict == "fail" || errors(&report).is_empty())
            && peak < CAP_MIB;
        is_met
            .then_some(())
            .ok_or_else(|| format!("{case}: {peak} MiB\n{}{}", read("out"), read("err")))
    });
}

/// Each file that a run wrote, with all that it can be asked to write.
fn all_outputs(server: &str) -> Vec<(String, String)> {
    let folder = tempfile::tempdir().unwrap();
    let options = format!(
        "--call none --call list_tags* --verbose --format github --reproducers . --report r.xml \
         --report r.md --report r.html --report r.sarif --env NOTES_API_KEY={SECRET}"
    );
    run(folder.path(), server, &options);
    let files = folder.path().read_dir().unwrap().map(|entry| entry.unwrap());
    let read = |file: fs::DirEntry| {
        (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap())
    };
    files.map(read).collect()
}

#[test]
fn an_echoed_secret_reaches_no_output() {
    let outputs =
        all_outputs("--fault secret-echoed --fault secret-escaped --fault secret-on-stdout-split");
    assert!(outputs.iter().any(|(name, _)| name.starts_with("stdout-not-protocol")));
    let (start, end) = SECRET.split_at(SECRET.len() / 2);
    let escaped: String = start.bytes().map(|byte| format!("u{byte:04x}")).collect();
    for (name, text) in outputs {
        let all = format!("{name} {text}").to_lowercase().replace('\\', "");
        assert!([start, end, &escaped].iter().all(|piece| !all.contains(piece)), "{name}: {text}");
        assert!(name != "err" || text.contains("${NOTES_API_KEY}"), "the traffic was not shown");
    }
}

#[test]
fn the_traffic_of_verbose_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    run(folder.path(), "--fault markup-everywhere", "replay prompts.yaml --verbose");
    let traffic = fs::read_to_string(folder.path().join("err")).unwrap();
    assert!(traffic.contains("injected") && !traffic.contains("##["), "{traffic}");
    assert!(!traffic.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'));
    assert!(!traffic.lines().any(|line| line.trim_start().starts_with("::")));
}
