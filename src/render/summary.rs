//! What a run exercised and what it did not, in the words that every format for people uses.

use std::collections::BTreeMap;

use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::report::{
    Finding, Launches, Outcome, Report, RequirementOutcome, Server, Tool, ToolStatus,
    TransportKind, Verdict,
};
use mcp_conform_suite::touch::Touch;
use mcp_conform_suite::{policy, safety};

use super::words::{self, count, some_of};

const NAMES_SHOWN: usize = 8;
const READERS_OFFERED: usize = 40;

pub struct Row {
    pub label: String,
    pub parts: Vec<Part>,
}

pub enum Part {
    Prose(String),
    /// Something to copy, which must not be wrapped.
    Code(String),
}

impl Row {
    fn new(label: &str, text: String) -> Self {
        Self { label: label.to_owned(), parts: vec![Part::Prose(text)] }
    }
}

/// The findings that count, those of one rule and severity together, worst first.
pub fn groups(findings: &[Finding]) -> Vec<Vec<&Finding>> {
    let open: Vec<_> = open(findings).collect();
    let alike = |a: &&Finding, b: &&Finding| a.rule == b.rule && a.severity == b.severity;
    open.chunk_by(alike).map(<[_]>::to_vec).collect()
}

fn open(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    findings.iter().filter(|finding| !finding.is_excused())
}

/// What follows the verdict on its line.
pub fn verdict(report: &Report) -> String {
    let mut parts = Vec::new();
    let untested = report.servers.iter().filter(|server| server.untested.is_some()).count();
    match report.servers.as_slice() {
        _ if untested == 0 => {}
        [only] if only.revisions.is_empty() => parts.push("the server could not be tested".into()),
        [_] => parts.push("the server could not be tested to the end".into()),
        all => parts.push(format!("{untested} of {} servers could not be tested", all.len())),
    }
    let with = |test: fn(&Finding) -> bool| report.findings.iter().filter(|f| test(f)).count();
    let off = with(Finding::is_switched_off);
    let known = with(Finding::is_excused) - off;
    match words::tally(open(&report.findings)) {
        tally if !tally.is_empty() => parts.push(tally),
        _ if report.verdict == Verdict::Untested => {}
        _ if known + off > 0 => parts.push("no new findings".into()),
        _ => parts.push("no findings".into()),
    }
    let set_aside = [(known, "known"), (off, "switched off"), (report.fixed.len(), "fixed")];
    parts.extend(numbered(set_aside));
    let tools = || report.servers.iter().flat_map(|server| &server.tools);
    let uncalled = tools().filter(|tool| !tool.status.was_called()).count();
    if let Some(shard) = report.run.shard {
        parts.push(format!("shard {} of {} only", shard.index, shard.count));
    } else if uncalled > 0 && report.run.command != "replay" {
        parts.push(format!("{uncalled} of {} not called", count(tools().count(), "tool")));
    }
    if report.run.interrupted {
        parts.push("interrupted before the end".into());
    }
    parts.join("; ")
}

