//! Each format, rendered from a stored report.

use std::path::Path;

use clap::ValueEnum;
use mcp_conform::escape;
use mcp_conform::render::explain::Topic;
use mcp_conform::render::{self, Format};
use mcp_conform_suite::report::{
    CannotTest, Excerpt, Report, Server, Severity, Source, ToolStatus,
};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::support::product;

/// Written when format 1 was new. It has to open for as long as that format is read.
fn stored() -> Report {
    render::load(Path::new("tests/data/report-format-1.json")).unwrap()
}

const HOSTILE: &str = "\n::error::a\r\u{1b}[2J\u{9b}\u{202e}\u{0}\u{ffff} ##[b] ##vso[c] ]]>\"><script>d</script> \
    [e](https://e.invalid) @f\n```\n<img src=g>";

/// The stored report, with `HOSTILE` in every string that a server or a user can choose.
fn hostile() -> Report {
    fn spoil(value: &mut Value) {
        const FIXED: &str = "verdict fail_on severity original_severity source transport status level outcomes revisions";
        match value {
            Value::String(text) => *text = format!("::warning::{text}{HOSTILE}"),
            Value::Array(items) => items.iter_mut().for_each(spoil),
            Value::Object(members) => {
                let free = members
                    .iter_mut()
                    .filter(|(name, _)| !FIXED.split(' ').any(|fixed| fixed == *name));
                free.for_each(|(_, member)| spoil(member));
            }
            _ => {}
        }
    }
    let mut report = stored();
    let evidence = report.findings[0].evidence.clone();
    report.servers[0].untested =
        Some(CannotTest { evidence, ..CannotTest::new("cause").fix("fix") });
    let mut value = serde_json::to_value(report).unwrap();
    spoil(&mut value);
    value["findings"][1]["link"] = "javascript:alert(1)".into();
    serde_json::from_value(value).unwrap()
}

#[test]
fn text() {
    insta::assert_snapshot!(Format::Text.render(&stored()).unwrap());
}

#[test]
fn markdown() {
    insta::assert_snapshot!(Format::Markdown.render(&stored()).unwrap());
}

