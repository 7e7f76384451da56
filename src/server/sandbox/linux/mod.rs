//! Our side of a sandbox. The work inside is done by helpers, which are this program run again:
//! the keeper holds the namespaces, and each server goes in through `enter`.

mod bytecode;
mod changes;
mod channel;
mod dns;
mod enter;
mod keeper;
mod layout;
mod mounts;
mod renames;
mod seccomp;
mod sockets;
mod write_through;

use std::cell::{Cell, OnceCell, RefCell};
use std::io::{self, PipeReader, Read, Write};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::rc::Rc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::touch::Touch;
use mcp_conform_suite::transcript::Event;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::Command;

use self::bytecode::Bytecode;
use self::changes::Changes;
use self::layout::Layout;
use self::write_through::WriteThrough;
use super::Options;
use crate::timing;

const OWN_PROGRAM: &str = "/proc/self/exe";

/// If this process was started as a helper, does that job and exits. Call it before any thread starts.
pub fn run_if_helper() {
    let mut words = std::env::args_os();
    match words.next() {
        Some(name) if name == keeper::NAME => keeper::main(),
        Some(name) if name == enter::NAME => enter::main(words),
        _ => {}
    }
}

/// Makes the sandboxes of one server, each from the user's files as they are.
pub struct Sandboxes {
    shared: Rc<Shared>,
    /// The one that showed that a sandbox can be made here.
    first: RefCell<Option<Rc<Sandbox>>>,
    /// It is begun ahead of need, since the kernel makes no new namespaces while it removes old ones.
    next: RefCell<Option<Unfinished>>,
}

/// A sandbox that its keeper is still setting up.
struct Unfinished {
    process: Child,
    control: UnixStream,
    refusals: PipeReader,
    missing: Vec<PathBuf>,
}

struct Shared {
    layout: Layout,
    bytecode: Bytecode,
    /// There is no such limit once the server has been seen to start.
    patience: Cell<Duration>,
    first_refusal: OnceCell<Touch>,
    /// The kernel takes some milliseconds to clear a sandbox away, which no session waits for.
    clearing: RefCell<Vec<JoinHandle<()>>>,
}

/// Dropping it ends every process inside, and throws their writes away. So does our own end.
pub struct Sandbox {
    shared: Rc<Shared>,
    keeper: Option<Keeper>,
    /// The first process inside, by the id that we see.
    init: i32,
    control: UnixStream,
    /// Has a line for each attempt to reach the outside.
    refusals: RefCell<PipeReader>,
    /// Those that have been read and not yet taken, and the first that came before the server was up.
    unreported: RefCell<Vec<Touch>>,
    refusal_at_start: OnceCell<(Touch, Instant)>,
    changes: RefCell<Option<Changes>>,
    write_through: RefCell<WriteThrough>,
}

struct Keeper {
    process: Child,
    /// The folder that holds all that was written inside.
    layer: OwnedFd,
}

impl Sandboxes {
    /// Fails where the machine has no sandbox.
    pub async fn new(options: Options<'_>) -> Result<Self, CannotTest> {
        let (bytecode, first_refusal, clearing) = Default::default();
        let (layout, patience) = (Layout::of(&options), options.patience.into());
        let shared = Rc::new(Shared { layout, bytecode, patience, first_refusal, clearing });
        let sandboxes = Self { shared, first: RefCell::default(), next: RefCell::default() };
        sandboxes.first.replace(Some(sandboxes.create().await?));
        Ok(sandboxes)
    }

    pub async fn create(&self) -> Result<Rc<Sandbox>, CannotTest> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        let begin = || Unfinished::begin(self.shared.layout.as_of_now());
        let unfinished = match self.next.take() {
            Some(next) if !next.missing.iter().any(|path| path.exists()) => Ok(next),
            outdated => {
                outdated.into_iter().for_each(|next| next.discard(&self.shared));
                begin()
            }
        };
        self.next.replace(begin().ok());
        unfinished.map_err(explain)?.finish(&self.shared).await.map(Rc::new).map_err(explain)
    }

    /// What the server first tried to reach, in any of the sandboxes.
    pub fn first_refusal(&self) -> Option<Touch> {
        self.shared.first_refusal.get().cloned()
    }
}

impl Drop for Sandboxes {
    fn drop(&mut self) {
        self.next.take().into_iter().for_each(|next| next.discard(&self.shared));
    }
}

impl Shared {
    fn clear_away(&self, clear: impl FnOnce() + Send + 'static) {
        let mut clearing = self.clearing.borrow_mut();
        clearing.retain(|thread| !thread.is_finished());
        clearing.extend(std::thread::Builder::new().spawn(clear));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.clearing.take().into_iter().for_each(|thread| _ = thread.join());
    }
}

fn explain(error: io::Error) -> CannotTest {
    let is_set = |name| {
        std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).is_ok_and(|it| it.trim() == "1")
    };
    let fix = if is_set("apparmor_restrict_unprivileged_userns") {
        "Allow user namespaces with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
    } else {
        "Allow user namespaces. In a container, docs/sandbox.md has the options that it takes."
    };
    CannotTest::new(format!("no sandbox can be made here ({error})")).fix(fix)
}

