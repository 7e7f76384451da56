//! `matrix` and `bisect`, on packages and servers that need no network.
#![cfg(unix)]

mod own_sources;
mod registries;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use registries::write;
use serde_json::{Value, json};
use support::{fixture, product};
use tempfile::TempDir;

const RULE: &str = "cache-hints-invalid";

/// A user's project, with a cache of its own.
struct Desk {
    folder: TempDir,
    env: Vec<(&'static str, String)>,
}

struct Ran {
    code: i32,
    text: String,
    stderr: String,
    json: Value,
}

impl Desk {
    fn with(files: &[(&str, &str)]) -> Self {
        let desk = Self { folder: TempDir::new().unwrap(), env: Vec::new() };
        files.iter().for_each(|(name, text)| write(&desk.path("project").join(name), text));
        desk
    }

    /// Version 3 and 5 do not start; from 4 on there is a fault.
    fn with_launcher() -> Self {
        let launcher = "version=$1; shift; case $version in\n\
            3|5) echo 'no such module' >&2; exit 1;;\n\
            [4-9]) exec \"$@\" --fault ttl-missing;;\n\
            esac; exec \"$@\"";
        Self::with(&[("launch.sh", launcher)])
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn run(&self, line: &str) -> Ran {
        let (mut words, result) = (shell_words::split(line).unwrap(), self.path("result.json"));
        words.splice(1..1, ["--report".into(), result.display().to_string()]);
        if !line.contains("--revision") {
            words.splice(1..1, ["--revision=2026-07-28".into(), "--call=none".into()]);
        }
        _ = fs::remove_file(&result);
        let before = contents(&self.path("project"));
        let mut command = product();
        command.current_dir(self.path("project")).env("MCP_CONFORM_CACHE", self.path("cache"));
        let output = command.envs(self.env.clone()).args(words).output().unwrap();
        assert_eq!(before, contents(&self.path("project")), "the project was touched");
        let [text, stderr] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        let json = fs::read(result).map_or(Value::Null, |b| serde_json::from_slice(&b).unwrap());
        Ran { code: output.status.code().unwrap(), text, stderr, json }
    }

    fn launch(&self, line: &str) -> Ran {
        self.run(&format!("{line} -- sh launch.sh {{version}} {}", fixture()))
    }
}

impl Ran {
    #[track_caller]
    fn ends(self, code: i32, words: &str) -> Self {
        let all = format!("{}{}", self.text, self.stderr);
        assert!(self.code == code && all.contains(words), "exit {}:\n{all}", self.code);
        self
    }

