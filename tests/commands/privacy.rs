//! No secret reaches any output, however the server got it.
#![cfg(unix)]

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use crate::support::{Served, fixture, product};

const EVERY_OUTPUT: &str = "--revision 2025-11-25 --call none --verbose --format github \
    --reproducers out --report out/r.json --report out/r.xml --report out/r.md --report out/r.html \
    --report out/r.sarif --baseline out/known.json --update-baseline";

/// All that a run prints, and the name and text of each file that it writes to `out`.
fn outputs(here: &Path, args: &[&str]) -> String {
    fs::create_dir_all(here.join("out")).unwrap();
    let mut command = product();
    command.current_dir(here).env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", "out/step");
    command.env("INHERITED_TOKEN", "weasel");
    let output = command.args(EVERY_OUTPUT.split_whitespace()).args(args).output().unwrap();
    let mut all = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    for file in here.join("out").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        all += &format!("{}\n{}", file.display(), fs::read_to_string(&file).unwrap());
    }
    all
}

fn assert_lacks(all: &str, secrets: &[&str]) {
    for secret in secrets {
        assert_eq!(all.lines().find(|line| line.contains(secret)), None, "{secret}");
    }
}

/// A server that prints `said` on stdout and stderr, which makes it evidence.
fn write_server(path: &Path, said: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let script = format!("echo \"{said}\"; echo \"{said}\" >&2; exec '{}' --plain", fixture());
    fs::write(path, script).unwrap();
}

#[test]
fn a_secret_from_a_file_that_the_server_loads() {
    let folder = TempDir::new().unwrap();
    let here = folder.path();
    let secrets =
        ["swordfish", "q81xw2m7aa", "open sesame", "c2Vjb25kLWxpbmU", "zz7k2m9qpw", "m4n5b6v7c8"];
    let login = BASE64_STANDARD.encode("me:swordfish");
    write_server(
        &here.join("app/src/server.sh"),
        &format!("{} {login} customers", secrets.join(" ")),
    );
    for (name, text) in [
        (".env", "\u{feff}export DB_PASSWORD=swordfish # ours\r\nDB_NAME=customers\r\n"),
        ("app/.env.local", "WEATHER = 'q81xw2m7aa'\nSECRET=\"open sesame\""),
        ("app/src/.env", "PRIVATE_KEY=\"-----BEGIN-----\nc2Vjb25kLWxpbmU\n-----END-----\""),
        ("variables", "MAPS=zz7k2m9qpw"),
        ("settings.json", r#"{"mail": {"apiKey": "m4n5b6v7c8"}}"#),
    ] {
        fs::write(here.join(name), text).unwrap();
    }
    let all = outputs(here, &["--cmd", "sh app/src/server.sh --env-file variables settings.json"]);
    assert_lacks(&all, &[&secrets[..], &[&login[4..]]].concat());
    assert!(
        all.contains("${DB_PASSWORD} ${WEATHER}") && all.contains(" customers"),
        "{}",
        &all[..2000]
    );
}

#[test]
fn a_secret_in_the_command() {
    let folder = TempDir::new().unwrap();
    write_server(&folder.path().join("server.sh"), "$2 $3 $4 $5 $6");
    let command = "sh server.sh -k q81xw2m7aa correct-horse-battery postgres://me:s3same@db/app \
                   Server=db;Pwd=hunter22 -pZz7k2m9qpw --word swordfish";
    let all = outputs(folder.path(), &["--cmd", command, "--reset", "true x9y8z7w6v5"]);
    let secrets =
        ["q81xw2m7aa", "horse", "s3same", "hunter22", "Zz7k2m9qpw", "swordfish", "x9y8z7w6v5"];
    assert_lacks(&all, &secrets);
    assert!(all.contains("sh server.sh -k ${ARG_3:?} "), "{}", &all[..2000]);
}

#[test]
fn a_password_that_is_an_ordinary_word_is_neither_repeated_nor_saved() {
    let folder = TempDir::new().unwrap();
    let here = folder.path();
    write_server(&here.join("server.sh"), "$3 $4 $5 $7 $INHERITED_TOKEN");
    fs::create_dir(here.join("otter")).unwrap();
    let command = "sh server.sh start-server --password otter Host=db;Pwd=heron \
                   https://badger@db.invalid --token my.stoat --db-pass zq";
    let words = ["otter", "heron", "badger", "stoat", "pass zq"];
    let all = outputs(here, &["--cmd", command]);
    assert_lacks(&all, &[&words[..], &["weasel"]].concat());
    assert!(all.contains("${INHERITED_TOKEN}"), "{}", &all[..2000]);
    assert!(all.contains("sh server.sh start-server --password ${ARG_4:?} "), "{}", &all[..2000]);
    product().current_dir(here).args(["init", "--cmd", command]).assert().success();
    assert_lacks(&fs::read_to_string(here.join("mcp-conform.toml")).unwrap(), &words);
}

#[test]
fn a_secret_in_a_command_that_cannot_start() {
    for command in [
        ["--cmd", "API_KEY=swordfish absent"],
        ["--", "absent --token swordfish -k q81xw2m7aa"],
        ["--cmd", "sh -c 'echo --token swordfish q81xw2m7aa >&2'"],
    ] {
        let all = outputs(TempDir::new().unwrap().path(), &command);
        assert_lacks(&all, &["swordfish", "q81xw2m7aa"]);
        assert!(all.contains("untested: "), "{all}");
    }
}

#[test]
fn a_secret_in_the_url() {
    let served = Served::fixture("--http", &["--fault", "origin-unchecked"], &[]);
    let with_login = served.url.replace("://", "://tokenasuser@");
    let elsewhere = served.url.replace("/mcp", "/s/swordfish/mcp");
    for (url, shown) in [
        (format!("{with_login}?k=swordfish"), "$URL_QUERY"),
        (elsewhere, "${URL_PATH}"),
        (served.url.replace("/mcp", "/q81xw2m7aa"), "${URL_KEY}"),
    ] {
        let all = outputs(TempDir::new().unwrap().path(), &["--url", &url]);
        assert_lacks(&all, &["tokenasuser", "dG9rZW5hc3VzZX", "swordfish", "q81xw2m7aa"]);
        assert!(all.contains(shown), "{}", &all[..2000]);
    }
}

#[test]
fn init_stores_a_variable_in_place_of_a_secret() {
    let folder = TempDir::new().unwrap();
    let here = folder.path();
    let script =
        format!("[ \"$2 $3\" = 'q81xw2m7aa db://me:s3same@db' ] && exec '{}' --plain", fixture());
    fs::write(here.join("server.sh"), script).unwrap();
    let command = || {
        let mut command = product();
        command.current_dir(here).env("MAPS_KEY", "q81xw2m7aa");
        command
    };
    command()
        .args(["init", "--cmd", "sh server.sh -k q81xw2m7aa db://me:s3same@db"])
        .assert()
        .success();
    let text = fs::read_to_string(here.join("mcp-conform.toml")).unwrap();
    assert!(text.contains("-k ${env:MAPS_KEY} db://me:${env:MCP_SECRET_1}@db"), "{text}");
    let unset = command().assert().code(2).get_output().stderr.clone();
    assert!(String::from_utf8_lossy(&unset).contains("MCP_SECRET_1"));
    command().args(["--revision", "2025-11-25"]).env("MCP_SECRET_1", "s3same").assert().success();
}
