//! The user's project, and scratch copies of it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
// The standard one gives `\\?\C:\…` on Windows, which npm cannot use and no other path starts with.
use dunce::canonicalize;

use super::tool::text;
use super::{Registry, cache, workspace};
use crate::server::Launch;

/// How much of a folder may be copied.
#[derive(Clone, Copy)]
struct Limit {
    files: usize,
    bytes: u64,
    nested: bool,
}

/// For the folders around a project, which it may or may not reach into.
const MODEST: Limit = Limit { files: 5_000, bytes: 50 << 20, nested: true };
const GENEROUS: Limit = Limit { files: 100_000, bytes: 1 << 30, nested: true };

pub struct Project {
    /// The folder that is copied.
    root: PathBuf,
    /// The folder with the manifest, or else with the script.
    pub home: PathBuf,
    /// The root of the workspace that `home` belongs to, which may be `home` itself.
    pub workspace: Option<PathBuf>,
    /// The source file that the command names. It may not be built yet.
    pub script: Option<PathBuf>,
    /// Files, folders and links below the root, parents first.
    entries: Vec<PathBuf>,
}

impl Project {
    pub fn of(launch: &Launch, registry: Registry) -> Result<Self> {
        let (manifests, extensions): (&[&str], &[&str]) = match registry {
            Registry::Pypi => (&["pyproject.toml", "requirements.txt"], &["py"]),
            Registry::Npm => (&["package.json"], &["js", "mjs", "cjs", "ts", "mts", "cts"]),
            Registry::Cargo => (&["Cargo.toml"], &[]),
        };
        let directory = launch.directory();
        let directory = canonicalize(&directory)
            .with_context(|| format!("cannot use the directory {}", directory.display()))?;
        let start = named_folder(launch, &directory);
        let is_source = |path: &PathBuf| {
            path.extension().is_some_and(|end| extensions.iter().any(|known| end == *known))
        };
        let mut paths = launch.words().map(|word| start.join(word));
        let script = match registry {
            Registry::Cargo => paths.next().filter(|_| launch.program.contains(['/', '\\'])),
            _ => paths.find(is_source),
        };
        let near = script.as_ref().and_then(|script| {
            script.ancestors().find_map(|path| canonicalize(path).ok()).map(|path| {
                if path.is_file() { path.parent().unwrap_or(&path).to_owned() } else { path }
            })
        });
        let near = near.unwrap_or(start);

        let user = std::env::home_dir().unwrap_or_default();
        let mut around: Vec<_> = near.ancestors().take_while(|up| !user.starts_with(up)).collect();
        let repository = around.iter().position(|folder| folder.join(".git").exists());
        around.truncate(repository.map_or(usize::MAX, |at| at + 1));
        let has_manifest =
            |folder: &&Path| manifests.iter().any(|name| folder.join(name).is_file());
        let nearest = around.iter().copied().chain([near.as_path()]).find(has_manifest);
        let home = nearest.unwrap_or(&near);

        let mut above = around.iter().copied().filter(|folder| home.starts_with(folder));
        let is_root = |folder: &&Path| workspace::is_root(folder, registry);
        // A member of a uv workspace may have settings of its own too.
        let workspace = above.rfind(is_root).or(Some(home).filter(is_root)).map(Path::to_owned);
        // Without its workspace, a project would get strangers' packages in place of its own.
        let least = workspace.as_deref().unwrap_or(home);

        // The widest first: a repository, a workspace, the working directory.
        let wider = around.iter().enumerate().rev().filter(|&(at, folder)| {
            least.starts_with(folder)
                && (Some(at) == repository || has_manifest(folder) || *folder == directory)
        });
        let own = match nearest.or(workspace.as_deref()) {
            Some(_) => vec![GENEROUS],
            None if around.is_empty() => vec![Limit { nested: false, ..GENEROUS }],
            None => vec![MODEST, Limit { nested: false, ..GENEROUS }],
        };
        let candidates = wider.map(|(_, folder)| (*folder, MODEST));
        for (root, limit) in candidates.chain(own.into_iter().map(|limit| (least, limit))) {
            if let Some(entries) = list(root, limit) {
                let (root, home) = (root.into(), home.into());
                return Ok(Self { root, home, workspace: workspace.clone(), script, entries });
            }
        }
        Err(too_large(least))
    }

