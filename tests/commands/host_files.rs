//! Servers from the files of hosts.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{findings, fixture, product};

const SECRET: &str = "s3cret-0f-the-user";

/// The report on the file `name`, written into `folder`, and what went to stderr.
fn check(folder: &Path, name: &str, text: impl AsRef<[u8]>, options: &[&str]) -> (Value, String) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    let mut command = product();
    command.env("OURS", "ours").env("OUR_TOKEN", SECRET).env("HOME", "/home/me");
    command.args(["--format", "json", "--revision", "2025-11-25", "--host-config"]);
    let output = command.arg(path).args(options).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|o| String::from_utf8(o).unwrap());
    assert!(!stdout.contains(SECRET) && !stderr.contains(SECRET), "{stdout}{stderr}");
    (serde_json::from_str(&stdout).unwrap_or_default(), stderr)
}

fn reason(report: &Value, server: usize) -> String {
    let reason = &report["servers"][server]["untested"];
    ["cause", "fix"].map(|key| reason[key].as_str().unwrap_or_default()).join(" ")
}

#[test]
fn every_enabled_server_is_checked_whatever_becomes_of_the_others() {
    let folder = tempfile::tempdir().unwrap();
    let text = json!({"mcpServers": {
        "whole line": {"command": "python main.py", "args": ["--quiet"]},
        "noisy": {"command": fixture(), "args": ["--fault", "stdout-banner"]},
        "off": {"command": "no-such-program", "disabled": true},
        "quiet": {"command": fixture()},
    }})
    .to_string();
    let (report, stderr) = check(
        folder.path(),
        "claude_desktop_config.json",
        &text,
        &["--reproducers", folder.path().to_str().unwrap()],
    );
    assert!(folder.path().join("noisy").is_dir());
    assert_eq!(report["verdict"], "untested");
    assert_eq!(report["servers"].as_array().unwrap().len(), 3);
    assert!(stderr.contains("off is disabled"));
    assert!(reason(&report, 0).contains(r#""command": "python", "args": ["main.py", "--quiet"]"#));
    let found = findings(&report);
    assert!(found[0].starts_with("error stdout-not-protocol: noisy: "), "{found:?}");
    assert!(found.contains(&"advice tool-name-collision: tool get_note".into()), "{found:?}");

    let (report, _) = check(folder.path(), "mcp.json", &text, &["--server", "quiet"]);
    assert_eq!(report["verdict"], "pass");
    assert!(!findings(&report).join(" ").contains("collision"));
    let (_, stderr) = check(folder.path(), "mcp.json", &text, &["--server", "loud"]);
    assert!(stderr.contains("it has whole line, noisy, off, quiet"), "{stderr}");
}

#[test]
fn comments_are_a_fault_except_in_vs_code() {
    let folder = tempfile::tempdir().unwrap();
    let text = |key| {
        format!(
            "\u{feff}{{\r\n  // ours\r\n  \"{key}\": {{\"a\": {},}}}}",
            json!({"command": fixture()})
        )
    };
    let (report, _) = check(folder.path(), ".mcp.json", text("mcpServers"), &[]);
    assert_eq!(report["servers"][0]["name"], "notes");
    assert_eq!(report["findings"][0]["rule"], "host-file-not-json");
    assert!(report["findings"][0]["message"].as_str().unwrap().contains("line 2, column 3"));

    let (report, _) = check(folder.path(), ".vscode/mcp.json", text("servers"), &[]);
    assert_eq!(report["servers"][0]["name"], "notes");
    assert!(!findings(&report).join(" ").contains("host-file"));
}

#[test]
fn a_file_or_entry_that_cannot_be_used_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let entry = |entry: Value| json!({"mcpServers": {"a": entry}}).to_string();
    for (text, expected) in [
        (format!("{{\"env\": \"{SECRET}\"\n \"b\": 1}}"), "line 1, column"),
        (r#"{"a": "C:\Users"}"#.into(), "backslash"),
        (String::new(), "lists no server"),
        ("[".repeat(200_000), "not JSON"),
        (json!({"projects": {"/elsewhere": {"mcpServers": {"a": {}}}}}).to_string(), "/elsewhere"),
        (entry(json!({"command": "x", "enabled": false})), "every server"),
        (entry(json!({"command": "npx server --api-key s3cret-in-line"})), r#""--api-key", "${"#),
        (entry(json!("python main.py")), "neither"),
        (entry(json!({"command": "x", "args": "main.py"})), "list of strings"),
        (entry(json!({"command": "x", "env": ["A=1"]})), "\"env\" must be"),
        (entry(json!({"command": "x", "envFile": "absent.env"})), "absent.env"),
        (entry(json!({"command": "x", "env": {"A": "${NOT_SET_HERE}"}})), "NOT_SET_HERE"),
        (entry(json!({"command": "x", "args": ["${input:key}"]})), "--input key=VALUE"),
        (entry(json!({"command": "/no such/folder/server"})), "does not exist"),
        (entry(json!({"url": "ws://server.invalid"})), "not ws"),
    ] {
        let (report, _) = check(folder.path(), "hosts.json", text, &[]);
        assert_eq!(report["verdict"], "untested");
        assert!(reason(&report, 0).contains(expected), "{expected}: {}", reason(&report, 0));
    }
}

#[cfg(unix)]
#[test]
fn each_host_has_its_own_variables_environment_and_directory() {
    let folder = tempfile::tempdir().unwrap();
    let project = folder.path().canonicalize().unwrap();
    let (seen, project) = (project.join("seen"), project.to_str().unwrap());
    fs::write(folder.path().join(".env"), "# note\r\nexport A=\"file\"\r\nB=file # too\r\n")
        .unwrap();
    // The command tells what it was given, and fails with the secret.
    let script = r#"echo "$1|$OURS|$A|$B|$(pwd -P)" > "$0"; echo "$KEY" >&2; exit 1"#;
    let entry = |argument: &str, env: Value| json!({"command": "sh", "args": ["-c", script, seen, argument], "env": env});
    let common = |entry: Value| json!({"mcpServers": {"a": entry}});
    let mut with_file = entry("~/${input:x}${input:y}", json!({"B": 2, "OURS": null}));
    with_file["envFile"] = "${workspaceFolder}/.env".into();
    let private = json!({
        "mcpServers": {"a": {"command": "no-such-program"}, "b": entry("off", json!({}))},
        "projects": {project: {"mcpServers": {"a": entry("own", json!({}))}, "disabledMcpServers": ["b"]}},
    });
    for (name, file, options, expected) in [
        (
            "claude_desktop_config.json",
            common(entry("${OURS}", json!({"KEY": SECRET}))),
            &["--env", "A=1"][..],
            "${OURS}||1||/".to_owned(),
        ),
        (
            ".mcp.json",
            common(entry("${OURS}${UNSET:-default}", json!({"KEY": "${OUR_TOKEN}"}))),
            &[],
            format!("oursdefault|ours|||{project}"),
        ),
        (".claude.json", private, &["--cwd", project], format!("own|ours|||{project}")),
        (
            ".cursor/mcp.json",
            common(entry(
                "${userHome}${/}${env:OURS}${env:UNSET}",
                json!({"A": "${workspaceFolder}"}),
            )),
            &[],
            format!("/home/me/ours|ours|{project}||{project}"),
        ),
        (
            ".vscode/settings.json",
            json!({"mcp": {"inputs": [{"id": "y", "default": "2"}], "servers": {"a": with_file}}}),
            &["--input", "x=1"],
            format!("/home/me/12||file|2|{project}"),
        ),
    ] {
        check(folder.path(), name, file.to_string(), options);
        assert_eq!(fs::read_to_string(&seen).unwrap().trim_end(), expected, "{name}");
    }
}
