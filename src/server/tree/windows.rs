//! A job object, which Windows ends when our handle to it closes, even if we are killed.

use std::cell::RefCell;
use std::io;
use std::process::ExitStatus;

use process_wrap::tokio::{ChildWrapper, CommandWrap, CreationFlags, JobObject, KillOnDrop};
use tokio::process::Command;

use crate::server::process::Pipes;

/// Keeps the console's Ctrl-C from the server, whose death by it would look like a crash.
const CREATE_NEW_PROCESS_GROUP: CreationFlags = CreationFlags(0x200);

pub struct Tree {
    job: RefCell<Box<dyn ChildWrapper>>,
}

impl Tree {
    pub fn spawn(command: Command) -> io::Result<(Self, Pipes)> {
        let mut command = CommandWrap::from(command);
        let mut job =
            command.wrap(CREATE_NEW_PROCESS_GROUP).wrap(KillOnDrop).wrap(JobObject).spawn()?;
        let pipes = Pipes::new(job.stdin().take(), job.stdout().take(), job.stderr().take());
        Ok((Self { job: RefCell::new(job) }, pipes))
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        // The job's own `wait` would also wait for the descendants.
        self.job.get_mut().inner_mut().wait().await
    }

    pub fn terminate(&mut self) {
        self.kill();
    }

    pub fn kill(&mut self) {
        _ = self.job.get_mut().start_kill();
    }

    pub fn is_alive(&self) -> bool {
        matches!(self.job.borrow_mut().try_wait(), Ok(None))
    }
}
