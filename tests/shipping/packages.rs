//! The wheel and the npm packages, made from the binary under test and installed with no network.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::support::{PRODUCT, fixture, sdks};
use crate::{SHORT, source};

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs MCP_CONFORM_SDKS and npm"]
fn each_package_runs_the_check() {
    let sdks = sdks();
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    let mut build = Command::new(source("packaging/build"));
    build.args(["--binary", PRODUCT, "--compression=0", "--out"]).arg(here.join("dist"));
    let built: Vec<_> = succeed(&mut build).lines().map(String::from).collect();
    let [wheel, launcher, carrier, archive] = &built[..] else { panic!("{built:?}") };

    let listed = succeed(Command::new("tar").arg("-tf").arg(archive));
    for file in ["mcp-conform", "mcp-conform.1", "_mcp-conform", "LICENSE-DEPENDENCIES"] {
        assert!(listed.contains(&format!("/{file}\n")), "{listed}");
    }

    behaves_as_the_program(here, || {
        let mut uvx = Command::new(sdks.join("uv/bin/uvx"));
        uvx.args(["--offline", "--cache-dir", "uv-cache"]).arg(wheel);
        uvx
    });

    let npm = |words: &[&str]| {
        let options = ["--offline", "--no-audit", "--cache=npm-cache", "--prefix=."];
        succeed(Command::new("npm").args(words).args(options).current_dir(here));
    };
    let installed = || Command::new(here.join("node_modules/.bin/mcp-conform"));
    npm(&["install", launcher]);
    let alone = installed().output().unwrap();
    assert_eq!(alone.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&alone.stderr).contains("is not installed"));
    npm(&["install", carrier]);
    npm(&["ci", "--dry-run"]);
    behaves_as_the_program(here, installed);
}

fn behaves_as_the_program(here: &Path, program: impl Fn() -> Command) {
    let check = |script: &str| {
        let mut command = program();
        command.args(SHORT).args([
            "--sandbox=off",
            "--report",
            "r.json",
            "--",
            "sh",
            "-c",
            script,
            fixture(),
        ]);
        command.current_dir(here).env_remove("GITHUB_ACTIONS").stdout(Stdio::null());
        command
    };
    for (script, code) in [
        ("exec $0 --plain", 0),
        ("echo banner; exec $0 --plain", 1),
        ("command -v python3 > python; exit 9", 2),
    ] {
        assert_eq!(check(script).status().unwrap().code(), Some(code), "{:?}", check(script));
    }
    let own = succeed(Command::new("sh").args(["-c", "command -v python3"]));
    assert_eq!(fs::read_to_string(here.join("python")).unwrap(), own, "the server's Python");

    // A terminal signals the whole group; a CI runner only the process that it started.
    for is_terminal in [true, false] {
        let note = here.join("server");
        fs::write(&note, "").unwrap();
        let mut run = check("echo $$ >> server; exec sleep 600").process_group(0).spawn().unwrap();
        let started = Instant::now();
        while fs::read(&note).unwrap().is_empty() {
            assert!(started.elapsed() < Duration::from_secs(180), "the server never started");
            std::thread::sleep(Duration::from_millis(10));
        }
        fs::remove_file(here.join("r.json")).unwrap();
        let pid = Pid::from_raw(run.id().cast_signed());
        if is_terminal { killpg(pid, Signal::SIGINT) } else { kill(pid, Signal::SIGTERM) }.unwrap();
        assert_eq!(run.wait().unwrap().code(), Some(130));
        let report: serde_json::Value =
            serde_json::from_slice(&fs::read(here.join("r.json")).unwrap()).unwrap();
        assert_eq!(report["run"]["interrupted"], true);
        for server in fs::read_to_string(note).unwrap().lines() {
            assert!(kill(Pid::from_raw(server.parse().unwrap()), None).is_err(), "{server} lives");
        }
    }
}

#[test]
#[ignore = "needs python3"]
fn a_pre_release_is_spelled_as_pypi_wants_it() {
    let code = "import runpy, sys\n\
                spell = runpy.run_path(sys.argv[1])['python_version']\n\
                print(*map(spell, sys.argv[2:]))";
    let mut python = std::process::Command::new("python3");
    python.args(["-c", code, concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/build")]);
    let printed =
        python.args(["1.2.0", "1.2.0-rc.1", "1.2.0-alpha", "1.2.0-dev.3"]).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&printed.stdout).trim(),
        "1.2.0 1.2.0rc1 1.2.0a0 1.2.0.dev3"
    );
}
