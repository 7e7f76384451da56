//! `report`, `diff` and `explain`, which need no server.

use std::fs;
use std::time::Duration;

use assert_cmd::Command;
use serde_json::{Value, json};
use tempfile::TempDir;

const STORED: &str = include_str!("../data/report-format-1.json");

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

/// A scratch folder that holds `stored.json`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("stored.json", STORED);
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn write_changed(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut report = serde_json::from_str(STORED).unwrap();
        change(&mut report);
        self.write(name, &report.to_string());
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn run(&self, line: &str) -> Ran {
        self.run_with(&[], line)
    }

    fn run_with(&self, variables: &[(&str, &str)], line: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_mcp-conform"));
        command.current_dir(self.0.path()).args(line.split(' ')).timeout(Duration::from_secs(120));
        command.env_remove("GITHUB_ACTIONS").env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
        let output = command.envs(variables.iter().copied()).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), stdout, stderr }
    }
}

#[test]
fn the_extension_chooses_the_format_and_the_verdict_the_exit_code() {
    let folder = Folder::new();
    let starts = [
        ("a.json", "{\n  \"format\": 1"),
        ("a.sarif.json", "{\n  \"$schema\""),
        ("a.xml", "<?xml"),
        ("a.md", "## "),
        ("a.HTML", "<!doctype html>"),
        ("a.txt", "error["),
    ];
    let options = starts.map(|(name, _)| format!("--report {name}")).join(" ");
    let ran = folder.run(&format!("report stored.json {options}"));
    assert_eq!((ran.code, ran.stdout), (1, folder.read("a.txt")));
    starts.iter().for_each(|(name, start)| assert!(folder.read(name).starts_with(start), "{name}"));
    assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), starts.len() + 1);
    assert_eq!(folder.run("report stored.json --baseline stored.json").code, 0);
}

#[test]
fn colour_changes_nothing_but_colour() {
    let folder = Folder::new();
    let coloured = folder.run_with(&[("CLICOLOR_FORCE", "1")], "report stored.json").stdout;
    let stripped = anstream::adapter::strip_str(&coloured).to_string();
    assert_ne!(coloured, stripped);
    let plain = folder.run("report stored.json").stdout;
    assert!(stripped.lines().map(str::trim_end).eq(plain.lines()));
}

