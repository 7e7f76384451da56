//! Ctrl-C, SIGTERM and SIGHUP. The first asks the run to end; another ends the program at once.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

/// What a shell reports for a program that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

/// A launcher such as npx passes on the Ctrl-C that the terminal has given us already.
const ECHO: Duration = Duration::from_millis(500);

/// How long results that are being written may hold up a signal.
const WRITING: Duration = Duration::from_secs(5);

/// While it exists, one signal is held back for it.
pub struct Interruption(oneshot::Receiver<()>);

impl Interruption {
    /// Call it once.
    pub fn listen() -> Result<Self> {
        let (sender, receiver) = oneshot::channel();
        watch(sender).context("cannot listen for Ctrl-C")?;
        Ok(Self(receiver))
    }

    pub async fn arrival(&mut self) {
        _ = (&mut self.0).await;
    }

    /// From now on a signal ends the program, once the results have had time to be written.
    pub fn delay(self) {
        let wait = move || {
            if self.0.is_terminated() || self.0.blocking_recv().is_err() {
                return;
            }
            std::thread::sleep(WRITING);
            std::process::exit(INTERRUPTED.into());
        };
        _ = std::thread::Builder::new().spawn(wait);
    }
}

/// A thread of its own hears a signal even while the main one is stuck on a full pipe.
fn watch(listener: oneshot::Sender<()>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let mut next = {
        let _inside = runtime.enter();
        signals()?
    };
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(next());
        if listener.send(()).is_ok() {
            let first = Instant::now();
            while first.elapsed() < ECHO {
                runtime.block_on(next());
            }
        }
        std::process::exit(INTERRUPTED.into());
    })?;
    Ok(())
}

#[cfg(unix)]
fn signals() -> io::Result<impl AsyncFnMut() + Send + use<>> {
    use nix::sys::signal::{SigHandler, Signal};
    use tokio::signal::unix::{SignalKind, signal};

    let mut signals = vec![signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
    // Caught, it makes a write past the limit on a file's size fail like one to a full disk.
    drop(signal(SignalKind::from_raw(Signal::SIGXFSZ as i32))?);
    // SAFETY: ignoring a signal runs no code, and no handler of ours is replaced.
    let before = unsafe { nix::sys::signal::signal(Signal::SIGHUP, SigHandler::SigIgn) }?;
    // Under `nohup` it stays ignored.
    if !matches!(before, SigHandler::SigIgn) {
        signals.push(signal(SignalKind::hangup())?);
    }
    Ok(async move || {
        futures_util::future::select_all(signals.iter_mut().map(|s| Box::pin(s.recv()))).await;
    })
}

#[cfg(windows)]
fn signals() -> io::Result<impl AsyncFnMut() + Send + use<>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    let mut pause = tokio::signal::windows::ctrl_break()?;
    let mut close = tokio::signal::windows::ctrl_close()?;
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = pause.recv() => {}
            _ = close.recv() => {}
        }
    })
}