/// `1 known, 2 fixed`, or `None` if every number is zero.
fn numbered<T: AsRef<str>>(numbers: impl IntoIterator<Item = (usize, T)>) -> Option<String> {
    let present = numbers.into_iter().filter(|(number, _)| *number > 0);
    let parts: Vec<_> = present.map(|(n, what)| format!("{n} {}", what.as_ref())).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

pub fn rows(report: &Report) -> Vec<Row> {
    let mut rows = Vec::new();
    match report.servers.as_slice() {
        [only] if only.revisions.is_empty() => return rows,
        [only] => {
            let revisions: Vec<_> = only.revisions.keys().map(ToString::to_string).collect();
            rows.push(Row::new("server", identity(only)));
            rows.push(Row::new("revisions", revisions.join(", ")));
        }
        all => {
            let parts = all.iter().map(|server| Part::Prose(legality(report, server))).collect();
            rows.push(Row { label: "servers".into(), parts });
        }
    }
    rows.push(protection(&report.servers));
    rows.extend(listed(&report.servers));
    if report.run.command != "replay" {
        rows.extend(tools(&report.servers));
        rows.extend(report.servers.iter().filter_map(not_allowed));
        rows.extend(withheld(&report.servers));
        rows.extend(report.servers.iter().filter_map(needing_outside));
        rows.extend(without_success(&report.servers));
        rows.push(touched(&report.servers));
    }
    rows.push(gaps(&report.servers));
    rows.extend(requirements(&report.servers));
    let run = &report.run;
    let (requests, sessions) = (run.requests as usize, run.sessions as usize);
    let work = format!("{} in {}", count(requests, "request"), count(sessions, "session"));
    rows.push(Row::new("run", format!("{work}, {:.1} s, seed {}", run.seconds, run.seed)));
    rows.retain(|row| !row.parts.is_empty());
    rows
}

/// What the report is about, in a few words.
pub fn title(report: &Report) -> String {
    match report.servers.as_slice() {
        [only] => name(only).to_owned(),
        all => count(all.len(), "server"),
    }
}

/// The shortest name that tells a server from the others of its report.
pub fn name(server: &Server) -> &str {
    server.label.as_deref().or(server.name.as_deref()).unwrap_or("server")
}

/// `text`, behind the server's label if it has one.
pub fn qualified(server: &Server, text: &str) -> String {
    server.label.as_ref().map_or_else(|| text.to_owned(), |label| format!("{label}: {text}"))
}

pub fn identity(server: &Server) -> String {
    let name = server.name.as_deref().unwrap_or("unnamed");
    let version = server.version.iter().map(|version| format!(" {version}")).collect::<String>();
    let sdk = server.sdk.iter().map(|sdk| format!(", on {sdk}")).collect::<String>();
    let transport = match server.transport {
        TransportKind::Stdio => "stdio",
        TransportKind::StreamableHttp => "Streamable HTTP",
        TransportKind::Sse => "HTTP+SSE",
    };
    format!("{name}{}{sdk}, over {transport}", version.trim_end())
}

fn legality(report: &Report, server: &Server) -> String {
    let own = || open(&report.findings).filter(|finding| finding.server == server.label);
    let verdict = if server.untested.is_some() {
        Verdict::Untested
    } else if own().any(|finding| finding.fails(report.fail_on)) {
        Verdict::Fail
    } else {
        Verdict::Pass
    };
    let mut parts = vec![verdict.to_string(), words::tally(own())];
    if !server.revisions.is_empty() {
        parts.push(identity(server));
        parts.push(words::revisions(&server.revisions.keys().copied().collect::<Vec<_>>()));
    }
    parts.retain(|part| !part.is_empty());
    qualified(server, &parts.join("; "))
}

fn protection(servers: &[Server]) -> Row {
    let line = |server: &Server| {
        let protection = server.protection.as_ref().filter(|_| !server.revisions.is_empty())?;
        let reason = protection.reason.as_deref().unwrap_or_default();
        let held = match protection.launches {
            Launches::Sealed if protection.allows_writes => {
                "sealed: only writes under --allow-write were kept.".into()
            }
            Launches::Sealed => {
                "sealed: the server's writes were thrown away, and it reached nothing outside."
                    .into()
            }
            Launches::Mixed => format!("sealed, and also live: {reason}."),
            Launches::Live => format!("none, every launch was live: {reason}."),
        };
        let remedy = protection.remedy.iter().map(|it| format!(" {it}")).collect::<String>();
        Some(Part::Prose(qualified(server, &(held + &remedy))))
    };
    Row { label: "sandbox".into(), parts: servers.iter().filter_map(line).collect() }
}

/// Tools that did the same share a line.
fn touched(servers: &[Server]) -> Row {
    let mut lines = Vec::new();
    for server in servers {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for tool in &server.tools {
            // The worst kind of change, and the first thing that it tried to reach.
            let change = tool.touched.iter().find(|touch| touch.changes_data());
            let refusal = tool.touched.iter().find(|touch| touch.is_refusal());
            if change.or(refusal).is_some() {
                alike.entry((change, refusal)).or_default().push(tool.name.as_str());
            }
        }
        lines.extend(alike.into_iter().map(|((change, refusal), names)| {
            let did = Vec::from_iter(change.into_iter().chain(refusal).map(deed));
            qualified(server, &format!("{}: {}", some_of(&names, 3), did.join(", ")))
        }));
    }
    let lines = words::capped(lines, NAMES_SHOWN);
    Row { label: "touched".into(), parts: lines.into_iter().map(Part::Prose).collect() }
}

pub fn deed(touch: &Touch) -> String {
    if touch.is_refusal() { format!("tried to reach {}", touch.target) } else { touch.to_string() }
}

fn gaps(servers: &[Server]) -> Row {
    let all =
        servers.iter().flat_map(|server| server.gaps.iter().map(|gap| qualified(server, gap)));
    let lines = words::capped(all.collect(), NAMES_SHOWN);
    Row { label: "left out".into(), parts: lines.into_iter().map(Part::Prose).collect() }
}

fn listed(servers: &[Server]) -> Option<Row> {
    let total = |length: fn(&Server) -> usize| servers.iter().map(length).sum::<usize>();
    let kinds = [
        (total(|server| server.tools.len()), "tool"),
        (total(|server| server.prompts.len()), "prompt"),
        (total(|server| server.resources.len()), "resource"),
        (total(|server| server.resource_templates.len()), "resource template"),
    ];
    let present = kinds.iter().filter(|(number, _)| *number > 0);
    let parts: Vec<_> = present.map(|&(number, kind)| count(number, kind)).collect();
    (!parts.is_empty()).then(|| Row::new("listed", parts.join(", ")))
}

pub fn status(status: ToolStatus) -> &'static str {
    match status {
        ToolStatus::Succeeded => "succeeded",
        ToolStatus::NeverSucceeded => "never succeeded",
        ToolStatus::Unsatisfiable => "without valid arguments",
        ToolStatus::Withheld => "withheld",
        ToolStatus::NotReached => "not reached",
        ToolStatus::NotAllowed => "not allowed",
    }
}

