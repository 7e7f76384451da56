//! Which tools are called in live launches and with what, as the server's own journal and data have it.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

const WRITERS: [&str; 3] = ["save_note", "delete_note", "enable_archive"];

/// The arguments of each call, by tool.
fn calls(options: &[&str], switches: &[&str]) -> BTreeMap<String, Vec<Value>> {
    let journal = tempfile::NamedTempFile::new().unwrap();
    check_live(options, &[switches, &["--journal", journal.path().to_str().unwrap()]].concat());
    let mut calls: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for line in std::fs::read_to_string(journal).unwrap().lines() {
        let call: Value = serde_json::from_str(line).unwrap();
        let name = call["name"].as_str().unwrap_or_default().to_lowercase();
        calls.entry(name).or_default().push(call["arguments"].clone());
    }
    calls
}

#[test]
fn by_default_no_tool_that_writes_is_called_even_if_it_is_marked_read_only() {
    let calls = calls(&[], &["--fault", "destructive-marked-read-only"]);
    assert!(calls.contains_key("get_note"));
    assert_eq!(WRITERS.map(|tool| calls.contains_key(tool)), [false; 3]);
}

#[test]
fn none_leaves_only_the_tools_that_are_named() {
    let calls = calls(&["--call", "none", "--call", "save_*", "--revision", "2025-11-25"], &[]);
    let real: Vec<_> =
        calls.keys().filter(|name| !name.is_empty() && !name.contains("missing")).collect();
    assert_eq!(real, ["save_note"]);
}

#[test]
fn a_reader_that_may_reach_the_outside_gets_few_calls() {
    let calls = calls(&[], &["--oddity", "reader-open-world"]);
    assert!((1..=8).contains(&calls["search_notes"].len()), "{:?}", calls["search_notes"]);
}

#[test]
fn a_remover_gets_only_valid_ids_that_are_invented_or_were_created() {
    let calls = calls(&["--call", "all", "--revision", "2025-11-25"], &[]);
    let ids: Vec<_> = calls["delete_note"].iter().map(|it| it["id"].as_str().unwrap()).collect();
    let is_created = |id: &&str| id.starts_with("saved-");
    assert!(ids.iter().any(is_created));
    assert!(ids.iter().all(|id| is_created(id) || id.starts_with("mcpconform")), "{ids:?}");
}

#[test]
fn the_files_permission_is_not_for_another_command() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mcp-conform.toml");
    let text = format!("cmd = ['{}']\ncall = ['none', 'save_note']\n", fixture());
    fs::write(&file, text).unwrap();
    let status = |switches| {
        let options = ["--config", file.to_str().unwrap(), "--revision", "2024-11-05"];
        status_of(&check_live(&options, switches), "save_note")
    };
    assert_eq!(status(&[]), "succeeded");
    assert_eq!(status(&["--oddity", "reader-open-world"]), "not-allowed");
}

fn status_of(report: &Value, name: &str) -> Value {
    let tools = report["servers"][0]["tools"].as_array().unwrap();
    tools.iter().find(|tool| tool["name"] == name).unwrap()["status"].clone()
}

/// A folder with the data of `shop.py`.
struct Shop(tempfile::TempDir);

const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/shop.py");

impl Shop {
    fn new() -> Self {
        let shop = Self(tempfile::tempdir().unwrap());
        shop.run("fill");
        shop
    }

    fn run(&self, job: &str) -> String {
        let output = Command::new("python3").args([SHOP, job]).current_dir(&self.0).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    }

    fn file(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    fn test(&self, options: &[&str], arguments: &[&str]) -> Value {
        report(
            &[
                options,
                &["--sandbox=off", "--cwd", &self.file(""), "--", "python3", SHOP],
                arguments,
            ]
            .concat(),
        )
    }
}

#[test]
#[ignore = "needs python3"]
fn no_row_is_lost_in_a_check_its_replays_or_fuzzing() {
    let shop = Shop::new();
    let (before, reproducers) = (shop.run("dump"), shop.file("reproducers"));
    assert!(before.contains("London"));
    let checked = shop.test(&["--call", "all", "--reproducers", &reproducers], &[]);
    assert_eq!(errors(&checked), ["error server-crash: tool delete_order"]);
    assert_eq!(status_of(&checked, "update_order"), "succeeded");
    assert_eq!(status_of(&checked, "clear_orders"), "withheld");
    assert_eq!(shop.run("dump"), before);
    shop.test(&["fuzz", "--duration", "2s", "--call", "all"], &[]);
    assert_eq!(shop.run("dump"), before);
    assert!(!fs::exists(shop.file("overlapped")).unwrap());

    // The user's own script is another matter.
    let script = shop.file("clear.yaml");
    fs::write(&script, "steps: [{request: tools/call, params: {name: clear_orders}}]").unwrap();
    shop.test(&["replay", &script], &[]);
    assert_eq!(shop.run("dump").trim(), "[]");
}

#[test]
#[ignore = "needs python3"]
fn a_withheld_tool_asks_for_an_example_and_then_gets_nothing_else() {
    let shop = Shop::new();
    let (summary, file) = (shop.file("report.md"), shop.file("mcp-conform.toml"));
    shop.test(&["--call", "prune_orders", "--report", &summary], &[]);
    let summary = fs::read_to_string(summary).unwrap();
    assert!(summary.contains("withheld") && summary.contains("prune_orders = [{ limit = … }]"));
    fs::write(&file, "[examples]\nprune_orders = { limit = 2 }").unwrap();
    shop.test(&["--call", "prune_orders", "--config", &file], &[]);
    assert!(shop.run("dump").starts_with("[(2, '0', 'open'), (3,"));
}

#[test]
#[ignore = "needs python3"]
fn a_reader_of_the_outside_gets_no_real_word_and_few_calls_to_confirm_a_finding() {
    let shop = Shop::new();
    let report = shop.test(&["--env", "SHOP=outside", "--reproducers", &shop.file("out")], &[]);
    assert_eq!(errors(&report), ["error server-crash: tool look_up"]);
    let hosts = fs::read_to_string(shop.file("hosts")).unwrap();
    assert!(hosts.lines().count() <= 8 + 12, "{hosts}");
    let is_word =
        |it: &&str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let mut words = hosts.lines().filter_map(|line| line.split('\'').nth(1)).filter(is_word);
    assert!(words.all(|word| word.contains("mcpconform")), "{hosts}");
}

#[test]
#[ignore = "needs python3"]
fn a_slow_writer_holds_up_the_next_and_is_left_to_finish() {
    let shop = Shop::new();
    shop.test(&["--env", "SHOP=slow", "--call", "all", "--revision", "2025-11-25"], &[]);
    let time = |name| fs::metadata(shop.file(name)).expect(name).modified().unwrap();
    assert!(time("finished") > time("begun"));
    // A reader would be waited for two seconds.
    assert!(time("wrapped").duration_since(time("begun")).unwrap().as_secs() >= 3);
}

#[test]
#[ignore = "needs python3"]
fn no_address_that_the_server_names_is_fetched() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/lure", listener.local_addr().unwrap());
    let report = Shop::new().test(&["--call", "lure"], &[&url]);
    assert_ne!(status_of(&report, "lure"), "not-allowed");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}