    /// A folder that a project depends on.
    pub fn of_folder(folder: &Path) -> Result<Self> {
        let root = canonicalize(folder)?;
        let entries = list(&root, GENEROUS).ok_or_else(|| too_large(&root))?;
        Ok(Self { home: root.clone(), root, workspace: None, script: None, entries })
    }

    /// The text of a file beside the manifest, if there is one.
    pub fn read(&self, name: &str) -> Result<Option<String>> {
        let path = self.home.join(name);
        path.is_file().then(|| crate::text_file::read(&path)).transpose()
    }

    /// Replaces `copy` with the project as it is now.
    pub fn copy_to(&self, copy: &Path) -> Result<()> {
        if copy.exists() {
            fs::remove_dir_all(copy)?;
        }
        fs::create_dir_all(self.home_in(copy))?;
        for entry in &self.entries {
            let (from, to) = (self.root.join(entry), copy.join(entry));
            let twin =
                || self.place(&canonicalize(&from).ok()?, copy).filter(|_| from.is_symlink());
            // What a link leads to is copied too, so that nothing is written through the link.
            let copied = match from.is_dir().then(twin) {
                None => fs::copy(&from, &to).map(drop),
                Some(None) => fs::create_dir_all(&to),
                Some(Some(twin)) => cfg_select! {
                    unix => std::os::unix::fs::symlink(twin, &to),
                    _ => std::os::windows::fs::symlink_dir(twin, &to),
                },
            };
            // What is gone by now, or cannot be read, is of no use to the server either.
            if fs::File::open(&from).is_ok() {
                copied.with_context(|| format!("cannot copy {}", from.display()))?;
            }
        }
        Ok(())
    }

    pub fn home_in(&self, copy: &Path) -> PathBuf {
        self.place(&self.home, copy).unwrap_or_else(|| copy.to_owned())
    }

    /// The files of this name in a copy.
    pub fn files_in(&self, copy: &Path, name: &str) -> Vec<PathBuf> {
        let named = self.entries.iter().filter(|entry| entry.ends_with(name));
        named.map(|entry| copy.join(entry)).collect()
    }

    pub fn files_named(&self, name: &str) -> Vec<PathBuf> {
        self.files_in(&self.root, name)
    }

    /// `home` and the folders above it, up to the root of its workspace.
    pub fn folders_with_settings(&self) -> impl Iterator<Item = &Path> {
        let top = self.workspace.as_ref().unwrap_or(&self.home);
        self.home.ancestors().take_while(move |folder| folder.starts_with(top))
    }

    /// Where a path of the project belongs in a copy. It need not exist in either.
    pub fn place(&self, path: &Path, copy: &Path) -> Option<PathBuf> {
        let (real, rest) = path
            .ancestors()
            .find_map(|up| canonicalize(up).ok().zip(path.strip_prefix(up).ok()))?;
        let inside = real.strip_prefix(&self.root).ok()?;
        Some(copy.iter().chain(inside).chain(rest).collect())
    }

