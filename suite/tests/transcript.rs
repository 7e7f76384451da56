//! The text form of transcripts holds any event, and locates mistakes.

use std::time::Duration;

use mcp_conform_suite::client::Persona;
use mcp_conform_suite::http::{Address, Headers, Request, Response};
use mcp_conform_suite::limits::Limits;
use mcp_conform_suite::made_up::MadeUp;
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::secrets::Secrets;
use mcp_conform_suite::transcript::{
    Event, HttpEvent, Outgoing, ServerExit, SessionLog, Transcript,
};
use mcp_conform_suite::wire::TransportKind;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// Rich in what the format gives a meaning to.
fn text() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        select(&["%", "%41", "%{", "}", "*", "|", ":", " ", "\n", "\r", "\t", "#", "4", "\u{a0}"])
            .prop_map(str::to_owned),
        (select(&["a", "}", "%", " ", "*"]), 38..44_usize).prop_map(|(unit, n)| unit.repeat(n)),
        any::<char>().prop_map(String::from),
    ];
    vec(piece, 0..6).prop_map(|pieces| pieces.concat())
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![text().prop_map(String::into_bytes), vec(any::<u8>(), 0..4)];
    vec(piece, 0..3).prop_map(|pieces| pieces.concat())
}

fn outgoing() -> impl Strategy<Value = Outgoing> {
    let batch = (0..3_usize).prop_map(|n| format!("[{}]", vec!["{}"; n].join(",")).into_bytes());
    let made_up = prop_oneof![text().prop_map(MadeUp::Name), text().prop_map(MadeUp::Marker)];
    (prop_oneof![bytes(), batch], vec(0..99_usize, 0..3), any::<bool>(), option::of(made_up))
        .prop_map(|(bytes, split, automatic, made_up)| {
            let mut outgoing = Outgoing::raw(bytes);
            (outgoing.split, outgoing.automatic, outgoing.made_up) = (split, automatic, made_up);
            outgoing
        })
}

fn token() -> impl Strategy<Value = String> {
    "[A-Za-z0-9%|*#-]{1,6}"
}

fn headers() -> impl Strategy<Value = Headers> {
    vec((token(), text()), 0..3).prop_map(Headers)
}

fn request() -> impl Strategy<Value = Box<Request>> {
    let path = option::of(text().prop_map(|rest| format!("/{rest}")));
    (token(), path, headers(), vec(token(), 0..2), any::<bool>()).prop_map(
        |(method, path, headers, given, lower_case)| {
            Box::new(Request { method, path, headers, given, lower_case })
        },
    )
}

fn time() -> impl Strategy<Value = Duration> {
    prop_oneof![Just(0), 0..10_000_000_000_u64].prop_map(Duration::from_nanos)
}

/// Serial numbers are filled in later.
fn event(over_http: bool) -> impl Strategy<Value = Event> {
    let http = prop_oneof![
        (any::<u16>(), request()).prop_map(|(status, head)| HttpEvent::Retry(status, head)),
        (any::<u16>(), headers())
            .prop_map(|(status, headers)| HttpEvent::Head(Response { status, headers })),
        bytes().prop_map(HttpEvent::Body),
        option::of(text()).prop_map(HttpEvent::End),
        Just(HttpEvent::Disconnected),
    ];
    let own = if over_http {
        let request = (request(), outgoing()).prop_map(|(head, body)| Event::Request(head, body));
        prop_oneof![request, http.prop_map(|event| Event::Http(0, event))].boxed()
    } else {
        bytes().prop_map(Event::Stdout).boxed()
    };
    let exit = prop_oneof![
        text().prop_map(ServerExit::Closed),
        (text(), any::<bool>())
            .prop_map(|(status, survivors)| ServerExit::Exited { status, survivors }),
    ];
    let plain = [Event::Deadline(0), Event::InputClosed, Event::Terminated, Event::Abandoned];
    prop_oneof![
        8 => own,
        3 => outgoing().prop_map(Event::Sent),
        2 => select(plain.to_vec()),
        1 => bytes().prop_map(Event::Stderr),
        1 => time().prop_map(Event::CpuWait),
        1 => time().prop_map(Event::Began),
        1 => any::<usize>().prop_map(Event::Memory),
        1 => select(&[Persona::Declines, Persona::OffersNothing]).prop_map(Event::Persona),
        1 => exit.prop_map(Event::Gone),
    ]
}

