//! A build of the server for each release of a crate.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use toml::{Table, Value};

use super::cache::Slot;
use super::environment::{Environment, Order};
use super::tool::{Command, text};
use crate::server::Launch;
use crate::transport::download;

/// A line of `cargo build --message-format json`.
#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    executable: Option<String>,
}

/// Cargo has no command for this, so it is read from the index of crates.io.
pub async fn releases(name: &str) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Release {
        vers: String,
        yanked: bool,
    }
    let name = name.to_lowercase();
    let shelf = match name.len() {
        length @ (1 | 2) => length.to_string(),
        3 => format!("3/{}", &name[..1]),
        _ => format!("{}/{}", &name[..2], &name[2..4]),
    };
    let index = download(&format!("https://index.crates.io/{shelf}/{name}").parse()?).await?;
    let all = serde_json::Deserializer::from_slice(&index).into_iter::<Release>();
    let all = all.collect::<Result<Vec<_>, _>>()?;
    Ok(all.into_iter().filter(|release| !release.yanked).map(|release| release.vers).collect())
}

pub async fn build(order: &Order<'_>) -> Result<Environment> {
    let Order { sdk, version, project, .. } = order;
    ensure!(project.read("Cargo.toml")?.is_some(), "{} has no Cargo.toml", project.home.display());
    let (slot, copy) = order.slot(()).await?;
    project.copy_to(&copy)?;
    let launch = project.relocate(order.launch, &copy);
    let (options, args) = split(&launch)?;
    let is_moved = launch.directory().starts_with(project.home_in(&copy));
    let is_sent = options.iter().any(|option| option.starts_with("--manifest-path"));
    let folder = if is_moved || is_sent { launch.directory() } else { project.home_in(&copy) };
    let cargo = Command::new("cargo", &folder);
    let aside = Command::new("cargo", &project.home_in(&copy));

    let mut is_pinned = false;
    for path in project.files_in(&copy, "Cargo.toml") {
        let Ok(mut manifest) = fs::read_to_string(&path)?.parse::<Table>() else { continue };
        if pin(&mut manifest, &sdk.name, version) {
            fs::remove_file(&path).and_then(|()| fs::write(&path, manifest.to_string()))?;
            is_pinned = true;
        }
    }
    let exact = (!is_pinned).then(|| format!("{}@={version}", sdk.name));
    for spec in exact.iter().chain(&order.with) {
        aside.clone().args(["add", spec]).run().await?;
    }
    // A crate's macros are released with it, and often do not fit another release.
    for companion in ["macros", "derive"].map(|end| format!("{}-{end}", sdk.name)) {
        let graph = aside.clone().args(["tree", "--prefix", "none"]).run().await?;
        let is_chosen = order.with.iter().any(|spec| spec.starts_with(&companion));
        if !is_chosen && graph.lines().any(|line| line.starts_with(&format!("{companion} "))) {
            _ = aside.clone().args(["update", &companion, "--precise", version]).run().await;
        }
    }

    // All releases share one target folder, so that the other dependencies are compiled once.
    let target = Slot::take("target", &project.home).await?;
    let build = cargo.args(["build", "--message-format", "json-render-diagnostics"]).args(options);
    let messages = build.arg("--target-dir").arg(&target.path).run().await?;
    let artifacts: Vec<Artifact> =
        messages.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let marker = format!("#{}@", sdk.name);
    let built = artifacts.iter().filter_map(|each| Some(each.package_id.split_once(&marker)?.1));
    // Another major version beside it may be the one that serves.
    order.confirm(built.max_by_key(|built| !sdk.is_same(built, version)))?;
    let programs: Vec<_> = artifacts.iter().filter_map(|each| each.executable.as_ref()).collect();
    let [program] = programs[..] else {
        bail!("the project builds {} programs; name the server with --bin", programs.len());
    };
    let kept = slot.path.join(Path::new(program).file_name().unwrap_or_default());
    _ = fs::remove_file(&kept);
    fs::copy(program, &kept)?;
    let launch = Launch { program: text(kept), args, ..launch };
    Ok(Environment { launch, notes: Vec::new(), witness: None, slot })
}

/// The options that build the server, and its own arguments.
fn split(launch: &Launch) -> Result<(Vec<String>, Vec<String>)> {
    let program = Path::new(&launch.program);
    let name = program.file_stem().map(text).unwrap_or_default();
    if name == "cargo" {
        let (ours, its) = match launch.args.iter().position(|word| word == "--") {
            Some(at) => (&launch.args[..at], &launch.args[at + 1..]),
            None => (&launch.args[..], &[][..]),
        };
        let run = ours.iter().position(|word| word == "run" || word == "r");
        let options = ours[run.context("the command must be `cargo run`")? + 1..].iter();
        let options = options.filter(|word| !matches!(word.as_str(), "--locked" | "--frozen"));
        return Ok((options.cloned().collect(), its.to_vec()));
    }
    let is_in = |folder: &str| program.iter().rev().take(3).any(|part| part == folder);
    let mut options = vec![if is_in("examples") { "--example" } else { "--bin" }.to_owned(), name];
    options.extend(is_in("release").then(|| "--release".to_owned()));
    Ok((options, launch.args.clone()))
}

/// Makes every dependency on `name` ask the registry for `version`, and keeps its features.
fn pin(table: &mut Table, name: &str, version: &str) -> bool {
    let mut is_pinned = false;
    for (key, value) in table.iter_mut() {
        let Value::Table(inner) = value else { continue };
        if key == "patch" {
            let patches = inner.iter_mut().filter_map(|(_, patches)| patches.as_table_mut());
            patches.for_each(|patches| is_pinned |= patches.remove(name).is_some());
        } else if key.ends_with("dependencies") {
            for (key, entry) in inner.iter_mut() {
                let package = entry.get("package").and_then(Value::as_str).unwrap_or(key);
                if package != name || entry.get("workspace").is_some() {
                    continue;
                }
                let mut pinned = entry.as_table().cloned().unwrap_or_default();
                pinned.retain(|key, _| !["path", "git", "branch", "tag", "rev"].contains(&key));
                pinned.insert("version".into(), format!("={version}").into());
                (*entry, is_pinned) = (pinned.into(), true);
            }
        } else {
            is_pinned |= pin(inner, name, version);
        }
    }
    is_pinned
}
