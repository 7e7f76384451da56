//! The strings that one place in a schema takes.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use rand::RngExt;
use serde_json::json;

use super::Rng;
use super::constraints::ValueConstraints;
use super::pattern::Pattern;
use super::samples::{self, LONGEST, WORD, filler};
use super::{Checker, pick, seeded};
use crate::made_up::STEM;
use crate::names::Role;
use crate::schema::branch::Branch;

type Sample = Cow<'static, str>;

pub(super) struct Text {
    pub shortest: usize,
    pub longest: usize,
    role: Role,
    constraints: Arc<ValueConstraints>,
    /// The values of its format, or else those that its name suggests.
    typical: &'static [&'static str],
    /// Nothing but `typical` is known to be valid.
    formatted: bool,
    format: String,
    pattern: Option<Pattern>,
    /// Its `pattern` and `not` keywords.
    pattern_check: Option<Checker>,
    pub plain: String,
    edges: OnceLock<(Vec<Sample>, usize)>,
}

impl Text {
    /// `None` if we find no harmless string that fits.
    pub fn new(
        branch: &Branch,
        name: &str,
        role: Role,
        constraints: &Arc<ValueConstraints>,
    ) -> Option<Self> {
        let format = branch.text("format").or(branch.text("contentEncoding")).unwrap_or_default();
        let of_format = samples::of_format(format);
        let patterns: Vec<&str> = branch.all("pattern").filter_map(|p| p.as_str()).collect();
        let nots = branch.all("not").filter(|not| not.get("$ref").is_none());
        let rules = patterns.iter().map(|pattern| json!({"pattern": pattern}));
        let each: Vec<_> = rules.chain(nots.map(|not| json!({"not": not}))).collect();
        let mut text = Self {
            shortest: branch.least("minLength"),
            longest: branch.most("maxLength"),
            role,
            constraints: constraints.clone(),
            typical: match role {
                _ if !of_format.is_empty() => of_format,
                Role::Url => samples::of_format("uri"),
                Role::Host => samples::of_format("hostname"),
                Role::Email => samples::of_format("email"),
                _ => samples::believable(name, branch.text("description").unwrap_or_default()),
            },
            format: format.to_owned(),
            formatted: !of_format.is_empty(),
            pattern: patterns.first().and_then(|pattern| Pattern::new(pattern)),
            pattern_check: (!each.is_empty()).then(|| Checker::new(&json!({"allOf": each}))),
            plain: String::new(),
            edges: OnceLock::new(),
        };
        if text.shortest > text.longest.min(LONGEST) {
            return None;
        }
        text.plain = text.find_plain()?;
        Some(text)
    }

    fn find_plain(&self) -> Option<String> {
        let ordinary = match self.role {
            Role::File => self.constraints.path("sample.txt"),
            Role::Folder => self.constraints.scratch.clone(),
            _ => WORD.to_owned(),
        };
        let typical = self.typical.iter().map(|&text| text.to_owned());
        let sized = self.of_length(ordinary.chars().count().clamp(self.shortest, self.longest));
        // A pattern that the validator cannot read would let anything through.
        let unchecked = self.pattern_check.as_ref().is_some_and(Checker::is_blind);
        // A word in the place of a time would only be refused.
        let is_meant = |_: &String| !(self.formatted && self.constraints.writes);
        let simple = typical
            .chain([ordinary, sized.into_owned(), format!("{WORD}2")].into_iter().filter(is_meant))
            .filter(|text| !unchecked && self.accepts(text));
        let stretches = [6, 3, 12, 1, self.shortest, self.shortest / 2, 0, self.shortest / 8];
        let fallback = || (self.pattern.is_none() && unchecked).then(|| WORD.to_owned());
        // A schema may leave no room for a word that nobody owns.
        simple
            .min_by_key(|text| self.may_name_host(text))
            .or_else(|| self.matching(&stretches))
            .or_else(fallback)
    }

