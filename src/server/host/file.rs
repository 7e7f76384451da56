//! Reading a host's file: whose it is, and where its servers are listed.

use std::path::{Path, PathBuf};

use jsonc_parser::errors::ParseError;
use jsonc_parser::{ParseOptions, parse_to_serde_value};
use mcp_conform_suite::report::{CannotTest, Finding};
use serde_json::{Map, Value};

use super::{Host, HostRequest, findings};
use crate::text_file;

pub struct HostFile {
    pub host: Host,
    pub path: PathBuf,
    /// The project that the host would have open.
    pub workspace: PathBuf,
    pub entries: Map<String, Value>,
    /// VS Code's definitions of `${input:…}`.
    pub inputs: Vec<Value>,
    pub not_json: Option<Finding>,
    /// Claude Code's projects that have servers of their own.
    projects: Vec<String>,
}

/// Where VS Code's servers stand: in mcp.json, settings.json, a workspace and devcontainer.json.
const VS_CODE_SECTIONS: [&str; 4] = ["", "/mcp", "/settings/mcp", "/customizations/vscode/mcp"];

impl HostFile {
    pub fn read(request: &HostRequest) -> Result<Self, CannotTest> {
        let text = text_file::read(request.path).map_err(|e| CannotTest::new(format!("{e:#}")))?;
        let root = parse(&text, true).map_err(|error| {
            CannotTest::new(format!("{} is not JSON: {}", request.path.display(), locate(&error))).fix(
                "Correct it there; a backslash in a path is written twice. Some hosts ignore such \
                 a file without a word.",
            )
        })?;
        let here = std::path::absolute(request.cwd.unwrap_or(Path::new("."))).unwrap_or_default();
        let path = std::path::absolute(request.path).unwrap_or_default();
        let sections = VS_CODE_SECTIONS.iter().filter_map(|pointer| root.pointer(pointer));
        let vs_code = sections.into_iter().find(|section| section["servers"].is_object());
        let (host, workspace) = identify(&path, vs_code.is_some() && root["mcpServers"].is_null());
        let section = vs_code.filter(|_| host == Host::VsCode).unwrap_or(&root);
        let key = if section["mcpServers"].is_null() { "servers" } else { "mcpServers" };
        let strictly = parse(&text, false).err().filter(|_| host != Host::VsCode);
        let mut file = Self {
            host,
            path: request.path.to_owned(),
            workspace: workspace.unwrap_or(here),
            entries: section[key].as_object().cloned().unwrap_or_default(),
            inputs: section["inputs"].as_array().cloned().unwrap_or_default(),
            not_json: strictly.map(|error| findings::not_json(&path, &locate(&error))),
            projects: Vec::new(),
        };
        if let Some(projects) = root["projects"].as_object() {
            file.add_project(projects);
        }
        Ok(file)
    }

    /// Claude Code keeps each project's private servers, and its switches, under its path.
    fn add_project(&mut self, projects: &Map<String, Value>) {
        let servers =
            |project: &Value| project["mcpServers"].as_object().cloned().unwrap_or_default();
        let with_servers = projects.iter().filter(|(_, project)| !servers(project).is_empty());
        self.projects = with_servers.map(|(path, _)| path.clone()).collect();
        let around = projects.iter().filter(|(path, _)| self.workspace.starts_with(path));
        let Some((path, project)) = around.max_by_key(|(path, _)| path.len()) else { return };
        self.workspace = path.into();
        self.entries.extend(servers(project));
        let disabled = project["disabledMcpServers"].as_array().into_iter().flatten();
        for label in disabled.filter_map(Value::as_str) {
            if let Some(Value::Object(entry)) = self.entries.get_mut(label) {
                entry.insert("disabled".into(), true.into());
            }
        }
    }

    pub fn nothing_to_test(&self) -> CannotTest {
        let path = self.path.display();
        if !self.entries.is_empty() {
            CannotTest::new(format!("every server in {path} is disabled"))
                .fix("Name one with --server to test it all the same.")
        } else if !self.projects.is_empty() {
            CannotTest::new(format!("{path} has no server for {}", self.workspace.display()))
                .fix(format!("Choose a project with --cwd: {}", self.projects.join(", ")))
        } else {
            CannotTest::new(format!("{path} lists no server")).fix(
                "A host's file has an object \"mcpServers\", or in VS Code \"servers\", with an \
                 entry for each.",
            )
        }
    }
}

/// The host, and the project if the file's place tells it.
fn identify(path: &Path, has_vs_code_form: bool) -> (Host, Option<PathBuf>) {
    let folder = path.parent().unwrap_or(path);
    let project = folder.parent().filter(|&project| project != super::home()).map(Path::to_owned);
    match (
        folder.file_name().and_then(|name| name.to_str()),
        path.file_name().and_then(|name| name.to_str()),
    ) {
        (Some(".vscode" | ".devcontainer"), _) => (Host::VsCode, project),
        (Some(".cursor"), _) => (Host::Cursor, project),
        (_, Some("claude_desktop_config.json")) => (Host::ClaudeDesktop, None),
        (_, Some(".claude.json")) => (Host::ClaudeCode, None),
        _ if has_vs_code_form => (Host::VsCode, None),
        (_, Some(".mcp.json")) => (Host::ClaudeCode, Some(folder.to_owned())),
        _ => (Host::Other, None),
    }
}

fn parse(text: &str, with_comments: bool) -> Result<Value, ParseError> {
    let options = ParseOptions {
        allow_comments: with_comments,
        allow_trailing_commas: with_comments,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    parse_to_serde_value(text, &options)
}

/// The line itself is not shown, since it may hold a secret.
fn locate(error: &ParseError) -> String {
    let what = error.kind().to_string().to_lowercase();
    format!("{what} at line {}, column {}", error.line_display(), error.column_display())
}
