//! One entry of a host's file, as its host would start it.

use std::collections::BTreeMap;
use std::path::Path;

use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::secrets::{Collector, Secrets};
use serde_json::Value;

use super::variables::Variables;
use super::{Host, home};
use crate::server::launch::env_file;
use crate::server::selection::secrets;
use crate::server::{Access, Endpoint, Launch};
use crate::text_file;

/// What a host on the TypeScript SDK passes on of its own environment.
const FEW_VARIABLES: &[&str] = if cfg!(windows) {
    &[
        "APPDATA",
        "HOMEDRIVE",
        "HOMEPATH",
        "LOCALAPPDATA",
        "PATH",
        "PROCESSOR_ARCHITECTURE",
        "PROGRAMFILES",
        "SYSTEMDRIVE",
        "SYSTEMROOT",
        "TEMP",
        "USERNAME",
        "USERPROFILE",
    ]
} else {
    &["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"]
};

pub fn access(entry: &Value, variables: &mut Variables) -> Result<Access, CannotTest> {
    for (key, consequence) in [
        ("headersHelper", "headersHelper is not run; pass its headers with --header"),
        ("oauth", "there is no sign-in; pass a token with --token-env"),
        ("sandboxEnabled", "it runs without VS Code's sandbox"),
    ] {
        if !matches!(entry[key], Value::Null | Value::Bool(false)) {
            variables.remarks.push(consequence.into());
        }
    }
    let is_remote = text(entry, "type")?.is_some_and(|kind| kind == "sse" || kind.contains("ttp"));
    match (text(entry, "command")?, text(entry, "url")?) {
        (Some(command), url) if !is_remote || url.is_none() => {
            launch(entry, command, variables).map(Access::Stdio)
        }
        (_, Some(url)) => {
            Ok(Access::Http { endpoint: endpoint(entry, url, variables)?, launch: None })
        }
        (_, None) => Err(CannotTest::new("the entry has neither a \"command\" nor a \"url\"")
            .fix("Give it a \"command\" and \"args\" for stdio, or a \"url\" for HTTP.")),
    }
}

fn endpoint(entry: &Value, url: &str, variables: &mut Variables) -> Result<Endpoint, CannotTest> {
    let refused = |error: anyhow::Error| CannotTest::new(format!("{error:#}"));
    let mut endpoint = Endpoint::at(&variables.expand(url)?).map_err(refused)?;
    for (name, value) in pairs(entry, "headers", variables)? {
        endpoint.set_header(&name, value.unwrap_or_default().trim()).map_err(refused)?;
    }
    Ok(endpoint)
}

fn launch(entry: &Value, command: &str, variables: &mut Variables) -> Result<Launch, CannotTest> {
    let (host, request) = (variables.file.host, variables.request);
    let args = match &entry["args"] {
        Value::Null => Some(Vec::new()),
        Value::Array(items) => items.iter().map(scalar).collect(),
        _ => None,
    };
    let args = args.ok_or_else(|| wrong_type("args", "a list of strings"))?;
    let words = std::iter::once(command).chain(args.iter().map(String::as_str));
    let words = words.map(|word| path(word, variables)).collect::<Result<_, _>>()?;
    let mut launch =
        Launch::from_words(words).map_err(|error| CannotTest::new(error.to_string()))?;

    let usual = match host {
        // It has no project, and on macOS its servers start in the root.
        Host::ClaudeDesktop => Path::new("/"),
        _ => &variables.file.workspace,
    };
    let base = request.cwd.unwrap_or(usual).to_owned();
    let own = text(entry, "cwd")?.map(|cwd| path(cwd, variables)).transpose()?;
    launch.cwd = Some(own.map_or(base.clone(), |cwd| base.join(cwd)));
    set_environment(&mut launch, entry, variables)?;

    if command.trim().contains(' ') && launch.executable().is_none() {
        whole_command_line(command, &args, &launch)?;
    }
    Ok(launch)
}

