//! Keeps the user's secrets out of everything that we write.

mod choose;
mod labelled;
pub mod looks;
mod report;
mod spelling;
mod transcript;

use std::borrow::Cow;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use memchr::memmem;

use crate::report::{Finding, Report, Server};
pub use choose::Collector;

/// A shorter secret may be a part of any word.
const SHORTEST_INSIDE_WORDS: usize = 6;
const SHORTEST_IN_ANY_CASE: usize = 12;
/// The least of a secret that is masked next to a cut.
const SHORTEST_PIECE: usize = 4;
/// A cut through an escape leaves a stump of it, at most of a surrogate pair, beside the piece.
const LONGEST_STUMP: usize = 11;
const CUT: &str = "…";
/// What stands for a credential that nobody told us of.
const UNNAMED: &str = "SECRET";

#[derive(Clone, Default)]
pub struct Secrets {
    all: Matcher,
    confident: Matcher,
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.all.forms.iter().map(|form| &form.name)).finish()
    }
}

impl From<Collector> for Secrets {
    fn from(Collector(secrets): Collector) -> Self {
        let (mut all, mut confident) = (Vec::new(), Vec::new());
        for secret in &secrets {
            let forms = Form::all_of(&secret.name, &secret.value);
            confident.extend(forms.iter().filter(|_| secret.confident).cloned());
            all.extend(forms.into_iter().chain(Form::encodings_of(&secret.name, &secret.value)));
        }
        Self { all: Matcher::of(all), confident: Matcher::of(confident) }
    }
}

impl Secrets {
    /// See [`Collector::given`] and [`Collector::inherited`].
    pub fn new(
        given: impl IntoIterator<Item = (String, String)>,
        inherited: impl IntoIterator<Item = (String, String)>,
    ) -> Self {
        let mut found = Collector::default();
        given.into_iter().for_each(|(name, value)| found.given(&name, &value));
        inherited.into_iter().for_each(|(name, value)| found.inherited(&name, &value));
        found.into()
    }

    /// Whether there is any secret that [`Self::find`] looks for.
    pub fn can_find(&self) -> bool {
        self.confident.searcher.is_some()
    }

    /// These, and a credential that was obtained later.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let added = Form::all_of(name, value);
        Self {
            all: Matcher::of(
                [&self.all.forms[..], &added, &Form::encodings_of(name, value)].concat(),
            ),
            confident: Matcher::of([&self.confident.forms[..], &added].concat()),
        }
    }

    /// Masks one server's part of a report.
    pub fn mask_server(&self, server: &mut Server, findings: &mut Vec<Finding>) {
        report::Mask::mask(server, self);
        report::Mask::mask(findings, self);
    }

    /// The name and place of the first whole secret that cannot be in the text by chance.
    pub fn find(&self, text: &str) -> Option<(&str, Range<usize>)> {
        self.confident.places(text, false).into_iter().next()
    }

    /// The name and place of each whole secret in a command or a URL, in order. That includes a
    /// password that is too short to be masked elsewhere.
    pub fn places(&self, text: &str) -> Vec<(&str, Range<usize>)> {
        let short = labelled::certain(text).filter(|(_, at)| at.len() < choose::SHORTEST_MASKED);
        let short = short.map(|(_, place)| (UNNAMED, place));
        joined(self.all.places(text, false).into_iter().chain(short).collect())
    }

    /// Writes `${NAME}` for each secret, for each piece of one that borders on `…`, and for what the
    /// text itself shows to be a credential.
    pub fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.mask_marked(text, &mut (0..0))
    }

    /// For our own sentences, and for names. There a password such as `server` stands as a word only
    /// by chance, and masking it would give it away, and change the identity of a finding.
    pub(crate) fn mask_wording<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let is_word = |Range { start, end }: Range<usize>| {
            let (before, word, after) = (&text[..start], &text[start..end], &text[end..]);
            word.bytes().all(|byte| byte.is_ascii_alphabetic())
                && !looks::is_unusual(word)
                && looks::is_words(word)
                && (before.is_empty() || before.ends_with(' '))
                && (after.is_empty() || after.starts_with([' ', ',', '.', ':', ';', '/']))
        };
        let mut places = self.known_or_evident(text);
        places.retain(|(_, place)| !is_word(place.clone()));
        replace(text, places, &mut (0..0))
    }

    /// For what is to be sent again, where a token that we made up has to stay.
    pub fn mask_known<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.mask_known_marked(text, &mut (0..0))
    }

    fn mask_known_marked<'t>(&self, text: &'t str, mark: &mut Range<usize>) -> Cow<'t, str> {
        replace(text, self.all.places(text, true), mark)
    }

    /// Masks all text that the user or a server can have put into the report.
    pub fn mask_report(&self, report: &mut Report) {
        report::Mask::mask(report, self);
    }

    fn mask_marked<'t>(&self, text: &'t str, mark: &mut Range<usize>) -> Cow<'t, str> {
        replace(text, self.known_or_evident(text), mark)
    }

    fn known_or_evident(&self, text: &str) -> Vec<Place<'_>> {
        let known = self.all.places(text, true);
        // The name of a known secret says more.
        let is_unknown = |place: &Range<usize>| {
            let next = known.get(known.partition_point(|(_, known)| known.end <= place.start));
            next.is_none_or(|(_, known)| place.end <= known.start)
        };
        let evident = labelled::evident(text).filter(|(_, place)| is_unknown(place));
        let evident = evident.map(|(_, place)| (UNNAMED, place));
        joined(known.iter().cloned().chain(evident).collect())
    }
}