    /// The plain value on turn 0, and others like it on later turns.
    pub fn ordinary(&self, turn: usize) -> String {
        let other = match self.role {
            _ if turn == 0 => None,
            _ if !self.typical.is_empty() => Some(self.typical[turn % self.typical.len()].into()),
            Role::File => (turn % 2 == 1).then(|| self.constraints.scratch.clone()),
            Role::Folder => None,
            _ => Some(format!("{}{turn}", self.plain)),
        };
        other.filter(|text| self.is_harmless(text)).unwrap_or_else(|| self.plain.clone())
    }

    /// A string made from the pattern.
    fn matching(&self, stretches: &[usize]) -> Option<String> {
        let pattern = self.pattern.as_ref()?;
        let mut rng = seeded(0);
        let mut made = 0;
        for &stretch in stretches.iter().cycle().take(32 * stretches.len()) {
            let sample = pattern.sample(&mut rng, stretch);
            made += sample.len();
            // A pattern without anchors leaves room on either side.
            let padding = filler(self.shortest.saturating_sub(sample.chars().count()));
            let start = match self.role {
                Role::File | Role::Folder => self.constraints.path("sample"),
                Role::Url => "https://example.invalid/".into(),
                _ => padding.into(),
            };
            let forms = [start + &sample, sample.clone() + padding, sample + ".invalid"];
            let found = forms.into_iter().find(|text| self.accepts(text));
            if found.is_some() || made > LONGEST {
                return found;
            }
        }
        None
    }

    /// Whether nothing suggests that it must have a certain form.
    pub fn is_free(&self) -> bool {
        self.typical.is_empty() && !self.role.is_path()
    }

    fn fits(&self, text: &str) -> bool {
        (self.shortest..=self.longest).contains(&text.chars().count()) && self.matches(text)
    }

    pub fn matches(&self, text: &str) -> bool {
        self.pattern_check.as_ref().is_none_or(|check| check.accepts(&text.into()))
    }

    /// Whether a string of ours is valid here, and harmless.
    pub fn accepts(&self, text: &str) -> bool {
        self.fits(text) && self.constraints.allows(self.role, text)
    }

    /// Whether it is accepted, and no server can make the name of a real host of it.
    fn is_harmless(&self, text: &str) -> bool {
        self.accepts(text) && !self.may_name_host(text)
    }

    /// A value of its format is no word, and nor is a date or a version that its name asks for.
    fn may_name_host(&self, text: &str) -> bool {
        let is_figures = || self.typical.contains(&text) && !text.contains(char::is_alphabetic);
        self.constraints.may_name_host(text) && !self.formatted && !is_figures()
    }

    /// Whether a string from elsewhere looks valid here.
    pub fn resembles(&self, text: &str) -> bool {
        let signs = |text: &str| ['-', ':', '@'].map(|sign| text.contains(sign));
        let in_format = || self.typical.iter().any(|typical| signs(typical) == signs(text));
        self.fits(text) && (!self.formatted || self.role.is_address() || in_format())
    }

    /// An ordinary string of that length, if one of this role can be so short.
    pub fn of_length(&self, length: usize) -> Sample {
        let (start, end) = match self.role {
            Role::File | Role::Folder => (self.constraints.path(""), ""),
            Role::Url => ("https://example.invalid/".into(), ""),
            Role::Email => (String::new(), "@q.invalid"),
            Role::Host => (String::new(), ".invalid"),
            _ => return filler(length).into(),
        };
        let rest = length.saturating_sub(start.chars().count() + end.len()).max(1);
        format!("{start}{}{end}", filler(rest)).into()
    }

    /// Puts an awkward string where it does no harm in this role.
    fn dress(&self, text: Sample) -> Sample {
        let needs_mark = self.constraints.writes || self.constraints.may_name_host(&text);
        match self.role {
            _ if text.is_empty() => text,
            Role::File | Role::Folder => self.constraints.path(&text).into(),
            Role::Url => format!("https://example.invalid/{text}").into(),
            _ if needs_mark && !text.starts_with(STEM) => format!("{STEM}{text}").into(),
            _ => text,
        }
    }