#[test]
fn a_bad_path_is_refused_before_anything_is_written() {
    let folder = Folder::new();
    fs::create_dir(folder.0.path().join("folder.json")).unwrap();
    for (path, cause) in [
        ("absent/a.json", "there is no folder"),
        ("folder.json", "it is a folder"),
        ("a.pdf", "end it in one of"),
    ] {
        let ran = folder.run(&format!("report stored.json --report good.md --report {path}"));
        assert!(
            ran.code == 2 && ran.stderr.contains(cause) && ran.stderr.contains(path),
            "{}",
            ran.stderr
        );
        assert!(ran.stdout.is_empty() && !folder.0.path().join("good.md").exists());
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_under_one_output_loses_no_other() {
    let folder = Folder::new();
    folder.write("real.md", "");
    std::os::unix::fs::symlink("/dev/full", folder.0.path().join("full.json")).unwrap();
    std::os::unix::fs::symlink("real.md", folder.0.path().join("link.md")).unwrap();
    let ran = folder.run("report stored.json --report full.json --report link.md");
    assert!(ran.code == 2 && ran.stderr.contains("cannot write full.json"), "{}", ran.stderr);
    assert!(ran.stdout.contains("\nfail: ") && folder.read("real.md").contains("**fail**"));
}

#[test]
fn a_closed_stdout_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_mcp-conform"));
    let output = command.arg("explain").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn on_github_actions_stdout_keeps_its_format() {
    let folder = Folder::new();
    folder.write("summary", "earlier\n");
    folder.write("server.py", "# See count_notes.\n\ndef count_notes(): ...\n");
    let variables = [("GITHUB_ACTIONS", "true"), ("GITHUB_STEP_SUMMARY", "summary")];
    let ran = folder.run_with(&variables, "report stored.json --format json");
    assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap()["verdict"], "fail");
    assert!(ran.stderr.starts_with("::error file=server.py,line=3,title=output-schema-mismatch::"));
    let levels: Vec<_> = ran.stderr.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(levels, ["::error", "::error", "::warning", "::notice"]);
    assert!(folder.read("summary").starts_with("earlier\n## "));

    let asked = folder.run_with(&variables, "report stored.json --format github");
    assert!(asked.stdout.starts_with(&ran.stderr) && asked.stderr.is_empty());
}

#[test]
fn an_interrupted_run_is_no_pass_in_any_format() {
    let folder = Folder::new();
    let write = |name: &str, command: &str, interrupted: bool, shard: Value| {
        folder.write_changed(name, |report| {
            (report["verdict"], report["findings"]) = ("pass".into(), json!([]));
            let run = &mut report["run"];
            (run["command"], run["interrupted"], run["shard"]) =
                (command.into(), interrupted.into(), shard);
        });
    };
    write("whole.json", "check", false, Value::Null);
    write("cut.json", "check", true, Value::Null);
    write("fuzz.json", "fuzz", true, Value::Null);
    write("1.json", "check", false, json!({ "index": 1, "count": 2 }));
    write("2.json", "check", true, json!({ "index": 2, "count": 2 }));
    assert_eq!(folder.run("report whole.json").code, 0);
    for (format, sign) in [
        ("text", "\nuntested: "),
        ("json", r#""verdict": "untested""#),
        ("junit", r#"<error message="the run was interrupted">"#),
        ("sarif", r#""executionSuccessful": false"#),
        ("markdown", "**untested**"),
        ("html", "<title>untested: "),
        ("github", "::error "),
    ] {
        for files in ["cut.json", "fuzz.json", "1.json 2.json"] {
            let ran = folder.run(&format!("report {files} --format {format}"));
            assert!(ran.code == 2 && ran.stdout.contains(sign), "{files}: {}", ran.stdout);
        }
    }
    for line in ["diff whole.json cut.json", "diff cut.json whole.json"] {
        let ran = folder.run(line);
        assert!(ran.code == 2 && ran.stderr.contains("cut.json is untested"), "{}", ran.stderr);
    }
    assert_eq!(folder.run("report cut.json --baseline new.json --update-baseline").code, 2);
    assert!(!folder.0.path().join("new.json").exists());
}

#[test]
fn a_file_that_cannot_be_used_is_named() {
    let folder = Folder::new();
    folder.write("cut.json", &STORED[..100]);
    for line in
        ["report cut.json", "diff stored.json cut.json", "report stored.json --baseline cut.json"]
    {
        let ran = folder.run(line);
        assert!(
            ran.code == 2 && ran.stderr.starts_with("error: cut.json is damaged"),
            "{}",
            ran.stderr
        );
    }
}

#[test]
fn diff_fails_on_a_regression_only() {
    let folder = Folder::new();
    let same = folder.run("diff stored.json stored.json");
    assert!(same.code == 0 && same.stdout.ends_with("\nno difference\n"));

    folder.write_changed("milder.json", |report| {
        drop(report["findings"].as_array_mut().unwrap().remove(3))
    });
    assert_eq!(folder.run("diff milder.json stored.json").code, 0);
    let strict = folder.run("diff milder.json stored.json --fail-on warning --format json");
    let found: Value = serde_json::from_str(&strict.stdout).unwrap();
    assert_eq!((strict.code, &found["new"][0]["rule"]), (1, &json!("wrong-error-code")));

    folder.write_changed("new.json", |report| {
        report["findings"][1]["subject"] = "tool count_notes".into();
        report["findings"].as_array_mut().unwrap().remove(2);
        let server = &mut report["servers"][0];
        server["version"] = "1.3.0".into();
        server["tools"][0]["definition"]["inputSchema"]["required"] = json!(["folder"]);
        server["tools"][2]["status"] = "not-allowed".into();
        server["behaviour"]["unknown method"]["2026-07-28"] = "error -32601".into();
    });
    let ran = folder.run("diff stored.json new.json");
    assert_eq!(ran.code, 1);
    insta::assert_snapshot!(ran.stdout);

    folder.write_changed("dead.json", |report| {
        report["servers"][0]["untested"] = json!({ "cause": "it exited" })
    });
    assert_eq!(folder.run("diff stored.json dead.json").code, 1);
    assert_eq!(folder.run("diff dead.json dead.json").code, 2);
}

#[test]
fn explain_finds_a_rule_by_its_name_or_a_requirement_and_forgives_a_typo() {
    let folder = Folder::new();
    let rule = folder.run("explain stdout-not-protocol").stdout;
    assert!(rule.starts_with("error[stdout-not-protocol]: ") && rule.contains("https://"));
    assert_eq!(folder.run("explain stdio.stdout-only-messages").stdout, rule);
    assert_eq!(folder.run("explain error[stdout-not-protocol]:").stdout, rule);
    for typo in ["stdout-not-protocl", "stdout-not"] {
        let ran = folder.run(&format!("explain {typo}"));
        assert!(
            ran.code == 2 && ran.stderr.contains("did you mean `stdout-not-protocol`"),
            "{}",
            ran.stderr
        );
    }

    let all: Value = serde_json::from_str(&folder.run("explain --format json").stdout).unwrap();
    let list = folder.run("explain").stdout;
    assert!(
        all["rules"]
            .as_array()
            .unwrap()
            .iter()
            .all(|rule| list.contains(rule["id"].as_str().unwrap()))
    );
    let untestable = all["not_testable"][0]["id"].as_str().unwrap();
    assert!(
        folder.run(&format!("explain {untestable}")).stdout.contains("Not testable from outside")
    );
}
