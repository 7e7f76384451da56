//! The servers that one command tests.

use anyhow::{Result, anyhow, bail};
use mcp_conform_suite::report::{CannotTest, Finding};
use url::Url;

use super::{Access, Launch, Target};

#[derive(Debug, Default)]
pub struct Selection {
    /// The command line, URL or host's file.
    pub description: String,
    pub servers: Vec<Result<Target, Unusable>>,
    /// Findings about the host's file itself.
    pub findings: Vec<Finding>,
    /// What was skipped, or may differ from the host.
    pub remarks: Vec<String>,
    /// Names and values that the user gave to be passed on.
    pub secrets: Vec<(String, String)>,
}

/// An entry of a host's file, or with no label the whole file, from which nothing can be started.
#[derive(Clone, Debug)]
pub struct Unusable {
    pub label: Option<String>,
    pub reason: CannotTest,
}

impl Selection {
    pub fn of(target: Target) -> Self {
        let description = match &target.access {
            Access::Stdio(launch) => launch.to_string(),
            Access::Http { endpoint, .. } => endpoint.url.to_string(),
        };
        Self { description, servers: vec![Ok(target)], ..Self::default() }
    }

    /// For commands that work on one server.
    pub fn only(&self) -> Result<&Target> {
        match &self.servers[..] {
            [server] => server.as_ref().map_err(|unusable| anyhow!(unusable.reason.clone())),
            _ => bail!("{} has several servers; choose one with --server", self.description),
        }
    }

    /// Names and values that reach a server by other ways, and are secret if the name says so.
    pub fn possible_secrets(&self) -> Vec<(String, String)> {
        let mut named: Vec<_> = super::own_variables().collect();
        for target in self.servers.iter().flatten() {
            if let Access::Http { endpoint, .. } = &target.access {
                named.extend(values_in_url(&endpoint.url));
            }
            named.extend(target.launch().into_iter().flat_map(values_in_command));
        }
        named
    }
}

/// What a command gives under a name: `--name value`, `name=value`, `Name: value`, or in a URL.
pub(super) fn values_in_command(launch: &Launch) -> Vec<(String, String)> {
    let words: Vec<_> = launch.words().collect();
    let options = words.windows(2).filter(|pair| !pair[1].starts_with('-'));
    let options = options.filter_map(|pair| Some((pair[0].strip_prefix("--")?, pair[1])));
    let joined = words.iter().filter_map(|word| word.split_once('=').or(word.split_once(':')));
    let urls = words.iter().filter_map(|word| Url::parse(word).ok());
    let named = options.chain(joined).map(|(name, value)| (name.into(), value.into()));
    named.chain(urls.flat_map(|url| values_in_url(&url))).collect()
}

fn values_in_url(url: &Url) -> Vec<(String, String)> {
    let password = url.password().map(|password| ("password".into(), password.into()));
    url.query_pairs().into_owned().chain(password).collect()
}
