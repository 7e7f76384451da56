//! mcp-conform.toml. Its keys become options ahead of those on the command line, so that one
//! definition serves both.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint};
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::waiver::Override;
use serde::Deserialize;
use toml::de::{DeTable, DeValue};
use toml::{Spanned, Value};

use crate::render::explain;
use crate::server::{Endpoint, Launch};
use crate::stderr;
use crate::text_file;
use crate::versions::PLACEHOLDER;

pub const FILE_NAME: &str = "mcp-conform.toml";

const TABLES: [&str; 2] = ["examples", "rule"];
/// A number is an amount here. Anywhere else it is a text without its quotes.
const AMOUNTS: [&str; 7] =
    ["seed", "jobs", "timeout", "duration", "limit", "max-message-size", "max-list-items"];
/// The keys that name a server. The command line replaces them together.
const TARGET: [&str; 4] = ["cmd", "url", "host-config", "server"];
/// These go to the file's own server alone.
const CREDENTIALS: [&str; 9] = [
    "header",
    "token-env",
    "other-token-env",
    "client-id",
    "client-secret-env",
    "token-url",
    "scope",
    "resource",
    "input",
];
/// These hold only for the server that the file names, if it names one.
const PERMISSIONS: [&str; 6] = ["env", "cwd", "call", "reset", "sandbox", "allow-write"];
/// The keys that may be tables, with what stands between a name and its value. The command line
/// adds to these.
const NAMED_VALUES: [(&str, &str); 4] =
    [("limit", "="), ("env", "="), ("input", "="), ("header", ": ")];

/// What only the file can say.
#[derive(Clone, Debug, Default)]
pub struct Tables {
    pub examples: BTreeMap<String, Vec<serde_json::Value>>,
    pub overrides: Vec<Override>,
}

pub struct ConfigFile {
    path: PathBuf,
    text: String,
    keys: BTreeMap<Spanned<String>, Value>,
}

impl ConfigFile {
    /// The file that `--config` names, or else the one in the working directory.
    pub fn find(given: &ArgMatches) -> Result<Option<Self>> {
        let path = match given.get_one::<PathBuf>("config") {
            Some(path) => path.clone(),
            None if Path::new(FILE_NAME).exists() => FILE_NAME.into(),
            None => return Ok(None),
        };
        let mut file = Self { text: text_file::read(&path)?, path, keys: BTreeMap::new() };
        file.keys = file.parse()?;
        for (key, written) in DeTable::parse(&file.text)?.get_ref() {
            let name: &str = key.get_ref();
            if let Some(value) = file.keys.get_mut(name)
                && !TABLES.iter().chain(&AMOUNTS).any(|other| *other == name)
            {
                keep_spelling(value, written, &file.text);
            }
        }
        Ok(Some(file))
    }

    /// The options that the file adds to `given`, which were given to `command` of `root`.
    pub fn arguments(
        &self,
        root: &Command,
        command: &Command,
        given: &ArgMatches,
    ) -> Result<Vec<OsString>> {
        let options = configurable_options(root);
        let is_given = |key: &str| given_options(given).any(|id| id.replace('_', "-") == key);
        let has = |key: &str| self.keys.contains_key(key);
        let is_replaced = ["cmd", "words", "url", "host-config"].into_iter().any(is_given);
        let is_stdio = is_replaced && !is_given("url") && !is_given("host-config");
        let is_elsewhere = TARGET.into_iter().any(has) && self.is_elsewhere(given);
        let mut arguments = Vec::new();
        let mut withheld = BTreeSet::new();
        for (spanned, value) in &self.keys {
            let key = spanned.get_ref().as_str();
            self.check_table(spanned, value, &options)?;
            if TABLES.contains(&key) {
                continue;
            }
            let Some(option) = options.get(key) else {
                let nearest = nearest(key, options.keys().copied().chain(TABLES));
                let advice = match key {
                    "args" => "arguments go into `cmd`".into(),
                    _ => format!("the nearest is `{nearest}`"),
                };
                let message = format!("unknown key `{key}`; {advice}");
                return Err(self.mistake(spanned.span(), &message));
            };
            let words = self.words(key, option, value).map_err(|problem| {
                self.mistake(spanned.span(), &format!("cannot use `{key}`: {problem}"))
            })?;
            let is_overridden = is_given(key)
                && NAMED_VALUES.iter().all(|(named, _)| *named != key)
                || is_replaced && TARGET.contains(&key);
            // `matrix` and `bisect` must not write their grid over the check's report.
            let is_foreign = ["format", "report"].contains(&key)
                && command.get_arguments().any(|own| own.get_id() == "sdk");
            if is_overridden
                || is_foreign
                || command.get_arguments().all(|own| own.get_long() != Some(key))
            {
                continue;
            }
            let is_restriction = words == ["--call=none"] || words == ["--sandbox=require"];
            let is_permission = PERMISSIONS.contains(&key) && !is_restriction;
            if is_elsewhere && is_permission
                || (is_elsewhere || is_stdio) && CREDENTIALS.contains(&key)
            {
                withheld.insert(key);
            } else {
                arguments.extend(words);
            }
        }
        if has("cmd") && !has("cwd") && !is_replaced && !is_given("cwd") {
            arguments.push(option_word("cwd", self.resolve(".").as_os_str()));
        }
        if !withheld.is_empty() {
            let (path, keys) = (self.path.display(), Vec::from_iter(withheld).join(", "));
            stderr::note(&format!(
                "{path} is for another server, so this run does not use its {keys}"
            ));
        }
        Ok(arguments)
    }