impl Unfinished {
    fn begin(layout: Layout) -> io::Result<Self> {
        let (control, theirs) = UnixStream::pair()?;
        let (refusals, writer) = io::pipe()?;
        fcntl(&refusals, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        control.set_read_timeout(Some(timing::SANDBOX))?;
        let line = serde_json::to_string(&layout)?;
        // It stays in our process group, where it is not taken for a server's.
        let process = std::process::Command::new(OWN_PROGRAM)
            .arg0(keeper::NAME)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(writer)
            .stderr(Stdio::null())
            .spawn()?;
        // A keeper that failed at once has left its reason, and reads no more.
        _ = writeln!(&control, "{line}");
        Ok(Self { process, control, refusals, missing: layout.missing })
    }

    async fn finish(self, shared: &Rc<Shared>) -> io::Result<Sandbox> {
        let Self { mut process, control, refusals, missing } = self;
        let bytecode = shared.bytecode.clone();
        let set_up = tokio::task::spawn_blocking(move || {
            let (init, layer) = channel::receive(&control)?;
            bytecode.restore(&root_of(init));
            Ok::<_, io::Error>((control, init, layer))
        });
        let (control, init, layer) = set_up.await?.inspect_err(|_| {
            _ = process.kill();
            _ = process.wait();
        })?;
        Ok(Sandbox {
            shared: shared.clone(),
            keeper: Some(Keeper { process, layer }),
            init,
            control,
            refusals: refusals.into(),
            unreported: RefCell::default(),
            refusal_at_start: OnceCell::new(),
            changes: RefCell::default(),
            write_through: WriteThrough::new(root_of(init), missing).into(),
        })
    }

    fn discard(self, shared: &Shared) {
        let Self { mut process, control, .. } = self;
        drop(control);
        shared.clear_away(move || _ = process.wait());
    }
}

impl Sandbox {
    /// A command that runs `program` inside, with whatever else is given to it.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(OWN_PROGRAM);
        let processes = self.shared.layout.processes;
        command.arg0(enter::NAME).args([self.init.to_string(), processes.to_string()]).arg(program);
        command
    }

    /// A connection to what listens inside.
    pub async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        (&self.control).write_all(&[address.is_ipv6().into()])?;
        let (_, socket) = channel::receive(&self.control)?;
        TcpSocket::from_std_stream(socket.into()).connect(address).await
    }

    /// Whether the server has not come up in time, and seems to be waiting for the outside.
    pub fn blocks_start(&self) -> bool {
        self.read_refusals();
        self.refusal_at_start
            .get()
            .is_some_and(|(_, time)| time.elapsed() > self.shared.patience.get())
    }

    /// What a session that begins now has to know.
    pub fn past_events(&self) -> Vec<Event> {
        let refusal = self.refusal_at_start.get().map(|(touch, _)| Event::Touched(touch.clone()));
        let has_stopped = self.changes.borrow().as_ref().is_some_and(Changes::has_stopped);
        [Event::Sealed]
            .into_iter()
            .chain(refusal)
            .chain(has_stopped.then_some(Event::Unwatched))
            .collect()
    }

    /// From now on, changes to files are events. What the server did to start up is none.
    pub fn note_started(&self) {
        self.shared.patience.set(Duration::MAX);
        let Some(keeper) = &self.keeper else { return };
        self.changes.borrow_mut().get_or_insert_with(|| {
            let layer = PathBuf::from(format!("/proc/self/fd/{}", keeper.layer.as_raw_fd()));
            let (changes, compiled) =
                Changes::begin(layer.clone(), root_of(self.init), &self.shared.layout);
            self.shared.bytecode.keep(&layer, &compiled);
            changes
        });
    }

    /// What has happened inside since this was last asked.
    pub fn take_events(&self) -> Vec<Event> {
        self.write_through.borrow_mut().copy_lines();
        self.read_refusals();
        let mut events = Vec::from_iter(self.unreported.take().into_iter().map(Event::Touched));
        events.extend(self.changes.borrow_mut().iter_mut().flat_map(Changes::take_events));
        events
    }

    fn read_refusals(&self) {
        let mut lines = Vec::new();
        // It ends with an error once the pipe is empty. Each line was one write, so none is cut.
        _ = self.refusals.borrow_mut().read_to_end(&mut lines);
        for touch in
            serde_json::Deserializer::from_slice(&lines).into_iter::<Touch>().map_while(Result::ok)
        {
            self.shared.first_refusal.get_or_init(|| touch.clone());
            if self.changes.borrow().is_none() {
                self.refusal_at_start.get_or_init(|| (touch.clone(), Instant::now()));
            }
            let mut unreported = self.unreported.borrow_mut();
            if !unreported.contains(&touch) {
                unreported.push(touch);
            }
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.read_refusals();
        self.write_through.get_mut().copy_all();
        _ = self.control.shutdown(std::net::Shutdown::Both);
        let (keeper, changes) = (self.keeper.take(), self.changes.take());
        self.shared.clear_away(move || {
            drop(changes);
            keeper.into_iter().for_each(|mut keeper| _ = keeper.process.wait());
        });
    }
}

/// Where we see the files as the processes inside do.
fn root_of(init: i32) -> PathBuf {
    format!("/proc/{init}/root").into()
}

/// The absolute `path` below `folder`.
fn beneath(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path.strip_prefix("/").unwrap_or(path))
}

/// The absolute paths in a folder that is seen below `root`. None, if it cannot be read.
fn entries(root: &Path, folder: &Path) -> Vec<PathBuf> {
    let all = std::fs::read_dir(beneath(root, folder)).into_iter().flatten().flatten();
    all.map(|entry| folder.join(entry.file_name())).collect()
}
