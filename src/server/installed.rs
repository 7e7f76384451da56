//! Which release of a package is installed where the server would import it from.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::diagnose::last_capture;
use super::launch::{shebang, shebang_interpreter};
use super::{Language, Launch};

/// `package` is written as `pypi:mcp`. The server's `output` may tell where its packages are.
pub fn version(launch: &Launch, package: &str, output: &str) -> Option<String> {
    match package.split_once(':')? {
        ("pypi", name) => python_package(launch, name, output),
        ("npm", name) => node_package(launch, name),
        _ => None,
    }
}

/// The file that read the server's source, or the launcher that chose it.
pub(super) fn interpreter(launch: &Launch) -> PathBuf {
    let file = launch.executable().unwrap_or_else(|| launch.program.clone().into());
    let named = shebang(&file).and_then(|line| launch.find(shebang_interpreter(&line)?));
    // A version manager's shim is a shell script.
    named.filter(|named| !named.to_string_lossy().ends_with("sh")).unwrap_or(file)
}

fn python_package(launch: &Launch, package: &str, output: &str) -> Option<String> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let in_traceback = last_capture(r#"["(]([^"(\n]+-packages)[/\\]mcp[/\\]"#, output);
    let interpreter = interpreter(launch);
    let environment = match interpreter.file_stem()?.to_str()? {
        "uv" => Some(launch.directory().join(".venv")),
        name if name.starts_with("python") => interpreter.ancestors().nth(2).map(Path::to_owned),
        _ => None,
    };
    let libraries = environment.into_iter().flat_map(|environment| {
        entries(environment.join("lib"))
            .map(|python| python.path())
            .chain([environment.join("Lib")])
    });
    // On Windows, outside a virtual environment, the library lies beside the interpreter.
    let libraries = libraries.chain([interpreter.with_file_name("Lib")]);
    let folders = libraries.map(|library| library.join("site-packages"));
    in_traceback.map(PathBuf::from).into_iter().chain(folders).flat_map(entries).find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        Some(name.strip_prefix(package)?.strip_prefix('-')?.strip_suffix(".dist-info")?.to_owned())
    })
}

/// Node looks in each folder above the real path of the script.
fn node_package(launch: &Launch, package: &str) -> Option<String> {
    let named = launch.args.iter().map(|word| launch.directory().join(word));
    let mut files = named.chain(launch.executable()).filter_map(|file| fs::canonicalize(file).ok());
    let script = files
        .find(|file| file.to_str().and_then(Language::of_source) == Some(Language::JavaScript))?;
    let manifest = script.ancestors().find_map(|folder| {
        fs::read(folder.join("node_modules").join(package).join("package.json")).ok()
    })?;
    Some(serde_json::from_slice::<Value>(&manifest).ok()?["version"].as_str()?.to_owned())
}
