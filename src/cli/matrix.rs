//! `matrix`: one server on several versions of its SDK.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;

use super::config::Tables;
use super::signals::INTERRUPTED;
use super::trials::{TrialOptions, Trials};
use crate::render::Outputs;
use crate::versions::matrix::Matrix;
use crate::versions::releases::{self, Choice};

#[derive(Args, Debug)]
pub struct MatrixArgs {
    /// Versions, ranges such as 1.2.0..1.4.0, or latest:N, separated by commas
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = releases::choice)]
    #[arg(help_heading = "Versions")]
    versions: Vec<Choice>,
    #[command(flatten)]
    given: TrialOptions,
}

pub async fn run(args: MatrixArgs, tables: &Tables) -> Result<ExitCode> {
    let MatrixArgs { versions, given } = args;
    ensure!(!versions.is_empty(), "name the versions, as in --versions 1.20.0,1.30.0 or latest:3");
    let outputs = Outputs::prepare_for_versions(given.format, &given.report)?;
    let mut trials = Trials::new(&given, tables)?;
    let versions = releases::resolve(&versions, given.sdk.as_ref(), trials.recipe.as_ref()).await?;
    let mut done = Vec::new();
    for version in &versions {
        match trials.test(version, &[], given.options.run.reproducers.as_deref()).await {
            Ok(trial) => done.push(trial),
            Err(_) if trials.is_interrupted => break,
            Err(error) => return Err(error),
        }
    }
    let matrix = Matrix::of(given.sdk.as_ref(), &done, trials.is_interrupted);
    outputs.write_document(&matrix)?;
    Ok(if matrix.interrupted { INTERRUPTED.into() } else { super::exit_code(matrix.verdict) })
}
