//! Each host's `${…}` variables.

use std::path::MAIN_SEPARATOR_STR;

use mcp_conform_suite::report::CannotTest;

use super::file::HostFile;
use super::{Host, HostRequest, home};

/// Expands the values of one entry, and keeps what it learns on the way.
pub struct Variables<'a> {
    pub file: &'a HostFile,
    pub request: &'a HostRequest<'a>,
    pub secrets: Vec<(String, String)>,
    pub remarks: Vec<String>,
}

impl<'a> Variables<'a> {
    pub fn new(file: &'a HostFile, request: &'a HostRequest<'a>) -> Self {
        Self { file, request, secrets: Vec::new(), remarks: Vec::new() }
    }

    pub fn expand(&mut self, text: &str) -> Result<String, CannotTest> {
        self.substitute(text, None)
    }

    /// Expands the value of a variable or header. It is a secret, and so is what was put into it.
    pub fn expand_secret(&mut self, name: &str, text: &str) -> Result<String, CannotTest> {
        let value = self.substitute(text, Some(name))?;
        self.secrets.push((name.to_owned(), value.clone()));
        Ok(value)
    }

    fn substitute(
        &mut self,
        mut text: &str,
        secret_name: Option<&str>,
    ) -> Result<String, CannotTest> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${")
            && let Some((reference, after)) = rest.split_once('}')
        {
            expanded.push_str(before);
            if let Some(value) = self.place(reference) {
                expanded.push_str(&value);
            } else if let Some(value) = self.setting(reference)? {
                expanded.push_str(&value);
                let name = secret_name.or(reference.strip_prefix("input:"));
                self.secrets.extend(name.map(|name| (name.to_owned(), value)));
            } else {
                expanded.extend(["${", reference, "}"]);
                // A default may be a secret.
                let shown = reference.split(":-").next().unwrap_or_default();
                let host = self.file.host.name();
                self.remarks
                    .push(format!("{host} does not expand ${{{shown}}}, so it stays as written"));
            }
            text = after;
        }
        Ok(expanded + text)
    }

    /// The editors' names for folders.
    fn place(&self, reference: &str) -> Option<String> {
        if matches!(self.file.host, Host::ClaudeDesktop | Host::ClaudeCode) {
            return None;
        }
        let workspace = &self.file.workspace;
        Some(match reference {
            "workspaceFolder" | "workspaceRoot" | "cwd" => workspace.display().to_string(),
            "workspaceFolderBasename" => workspace.file_name()?.display().to_string(),
            "userHome" => home().display().to_string(),
            "pathSeparator" | "/" => MAIN_SEPARATOR_STR.into(),
            _ => return None,
        })
    }

    /// A variable or an input, or `None` where the host has no such syntax.
    fn setting(&mut self, reference: &str) -> Result<Option<String>, CannotTest> {
        use Host::*;
        let (name, default) = reference.split_once(":-").unzip();
        let name = name.unwrap_or(reference);
        match (self.file.host, name.split_once(':')) {
            (Cursor | VsCode | Other, Some(("env", name))) => {
                Ok(Some(self.variable(name).unwrap_or_else(|| {
                    self.remarks.push(format!("the variable {name} is not set, so it is empty"));
                    String::new()
                })))
            }
            (VsCode | Other, Some(("input", id))) => self.input(id).map(Some),
            (VsCode, Some(("command" | "config" | "workspaceFolder", _))) => {
                Err(CannotTest::new(format!("only a running VS Code can work out ${{{name}}}"))
                    .fix("Test this server with --cmd or --url."))
            }
            (ClaudeCode | Other, None) => match self.variable(name).or(default.map(Into::into)) {
                None => Err(CannotTest::new(format!(
                    "the entry needs the variable {name}, which is not set"
                ))
                .fix(format!("Export it, or pass --env {name}=VALUE."))),
                value => Ok(value),
            },
            _ => Ok(None),
        }
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.request.env.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    fn input(&self, id: &str) -> Result<String, CannotTest> {
        let definition = self.file.inputs.iter().find(|input| input["id"] == id);
        let default = definition.and_then(|input| input["default"].as_str());
        let value = self.request.inputs.get(id).map(String::as_str).or(default);
        value.map(Into::into).ok_or_else(|| {
            CannotTest::new(format!(
                "the entry needs ${{input:{id}}}, which VS Code would ask you for"
            ))
            .fix(format!("Pass --input {id}=VALUE."))
        })
    }
}
