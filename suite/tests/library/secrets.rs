use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use mcp_conform_suite::report::Report;
use mcp_conform_suite::script::Script;
use mcp_conform_suite::secrets::Secrets;
use serde_json::json;

const SECRET: &str = r#"s3/cr"et\né 😀%41-0123456789"#;

fn secrets(given: &[(&str, &str)], inherited: &[(&str, &str)]) -> Secrets {
    let owned = |(name, value): &(&str, &str)| (name.to_string(), value.to_string());
    Secrets::new(given.iter().map(owned), inherited.iter().map(owned))
}

fn escaped(text: &str) -> String {
    let quoted = json!(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn all_escaped(text: &str) -> String {
    text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect()
}

fn percent_encoded(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02x}")).collect()
}

#[test]
fn only_a_long_secret_is_seen_in_another_case() {
    let secrets = secrets(&[("API_KEY", "nk-5f1e9c2a7b3d"), ("PASSWORD", "hunter")], &[]);
    assert_eq!(secrets.mask("NK-5F1E9C2A7B3D HUNTER"), "${API_KEY} HUNTER");
    assert_eq!(secrets.mask("NK-5F1E9C2A7…"), "${API_KEY}…");
}

#[test]
fn sees_a_secret_in_any_two_spellings() {
    let secrets = secrets(&[("API_KEY", SECRET)], &[]);
    let broken = |text: &str| text.replacen("56", "5\r\n  6", 1);
    let spellings: [fn(&str) -> String; 5] =
        [str::to_owned, escaped, all_escaped, percent_encoded, broken];
    for (inner, outer) in spellings.iter().flat_map(|inner| spellings.map(|outer| (inner, outer))) {
        let text = format!("é\\n <{}> 5%", outer(&inner(SECRET)));
        assert_eq!(secrets.mask(&text), "é\\n <${API_KEY}> 5%", "{text}");
        assert_eq!(secrets.find(&text), Some(("API_KEY", 6..text.len() - 4)));
    }
}

#[test]
fn masks_what_a_cut_leaves_of_a_secret() {
    let secrets = secrets(&[("API_KEY", SECRET)], &[]);
    for (text, least) in [(SECRET.to_owned(), 4), (escaped(SECRET), 9), (all_escaped(SECRET), 48)] {
        for cut in (least..=text.len() - least).filter(|cut| text.is_char_boundary(*cut)) {
            let cut_apart = format!("<{}… and …{}>", &text[..cut], &text[cut..]);
            assert_eq!(secrets.mask(&cut_apart), "<${API_KEY}… and …${API_KEY}>", "{cut_apart}");
        }
    }
    assert_eq!(secrets.mask("…-01234…"), "…${API_KEY}…");
    assert_eq!(secrets.find("s3/cr\"et…"), None);
}

#[test]
fn sees_a_secret_in_an_encoding_whatever_comes_before_it() {
    let key = "p?ss>>w0rd&<?'~~9f3k";
    let secrets = secrets(&[("KEY", key)], &[]);
    for user in ["", "a:", "me:", "bob:"] {
        let login = format!("{user}{key}");
        for encoded in [BASE64_STANDARD.encode(&login), BASE64_URL_SAFE_NO_PAD.encode(&login)] {
            for text in [percent_encoded(&encoded), encoded] {
                let masked = secrets.mask(&text);
                let left = masked.replace("${KEY_ENCODED}", "").len();
                assert!(masked != text && left < text.len() / 3, "{masked}");
            }
        }
    }
    let hex = percent_encoded(key).replace('%', "");
    for text in [&hex, &hex.to_uppercase(), "p?ss&gt;&gt;w0rd&amp;&lt;?&#x27;~~9f3k"] {
        assert_eq!(secrets.mask(text), "${KEY_ENCODED}");
    }
}

#[test]
fn masks_a_credential_that_only_its_label_shows() {
    let none = Secrets::default();
    for text in [
        "401 for https://api.invalid/v1?q=a&api_key=K&x=1",
        "Authorization: Bearer K",
        r#"{"text":"{\"accessToken\": \"K\"}"}"#,
        "Error: password=K",
        "cannot reach redis://:K@cache.invalid",
    ] {
        let leak = text.replace('K', "9f3kq81xw2m7");
        assert_eq!(none.mask(&leak), text.replace('K', "${SECRET}"));
        assert_eq!(none.mask_known(&leak), leak);
    }
    let harmless =
        r#"token = self.oauth2_client, "progressToken":5242880000000, Bearer realm="notes""#;
    assert_eq!(none.mask(harmless), harmless);
}

#[test]
fn a_setting_whose_name_looks_secret_is_no_credential() {
    for (name, value) in [
        ("X_TOKEN_CREDENTIALS", "EnvironmentCredential"),
        ("AZURE_AUTH", "MANAGED_IDENTITY_CREDENTIAL"),
        ("AUTH_PROVIDER", "google-oauth2"),
        ("TOKEN_MODEL", "cl100k_base"),
        ("JIRA_PROJECT_KEY", "PROJ2024"),
        ("SORT_KEY", "last_modified_time"),
        ("STRIPE_PUBLISHABLE_KEY", "pk_9f3kq81xw2m7"),
    ] {
        assert!(!secrets(&[(name, value)], &[]).can_find(), "{name}");
        assert!(!secrets(&[], &[(name, value)]).can_find(), "{name}");
    }
    for (name, value) in [("API_KEY_PROD", "9f3kq81xw2m7"), ("TOKEN", "ghp_xQwErTyUiOpAsDfGhJkLzX")]
    {
        assert!(secrets(&[], &[(name, value)]).can_find(), "{name}");
    }
}

#[test]
fn spares_harmless_values() {
    let given = [
        ("DEBUG", "1"),
        ("PYTHONPATH", "src:vendor"),
        ("NOTES", "/srv/notes"),
        ("USE_AUTH", "true"),
        ("MAX_TOKENS", "4096"),
        ("Content-Type", "application/json"),
    ];
    let inherited = [
        ("PWD", "/home/me"),
        ("SSH_AUTH_SOCK", "/run/agent"),
        ("GIT_AUTHOR_NAME", "Some Author"),
        ("EDITOR", "some-editor"),
    ];
    let text: String =
        given.iter().chain(&inherited).map(|(_, value)| format!("{value} ")).collect();
    assert!(matches!(secrets(&given, &inherited).mask(&text), Cow::Borrowed(_)));
}

#[test]
fn finds_secrets_within_values_and_is_confident_only_of_unusual_credentials() {
    let given = [
        ("Authorization", "Bearer abc123def456"),
        ("Proxy-Authorization", "Basic bWU6b3BlbjJzZXNhbWU="),
        ("Cookie", "theme=dark; sid=77aa88bb99"),
        ("WORKSPACE", "acme-internal"),
        ("DB_PASS", "cat"),
    ];
    let inherited =
        [("DATABASE_URL", "postgres://me:p%40ss-w0rd@db/app"), ("PGPASSWORD", "postgres")];
    let secrets = secrets(&given, &inherited);
    for (text, masked, confident) in [
        ("abc123def456", "${Authorization}", true),
        ("Bearer abc123def456", "${Authorization}", true),
        ("open2sesame", "${Proxy-Authorization}", true),
        ("dark 77aa88bb99", "dark ${Cookie}", true),
        ("p@ss-w0rd", "${DATABASE_URL}", true),
        ("acme-internal", "${WORKSPACE}", false),
        ("postgres", "${PGPASSWORD}", false),
        ("postgres_query as :postgres@", "postgres_query as :${PGPASSWORD}@", false),
        ("locate the cat", "locate the ${DB_PASS}", false),
    ] {
        assert_eq!((&*secrets.mask(text), secrets.find(text).is_some()), (masked, confident));
    }
}

#[test]
fn an_ordinary_word_is_masked_where_its_place_shows_a_password() {
    for (name, value, word) in [
        ("DB_PASSWORD", "production", "production"),
        ("DB", "Server=db;Pwd=otter", "otter"),
        ("DB", r#"{"password": "otter"}"#, "otter"),
        ("DB", "db://me:default@host", "default"),
        ("API", "https://otter@host", "otter"),
        ("FLAGS", "-v --db-password otter", "otter"),
    ] {
        for secrets in [secrets(&[(name, value)], &[]), secrets(&[], &[(name, value)])] {
            assert_eq!(secrets.mask(word), format!("${{{name}}}"), "{value}");
            assert!(!secrets.can_find(), "{value}");
        }
    }
    let short = "db://me:pw@host --token 42 --ask-password true";
    let places =
        Secrets::default().places(short).into_iter().map(|(_, at)| &short[at]).collect::<Vec<_>>();
    assert_eq!(places, ["pw", "42"]);
}

#[test]
fn a_password_that_is_a_word_of_ours_changes_no_identity_and_no_script() {
    let secrets = secrets(&[("A_PASSWORD", "tools"), ("B_PASSWORD", "postgres")], &[]);
    let finding = |subject| {
        json!({"rule": "r", "severity": "error", "subject": subject, "message": "said `postgres`",
            "revisions": [], "evidence": [], "why": "Hosts list tools.", "fix": ""})
    };
    let mut report: Report = serde_json::from_value(json!({
        "format": 1, "verdict": "fail", "fail_on": "error", "servers": [],
        "findings": [finding("tool postgres"), finding("resource db://postgres/a")],
    }))
    .unwrap();
    secrets.mask_report(&mut report);
    let [first, second] = &report.findings[..] else { panic!() };
    assert_eq!([&first.subject, &first.why], ["tool postgres", "Hosts list tools."]);
    assert_eq!(
        [&first.message, &second.subject],
        ["said `${B_PASSWORD}`", "resource db://${B_PASSWORD}/a"]
    );

    let script = |word: &str| {
        let call = json!({"request": "tools/call", "params": {"name": "postgres", "arguments": {"name": word}}});
        json!({"reproduces": {"rule": "no-reply", "subject": "tool postgres"}, "steps": [{"list": "tools"}, call]})
    };
    let written = Script::parse(&script("postgres").to_string()).unwrap().to_json(&secrets);
    assert_eq!(written.unwrap(), script("${B_PASSWORD}"));
}

#[test]
fn masks_a_report_and_keeps_its_marks_in_place() {
    let text = format!("a {SECRET} b {SECRET} c");
    let excerpts = [0..1, 4..6, SECRET.len() + 3..SECRET.len() + 4, text.len() - 1..text.len()]
        .map(|mark| json!({"source": "stderr", "text": text, "mark": mark, "label": SECRET}));
    let mut report: Report = serde_json::from_value(json!({
        "format": 1, "verdict": "fail", "fail_on": "error", "run": {"target": SECRET},
        "findings": [{
            "rule": "r", "severity": "error", "subject": SECRET, "message": SECRET, "revisions": [],
            "evidence": excerpts, "why": "", "fix": "", "repeat": SECRET,
        }],
        "servers": [{"prompts": [{SECRET: [SECRET]}], "untested": {"cause": SECRET}}],
    }))
    .unwrap();
    secrets(&[("KEY", SECRET)], &[]).mask_report(&mut report);
    assert!(!json!(report).to_string().contains("0123456789"));
    let marked = report.findings[0].evidence.iter().map(|e| &e.text[e.mark.clone().unwrap()]);
    assert_eq!(marked.collect::<Vec<_>>(), ["a", "${KEY}", "b", "c"]);
}