fn tools(servers: &[Server]) -> Option<Row> {
    let all = || servers.iter().flat_map(|server| &server.tools);
    let mut statuses = BTreeMap::new();
    all().for_each(|tool| *statuses.entry(tool.status).or_default() += 1);
    let mut text = numbered(statuses.into_iter().rev().map(|(kind, n)| (n, status(kind))))?;
    let coverage = || all().filter_map(|tool| tool.coverage);
    let total = coverage().fold(0, |sum, cases| cases.total.saturating_add(sum));
    if total > 0 {
        let covered = coverage().fold(0, |sum, cases| cases.covered.saturating_add(sum));
        text += &format!("; {covered} of {} sent", count(total, "schema case"));
    }
    Some(Row::new("tools", text))
}

fn names(server: &Server, wanted: impl Fn(&Tool) -> bool) -> Vec<&str> {
    server.tools.iter().filter(|tool| wanted(tool)).map(|tool| tool.name.as_str()).collect()
}

fn not_allowed(server: &Server) -> Option<Row> {
    let names = names(server, |tool| tool.status == ToolStatus::NotAllowed);
    if names.is_empty() {
        return None;
    }
    let mut row = Row::new("not called", qualified(server, &some_of(&names, NAMES_SHOWN)));
    if server.protection.as_ref().is_some_and(|it| it.launches != Launches::Live) {
        row.parts
            .push(Part::Prose("--call none leaves out all that no other --call names.".into()));
        return Some(row);
    }
    let why = "Outside a sandbox, only tools marked read-only are called by default.";
    row.parts.push(Part::Prose(why.into()));
    Some(with_options_to_call(row, server, &names))
}

fn needing_outside(server: &Server) -> Option<Row> {
    let names = names(server, |tool| tool.needs_outside);
    if names.is_empty() {
        return None;
    }
    let mut row = Row::new("need outside", qualified(server, &some_of(&names, NAMES_SHOWN)));
    let why = "These failed for want of the network or a socket, and were not tried live.";
    row.parts.push(Part::Prose(why.into()));
    let changes_data = |tool: &Tool| tool.touched.iter().any(Touch::changes_data);
    let writers = self::names(server, |tool| tool.needs_outside && changes_data(tool));
    if !writers.is_empty() {
        let writers = some_of(&writers, NAMES_SHOWN);
        row.parts.push(Part::Prose(format!("{writers} changed data in the sandbox.")));
    }
    let others = self::names(server, |tool| tool.needs_outside && !changes_data(tool));
    Some(with_options_to_call(row, server, &others))
}

