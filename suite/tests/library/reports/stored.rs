use mcp_conform_suite::limits::Limits;
use mcp_conform_suite::report::baseline::Baseline;
use mcp_conform_suite::report::quota::Quota;
use mcp_conform_suite::report::stored::parse;

use super::*;

fn text() -> String {
    serde_json::to_string_pretty(&report(&[finding("r", "error", "tool 搜索")])).unwrap()
}

#[test]
fn what_powershell_redirects_opens() {
    let (expected, marked) = (parse(text().as_bytes()).unwrap(), format!("\u{feff}{}", text()));
    let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(parse(marked.as_bytes()).unwrap(), expected);
    assert_eq!(parse(&utf16).unwrap(), expected);
}

#[test]
fn a_snapshot_without_its_run_serves_as_the_older_report() {
    let mut snapshot: Value = serde_json::from_str(&text()).unwrap();
    snapshot.as_object_mut().unwrap().remove("run");
    snapshot["findings"][0]["subject"] = "tool a".into();
    snapshot["findings"][0].as_object_mut().unwrap().remove("evidence");
    let old = parse(snapshot.to_string().as_bytes()).unwrap();
    assert_eq!(mcp_conform_suite::diff::diff(&old, &report(&[])).fixed.len(), 1);
}

#[test]
fn a_report_of_a_deeply_nested_definition_opens() {
    let deep = (0..200).fold(json!(1), |inner, _| json!({ "items": [inner] }));
    let deep = Quota::new(&Limits::default()).copy(&deep, "name");
    let written = changed(report(&[]), |report| report.servers[0].tools[0].definition = deep);
    assert_eq!(parse(&serde_json::to_vec(&written).unwrap()).unwrap(), written);
}

#[test]
fn a_bad_file_is_called_damaged_foreign_or_newer() {
    let (damaged, foreign, newer) = ("is damaged", "is not a report", "comes from a newer");
    for (file, expected) in [
        (String::new(), "is damaged: it is empty"),
        (text()[..60].to_owned(), "is damaged: it is cut off"),
        (text().replace("\"error\"", "\"fatal\""), "is damaged: unknown variant `fatal`"),
        (text().replace("\"format\": 1", "\"format\": 0"), damaged),
        (text() + "}", damaged),
        ("<html>".into(), foreign),
        ("[1]".into(), foreign),
        (r#"{"version": "2.1.0", "runs": []}"#.into(), foreign),
        (r#"{"format": "date"}"#.into(), foreign),
        (r#"{"format": 1}"#.into(), foreign),
        (text().replace("\"format\": 1", "\"format\": 2"), newer),
        (r#"{"format": 2, "results": {}}"#.into(), newer),
        (text().replace(NEW, "2099-01-01"), damaged),
        (
            text().replace(NEW, "2099-01-01").replace(r#""version": """#, r#""version": "99.0.0""#),
            newer,
        ),
    ] {
        let message = parse(file.as_bytes()).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{file}: {message}");
    }
}

#[test]
fn a_baseline_opens_as_windows_saves_it_and_a_bad_one_gets_its_cause() {
    let baseline = Baseline::parse(text().as_bytes()).unwrap();
    let file = baseline.to_json();
    let windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(Baseline::parse(&utf16).unwrap(), baseline);
    for (file, expected) in [
        (file.replacen(": 1", ": 2", 1), "comes from a newer"),
        (file.replacen(": 1", ": null", 1), "is damaged: `mcp_conform_baseline`"),
        (file.replacen("[\n", "[\n<<<<<<< HEAD\n", 1), "is damaged: expected value at line 4"),
        (file.replace("\"severity\"", "\"level\""), "is damaged: missing field `severity`"),
    ] {
        let message = Baseline::parse(file.as_bytes()).unwrap_err().to_string();
        assert!(message.starts_with(expected), "{file}: {message}");
    }
}