    /// The same command, with every path into the project leading into the copy.
    pub fn relocate(&self, launch: &Launch, copy: &Path) -> Launch {
        let directory = launch.directory();
        let cwd = self.place(&directory, copy).filter(|cwd| cwd.is_dir());
        let moved = |word: &str| {
            let original = directory.join(word);
            let copied = self.place(&original, copy).filter(|copied| copied.exists());
            match &cwd {
                Some(cwd) if Path::new(word).is_relative() => {
                    let stays = !word.contains("..") && cwd.join(word).exists();
                    if stays { None } else { copied.or(original.exists().then_some(original)) }
                }
                _ => copied,
            }
        };
        let word = |word: &String| {
            let (option, value) = match word.split_once('=') {
                Some((option, value)) if word.starts_with('-') => (format!("{option}="), value),
                _ => (String::new(), word.as_str()),
            };
            // A bare word that names a folder, such as `build` or `run`, is seldom meant as one.
            let path = value.contains(['/', '\\', '.']).then(|| moved(value)).flatten();
            path.map_or_else(|| word.clone(), |path| option + &text(path))
        };
        let variable = |(name, value): (&String, &String)| (name.clone(), word(value));
        let is_located = launch.program.contains(['/', '\\']);
        Launch {
            program: if is_located { word(&launch.program) } else { launch.program.clone() },
            args: launch.args.iter().map(word).collect(),
            env: launch.env.iter().map(variable).collect(),
            inherit_env: launch.inherit_env,
            cwd: cwd.clone().or_else(|| launch.cwd.clone()),
        }
    }
}

fn too_large(folder: &Path) -> anyhow::Error {
    anyhow!(
        "the server runs in a copy of {}, which is over the limit of 100,000 files or 1 GiB; \
         move its data elsewhere, or build the environments yourself and use {}",
        folder.display(),
        super::PLACEHOLDER
    )
}

/// The folder that a launcher such as uv, npm or cargo is sent to, or else `directory`.
fn named_folder(launch: &Launch, directory: &Path) -> PathBuf {
    let words: Vec<_> = launch.words().flat_map(|word| word.splitn(2, '=')).collect();
    let is_launcher = Path::new(&launch.program)
        .file_stem()
        .is_some_and(|stem| ["uv", "npm", "cargo"].iter().any(|name| stem == *name));
    let named = words.windows(2).filter(|_| is_launcher).find_map(|pair| match pair[0] {
        "--directory" | "--prefix" => Some(directory.join(pair[1])),
        "--manifest-path" => directory.join(pair[1]).parent().map(Path::to_owned),
        _ => None,
    });
    named.and_then(|folder| canonicalize(folder).ok()).unwrap_or_else(|| directory.to_owned())
}

/// What is worth copying below `root`, or `None` if that is too much.
fn list(root: &Path, limit: Limit) -> Option<Vec<PathBuf>> {
    let (mut entries, mut pending, mut bytes) = (Vec::new(), vec![PathBuf::new()], 0);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
            let (path, relative) = (entry.path(), folder.join(entry.file_name()));
            let Ok(metadata) = fs::metadata(&path) else { continue };
            if metadata.is_file() && entry.file_name() != ".git" {
                bytes += metadata.len();
            } else if metadata.is_dir() && limit.nested && !is_generated(&path) {
                let Ok(real) = canonicalize(&path) else { continue };
                let is_around =
                    |other: &Path| canonicalize(other).is_ok_and(|it| it.starts_with(&real));
                match (path.is_symlink(), real.starts_with(root)) {
                    (true, true) => {}
                    // It leads back to a folder that holds it, so there would be no end.
                    (true, false) if folder.ancestors().any(|up| is_around(&root.join(up))) => {
                        continue;
                    }
                    _ => pending.push(relative.clone()),
                }
            } else {
                continue;
            }
            entries.push(relative);
            if entries.len() > limit.files || bytes > limit.bytes {
                return None;
            }
        }
    }
    Some(entries)
}

/// Whether a folder belongs to a tool: history, an environment, a cache or a build.
fn is_generated(folder: &Path) -> bool {
    match folder.file_name().map(text).unwrap_or_default().as_str() {
        ".cargo" => folder.join("registry").exists(),
        "node_modules" | "__pycache__" => true,
        "target" if folder.with_file_name("Cargo.toml").exists() => true,
        name if name.starts_with('.') => true,
        _ => ["pyvenv.cfg", "conda-meta", cache::TAG].iter().any(|sign| folder.join(sign).exists()),
    }
}
