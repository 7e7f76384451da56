//! The user's view of a run while it lasts: progress and traffic on stderr, and interruption.

use std::io::Write;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use mcp_conform_suite::report::CannotTest;
use tokio::sync::SetOnce;

pub struct Monitor {
    /// Draws nothing unless stderr is a terminal.
    spinner: ProgressBar,
    interrupted: SetOnce<()>,
}

impl Monitor {
    #[expect(clippy::new_without_default, reason = "it starts drawing")]
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("a valid template");
        let spinner = ProgressBar::new_spinner().with_style(style);
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
        Self { spinner, interrupted: SetOnce::new() }
    }

    /// Whether a status can be shown and redrawn.
    pub fn is_live(&self) -> bool {
        !self.spinner.is_hidden()
    }

    /// Says what is going on. The text must already be safe for a terminal.
    pub fn status(&self, text: impl FnOnce() -> String) {
        if !self.spinner.is_hidden() {
            self.spinner.set_message(text());
        }
    }

    /// Writes a line that stays, on a terminal or not. The text must already be safe for one.
    pub fn say(&self, line: &str) {
        let _ = self.spinner.suspend(|| writeln!(std::io::stderr(), "{line}"));
    }

    /// Asks the run to wind up and report what it has.
    pub fn interrupt(&self) {
        let _ = self.interrupted.set(());
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.initialized()
    }

    pub fn may_go_on(&self) -> Result<(), CannotTest> {
        if self.is_interrupted() { Err(interruption()) } else { Ok(()) }
    }

    pub async fn interrupted(&self) {
        self.interrupted.wait().await;
    }
}

pub(super) fn interruption() -> CannotTest {
    CannotTest::new("the run was interrupted")
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}
