//! Starting real processes: what a failed start is called, and that no descendant is left.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use mcp_conform::server::process::Process;
use mcp_conform::server::{Launch, diagnose};
use mcp_conform_suite::report::CannotTest;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

/// A folder with these files, of which those whose names end in `*` may be run.
fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name.trim_end_matches('*'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Were the file open here, another test's child could inherit it and keep it busy.
        let write = ["-c", r#"printf %s "$1" > "$2""#, "sh", content, path.to_str().unwrap()];
        assert!(std::process::Command::new("sh").args(write).status().unwrap().success());
        let mode = if name.ends_with('*') { 0o755 } else { 0o644 };
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
    folder
}

fn launch(command: &str, folder: &Path) -> Launch {
    Launch { cwd: Some(folder.into()), ..Launch::parse(command).unwrap() }
}

async fn reason(launch: &Launch) -> CannotTest {
    let (mut process, mut pipes) = match Process::spawn(launch) {
        Ok(started) => started,
        Err(reason) => return reason,
    };
    let mut stderr = Vec::new();
    pipes.stderr.read_to_end(&mut stderr).await.unwrap();
    diagnose::failed_start(launch, Some(process.wait().await), b"", &stderr)
}

#[track_caller]
fn assert_says(reason: &CannotTest, expected: &[&str]) {
    let text = format!("{} {}", reason.cause, reason.fix.as_deref().unwrap_or_default());
    assert!(expected.iter().all(|part| text.contains(part)), "{expected:?} not in: {text}");
    assert!(!text.contains("os error"), "{text}");
}

#[tokio::test]
async fn each_fault_of_a_command_is_named() {
    let folder = folder(&[
        ("plain.py", "#!/bin/sh\n"),
        ("bare*", "echo hello\n"),
        ("moved*", "#!/no/such/python\n"),
        ("lost*", "#!/usr/bin/env no-such-interpreter\n"),
        ("crlf*", "#!/bin/sh\r\nexit 0\r\n"),
        ("crlf-env*", "#!/usr/bin/env sh\r\nexit 0\r\n"),
        ("wrapper*", "#!/bin/sh\nno-such-runner x\n"),
        ("store*", "#!/bin/sh\necho 'Python was not found; run without arguments' >&2; exit 49"),
        ("src/x", ""),
    ]);
    let directory = folder.path().to_str().unwrap();
    for (command, expected) in [
        ("no-such-npx -y server", &["`no-such-npx`", "PATH", "Desktop hosts"][..]),
        ("./absent", &["./absent", directory, "--cwd"]),
        ("sh lib/absent.sh", &["lib/absent.sh", directory]),
        ("./plain.py", &["run permission", "chmod +x"]),
        ("plain.py", &["`python plain.py`"]),
        ("./src", &["is a directory"]),
        ("./bare", &["does not start with a #! line"]),
        ("./moved", &["#! line", "/no/such/python"]),
        ("./lost", &["#! line", "no-such-interpreter", "PATH"]),
        ("./crlf", &["CRLF"]),
        ("./crlf-env", &["CRLF"]),
        ("./wrapper", &["`no-such-runner`", "PATH"]),
        ("'sh server.sh'", &["name of one program"]),
        ("cd src && sh x", &["without a shell", "--cwd"]),
        ("KEY=hunter2 sh x", &["`KEY=…`", "--env KEY=VALUE"]),
        ("sh -c false 2>log", &["`2>log`", "without a shell"]),
        ("~/bin/server", &["`~/bin/server`", "in full"]),
        (r"'%APPDATA%\server'", &["`%APPDATA%", "in full"]),
        ("sh\u{a0}server.sh", &["U+00A0", "plain spaces"]),
        ("./store", &["Microsoft Store", "`py`"]),
        ("sh -c 'kill -KILL $$'", &["SIGKILL"]),
        ("sh -c 'exit 0'", &["status 0", "runs until its input ends"]),
    ] {
        assert_says(&reason(&launch(command, folder.path())).await, expected);
    }
    let nowhere = launch("sh", &folder.path().join("nowhere"));
    assert_says(&reason(&nowhere).await, &["working directory", "nowhere"]);
}

#[tokio::test]
async fn each_complaint_of_a_runtime_is_explained() {
    let complain = "#!/bin/sh\nprintf '%s\\n' \"$COMPLAINT\" >&2; exit 1\n";
    let folder = folder(&[
        ("one/bin/python*", complain),
        ("one/lib/python3.12/site-packages/mcp-1.30.0.dist-info/METADATA", ""),
        ("two/bin/python*", complain),
        ("two/lib/python3.12/site-packages/mcp-2.4.1.dist-info/METADATA", ""),
        ("node*", complain),
        ("uv*", complain),
        ("node_modules/@modelcontextprotocol/server/package.json", r#"{"version": "2.1.0"}"#),
    ]);
    let (one, two) = ("one/bin/python", "two/bin/python");
    for (program, complaint, expected) in [
        (one, "ModuleNotFoundError: No module named 'httpx'", &["`httpx`", one][..]),
        ("./uv", "No module named 'httpx'", &["the environment that uv runs", "uv add httpx"]),
        (two, "No module named 'mcp.server.fastmcp'", &["mcp 2.4.1", "mcp<2", "MCPServer"]),
        (one, "cannot import name 'MCPServer' from 'mcp.server'", &["mcp 1.30.0", "mcp>=2"]),
        (one, "No module named 'mcp.server'; 'mcp' is not a package", &["mcp.py"]),
        (one, "KeyError: 'NOTES_API_KEY'", &["NOTES_API_KEY", "--env"]),
        (one, "bind on address ('127.0.0.1', 8000): address already in use", &["port 8000"]),
        (one, "KeyError: 'title'", &["exited with status 1 before it answered"]),
        ("./node", "Cannot find package 'zod' imported from x", &["`zod`", "npm install"]),
        ("./node", "Cannot find module '@modelcontextprotocol/sdk/x.js'", &["server 2.1.0"]),
        ("./node", "listen EADDRINUSE: address already in use :::3000", &["port 3000", "--url"]),
    ] {
        let mut launch = launch(program, folder.path());
        launch.env.insert("COMPLAINT".into(), complaint.into());
        let reason = reason(&launch).await;
        assert_says(&reason, expected);
        assert_eq!(reason.evidence[0].text, complaint);
    }
}

#[test]
fn an_http_server_is_known_by_what_it_prints() {
    for (output, url) in [
        ("INFO:  Uvicorn running on \x1b[1mhttp://0.0.0.0:8000\x1b[0m (Press CTRL+C)", ":8000/mcp"),
        ("服务 listening on port 3000", ":3000/mcp"),
        ("Server running at http://localhost:4000/api/mcp", ":4000/api/mcp"),
        ("2027/01/02 10:11:12 listening on :8080", ":8080/mcp"),
    ] {
        assert_says(&diagnose::serves_http(output.as_bytes()).unwrap(), &["--url", url]);
    }
    for output in [
        "Connecting to the database at localhost:5432",
        "Dashboard available at http://127.0.0.1:24282",
        "Debugger listening on ws://127.0.0.1:9229/0f2c",
        "Helper listening on port 9000\nServer running on stdio",
        "Started at 10:11:12",
    ] {
        assert_eq!(diagnose::serves_http(output.as_bytes()), None, "{output}");
    }
    assert_says(&diagnose::listens_on(3999, b"loading").unwrap(), &["--url", ":3999/mcp"]);
    assert_eq!(diagnose::listens_on(24282, b"Dashboard started"), None);
}

/// Every process of the tree holds stdout, so it closes only when the last has ended.
#[tokio::test]
async fn dropping_a_process_ends_its_descendants() {
    let mut scripts = vec!["sleep 600 & echo; wait", "trap '' TERM; sleep 600 & echo"];
    if cfg!(target_os = "linux") {
        scripts.push("setsid sh -c 'echo; sleep 600' &");
        scripts.push("setsid env -i /bin/sh -c 'echo; sleep 600' &");
    }
    for script in scripts {
        let launch = Launch::from_words(vec!["sh".into(), "-c".into(), script.into()]).unwrap();
        let (process, mut pipes) = Process::spawn(&launch).unwrap();
        pipes.stdout.read_u8().await.unwrap();
        drop(process);
        let mut rest = Vec::new();
        let end = pipes.stdout.read_to_end(&mut rest);
        assert!(
            tokio::time::timeout(std::time::Duration::from_secs(120), end).await.is_ok(),
            "{script}"
        );
    }
}

#[tokio::test]
async fn a_child_that_outlives_the_server_is_a_survivor() {
    for (command, survives) in [("sh -c 'sleep 600 &'", true), ("sh -c true", false)] {
        let (mut process, _pipes) = Process::spawn(&Launch::parse(command).unwrap()).unwrap();
        assert!(process.wait().await.success());
        assert_eq!(process.has_survivors(), survives, "{command}");
    }
}