    pub fn tables(&self) -> Result<Tables> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Written {
            examples: BTreeMap<Spanned<String>, Value>,
            rule: Vec<Spanned<Override>>,
        }
        let written: Written = self.parse()?;
        let mut tables = Tables::default();
        for (tool, examples) in written.examples {
            let examples = match to_json(examples) {
                serde_json::Value::Array(examples) => examples,
                example => vec![example],
            };
            if !examples.iter().all(serde_json::Value::is_object) {
                let message = "an example is a table of arguments, as in get_user = { id = 1 }";
                return Err(self.mistake(tool.span(), message));
            }
            tables.examples.insert(tool.into_inner(), examples);
        }
        for entry in written.rule {
            let Override { id, reason, .. } = entry.get_ref();
            if Rule::from_id(id).is_none() {
                let suggestion = explain::suggestion(id, Rule::ALL.into_iter().map(Rule::id));
                let message = format!("unknown rule `{id}`; {suggestion}");
                return Err(self.mistake(entry.span(), &message));
            }
            if reason.trim().is_empty() {
                return Err(self.mistake(entry.span(), "`reason` must say why; reports show it"));
            }
            tables.overrides.push(entry.into_inner());
        }
        Ok(tables)
    }

    /// Refuses the mistakes that TOML's headings invite.
    fn check_table(
        &self,
        key: &Spanned<String>,
        value: &Value,
        options: &BTreeMap<&str, &Arg>,
    ) -> Result<()> {
        let Value::Table(table) = value else { return Ok(()) };
        let name = key.get_ref().as_str();
        let stray = (table.iter())
            .find(|(inner, value)| !value.is_table() && options.contains_key(inner.as_str()));
        let message = match (name, stray) {
            ("rule", _) => "write [[rule]], with two pairs of brackets".into(),
            ("examples", Some((_, Value::Array(list)))) if list.iter().all(Value::is_table) => {
                return Ok(());
            }
            // These may have any name, so it may be meant.
            ("env" | "header" | "input", Some((inner, _))) => {
                let path = self.path.display();
                stderr::note(&format!(
                    "{path} has `{inner}` under [{name}]; to be the option, it goes above the \
                     first heading"
                ));
                return Ok(());
            }
            (_, Some((inner, _))) => {
                format!("`{inner}` stands under [{name}], but options go above the first heading")
            }
            _ => return Ok(()),
        };
        Err(self.mistake(key.span(), &message))
    }

    /// Whether the command line names a command, a URL or a host's file that this file does not.
    fn is_elsewhere(&self, given: &ArgMatches) -> bool {
        let own = |key| self.keys.get(key).and_then(Value::as_str);
        let host_file = own("host-config").map(|path| self.resolve(path).canonicalize().ok());
        let words =
            |line: &str| Some(Vec::from_iter(Launch::parse(line).ok()?.words().map(String::from)));
        let own_command = match self.keys.get("cmd") {
            Some(Value::Array(items)) => items.iter().map(|item| scalar(item).ok()).collect(),
            _ => own("cmd").and_then(words),
        };
        let command = match given.get_many::<String>("words") {
            Some(split) => Some(split.cloned().collect()),
            None => given.get_one::<String>("cmd").and_then(|line| words(line)),
        };
        // A command may only be what starts the server at the file's URL.
        let starts_own = own_command.is_none() && given.contains_id("url");
        command.is_some() && command != own_command && !starts_own
            || given.get_one::<String>("url").is_some_and(|url| Some(url.as_str()) != own("url"))
            || (given.get_one::<PathBuf>("host_config"))
                .is_some_and(|path| Some(path.canonicalize().ok()) != host_file)
    }

    /// A key and its value as they would stand on the command line.
    fn words(&self, key: &str, option: &Arg, value: &Value) -> Result<Vec<OsString>, String> {
        if !option.get_action().takes_values() {
            let is_on = value.as_bool().ok_or("it takes true or false")?;
            return Ok(Vec::from_iter(is_on.then(|| format!("--{key}").into())));
        }
        let separator = NAMED_VALUES.iter().find(|(named, _)| *named == key);
        let texts = match (value, separator) {
            (Value::Table(table), Some((_, separator))) => (table.iter())
                .map(|(name, value)| Ok(format!("{name}{separator}{}", scalar(value)?)))
                .collect::<Result<_, String>>()?,
            (Value::Array(items), _) => {
                let items = items.iter().map(scalar).collect::<Result<Vec<_>, _>>()?;
                match option.get_action() {
                    ArgAction::Append => items,
                    _ if key == "cmd" || key == "reset" => vec![Launch::join(&items)],
                    _ => return Err("it takes one value, not a list".into()),
                }
            }
            (Value::Boolean(_), _) if key == "call" => {
                return Err(r#"it takes "all", "none" or names of tools"#.into());
            }
            _ => vec![scalar(value)?],
        };
        let usable = |text: &String| match key {
            "cmd" | "reset" => Launch::parse(text).map(drop),
            "token-url" => Endpoint::at(text).map(drop),
            // `matrix` fills in a version first.
            "url" if !text.contains(PLACEHOLDER) => Endpoint::at(text).map(drop),
            _ => Ok(()),
        };
        texts.iter().try_for_each(usable).map_err(|error| format!("{error:#}"))?;
        let value = |text: String| match option.get_value_hint() {
            ValueHint::FilePath | ValueHint::DirPath => self.resolve(&text).into(),
            _ => OsString::from(text),
        };
        let values: Vec<_> = texts.into_iter().map(value).collect();
        check(option, &values)?;
        Ok(values.iter().map(|value| option_word(key, value)).collect())
    }

    fn resolve(&self, path: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(path)
    }

    fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|error| {
            let is_escape = ["escape", "unicode"].iter().any(|it| error.message().contains(it));
            let advice = if is_escape { "; put a Windows path in 'single quotes'" } else { "" };
            self.mistake(error.span().unwrap_or_default(), &format!("{}{advice}", error.message()))
        })
    }

    /// The line itself is not shown, since it may hold a secret.
    fn mistake(&self, span: Range<usize>, message: &str) -> anyhow::Error {
        let before = &self.text[..self.text.floor_char_boundary(span.start)];
        let line = before.matches('\n').count() + 1;
        anyhow!("{}, line {line}: {message}", self.path.display())
    }
}

