//! Which files a sandboxed server changes. The kernel tells which paths of the layer to look at,
//! and their content tells what happened: opening a file to write puts it there, changed or not.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mcp_conform_suite::touch::{Touch, TouchKind, is_servers_own, loses_text};
use mcp_conform_suite::transcript::Event;
use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::layout::Layout;
use super::{beneath, bytecode, entries};

/// After so many looks at a path, or so many bytes, a launch is no longer watched. A check stays
/// below both, and `fuzz` is not slowed for long.
const MOST_LOOKS: usize = 20_000;
const MOST_BYTES: u64 = 256 << 20;
/// A larger file counts as changed whenever it is written to.
const LARGEST_READ: u64 = 8 << 20;

const WRITTEN: AddWatchFlags = AddWatchFlags::IN_MODIFY.union(AddWatchFlags::IN_MOVED_TO);

pub struct Changes {
    /// `None` if the user has too many of these, or of their watches.
    inotify: Option<Inotify>,
    has_stopped: bool,
    layer: PathBuf,
    root: PathBuf,
    layout: Layout,
    folders: HashMap<WatchDescriptor, PathBuf>,
    /// What each path was when it was last looked at. Any other is as it is outside.
    states: HashMap<PathBuf, State>,
    /// The files that have lost some of what they held outside.
    overwritten: HashSet<PathBuf>,
    bytecode: Vec<PathBuf>,
    looks: usize,
    bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Missing,
    Folder,
    /// Or a link. The checksum is there if it was read.
    File {
        mode: u32,
        length: u64,
        checksum: Option<u32>,
    },
}

/// The paths to look at, and whether each was written to.
type Paths = BTreeMap<PathBuf, bool>;

