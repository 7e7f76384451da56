//! Sees through JSON escapes, percent-encoding and line breaks, one layer at a time.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};

use crate::wire::scan::{hex, unescape};

/// Enough for a line break within JSON within JSON within a URL.
const LAYERS: usize = 4;

/// What a secret turns into as the layers of a text around it are taken off.
pub fn forms(secret: &str) -> Vec<Vec<u8>> {
    let mut forms: Vec<Vec<u8>> = Vec::new();
    // HTML forms write a space as `+`.
    for written in [secret.to_owned(), secret.replace(' ', "+")] {
        let layers = std::iter::successors(Some(written.into_bytes()), |outer| {
            Layer::beneath(outer).map(|layer| layer.bytes)
        });
        forms.extend(layers.take(LAYERS + 1).filter(|form| !form.is_empty()));
    }
    forms.sort();
    forms.dedup();
    forms
}

/// What stands for a secret in Base64, in hexadecimal and in HTML.
pub fn encodings(secret: &[u8]) -> Vec<Vec<u8>> {
    let mut all = vec![secret.iter().map(|byte| format!("{byte:02x}")).collect::<String>()];
    // Base64 takes bytes in threes, so it depends on how many come before, as in `user:password`.
    for before in 0..3_usize {
        let padded = [&[0; 2][..before], secret].concat();
        // A character at either end may hold bits of a neighbour.
        let own = (before * 8).div_ceil(6)..padded.len() * 8 / 6;
        let alphabets = [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD];
        all.extend(alphabets.map(|alphabet| alphabet.encode(&padded)[own.clone()].to_owned()));
    }
    let text = String::from_utf8_lossy(secret);
    let html = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    for quotes in [["\"", "'"], ["&quot;", "&#39;"], ["&quot;", "&#x27;"], ["&#34;", "&#39;"]] {
        all.push(html.replace('"', quotes[0]).replace('\'', quotes[1]));
    }
    all.retain(|encoded| *encoded != text);
    all.sort();
    all.dedup();
    all.into_iter().map(String::into_bytes).collect()
}

/// Searches the text and each layer beneath it. Every range is one of the text itself.
pub fn search<T>(
    text: &[u8],
    find: &impl Fn(&[u8]) -> Vec<(T, Range<usize>)>,
) -> Vec<(T, Range<usize>)> {
    search_layers(text, LAYERS, find)
}

fn search_layers<T>(
    text: &[u8],
    layers: usize,
    find: &impl Fn(&[u8]) -> Vec<(T, Range<usize>)>,
) -> Vec<(T, Range<usize>)> {
    let mut found = find(text);
    if layers > 0
        && let Some(layer) = Layer::beneath(text)
    {
        let beneath = search_layers(&layer.bytes, layers - 1, find).into_iter();
        found.extend(beneath.map(|(what, range)| (what, layer.source(text, range))));
    }
    found
}

struct Layer {
    bytes: Vec<u8>,
    /// Offsets here and in the source that stand for each other, one pair for every so many
    /// escapes. The rest are found again when needed, which keeps memory small.
    landmarks: Vec<(usize, usize)>,
}

const ESCAPES_PER_LANDMARK: usize = 64;

impl Layer {
    /// `None` when there is nothing to take off.
    fn beneath(source: &[u8]) -> Option<Self> {
        let mut escapes = escapes(source, 0).peekable();
        escapes.peek()?;
        let mut layer = Self { bytes: Vec::with_capacity(source.len()), landmarks: vec![(0, 0)] };
        let mut copied = 0;
        for (count, escape) in escapes.enumerate() {
            layer.bytes.extend(&source[copied..escape.span.start]);
            layer.bytes.extend(escape.meaning());
            copied = escape.span.end;
            if (count + 1) % ESCAPES_PER_LANDMARK == 0 {
                layer.landmarks.push((layer.bytes.len(), copied));
            }
        }
        layer.bytes.extend(&source[copied..]);
        Some(layer)
    }

    fn source(&self, source: &[u8], range: Range<usize>) -> Range<usize> {
        self.source_of_byte(source, range.start).start
            ..self.source_of_byte(source, range.end - 1).end
    }

    fn source_of_byte(&self, source: &[u8], offset: usize) -> Range<usize> {
        let landmark = self.landmarks.partition_point(|(here, _)| *here <= offset) - 1;
        let (mut here, mut there) = self.landmarks[landmark];
        for escape in escapes(source, there) {
            let start = here + escape.span.start - there;
            if offset < start {
                break;
            }
            (here, there) = (start + escape.length, escape.span.end);
            if offset < here {
                return escape.span;
            }
        }
        let plain = there + offset - here;
        plain..plain + 1
    }
}

struct Escape {
    span: Range<usize>,
    buffer: [u8; 4],
    length: usize,
}

impl Escape {
    fn at(source: &[u8], start: usize) -> Option<Self> {
        let (rest, mut buffer) = (&source[start + 1..], [0; 4]);
        let (taken, length) = match source[start] {
            b'%' => {
                buffer[0] = hex(rest.get(..2)?)? as u8;
                (2, 1)
            }
            b'\\' => {
                let (character, taken) = unescape(rest)?;
                (taken, character.encode_utf8(&mut buffer).len())
            }
            // A line break means nothing, nor does the indentation after it.
            _ => (rest.iter().take_while(|byte| byte.is_ascii_whitespace()).count(), 0),
        };
        Some(Self { span: start..start + 1 + taken, buffer, length })
    }

    fn meaning(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

fn escapes(source: &[u8], mut from: usize) -> impl Iterator<Item = Escape> {
    std::iter::from_fn(move || {
        loop {
            let mut start = from + memchr::memchr3(b'\\', b'%', b'\n', &source[from..])?;
            if source[start] == b'\n' && source[from..start].ends_with(b"\r") {
                start -= 1;
            }
            let escape = Escape::at(source, start);
            from = escape.as_ref().map_or(start + 1, |escape| escape.span.end);
            if escape.is_some() {
                return escape;
            }
        }
    })
}