    /// The strings worth trying, and how many at the start a server should take without complaint.
    pub fn edges(&self) -> &(Vec<Sample>, usize) {
        self.edges.get_or_init(|| {
            let mut edges: Vec<Sample> = Vec::new();
            let mut add = |text: Sample| {
                if text != self.plain && !edges.contains(&text) && self.is_harmless(&text) {
                    edges.push(text);
                }
                edges.len()
            };
            let mut mild = 0;
            let bounds = [self.longest, self.shortest].into_iter();
            for length in bounds.filter(|length| (1..=LONGEST).contains(length) && !self.formatted)
            {
                mild = add(self.of_length(length));
                if let Some(text) =
                    self.matching(&[if length == self.longest { length } else { 0 }])
                {
                    mild = add(text.into());
                }
            }
            for &text in self.typical {
                mild = add(text.into());
            }
            if self.role.is_path() {
                add(self.constraints.scratch.clone().into());
                for name in ["sample.txt", "missing.txt", "missing/inner.txt"] {
                    add(self.constraints.path(name).into());
                }
            }
            if !self.formatted && !self.pattern_check.as_ref().is_some_and(Checker::is_blind) {
                let is_place = self.role.is_path() || self.role.is_address();
                let mut groups = samples::awkward();
                groups.retain(|group| !is_place || group[0].len() <= 5_000);
                for group in &groups {
                    let joined = (group.len() > 1).then(|| self.dress(group.concat().into()));
                    match joined.filter(|joined| self.accepts(joined)) {
                        Some(joined) => _ = add(joined),
                        None => group.iter().for_each(|&text| _ = add(self.dress(text.into()))),
                    }
                }
                // A server may refuse a joined string for one of its parts.
                for &text in groups.iter().filter(|group| group.len() > 1).flatten() {
                    add(self.dress(text.into()));
                }
                if self.longest <= 1_000 && !is_place {
                    // Lengths count characters, and servers count bytes or UTF-16 units.
                    add("😀".repeat(self.longest).into());
                }
            }
            for stretch in [0, 2, 40, 1] {
                self.matching(&[stretch]).map(|text| add(text.into()));
            }
            (edges, mild)
        })
    }

    pub fn random(&self, rng: &mut Rng) -> String {
        let invented = if !rng.random_ratio(2, 3) {
            None
        } else if self.formatted {
            samples::random_of_format(&self.format, rng)
        } else {
            Some(self.invent(rng))
        };
        if let Some(text) = invented.filter(|text| self.is_harmless(text)) {
            return text;
        }
        // Long strings are rare, or they would take most of a run's time.
        let edge = pick(rng, &self.edges().0);
        let edge = edge.filter(|text| text.len() < 1_000 || rng.random_ratio(1, 64));
        edge.map_or_else(|| self.plain.clone(), |text| text.to_string())
    }

    fn invent(&self, rng: &mut Rng) -> String {
        const ODD: [char; 24] = [
            ' ', ' ', '\n', '\t', '"', '\'', '\\', '-', '_', '.', ',', ':', '{', '}', '%', '#',
            '0', '7', 'Q', 'é', '鑫', '😀', '\u{0}', '\u{2028}',
        ];
        if let Some(pattern) = &self.pattern {
            let stretch = rng.random_range(0..12);
            return pattern.sample(rng, stretch);
        }
        let mut text = String::with_capacity(48);
        match self.role {
            Role::File | Role::Folder => text = self.constraints.path("q"),
            Role::Url => text.push_str("https://example.invalid/"),
            _ if self.constraints.writes || self.constraints.is_open_world => text.push_str(STEM),
            _ => {}
        }
        let spread = if rng.random_ratio(1, 16) { 200 } else { 12 };
        let longest = self.longest.min(self.shortest + spread);
        for _ in 0..rng.random_range(self.shortest..=longest) {
            let roll = usize::from(rng.random::<u8>());
            text.push(ODD.get(roll % 96).copied().unwrap_or(char::from(b'a' + (roll % 26) as u8)));
        }
        text
    }
}
