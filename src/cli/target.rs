//! The options that say which server to test.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueHint};

use super::config::FILE_NAME;
use crate::server::host::{self, HostRequest};
use crate::server::{Access, ClientCredentials, Endpoint, Launch, Selection, Target};

// Options that may hold a secret are plain strings here, because clap repeats a value it refuses.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Server")]
pub struct TargetOptions {
    /// Start this stdio server; no shell is used
    #[arg(long, value_name = "COMMAND", value_hint = ValueHint::CommandString)]
    pub cmd: Option<String>,

    /// The same as --cmd, already split into words
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "cmd", hide_short_help = true)]
    pub words: Vec<String>,

    /// Test over HTTP; with --cmd, start the server first
    #[arg(long, value_hint = ValueHint::Url)]
    pub url: Option<String>,

    /// Test the servers in a Claude, Cursor or VS Code file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(conflicts_with_all = ["cmd", "words", "url"])]
    pub host_config: Option<PathBuf>,

    /// Only this server of the host's file, even if it is disabled there; repeatable
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    pub server: Vec<String>,

    /// The value for ${input:ID} in VS Code's file; repeatable
    #[arg(long, value_name = "ID=VALUE", hide_short_help = true)]
    pub input: Vec<String>,

    /// Set a variable for the server; repeatable
    #[arg(long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,

    /// The server's working directory
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, hide_short_help = true)]
    pub cwd: Option<PathBuf>,

    #[command(flatten)]
    pub http: HttpOptions,
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "HTTP")]
pub struct HttpOptions {
    /// Send this header; repeatable
    #[arg(long, value_name = "NAME: VALUE", hide_short_help = true)]
    pub header: Vec<String>,

    /// Send the value of this variable as a bearer token
    #[arg(long, value_name = "NAME", conflicts_with = "client_id", hide_short_help = true)]
    pub token_env: Option<String>,

    /// The variable that holds a second user's bearer token, to test that users are kept apart
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    pub other_token_env: Option<String>,

    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, hide_short_help = true)]
    pub ca_file: Option<PathBuf>,

    /// Get a token as this OAuth client, with the client-credentials grant
    #[arg(long, value_name = "ID", hide_short_help = true)]
    pub client_id: Option<String>,

    /// The variable that holds the OAuth client's secret
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    pub client_secret_env: Option<String>,

    /// The authorization server's token endpoint
    #[arg(long, value_name = "URL", value_hint = ValueHint::Url, hide_short_help = true)]
    pub token_url: Option<String>,

    /// The OAuth scopes to ask for, separated by spaces
    #[arg(long, value_name = "SCOPES", hide_short_help = true)]
    pub scope: Option<String>,

    /// The resource to ask the token for, or `none` [default: the server's URL]
    #[arg(long, value_name = "URI", hide_short_help = true)]
    pub resource: Option<String>,
}

impl TargetOptions {
    pub fn select(&self) -> Result<Selection> {
        let env = self.variables()?;
        let mut selection = match &self.host_config {
            Some(path) => {
                let inputs = assignments("--input", &self.input)?;
                let (only, cwd) = (&self.server, self.cwd.as_deref());
                host::select(&HostRequest { path, only, cwd, env: &env, inputs: &inputs })?
            }
            None => Selection::of(self.named_target(&env)?),
        };
        selection.secrets.extend(env);
        self.http.apply(&mut selection)?;
        Ok(selection)
    }

    pub fn variables(&self) -> Result<BTreeMap<String, String>> {
        assignments("--env", &self.env)
    }

    fn named_target(&self, env: &BTreeMap<String, String>) -> Result<Target> {
        ensure!(
            self.server.is_empty() && self.input.is_empty(),
            "--server and --input are for a host's file; name it with --host-config FILE"
        );
        let launch = match &self.cmd {
            Some(line) => Some(Launch::parse(line).context("cannot use --cmd")?),
            None if self.words.is_empty() => None,
            None => Some(Launch::from_words(self.words.clone())?),
        };
        let launch =
            launch.map(|launch| Launch { env: env.clone(), cwd: self.cwd.clone(), ..launch });
        let access = match (&self.url, launch) {
            (Some(url), launch) => {
                Access::Http { endpoint: Endpoint::at(url).context("cannot use --url")?, launch }
            }
            (None, Some(launch)) if launch.program.contains("://") => {
                bail!("the command is a URL; give it with --url")
            }
            (None, Some(launch)) => Access::Stdio(launch),
            (None, None) if Path::new(FILE_NAME).exists() => bail!(
                "no server to test: give --cmd or --url, or add a line such as \
                 cmd = \"python server.py\" at the top of {FILE_NAME}"
            ),
            (None, None) => bail!(
                "no server to test\n\n\
                 Name one, as in:\n  \
                 mcp-conform --cmd \"python server.py\"\n  \
                 mcp-conform --url http://127.0.0.1:8000/mcp\n  \
                 mcp-conform --host-config .mcp.json\n\
                 `mcp-conform init` saves it in mcp-conform.toml, and --help tells more."
            ),
        };
        Ok(Target { label: None, access })
    }
}

