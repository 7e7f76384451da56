//! Every place from which a server can get a secret, as far as we can see it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use mcp_conform_suite::secrets::{Collector, Secrets};

use super::Selection;
use crate::server::launch::{env_file, file_start};
use crate::server::{Access, Launch, own_variables};

const LARGEST_FILE: u64 = 1 << 20;
const SETTINGS_FILES: [&str; 7] = ["json", "toml", "yaml", "yml", "ini", "cfg", "conf"];

impl Selection {
    /// The secrets of its servers, and of the command that resets their data.
    pub fn find_secrets(&self, reset: Option<&Launch>) -> Secrets {
        let mut found = Collector::default();
        self.secrets.iter().for_each(|(name, value)| found.given(name, value));
        own_variables().for_each(|(name, value)| found.inherited(&name, &value));
        let targets = || self.servers.iter().flatten();
        let launches: Vec<_> = targets().filter_map(|it| it.launch()).chain(reset).collect();
        in_files(&mut found, &launches);
        launches.iter().for_each(|launch| in_command(&mut found, launch));
        for target in targets() {
            if let Access::Http { endpoint, .. } = &target.access {
                found.address(&endpoint.url);
                endpoint.client_credentials.iter().for_each(|it| found.address(&it.token_url));
            }
        }
        found.into()
    }
}

pub fn in_command(found: &mut Collector, launch: &Launch) {
    for argument in launch.arguments().iter().filter(|argument| !argument.is_harmless) {
        let is_suspect = argument.name.is_none() && argument.is_for_server;
        found.argument(argument.name.unwrap_or(&argument.variable), argument.value, is_suspect);
    }
}

/// Libraries look for `.env` from the working directory or the server's file upwards. A server that
/// runs already may have been started here.
fn in_files(found: &mut Collector, launches: &[&Launch]) {
    let mut starts = Vec::from_iter(std::env::current_dir());
    let mut files = Vec::new();
    for launch in launches {
        starts.extend([launch.directory()].into_iter().chain(launch.executable()));
        for argument in launch.arguments() {
            let Some(path) = argument.path else { continue };
            if argument.name.is_some_and(|name| name.contains("env")) {
                files.push(path.clone());
            } else if path.extension().is_some_and(|end| SETTINGS_FILES.iter().any(|it| end == *it))
            {
                found.in_document("SECRET", &read(&path));
            }
            starts.push(path);
        }
    }
    let starts: Vec<PathBuf> = starts.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let folders: BTreeSet<_> = starts.iter().flat_map(|path| path.ancestors()).collect();
    files.extend(folders.into_iter().rev().flat_map(env_file::in_folder));
    for text in files.iter().map(|file| read(file)) {
        for (name, value) in env_file::assignments(&text) {
            found.in_env_file(&name, &value);
            // Libraries differ in where a comment begins.
            value.split_once('#').inspect(|(start, _)| found.in_env_file(&name, start));
        }
    }
}

fn read(path: &Path) -> String {
    encoding_rs::UTF_8.decode(&file_start(path, LARGEST_FILE)).0.into_owned()
}