/// Moves the mark with the text. A mark on part of a secret grows to its whole stand-in.
fn replace<'t>(text: &'t str, places: Vec<Place>, mark: &mut Range<usize>) -> Cow<'t, str> {
    if places.is_empty() {
        return Cow::Borrowed(text);
    }
    let (mut masked, mut copied, original) = (String::new(), 0, mark.clone());
    for (name, place) in places {
        masked.push_str(&text[copied..place.start]);
        let start = masked.len();
        masked.extend(["${", name, "}"]);
        copied = place.end;
        let after = |offset: usize| offset.checked_sub(copied).map(|gap| masked.len() + gap);
        if original.start >= place.start {
            mark.start = after(original.start).unwrap_or(start);
        }
        if original.end > place.start {
            mark.end = after(original.end).unwrap_or(masked.len());
        }
    }
    Cow::Owned(masked + &text[copied..])
}

/// In order, and with overlapping places joined.
fn joined(mut places: Vec<Place>) -> Vec<Place> {
    places.sort_by_key(|(_, place)| (place.start, usize::MAX - place.end));
    places.dedup_by(|(_, next), (_, kept)| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    places
}

/// One way in which a secret can look once some layers of escaping are off.
#[derive(Clone)]
struct Form {
    name: String,
    bytes: Vec<u8>,
    /// It is masked only where it stands alone. Otherwise the password `postgres` would rename the tool
    /// `postgres_query`, and a baseline would hold on one machine only.
    is_ordinary: bool,
}

impl Form {
    fn all_of(name: &str, value: &str) -> Vec<Self> {
        let is_ordinary = value.len() < SHORTEST_INSIDE_WORDS
            || looks::is_words(value) && !value.contains(|c: char| c.is_ascii_digit());
        let form = |bytes| Self { name: name.into(), bytes, is_ordinary };
        spelling::forms(value).into_iter().map(form).collect()
    }

    /// They have a name of their own, since the variable's value cannot stand for them in a script.
    fn encodings_of(name: &str, value: &str) -> Vec<Self> {
        let form = |bytes| Self { name: format!("{name}_ENCODED"), bytes, is_ordinary: false };
        let forms = spelling::forms(value).into_iter();
        let long = forms.filter(|form| form.len() >= SHORTEST_INSIDE_WORDS);
        long.flat_map(|form| spelling::encodings(&form)).map(form).collect()
    }
}

#[derive(Clone, Default)]
struct Matcher {
    forms: Vec<Form>,
    searcher: Option<AhoCorasick>,
}

type Place<'a> = (&'a str, Range<usize>);