/// The options of every command that reads the file, by name.
fn configurable_options(root: &Command) -> BTreeMap<&str, &Arg> {
    let commands = root.get_subcommands().chain([root]).filter(|command| reads_file(command));
    let options = commands.flat_map(Command::get_arguments);
    let mut options: BTreeMap<_, _> =
        options.filter_map(|arg| Some((arg.get_long()?, arg))).collect();
    options.retain(|&key, _| !["config", "help", "version"].contains(&key));
    options
}

/// The ids of the options that stand on the command line.
pub fn given_options(given: &ArgMatches) -> impl Iterator<Item = &str> {
    // The group of a flattened struct has an id too, which is that struct's name.
    let ids = given.ids().map(clap::Id::as_str).filter(|id| id.starts_with(char::is_lowercase));
    ids.filter(|id| given.value_source(id) == Some(ValueSource::CommandLine))
}

pub fn reads_file(command: &Command) -> bool {
    command.get_name() != "init" && command.get_arguments().any(|arg| arg.get_id() == "config")
}

/// Lets the option's own parser judge the values now, while their line is known.
fn check(option: &Arg, values: &[OsString]) -> Result<(), String> {
    let parser = option.get_value_parser().clone();
    let alone = Arg::new("value").long("value").action(ArgAction::Append).value_parser(parser);
    let words = values.iter().map(|value| option_word("value", value));
    let parsed = Command::new("").no_binary_name(true).arg(alone).try_get_matches_from(words);
    parsed.map(drop).map_err(|error| {
        let choices = option.get_possible_values();
        let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
        error
            .source()
            .map_or_else(|| format!("it takes one of {}", choices.join(", ")), ToString::to_string)
    })
}

fn option_word(key: &str, value: &OsStr) -> OsString {
    [OsStr::new(&format!("--{key}=")), value].into_iter().collect()
}

/// Turns numbers and dates into the text that they were written as, so that 3.10 is not 3.1.
fn keep_spelling(value: &mut Value, written: &Spanned<DeValue>, text: &str) {
    match (value, written.get_ref()) {
        (Value::Array(items), DeValue::Array(written)) => {
            items
                .iter_mut()
                .zip(written.iter())
                .for_each(|(item, it)| keep_spelling(item, it, text));
        }
        (Value::Table(table), DeValue::Table(written)) => {
            for (key, written) in written {
                table
                    .get_mut(&**key.get_ref())
                    .into_iter()
                    .for_each(|it| keep_spelling(it, written, text));
            }
        }
        (Value::String(_) | Value::Boolean(_), _) => {}
        (value, _) => *value = text[written.span()].into(),
    }
}

fn scalar(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Array(_) | Value::Table(_) => {
            Err(format!("it does not take this {}", value.type_str()))
        }
        _ => Ok(value.to_string()),
    }
}

fn to_json(value: Value) -> serde_json::Value {
    match value {
        Value::String(text) => text.into(),
        Value::Integer(number) => number.into(),
        Value::Float(number) => number.into(),
        Value::Boolean(truth) => truth.into(),
        Value::Datetime(date) => date.to_string().into(),
        Value::Array(items) => items.into_iter().map(to_json).collect(),
        Value::Table(table) => {
            table.into_iter().map(|(key, value)| (key, to_json(value))).collect()
        }
    }
}

pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> &'a str {
    let word: String = word.chars().take(100).collect::<String>().to_lowercase();
    let likeness = |known: &str| strsim::jaro_winkler(&word, known);
    known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}
