//! Writes a script for each finding, and the command that replays it.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use mcp_conform_suite::blame::Identity;
use mcp_conform_suite::ledger::Rule;
use mcp_conform_suite::report::{Finding, Severity};
use mcp_conform_suite::script::{Reproduces, Script};
use mcp_conform_suite::secrets::Secrets;

use crate::atomic_file::write_atomically;
use crate::escape;
use crate::server::{Access, Target};

/// The most characters of a file's name that come from the server.
const LONGEST_NAME: usize = 100;

#[derive(Default)]
pub struct Reproducers(BTreeMap<(Rule, String), Script>);

impl Reproducers {
    /// The first script for a finding stays.
    pub fn add(&mut self, (rule, subject): Identity, script: Script) {
        self.0.entry((rule, subject.to_string())).or_insert(script);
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
            script.about = finding.message.clone();
            script.transport = rule.info().scope;
            let path = folder.join(file_name(target, secrets, finding, &mut taken));
            let text = inert_text(&script, secrets);
            match text.and_then(|text| write_atomically(&path, &text)) {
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

/// Lower-case ASCII, so that it means the same on every file system and in every shell.
fn file_name(
    target: &Target,
    secrets: &Secrets,
    finding: &Finding,
    taken: &mut HashSet<String>,
) -> String {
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
    let numbered = (2..).map(|number| format!("{stem}--{number}.yaml"));
    let mut names = std::iter::once(format!("{stem}.yaml")).chain(numbered);
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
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
        words.push(format!("--cmd {}", quote(&launch.to_string())));
        words.extend(
            launch.cwd.iter().map(|cwd| format!("--cwd {}", quote(&cwd.to_string_lossy()))),
        );
        for (name, value) in &launch.env {
            words.push(format!("--env {}", with_value(format!("{name}="), name, value)));
        }
    }
    if let Access::Http { endpoint, .. } = &target.access {
        words.push(format!("--url {}", quote(endpoint.url.as_str())));
        for (name, value) in &endpoint.headers {
            words.push(format!("--header {}", with_value(format!("{name}: "), name, value)));
        }
    }
    words.join(" ")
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
