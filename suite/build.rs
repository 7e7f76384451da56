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
    needs: Option<String>,
    reach: Option<String>,
    warning_if: Option<String>,
    reason: Option<String>,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let (mut variants, mut rules, mut untestable) = (Vec::new(), String::new(), String::new());
    let (mut row_variants, mut places) = (Vec::new(), Vec::new());
    for path in files_in("requirements")? {
        let area: Area = toml::from_str(&fs::read_to_string(&path)?)
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        for rule in &area.rule {
            variants.push(camel_case(&rule.id));
            writeln!(rules, "{},", rule_literal(rule, &name))?;
            for (index, row) in rule.requirement.iter().enumerate() {
                row_variants.push(camel_case(&row.id));
                places.push(format!("(Rule::{}, {index})", camel_case(&rule.id)));
            }
        }
        for row in &area.untestable {
            let reason = row.reason.as_ref().unwrap_or_else(|| panic!("{} has no reason", row.id));
            let row = row_literal(row);
            writeln!(untestable, "Untestable {{ row: {row}, reason: {reason:?} }},")?;
        }
    }
    let (count, variants) = (variants.len(), variants.join(", "));
    let (row_count, row_variants, places) =
        (row_variants.len(), row_variants.join(", "), places.join(", "));
    let ledger = format!(
        "/// Something that the judge can find. Its documentation is [`Rule::info`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Rule {{ {variants} }}
        impl Rule {{ pub const ALL: [Rule; {count}] = {{ use Rule::*; [{variants}] }}; }}
        static RULES: [RuleInfo; {count}] = [{rules}];
        /// A requirement that a rule watches. Its documentation is [`Row::info`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Row {{ {row_variants} }}
        impl Row {{ pub const ALL: [Row; {row_count}] = {{ use Row::*; [{row_variants}] }}; }}
        static PLACES: [(Rule, usize); {row_count}] = [{places}];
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
    let implied = rule.requirement.iter().filter(|_| has_one_row_at_a_time(rule));
    let implied: Vec<_> = implied.map(|row| format!("Row::{}", camel_case(&row.id))).collect();
    format!(
        "RuleInfo {{ id: {id:?}, area: {area:?}, title: {title:?}, why: {why:?}, fix: {fix:?},
        reach: {reach:?}, scope: {scope}, needs: {needs:?}, severity: {severity},
        revisions: {revisions}, sources: &{sources:?}, requirements: &[{}], implied: &[{}] }}",
        rows.join(","),
        implied.join(",")
    )
}

fn has_one_row_at_a_time(rule: &Rule) -> bool {
    let mut ranges: Vec<_> = rule.requirement.iter().map(|row| bounds(&row.revisions)).collect();
    ranges.sort();
    ranges.windows(2).all(|pair| !pair[0].1.is_empty() && pair[0].1 < pair[1].0)
}

/// The last is empty where the range is open.
fn bounds(range: &str) -> (&str, &str) {
    range.split_once("..").unwrap_or((range, range))
}

fn row_literal(row: &Row) -> String {
    let Row { id, summary, link, needs, reach, warning_if, .. } = row;
    let scope = scope(&row.transport);
    let (level, revisions) = (camel_case(&row.level), revisions(&row.revisions));
    let moved = row.moved.iter().map(|(since, link)| format!("({}, {link:?})", revision(since)));
    format!(
        "Requirement {{ id: {id:?}, level: Level::{level}, revisions: {revisions},
        summary: {summary:?}, scope: {scope}, needs: {needs:?}, reach: {reach:?},
        warning_if: {warning_if:?}, link: {link:?}, moved: &[{}] }}",
        moved.collect::<Vec<_>>().join(",")
    )
}

fn scope(transport: &Option<String>) -> String {
    format!("Scope::{}", camel_case(transport.as_deref().unwrap_or("any")))
}

fn revisions(range: &str) -> String {
    let (first, last) = bounds(range);
    let last = if last.is_empty() { "Revision::NEWEST".to_owned() } else { revision(last) };
    format!("Revisions::between({}, {last})", revision(first))
}

fn revision(date: &str) -> String {
    format!("Revision::V{}", date.replace('-', ""))
}

fn camel_case(words: &str) -> String {
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..].to_lowercase();
    words.split(['-', ' ', '.']).map(capitalised).collect()
}
