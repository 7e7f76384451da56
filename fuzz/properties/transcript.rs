//! Any transcript that can be read is the same when written and read again, gives findings that
//! can be shown, and gives reproducers that can be read back.

use mcp_conform_suite::judge::Results;
use mcp_conform_suite::script::Script;
use mcp_conform_suite::secrets::Secrets;
use mcp_conform_suite::transcript::Transcript;

/// Repetitions let a short input stand for more than can be judged in time.
const MOST_EVENTS: usize = 2_000;
const MOST_TEXT: usize = 1 << 20;

pub fn check(data: &[u8]) {
    let Ok(mut transcript) = String::from_utf8_lossy(data).parse::<Transcript>() else { return };
    let events: usize = transcript.sessions.iter().map(|session| session.events.len()).sum();
    let text = transcript.to_string();
    if events > MOST_EVENTS || text.len() > MOST_TEXT {
        return;
    }
    let again: Transcript = text.parse().unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(again.sessions, transcript.sessions);

    transcript.limits.message_size = transcript.limits.message_size.min(1 << 16);
    let mut results = Results::of(&transcript, &mut |_| {});
    for session in results.sessions() {
        assert_eq!(session.in_flight().count(), 0, "a request outlived its session");
    }

    let violations = results.settled().flat_map(|(_, verdicts)| verdicts.violations.values_mut());
    let histories = violations.filter_map(|violation| violation.history.take());
    if let Some(history) = histories.max_by_key(|history| history.sent().len()) {
        let script = history.to_script("/scratch").script;
        let text = script.to_yaml(&Secrets::default()).unwrap();
        let again = Script::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        assert_eq!(again.all_steps().count(), script.all_steps().count());
    }

    for finding in results.findings(transcript.transport) {
        assert!(!finding.message.is_empty() && !finding.fix.is_empty(), "{finding:?}");
        for excerpt in &finding.evidence {
            let is_inside = |mark| excerpt.text.get::<std::ops::Range<usize>>(mark).is_some();
            assert!(excerpt.mark.clone().is_none_or(is_inside), "{excerpt:?}");
        }
    }
}
