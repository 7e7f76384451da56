//! Writes a script for each finding, and the command that replays it.

use std::collections::{BTreeMap, HashSet};
use std::hash::Hasher;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fnv::FnvHasher;
use mcp_conform_suite::blame::Identity;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::{Finding, Severity};
use mcp_conform_suite::script::{Reproduces, Script};
use mcp_conform_suite::secrets::Secrets;

use crate::atomic_file::{is_replaceable, write_atomically};
use crate::escape;
use crate::server::{Access, Launch, Target};

/// The most characters of a file's name that come from the server.
const LONGEST_NAME: usize = 100;
/// The start of the last line of a file, which ends in a checksum of all before it.
const SEAL: &str = "# mcp-conform replaces this file only while it is unchanged: ";

#[derive(Default)]
pub struct Reproducers(BTreeMap<(Rule, String), Script>);

impl Reproducers {
    /// The first script for a finding stays.
    pub fn add(&mut self, (rule, subject): Identity, script: Script) {
        self.0.entry((rule, subject.to_string())).or_insert(script);
    }

    pub fn extend(&mut self, later: Self) {
        for (finding, script) in later.0 {
            self.0.entry(finding).or_insert(script);
        }
    }

    /// They were found in a sandbox, so outside one they could harm the user's data.
    pub fn sealed(mut self) -> Self {
        self.0.values_mut().for_each(|script| script.sealed = true);
        self
    }

    pub fn has(&self, (rule, subject): &Identity) -> bool {
        self.0.contains_key(&(*rule, subject.to_string()))
    }

    /// Returns why the first that could not be written could not.
    pub fn write(
        mut self,
        folder: &Path,
        target: &Target,
        secrets: &Secrets,
        findings: &mut [Finding],
    ) -> Option<String> {
        let (mut taken, mut failure) = (HashSet::new(), None);
        for finding in findings {
            let Some(rule) = Rule::from_id(&finding.rule) else { continue };
            let subject = finding.subject.clone();
            let Some(mut script) = self.0.remove(&(rule, subject.clone())) else { continue };
            script.reproduces.get_or_insert(Reproduces { rule, subject, whole_check: false });
            script.about = secrets.mask(&finding.message).into_owned();
            script.transport = rule.info().scope;
            let path = free_path(folder, &file_stem(target, secrets, finding), &mut taken);
            let text = inert_text(&script, secrets);
            match text.and_then(|text| write_atomically(&path, &sealed(&text))) {
                Ok(()) => {
                    let replay = replay_command(target, secrets, &path, finding.severity);
                    let earlier = finding.repeat.replace(replay);
                    finding.notes.extend(earlier.map(|command| format!("By hand: {command}")));
                }
                Err(error) => {
                    finding.notes.push(format!("No reproducer was written: {error:#}."));
                    failure.get_or_insert(format!("{error:#}"));
                }
            }
        }
        failure
    }
}

/// YAML that a terminal or a CI log may show. Only double quotes take escapes, so a script that
/// needs them is written in the style of JSON.
fn inert_text(script: &Script, secrets: &Secrets) -> Result<String> {
    let yaml = script.to_yaml(secrets)?;
    if yaml.lines().all(|line| escape::line(line) == line) {
        return Ok(yaml);
    }
    Ok(escape::json(format!("{:#}\n", script.to_json(secrets)?)))
}

fn sealed(text: &str) -> String {
    let mut hasher = FnvHasher::default();
    hasher.write(text.as_bytes());
    format!("{text}{SEAL}{:016x}\n", hasher.finish())
}

/// Whether it is a reproducer just as we wrote it. One that the user has edited is theirs.
fn is_ours(text: &str) -> bool {
    if let Some((script, _)) = text.rsplit_once(SEAL) {
        return sealed(script) == text;
    }
    // Earlier releases wrote no checksum.
    let script = Script::parse(text).ok().filter(|script| script.reproduces.is_some());
    script.is_some_and(|it| inert_text(&it, &Secrets::default()).is_ok_and(|again| again == text))
}

