//! Files that people write by hand.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Claude Code's file, with its history, is the largest of them.
const LIMIT_MIB: u64 = 64;

/// Reads UTF-8, or what a byte order mark announces.
pub fn read(path: &Path) -> Result<String> {
    let (mut bytes, name) = (Vec::new(), path.display());
    let size = File::open(path)
        .and_then(|file| file.take(LIMIT_MIB << 20).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!((size as u64) < LIMIT_MIB << 20, "{name} is over the limit of {LIMIT_MIB} MiB");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{name} is not UTF-8; save it in that encoding");
    Ok(text.into_owned())
}
