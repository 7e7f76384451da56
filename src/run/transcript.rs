//! Stores the sessions of a run, as the rules saw them.

use mcp_conform_suite::judge::Results;
use mcp_conform_suite::report::CannotTest;

use super::settings::Settings;

pub fn write(results: &mut Results, settings: &Settings) -> Result<(), CannotTest> {
    let Some(path) = &settings.transcript else { return Ok(()) };
    std::fs::write(path, results.take_transcript(settings.revision).to_string())
        .map_err(|error| CannotTest::new(format!("cannot write {}: {error}", path.display())))
}
