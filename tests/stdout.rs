//! Stray output is blamed on what printed it, and on nothing else.

mod support;

use support::*;

const TAGS: &str = "tool list_tags";

/// The subjects of the findings on stdout.
fn polluters(report: &serde_json::Value) -> Vec<String> {
    let subject =
        |line: &String| Some(line.strip_prefix("error stdout-not-protocol: ")?.to_owned());
    findings(report).iter().filter_map(subject).collect()
}

#[test]
fn each_print_is_traced_to_its_cause() {
    let cases: Vec<(&[&str], &[&str])> = vec![
        (&["buffered"], &[TAGS]),
        (&["buffered-for-good"], &["tool count_words", TAGS]),
        (&["late"], &[TAGS]),
        (&["on-failure"], &["tool get_note"]),
        (&["banner-buffered", "glued", "in-writer"], &["start-up", TAGS, "tool save_note"]),
        (&["in-list", "at-exit"], &["shutdown", "tools/list"]),
        (&["timer", "in-tool"], &["server", TAGS]),
        (&["every-request"], &["server"]),
        (&["every-tool"], &["tools/call"]),
    ];
    for_each(cases, |(faults, expected)| {
        let names: Vec<_> = faults.iter().map(|fault| format!("stdout-{fault}")).collect();
        let switches: Vec<_> = names.iter().flat_map(|name| ["--fault", name]).collect();
        let found =
            polluters(&check_fixture(&["--call", "all", "--revision", "2025-11-25"], &switches));
        (found == expected).then_some(()).ok_or(format!("{faults:?}: {found:?}"))
    });
}

#[test]
#[ignore = "needs MCP_CONFORM_SDKS"]
fn a_print_in_one_tool_of_the_python_notes_server_is_reported_with_its_name() {
    let notes = sdk_server("notes");
    let (folder, originals) =
        (tempfile::tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/sdk/python"));
    let source = std::fs::read_to_string(format!("{originals}/notes.py")).unwrap();
    let lookup = "    return notes.get(";
    let printing = source.replace(lookup, &format!("    print(f\"读取 {{title}}\")\n{lookup}"));
    assert_ne!(printing, source);
    let server = folder.path().join("notes.py");
    std::fs::write(&server, printing).unwrap();
    std::fs::copy(format!("{originals}/sdk.py"), folder.path().join("sdk.py")).unwrap();

    let report = report(&["--call", "all", "--", argv(&notes)[0], server.to_str().unwrap()]);
    assert_eq!(polluters(&report), ["tool get_note"]);
    let is_it = |finding: &&serde_json::Value| finding["rule"] == "stdout-not-protocol";
    let finding = report["findings"].as_array().unwrap().iter().find(is_it).unwrap();
    assert!(finding["fix"].as_str().unwrap().contains("file=sys.stderr"), "{finding}");
}