fn set_environment(
    launch: &mut Launch,
    entry: &Value,
    variables: &mut Variables,
) -> Result<(), CannotTest> {
    let host = variables.file.host;
    let own = pairs(entry, "env", variables)?;
    // A null takes a variable away, which inheriting cannot do.
    launch.inherit_env = host != Host::ClaudeDesktop && own.values().all(Option::is_some);
    if !launch.inherit_env {
        let is_passed = |name: &str| {
            host != Host::ClaudeDesktop || FEW_VARIABLES.contains(&name.to_uppercase().as_str())
        };
        launch.env.extend(crate::server::own_variables().filter(|(name, _)| is_passed(name)));
    }
    if let Some(file) = text(entry, "envFile")? {
        let file = variables.file.workspace.join(variables.expand(file)?);
        let text = text_file::read(&file)
            .map_err(|error| CannotTest::new(format!("envFile: {error:#}")))?;
        for (name, value) in env_file::assignments(&text) {
            launch.set_variable(&name, Some(value.clone()));
            variables.secrets.push((name, value));
        }
    }
    for (name, value) in own {
        let value = match (value, launch.variable("PATH")) {
            // VS Code adds to its own PATH, where the others replace it.
            (Some(value), Some(path))
                if host == Host::VsCode && name.eq_ignore_ascii_case("PATH") =>
            {
                let separator = if cfg!(windows) { ';' } else { ':' };
                Some(format!("{}{separator}{value}", path.display()))
            }
            (value, _) => value,
        };
        launch.set_variable(&name, value);
    }
    for (name, value) in variables.request.env {
        launch.set_variable(name, Some(value.clone()));
    }
    Ok(())
}

/// Refuses a `command` that holds its arguments too, and gives the entry as it should be.
fn whole_command_line(command: &str, args: &[String], launch: &Launch) -> Result<(), CannotTest> {
    let Ok(mut split) = Launch::parse(command) else { return Ok(()) };
    let is_path_with_space =
        split.program.contains(['/', '\\']) && launch.find(&split.program).is_none();
    if split.args.is_empty() || is_path_with_space && !split.program.contains("${") {
        return Ok(());
    }
    split.args.extend_from_slice(args);
    let args: Vec<_> =
        split.args.iter().map(|word| Value::from(word.as_str()).to_string()).collect();
    let mut found = Collector::default();
    secrets::in_command(&mut found, &split);
    let secrets = Secrets::from(found);
    let cause = format!(
        "\"command\" is a whole command line, but hosts run no shell: they look for a program \
         named `{command}`"
    );
    let program = Value::from(split.program);
    let fix = format!("Write \"command\": {program}, \"args\": [{}]", args.join(", "));
    Err(CannotTest::new(secrets.mask(&cause)).fix(secrets.mask(&fix)))
}

/// A word that may be a path, of which VS Code expands a leading `~`.
fn path(word: &str, variables: &mut Variables) -> Result<String, CannotTest> {
    let word = variables.expand(word)?;
    Ok(match word.strip_prefix('~').filter(|_| variables.file.host == Host::VsCode) {
        Some(rest) if rest.is_empty() || rest.starts_with(['/', '\\']) => {
            format!("{}{rest}", home().display())
        }
        _ => word,
    })
}

fn text<'a>(entry: &'a Value, key: &str) -> Result<Option<&'a str>, CannotTest> {
    match &entry[key] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text)),
        _ => Err(wrong_type(key, "a string")),
    }
}

/// The expanded values of `env` or `headers`; `None` for a null.
fn pairs(
    entry: &Value,
    key: &str,
    variables: &mut Variables,
) -> Result<BTreeMap<String, Option<String>>, CannotTest> {
    let wrong = || wrong_type(key, "an object whose values are strings");
    let pair = |(name, value): (&String, &Value)| {
        let value = (!value.is_null())
            .then(|| variables.expand_secret(name, &scalar(value).ok_or_else(wrong)?));
        Ok((name.clone(), value.transpose()?))
    };
    match &entry[key] {
        Value::Null => Ok(BTreeMap::new()),
        Value::Object(object) => object.iter().map(pair).collect(),
        _ => Err(wrong()),
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn wrong_type(key: &str, expected: &str) -> CannotTest {
    CannotTest::new(format!("\"{key}\" must be {expected}"))
        .fix("Correct the entry in the host's file.")
}
