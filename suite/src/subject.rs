//! What a violation is about.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use crate::evidence::shorten;
use crate::kind::Kind;

/// Characters of a name, which the server may make as long as it likes.
const LONGEST_NAME: usize = 200;

/// Its text is permanent: baselines, waivers and reproducers hold it. Reports tell subjects apart
/// by that text alone, so equality and order go by it too.
#[derive(Clone, Debug, Default)]
pub enum Subject {
    /// No one item or method: many messages would show it alike.
    #[default]
    Server,
    StartUp,
    Shutdown,
    HostFile,
    Item(Kind, Name),
    Method(Name),
    Capability(&'static str),
    ErrorCode(Name),
    ScriptStep(Name),

    // What the client sent, where that matters more than the method.
    NotUtf8,
    NotJson,
    MalformedMessage,
    InvalidHttpRequest,
    NoMessage,
    VeryLargeMessage,
    UnusualJson,
    SplitMessage,
    Batch,
    SharedId,
    ReplyToServer,
    UnknownMethod,
    UnknownNotification,
    MethodOfOtherRevision,
    InvalidParams,
    InvalidArguments,
    UnknownTool,
    UnknownPrompt,
    MissingResource,
    MalformedUri,
    RequestBeforeInitialize,
    PingDuringHandshake,
    RunningCancelled,
    LateCancellation,
    UnsupportedVersionError,
    RequestInUnsupportedVersion,
    RequestWithoutVersion,
    RequestWithoutCapabilities,

    // Only over HTTP.
    Header(Name),
    VersionHeader,
    RequestWithoutMeta,
    HeaderNames,
    SecondClient,
    UnknownSession,
    ResumedStream,
}

/// Text of bounded length.
#[derive(Clone, Debug)]
pub struct Name(String);

impl Name {
    fn new(text: &str) -> Self {
        Self(shorten(text, LONGEST_NAME))
    }
}

impl Subject {
    pub fn item(kind: Kind, key: &str) -> Self {
        Self::Item(kind, Name::new(key))
    }

    pub fn tool(name: &str) -> Self {
        Self::item(Kind::Tools, name)
    }

    pub fn method(method: &str) -> Self {
        Self::Method(Name::new(method))
    }

    pub fn header(name: &str) -> Self {
        Self::Header(Name::new(name))
    }

    pub fn error_code(code: i128) -> Self {
        Self::ErrorCode(Name(code.to_string()))
    }

    pub fn script_step(script: &str, number: usize) -> Self {
        Self::ScriptStep(Name(format!("{}, step {number}", shorten(script, LONGEST_NAME))))
    }

    /// The kind of item that it is, if it is one.
    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::Item(kind, _) => Some(*kind),
            _ => None,
        }
    }

    /// Its text, in two parts so that comparing allocates nothing.
    fn parts(&self) -> [&str; 2] {
        let fixed = match self {
            Self::Item(kind, name) => return [noun(*kind), &name.0],
            Self::Method(name) => &name.0,
            Self::Capability(name) => return ["capability ", name],
            Self::ErrorCode(code) => return ["error ", &code.0],
            Self::ScriptStep(step) => return ["script ", &step.0],
            Self::Server => "server",
            Self::StartUp => "start-up",
            Self::Shutdown => "shutdown",
            Self::HostFile => "host file",
            Self::NotUtf8 => "input that is not UTF-8",
            Self::NotJson => "input that is not JSON",
            Self::MalformedMessage => "malformed message",
            Self::InvalidHttpRequest => "invalid HTTP request",
            Self::NoMessage => "request without a message",
            Self::VeryLargeMessage => "very large message",
            Self::UnusualJson => "unusual JSON",
            Self::SplitMessage => "message in several writes",
            Self::Batch => "batch",
            Self::SharedId => "two requests with one id",
            Self::ReplyToServer => "reply to the server's request",
            Self::UnknownMethod => "unknown method",
            Self::UnknownNotification => "unknown notification",
            Self::MethodOfOtherRevision => "method of another revision",
            Self::InvalidParams => "invalid params",
            Self::InvalidArguments => "invalid arguments",
            Self::UnknownTool => "unknown tool",
            Self::UnknownPrompt => "unknown prompt",
            Self::MissingResource => "missing resource",
            Self::MalformedUri => "malformed URI",
            Self::RequestBeforeInitialize => "request before initialize",
            Self::PingDuringHandshake => "ping during the handshake",
            Self::RunningCancelled => "cancellation of a running request",
            Self::LateCancellation => "late cancellation",
            Self::UnsupportedVersionError => "unsupported version",
            Self::RequestInUnsupportedVersion => "request in an unsupported version",
            Self::RequestWithoutVersion => "request without a protocol version",
            Self::RequestWithoutCapabilities => "request without client capabilities",
            Self::Header(name) => return ["header ", &name.0],
            Self::VersionHeader => "version header",
            Self::RequestWithoutMeta => "request without _meta",
            Self::HeaderNames => "header names",
            Self::SecondClient => "second client",
            Self::UnknownSession => "unknown session",
            Self::ResumedStream => "resumed stream",
        };
        [fixed, ""]
    }

    fn bytes(&self) -> impl Iterator<Item = u8> {
        self.parts().into_iter().flat_map(str::bytes)
    }
}

/// The first few subjects, and how many more there are.
pub fn list_of<'s>(subjects: impl IntoIterator<Item = &'s Subject>) -> String {
    const MOST_NAMED: usize = 12;
    let mut subjects = subjects.into_iter();
    let named: Vec<_> = subjects.by_ref().take(MOST_NAMED).map(Subject::to_string).collect();
    match subjects.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

pub(crate) fn noun(kind: Kind) -> &'static str {
    match kind {
        Kind::Tools => "tool ",
        Kind::Prompts => "prompt ",
        Kind::Resources => "resource ",
        Kind::Templates => "resource template ",
    }
}

/// The kind of item that a reproducer's file names as its subject. The server may no longer have
/// that item, and then there is no `Subject` to compare the text with.
pub(crate) fn stored_kind(text: &str) -> Option<Kind> {
    Kind::ALL.into_iter().rfind(|kind| text.starts_with(noun(*kind)))
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts().into_iter().try_for_each(|part| f.write_str(part))
    }
}

impl Ord for Subject {
    fn cmp(&self, other: &Self) -> Ordering {
        self.bytes().cmp(other.bytes())
    }
}

impl PartialOrd for Subject {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Subject {
    fn eq(&self, other: &Self) -> bool {
        self.bytes().eq(other.bytes())
    }
}

impl Eq for Subject {}

impl Hash for Subject {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes().for_each(|byte| state.write_u8(byte));
    }
}

/// For the text that a stored script or report holds.
impl PartialEq<str> for Subject {
    fn eq(&self, text: &str) -> bool {
        self.bytes().eq(text.bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_name_is_cut() {
        let huge = "é".repeat(3_000_000);
        for subject in
            [Subject::method(&huge), Subject::tool(&huge), Subject::script_step(&huge, 1)]
        {
            assert!(subject.to_string().chars().count() < LONGEST_NAME + 20);
        }
    }

    #[test]
    fn subjects_are_ordered_and_told_apart_by_their_text() {
        let mut subjects =
            [Subject::method("tools/call"), Subject::tool("b"), Subject::Server, Subject::Batch];
        subjects.sort();
        assert_eq!(subjects.map(|it| it.to_string()), ["batch", "server", "tool b", "tools/call"]);
        assert_eq!(Subject::method("tool b"), Subject::tool("b"));
    }
}
