//! What a name or a value looks like.

/// A shorter value may turn up in any text by chance.
pub const SHORTEST_UNUSUAL: usize = 8;
/// From this length on, even a value without a digit is no ordinary word.
const LONGER_THAN_WORDS: usize = 16;
/// A port or a year is an ordinary number.
const MOST_DIGITS: usize = 5;

/// A name looks secret when one of its words ends so, as in `PGPASSWORD` and `apiKey`.
const SECRET_ENDINGS: &str =
    "KEY TOKEN SECRET SECRETS PASSWORD PASSWD PASSPHRASE CREDENTIAL CREDENTIALS COOKIE";
const SECRET_WORDS: &str = "AUTH AUTHORIZATION BEARER DSN JWT KEYS PASS PAT PWD SIGNATURE WEBHOOK";
/// What is given under a name that ends so is a credential, however ordinary it looks.
const PASSWORD_ENDINGS: &str = "PASSWORD PASSWD PASSPHRASE SECRET TOKEN APIKEY";
/// They say whether there is a credential, as in `ASK_PASSWORD=false`.
const SWITCHES: &str = "0 1 true false yes no on off none null enabled disabled";
/// A name that ends in one of these words holds a setting, even one that is about a secret.
const SETTINGS: &str = "ACCEPT AGENT DIR ENABLED ENCODING FILE FORMAT HOME LANG LANGUAGE LEVEL \
    LIMIT METHOD MODE PATH PORT PYTHONIOENCODING PYTHONPATH SOCK TIMEOUT TRANSPORT TYPE TZ VERSION";
/// And one of these, something that may be private but is no credential.
const ADDRESSES: &str = "ENDPOINT HOST ID NAME URI URL USER USERNAME";

pub fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

pub fn pieces(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|piece| !piece.is_empty())
}

pub fn last_word(name: &str) -> &str {
    pieces(name).next_back().unwrap_or_default()
}

pub fn names_setting(name: &str) -> bool {
    listed(SETTINGS, last_word(name))
}

pub fn names_address(name: &str) -> bool {
    listed(ADDRESSES, last_word(name))
}

pub fn names_secret(name: &str) -> bool {
    !names_setting(name) && name != "PWD" && pieces(name).any(is_secret_word)
}

/// Whether the name leaves no doubt that this value is a credential, as `SORT_KEY` does.
pub fn is_password(name: &str, value: &str) -> bool {
    let joined = String::from_iter(pieces(name)).to_ascii_uppercase();
    let is_certain = PASSWORD_ENDINGS.split(' ').any(|ending| joined.ends_with(ending))
        || listed("PASS PWD", last_word(name));
    // A variable may stand for it.
    is_certain && names_secret(name) && !is_switch(value) && value.starts_with(|first| first != '$')
}

pub fn is_switch(value: &str) -> bool {
    listed(SWITCHES, value)
}

pub fn is_secret_word(word: &str) -> bool {
    let word = word.trim_end_matches(|c: char| c.is_ascii_digit()).to_ascii_uppercase();
    listed(SECRET_WORDS, &word) || SECRET_ENDINGS.split(' ').any(|ending| word.ends_with(ending))
}

fn has(text: &str, class: fn(&u8) -> bool) -> bool {
    text.as_bytes().iter().any(class)
}

pub fn is_unusual(value: &str) -> bool {
    let mixed = has(value, u8::is_ascii_digit) && has(value, u8::is_ascii_alphabetic);
    value.len() >= if mixed { SHORTEST_UNUSUAL } else { LONGER_THAN_WORDS }
}

/// Words and small numbers, as in `us-east-1`, `OAUTH2_PKCE` and `EnvironmentCredential`.
pub fn is_words(value: &str) -> bool {
    pieces(value).all(is_word)
}

fn is_word(piece: &str) -> bool {
    let letters = piece.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_capitals = !has(letters, u8::is_ascii_lowercase);
    // Each capital begins a word, so letters follow it.
    let mut humps = letters.split(|c: char| c.is_ascii_uppercase() && !is_capitals).enumerate();
    piece.len() - letters.len() <= MOST_DIGITS
        && !has(letters, u8::is_ascii_digit)
        && humps.all(|(at, hump)| hump.len() < LONGER_THAN_WORDS && (at == 0 || hump.len() > 1))
}

/// It has a long stretch that no person would write.
pub fn is_random(value: &str) -> bool {
    has(value, u8::is_ascii_alphabetic)
        && pieces(value).any(|piece| piece.len() >= SHORTEST_UNUSUAL && !is_word(piece))
}

/// Whether a value may be a key or a password, where no name tells.
pub fn is_like_key(value: &str) -> bool {
    let is_odd = |piece: &str| {
        let is_lower_case = piece.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
        !is_word(piece)
            || is_secret_word(piece)
            || piece.len() >= SHORTEST_UNUSUAL && !is_lower_case
    };
    value.len() >= SHORTEST_UNUSUAL && pieces(value).any(is_odd)
}

/// Too short and ordinary to be a key, as `run`, `8000` and `v1` are.
pub fn is_plain(value: &str) -> bool {
    let number = value.trim_start_matches('v');
    let is_number = number.len() <= MOST_DIGITS && number.bytes().all(|b| b.is_ascii_digit());
    is_number || value.len() < SHORTEST_UNUSUAL && value.bytes().all(|b| b.is_ascii_lowercase())
}

/// Base64 can start with a slash too, but then mostly has a sign that paths lack.
pub fn is_path(value: &str) -> bool {
    let rooted = ["/", "./", "../", "~/"].iter().any(|root| value.starts_with(root));
    (rooted || value.get(1..3) == Some(":\\")) && !value.contains(['+', '='])
}