impl Changes {
    /// Also returns the folders of bytecode that are in the `layer` by now.
    pub fn begin(layer: PathBuf, root: PathBuf, layout: &Layout) -> (Self, Vec<PathBuf>) {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok();
        let (folders, states, overwritten, bytecode, looks, bytes) = Default::default();
        let (layout, has_stopped) = (layout.clone(), false);
        let mut this = Self {
            inotify,
            has_stopped,
            layer,
            root,
            layout,
            folders,
            states,
            overwritten,
            bytecode,
            looks,
            bytes,
        };
        let mut paths = Paths::new();
        this.watch(Path::new("/"), &mut paths);
        // A launcher may have installed thousands of files, which need not be read.
        let (known, new): (Paths, Paths) = paths.into_iter().partition(|(path, _)| path.exists());
        for path in new.into_keys() {
            let state = this.state(&beneath(&this.root, &path), false);
            this.states.insert(path, state);
        }
        this.examine(known);
        this.looks = 0;
        let bytecode = std::mem::take(&mut this.bytecode);
        (this, bytecode)
    }

    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        if self.has_stopped {
            return Vec::new();
        }
        let touches = self.changed_paths().map(|paths| self.examine(paths));
        self.has_stopped = touches.is_none() || self.looks > MOST_LOOKS || self.bytes > MOST_BYTES;
        let events = touches.into_iter().flatten().map(Event::Touched);
        events.chain(self.has_stopped.then_some(Event::Unwatched)).collect()
    }

    /// `None` if some may have been missed.
    fn changed_paths(&mut self) -> Option<Paths> {
        let mut paths = Paths::new();
        loop {
            let events = match self.inotify.as_ref()?.read_events() {
                Err(Errno::EAGAIN) => return Some(paths),
                outcome => outcome.ok()?,
            };
            for event in events {
                if event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW) {
                    return None;
                }
                let Some((folder, name)) = self.folders.get(&event.wd).zip(event.name) else {
                    continue;
                };
                let path = folder.join(name);
                if event.mask.contains(AddWatchFlags::IN_ISDIR) {
                    self.watch(&path, &mut paths);
                }
                *paths.entry(path).or_default() |= event.mask.intersects(WRITTEN);
            }
        }
    }

    /// Watches a folder of the layer with all beneath it, and adds what is in them by now.
    fn watch(&mut self, folder: &Path, paths: &mut Paths) {
        use AddWatchFlags as Flags;
        if folder.ends_with(bytecode::FOLDER) {
            return self.bytecode.push(folder.to_owned());
        }
        let Some(inotify) = self.inotify.as_ref().filter(|_| folder != "/dev") else { return };
        let kinds =
            WRITTEN | Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_MOVED_FROM | Flags::IN_ATTRIB;
        match inotify.add_watch(&beneath(&self.layer, folder), kinds | Flags::IN_ONLYDIR) {
            Ok(watch) if self.folders.get(&watch).is_some_and(|known| known == folder) => return,
            Ok(watch) => _ = self.folders.insert(watch, folder.to_owned()),
            Err(Errno::ENOSPC) => return self.inotify = None,
            Err(_) => return,
        }
        for path in entries(&self.layer, folder) {
            if fs::symlink_metadata(beneath(&self.layer, &path)).is_ok_and(|it| it.is_dir()) {
                self.watch(&path, paths);
            }
            paths.entry(path).or_default();
        }
    }

    fn examine(&mut self, mut paths: Paths) -> Vec<Touch> {
        paths.retain(|path, _| !path.ends_with(bytecode::FOLDER));
        self.looks += paths.len();
        let changed = paths.into_iter().filter_map(|(path, written)| self.change_of(path, written));
        let changed = Vec::from_iter(changed);
        let mut touches = Vec::new();
        for (path, before, now) in &changed {
            let names = |folder: &Path| {
                let all = fs::read_dir(folder).into_iter().flatten().flatten();
                HashSet::<_>::from_iter(all.map(|entry| entry.file_name()))
            };
            let is_moved = || {
                changed.iter().filter(|(.., state)| state == before).any(|(other, ..)| match before
                {
                    State::File { checksum, .. } => checksum.is_some(),
                    _ => names(path) == names(&beneath(&self.root, other)),
                })
            };
            let kind = match (fs::symlink_metadata(path).is_ok(), before, now) {
                (false, State::Missing, _) => TouchKind::Created,
                (false, ..) => TouchKind::Changed,
                // Git replaces and removes its own files in the course of any work.
                (true, ..) if path.parent().is_some_and(|it| it.iter().any(|it| it == ".git")) => {
                    TouchKind::Edited
                }
                (true, _, State::Missing) if is_moved() => TouchKind::Moved,
                (true, _, State::Missing) => TouchKind::Removed,
                (true, ..) if self.is_overwritten(path, changed.iter().map(|it| &*it.0)) => {
                    self.overwritten.insert(path.clone());
                    TouchKind::Overwrote
                }
                (true, ..) => TouchKind::Edited,
            };
            touches.push(Touch { kind, target: self.layout.shorten(path) });
        }
        touches
    }

    /// The path that has changed, if one has, with its state before and now.
    fn change_of(&mut self, path: PathBuf, was_written: bool) -> Option<(PathBuf, State, State)> {
        let name = path.to_string_lossy();
        if name.ends_with("-shm") || name.ends_with("-journal") {
            return None;
        }
        // What goes into a database's write-ahead log has gone into the database.
        let database = name.strip_suffix("-wal").or(name.strip_suffix(".wal")).map(PathBuf::from);
        let is_read = database.is_none() && !is_servers_own(&self.layout.shorten(&path));
        let now = self.state(&beneath(&self.root, &path), is_read);
        let before =
            self.states.insert(path.clone(), now).unwrap_or_else(|| self.state(&path, is_read));
        let has_changed = match (before, now) {
            (State::File { checksum: None, mode, length }, State::File { checksum, .. }) => {
                was_written || now != State::File { mode, length, checksum }
            }
            (_, State::File { checksum: None, .. }) => was_written || before != now,
            _ => before != now,
        };
        match database {
            Some(database) if matches!(now, State::File { length: 1.., .. }) => {
                has_changed.then_some((database, now, now))
            }
            Some(_) => None,
            None => has_changed.then_some((path, before, now)),
        }
    }

    fn state(&mut self, path: &Path, is_read: bool) -> State {
        match fs::symlink_metadata(path) {
            Ok(metadata) if metadata.is_dir() => State::Folder,
            Ok(metadata) => {
                let checksum =
                    is_read.then(|| self.read(path)).flatten().map(|it| crc32fast::hash(&it));
                State::File { mode: metadata.mode(), length: metadata.len(), checksum }
            }
            Err(_) => State::Missing,
        }
    }

    fn read(&mut self, file: &Path) -> Option<Vec<u8>> {
        let metadata = fs::symlink_metadata(file).ok()?;
        let is_read =
            metadata.is_file() && metadata.len() <= LARGEST_READ && self.bytes <= MOST_BYTES;
        is_read.then(|| fs::read(file).ok())?.inspect(|bytes| self.bytes += bytes.len() as u64)
    }

    /// Whether a file has now lost what it held outside, and that is in none of the `others`.
    fn is_overwritten<'p>(&mut self, file: &Path, others: impl Iterator<Item = &'p Path>) -> bool {
        if self.overwritten.contains(file) || is_servers_own(&self.layout.shorten(file)) {
            return false;
        }
        let Some((original, now)) = self.read(file).zip(self.read(&beneath(&self.root, file)))
        else {
            return false;
        };
        let Ok(text) = str::from_utf8(&original) else { return now.is_empty() };
        if now.starts_with(&original) {
            return false;
        }
        // Splitting text into words takes far longer than reading it.
        self.bytes += 16 * original.len() as u64;
        let others = others.filter_map(|other| self.read(&beneath(&self.root, other)));
        loses_text(text, &String::from_utf8_lossy(&Vec::from_iter(others).join(&b'\n')))
    }
}
