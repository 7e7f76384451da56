//! The words of a name in snake, kebab, dotted or camel case, or of prose.

mod role;

pub use self::role::Role;
pub(crate) use self::role::may_be_path;

/// In lower case and without digits, so that none can hide a verb.
pub fn words(name: &str) -> Vec<String> {
    split(name, char::is_alphabetic)
}

/// Like [`words`], but `base64` stays whole.
pub fn terms(name: &str) -> Vec<String> {
    split(name, char::is_alphanumeric)
}

/// The terms of a name, singular, and with synonyms made one.
pub(crate) fn nouns(name: &str) -> Vec<String> {
    let noun = |word: &String| match singular(word) {
        "uuid" | "identifier" => "id".to_owned(),
        "directory" | "directorie" | "dir" | "folder" | "file" | "filepath" => "path".to_owned(),
        word => {
            word.strip_suffix("ie").map_or_else(|| word.to_owned(), |start| format!("{start}y"))
        }
    };
    terms(name).iter().map(noun).collect()
}

pub(crate) fn singular(word: &str) -> &str {
    word.strip_suffix('s').filter(|stem| stem.len() > 1).unwrap_or(word)
}

/// The first of `wanted` that is a word of the name. Chinese has no breaks between its words.
pub fn word_in<'w>(name: &str, wanted: &[&'w str]) -> Option<&'w str> {
    word_among(&words(name), name, wanted)
}

/// Like [`word_in`], for a name whose `words` are at hand.
pub fn word_among<'w>(words: &[String], name: &str, wanted: &[&'w str]) -> Option<&'w str> {
    let has = |word: &&str| {
        words.iter().any(|own| own == word) || !word.is_ascii() && name.contains(word)
    };
    wanted.iter().copied().find(has)
}

pub(crate) fn starts_in_any_case(text: &str, start: &str) -> bool {
    text.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start))
}

fn split(name: &str, belongs: fn(char) -> bool) -> Vec<String> {
    let (mut spaced, mut previous) = (String::with_capacity(name.len() + 4), ' ');
    for (at, letter) in name.char_indices() {
        // The capital that ends an acronym begins a word, as in `DBDelete` but not in `userIDs`.
        let begins_word =
            || name[at..].chars().skip(1).take(2).filter(|c| c.is_lowercase()).count() == 2;
        if letter.is_uppercase() && (!previous.is_uppercase() || begins_word()) {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
        previous = letter;
    }
    let parts = spaced.split(|letter| !belongs(letter));
    parts.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_acronym_hides_no_verb() {
        assert_eq!(words("DBDelete_userIDs"), ["db", "delete", "user", "ids"]);
    }

    #[test]
    fn digits_part_words_but_not_terms() {
        assert_eq!(words("s3Delete2.byID"), ["s", "delete", "by", "id"]);
        assert_eq!(terms("base64Data_v2"), ["base64", "data", "v2"]);
    }
}
