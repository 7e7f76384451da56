//! The times that we wait for, other than the user's `--timeout` and the suite's `SERVER_LAG`, which
//! the rules share.

use std::time::Duration;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// How long a reply holds up the run before that goes on without it.
pub const PATIENCE: Duration = millis(2_000);
/// The same for a call that changes the server's state, since the next ones will then run beside it.
pub const PATIENCE_WITH_WRITER: Duration = millis(5_000);
/// How often a session looks whether those in the background have had their replies.
pub const OVERDUE_POLL: Duration = millis(50);
/// After this long without a reply a ping follows, to tell a slow call from a stuck server.
pub const LIVENESS_PING_AFTER: Duration = millis(250);
/// A dying server often lingers until its reader gets another line.
pub const LIVENESS_PING_AGAIN_AFTER: Duration = millis(2_000);
/// After a silence this long, the rules are told how much of it was the machine's doing.
pub const LONG_SILENCE: Duration = millis(900);

/// How often a server that has not answered yet is examined for signs that it serves HTTP.
pub const HTTP_SIGNS_EVERY: Duration = millis(1_250);
/// How long one kind of client takes to say that it is ready, to see whether the server waits.
pub const SLOW_HANDSHAKE: Duration = millis(250);

/// Most servers ignore a broken envelope, but a refusal of bad params may only be late.
pub const LATE_REFUSAL: Duration = millis(400);
pub const EXIT_AFTER_SIGTERM: Duration = millis(1_000);
/// For an HTTP response in which no reply is owed. The server may be ignoring the request.
pub const HTTP_RESPONSE: Duration = millis(2_000);
/// For a stream to end after its reply: a little more than the rule allows.
pub const STREAM_END: Duration = millis(1_100);

/// The pause between polls of a task doubles from here.
pub const FIRST_POLL: Duration = millis(10);
/// A server may wait for ever for the user to finish on its page.
pub const URL_ELICITATION: Duration = millis(500);

/// How long after its last input a server may take to die of it, or to send more about it.
pub const DELAYED_EFFECT: Duration = millis(200);
/// How long a print may lag behind the reply to its request, as a rule and at most.
pub const DELAYED_PRINT: Duration = millis(250);
pub const MOST_DELAYED_PRINT: Duration = millis(1_500);
/// The longest that an idle server is watched for a timer that prints.
pub const LONGEST_IDLE: Duration = millis(15_000);

/// A reply that comes sooner costs nothing of `--limit call-time`.
pub const FREE_REPLY: Duration = millis(10);
/// The number of requests in a batch of `fuzz` adapts, so that each takes about this long.
pub const FUZZ_BATCH: Duration = millis(200);
pub const LONGEST_FUZZ_SESSION: Duration = millis(60_000);

/// Enough for a server to read one part of a split message before the next comes.
pub const SPLIT_PAUSE: Duration = millis(2);
/// How long the pipes are read after an exit, when a child of the server holds them open.
pub const READ_AFTER_EXIT: Duration = millis(300);
/// How long an exit may lag behind a closed pipe.
pub const EXIT_AFTER_CLOSED_PIPE: Duration = millis(2_000);
pub const KILL_AFTER_SIGTERM: Duration = millis(500);

/// How long a dying server may keep its port open after it has dropped a connection.
pub const PORT_AFTER_DEATH: Duration = millis(50);
pub const CONNECT: Duration = millis(1_000);
/// How long a guess may take, such as another path.
pub const GUESSED_ENDPOINT: Duration = millis(2_000);
pub const GATEWAY_POLL: Duration = millis(100);
pub const PORT_POLL: Duration = millis(10);
/// A short time-out for replies is no reason to doubt a server that is still starting.
pub const LEAST_HTTP_START: Duration = millis(15_000);
/// How long an exit may lag behind a failed connection or a SIGTERM.
pub const HTTP_EXIT: Duration = millis(500);
pub const END_OF_HTTP_SESSION: Duration = millis(2_000);
/// How long a slow request counts among those that a server is given at once.
pub const HTTP_SLOT_HELD: Duration = millis(2_000);
/// How long later requests wait for a notification to be accepted, and for a GET stream to begin.
pub const HTTP_NOTIFICATION: Duration = millis(2_000);
pub const STREAM_START: Duration = millis(300);
/// Below the shortest keep-alive of common servers, gunicorn's two seconds.
pub const IDLE_CONNECTION: Duration = millis(1_000);
/// The pause before a stream is resumed, if the server names none.
pub const STREAM_RETRY: Duration = millis(50);
pub const DOWNLOAD: Duration = millis(120_000);

/// A process that is stuck in the kernel outlasts SIGKILL, and must not hold us.
#[cfg(target_os = "linux")]
pub const EXIT_AFTER_SIGKILL: Duration = millis(2_000);
/// The same while other servers run: waiting holds up the only thread, and their clocks go on.
#[cfg(target_os = "linux")]
pub const EXIT_AFTER_SIGKILL_BESIDE_OTHERS: Duration = millis(20);

/// How long setting up a sandbox may take.
#[cfg(target_os = "linux")]
pub const SANDBOX: Duration = millis(10_000);
/// How long a server gets to start once its sandbox has refused it something. A launcher may try to
/// download for minutes.
pub const BLOCKED_START: Duration = millis(3_000);

/// How long a server is left alone, to see whether it does by itself what it did at this `age`.
pub fn without_calls(age: Duration) -> Duration {
    (2 * age + millis(200)).min(PATIENCE)
}

/// [`BLOCKED_START`], where it is known how long the server takes outside.
pub fn blocked_start(start_up: Duration) -> Duration {
    BLOCKED_START + 3 * start_up
}

/// What [`PATIENCE`] may grow to with a server that is slow.
pub fn longest_patience(timeout: Duration) -> Duration {
    (timeout / 3).max(PATIENCE)
}

/// How long a server gets to answer `server/discover`. One that has only the handshake never may.
pub fn discovery(start_up: Duration) -> Duration {
    3 * start_up + millis(500)
}

/// How long a launch gets to open while another instance runs, which may hold a lock that it needs.
pub fn opening_beside_another(start_up: Duration) -> Duration {
    discovery(start_up) + handshake_after_discovery(start_up)
}

pub fn handshake_after_discovery(start_up: Duration) -> Duration {
    start_up + millis(1_000)
}

/// How long a server gets to exit. It grows with the time that the server took to start, which
/// shows how busy the machine is. Only the stateless lifecycle asks for an exit.
pub fn exit(start_up: Duration, is_stateless: bool) -> Duration {
    if is_stateless { (4 * start_up).max(millis(2_000)) } else { start_up.max(millis(300)) }
}

/// The time-out with which a lost reply is tried again, if the request takes `usual` when it
/// works. The full one has passed once already.
pub fn repeated_loss(timeout: Duration, usual: Duration) -> Duration {
    (timeout / 6).max(PATIENCE + 3 * usual).min(timeout)
}

/// How long a tool's quickest successful call took, which a busy machine changes least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolSpeed {
    /// No call has succeeded.
    Unknown,
    Instant,
    /// Another message can reach the server while a call runs.
    Noticeable,
    Slow,
}

impl ToolSpeed {
    pub fn of(quickest: Option<Duration>) -> Self {
        match quickest.map(|time| time.as_millis()) {
            None => Self::Unknown,
            Some(..30) => Self::Instant,
            Some(30..500) => Self::Noticeable,
            Some(500..) => Self::Slow,
        }
    }

    pub fn takes_a_while(self) -> bool {
        matches!(self, Self::Noticeable | Self::Slow)
    }
}
