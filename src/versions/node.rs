//! A `node_modules` for each release of an npm package. It lies above the project's copy, where
//! Node finds it from any script.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use super::cache;
use super::environment::{Environment, Order, UNDATED, prefer};
use super::tool::{Command, cutoff, text};

pub async fn releases(name: &str) -> Result<Vec<String>> {
    // One version alone is not printed as a list.
    Ok(match view(name, "versions", &cache::folder("environments")?).await? {
        Value::String(only) => vec![only],
        list => serde_json::from_value(list)?,
    })
}

pub async fn build(order: &Order<'_>) -> Result<Environment> {
    let own = order.project.read("package.json")?.unwrap_or_else(|| "{}".into());
    let own: Value = serde_json::from_str(&own).context("cannot read package.json")?;
    let (manifest, settings) = (manifest(order, &own), order.project.read(".npmrc")?);
    let (slot, copy) = order.slot((&manifest, &settings)).await?;
    let fill = async || {
        settings.iter().try_for_each(|settings| fs::write(slot.path.join(".npmrc"), settings))?;
        install(order, &manifest, &slot.path).await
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
    Ok(Environment { launch, notes, witness: None, _slot: slot })
}

/// The project's dependencies, with every use of the SDK pinned.
fn manifest(order: &Order, own: &Value) -> Value {
    let (sdk, version) = (&order.sdk.name, json!(order.version));
    let table = |key: &str| own[key].as_object().cloned().unwrap_or_default();
    let mut dependencies: Map<_, _> = ["peerDependencies", "devDependencies", "dependencies"]
        .into_iter()
        .flat_map(table)
        .collect();
    for range in dependencies.values_mut() {
        if let Some(path) = range.as_str().and_then(|range| range.strip_prefix("file:")) {
            *range = format!("file:{}", text(order.project.home.join(path))).into();
        }
    }
    dependencies.insert(sdk.clone(), version.clone());
    let (mut optional, mut overrides) = (table("optionalDependencies"), table("overrides"));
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
    let times = view(&sdk.name, "time", folder).await.unwrap_or_default();
    let is_dated = match times[version].as_str().and_then(cutoff) {
        Some(cutoff) => install.clone().args(["--before", &cutoff]).run().await.is_ok(),
        None => false,
    };
    write(manifest)?;
    install.args(with).run().await?;
    Ok(Vec::from_iter((!is_dated).then(|| UNDATED.to_owned())))
}

async fn view(name: &str, field: &str, folder: &Path) -> Result<Value> {
    let printed = Command::new("npm", folder).args(["view", name, field, "--json"]).run().await?;
    serde_json::from_str(&printed).context("npm printed no JSON")
}