    /// The cells of the first row with this rule or subject.
    #[track_caller]
    fn row(&self, name: &str) -> &Value {
        let mut rows = self.json["differences"].as_array().unwrap().iter();
        let row = rows
            .find(|row| row["rule"] == name || (row["rule"].is_null() && row["subject"] == name));
        &row.unwrap_or_else(|| panic!("no row {name}:\n{}", self.text))["cells"]
    }
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let each = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    each.flat_map(|path| match fs::read(&path) {
        Ok(bytes) => BTreeMap::from([(path, bytes)]),
        Err(_) => contents(&path),
    })
    .collect()
}

#[test]
fn the_grid_has_what_differs_and_says_why_a_version_is_untested() {
    let desk = Desk::with_launcher();
    let ran = desk.launch("matrix --versions 1,3,4 --report ../grid.md").ends(1, "3 won't start");
    assert_eq!(ran.row(RULE), &json!(["not found", null, "error"]));
    assert_eq!(ran.json["versions"][1]["untested"]["stage"], "start");
    assert!(ran.text.contains("no such module"));
    let markdown = fs::read_to_string(desk.path("grid.md")).unwrap();
    assert!(markdown.contains("| result | pass | won't start | fail |"), "{markdown}");
}

#[test]
fn one_version_twice_shows_no_difference() {
    let ran = Desk::with_launcher().launch("matrix --versions 1,1").ends(0, "no difference");
    assert_eq!(ran.json["differences"], json!([]));
}

#[test]
fn a_matrix_without_a_tested_version_is_no_pass() {
    let ran = Desk::with_launcher().launch("matrix --versions 3,5").ends(2, "no version could");
    assert_eq!(ran.json["verdict"], "untested");
}

#[test]
fn each_version_is_started_and_stopped_for_http() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let command = format!("sh launch.sh {{version}} {} --http {port}", fixture());
    let line = format!("matrix --versions 1,4 --url http://127.0.0.1:{port}/mcp -- {command}");
    let ran = Desk::with_launcher().run(&line).ends(1, "over streamable-http");
    assert_eq!(ran.row(RULE), &json!(["not found", "error"]));
}

#[test]
fn bisect_steps_round_what_cannot_be_tested_and_its_reproducer_works() {
    let desk = Desk::with_launcher();
    let ran = desk.launch("bisect --versions 1,2,4,5,6,7 --good 1 --bad 7").ends(0, "Reproducer");
    assert_eq!((&ran.json["last_good"], &ran.json["first_bad"]), (&json!("2"), &json!("4")));
    let words = shell_words::split(ran.json["reproducer"]["command"].as_str().unwrap()).unwrap();
    let replay = product().current_dir(desk.path("project")).args(&words[1..]).assert().code(1);
    assert!(String::from_utf8_lossy(&replay.get_output().stdout).contains(RULE));

    let line = format!("bisect --versions 2,3,4 --good 2 --bad 4 --rule {RULE}");
    let ran = desk.launch(&line).ends(0, "or one that could not be tested: 3");
    assert_eq!(ran.json["untested_between"], json!(["3"]));
}

#[test]
fn bisect_finds_where_the_server_stopped_starting() {
    let ran = Desk::with_launcher().launch("bisect --versions 1,2,3,5 --good 1 --bad 5");
    assert_eq!(ran.ends(0, "can no longer be tested").json["first_bad"], "3");
}

#[test]
fn bisect_doubts_its_ends() {
    let desk = Desk::with_launcher();
    for (ends, words) in [
        ("--good 1 --bad 2".to_owned(), "no regression from 1 to 2"),
        ("--good 3 --bad 4".to_owned(), "the good end, 3, could not be tested"),
        (format!("--good 4 --bad 6 --rule {RULE}"), "the good end, 4, already has"),
        (format!("--good 1 --bad 2 --rule {RULE}"), "the bad end, 2, does not have"),
    ] {
        let ran = desk.launch(&format!("bisect --versions 1,2,3,4,6 {ends}")).ends(2, words);
        assert_eq!(ran.json["first_bad"], Value::Null);
    }
}

#[test]
fn wrong_usage_is_refused_before_anything_is_installed() {
    let desk = Desk::with_launcher();
    for (line, words) in [
        ("matrix --versions 1,2 -- python s.py", "name the package to vary"),
        ("matrix --sdk mcp --versions 1 -- python s.py", "write pypi:NAME"),
        ("matrix --sdk npm:zod --versions 1.2 -- node s.js", "not a version of npm:zod"),
        ("matrix --sdk pypi:mcp --versions 1 --url http://127.0.0.1:9", "add the --cmd"),
        ("matrix --versions latest:2 -- s{version}", "needs --sdk"),
        ("matrix --versions 1 --report a.html -- s{version}", ".json, .md or .txt"),
        ("bisect --sdk pypi:mcp --good 1.10 --bad 1.9 -- python s.py", "an earlier version"),
        ("bisect --good 1 --bad 2 --rule cache-hint-invalid -- s{version}", RULE),
    ] {
        desk.run(line).ends(2, words);
    }
    assert!(!desk.path("cache/environments").exists());
}

fn python_desk() -> Desk {
    let mut desk = Desk::with(&[
        ("requirements.txt", "Demo_SDK==1.2.0 --hash=sha256:00  # pinned\n-r more.txt\n"),
        ("more.txt", "helper==2.0\n"),
        ("sibling.py", "import helper\nassert helper.VERSION == '1.0'\nopen('data', 'w')\n"),
        ("server.py", "import sibling, demo_sdk\ndemo_sdk.serve()\n"),
    ]);
    registries::wheels(&desk.path("wheels"));
    let wheels = desk.path("wheels").display().to_string();
    desk.env = vec![("PIP_FIND_LINKS", wheels), ("PIP_NO_INDEX", "1".into())];
    desk
}

/// Puts uv on the PATH, with this folder of wheels in place of the public index.
fn give_uv(desk: &mut Desk, wheels: &str) {
    let uv = support::sdks().join("uv/bin");
    desk.env.push(("PATH", format!("{}:{}", uv.display(), std::env::var("PATH").unwrap())));
    let (wheels, cache) = (desk.path(wheels), desk.path("uv"));
    desk.env
        .splice(..0, [("PIP_CONFIG_FILE", "/dev/null".into()), ("PIP_FIND_LINKS", String::new())]);
    desk.env.push(("UV_FIND_LINKS", wheels.display().to_string()));
    desk.env.extend([("UV_OFFLINE", "1".into()), ("UV_CACHE_DIR", cache.display().to_string())]);
}

#[test]
#[ignore = "needs python3"]
fn python_releases_are_bisected_without_pre_releases() {
    let desk = python_desk();
    let script = desk.path("project/server.py");
    let options = "--sdk pypi:demo-sdk --with 'helper<2' --good 1.0.0 --bad 1.2.0";
    let ran = desk.run(&format!("bisect {options} -- python3 {}", script.display()));
    assert_eq!(ran.ends(0, "the last good is 1.0.0").json["first_bad"], "1.1.0");
}

#[test]
#[ignore = "needs MCP_CONFORM_SDKS"]
fn python_environments_are_kept_and_what_ran_is_verified() {
    let mut desk = python_desk();
    desk.env.clear();
    give_uv(&mut desk, "wheels");
    let matrix = "matrix --sdk pypi:demo-sdk --with 'helper<2' --versions 1.0.0,1.1.0";
    let ran = desk.run(&format!("{matrix},9.0 -- python3 server.py")).ends(1, "9.0 won't install");
    assert_eq!(ran.row(RULE), &json!(["not found", "error", null]));

    fs::rename(desk.path("wheels"), desk.path("gone")).unwrap();
    let again = format!("{matrix} -- python3 server.py");
    std::thread::scope(|scope| {
        scope.spawn(|| desk.run(&again).ends(1, "a regression in 1.1.0"));
        desk.run(&again).ends(1, "a regression in 1.1.0");
    });
    let shadow = format!("--env PYTHONPATH={}", desk.path("gone/demo_sdk/1.0.0").display());
    desk.run(&format!("{matrix} {shadow} -- python3 server.py")).ends(2, "imported demo-sdk from");
    desk.run(&format!("{matrix} -- python3 -c 'import os; os.execl(\"{0}\", \"{0}\")'", fixture()))
        .ends(2, "never imported demo-sdk");
}

#[test]
#[ignore = "needs npm"]
fn npm_releases_get_the_dependencies_of_their_day() {
    let mut desk = Desk::with(&[
        ("package.json", r#"{"dependencies": {"demo-sdk": "1.2.0"}}"#),
        ("node_modules/demo-sdk/index.js", "throw 'the release of the user';"),
        ("src/server.js", "require('demo-sdk');"),
    ]);
    desk.env = vec![
        ("npm_config_registry", registries::npm_registry(&desk.path("registry"))),
        ("npm_config_cache", desk.path("npm").display().to_string()),
        ("npm_config_update_notifier", "false".into()),
    ];
    let ran = desk.run("matrix --sdk npm:demo-sdk --versions ..1.1.0 -- node src/server.js");
    assert_eq!(ran.ends(1, "a regression in 1.1.0").row(RULE), &json!(["not found", "error"]));
}

#[test]
fn a_crate_is_pinned_in_its_workspace_and_keeps_its_features() {
    let workspace = "[workspace]\nmembers = ['server']\nresolver = '2'\n[workspace.dependencies]\n\
                     demo-sdk = { version = '1.2', features = ['server'] }";
    let package = "[package]\nname = 'server'\nedition = '2021'\n[dependencies]\n\
                   demo-sdk.workspace = true";
    let desk = Desk::with(&[
        ("Cargo.toml", workspace),
        ("server/Cargo.toml", package),
        ("server/src/main.rs", "fn main() { demo_sdk::serve() }"),
    ]);
    registries::vendored_crates(&desk.path("vendor"));
    let sources = format!(
        "[source]\ncrates-io.replace-with = 'here'\nhere.directory = '{}'",
        desk.path("vendor").display()
    );
    write(&desk.path("project/.cargo/config.toml"), &sources);
    for command in ["cargo run -q -p server", "target/debug/server"] {
        let ran =
            desk.run(&format!("matrix --sdk cargo:demo-sdk --versions 1.0.0,1.1.0 -- {command}"));
        assert_eq!(ran.ends(1, "a regression in 1.1.0").row(RULE), &json!(["not found", "error"]));
    }
}

#[test]
#[ignore = "needs MCP_CONFORM_SDKS"]
fn the_changes_from_python_mcp_1_to_2_are_shown() {
    let sdks = support::sdks();
    let python = sdks.join("mcp{version}/bin/python");
    let server = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/sdk/python/ordinary.py");
    let options = "--versions 1,2 --revision 2025-11-25 --call none --timeout 2m";
    let ran =
        Desk::with_launcher().run(&format!("matrix {options} -- {} {server}", python.display()));
    assert_eq!(ran.row("unknown method"), &json!(["error -32602", "error -32601"]));
}
