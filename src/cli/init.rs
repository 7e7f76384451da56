//! `mcp-conform init`: start the server, ask which tools may be called, and write the file.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgMatches, Args};
use mcp_conform_suite::report::{Report, Tool};
use mcp_conform_suite::script::Script;
use mcp_conform_suite::secrets::Secrets;
use mcp_conform_suite::{policy, safety};
use toml::Value;

use super::config::{FILE_NAME, Tables};
use super::options::Options;
use super::runner::Runner;
use super::signals::{INTERRUPTED, Interruption};
use crate::atomic_file;
use crate::escape;
use crate::render::{self, Format, Outputs, words};
use crate::run::Job;
use crate::server::Launch;
use crate::stderr;

#[derive(Args, Debug)]
pub struct InitArgs {
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    options: Options,
}

/// Options that are not written: they are for this run, or are written in another way.
const PASSING: [&str; 7] = ["force", "config", "verbose", "shard", "cmd", "words", "call"];
/// Options whose values are secrets, which a file under version control must not hold.
const SECRET: [&str; 3] = ["env", "header", "input"];
/// The start of the name of a variable that the user is to set.
const VARIABLE: &str = "MCP_SECRET_";
const SUMMARY_CHARACTERS: usize = 48;

pub async fn run(mut args: InitArgs, given: &ArgMatches) -> Result<ExitCode> {
    let path = args.options.run.config.clone().unwrap_or_else(|| FILE_NAME.into());
    ensure!(args.force || !path.exists(), "{} exists already; --force replaces it", path.display());
    atomic_file::check_writable(&path)?;
    let is_interactive = io::stdin().is_terminal() && io::stderr().is_terminal();
    let target = &mut args.options.target;
    let is_named = target.cmd.is_some() || target.url.is_some() || target.host_config.is_some();
    if is_interactive && !is_named && target.words.is_empty() {
        match ask("The command that starts your server, or its URL")? {
            url if url.starts_with("http") && url.contains("://") => target.url = Some(url),
            command => target.cmd = Some(command),
        }
    }

    let mut runner = Runner::new(&args.options, &Tables::default())?;
    let mut call = std::mem::replace(&mut runner.settings.call, vec!["none".into()]);
    let listing = Script::parse("steps: [list: tools]").expect("the script is valid");
    let report = runner.run(&Job::Replay(vec![listing]), &mut Interruption::listen()?).await.report;
    if report.run.interrupted {
        return Ok(ExitCode::from(INTERRUPTED));
    }
    if report.servers.iter().all(|server| server.untested.is_some() && server.tools.is_empty()) {
        Outputs::prepare(Format::Text, &[])?.write(&report)?;
        bail!("{} was not written, since the server could not be tested", path.display());
    }
    let (read_only, others): (Vec<&Tool>, Vec<&Tool>) =
        tools(&report).partition(|tool| safety::is_read_only(&tool.name, &tool.definition));
    render::print(&overview(&read_only, &others))?;
    if is_interactive && call.is_empty() && !others.is_empty() {
        call = choose(&others)?;
    }

    let text = file_text(&args.options, given, &path, &call, &others, &runner.secrets)?;
    atomic_file::write_atomically(&path, &text)?;
    let option = args.options.run.config.map(|path| format!(" --config {}", path.display()));
    let next = format!("Run `mcp-conform{}` to check the server.", option.unwrap_or_default());
    let advice = if call.is_empty() && !others.is_empty() {
        "\nNone of the numbered tools is allowed outside the sandbox yet; `call` in that file allows them."
    } else {
        ""
    };
    render::print(&format!("\nWrote {}. {next}{advice}\n", path.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn tools(report: &Report) -> impl Iterator<Item = &Tool> {
    report.servers.iter().flat_map(|server| &server.tools)
}

fn overview(read_only: &[&Tool], others: &[&Tool]) -> String {
    let mut text = format!(
        "Found {}. In the sandbox, all are called.\n",
        words::count(read_only.len() + others.len(), "tool")
    );
    if !read_only.is_empty() {
        let names: Vec<_> = read_only.iter().map(|tool| escape::line(&tool.name)).collect();
        text += &format!(
            "\nMarked read-only, so also called outside it: {}\n",
            words::some_of(&names, 20)
        );
    }
    if !others.is_empty() {
        text += "\nNot marked read-only, so called outside it only if you allow that:\n";
    }
    for (number, tool) in (1..).zip(others) {
        let description = tool.definition["description"].as_str().unwrap_or_default();
        let first_line = description.trim().lines().next().unwrap_or_default();
        let summary = match first_line.char_indices().nth(SUMMARY_CHARACTERS) {
            Some((end, _)) => format!("{}…", &first_line[..end]),
            None => first_line.to_owned(),
        };
        let row =
            format!("{number:>4}  {:<24} {}", escape::line(&tool.name), escape::line(&summary));
        text += &format!("{}\n", row.trim_end());
    }
    text
}

fn choose(tools: &[&Tool]) -> Result<Vec<String>> {
    loop {
        let answer =
            ask("\nCalls outside the sandbox may change your data. Which tools may get them?\n\
             Numbers, names or `all`; Enter for none of these")?;
        match understand(&answer, tools) {
            Ok(call) => return Ok(call),
            Err(error) => stderr::complain(&error),
        }
    }
}

fn understand(answer: &str, tools: &[&Tool]) -> Result<Vec<String>> {
    let choice = |word: &str| {
        let numbered = word.parse::<usize>().ok().and_then(|n| tools.get(n.checked_sub(1)?));
        let tool = numbered.or_else(|| tools.iter().find(|tool| tool.name == word));
        tool.map(|tool| policy::glob_for(&tool.name))
            .with_context(|| format!("{word} is not in the list"))
    };
    match answer {
        "all" => Ok(vec!["all".into()]),
        "none" => Ok(Vec::new()),
        _ => answer.split([' ', ',']).filter(|word| !word.is_empty()).map(choice).collect(),
    }
}

fn ask(question: &str) -> Result<String> {
    write!(io::stderr(), "{question}: ")?;
    let answer = io::stdin().lines().next().context("the question was not answered")??;
    Ok(answer.trim().to_owned())
}

fn file_text(
    options: &Options,
    given: &ArgMatches,
    path: &Path,
    call: &[String],
    others: &[&Tool],
    secrets: &Secrets,
) -> Result<String> {
    let target = &options.target;
    let mut text = String::from(
        "# Any option of `mcp-conform help` can stand here. The command line wins.\n\n",
    );
    let joined = (!target.words.is_empty()).then(|| Launch::join(&target.words));
    let command = target.cmd.clone().or(joined);
    let mut keys: Vec<(String, Value)> = Vec::new();
    keys.extend(command.clone().map(|command| ("cmd".into(), command.into())));
    keys.extend(target.url.clone().map(|url| ("url".into(), url.into())));
    // Paths in the file are relative to the file.
    let is_here =
        path.parent().is_none_or(|folder| folder == Path::new("") || folder == Path::new("."));
    if !is_here && command.is_some() && target.cwd.is_none() {
        keys.push(("cwd".into(), std::env::current_dir()?.display().to_string().into()));
    }
    let mut secret = Vec::new();
    for id in super::config::given_options(given).filter(|id| !PASSING.contains(id) && *id != "url")
    {
        let key = id.replace('_', "-");
        let raw = given.get_raw(id).into_iter().flatten();
        let mut values: Vec<_> = raw.map(|value| value.to_string_lossy().into_owned()).collect();
        if SECRET.contains(&id) {
            secret.push(format!("--{key}"));
            continue;
        }
        if let (Ok(Some(path)), false) = (given.try_get_one::<PathBuf>(id), is_here) {
            values = vec![std::path::absolute(path)?.display().to_string()];
        }
        keys.push((key, if values.len() == 1 { values.remove(0).into() } else { values.into() }));
    }
    if !secret.is_empty() {
        stderr::note(&format!(
            "the values of {} are not saved, since they may be secrets. The server inherits what \
             you export, and --token-env reads a token from a variable.",
            secret.join(" and ")
        ));
    }
    let mut variables = Vec::new();
    for (key, mut value) in keys {
        if let (Value::String(text), true) =
            (&mut value, super::variables::OPTIONS.contains(&&*key))
        {
            *text = with_variables(text, secrets, &mut variables);
        }
        text += &format!("{key} = {value}\n");
    }
    if !variables.is_empty() {
        let names: Vec<_> = variables.into_iter().map(|(name, _)| name).collect();
        stderr::note(&format!(
            "what may be a secret is not saved. Set {} to what the file leaves out, or write it \
             there if it is no secret.",
            names.join(" and ")
        ));
    }
    text += "\n# Outside the sandbox, only tools marked read-only are called. Add others by name or glob, or \"all\".\n";
    text += &match call {
        [] => {
            let readers = others.iter().filter(|tool| safety::looks_like_reader(&tool.name));
            let readers: Vec<_> =
                readers.take(5).map(|tool| policy::glob_for(&tool.name)).collect();
            format!("# call = {}\n", escape::line(&Value::from(readers).to_string()))
        }
        _ => format!("call = {}\n", Value::from(call.to_vec())),
    };
    Ok(text + MORE)
}

/// `text` with a variable for each secret. `variables` gathers their names and values.
fn with_variables(text: &str, secrets: &Secrets, variables: &mut Vec<(String, String)>) -> String {
    let (mut written, mut copied) = (String::new(), 0);
    for (name, place) in secrets.places(text) {
        let value = &text[place.clone()];
        let at = variables.iter().position(|(_, known)| known == value).unwrap_or_else(|| {
            let is_exported = std::env::var(name).is_ok_and(|exported| exported == value);
            let earlier = variables.iter().filter(|(name, _)| name.starts_with(VARIABLE)).count();
            let numbered = format!("{VARIABLE}{}", earlier + 1);
            variables.push((if is_exported { name.into() } else { numbered }, value.into()));
            variables.len() - 1
        });
        written += &format!("{}${{env:{}}}", &text[copied..place.start], variables[at].0);
        copied = place.end;
    }
    written + &text[copied..]
}

const MORE: &str = r#"
# fail-on = "warning"

# Arguments that are known to work, for a tool that needs real ids.
# [examples]
# get_user = { user_id = 1 }
"#;

#[cfg(test)]
mod tests {
    use mcp_conform_suite::report::ToolStatus;

    use super::*;

    #[test]
    fn an_answer_names_tools_by_number_or_name() {
        let tools = ["save", "drop"].map(|name| Tool {
            name: name.into(),
            definition: serde_json::Value::Null,
            status: ToolStatus::NotAllowed,
            coverage: None,
            touched: Default::default(),
            needs_outside: false,
        });
        let tools: Vec<_> = tools.iter().collect();
        assert_eq!(understand("2, save", &tools).unwrap(), ["drop", "save"]);
        assert!(understand("", &tools).unwrap().is_empty());
        for wrong in ["0", "3", "yes"] {
            assert!(understand(wrong, &tools).is_err(), "{wrong}");
        }
    }
}
