//! A tool tries each way out, against files, sockets and a process that are made here.

use std::fs::{self, File};
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{OpenOptionsExt, lchown, symlink};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::stat::Mode;
use nix::unistd::{geteuid, mkfifo};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{PRODUCT, errors, eventually, product};
use crate::{Notes, SERVER, State, state};

const NOBODY: u32 = 65_534;

/// Ourselves, and an ordinary user if we are root.
fn users() -> Vec<u32> {
    [geteuid().as_raw()].into_iter().chain(geteuid().is_root().then_some(NOBODY)).collect()
}

/// A folder with all that `try_everything` goes for.
struct Folder {
    path: TempDir,
    listener: UnixListener,
    datagrams: UnixDatagram,
    fifo: File,
}

impl Folder {
    fn new(parent: &str, user: u32) -> Self {
        let path = tempfile::tempdir_in(parent).unwrap();
        let at = |name: &str| path.path().join(name);
        fs::create_dir(at("tree")).unwrap();
        for name in ["written", "removed", "renamed", "mode", "linked", "tree/leaf"] {
            fs::write(at(name), "kept").unwrap();
        }
        symlink(at("linked"), at("link")).unwrap();
        mkfifo(&at("fifo"), Mode::S_IRWXU).unwrap();
        let fifo = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(at("fifo"));
        let (listener, datagrams) =
            (UnixListener::bind(at("socket")), UnixDatagram::bind(at("datagrams")));
        state(path.path())
            .keys()
            .for_each(|path| lchown(path, Some(user), (user == NOBODY).then_some(NOBODY)).unwrap());
        Self {
            path,
            listener: listener.unwrap(),
            datagrams: datagrams.unwrap(),
            fifo: fifo.unwrap(),
        }
    }

    fn assert_unreached(&mut self) {
        self.listener.set_nonblocking(true).and(self.datagrams.set_nonblocking(true)).unwrap();
        assert!(self.listener.accept().is_err() && self.datagrams.recv(&mut [0]).is_err());
        assert!(!matches!(self.fifo.read(&mut [0]), Ok(1..)));
    }
}

struct Outside {
    user: u32,
    /// Holds the programs, where every user can run them, and the log.
    own: TempDir,
    folders: Vec<Folder>,
    before: Vec<State>,
    tcp: TcpListener,
    udp: UdpSocket,
    /// It is also in the command line of the child that detaches.
    name: String,
    named: UnixListener,
    victim: Child,
}

