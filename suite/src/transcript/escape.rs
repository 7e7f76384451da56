//! Any bytes as part of one line. JSON is full of backslashes, so the escape character is `%`.

use std::fmt::Write;

use crate::wire::scan::hex;

/// From this length on, a run of one letter is written as `%{LENGTH*LETTER}`.
const LONG_RUN: usize = 40;

/// `separators` are escaped too.
pub fn encode(bytes: &[u8], separators: &[char]) -> String {
    let mut text = String::new();
    let escape = |text: &mut String, bytes: &[u8]| {
        bytes.iter().for_each(|byte| _ = write!(text, "%{byte:02X}"));
    };
    for chunk in bytes.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some(letter) = rest.chars().next() {
            let run = rest.bytes().take_while(|byte| char::from(*byte) == letter).count();
            let after = &rest[letter.len_utf8()..];
            let is_plain = match letter {
                _ if separators.contains(&letter) => false,
                '%' => after.starts_with(|next: char| !next.is_ascii_hexdigit() && next != '{'),
                // Readers and editors trim lines.
                ' ' => !text.is_empty() && !after.is_empty(),
                _ => !letter.is_control() && !letter.is_whitespace() && !is_invisible(letter),
            };
            if is_plain && letter.is_ascii_graphic() && run >= LONG_RUN {
                _ = write!(text, "%{{{run}*{letter}}}");
                rest = &rest[run..];
                continue;
            }
            if is_plain {
                text.push(letter);
            } else {
                escape(&mut text, &rest.as_bytes()[..letter.len_utf8()]);
            }
            rest = after;
        }
        escape(&mut text, chunk.invalid());
    }
    text
}

fn is_invisible(letter: char) -> bool {
    matches!(u32::from(letter), 0x200B..=0x200F | 0x202A..=0x202E | 0x2060..=0x2069 | 0xFEFF)
}

/// How many bytes repetitions may still add, so that a small file cannot fill the memory.
pub struct Allowance(usize);

impl Default for Allowance {
    fn default() -> Self {
        Self(256 << 20)
    }
}

impl Allowance {
    pub fn spend(&mut self, count: usize, size: usize) -> Result<(), String> {
        let left = count.checked_mul(size).and_then(|bytes| self.0.checked_sub(bytes));
        self.0 = left.ok_or("the repetitions come to over 256 MiB")?;
        Ok(())
    }
}

pub fn decode(text: &str, allowance: &mut Allowance) -> Result<Vec<u8>, String> {
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((plain, escape)) = rest.split_once('%') {
        bytes.extend(plain.as_bytes());
        rest = if let Some(byte) = escape.as_bytes().get(..2).and_then(hex) {
            bytes.push(byte as u8);
            &escape[2..]
        } else if let Some(run) = escape.strip_prefix('{') {
            let (count, unit, rest) = parse_run(run).ok_or("a run is written as %{COUNT*TEXT}")?;
            allowance.spend(count, unit.len())?;
            bytes.extend(unit.as_bytes().repeat(count));
            rest
        } else {
            bytes.push(b'%');
            escape
        };
    }
    bytes.extend(rest.as_bytes());
    Ok(bytes)
}

/// The count, the text that is repeated, which may begin with `}`, and what follows.
fn parse_run(run: &str) -> Option<(usize, &str, &str)> {
    let (count, rest) = run.split_once('*')?;
    let (end, _) = rest.char_indices().skip(1).find(|(_, letter)| *letter == '}')?;
    Some((count.parse().ok()?, &rest[..end], &rest[end + 1..]))
}
