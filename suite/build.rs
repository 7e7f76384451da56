//! Compiles `requirements/*.toml` into static tables, and lists `scripts/*.yaml` for embedding.
//! A rule's name is then checked by the compiler, and `explain` parses nothing.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Area {
    #[serde(default)]
    rule: Vec<Rule>,
    #[serde(default)]
    untestable: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    id: String,
    title: String,
    why: String,
    fix: String,
    reach: Option<String>,
    transport: Option<String>,
    needs: Option<String>,
    severity: Option<String>,
    revisions: Option<String>,
    #[serde(default)]
    sources: Vec<String>,
    #[serde(default)]
    requirement: Vec<Row>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    id: String,
    level: String,
    revisions: String,
    summary: String,
    link: String,
    #[serde(default)]
    moved: BTreeMap<String, String>,
    transport: Option<String>,
    reason: Option<String>,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let (mut variants, mut rules, mut untestable) = (Vec::new(), String::new(), String::new());
    for path in files_in("requirements")? {
        let area: Area = toml::from_str(&fs::read_to_string(&path)?)
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        for rule in &area.rule {
            variants.push(camel_case(&rule.id));
            writeln!(rules, "{},", rule_literal(rule, &name))?;
        }
        for row in &area.untestable {
            let reason = row.reason.as_ref().unwrap_or_else(|| panic!("{} has no reason", row.id));
            let (scope, row) = (scope(&row.transport), row_literal(row));
            writeln!(
                untestable,
                "Untestable {{ row: {row}, scope: {scope}, reason: {reason:?} }},"
            )?;
        }
    }
    let (count, variants) = (variants.len(), variants.join(", "));
    let ledger = format!(
        "/// Something that the judge can find. Its documentation is [`Rule::info`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Rule {{ {variants} }}
        impl Rule {{ pub const ALL: [Rule; {count}] = {{ use Rule::*; [{variants}] }}; }}
        static RULES: [RuleInfo; {count}] = [{rules}];
        pub static UNTESTABLE: &[Untestable] = &[{untestable}];"
    );
    fs::write(out.join("ledger.rs"), ledger)?;

    let mut scripts = String::new();
    for path in files_in("scripts")? {
        let name = path.file_stem().unwrap_or_default();
        write!(scripts, "({name:?}, include_str!({:?})),", std::path::absolute(&path)?)?;
    }
    Ok(fs::write(out.join("scripts.rs"), format!("&[{scripts}]"))?)
}

fn files_in(folder: &str) -> std::io::Result<Vec<PathBuf>> {
    println!("cargo::rerun-if-changed={folder}");
    let entries = Path::new(folder).read_dir()?.map(|entry| Ok(entry?.path()));
    let mut paths = entries.collect::<std::io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn rule_literal(rule: &Rule, area: &str) -> String {
    let Rule { id, title, why, fix, reach, needs, sources, .. } = rule;
    let scope = scope(&rule.transport);
    let severity = match &rule.severity {
        Some(severity) => format!("Some(Severity::{})", camel_case(severity)),
        None if rule.requirement.is_empty() => panic!("{id} needs a requirement or a severity"),
        None => "None".to_owned(),
    };
    let revisions = revisions(rule.revisions.as_deref().unwrap_or("2024-11-05.."));
    let rows: Vec<_> = rule.requirement.iter().map(row_literal).collect();
    format!(
        "RuleInfo {{ id: {id:?}, area: {area:?}, title: {title:?}, why: {why:?}, fix: {fix:?},
        reach: {reach:?}, scope: {scope}, needs: {needs:?}, severity: {severity},
        revisions: {revisions}, sources: &{sources:?}, requirements: &[{}] }}",
        rows.join(",")
    )
}

fn row_literal(row: &Row) -> String {
    let Row { id, summary, link, .. } = row;
    let (level, revisions) = (camel_case(&row.level), revisions(&row.revisions));
    let moved = row.moved.iter().map(|(since, link)| format!("({}, {link:?})", revision(since)));
    format!(
        "Requirement {{ id: {id:?}, level: Level::{level}, revisions: {revisions},
        summary: {summary:?}, link: {link:?}, moved: &[{}] }}",
        moved.collect::<Vec<_>>().join(",")
    )
}

fn scope(transport: &Option<String>) -> String {
    format!("Scope::{}", camel_case(transport.as_deref().unwrap_or("any")))
}

fn revisions(range: &str) -> String {
    let (first, last) = range.split_once("..").unwrap_or((range, range));
    let last = if last.is_empty() { "Revision::NEWEST".to_owned() } else { revision(last) };
    format!("Revisions::between({}, {last})", revision(first))
}

fn revision(date: &str) -> String {
    format!("Revision::V{}", date.replace('-', ""))
}

fn camel_case(words: &str) -> String {
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..].to_lowercase();
    words.split(['-', ' ']).map(capitalised).collect()
}
