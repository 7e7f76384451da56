//! The user's view of a run while it lasts: progress and traffic on stderr, and interruption.

mod traffic;

use std::io::Write;
use std::rc::Rc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use mcp_conform_suite::report::CannotTest;
use tokio::sync::SetOnce;

pub use self::traffic::Traffic;

/// How often progress is written where it cannot be redrawn.
const LINE_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Monitor {
    /// Draws nothing unless stderr is a terminal.
    spinner: ProgressBar,
    interrupted: Rc<SetOnce<()>>,
}

impl Monitor {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("a valid template");
        let spinner = ProgressBar::new_spinner().with_style(style);
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
        Self { spinner, interrupted: Rc::default() }
    }

    /// Says what is going on. The text must already be safe for a terminal.
    pub fn set_status(&self, text: String) {
        self.spinner.set_message(text);
    }

    /// Writes a line that stays, on a terminal or not. The text must already be safe for one.
    pub fn say(&self, line: &str) {
        let _ = self.spinner.suspend(|| writeln!(std::io::stderr(), "{line}"));
    }

    /// Does the work. Where the status cannot be redrawn, as in CI, it is written now and then.
    pub async fn show_progress_of<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(LINE_EVERY, &mut work).await {
                Ok(outcome) => {
                    self.spinner.finish_and_clear();
                    return outcome;
                }
                Err(_) if self.spinner.is_hidden() => {
                    let seconds = self.spinner.elapsed().as_secs();
                    self.say(&format!("[{seconds} s] {}", self.spinner.message()));
                }
                Err(_) => {}
            }
        }
    }

    /// Asks the run to wind up and report what it has.
    pub fn interrupt(&self) {
        let _ = self.interrupted.set(());
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.initialized()
    }

    pub fn fail_if_interrupted(&self) -> Result<(), CannotTest> {
        if self.is_interrupted() { Err(CannotTest::interruption()) } else { Ok(()) }
    }

    pub async fn interrupted(&self) {
        self.interrupted.wait().await;
    }
}
