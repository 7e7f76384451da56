//! A `node_modules` for each release of an npm package. It lies above the project's copy, where
//! Node finds it from any script.

mod local;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use self::local::{LocalPackages, TABLES, manifest_in};
use super::cache::{Filled, Slot};
use super::environment::{Environment, Order, Recipe, UNDATED, prefer};
use super::project::Project;
use super::tool::{Command, cutoff};
use crate::text_file;

/// Those of other package managers, which npm does not read.
const FOREIGN_SETTINGS: [&str; 4] =
    [".yarnrc", ".yarnrc.yml", "bunfig.toml", "pnpm-workspace.yaml"];

/// All versions, and the one that is tagged `latest`.
pub async fn releases(
    name: &str,
    recipe: Option<&Recipe>,
) -> Result<(Vec<String>, Option<String>)> {
    let mut slot = Slot::take("npm", ()).await?;
    if let Some(recipe) = recipe {
        fs::write(slot.temporary(".npmrc"), settings(&recipe.project)?)?;
    }
    let package = view(name, &slot.path).await?;
    let all = match &package["versions"] {
        // One version alone is not printed as a list.
        Value::String(only) => vec![only.clone()],
        list => serde_json::from_value(list.clone())?,
    };
    Ok((all, package["dist-tags"]["latest"].as_str().map(str::to_owned)))
}

/// The `.npmrc` of the workspace and of the project, which name its registries.
fn settings(project: &Project) -> Result<String> {
    let mut settings = String::new();
    for folder in project.folders_with_settings() {
        for file in FOREIGN_SETTINGS.map(|name| folder.join(name)) {
            ensure!(
                !text_file::read(&file).unwrap_or_default().to_lowercase().contains("registr"),
                "{} names a registry, and npm would take its packages from the public one; \
                 move that setting to .npmrc",
                file.display()
            );
        }
        let own = folder.join(".npmrc");
        if own.is_file() {
            settings = format!("{}\n{settings}", text_file::read(&own)?);
        }
    }
    Ok(settings)
}

pub async fn build(order: &Order<'_>) -> Result<Environment> {
    let home = &order.project.home;
    let own = if home.join("package.json").exists() { manifest_in(home)? } else { json!({}) };
    let settings = settings(order.project)?;
    let (mut slot, copy) = order.slot((manifest(order, &own), &settings)).await?;
    let (settings_file, store) = (slot.temporary(".npmrc"), slot.temporary("local"));
    let fill = async || {
        fs::write(&settings_file, settings)?;
        let mut local = LocalPackages::new(order.project, &order.sdk.name, store);
        let mut own = own.clone();
        local.redirect(&mut own, home)?;
        let notes = install(order, &manifest(order, &own), &slot.path).await?;
        Ok(Filled { notes, has_local_packages: local.are_used() })
    };
    let notes = slot.provide(fill).await?;
    let modules = slot.path.join("node_modules");
    let installed =
        fs::read(modules.join(&order.sdk.name).join("package.json")).unwrap_or_default();
    let installed: Value = serde_json::from_slice(&installed).unwrap_or_default();
    order.confirm(installed["version"].as_str()).inspect_err(|_| slot.spoil())?;

    order.project.copy_to(&copy)?;
    let script = order.project.script.as_ref().and_then(|path| order.project.place(path, &copy));
    if script.as_ref().is_some_and(|script| !script.exists()) && own["scripts"]["build"].is_string()
    {
        Command::new("npm", &order.project.home_in(&copy)).args(["run", "build"]).run().await?;
    }
    let mut launch = order.project.relocate(order.launch, &copy);
    let programs = modules.join(".bin");
    prefer(&mut launch, &programs, |folder| folder.ends_with("node_modules/.bin"));
    let is_task = own["scripts"]
        .as_object()
        .is_some_and(|tasks| launch.args.iter().any(|word| tasks.contains_key(word)));
    let is_here = |word: &str| {
        let is_name = !word.is_empty() && Path::new(word).is_relative() && !word.contains("..");
        let file = launch.directory().join(word);
        is_name && (programs.join(word).is_file() || modules.join(word).is_dir())
            || file.starts_with(&copy) && (file.is_file() || file.join("package.json").is_file())
    };
    ensure!(
        is_task || launch.words().any(is_here),
        "the command names no script of the project, so it would not load this release; start \
         the server as in `node server.js`"
    );
    Ok(Environment { launch, notes, witness: None, slot })
}

/// The project's dependencies, with every use of the SDK pinned.
fn manifest(order: &Order, own: &Value) -> Value {
    let (sdk, version) = (&order.sdk.name, json!(order.version));
    let table = |key: &str| own[key].as_object().cloned().unwrap_or_default();
    let [required @ .., optional] = TABLES;
    let mut dependencies: Map<_, _> = required.into_iter().flat_map(table).collect();
    dependencies.insert(sdk.clone(), version.clone());
    let (mut optional, mut overrides) = (table(optional), table("overrides"));
    optional.remove(sdk);
    overrides.insert(sdk.clone(), version);
    json!({"dependencies": dependencies, "optionalDependencies": optional, "overrides": overrides})
}

/// First the SDK as of its release. The lock file then keeps what the project need not change.
async fn install(order: &Order<'_>, manifest: &Value, folder: &Path) -> Result<Vec<String>> {
    let Order { sdk, version, with, .. } = order;
    let write = |manifest: &Value| fs::write(folder.join("package.json"), manifest.to_string());
    // A linked package would find the SDK beside its own source, so local ones are copied.
    let install = Command::new("npm", folder)
        .args(["install", "--install-links", "--include=dev", "--no-audit", "--no-fund"])
        .args(["--loglevel=error", "--global=false", "--package-lock"]);
    write(&json!({"dependencies": {&sdk.name: version}}))?;
    let package = view(&sdk.name, folder).await.unwrap_or_default();
    let is_dated = match package["time"][version].as_str().and_then(cutoff) {
        Some(cutoff) => install.clone().args(["--before", &cutoff]).run().await.is_ok(),
        None => false,
    };
    write(manifest)?;
    install.args(with).run().await?;
    Ok(Vec::from_iter((!is_dated).then(|| UNDATED.to_owned())))
}

async fn view(name: &str, folder: &Path) -> Result<Value> {
    let view = Command::new("npm", folder).args(["view", name, "versions", "time", "dist-tags"]);
    unwrapped(&view.arg("--json").run().await?)
}

/// From npm 12 on, what `view` prints is in an array.
fn unwrapped(printed: &str) -> Result<Value> {
    Ok(match serde_json::from_str(printed).context("npm printed no JSON")? {
        Value::Array(mut each) => each.pop().unwrap_or_default(),
        package => package,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_release_of_npm_gives_the_same_view() {
        for printed in [r#"{"time": {"1.0.0": "then"}}"#, r#"[{"time": {"1.0.0": "then"}}]"#] {
            assert_eq!(super::unwrapped(printed).unwrap()["time"]["1.0.0"], "then");
        }
    }
}
