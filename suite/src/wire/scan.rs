//! The JSON grammar as a stream of tokens with their offsets. It never recurses and builds no
//! values, so it reads what `serde_json` gives up on.

use std::borrow::Cow;
use std::ops::Range;

use super::json::{NotJson, NotJsonKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Object,
    Array,
    /// The end of an object or array.
    Close,
    Key,
    String,
    Number,
    True,
    False,
    Null,
}

pub struct Token {
    pub kind: Kind,
    pub span: Range<usize>,
    /// How many containers are around it. A container is not around its own brackets.
    pub depth: usize,
}

#[derive(Clone, Copy)]
enum Expect {
    Value,
    FirstEntry,
    Separator,
}

pub struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    /// The closing bracket of each open container.
    open: Vec<u8>,
    expect: Expect,
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, open: Vec::new(), expect: Expect::Value }
    }

    /// The next token, or `None` after the one value that the bytes hold.
    pub fn token(&mut self) -> Result<Option<Token>, NotJson> {
        self.skip_space();
        let (start, closer) = (self.at, self.open.last().copied());
        match (self.expect, closer) {
            (Expect::Value, _) => return self.value().map(Some),
            (_, None) if start == self.bytes.len() => return Ok(None),
            (_, None) => return Err(NotJson { kind: NotJsonKind::TrailingBytes, offset: start }),
            (_, Some(closer)) if self.eat(&[closer]) => {
                self.open.pop();
                self.expect = Expect::Separator;
                return Ok(Some(self.token_from(start, Kind::Close)));
            }
            (Expect::Separator, _) => self.require(b",")?,
            (Expect::FirstEntry, _) => {}
        }
        self.skip_space();
        if closer == Some(b'}') { self.key() } else { self.value() }.map(Some)
    }

    fn key(&mut self) -> Result<Token, NotJson> {
        let start = self.at;
        self.string()?;
        let token = self.token_from(start, Kind::Key);
        self.skip_space();
        self.require(b":")?;
        self.expect = Expect::Value;
        Ok(token)
    }

    fn value(&mut self) -> Result<Token, NotJson> {
        let start = self.at;
        self.expect = Expect::Separator;
        let kind = match self.bytes.get(start) {
            Some(b'{') => return Ok(self.enter(Kind::Object, b'}')),
            Some(b'[') => return Ok(self.enter(Kind::Array, b']')),
            Some(b'"') => self.string().map(|()| Kind::String),
            Some(b't') => self.word(b"true").map(|()| Kind::True),
            Some(b'f') => self.word(b"false").map(|()| Kind::False),
            Some(b'n') => self.word(b"null").map(|()| Kind::Null),
            _ => self.number().map(|()| Kind::Number),
        }?;
        Ok(self.token_from(start, kind))
    }

    fn enter(&mut self, kind: Kind, closer: u8) -> Token {
        self.at += 1;
        let token = self.token_from(self.at - 1, kind);
        self.open.push(closer);
        self.expect = Expect::FirstEntry;
        token
    }

    fn string(&mut self) -> Result<(), NotJson> {
        self.require(b"\"")?;
        loop {
            self.skip(|byte| byte >= b' ' && byte != b'"' && byte != b'\\');
            if self.eat(b"\"") {
                return Ok(());
            }
            self.require(b"\\")?;
            if self.eat(b"u") {
                (0..4).try_for_each(|_| self.require(b"0123456789abcdefABCDEF"))?;
            } else {
                self.require(br#""\/bfnrt"#)?;
            }
        }
    }

    fn number(&mut self) -> Result<(), NotJson> {
        self.eat(b"-");
        if !self.eat(b"0") {
            self.digits()?;
        }
        if self.eat(b".") {
            self.digits()?;
        }
        if self.eat(b"eE") {
            self.eat(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), NotJson> {
        self.require(b"0123456789")?;
        self.skip(|byte| byte.is_ascii_digit());
        Ok(())
    }

    fn word(&mut self, word: &[u8]) -> Result<(), NotJson> {
        word.chunks(1).try_for_each(|letter| self.require(letter))
    }

    fn skip_space(&mut self) {
        self.skip(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
    }

    fn skip(&mut self, skipped: impl Fn(u8) -> bool) {
        self.at += self.bytes[self.at..].iter().take_while(|byte| skipped(**byte)).count();
    }

    fn eat(&mut self, any_of: &[u8]) -> bool {
        let found = self.bytes.get(self.at).is_some_and(|byte| any_of.contains(byte));
        self.at += usize::from(found);
        found
    }

    fn require(&mut self, any_of: &[u8]) -> Result<(), NotJson> {
        if self.eat(any_of) {
            return Ok(());
        }
        let ended = self.at == self.bytes.len();
        let kind = if ended { NotJsonKind::Truncated } else { NotJsonKind::Syntax };
        Err(NotJson { kind, offset: self.at })
    }

    fn token_from(&self, start: usize, kind: Kind) -> Token {
        Token { kind, span: start..self.at, depth: self.open.len() }
    }
}

/// The text of a string token, and whether U+FFFD had to stand in for a lone surrogate.
pub fn unquote(token: &[u8]) -> (Cow<'_, str>, bool) {
    let raw = String::from_utf8_lossy(&token[1..token.len() - 1]);
    if !raw.contains('\\') {
        return (raw, false);
    }
    let (mut text, mut rest, mut lossy) = (String::new(), &*raw, false);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        let decoded = unescape(escaped.as_bytes());
        lossy |= decoded.is_none();
        let (character, length) = decoded.unwrap_or((char::REPLACEMENT_CHARACTER, "uD800".len()));
        text.push_str(plain);
        text.push(character);
        rest = &escaped[length..];
    }
    (Cow::Owned(text + rest), lossy)
}

/// The character of the escape whose backslash comes before `bytes`, and how many of them it takes.
pub fn unescape(bytes: &[u8]) -> Option<(char, usize)> {
    let character = match bytes.first()? {
        b'u' => {
            let first = hex(bytes.get(1..5)?)?;
            let second = bytes.get(5..11).and_then(|next| hex(next.strip_prefix(b"\\u")?));
            let character = char::decode_utf16([first, second.unwrap_or(0)]).next()?.ok()?;
            return Some((character, character.len_utf16() * 6 - 1));
        }
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        byte @ (b'"' | b'\\' | b'/') => char::from(*byte),
        _ => return None,
    };
    Some((character, 1))
}

/// The value of up to four hexadecimal digits.
pub fn hex(digits: &[u8]) -> Option<u16> {
    digits.iter().try_fold(0, |sum, digit| Some(sum << 4 | char::from(*digit).to_digit(16)? as u16))
}
