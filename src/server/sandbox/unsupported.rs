//! On a system other than Linux there is no sandbox, so no value of these types exists.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;

use mcp_conform_suite::report::CannotTest;
use mcp_conform_suite::touch::Touch;
use mcp_conform_suite::transcript::Event;
use tokio::net::TcpStream;
use tokio::process::Command;

use super::Options;

pub struct Sandboxes(Infallible);
pub struct Sandbox(Infallible);

pub fn run_if_helper() {}

impl Sandboxes {
    pub async fn new(_: Options<'_>) -> Result<Self, CannotTest> {
        Err(CannotTest::new("the sandbox needs Linux")
            .fix("Run mcp-conform in a Linux container or in WSL 2; docs/sandbox.md has a recipe."))
    }

    pub async fn create(&self) -> Result<Rc<Sandbox>, CannotTest> {
        match self.0 {}
    }

    pub fn first_refusal(&self) -> Option<Touch> {
        match self.0 {}
    }
}

impl Sandbox {
    pub fn command(&self, _: &Path) -> Command {
        match self.0 {}
    }

    pub async fn connect(&self, _: SocketAddr) -> io::Result<TcpStream> {
        match self.0 {}
    }

    pub fn blocks_start(&self) -> bool {
        match self.0 {}
    }

    pub fn past_events(&self) -> Vec<Event> {
        match self.0 {}
    }

    pub fn note_started(&self) {
        match self.0 {}
    }

    pub fn take_events(&self) -> Vec<Event> {
        match self.0 {}
    }
}
