//! Options, mcp-conform.toml, `init`, and what happens to reports.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{findings, fixture, product};

struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

fn run(folder: &Path, args: &[&str]) -> Ran {
    let output = product().current_dir(folder).args(args).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|o| String::from_utf8(o).unwrap());
    Ran { code: output.status.code().unwrap(), stdout, stderr }
}

fn stored(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// A file for the fixture server with one error, `stdout-not-protocol`.
fn noisy_config(rest: &str) -> String {
    let command = json!([fixture(), "--fault", "stdout-banner"]);
    format!("cmd = {command}\nrevision = 2025-11-25\n{rest}")
}

#[test]
fn help_leads_with_examples_and_names_every_option() {
    let here = Path::new(".");
    let (short, long) = (run(here, &["--help"]).stdout, run(here, &["help"]).stdout);
    assert_eq!(short.lines().nth(2), Some("Examples:"));
    assert!(short.lines().count() <= 40, "{short}");
    let manual = run(here, &["man"]).stdout.replace(r"\-", "-");
    let completions = run(here, &["completions", "bash"]).stdout;
    let reference = include_str!("../../docs/configuration.md");
    let options = long.lines().filter_map(|line| line.trim().strip_prefix("--")?.split(' ').next());
    let options: Vec<_> = options.collect();
    assert!(options.contains(&"max-list-items"));
    for option in options {
        for text in [&short, &manual, &completions] {
            assert!(text.contains(&format!("--{option}")), "{option}");
        }
        assert!(option == "config" || reference.contains(&format!("`{option}`")), "{option}");
    }
}

#[test]
fn wrong_usage_is_explained_and_repeats_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("empty.yaml"), "").unwrap();
    let url = ["--url", "http://server.invalid/mcp"];
    for (args, expected) in [
        (vec![], "no server to test"),
        (vec!["python", "server.py"], "--cmd \"python server.py\""),
        (vec!["--cmd", "x", "hunter2"], "argument 3"),
        (vec!["fuzz", "--header", "A:", "hunter2"], "needs quotes"),
        (vec!["--cmd", "x", "--verbose=hunter2"], "--verbose"),
        (vec!["--cmd", "x", "--token=hunter2"], "'--token'"),
        (vec!["fuz"], "mcp-conform fuzz"),
        (vec!["--cmd", "x", "fuzz"], "goes first"),
        (vec!["--cmd", "python 'a"], "never closed"),
        (vec!["--cmd", " "], "empty"),
        (vec!["--cmd", "http://server.invalid"], "--url"),
        (vec!["--url", "server.invalid:8000"], "http://"),
        (vec!["--cmd", "x", "--env", "hunter2"], "equals sign"),
        (vec!["--cmd", "x", "--header", "A: hunter2"], "add --url"),
        (vec!["--cmd", "x", "--call", "none", "--call", "all"], "--call none"),
        (vec!["--cmd", "x", "--update-baseline"], "--baseline FILE"),
        (vec!["--cmd", "x", "--baseline", "b.json"], "--update-baseline creates it"),
        (vec!["--cmd", "x", "--report", "no/r.json"], "cannot write"),
        (vec!["--cmd", "x", "--config", "absent.toml"], "cannot read absent.toml"),
        (vec!["replay", "absent.yaml", "--cmd", "x"], "cannot read absent.yaml"),
        (vec!["replay", "empty.yaml", "--cmd", "x"], "empty.yaml has no steps"),
        ([&url[..], &["--header", "Bearer hunter2"]].concat(), "colon"),
        ([&url[..], &["--header", "A: hunter2\nB: 1"]].concat(), "line break"),
        ([&url[..], &["--token-env", "hunter2"]].concat(), "not the secret itself"),
        ([&url[..], &["--token-env", "NO_SUCH_TOKEN"]].concat(), "NO_SUCH_TOKEN"),
        ([&url[..], &["--client-id", "ci"]].concat(), "--token-url"),
    ] {
        let ran = run(folder.path(), &args);
        assert_eq!((ran.code, ran.stdout.as_str()), (2, ""), "{args:?}");
        assert!(ran.stderr.contains(expected), "{args:?}: {}", ran.stderr);
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
}

