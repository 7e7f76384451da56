//! The program as a user meets it: its options, its reports and what it leaves alone.

mod baselines;
mod command_line;
mod consent;
mod examples;
mod formats;
mod host_files;
mod launches;
mod modules;
mod no_process_left;
mod own_failures;
mod own_scripts;
mod privacy;
mod reports;
mod safety;
mod sdks;
mod slow_servers;
mod stored_reports;
#[path = "../support/mod.rs"]
mod support;
mod users_files;
