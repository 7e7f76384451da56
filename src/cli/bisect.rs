//! `bisect`: the first release of the SDK with a regression.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;
use mcp_conform_suite::ledger::Rule;

use super::config::Tables;
use super::signals::INTERRUPTED;
use super::trials::{TrialOptions, Trials};
use crate::render::Outputs;
use crate::render::explain;
use crate::versions::bisect::{Ask, Bisection};
use crate::versions::environment::Recipe;
use crate::versions::releases::{self, Choice};
use crate::versions::{Package, cache};

#[derive(Args, Debug)]
#[command(next_help_heading = "Versions")]
pub struct BisectArgs {
    /// A version without the regression
    #[arg(long, value_name = "VERSION", value_parser = releases::version)]
    good: Option<String>,

    /// A later version with it
    #[arg(long, value_name = "VERSION", value_parser = releases::version)]
    bad: Option<String>,

    /// Follow the findings of this rule [default: the regression that `diff` shows]
    #[arg(long)]
    rule: Option<String>,

    /// Search only these versions, oldest first [default: every release in between]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = releases::choice)]
    versions: Vec<Choice>,

    #[command(flatten)]
    given: TrialOptions,
}

pub async fn run(args: BisectArgs, tables: &Tables) -> Result<ExitCode> {
    let BisectArgs { good, bad, rule, versions, given } = args;
    let (good, bad) = good.zip(bad).context("name both ends, as in --good 1.9.0 --bad 1.12.0")?;
    if let Some(id) = rule.as_deref().filter(|id| Rule::from_id(id).is_none()) {
        let suggestion = explain::suggestion(id, Rule::ALL.into_iter().map(Rule::id));
        anyhow::bail!("unknown rule `{id}`; {suggestion}");
    }
    let outputs = Outputs::prepare_for_versions(given.format, &given.report)?;
    let mut trials = Trials::new(&given, tables)?;
    let versions = span(given.sdk.as_ref(), trials.recipe.as_ref(), &versions, good, bad).await?;
    let ours = tempfile::Builder::new().prefix("run-").tempdir_in(cache::folder("reproducers")?)?;
    let chosen = given.options.run.reproducers.as_deref();
    let test = async |Ask { version, rules, reproduce }: Ask<'_>| {
        trials.test(version, rules, reproduce.then(|| chosen.unwrap_or(ours.path()))).await
    };
    let found = Bisection::search(given.sdk.as_ref(), rule.as_deref(), &versions, test).await;
    if chosen.is_none() && found.reproducer.is_some() {
        _ = ours.keep();
    }
    outputs.write_document(&found)?;
    Ok(match found.first_bad {
        Some(_) => ExitCode::SUCCESS,
        None if trials.is_interrupted => INTERRUPTED.into(),
        None => super::TROUBLE.into(),
    })
}

/// The versions from `good` to `bad`, both included.
async fn span(
    sdk: Option<&Package>,
    recipe: Option<&Recipe>,
    chosen: &[Choice],
    good: String,
    bad: String,
) -> Result<Vec<String>> {
    const ORDER: &str = "--good must be an earlier version than --bad";
    let between = match sdk {
        Some(sdk) => {
            let (low, high) = (sdk.number(&good)?, sdk.number(&bad)?);
            ensure!(low < high, ORDER);
            let chosen = if chosen.is_empty() { &[Choice::Range(None, None)] } else { chosen };
            let all = releases::resolve(chosen, Some(sdk), recipe).await?.into_iter();
            let all = all.filter_map(|version| Some((sdk.number(&version).ok()?, version)));
            let within = all.filter(|(number, _)| low < *number && *number < high);
            std::collections::BTreeMap::from_iter(within).into_values().collect()
        }
        None => {
            ensure!(!chosen.is_empty(), "name the package with --sdk, or list --versions in order");
            let all = releases::resolve(chosen, None, None).await?;
            let place = |end: &String| all.iter().position(|version| version == end);
            let (from, to) =
                (place(&good).map_or(0, |at| at + 1), place(&bad).unwrap_or(all.len()));
            ensure!(good != bad && from <= to, ORDER);
            all[from..to].to_vec()
        }
    };
    Ok([vec![good], between, vec![bad]].concat())
}