#[test]
fn a_mistake_in_the_file_gets_its_line() {
    let folder = tempfile::tempdir().unwrap();
    for (mistake, expected) in [
        ("fail_on = 'warning'", "the nearest is `fail-on`"),
        ("command = 'x'", "the nearest is `cmd`"),
        ("args = ['server.py']", "go into `cmd`"),
        (r#"cmd = "C:\Users\python.exe""#, "'single quotes'"),
        (r#"cmd = ".venv\Scripts\python.exe""#, "'single quotes'"),
        ("cmd = ''", "empty"),
        ("url = 'localhost:8000'", "http://"),
        ("call = true", "names of tools"),
        ("[server]\ncmd = 'x'", "above the first heading"),
        ("[examples]\nreport = ['r.json']", "above the first heading"),
        ("[rule]\nid = 'x'", "[[rule]]"),
        ("fail-on = 'warn'", "error, warning, advice"),
        ("timeout = 'soon'", "500ms"),
        ("timeout = ['1s']", "not a list"),
        ("verbose = 'yes'", "true or false"),
        ("header = 'hunter2", "string"),
        ("examples.get_note = 'x'", "table of arguments"),
        ("rule = [{ id = 'stdout-not-protocol', severity = 'off' }]", "reason"),
        (
            "rule = [{ id = 'stdout-no-protocol', severity = 'off', reason = 'r' }]",
            "stdout-not-protocol",
        ),
    ] {
        fs::write(folder.path().join("mcp-conform.toml"), format!("# ours\n\n{mistake}\n"))
            .unwrap();
        let ran = run(folder.path(), &[]);
        assert_eq!(ran.code, 2);
        assert!(ran.stderr.contains("mcp-conform.toml, line 3"), "{}", ran.stderr);
        assert!(ran.stderr.contains(expected) && !ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
}

#[test]
fn the_command_line_wins_and_paths_follow_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let project = folder.path().join("project");
    fs::create_dir(&project).unwrap();
    let rest = "seed = 7\nduration = '1s'\nreport = 'out.json'\nfail-on = 'warning'\n\
                [[rule]]\nid = 'stdout-not-protocol'\nseverity = 'warning'\nreason = 'A library.'";
    let text = format!("\u{feff}{}", noisy_config(rest)).replace('\n', "\r\n");
    fs::write(project.join("mcp-conform.toml"), text).unwrap();

    assert_eq!(run(&project, &[]).code, 1);
    assert_eq!(stored(&project.join("out.json"))["run"]["seed"], 7);

    let args = ["--config", "project/mcp-conform.toml", "--fail-on", "error", "--seed", "8"];
    assert_eq!(run(folder.path(), &args).code, 0);
    let report = stored(&project.join("out.json"));
    assert_eq!(report["run"]["seed"], 8);
    assert_eq!(report["findings"][0]["waiver"]["reason"], "A library.");

    assert_eq!(run(&project, &["--fail-on", "error", "--", fixture()]).code, 0);
    assert!(!findings(&stored(&project.join("out.json"))).join(" ").contains("stdout"));
}

#[test]
fn permissions_do_not_follow_to_another_server() {
    let folder = tempfile::tempdir().unwrap();
    let journal = folder.path().join("calls");
    let entry = json!({"command": fixture(), "args": ["--journal", journal]});
    fs::write(folder.path().join("host.json"), json!({"mcpServers": {"real": entry}}).to_string())
        .unwrap();
    fs::write(folder.path().join("mcp-conform.toml"), noisy_config("call = 'all'")).unwrap();
    let ran =
        run(folder.path(), &["--host-config", "host.json", "--format", "json", "--sandbox=off"]);
    assert!(ran.stderr.contains("does not use its call"), "{}", ran.stderr);
    assert!(ran.stdout.contains("not-allowed"));
    assert!(!fs::read_to_string(journal).unwrap_or_default().contains("delete_note"));
}

#[test]
fn a_baseline_is_written_and_then_excuses_its_findings() {
    let folder = tempfile::tempdir().unwrap();
    let (here, baseline) = (folder.path(), folder.path().join("known.json"));
    fs::write(here.join("mcp-conform.toml"), noisy_config("baseline = 'known.json'")).unwrap();
    assert_eq!(run(here, &["--update-baseline"]).code, 0);
    let known = stored(&baseline);
    assert_eq!(known["findings"][0]["rule"], "stdout-not-protocol");
    assert_eq!(run(here, &[]).code, 0);

    assert_eq!(run(here, &["--update-baseline", "--cmd", "no-such-program"]).code, 2);
    assert_eq!(stored(&baseline), known);
}

#[test]
fn a_server_that_does_not_start_still_gets_a_report() {
    let folder = tempfile::tempdir().unwrap();
    let args = ["--report", "r.json", "--", "no-such-program", "--api-key", "k3y-0f-the-user"];
    assert_eq!(run(folder.path(), &args).code, 2);
    let report = stored(&folder.path().join("r.json"));
    assert_eq!(report["verdict"], "untested");
    assert!(report["servers"][0]["untested"]["cause"].as_str().unwrap().contains("PATH"));
    assert!(!report.to_string().contains("k3y-0f"));
}

#[cfg(target_os = "linux")]
#[test]
fn one_failed_output_loses_no_other() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mcp-conform.toml"), noisy_config("report = 'r.json'")).unwrap();
    let closed = std::io::pipe().unwrap().1;
    let full = fs::File::create("/dev/full").unwrap();
    for (stdout, code) in [(std::process::Stdio::from(closed), 1), (full.into(), 2)] {
        let mut command = std::process::Command::new(crate::support::PRODUCT);
        let output = command.current_dir(folder.path()).stdout(stdout).output().unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert_eq!(stored(&folder.path().join("r.json"))["verdict"], "fail");
        fs::remove_file(folder.path().join("r.json")).unwrap();
    }
}

#[test]
fn init_writes_a_file_with_which_a_bare_command_checks() {
    let folder = tempfile::tempdir().unwrap();
    let (here, file) = (folder.path(), folder.path().join("mcp-conform.toml"));
    let failed = run(here, &["init", "--cmd", "no-such-program"]);
    assert!(failed.code == 2 && failed.stdout.starts_with("error: the program `no-such"));
    assert!(!file.exists());

    let options = ["init", "--call", "save_note", "--env", "KEY=s3cret-value", "--seed", "5"];
    let args = [&options[..], &["--", fixture(), "--journal", "calls"]].concat();
    let ran = run(here, &args);
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert!(ran.stdout.contains("delete_note"));
    assert!(!fs::read_to_string(here.join("calls")).unwrap_or_default().contains("_note"));
    assert!(!fs::read_to_string(&file).unwrap().contains("s3cret"));
    assert!(run(here, &args).stderr.contains("--force"));

    assert_eq!(run(here, &["--report", "r.json", "--sandbox=off"]).code, 0);
    let report = stored(&here.join("r.json"));
    assert_eq!(report["run"]["seed"], 5);
    let tools = report["servers"][0]["tools"].as_array().unwrap();
    let status = |name: &str| &tools.iter().find(|tool| tool["name"] == name).unwrap()["status"];
    assert_ne!(status("save_note"), "not-allowed");
    assert_eq!(status("delete_note"), "not-allowed");
}

#[test]
fn the_manual_s_example_is_a_valid_file() {
    let manual = include_str!("../../docs/configuration.md");
    let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mcp-conform.toml"), example).unwrap();
    let ran = run(folder.path(), &["--cmd", "no-such-program"]);
    assert!(folder.path().join("conform.html").exists(), "{}", ran.stderr);
}

#[cfg(unix)]
#[test]
fn a_number_in_the_file_reaches_the_server_as_it_was_written() {
    let folder = tempfile::tempdir().unwrap();
    let text = "cmd = ['sh', '-c', 'echo $0 $MODE > seen', 3.10]\nseed = 1_000\nenv.MODE = 0o755";
    std::fs::write(folder.path().join("mcp-conform.toml"), text).unwrap();
    product().current_dir(&folder).assert().code(2);
    assert_eq!(std::fs::read_to_string(folder.path().join("seen")).unwrap(), "3.10 0o755\n");
}
