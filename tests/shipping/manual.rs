//! Each `mcp-conform` command in a `sh` block of the manual is run, on a small fixture server.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::support::{PRODUCT, Served, fixture, for_each, product};
use crate::{path_with, source};

/// Commands with these words are only parsed: they need a registry, a remote host or a fixed port.
/// `tests/versions/` and `tests/http/` run their like.
const ONLY_PARSED: [&str; 4] = [" matrix ", " bisect ", "https://", "127.0.0.1:8000"];

/// The files of a reader's project.
const PROJECT: &str = r#"
mkdir -p .vscode tests/mcp found
for program in python node uv server; do
    printf '#!/bin/sh\nexec "%s" --plain --revisions 2025-11-25\n' "$FIXTURE" > $program
    chmod +x $program
done
echo '{"mcpServers": {"notes": {"command": "python"}}}' > .mcp.json
echo '{"servers": {"notes": {"command": "python", "args": ["${input:api-key}"]}}}' > .vscode/mcp.json
echo 'steps: [list: tools]' | tee tests/mcp/list.yaml found/server-crash--tool-search_notes.yaml
for name in run old new; do cp "$REPORT" $name.json; done
"#;

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(source("docs")).unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|page| page.extension().is_some_and(|end| end == "md"));
    docs.chain([source("README.md")]).collect()
}

fn commands(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let events: Vec<_> = Parser::new(&text).collect();
    let blocks = events.windows(2).filter_map(|pair| match pair {
        [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), Event::Text(block)] => {
            (&**language == "sh").then_some(block)
        }
        _ => None,
    });
    let lines = blocks.flat_map(|block| block.lines());
    lines.filter(|line| line.split(' ').next() == Some("mcp-conform")).map(Into::into).collect()
}

#[test]
fn each_command_works_as_shown() {
    let served = Served::fixture("--http", &["--plain", "--revisions", "2025-11-25"], &[]);
    for_each(pages(), |page| {
        let folder = tempfile::tempdir().unwrap();
        let shell = |line: &str| {
            let mut shell = Command::new("sh");
            shell.args(["-c", line]).current_dir(folder.path()).env_remove("GITHUB_ACTIONS");
            shell.env("PATH", path_with(&[Path::new(PRODUCT).parent().unwrap(), folder.path()]));
            shell
                .env("FIXTURE", fixture())
                .env("REPORT", source("tests/data/report-format-1.json"));
            shell.env("NO_PROXY", "*").output().unwrap()
        };
        assert!(shell(PROJECT).status.success());
        let commands = commands(&page);
        let shows = |word| commands.iter().any(|line| line.contains(word));
        if !shows(" init ") {
            // A part of the check shows that a command works, but a baseline takes all of it.
            let part = if shows("--baseline") { "" } else { "shard = '1/20'" };
            let options = format!("revision = '2025-11-25'\n{part}");
            fs::write(folder.path().join("mcp-conform.toml"), options).unwrap();
        }
        for shown in commands {
            let line = if ONLY_PARSED.iter().any(|word| shown.contains(word)) {
                let (options, _) = shown.split_once(" -- ").unwrap_or((&shown, ""));
                format!("{} --help", options.split(" #").next().unwrap())
            } else {
                shown.replace("http://localhost:8000/mcp", &served.url).replace("10m", "200ms")
            };
            let output = shell(&line);
            // The stored report is of a run that failed.
            if output.status.code() != Some(shown.contains(" report run.json").into()) {
                let said = [output.stdout, output.stderr].concat();
                return Err(format!("{page:?}: {shown}\n{}", String::from_utf8_lossy(&said)));
            }
        }
        Ok(())
    });
    assert!(commands(&source("README.md")).len() > 1);
}

#[test]
fn the_readme_s_first_command_finds_what_it_shows() {
    let readme = fs::read_to_string(source("README.md")).unwrap();
    let (_, switches) = readme.split_once("target/debug/fixture-server ").unwrap();
    let switches = switches.split(['"', '\n']).next().unwrap().split(' ');
    let run = product().args(["--", fixture()]).args(switches).assert().code(1);
    let printed = String::from_utf8_lossy(&run.get_output().stdout);
    let finding = readme.lines().skip_while(|line| !line.starts_with("error[")).take(2);
    assert_eq!(finding.filter(|line| printed.contains(line)).count(), 2, "{printed}");
}

#[test]
fn each_link_leads_to_a_file() {
    for page in pages() {
        for event in Parser::new(&fs::read_to_string(&page).unwrap()) {
            if let Event::Start(Tag::Link { dest_url, .. }) = event
                && !dest_url.contains("://")
            {
                let file = dest_url.split('#').next().unwrap();
                assert!(page.parent().unwrap().join(file).exists(), "{page:?}: {dest_url}");
            }
        }
    }
}
