//! Runs the user's command that puts the server's data back as it was.

use std::time::Duration;

use mcp_conform_suite::report::{CannotTest, Excerpt};
use tokio::io::{AsyncReadExt, copy, sink};
use tokio::time::timeout;

use super::process::{Pipes, Process};
use super::{Launch, diagnose};

const STDERR_KEPT: u64 = 64 << 10;

pub async fn reset(command: &Launch, limit: Duration) -> Result<(), CannotTest> {
    let (mut process, Pipes { stdin, mut stdout, mut stderr }) = Process::spawn(command)?;
    drop(stdin);
    let mut said = Vec::new();
    let read_stderr = async {
        (&mut stderr).take(STDERR_KEPT).read_to_end(&mut said).await?;
        copy(&mut stderr, &mut sink()).await
    };
    let mut discarded = sink();
    let run =
        async { tokio::join!(process.wait(), read_stderr, copy(&mut stdout, &mut discarded)).0 };
    let how = match timeout(limit, run).await {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => diagnose::ending(status),
        Err(_) => "did not end within the time-out".to_owned(),
    };
    let evidence = Excerpt::stderr_end(&said, 4);
    Err(CannotTest { evidence, ..CannotTest::new(format!("the command of --reset {how}")) })
}
