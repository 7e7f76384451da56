//! `${env:NAME}` in a command or a URL, which keeps a secret out of mcp-conform.toml.

use anyhow::{Context, Result};

use super::options::Options;
use crate::server::Launch;

/// The options in which it is replaced.
pub const OPTIONS: [&str; 4] = ["cmd", "url", "reset", "token-url"];

/// The options with the values filled in, and those values with their names.
pub fn fill_in(options: &Options) -> Result<(Options, Vec<(String, String)>)> {
    let (mut options, mut used) = (options.clone(), Vec::new());
    let target = &mut options.target;
    for text in target.url.iter_mut().chain(&mut target.http.token_url).chain(&mut target.words) {
        *text = filled(text, &mut used)?;
    }
    for line in target.cmd.iter_mut().chain(&mut options.run.reset) {
        // A value may hold spaces and quotes, so the line is split first.
        let Ok(launch) = Launch::parse(line) else { continue };
        let words = launch.words().map(|word| filled(word, &mut used));
        *line = Launch::join(&words.collect::<Result<Vec<_>>>()?);
    }
    Ok((options, used))
}

fn filled(mut text: &str, used: &mut Vec<(String, String)>) -> Result<String> {
    let mut done = String::new();
    while let Some((before, rest)) = text.split_once("${env:")
        && let Some((name, after)) = rest.split_once('}')
    {
        let value = std::env::var(name).ok();
        let value = value.with_context(|| format!("the variable of ${{env:{name}}} is not set"))?;
        done.extend([before, &value]);
        used.push((name.to_owned(), value));
        text = after;
    }
    Ok(done + text)
}
