//! No file of the user's is overwritten, and theirs are named as their repository knows them.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{fixture, product};

const STORED: &str = include_str!("../data/report-format-1.json");
const BRIEF: [&str; 4] = ["--revision", "2025-11-25", "--call", "none"];

/// The exit code, and stderr.
fn run(folder: &Path, args: &[&str]) -> (i32, String) {
    let output = product().current_dir(folder).args(args).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn with_report() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("stored.json"), STORED).unwrap();
    folder
}

#[test]
fn a_report_replaces_nothing_but_a_report() {
    let folder = with_report();
    for (name, text) in [
        ("package.json", r#"{"name": "notes", "format": 1}"#),
        ("known.json", r#"{"mcp_conform_baseline": 1, "findings": [], "working_tools": []}"#),
        ("other.sarif", r#"{"runs": [{"tool": {"driver": {"name": "linter"}}}]}"#),
        ("tests.xml", "<?xml version=\"1.0\"?>\n<testsuites name=\"pytest\"/>"),
        ("README.md", "# Notes\n\n## ✅ mcp-conform: notes\n\n**pass**: no findings\n"),
        ("howto.md", "## mcp-conform: how we use it\n\nRun it.\n"),
        ("index.html", "<!doctype html>\n<title>mcp-conform</title>"),
        ("login.txt", "user: me\n\npass: word\n"),
    ] {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        for command in [&["report", "stored.json"][..], &["--cmd", "absent"]] {
            let (code, said) = run(folder.path(), &[command, &["--report", name]].concat());
            assert!(code == 2 && said.contains("other than a report"), "{name}: {said}");
        }
        assert_eq!(fs::read_to_string(path).unwrap(), text);
    }
}

#[test]
fn each_format_replaces_an_empty_file_and_its_own() {
    let folder = with_report();
    let names = ["r.json", "r.sarif", "r.xml", "r.md", "r.html", "r.txt"];
    names.iter().for_each(|name| fs::write(folder.path().join(name), "\n").unwrap());
    let reports = names.map(|name| ["--report", name]).concat();
    let (failed, untested) = (["report", "stored.json"], ["--cmd", "absent"]);
    for (command, code) in [(failed, 1), (untested, 2), (failed, 1)] {
        assert_eq!(run(folder.path(), &[&command[..], &reports].concat()), (code, String::new()));
    }
    let matrix = ["matrix", "--versions", "1,2", "--cmd", "absent {version}"];
    let bisect =
        ["bisect", "--good", "1", "--bad", "2", "--versions", "1,2", "--cmd", "absent {version}"];
    for command in [&matrix[..], &bisect, &matrix] {
        let reports = ["--report", "r.json", "--report", "r.md", "--report", "r.txt"];
        let (_, said) = run(folder.path(), &[command, &reports].concat());
        assert!(!said.contains("cannot write"), "{said}");
        assert!(fs::read_to_string(folder.path().join("r.json")).unwrap().contains(command[0]));
    }
}

#[test]
fn a_report_is_not_written_over_the_commands_own_input() {
    let folder = with_report();
    fs::write(folder.path().join("copy.json"), STORED).unwrap();
    for line in [
        "report stored.json --report ./stored.json",
        "report copy.json --baseline stored.json --report stored.json",
        "report stored.json --baseline stored.json --update-baseline",
        "--cmd absent --baseline stored.json --report ./stored.json",
        "--cmd absent --baseline new.json --update-baseline --report ./new.json",
    ] {
        let (code, said) = run(folder.path(), &Vec::from_iter(line.split(' ')));
        assert!(code == 2 && said.contains("must name another file"), "{line}: {said}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("stored.json")).unwrap(), STORED);
}

#[test]
fn neither_a_baseline_nor_a_saved_version_replaces_another_file() {
    let folder = with_report();
    let path = folder.path().join("1.json");
    fs::write(&path, r#"{"name": "notes"}"#).unwrap();
    for line in [
        "report stored.json --baseline 1.json --update-baseline",
        "matrix --versions 1 --cmd absent{version} --save .",
    ] {
        let (code, said) = run(folder.path(), &Vec::from_iter(line.split(' ')));
        assert!(code == 2 && said.contains("1.json"), "{line}: {said}");
        assert_eq!(fs::read_to_string(&path).unwrap(), r#"{"name": "notes"}"#);
    }
}

#[test]
fn a_reproducer_that_the_user_has_edited_is_kept() {
    let folder = TempDir::new().unwrap();
    let command =
        [&BRIEF[..], &["--reproducers", ".", "--", fixture(), "--fault", "stdout-banner"]];
    let files = || {
        assert_eq!(run(folder.path(), &command.concat()).0, 1);
        folder.path().read_dir().unwrap().count()
    };
    assert_eq!([files(), files()], [1, 1]);
    let path = folder.path().join("stdout-not-protocol--start-up.yaml");
    let edited =
        fs::read_to_string(&path).unwrap().replacen("about: ", "client: decline\nabout: ", 1);
    fs::write(&path, &edited).unwrap();
    assert_eq!([files(), files()], [2, 2]);
    assert_eq!(fs::read_to_string(path).unwrap(), edited);
}

#[cfg(unix)]
#[test]
fn a_place_is_named_from_the_root_of_the_repository() {
    let folder = TempDir::new().unwrap();
    let (root, inner) = (folder.path(), folder.path().join("servers/notes"));
    [&inner, &root.join(".git")].into_iter().for_each(|path| fs::create_dir_all(path).unwrap());
    fs::write(inner.join("start.sh"), format!("echo ready; exec '{}'", fixture())).unwrap();
    let place = |here: &Path, args: &[&str]| {
        let output = product().current_dir(here).args(["--format", "sarif"]).args(args).output();
        let sarif: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
        sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].clone()
    };
    let check = [&BRIEF[..], &["--cmd", "sh start.sh", "--report", "r.json"]].concat();
    assert_eq!(place(&inner, &check), "servers/notes/start.sh");
    assert_eq!(
        place(root, &[&check[..], &["--cwd", "servers/notes"]].concat()),
        "servers/notes/start.sh"
    );
    let again = ["report", "servers/notes/r.json", "--format", "github"];
    let annotations = product().current_dir(root).args(again).output().unwrap().stdout;
    assert!(annotations.starts_with(b"::error file=servers/notes/start.sh,line=1,"));
}