impl Matcher {
    fn of(forms: Vec<Form>) -> Self {
        let searcher = (!forms.is_empty()).then(|| {
            AhoCorasick::builder()
                .ascii_case_insensitive(true)
                .build(forms.iter().map(|form| &form.bytes))
                .expect("what a server is given is far smaller than the searcher's limit of 2 GiB")
        });
        Self { forms, searcher }
    }

    fn places(&self, text: &str, with_pieces: bool) -> Vec<Place<'_>> {
        let Some(searcher) = &self.searcher else { return Vec::new() };
        let mut places = spelling::search(text.as_bytes(), &|view| {
            let mut places = self.whole(searcher, view);
            if with_pieces {
                places.extend(self.pieces(view));
            }
            places
        });
        for (_, place) in &mut places {
            *place = text.floor_char_boundary(place.start)..text.ceil_char_boundary(place.end);
        }
        joined(places)
    }

    fn whole(&self, searcher: &AhoCorasick, text: &[u8]) -> Vec<Place<'_>> {
        let in_word = |at: usize| {
            text.get(at).is_some_and(|it| it.is_ascii_alphanumeric() || b"_-".contains(it))
        };
        let matches = searcher.find_overlapping_iter(text).filter(|found| {
            let alone = !in_word(found.start().wrapping_sub(1)) && !in_word(found.end());
            let form = &self.forms[found.pattern()];
            (alone || !form.is_ordinary) && is_same(&text[found.range()], &form.bytes)
        });
        matches.map(|found| (&*self.forms[found.pattern()].name, found.range())).collect()
    }

    /// The start of a secret before a cut, its end after one, and its middle between two.
    fn pieces(&self, text: &[u8]) -> Vec<Place<'_>> {
        let (mut places, mut last_cut_end) = (Vec::new(), None);
        for cut in memmem::find_iter(text, CUT) {
            let end = cut + CUT.len();
            let stump_before = longest_stump(text[..cut].iter().rev());
            let stump_after = longest_stump(text[end..].iter());
            for Form { name, bytes, .. } in &self.forms {
                let before = longest_piece(bytes.len(), stump_before, |stump, length| {
                    (cut - stump)
                        .checked_sub(length)
                        .is_some_and(|start| is_same(&text[start..cut - stump], &bytes[..length]))
                });
                let after = longest_piece(bytes.len(), stump_after, |stump, length| {
                    text[end + stump..]
                        .get(..length)
                        .is_some_and(|piece| is_same(piece, &bytes[bytes.len() - length..]))
                });
                let between = last_cut_end.map(|start| start..cut).filter(|between| {
                    between.len() >= SHORTEST_PIECE
                        && memmem::find(bytes, &text[between.clone()]).is_some()
                });
                let found = [before.map(|n| cut - n..cut), after.map(|n| end..end + n), between];
                places.extend(found.into_iter().flatten().map(|place| (&**name, place)));
            }
            last_cut_end = Some(end);
        }
        places
    }
}

/// A long secret is no less given away in capitals, as when a tool's name is probed in them.
fn is_same(text: &[u8], secret: &[u8]) -> bool {
    text == secret || text.len() >= SHORTEST_IN_ANY_CASE && text.eq_ignore_ascii_case(secret)
}

fn longest_stump<'a>(from_cut: impl Iterator<Item = &'a u8>) -> usize {
    let in_escapes = |byte: &&u8| byte.is_ascii_hexdigit() || br#"\%"/unrt"#.contains(byte);
    from_cut.take(LONGEST_STUMP).take_while(in_escapes).count()
}

/// How many bytes beside a cut are a piece of a secret, with the stump of an escape if any.
fn longest_piece(
    secret_length: usize,
    longest_stump: usize,
    is_piece: impl Fn(usize, usize) -> bool,
) -> Option<usize> {
    let with_stump = |stump: usize| {
        let shortest = if stump == 0 { SHORTEST_PIECE } else { 2 * SHORTEST_PIECE };
        let mut lengths = shortest..secret_length;
        lengths.rfind(|length| is_piece(stump, *length)).map(|length| stump + length)
    };
    (0..=longest_stump).filter_map(with_stump).max()
}
