//! An HTTP server that we start ourselves, and start again after a crash.

use std::cell::RefCell;
use std::net::IpAddr;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::report::{CannotTest, Excerpt};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::ChildStdin;
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use super::dialer::Dialer;
use crate::server::process::{MOST_EXTENSIONS, Process};
use crate::server::sandbox::Sandboxes;
use crate::server::{Launch, diagnose};
use crate::timing;

const OUTPUT_KEPT: usize = 16 << 10;

type Output = Rc<RefCell<Vec<u8>>>;

pub struct Launched {
    launch: Launch,
    sandboxes: Option<Rc<Sandboxes>>,
    patience: Duration,
    /// Its stdin is held open, since some servers leave when that ends.
    running: Mutex<Option<(Process, ChildStdin)>>,
    output: Output,
}

impl Launched {
    pub fn new(launch: &Launch, sandboxes: Option<&Rc<Sandboxes>>, timeout: Duration) -> Self {
        let (running, output) = Default::default();
        Self {
            launch: launch.clone(),
            sandboxes: sandboxes.cloned(),
            patience: timeout.max(timing::LEAST_HTTP_START),
            running,
            output,
        }
    }

    /// What it has written since this was last asked, or the end of that.
    pub fn take_output(&self) -> Vec<u8> {
        self.output.take()
    }

    pub async fn ensure_running(&self, dialer: &Dialer) -> Result<(), CannotTest> {
        let mut running = self.running.lock().await;
        if running.is_some() {
            return Ok(());
        }
        let authority = dialer.authority();
        let is_open = async || {
            timeout(timing::HTTP_EXIT, dialer.open_socket())
                .await
                .is_ok_and(|socket| socket.is_ok())
        };
        let mut sandbox = None;
        if let Some(sandboxes) = &self.sandboxes {
            dialer.lead_into(sandbox.insert(sandboxes.create().await?));
        } else if dialer.proxy().is_none() && is_open().await {
            return Err(CannotTest::new(format!(
                "{authority} is already in use, so another program would be tested"
            ))
            .fix(
                "Stop that program, or choose another port. If it is this server, \
                 leave out the command.",
            ));
        }
        let (mut process, pipes) = Process::spawn_in(&self.launch, sandbox)?;
        spawn_local(collect(pipes.stdout, self.output.clone()));
        spawn_local(collect(pipes.stderr, self.output.clone()));
        let limit = Instant::now() + self.patience;
        while !is_open().await {
            if let Ok(exit) = timeout(timing::PORT_POLL, process.wait()).await {
                sleep(5 * timing::PORT_POLL).await;
                // A launcher may leave, and its server go on.
                if !exit.success() || !process.has_survivors() {
                    return Err(diagnose::failed_start(
                        &self.launch,
                        Some(exit),
                        &[],
                        &self.take_output(),
                    ));
                }
            }
            let extension = || process.cpu_wait().min(self.patience * MOST_EXTENSIONS);
            let is_blocked = process.sandbox.as_ref().is_some_and(|it| it.blocks_start());
            if is_blocked || Instant::now() > limit && Instant::now() > limit + extension() {
                return Err(self.not_listening(&authority, process.listening_port()));
            }
        }
        *running = Some((process, pipes.stdin));
        Ok(())
    }

    fn not_listening(&self, authority: &str, port: Option<u16>) -> CannotTest {
        let waited = humantime::format_duration(self.patience);
        let cause =
            format!("the server started, and did not listen on {authority} within {waited}");
        let reason = match port {
            Some(port) => CannotTest::new(format!("{cause}; it listens on port {port}"))
                .fix("Put that port in --url."),
            None => CannotTest::new(cause).fix(
                "Start it with its HTTP transport, or raise --timeout. If it speaks \
             stdio, leave out --url.",
            ),
        };
        CannotTest { evidence: Excerpt::stderr_end(&self.take_output(), 4), ..reason }
    }

    /// The addresses to which its own sockets on this port are bound.
    pub async fn bound_to(&self, port: Option<u16>) -> Vec<IpAddr> {
        let running = self.running.lock().await;
        let sockets = running.iter().flat_map(|(process, _)| process.listening());
        sockets.filter(|socket| Some(socket.port()) == port).map(|socket| socket.ip()).collect()
    }

    pub fn cpu_wait(&self) -> Option<Duration> {
        Some(self.running.try_lock().ok()?.as_ref()?.0.cpu_wait())
    }

    /// How it ended, if it has or is about to.
    pub async fn exit(&self) -> Option<ExitStatus> {
        let mut running = self.running.lock().await;
        timeout(timing::HTTP_EXIT, running.as_mut()?.0.wait()).await.ok()
    }

    /// Ends the process tree, with a moment for it to save its data.
    pub async fn stop(&self) {
        let mut running = self.running.lock().await;
        if let Some((mut process, _)) = running.take() {
            process.terminate();
            let _ = timeout(timing::HTTP_EXIT, process.wait()).await;
            process.kill();
            // Its port is free only once the whole tree is gone.
            let limit = Instant::now() + timing::HTTP_EXIT;
            while timeout(timing::PORT_POLL, process.wait()).await.is_err()
                || process.has_survivors()
            {
                if Instant::now() > limit {
                    break;
                }
                sleep(timing::PORT_POLL).await;
            }
        }
    }
}

async fn collect(mut pipe: impl AsyncRead + Unpin, output: Output) {
    let mut bytes = vec![0; OUTPUT_KEPT];
    while let Ok(length @ 1..) = pipe.read(&mut bytes).await {
        let mut output = output.borrow_mut();
        output.extend_from_slice(&bytes[..length]);
        if let Some(surplus) = output.len().checked_sub(2 * OUTPUT_KEPT) {
            output.splice(..surplus + OUTPUT_KEPT, "…".bytes());
        }
    }
}
