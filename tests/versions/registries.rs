//! A package `demo-sdk` in a local registry of each ecosystem. Each release starts the fixture
//! server, and those from 1.1.0 on give it a fault.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::{Map, json};

use crate::support::fixture;

const RELEASES: [&str; 3] = ["1.0.0", "1.1.0", "1.2.0"];

pub fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

/// As a literal of Python, JavaScript and Rust alike.
fn command(version: &str) -> String {
    match version {
        "1.0.0" => json!([fixture()]).to_string(),
        _ => json!([fixture(), "--fault", "ttl-missing"]).to_string(),
    }
}

fn pack(folder: &Path, words: &[&str]) {
    assert!(
        Command::new(words[0]).args(&words[1..]).current_dir(folder).status().unwrap().success()
    );
}

/// Wheels of `demo-sdk`, with a pre-release, and of `helper`.
pub fn wheels(folder: &Path) {
    let sdks = RELEASES.into_iter().chain(["1.1.0rc1"]).map(|version| ("demo_sdk", version));
    for (name, version) in sdks.chain([("helper", "1.0"), ("helper", "2.0")]) {
        let (source, info) =
            (folder.join(name).join(version), format!("{name}-{version}.dist-info"));
        let module = format!("{name}.py");
        let code = format!(
            "import os\nVERSION = '{version}'\ndef serve():\n    argv = {}\n    os.execv(argv[0], argv)\n",
            command(version)
        );
        write(&source.join(&module), &code);
        let files = [
            ("METADATA", format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")),
            ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".into()),
            ("RECORD", format!("{module},,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")),
        ];
        files.iter().for_each(|(file, text)| write(&source.join(&info).join(file), text));
        let wheel = format!("../../{name}-{version}-py3-none-any.whl");
        pack(&source, &["python3", "-m", "zipfile", "-c", &wheel, &module, &info]);
    }
}

/// The URL of an npm registry. `helper` 1.1.0 came out after `demo-sdk` 1.0.0, which needs it and
/// refuses to work with it.
pub fn npm_registry(folder: &Path) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    for name in ["demo-sdk", "helper"] {
        let (mut versions, mut time) = (Map::new(), Map::new());
        for (month, version) in (1..).zip(RELEASES) {
            let needs = if name == "helper" { json!({}) } else { json!({"helper": "^1"}) };
            let file = format!("{name}-{version}.tgz");
            let manifest = json!({"name": name, "version": version, "dependencies": needs,
                                  "dist": {"tarball": format!("{url}/{file}")}});
            let code = format!(
                "if (require('helper/package.json').version !== '{version}') throw 'too new';\n\
                 const [program, ...args] = {};\n\
                 require('child_process').spawnSync(program, args, {{stdio: 'inherit'}});",
                command(version)
            );
            write(&folder.join("package/package.json"), &manifest.to_string());
            write(&folder.join("package/index.js"), &code);
            pack(folder, &["tar", "czf", &file, "package"]);
            versions.insert(version.into(), manifest);
            time.insert(version.into(), format!("2025-0{month}-01T00:00:00.000Z").into());
        }
        let listing = json!({"name": name, "versions": versions, "time": time, "dist-tags": {"latest": "1.1.0"}});
        write(&folder.join(name), &listing.to_string());
    }
    let folder = folder.to_owned();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let name = head.first().and_then(|line| line.split([' ', '/']).nth(2));
            let body = fs::read(folder.join(name.unwrap_or_default())).unwrap_or_default();
            let (status, length) = (if body.is_empty() { 404 } else { 200 }, body.len());
            let head = format!(
                "HTTP/1.1 {status} \r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
            );
            _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    url
}

/// A folder that can replace crates.io. Only the feature `server` has `serve`.
pub fn vendored_crates(folder: &Path) {
    for version in RELEASES {
        let home = folder.join(format!("demo-sdk-{version}"));
        let package =
            format!("[package]\nname = 'demo-sdk'\nversion = '{version}'\nedition = '2021'");
        write(&home.join("Cargo.toml"), &format!("{package}\n[features]\nserver = []\n"));
        write(&home.join(".cargo-checksum.json"), r#"{"files": {}}"#);
        let code = format!(
            "#[cfg(feature = \"server\")]\npub fn serve() {{\n    let argv = {};\n    \
             std::process::Command::new(argv[0]).args(&argv[1..]).status().unwrap();\n}}\n",
            command(version)
        );
        write(&home.join("src/lib.rs"), &code);
    }
}