#[test]
fn junit_fails_only_what_fails_the_run() {
    let junit = Format::Junit.render(&stored()).unwrap();
    assert_eq!(junit.matches("<failure ").count(), 3);
    assert!(junit.contains(r#"name="tool count_notes" classname="output-schema-mismatch""#));
    assert!(junit.contains("in the baseline: the server exited") && !junit.contains("<error "));
    assert!(Format::Junit.render(&hostile()).unwrap().contains("<error "));
}

#[test]
fn the_servers_of_a_host_file_share_one_summary() {
    let mut report = stored();
    report.findings.truncate(2);
    report.findings[0].server = Some("notes".into());
    report.findings[0].subject.insert_str(0, "notes: ");
    report.servers[0].label = Some("notes".into());
    let untested = Some(CannotTest::new("it exited"));
    report.servers.push(Server { label: Some("mail".into()), untested, ..Server::default() });
    report.conclude();
    let text = Format::Text.render(&report).unwrap();
    for expected in [
        "error: mail: it exited\n",
        "servers  notes: fail; 1 error; notes 1.2.0",
        "mail: untested\n",
        "--server notes --call get_tags\n",
        "\nuntested: 1 of 2 servers could not be tested; 2 errors",
    ] {
        assert!(text.contains(expected), "{text}");
    }
    let junit = Format::Junit.render(&report).unwrap();
    assert_eq!(["<testsuite ", "<failure "].map(|tag| junit.matches(tag).count()), [3, 2]);
}

#[test]
fn each_sarif_result_has_a_rule_a_location_and_its_own_fingerprint() {
    let sarif: Value = serde_json::from_str(&Format::Sarif.render(&stored()).unwrap()).unwrap();
    let run = &sarif["runs"][0];
    let (rules, results) =
        (run["tool"]["driver"]["rules"].as_array().unwrap(), run["results"].as_array().unwrap());
    for result in results {
        assert!(rules.iter().any(|rule| rule["id"] == result["ruleId"]));
        let place = &result["locations"][0]["physicalLocation"];
        assert!(Path::new(place["artifactLocation"]["uri"].as_str().unwrap()).is_file());
        let twins = results
            .iter()
            .filter(|other| other["partialFingerprints"] == result["partialFingerprints"]);
        assert_eq!(twins.count(), 1);
    }
    let excused = stored().findings.iter().filter(|finding| finding.is_excused()).count();
    assert_eq!((results.len(), excused), (6, 2));
}

#[test]
fn hostile_text_stays_text_in_every_format() {
    let report = hostile();
    for &format in Format::value_variants() {
        let output = format.render(&report).unwrap();
        let raw = |c: char| (c.is_control() && c != '\n') || "\u{202e}\u{ffff}".contains(c);
        assert!(!output.contains(raw), "{format:?}");
        assert!(!output.contains("##[") && !output.contains("##vso["), "{format:?}");
        let commands = output.lines().filter(|line| line.trim_start().starts_with("::"));
        let ours = |line: &&str| {
            format == Format::Github && line.contains(" file=Cargo.toml,line=1,title=")
        };
        assert_eq!(commands.filter(|line| !ours(line)).collect::<Vec<_>>(), [""; 0], "{format:?}");
        if matches!(format, Format::Html | Format::Junit) {
            assert!(!output.contains("<script>d") && !output.contains("<img"), "{format:?}");
            assert!(!output.contains("]]>") && !output.contains("href=\"javascript"), "{format:?}");
        }
    }
    assert_eq!(
        serde_json::from_str::<Report>(&Format::Json.render(&report).unwrap()).unwrap(),
        report
    );
}

#[test]
fn hostile_text_stays_text_in_a_diff_and_a_baseline() {
    let folder = tempfile::tempdir().unwrap();
    let mut report = hostile();
    report.servers[0].untested = None;
    (report.run.command, report.run.strict_success) = ("check".into(), true);
    for (name, report) in [("old.json", stored()), ("new.json", report)] {
        std::fs::write(folder.path().join(name), Format::Json.render(&report).unwrap()).unwrap();
    }
    let run = |line: &str| {
        let output = product().current_dir(&folder).args(line.split(' ')).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    for output in [
        run("diff old.json new.json"),
        run("diff new.json old.json --format json"),
        run("report new.json --baseline known.json --update-baseline"),
        run("report old.json --baseline known.json"),
        std::fs::read_to_string(folder.path().join("known.json")).unwrap(),
    ] {
        assert!(output.contains("<script>d"), "the text was not shown: {output}");
        assert_eq!(escape::lines(&output).trim_end(), output.trim_end());
    }
}

#[test]
fn hostile_text_is_no_markup_in_markdown() {
    use pulldown_cmark::{Event, Options, Parser, Tag};
    let page = Format::Markdown.render(&hostile()).unwrap();
    for event in Parser::new_ext(&page, Options::all()) {
        match event {
            Event::Html(html) | Event::InlineHtml(html) => {
                let ours = |tag: &str| {
                    ["details", "summary", "b>", "br>", "code>"]
                        .iter()
                        .any(|name| tag.trim_start_matches('/').starts_with(name))
                };
                assert!(html.split('<').skip(1).all(ours) && !html.contains("@f"), "{html}");
            }
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                panic!("{dest_url}")
            }
            _ => {}
        }
    }
}

#[test]
fn the_underline_stands_under_the_mark_wherever_that_is() {
    let mut report = stored();
    report.findings.truncate(1);
    for filler in ["a", "汉", "\u{1b}"] {
        for length in (0..200).chain([5000]) {
            let before = filler.repeat(length);
            let mark = Some(before.len()..before.len() + "错".len());
            let text = format!("{before}错{}", "z".repeat(length));
            report.findings[0].evidence =
                vec![Excerpt { source: Source::Received, text, mark, label: Some("here".into()) }];
            let output = Format::Text.render(&report).unwrap();
            let lines: Vec<_> = output.lines().collect();
            let at = lines.iter().position(|line| line.contains('错')).unwrap();
            let column = |line: &str, sign| line.split(sign).next().unwrap().width();
            assert_eq!(column(lines[at], '错'), column(lines[at + 1], '^'), "{output}");
            assert_eq!(lines[at + 1].matches('^').count(), 2);
            assert!(
                output.contains("here") && lines.iter().all(|line| line.width() <= 100),
                "{output}"
            );
        }
    }
}

#[test]
fn advice_shows_only_the_marked_row_unless_it_fails_the_run() {
    let mut report = stored();
    report.findings.truncate(1);
    report.findings[0].severity = Severity::Advice;
    let gutters = |report: &Report| Format::Text.render(report).unwrap().matches(" |").count();
    assert_eq!(gutters(&report), 2);
    report.fail_on = Severity::Advice;
    assert_eq!(gutters(&report), 8);
}

#[test]
fn a_mark_may_point_at_a_line_break_at_nothing_or_out_of_bounds() {
    let marked = |text: &str, mark| {
        let excerpt =
            Excerpt { source: Source::Received, text: text.into(), mark: Some(mark), label: None };
        let lines = escape::excerpt(&excerpt).into_iter();
        let show = |line: escape::MarkedLine| match line.marked {
            Some(marked) => format!("{}<{marked}>{}", line.before, line.after),
            None => line.before,
        };
        lines.map(show).collect::<Vec<_>>().join("|")
    };
    assert_eq!(marked("a\r\nb\n", 1..3), r"a<\r\n>|b");
    assert_eq!(marked("ab\r\ncd", 1..5), "a<b>|<c>d");
    assert_eq!(marked("ab", 1..1), "a<>b");
    assert_eq!(marked("ab", 7..9), "ab<>");
    assert_eq!(marked("汉字", 1..4), "汉<字>");
    assert_eq!(marked("##[a]", 1..2), r"#<\x23>[a]");
}

#[test]
fn a_clean_run_fits_on_a_screen_and_admits_what_it_did_not_call() {
    let mut report = Report { findings: vec![], fixed: vec![], ..stored() };
    report.servers[0].tools.iter_mut().for_each(|tool| tool.status = ToolStatus::NotAllowed);
    report.servers[0].tools[1].name = "read it's *".into();
    report.conclude();
    let output = Format::Text.render(&report).unwrap();
    assert!(output.lines().count() <= 24, "{output}");
    assert!(output.ends_with("pass: no findings; 5 of 5 tools not called\n"), "{output}");
    let offer = output.lines().find(|line| line.contains("--call count_notes")).unwrap();
    let names: Vec<_> =
        shell_words::split(offer).unwrap().into_iter().filter(|word| word != "--call").collect();
    assert_eq!(names, ["count_notes", r"read it's \*", "search_notes", "get_tags"]);
}

#[test]
fn a_thousand_findings_stay_short_for_people_and_complete_on_the_page() {
    let mut report = stored();
    let numbered = |number: usize, rules: usize| {
        let mut finding = report.findings[0].clone();
        (finding.rule, finding.subject) =
            (format!("rule-{}", number % rules), format!("tool t{number}"));
        finding
    };
    let [one_rule, many_rules] =
        [1, 200].map(|rules| (0..1000).map(|n| numbered(n, rules)).collect());
    report.findings = one_rule;
    let text = Format::Text.render(&report).unwrap();
    assert!(text.lines().count() < 80 && text.contains("and 987 more"), "{text}");
    assert_eq!(text.matches("= why:").count(), 1);
    report.findings = many_rules;
    report.conclude();
    let markdown = Format::Markdown.render(&report).unwrap();
    assert!(markdown.len() < 65_536 && markdown.contains("did not fit"));
    assert_eq!(Format::Html.render(&report).unwrap().matches("<mark>").count(), 1000);
}

/// Chromium loads the page with a script appended that works the filters and states what it sees.
#[test]
#[ignore = "needs chromium"]
fn the_page_works_in_a_browser() {
    let chromium = which::which("chromium").expect("this test needs chromium");
    const PROBE: &str = r##"<script>
        const all = (selector) => [...document.querySelectorAll(selector)];
        const shown = () => all("#findings details").filter((card) => card.checkVisibility()).length;
        const seen = [all("img, script").length, shown()];
        all("#findings button[value=advice]")[0].click();
        seen.push(shown());
        const search = all("#findings input")[0];
        search.value = "GET_TAGS";
        search.dispatchEvent(new Event("input"));
        seen.push(shown());
        all("#tools-0 a")[0]?.click();
        seen.push(document.activeElement.parentElement.id, document.documentElement.scrollWidth <= innerWidth);
        document.title = seen.join(" ");
    </script>"##;
    let mut report = hostile();
    report.findings[0].subject = format!("tool {}", report.servers[0].tools[0].name);
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("report.html");
    std::fs::write(&page, Format::Html.render(&report).unwrap() + PROBE).unwrap();
    let mut browser = assert_cmd::Command::new(chromium);
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    browser.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--window-size=500,900",
    ]);
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&page.metadata().unwrap()) == 0 {
        browser.arg("--no-sandbox");
    }
    browser
        .arg(format!("--user-data-dir={}", folder.path().display()))
        .arg("--dump-dom")
        .arg(&page);
    let output = browser.timeout(std::time::Duration::from_secs(180)).output().unwrap();
    let document = String::from_utf8_lossy(&output.stdout);
    let title = document.split("title>").nth(1);
    assert_eq!(
        title,
        Some("2 9 2 1 finding-0 true</"),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn the_rule_reference_is_current() {
    let written = std::fs::read_to_string("docs/rules.md").unwrap().replace("\r\n", "\n");
    assert!(
        written == Topic::all().markdown(),
        "run `cargo run -- explain --format markdown > docs/rules.md`"
    );
}
