use mcp_conform_suite::wire::json::NotJsonKind::*;
use mcp_conform_suite::wire::json::{DEPTH_LIMIT, NotJson, count_values, locate, parse};
use serde_json::{Value, json};

#[test]
fn says_why_and_where_text_is_not_json() {
    let cases: [(&[u8], _, _); 10] = [
        (b"", Truncated, 0),
        (br#"{"a":[1,"#, Truncated, 8),
        (b"\"\xff\"", NotUtf8, 1),
        (b"\xef\xbb\xbf{}", Syntax, 0),
        (br#"{"a":NaN}"#, Syntax, 5),
        (b"[1,]", Syntax, 3),
        (b"[01]", Syntax, 2),
        (b"\"a\tb\"", Syntax, 2),
        (b"{} {}", TrailingBytes, 3),
        (b"2027-01-02 started", TrailingBytes, 4),
    ];
    for (bytes, kind, offset) in cases {
        assert_eq!(parse(bytes), Err(NotJson { kind, offset }), "{}", bytes.escape_ascii());
    }
}

#[test]
fn the_scanner_agrees_with_serde_json_on_every_small_edit() {
    let text = br#"{"a":[-1.5e+2,0,true,false,null,{}],"b\n":"\u00e9\"\/","c":[[]]}"#;
    for at in 0..text.len() {
        for edit in ["", " ", ",", ":", "\"", "\\", "0", "-", ".", "[", "]", "{", "}", "x", "\n"] {
            for resume in [at, at + 1] {
                let edited = [&text[..at], edit.as_bytes(), &text[resume..]].concat();
                // The repeated key sends the text through the scanner.
                let wrapped = [br#"{"k":0,"k":"#, &edited[..], b"}"].concat();
                let ours = parse(&wrapped).ok().map(|json| json.value);
                assert_eq!(
                    ours,
                    serde_json::from_slice::<Value>(&wrapped).ok(),
                    "{}",
                    edited.escape_ascii()
                );
            }
        }
    }
}

#[test]
fn finds_the_first_repeated_key_in_any_spelling() {
    let json = parse(br#"{"x":[0,{"a/b":1,"a\u002fb":2}],"y":1,"y":2}"#).unwrap();
    assert_eq!(json.duplicate_key.as_deref(), Some("/x/1/a~1b"));
    assert_eq!((json.value, json.lossy), (json!({"x": [0, {"a/b": 2}], "y": 2}), false));
}

#[test]
fn the_nearest_value_stands_in_for_one_that_cannot_be_held() {
    for (text, value) in
        [("-1e999", json!(f64::MIN)), (r#""\ud83d \ud83d\ude00""#, json!("\u{fffd} 😀"))]
    {
        let json = parse(text.as_bytes()).unwrap();
        assert_eq!((json.value, json.lossy), (value, true));
    }
}

#[test]
fn what_follows_a_cut_is_kept() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(!parse(nested(DEPTH_LIMIT).as_bytes()).unwrap().lossy);
    let huge = nested(200_000);
    let text = format!(r#"{{"result":{{"content":{huge},"isError":true}},"id":7}}"#);
    let json = parse(text.as_bytes()).unwrap();
    assert!(json.lossy);
    assert_eq!((&json.value["id"], &json.value["result"]["isError"]), (&json!(7), &json!(true)));
}

#[test]
fn values_are_counted_outside_strings_and_above_the_depth_limit() {
    assert_eq!(count_values(br#"{"a":[1,2,"[,\"{,\\"],"b":0}"#), 4 + 4 + 3);
    assert_eq!(count_values("[".repeat(200_000).as_bytes()), 4 * (DEPTH_LIMIT + 1));
    assert_eq!(count_values(br#""\"#), 0);
}

#[test]
fn locates_the_value_that_parsing_keeps() {
    let text = r#" {"id": 1, "a": {"id": 2, "x/~": [[0], {"0": "é"}, 3]}, "\u0069d": 1e30, "d": {"e": 1}, "d": {}} "#;
    let at = |pointer| locate(text.as_bytes(), pointer).map(|span| &text[span]);
    assert_eq!(at(""), Some(text.trim()));
    assert_eq!(at("/id"), Some("1e30"));
    assert_eq!(at("/a/x~1~0/0"), Some("[0]"));
    assert_eq!(at("/a/x~1~0/1/0"), Some("\"é\""));
    assert_eq!(at("/a/x~1~0/2"), Some("3"));
    assert_eq!(["/a/x~1~0/3", "/id/0", "/b", "/d/e"].map(at), [None; 4]);
    assert_eq!(locate(br#"{"id":42,"result":{"#, "/id"), Some(6..8));
}
