//! In whatever order replies come, each is paired with its request, in both directions.

use std::time::Duration;

use mcp_conform_suite::client::{Persona, message};
use mcp_conform_suite::judge::Judge;
use mcp_conform_suite::session::{Observation, SessionConfig};
use mcp_conform_suite::transcript::{Event, Outgoing};
use proptest::collection::{hash_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
struct Ping {
    by_server: bool,
    id: Value,
}

/// The two sides draw from the same few ids, among them such as `7` and `"7"`. Each ping is named
/// twice in the order: first for its request, and then for its reply.
fn traffic() -> impl Strategy<Value = (Vec<Ping>, Vec<usize>)> {
    hash_set((any::<bool>(), any::<bool>(), -2..8_i64), 1..24).prop_flat_map(|keys| {
        let mut keys = Vec::from_iter(keys);
        keys.sort();
        let ping = |&(by_server, is_text, number): &(bool, bool, i64)| Ping {
            by_server,
            id: if is_text { number.to_string().into() } else { number.into() },
        };
        let order: Vec<_> = (0..keys.len()).chain(0..keys.len()).collect();
        (Just(keys.iter().map(ping).collect()), Just(order).prop_shuffle())
    })
}

fn opening() -> [(bool, Value); 3] {
    let params = Persona::default().handshake("2025-11-25");
    let server = json!({"name": "s", "version": "1"});
    let result = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": server});
    [
        (false, message(Some("first".into()), "initialize", params)),
        (true, json!({"jsonrpc": "2.0", "id": "first", "result": result})),
        (false, message(None, "notifications/initialized", Value::Null)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_reply_is_paired_with_its_request(
        (pings, order) in traffic(),
        chunk_sizes in vec(1..200_usize, 1..8),
    ) {
        // Request and reply both carry the ping's number, which pairing does not look at.
        let (mut messages, mut expected) = (opening().to_vec(), Vec::new());
        for (place, &number) in order.iter().enumerate() {
            let (Ping { by_server, id }, tag) = (&pings[number], json!({"_meta": {"n": number}}));
            if order[..place].contains(&number) {
                messages.push((!by_server, json!({"jsonrpc": "2.0", "id": id, "result": tag})));
                expected.push((*by_server, tag.clone(), tag));
            } else {
                messages.push((*by_server, message(Some(id.clone()), "ping", tag)));
            }
        }

        let (mut judge, mut paired) = (Judge::new(SessionConfig::default()), Vec::new());
        let mut note = |seen: &Observation| match seen {
            Observation::Exchange(it) if it.method() == "ping" => {
                paired.push((false, it.request.params().clone(), it.result().clone()));
            }
            Observation::ServerExchange(it) if it.answer.is_legal() => {
                let result = it.answer.message.value()["result"].clone();
                paired.push((true, it.request.params().clone(), result));
            }
            _ => {}
        };
        for ((by_server, message), size) in messages.into_iter().zip(chunk_sizes.iter().cycle()) {
            if by_server {
                for chunk in format!("{message}\n").as_bytes().chunks(*size) {
                    judge.observe(Duration::ZERO, Event::Stdout(chunk.into()), &mut note);
                }
            } else {
                judge.observe(Duration::ZERO, Event::Sent(Outgoing::json(message)), &mut note);
            }
        }

        prop_assert_eq!(paired, expected);
        prop_assert_eq!(judge.session().in_flight().count(), 0);
        prop_assert_eq!(judge.verdicts.violations.keys().next(), None);
    }
}
