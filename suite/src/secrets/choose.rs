//! Which values are secrets. Masking a harmless one, such as `DEBUG=1`, would ruin a report.

use base64::prelude::{BASE64_STANDARD, Engine};

const SHORTEST_UNDER_SECRET_NAME: usize = 3;
const SHORTEST_UNDER_OTHER_NAME: usize = 8;
/// From this length on, even a value without a digit is no ordinary word.
const LONGER_THAN_WORDS: usize = 16;

/// A name looks secret when one of its words ends so, as in `PGPASSWORD` and `apiKey`.
const SECRET_ENDINGS: &str =
    "KEY TOKEN SECRET SECRETS PASSWORD PASSWD PASSPHRASE CREDENTIAL CREDENTIALS COOKIE";
const SECRET_WORDS: &str = "AUTH AUTHORIZATION BEARER DSN JWT KEYS PASS PAT PWD SIGNATURE WEBHOOK";
/// A name that ends in one of these words holds a setting, even one that is about a secret.
const SETTINGS: &str = "ACCEPT AGENT DIR ENABLED ENCODING FILE FORMAT HOME LANG LANGUAGE LEVEL \
    LIMIT METHOD MODE PATH PORT PYTHONIOENCODING PYTHONPATH SOCK TIMEOUT TYPE TZ VERSION";
/// And one of these, something that may be private but is no credential.
const ADDRESSES: &str = "ENDPOINT HOST ID NAME URI URL USER USERNAME";
const PLAIN_VALUES: &str =
    "true false yes off none null enabled disabled default development production";

pub struct Secret {
    pub name: String,
    pub value: String,
    /// It is a credential, and too unusual to turn up by chance.
    pub confident: bool,
}

/// The secrets in one variable or header, which the user has `given` or we have inherited.
pub fn within(name: &str, value: &str, given: bool) -> Vec<Secret> {
    let value = value.trim();
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let last_word = words.last().copied().unwrap_or_default();
    let is_setting = listed(SETTINGS, last_word);
    let secret_name = !is_setting && name != "PWD" && words.iter().any(|word| is_secret(word));

    let mut secrets = Vec::new();
    let mut add = |value: &str, credential: bool| {
        if value.len() >= SHORTEST_UNDER_SECRET_NAME && !listed(PLAIN_VALUES, value) {
            let confident = credential && is_unusual(value);
            secrets.push(Secret { name: name.to_owned(), value: value.to_owned(), confident });
        }
    };
    if secret_name {
        add(value, !is_path(value) && !value.contains("://") && !listed(ADDRESSES, last_word));
    } else if given && !is_setting && value.len() >= SHORTEST_UNDER_OTHER_NAME && !is_path(value) {
        add(value, false);
    }
    if let Some(password) = url_password(value) {
        add(password, true);
    }
    if let Some((scheme, token)) = value.split_once(' ')
        && (given || secret_name)
        && listed("Bearer Basic Token", scheme)
    {
        add(token.trim(), true);
        let login = BASE64_STANDARD.decode(token).unwrap_or_default();
        if let Ok(Some((_, password))) = str::from_utf8(&login).map(|login| login.split_once(':')) {
            add(password, true);
        }
    }
    if last_word.eq_ignore_ascii_case("cookie") {
        let values = value.split(';').filter_map(|pair| Some(pair.split_once('=')?.1));
        values.filter(|value| is_unusual(value)).for_each(|value| add(value, true));
    }
    secrets
}

fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

fn is_secret(word: &str) -> bool {
    let word = word.trim_end_matches(|c: char| c.is_ascii_digit()).to_ascii_uppercase();
    listed(SECRET_WORDS, &word) || SECRET_ENDINGS.split(' ').any(|ending| word.ends_with(ending))
}

fn is_unusual(value: &str) -> bool {
    let has = |class: fn(&u8) -> bool| value.as_bytes().iter().any(class);
    let mixed = has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic);
    value.len() >= if mixed { SHORTEST_UNDER_OTHER_NAME } else { LONGER_THAN_WORDS }
}

/// Base64 can start with a slash too, but then mostly has a sign that paths lack.
fn is_path(value: &str) -> bool {
    let rooted = ["/", "./", "../", "~/"].iter().any(|root| value.starts_with(root));
    (rooted || value.get(1..3) == Some(":\\")) && !value.contains(['+', '='])
}

fn url_password(value: &str) -> Option<&str> {
    let authority = value.split_once("://")?.1.split(['/', ' ']).next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
}