impl HttpOptions {
    fn apply(&self, selection: &mut Selection) -> Result<()> {
        let headers = self.headers()?;
        let client_credentials = self.client_credentials()?;
        let other_token = self.other_token(&headers, client_credentials.is_some())?;
        let mut endpoints: Vec<_> = (selection.servers.iter_mut().flatten())
            .filter_map(|target| match &mut target.access {
                Access::Http { endpoint, .. } => Some(endpoint),
                Access::Stdio(_) => None,
            })
            .collect();
        if !headers.is_empty() || client_credentials.is_some() {
            ensure!(
                !endpoints.is_empty(),
                "--header, --token-env and --client-id are for a server over HTTP; add --url, or \
                 pass a stdio server its secrets with --env"
            );
            ensure!(
                endpoints.iter().all(|other| other.url.origin() == endpoints[0].url.origin()),
                "the credentials would go to several hosts; choose one with --server"
            );
        }
        if let Some(path) = &self.ca_file {
            ensure!(path.is_file(), "--ca-file names {}, which is not a file", path.display());
        }
        for endpoint in &mut endpoints {
            for (name, value) in &headers {
                endpoint.set_header(name, value)?;
            }
            endpoint.ca_file.clone_from(&self.ca_file);
            endpoint.client_credentials.clone_from(&client_credentials);
            endpoint.other_token.clone_from(&other_token);
        }
        selection.secrets.extend(headers);
        selection.secrets.extend(other_token.map(|token| ("OTHER_TOKEN".into(), token)));
        selection.secrets.extend(client_credentials.map(|c| ("secret".into(), c.client_secret)));
        Ok(())
    }

    fn headers(&self) -> Result<Vec<(String, String)>> {
        let mut headers = Vec::new();
        for header in &self.header {
            let (name, value) = header
                .split_once(':')
                .context("--header needs a name, a colon and a value, as in \"X-Api-Key: 123\"")?;
            headers.push((name.trim().to_owned(), value.trim().to_owned()));
        }
        if let Some(name) = &self.token_env {
            ensure!(
                !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization")),
                "--token-env and --header both give the Authorization header; drop one"
            );
            let token = bearer_token("--token-env", name)?;
            headers.push(("Authorization".into(), format!("Bearer {token}")));
        }
        Ok(headers)
    }

    fn other_token(
        &self,
        headers: &[(String, String)],
        has_client: bool,
    ) -> Result<Option<String>> {
        let Some(name) = &self.other_token_env else { return Ok(None) };
        let token = bearer_token("--other-token-env", name)?;
        let own = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        ensure!(
            own.is_some() || has_client,
            "--other-token-env is for a second user; give the first with --token-env or --client-id"
        );
        ensure!(
            own.is_none_or(|(_, value)| value.split_whitespace().last() != Some(&token)),
            "--other-token-env gives the same token again; it needs that of another user"
        );
        Ok(Some(token))
    }

    fn client_credentials(&self) -> Result<Option<ClientCredentials>> {
        match (&self.client_id, &self.client_secret_env, &self.token_url) {
            (None, None, None) if self.scope.is_none() && self.resource.is_none() => Ok(None),
            (Some(id), Some(secret), Some(url)) => Ok(Some(ClientCredentials {
                client_id: id.clone(),
                client_secret: secret_variable("--client-secret-env", secret)?,
                token_url: Endpoint::at(url).context("cannot use --token-url")?.url,
                scope: self.scope.clone(),
                resource: self.resource.clone(),
            })),
            _ => bail!(
                "an OAuth client needs all of --client-id, --client-secret-env and --token-url"
            ),
        }
    }
}

fn bearer_token(option: &str, name: &str) -> Result<String> {
    let token = secret_variable(option, name)?;
    Ok(token.strip_prefix("Bearer ").unwrap_or(&token).trim().to_owned())
}

fn secret_variable(option: &str, name: &str) -> Result<String> {
    // What does not look like a name is probably the secret itself.
    let is_name = name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_');
    match std::env::var(name).ok().filter(|value| !value.trim().is_empty()) {
        Some(value) => Ok(value.trim().to_owned()),
        None if is_name => {
            bail!("{option} names the variable {name}, which is not set or is empty")
        }
        None => bail!("{option} takes the name of a variable that is set, not the secret itself"),
    }
}

fn assignments(option: &str, items: &[String]) -> Result<BTreeMap<String, String>> {
    let split = |item: &String| match item.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => bail!("{option} needs a name, an equals sign and a value, as in {option} DEBUG=1"),
    };
    items.iter().map(split).collect()
}
