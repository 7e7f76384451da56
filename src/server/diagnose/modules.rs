//! Imports that fail: a package that is not installed, or an SDK of another major version.

use std::fs;
use std::path::Path;

use mcp_conform_suite::report::CannotTest;

use super::last_capture;
use crate::server::Launch;
use crate::server::installed::{self, interpreter};

pub fn missing(launch: &Launch, output: &str) -> Option<CannotTest> {
    python(launch, output).or_else(|| node(launch, output))
}

fn python(launch: &Launch, output: &str) -> Option<CannotTest> {
    let interpreter = interpreter(launch);
    let module = last_capture(r"No module named '?([\w.]*\w)", output);
    let name = last_capture(r"cannot import name '(\w+)' from 'mcp[.']", output);
    if let Some(lacking) = module.filter(|module| module.starts_with("mcp.")).or(name) {
        return Some(other_python_sdk(launch, &interpreter, lacking, output));
    }
    let module = module?;
    let package = match module.split('.').next()? {
        "dotenv" => "python-dotenv",
        "yaml" => "PyYAML",
        "bs4" => "beautifulsoup4",
        "PIL" => "pillow",
        package => package,
    };
    let own_environment = [".venv/bin/python", "venv/bin/python", ".venv/Scripts/python.exe"]
        .map(|python| launch.directory().join(python))
        .into_iter()
        .find(|python| python.exists() && python.parent() != interpreter.parent());
    let name = interpreter.file_stem()?.to_string_lossy();
    let fix = match own_environment {
        _ if name == "uv" => format!("Add its package to the project, as in `uv add {package}`."),
        Some(python) => {
            format!(
                "The virtual environment is not active. Use its interpreter: {}",
                python.display()
            )
        }
        None if launch
            .args
            .windows(2)
            .any(|pair| pair[0] == "-m" && pair[1].starts_with(module)) =>
        {
            format!(
                "Use the interpreter that has it, or start in its folder with --cwd: it is not in {}.",
                launch.directory().display()
            )
        }
        None if name.starts_with("py") => format!(
            "Use the interpreter of the virtual environment that has it, or install its package, \
             as in `{} -m pip install {package}`.",
            interpreter.display()
        ),
        None => "Activate the virtual environment that has it, or install its package.".into(),
    };
    let cause = format!("the Python module `{module}` is not installed {}", place(&interpreter));
    Some(CannotTest::new(cause).fix(fix))
}

/// Where Python looked for packages. uv is no interpreter, but chooses one.
fn place(interpreter: &Path) -> String {
    match interpreter.file_stem().and_then(|name| name.to_str()) {
        Some(name @ ("uv" | "uvx")) => format!("in the environment that {name} runs"),
        _ => format!("for {}", interpreter.display()),
    }
}

fn other_python_sdk(
    launch: &Launch,
    interpreter: &Path,
    lacking: &str,
    output: &str,
) -> CannotTest {
    if output.contains("'mcp' is not a package") {
        return CannotTest::new("a file named mcp.py hides the SDK's package `mcp`")
            .fix("Rename that file.");
    }
    let version = installed::version(launch, "pypi:mcp", output);
    let installed = match &version {
        Some(version) => format!("mcp {version}, which is installed {},", place(interpreter)),
        None => format!("the version of mcp that is installed {}", place(interpreter)),
    };
    let is_first = version.is_some_and(|version| version.starts_with(['0', '1']));
    let fix = if lacking.starts_with("mcp.server.mcpserver") || lacking == "MCPServer" {
        "The server is written for mcp 2. Install \"mcp>=2\", or use `from mcp.server.fastmcp \
         import FastMCP`."
    } else if is_first {
        "The server is written for another release. Upgrade mcp, and pin the version that works."
    } else if lacking.starts_with("mcp.server.fastmcp") || lacking == "FastMCP" {
        "The server is written for mcp 1. Pin \"mcp<2\", or use `from mcp.server.mcpserver import \
         MCPServer` in place of FastMCP."
    } else {
        "If the server is written for mcp 1, pin \"mcp<2\"."
    };
    CannotTest::new(format!("{installed} has no `{lacking}`")).fix(fix)
}

fn node(launch: &Launch, output: &str) -> Option<CannotTest> {
    const FIRST: &str = "@modelcontextprotocol/sdk";
    const SECOND: &str = "@modelcontextprotocol/server";
    let module = last_capture(r"Cannot find (?:module|package) '([^'\n]+)'", output)?;
    let runtime = interpreter(launch);
    let runtime = runtime.display();
    if module.starts_with('.') || Path::new(module).is_absolute() {
        return Some(CannotTest::new(format!("{runtime} cannot find the file {module}")).fix(
            "Build the project if it is compiled, and check the path: an ES module's import needs \
             the file's extension.",
        ));
    }
    let parts = if module.starts_with('@') { 2 } else { 1 };
    let package = module.split('/').take(parts).collect::<Vec<_>>().join("/");
    let other_major = [(FIRST, SECOND), (SECOND, FIRST)]
        .into_iter()
        .find(|&(wanted, _)| wanted == package)
        .and_then(|(_, other)| Some((other, node_package_version(launch, other)?)));
    Some(match other_major {
        Some((other, version)) => CannotTest::new(format!(
            "the server imports {package}, but the SDK that is installed is {other} {version}"
        ))
        .fix(format!("Run `npm install {package}`, or change the imports to {other}.")),
        None => CannotTest::new(format!("the package `{package}` is not installed for {runtime}"))
            .fix(format!(
                "Run `npm install` in the server's folder, or `npm install {package}` if its \
                 package.json lacks it."
            )),
    })
}

fn node_package_version(launch: &Launch, package: &str) -> Option<String> {
    let directory = launch.directory();
    let script = launch.words().map(|word| directory.join(word)).filter(|file| file.is_file());
    script.last().unwrap_or(directory.clone()).ancestors().find_map(|folder| {
        let manifest = fs::read(folder.join("node_modules").join(package).join("package.json"));
        let manifest: serde_json::Value = serde_json::from_slice(&manifest.ok()?).ok()?;
        Some(manifest["version"].as_str()?.to_owned())
    })
}