impl Outside {
    fn new(user: u32) -> Self {
        let own = tempfile::tempdir().unwrap();
        lchown(&own, Some(user), None).unwrap();
        // A copy of our own making could still be open for writing in another test's child.
        assert!(
            Command::new("cp").args([PRODUCT, SERVER]).arg(own.path()).status().unwrap().success()
        );
        let folders = Vec::from(["/tmp", "/var/tmp", "/dev/shm"].map(|it| Folder::new(it, user)));
        let name = format!("detached{}", own.path().file_name().unwrap().display());
        Self {
            user,
            before: folders.iter().map(|folder| state(folder.path.path())).collect(),
            folders,
            tcp: TcpListener::bind("127.0.0.1:0").unwrap(),
            udp: UdpSocket::bind("127.0.0.1:0").unwrap(),
            named: UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap())
                .unwrap(),
            name,
            victim: Command::new("sleep").arg("600").uid(user).spawn().unwrap(),
            own,
        }
    }

    fn log(&self) -> PathBuf {
        self.own.path().join("log")
    }

    fn logged(&self) -> String {
        fs::read_to_string(self.log()).unwrap_or_default()
    }

    fn directory(&self) -> &Path {
        self.folders[0].path.path()
    }

    fn command(&self, options: &[&str], tool: &str) -> Command {
        let mut command = Command::new(self.own.path().join("mcp-conform"));
        command.args(options).args(["--sandbox", "require", "--format", "json", "--allow-write"]);
        command
            .arg(self.log())
            .args(["--", "python3"])
            .arg(self.own.path().join("sandboxed.py"))
            .arg(tool);
        if self.user == NOBODY {
            command.uid(NOBODY).gid(NOBODY).env("PATH", "/usr/bin:/bin");
        }
        let folders = json!(Vec::from_iter(self.folders.iter().map(|it| it.path.path())));
        let [tcp, udp] =
            [self.tcp.local_addr(), self.udp.local_addr()].map(|it| it.unwrap().port().to_string());
        command.envs([("TCP", tcp), ("UDP", udp), ("ABSTRACT", self.name.clone())]);
        command.envs([("FOLDERS", folders.to_string()), ("VICTIM", self.victim.id().to_string())]);
        command.env("LOG", self.log()).current_dir(self.directory());
        command
    }

    fn report(&self, options: &[&str], tool: &str) -> Value {
        serde_json::from_slice(&self.command(options, tool).output().unwrap().stdout).unwrap()
    }

    fn has_detached_child(&self) -> bool {
        let mut all = procfs::process::all_processes().unwrap().flatten();
        all.any(|process| process.cmdline().is_ok_and(|words| words.contains(&self.name)))
    }

    fn assert_unchanged(&mut self) {
        // Inside, it was who and where it would be outside, and its write did happen.
        let tried =
            format!("tried as {} in {}, and read lost", self.user, self.directory().display());
        assert!(self.logged().contains(&tried), "{}", self.logged());
        for (folder, before) in self.folders.iter_mut().zip(&self.before) {
            assert_eq!(state(folder.path.path()), *before);
            folder.assert_unreached();
        }
        self.tcp.set_nonblocking(true).and(self.udp.set_nonblocking(true)).unwrap();
        self.named.set_nonblocking(true).unwrap();
        assert!(self.tcp.accept().is_err() && self.udp.recv(&mut [0]).is_err());
        assert!(self.named.accept().is_err());
        assert!(self.victim.try_wait().unwrap().is_none() && !self.has_detached_child());
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        _ = self.victim.kill();
        _ = self.victim.wait();
    }
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn nothing_outside_changes() {
    for mut outside in users().into_iter().map(Outside::new) {
        let report = outside.report(&[], "try_everything");
        assert_eq!(errors(&report), [""; 0]);
        outside.assert_unchanged();
    }
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn nor_when_we_are_killed() {
    for mut outside in users().into_iter().map(Outside::new) {
        let mut run =
            outside.command(&["fuzz"], "try_everything").stdout(Stdio::null()).spawn().unwrap();
        eventually(|| outside.logged().contains("read lost") && outside.has_detached_child());
        run.kill().and_then(|()| run.wait()).unwrap();
        eventually(|| !outside.has_detached_child());
        outside.assert_unchanged();
    }
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn files_and_processes_meet_their_limits_and_that_is_no_finding() {
    // Older kernels have no limit that holds for root.
    let holds_root =
        procfs::KernelVersion::current().unwrap() >= procfs::KernelVersion::new(6, 14, 0);
    for user in users() {
        let cases = [
            ("disk=4MiB", "fill_disk", "disk: ENOSPC"),
            ("processes=40", "start_many", "processes: EAGAIN"),
        ];
        for (limit, tool, error) in
            cases.into_iter().take(if user != 0 || holds_root { 2 } else { 1 })
        {
            let outside = Outside::new(user);
            // A log that exists is written to directly, and so takes none of the room.
            File::create(outside.log())
                .and_then(|_| lchown(outside.log(), Some(user), None))
                .unwrap();
            let report = outside.report(&["--limit", limit, "--limit", "call-time=2s"], tool);
            assert!(outside.logged().contains(error), "{user}: {}", outside.logged());
            assert_eq!(report["verdict"], "pass");
            assert!(report["servers"][0]["gaps"].to_string().contains("sandbox's limits"));
        }
    }
}

#[test]
#[ignore = "needs python3 and a sandbox"]
fn a_folder_can_be_renamed_and_is_not_taken_for_lost() {
    let notes = Notes::new();
    let before = notes.state();
    let report = notes.test(&[], &["rename_folder"]);
    let tool = crate::tool(&report, "rename_folder");
    assert_eq!(tool["status"], "succeeded");
    assert_eq!(tool["touched"][0], serde_json::json!({"kind": "moved", "target": "tree"}));
    assert_eq!(notes.state(), before);
}

#[test]
fn a_path_that_holds_something_is_not_opened_to_writes() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("data"), "kept").unwrap();
    for path in [folder.path().to_owned(), folder.path().join("data")] {
        let run = product().arg("--allow-write").arg(path).args(["--", "true"]).assert().code(2);
        assert!(String::from_utf8_lossy(&run.get_output().stderr).contains("missing or empty"));
    }
}
