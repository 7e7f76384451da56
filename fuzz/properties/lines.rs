//! However stdout is cut, each line that is a message is delivered, and any other line is reported.

use mcp_conform_suite::limits::Limits;
use mcp_conform_suite::session::{Id, Piece, StdoutReader};
use mcp_conform_suite::wire::json;

pub fn check(data: &[u8]) {
    let lines = || data.split_inclusive(|byte| *byte == b'\n');
    let value_of = |line: &[u8]| json::parse(line.strip_suffix(b"\n")?).ok().map(|json| json.value);
    let messages: Vec<_> =
        lines().filter_map(value_of).filter(|value| value.get("jsonrpc").is_some()).collect();

    for chunks in super::cuts(data) {
        let (mut stdout, mut pieces) = (StdoutReader::default(), Vec::new());
        for mut chunk in chunks {
            while !chunk.is_empty() {
                stdout.read(
                    &mut chunk,
                    &Limits::default(),
                    &|id| *id == Id::Integer(1),
                    &mut pieces,
                );
            }
        }
        stdout.finish(true, &mut pieces);

        let mut delivered = pieces.iter().filter_map(|piece| match piece {
            Piece::Message(_, json) => Some(&json.value),
            _ => None,
        });
        for message in &messages {
            assert!(delivered.any(|value| value == message), "{message} was not delivered");
        }
        let has_stray = pieces.iter().any(|piece| matches!(piece, Piece::Stray(_)));
        if messages.len() == lines().count() {
            assert_eq!(pieces.len(), messages.len(), "{pieces:?}");
        } else if lines().any(|line| value_of(line).is_none()) {
            assert!(has_stray, "a line that is not JSON went unreported: {pieces:?}");
        }
    }
}
