//! Any transcript gives findings that can be shown, and reproducers that can be read back.
//!
//! Each line of the input is an event, and its first byte says which.

use std::rc::Rc;
use std::time::Duration;

use mcp_conform_suite::judge::{Judge, Results};
use mcp_conform_suite::limits::Limits;
use mcp_conform_suite::report::TransportKind;
use mcp_conform_suite::safety::CallPolicy;
use mcp_conform_suite::script::Script;
use mcp_conform_suite::secrets::Secrets;
use mcp_conform_suite::session::{Outgoing, SessionConfig};
use mcp_conform_suite::transcript::{Event, ServerExit};

pub fn check(data: &[u8]) {
    let mut judge = Judge::new(SessionConfig {
        transport: TransportKind::Stdio,
        limits: Limits { message_size: 1 << 16, list_items: 100, ..Limits::default() },
        address: None,
        secrets: Rc::default(),
        schemas: Rc::default(),
    });
    let events = data.split_inclusive(|byte| *byte == b'\n').filter_map(event);
    for (tick, event) in (0..).zip(events) {
        judge.observe(Duration::from_millis(tick), event, &mut |_| {});
    }
    judge.observe(judge.session().now, Event::Abandoned, &mut |_| {});
    assert_eq!(judge.session().in_flight().count(), 0, "a request outlived its session");

    let lead_ups =
        judge.verdicts.violations.values().filter_map(|violation| violation.history.as_ref());
    if let Some(history) = lead_ups.max_by_key(|history| history.sent().len()) {
        let script = history.to_script("/scratch").script;
        let text = script.to_yaml(&Secrets::default()).unwrap();
        let again = Script::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!(again.all_steps().count(), script.all_steps().count());
    }

    let mut record = Results::default();
    record.add(0, judge);
    record.settle(None);
    for finding in record.conclude(TransportKind::Stdio, &CallPolicy::default()).findings {
        assert!(!finding.message.is_empty() && !finding.fix.is_empty(), "{finding:?}");
        for excerpt in &finding.evidence {
            let is_inside = |mark| excerpt.text.get::<std::ops::Range<usize>>(mark).is_some();
            assert!(excerpt.mark.clone().is_none_or(is_inside), "{excerpt:?}");
        }
    }
}

fn event(line: &[u8]) -> Option<Event> {
    let (kind, rest) = line.split_first()?;
    let unterminated = rest.strip_suffix(b"\n").unwrap_or(rest);
    Some(match kind {
        b'>' => Event::Sent(Outgoing::raw(unterminated.to_vec())),
        b'<' => Event::Stdout(rest.to_vec()),
        b'~' => Event::Stdout(unterminated.to_vec()),
        b'!' => Event::Stderr(rest.to_vec()),
        b'D' => Event::Deadline(str::from_utf8(unterminated).ok()?.parse().ok()?),
        b'C' => Event::InputClosed,
        b'T' => Event::Terminated,
        b'G' => Event::Gone(ServerExit::Exited { status: "exited".into(), survivors: false }),
        _ => return None,
    })
}