/// The first name with this stem that neither another finding nor a file of the user's has.
fn free_path(folder: &Path, stem: &str, taken: &mut HashSet<PathBuf>) -> PathBuf {
    let numbered = (2..).map(|number| format!("{stem}--{number}.yaml"));
    let mut paths =
        std::iter::once(format!("{stem}.yaml")).chain(numbered).map(|it| folder.join(it));
    paths
        .find(|path| taken.insert(path.clone()) && is_replaceable(path, is_ours))
        .unwrap_or_default()
}

/// Lower-case ASCII, so that it means the same on every file system and in every shell.
fn file_stem(target: &Target, secrets: &Secrets, finding: &Finding) -> String {
    let slug = |text: &str| {
        let text = secrets.mask(text).to_ascii_lowercase();
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let slug = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        slug[..slug.len().min(LONGEST_NAME)].to_owned()
    };
    let mut stem = format!("{}--{}", finding.rule, slug(&finding.subject));
    if let Some(label) = &target.label {
        // Servers write side by side, so two labels must not come to one name.
        let exact = slug(label) == *label;
        let sum =
            label.bytes().fold(0_u32, |sum, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        stem = if exact { format!("{stem}--{label}") } else { format!("{stem}--{sum:x}") };
    }
    stem
}

/// Values that may be secret are left to the shell's variables.
fn replay_command(target: &Target, secrets: &Secrets, path: &Path, severity: Severity) -> String {
    let quote = |word: &str| shell_words::quote(word).into_owned();
    let with_value = |start: String, name: &str, value: &str| {
        if secrets.mask(value) == value {
            return quote(&(start + value));
        }
        let variable = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        format!("{}\"${variable}\"", quote(&start))
    };
    let mut words = vec!["mcp-conform replay".to_owned(), quote(&path.to_string_lossy())];
    words.extend((severity < Severity::Error).then(|| format!("--fail-on {severity}")));
    if let Some(label) = &target.label {
        // The host's file has its variables and headers.
        words.push(format!("--host-config \"$HOST_CONFIG\" --server {}", quote(label)));
        return words.join(" ");
    }
    if let Some(launch) = target.launch() {
        words.push(format!("--cmd {}", command_word(launch, secrets)));
        words.extend(
            launch.cwd.iter().map(|cwd| format!("--cwd {}", quote(&cwd.to_string_lossy()))),
        );
        for (name, value) in &launch.env {
            words.push(format!("--env {}", with_value(format!("{name}="), name, value)));
        }
    }
    if let Access::Http { endpoint, .. } = &target.access {
        let (url, stored) = (endpoint.url.as_str(), endpoint.without_values());
        words.push(format!(
            "--url {}",
            if url == stored { quote(url) } else { r#""${MCP_URL:?}""#.into() }
        ));
        for (name, value) in &endpoint.headers {
            words.push(format!("--header {}", with_value(format!("{name}: "), name, value)));
        }
    }
    words.join(" ")
}

/// The command in double quotes. The shell refuses it until each variable in it has been set.
fn command_word(launch: &Launch, secrets: &Secrets) -> String {
    let escaped = |text: &str| {
        let escape = |c: char| if "\"\\$`".contains(c) { format!("\\{c}") } else { c.to_string() };
        text.chars().map(escape).collect::<String>()
    };
    let words = launch.arguments().into_iter().map(|it| {
        let whole = format!("{}{}", it.start, it.value);
        if it.may_be_stored() && secrets.mask(&whole) == whole {
            return escaped(&shell_words::quote(&whole));
        }
        let quote = if it.value.contains(char::is_whitespace) { "'" } else { "" };
        format!("{}{quote}${{{}:?}}{quote}", it.start, it.variable)
    });
    format!("\"{}\"", words.collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use mcp_conform_suite::script::Body;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_script_with_active_text_is_written_inert_and_read_back_whole() {
        for text in ["a ##[error]b", "a\u{202e}b", "a\u{e0041}b"] {
            let params = json!({"name": text});
            let step = Body::Request { method: "prompts/get".into(), params, id: None };
            let script = Script { steps: vec![step.into()], ..Script::default() };
            let written = inert_text(&script, &Secrets::default()).unwrap();
            assert!(written.is_ascii() && !written.contains("##["), "{written}");
            assert_eq!(Script::parse(&written).unwrap(), script);
        }
    }
}