fn session(over_http: bool) -> impl Strategy<Value = SessionLog> {
    let steps = vec((time(), event(over_http), any::<Index>(), 1..3), 0..12);
    (0..3_usize, any::<[bool; 3]>(), vec(token(), 0..2), steps).prop_map(
        move |(rank, [redirects, proxied, wants_token], given, steps)| {
            let (mut events, mut now) = (Vec::new(), Duration::ZERO);
            let (mut serial, mut requests) = (0, Vec::new());
            for (pause, mut event, choice, times) in steps {
                if let Event::Http(about, _) | Event::Deadline(about) = &mut event {
                    if requests.is_empty() {
                        continue;
                    }
                    *about = *choice.get(&requests);
                }
                now += pause;
                for _ in 0..times {
                    if let Some(outgoing) = event.outgoing() {
                        let may_be_named = matches!(event, Event::Request(..)) || !over_http;
                        requests.extend(may_be_named.then_some(serial));
                        serial += outgoing.serials();
                    }
                    events.push((now, event.clone()));
                }
            }
            let address = over_http.then(|| Address {
                url: "https://example.com/mcp/?a=%20".parse().unwrap(),
                redirected_from: redirects.then(|| "https://example.com/mcp".parse().unwrap()),
                proxied,
                given,
                wants_token,
                bound_to: Vec::from_iter(proxied.then(|| "::".parse().unwrap())),
            });
            SessionLog { rank, address, events }
        },
    )
}

fn transcript() -> impl Strategy<Value = Transcript> {
    use TransportKind::*;
    select(&[Stdio, StreamableHttp, Sse]).prop_flat_map(|transport| {
        let limits = (99_999..100_002_usize, time()).prop_map(|(lines, list_time)| Limits {
            lines,
            list_time,
            ..Limits::default()
        });
        let only = option::of(select(Revision::ALL.to_vec()));
        (limits, only, vec(text(), 0..2), vec(session(transport != Stdio), 0..3)).prop_map(
            move |(limits, only, secrets, sessions)| Transcript {
                transport,
                limits,
                only,
                secrets,
                sessions,
            },
        )
    })
}

const SECRET: &str = "nk-5f1e9c2a7b3d4e68";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 256,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_is_read_back(transcript in transcript()) {
        let text = transcript.to_string();
        prop_assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'));
        prop_assert_eq!(text.parse(), Ok(transcript), "{}", text);
    }

    #[test]
    fn a_secret_is_masked_however_it_is_cut(cuts in vec(0..=48_usize, 0..5)) {
        let output = format!("key {SECRET}, and {SECRET}");
        let mut ends = [&[0, output.len()], &cuts[..]].concat();
        ends.sort();
        let chunks = ends.windows(2).map(|ends| Event::Stdout(output[ends[0]..ends[1]].into()));
        let events = chunks.map(|chunk| (Duration::ZERO, chunk)).collect();
        let sessions = vec![SessionLog { events, ..SessionLog::default() }];
        let mut transcript = Transcript { sessions, ..Transcript::default() };
        Secrets::new([("API_KEY".into(), SECRET.into())], []).mask_transcript(&mut transcript);
        let events = transcript.sessions[0].events.iter_mut();
        let masked: Vec<u8> = events.flat_map(|(_, it)| it.output_mut().unwrap().clone()).collect();
        prop_assert_eq!(masked, b"key ${API_KEY}, and ${API_KEY}");
        prop_assert_eq!(transcript.secrets, ["API_KEY"]);
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let http = "transcript 1\ntransport sse\nsession\nurl http://localhost/\n";
    let mistakes = [
        "".to_owned(),
        "# a comment\n\ntranscript 2".into(),
        "transcript 1\n> {}".into(),
        "transcript 1\ntransport pigeon".into(),
        "transcript 1\nlimits {\"lines\":-1}".into(),
        "transcript 1\nsession\nat 2\nat 1".into(),
        "transcript 1\nsession\nat soon".into(),
        "transcript 1\nsession\n7: deadline".into(),
        "transcript 1\nsession\n1: > {}\n1: > {}".into(),
        "transcript 1\nsession\n1: > {}\n1: end".into(),
        "transcript 1\nsession\n1: request GET".into(),
        "transcript 1\nsession\n> {}\n| more".into(),
        "transcript 1\nsession\n< %{9999999999*x}".into(),
        "transcript 1\nsession\n< x\ntimes 9999999999".into(),
        "transcript 1\nsession\n< %{x}".into(),
        "transcript 1\nsession\ninput-closed now".into(),
        "transcript 1\ntransport sse\nsession\n1: request GET".into(),
        format!("{http}< data: x"),
        format!("{http}1: request GET\n1: response OK"),
    ];
    let errors = mistakes.map(|text| text.parse::<Transcript>().unwrap_err().to_string());
    insta::assert_snapshot!(errors.join("\n"));
}

#[test]
fn the_seeds_of_the_fuzzer_can_be_read() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../fuzz/corpus/transcript");
    for name in ["handshake", "stateless", "http"] {
        let text = std::fs::read_to_string(format!("{folder}/{name}")).unwrap();
        assert_eq!(text.parse::<Transcript>().err(), None, "{name}");
    }
}
