//! The server under test: where it is, and how it is started.

pub mod diagnose;
mod endpoint;
pub mod host;
pub mod installed;
mod language;
mod launch;
pub mod process;
mod reset;
pub mod sandbox;
mod selection;
mod tree;

use std::collections::BTreeMap;
use std::path::PathBuf;

use mcp_conform_suite::report::TransportKind;
use url::Url;

pub use self::language::Language;
pub use self::reset::reset;
pub use self::selection::{Selection, Unusable};

#[derive(Clone, Debug)]
pub struct Target {
    /// Its key in the host's file.
    pub label: Option<String>,
    pub access: Access,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one value for each server")]
pub enum Access {
    Stdio(Launch),
    /// With a `launch`, the server is started first and stopped afterwards.
    Http {
        endpoint: Endpoint,
        launch: Option<Launch>,
    },
}

/// A command that is run without a shell.
#[derive(Clone, Debug)]
pub struct Launch {
    pub program: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Whether the server also gets our own variables. Hosts pass on only a few.
    pub inherit_env: bool,
    pub cwd: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub url: Url,
    pub headers: Vec<(String, String)>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    pub client_credentials: Option<ClientCredentials>,
    /// The bearer token of a second user.
    pub other_token: Option<String>,
}

/// What the OAuth client-credentials grant needs.
#[derive(Clone, Debug)]
pub struct ClientCredentials {
    pub client_id: String,
    pub client_secret: String,
    pub token_url: Url,
    pub scope: Option<String>,
    /// In place of the server's URL. With `none`, the parameter is left out.
    pub resource: Option<String>,
}

impl Access {
    /// Until a server over HTTP has been reached, it is taken to speak the current transport.
    pub fn transport(&self) -> TransportKind {
        match self {
            Self::Stdio(_) => TransportKind::Stdio,
            Self::Http { .. } => TransportKind::StreamableHttp,
        }
    }

    /// The same server, but Python's `print` reaches the pipe at once. Otherwise it may never: an
    /// SDK that wraps stdout closes it at the exit, and what `print` still held is lost.
    pub fn unbuffered(&self) -> Self {
        let mut access = self.clone();
        if let Self::Stdio(launch) = &mut access {
            launch.env.insert("PYTHONUNBUFFERED".into(), "1".into());
        }
        access
    }
}

impl Target {
    pub fn launch(&self) -> Option<&Launch> {
        match &self.access {
            Access::Stdio(launch) => Some(launch),
            Access::Http { launch, .. } => launch.as_ref(),
        }
    }

    pub fn launch_mut(&mut self) -> Option<&mut Launch> {
        match &mut self.access {
            Access::Stdio(launch) => Some(launch),
            Access::Http { launch, .. } => launch.as_mut(),
        }
    }
}

/// Our own environment, without the variables that are not text.
fn own_variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}
