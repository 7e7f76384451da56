//! A script or report that loads is the same after it has been written and loaded again.

use mcp_conform_suite::diff::diff;
use mcp_conform_suite::report::stored;
use mcp_conform_suite::script::Script;
use mcp_conform_suite::secrets::Secrets;

pub fn check(data: &[u8]) {
    if let Ok(report) = stored::parse(data) {
        let again = stored::parse(&serde_json::to_vec(&report).unwrap()).unwrap();
        assert_eq!(again, report);
        assert!(diff(&report, &again).is_empty());
    } else if let Some(script) = str::from_utf8(data).ok().and_then(|it| Script::parse(it).ok()) {
        let text = script.to_yaml(&Secrets::default()).unwrap();
        let again = Script::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        // Writing turns a long run into a repetition.
        assert!(again == script || text.contains("${"), "{script:?}\n{text}");
        assert_eq!(again.to_yaml(&Secrets::default()).unwrap(), text);
    }
}
