//! The files that a sandbox sees: the user's, each folder under an overlay that takes its writes.
//!
//! The layer is one folder that mirrors `/`. A folder with a mount beneath it cannot lie under an
//! overlay, so it is rebuilt in the layer entry by entry, or else shown read-only.

use std::fs::{self, File, Metadata, Permissions};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, SFlag, mknod};
use nix::unistd::{AccessFlags, access, chdir, geteuid, pivot_root};
use nix::{NixPath, libc};
use procfs::process::{MountInfo, Process};

use super::layout::Layout;
use super::{beneath, dns, entries};

/// The sandbox is put together here: a folder that every system has, and that none is built from.
const STAGE: &str = "/dev/pts";
const LAYER: &str = "/dev/pts/layer";
const ROOT: &str = "/dev/pts/root";
/// A file beside a mount is copied for each launch if it is no larger, and else is read-only.
const LARGEST_COPY: u64 = 16 << 20;
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const NONE: Option<&str> = None;

struct Builder<'a> {
    layout: &'a Layout,
    mount_points: Vec<PathBuf>,
    overlays: usize,
}

/// Makes the sandbox's files the root of this process, and returns the layer.
pub fn build(layout: &Layout) -> Result<OwnedFd> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).context("cannot mount")?;
    let mount_points = mounts()?.iter().map(mount_point).collect();
    let size = format!("size={0},nr_inodes={1}", layout.disk, layout.disk / 4096 + 10_000);
    mount(Some("tmpfs"), STAGE, Some("tmpfs"), MsFlags::empty(), Some(&*size))
        .context("cannot mount")?;
    fs::create_dir(ROOT)?;
    mirror(Path::new("/"))?;
    bind(Path::new(LAYER), Path::new(ROOT))?;
    let mut builder = Builder { layout, mount_points, overlays: 0 };
    builder.rebuild(Path::new("/"))?;
    // With all read-only, the server would be safe but would not work.
    ensure!(builder.overlays > 0, "overlay file systems are refused");
    if let Ok(file) = fs::canonicalize("/etc/resolv.conf") {
        let own = Path::new(STAGE).join("resolv.conf");
        fs::write(&own, dns::RESOLV_CONF)?;
        bind(&own, &inside(&file))?;
    }
    layout.writable.iter().try_for_each(|path| bind(path, &inside(path)))?;
    let layer = File::open(LAYER)?;
    chdir(ROOT)?;
    pivot_root(".", ".").context("cannot change the root")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    chdir("/")?;
    verify(layout)?;
    Ok(layer.into())
}

/// Root could change the machine's own settings in `/proc`.
pub fn finish() -> Result<()> {
    if geteuid().is_root() { make_read_only(Path::new("/proc"), 0) } else { Ok(()) }
}

/// Whatever can be written has to be ours.
fn verify(layout: &Layout) -> Result<()> {
    let layer = fs::metadata("/")?.dev();
    let is_ours = |mount: &MountInfo| {
        matches!(&*mount.fs_type, "proc" | "devpts")
            || mount.fs_type == "overlay" && mount.mount_source.as_deref() == Some("sandbox")
            || mount.majmin == format!("{}:{}", libc::major(layer), libc::minor(layer))
            || layout.writable.iter().any(|path| mount_point(mount).starts_with(path))
    };
    for mount in mounts()? {
        let is_safe = mount.mount_options.contains_key("ro") || is_ours(&mount);
        ensure!(is_safe, "{} would be writable", mount.mount_point.display());
    }
    Ok(())
}