fn with_options_to_call(mut row: Row, server: &Server, names: &[&str]) -> Row {
    // `--call` holds for every server of a host's file, where a name may mean something else.
    let scope = server.label.iter().map(|label| option("server", label) + " ").collect::<String>();
    let mut advise = |prose: String, options: &str| {
        row.parts.extend([Part::Prose(prose), Part::Code(format!("{scope}{options}"))]);
    };
    let readers: Vec<_> = names.iter().filter(|name| safety::looks_like_reader(name)).collect();
    if !readers.is_empty() {
        let which = match readers.len() {
            ..=READERS_OFFERED => "those".to_owned(),
            all => format!("the first {READERS_OFFERED} of the {all}"),
        };
        let options = readers.iter().take(READERS_OFFERED);
        let options: Vec<_> = options.map(|name| option("call", &policy::glob_for(name))).collect();
        advise(format!("To call {which} that look like readers, live:"), &options.join(" "));
    }
    advise("To call all live, even those that change data:".into(), "--call all");
    row
}

fn option(name: &str, value: &str) -> String {
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!("--{name}{separator}{}", shell_words::quote(value))
}

fn withheld(servers: &[Server]) -> Option<Row> {
    let advice = "These may change or destroy data, and no arguments were found that are sure to \
                  spare yours. To have one called, give it an example in mcp-conform.toml. It is \
                  sent as it stands, several times:";
    needing_examples(servers, "withheld", |tool| tool.status == ToolStatus::Withheld, advice)
}

fn without_success(servers: &[Server]) -> Option<Row> {
    let advice = "To have their results checked, give arguments that work in mcp-conform.toml:";
    let stuck = |tool: &Tool| {
        matches!(tool.status, ToolStatus::NeverSucceeded | ToolStatus::Unsatisfiable)
            && !tool.needs_outside
    };
    needing_examples(servers, "no success", stuck, advice)
}

fn needing_examples(
    servers: &[Server],
    label: &str,
    stuck: fn(&Tool) -> bool,
    advice: &str,
) -> Option<Row> {
    let first = servers.iter().flat_map(|server| &server.tools).find(|tool| stuck(tool))?;
    let all = servers.iter().flat_map(|server| {
        names(server, stuck).into_iter().map(move |name| qualified(server, name))
    });
    let schema = &first.definition["inputSchema"];
    let required = schema.list("required").iter().filter_map(|name| name.as_str());
    let optional = schema.entries("properties").map(|(name, _)| name.as_str());
    let optional = optional.filter(|_| schema.list("required").is_empty());
    let arguments = required.chain(optional).take(NAMES_SHOWN);
    let blank = |name| match schema["properties"][name]["type"].as_str() {
        Some("integer" | "number" | "boolean") => "…",
        Some("array") => "[…]",
        Some("object") => "{ … }",
        _ => "\"…\"",
    };
    let arguments: Vec<_> =
        arguments.map(|name| format!(" {} = {}", toml_key(name), blank(name))).collect();
    let mut row = Row::new(label, some_of(&all.collect::<Vec<_>>(), NAMES_SHOWN));
    row.parts.extend([
        Part::Prose(advice.into()),
        Part::Code("[examples]".into()),
        Part::Code(format!("{} = [{{{} }}]", toml_key(&first.name), arguments.join(","))),
    ]);
    Some(row)
}

fn toml_key(name: &str) -> String {
    let bare = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let quoted = || serde_json::Value::from(name).to_string();
    if !name.is_empty() && name.bytes().all(bare) { name.to_owned() } else { quoted() }
}

/// The outcome of a requirement over all revisions.
pub fn overall(row: &RequirementOutcome) -> Outcome {
    row.outcomes.values().copied().max().unwrap_or(Outcome::NotApplicable)
}

pub fn outcome(outcome: Outcome) -> String {
    outcome.to_string().replace('-', " ")
}

fn requirements(servers: &[Server]) -> Option<Row> {
    let mut outcomes = BTreeMap::new();
    for row in servers.iter().flat_map(|server| &server.requirements) {
        *outcomes.entry(overall(row)).or_default() += 1;
    }
    let text = numbered(outcomes.into_iter().rev().map(|(kind, n)| (n, outcome(kind))))?;
    Some(Row::new("requirements", text))
}
