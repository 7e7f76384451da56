//! Strings that a `pattern` is likely to match. The caller checks them: look-around is ignored.

use rand::RngExt;
use regex_syntax::hir::{Class, Hir, HirKind};

use super::Rng;
use super::samples::LONGEST;

pub(super) struct Pattern(Hir);

impl Pattern {
    pub fn new(pattern: &str) -> Option<Self> {
        let plain = without_look_around(pattern);
        // Python's spellings are no ECMA-262, but mostly mean the same to `regex_syntax`.
        let translated = jsonschema_regex::to_standard_regex(&plain)
            .unwrap_or_else(|()| plain.replace("\\Z", "$").into());
        regex_syntax::parse(&translated).ok().map(Self)
    }

    /// Each repetition runs up to `stretch` times more than it must.
    pub fn sample(&self, rng: &mut Rng, stretch: usize) -> String {
        let mut writer = Writer { text: String::new(), rng, stretch, fuel: 2 * LONGEST };
        writer.write(&self.0);
        writer.text
    }
}

struct Writer<'a> {
    text: String,
    rng: &'a mut Rng,
    stretch: usize,
    fuel: usize,
}

impl Writer<'_> {
    fn write(&mut self, hir: &Hir) {
        self.fuel = self.fuel.saturating_sub(1);
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => {
                self.fuel = self.fuel.saturating_sub(literal.0.len());
                self.text.push_str(&String::from_utf8_lossy(&literal.0));
            }
            HirKind::Class(class) => {
                let member = self.member(class);
                self.text.extend(member);
            }
            HirKind::Capture(group) => self.write(&group.sub),
            HirKind::Concat(parts) => parts.iter().for_each(|part| self.write(part)),
            HirKind::Alternation(branches) => {
                let branch = self.rng.random_range(0..branches.len());
                self.write(&branches[branch]);
            }
            HirKind::Repetition(repetition) => {
                let extra = self.rng.random_range(self.stretch / 2..=self.stretch);
                let most = repetition.max.map_or(usize::MAX, |max| max as usize);
                for _ in 0..(repetition.min as usize + extra).min(most) {
                    if self.fuel == 0 {
                        break;
                    }
                    self.write(&repetition.sub);
                }
            }
        }
    }

    /// Prefers a character that one could type.
    fn member(&mut self, class: &Class) -> Option<char> {
        const TYPED: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHJKLMNPQRSTUVWXYZ0123456789-_!";
        let class = match class {
            Class::Unicode(class) => class,
            Class::Bytes(class) => &class.to_unicode_class()?,
        };
        let ranges = class.ranges();
        for _ in 0..12 {
            let c = char::from(TYPED[self.rng.random_range(0..TYPED.len())]);
            if ranges.iter().take(16).any(|range| (range.start()..=range.end()).contains(&c)) {
                return Some(c);
            }
        }
        let range = ranges.get(self.rng.random_range(0..ranges.len().max(1)))?;
        Some(self.rng.random_range(range.start()..=range.end()))
    }
}

fn without_look_around(pattern: &str) -> String {
    let mut kept = String::new();
    let (mut skipped_groups, mut escaped, mut in_class) = (0_usize, false, false);
    for (at, c) in pattern.char_indices() {
        let was_skipping = skipped_groups > 0;
        let looks = || ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|s| pattern[at..].starts_with(s));
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '[' | ']' => in_class = c == '[',
            '(' if !in_class && (was_skipping || looks()) => skipped_groups += 1,
            ')' if !in_class && was_skipping => skipped_groups -= 1,
            _ => {}
        }
        if !was_skipping && skipped_groups == 0 {
            kept.push(c);
        }
    }
    kept
}