impl Builder<'_> {
    fn rebuild(&mut self, folder: &Path) -> Result<()> {
        let mut all = entries(Path::new("/"), folder);
        // A folder may let us through without letting us list it.
        let on_the_way = self.layout.places.iter().flat_map(|place| place.ancestors());
        all.extend(on_the_way.filter(|it| it.parent() == Some(folder)).map(Path::to_owned));
        all.sort();
        all.dedup();
        all.iter().try_for_each(|path| {
            self.add(path).with_context(|| format!("cannot show {}", path.display()))
        })
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        // It may have gone, or belong to a network that is down.
        let Ok(metadata) = fs::symlink_metadata(path) else { return Ok(()) };
        let (kind, copy) = (metadata.file_type(), in_layer(path));
        if kind.is_dir() {
            return self.add_folder(path);
        }
        if kind.is_symlink() {
            return Ok(symlink(fs::read_link(path)?, copy)?);
        }
        if kind.is_socket() || kind.is_fifo() {
            let kind = if kind.is_fifo() { SFlag::S_IFIFO } else { SFlag::S_IFSOCK };
            mknod(&copy, kind, Mode::empty(), 0)?;
            return imitate(path, &metadata);
        }
        let is_writable = access(path, AccessFlags::R_OK | AccessFlags::W_OK).is_ok();
        if kind.is_file()
            && is_writable
            && metadata.len() <= LARGEST_COPY
            && fs::copy(path, &copy).is_ok()
        {
            return imitate(path, &metadata);
        }
        File::create(copy)?;
        show_read_only(path)
    }

    fn add_folder(&mut self, folder: &Path) -> Result<()> {
        mirror(folder)?;
        let has_mounts = self.mount_points.iter().any(|it| it != folder && it.starts_with(folder));
        match folder.to_str() {
            Some("/dev") => self.add_devices(),
            Some("/proc") => {
                let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
                Ok(mount(Some("proc"), &inside(folder), Some("proc"), flags, NONE)?)
            }
            Some("/sys") => show_read_only(folder),
            _ if has_mounts && self.layout.concerns(folder) => self.rebuild(folder),
            _ if has_mounts => show_read_only(folder),
            _ => self.overlay(folder).or_else(|_| show_read_only(folder)),
        }
    }

    fn overlay(&mut self, folder: &Path) -> Result<()> {
        // The kernel cannot copy a folder of another owner into the layer, so nothing beneath it
        // could be written.
        for place in self.layout.places.iter().filter(|place| place.starts_with(folder)) {
            let on_the_way = place.ancestors().take_while(|it| *it != folder);
            Vec::from_iter(on_the_way).into_iter().rev().try_for_each(mirror)?;
        }
        // What another launch writes there meanwhile must not be taken for this one's.
        for path in self.layout.missing.iter().filter(|path| path.starts_with(folder)) {
            let first = path.ancestors().take_while(|it| !self.layout.places.contains(*it)).last();
            _ = mknod(&in_layer(first.unwrap_or(path)), SFlag::S_IFCHR, Mode::empty(), 0);
        }
        let work = Path::new(STAGE).join(format!("work{}", self.overlays));
        fs::create_dir_all(&work)?;
        // By descriptor, since a path may hold the commas and colons that separate these options.
        let open = |path: &Path| File::options().read(true).custom_flags(libc::O_PATH).open(path);
        let (lower, upper) = (open(folder)?, open(&in_layer(folder))?);
        let options = format!(
            "userxattr,lowerdir=/proc/self/fd/{},upperdir=/proc/self/fd/{},workdir={}",
            lower.as_raw_fd(),
            upper.as_raw_fd(),
            work.display()
        );
        mount(
            Some("sandbox"),
            &inside(folder),
            Some("overlay"),
            MsFlags::empty(),
            Some(&*options),
        )?;
        self.overlays += 1;
        Ok(())
    }

    fn add_devices(&mut self) -> Result<()> {
        let dev = Path::new("/dev");
        for device in DEVICES.map(|name| dev.join(name)).iter().filter(|it| it.exists()) {
            File::create(in_layer(device))?;
            bind(device, &inside(device))?;
            // It can still be written to, but its mode cannot be changed.
            make_read_only(&inside(device), 0)?;
        }
        for (name, target) in [
            ("fd", "/proc/self/fd"),
            ("stdin", "/proc/self/fd/0"),
            ("stdout", "/proc/self/fd/1"),
            ("stderr", "/proc/self/fd/2"),
            ("ptmx", "pts/ptmx"),
        ] {
            symlink(target, in_layer(&dev.join(name)))?;
        }
        let terminals = inside(&dev.join("pts"));
        fs::create_dir(&terminals)?;
        mount(Some("devpts"), &terminals, Some("devpts"), MsFlags::empty(), Some("ptmxmode=666"))?;
        self.add(&dev.join("shm"))
    }
}

fn in_layer(path: &Path) -> PathBuf {
    beneath(Path::new(LAYER), path)
}

fn inside(path: &Path) -> PathBuf {
    beneath(Path::new(ROOT), path)
}

/// Makes a folder like this one in the layer.
fn mirror(folder: &Path) -> Result<()> {
    if in_layer(folder).exists() {
        return Ok(());
    }
    fs::create_dir(in_layer(folder))?;
    imitate(folder, &fs::metadata(folder)?)
}

/// Gives the copy in the layer the owner and mode of the original.
fn imitate(path: &Path, original: &Metadata) -> Result<()> {
    let mut mode = original.mode();
    if chown(in_layer(path), Some(original.uid()), Some(original.gid())).is_err() {
        // The copy stays the user's, who must have the same rights as to the original.
        let rights = [AccessFlags::R_OK, AccessFlags::W_OK, AccessFlags::X_OK];
        let held = rights.into_iter().filter(|right| access(path, *right).is_ok());
        mode = mode & !0o700 | AccessFlags::from_iter(held).bits().cast_unsigned() << 6;
    }
    Ok(fs::set_permissions(in_layer(path), Permissions::from_mode(mode))?)
}

fn bind(source: &Path, target: &Path) -> Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
        .with_context(|| format!("cannot mount {}", source.display()))
}

fn show_read_only(path: &Path) -> Result<()> {
    match bind(path, &inside(path)) {
        Ok(()) => make_read_only(&inside(path), libc::MOUNT_ATTR_NODEV),
        // The user cannot enter it, or it has just gone. Either way it is left empty.
        Err(_) => Ok(()),
    }
}

/// With all the mounts beneath it, which also get the `further` attributes.
fn make_read_only(mount: &Path, further: u64) -> Result<()> {
    let attr_set = libc::MOUNT_ATTR_RDONLY | further;
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: the path and the attributes outlive the call, which only reads them.
    let outcome = mount.with_nix_path(|path| unsafe {
        let (from, size) = (libc::AT_FDCWD, size_of_val(&change));
        libc::syscall(
            libc::SYS_mount_setattr,
            from,
            path.as_ptr(),
            libc::AT_RECURSIVE,
            &change,
            size,
        )
    })?;
    Errno::result(outcome).map(drop).context("cannot make a mount read-only")
}

fn mounts() -> Result<Vec<MountInfo>> {
    Ok(Process::myself()?.mountinfo()?.0)
}

/// The kernel escapes these characters, and the library leaves them so.
fn mount_point(mount: &MountInfo) -> PathBuf {
    let unescape = |path: String, plain: char| {
        path.replace(&format!("\\{:03o}", plain as u8), &plain.to_string())
    };
    " \t\n\\".chars().fold(mount.mount_point.to_string_lossy().into_owned(), unescape).into()
}
