//! Takes the user's secrets out of a transcript.

use std::collections::{BTreeMap, BTreeSet};

use url::Url;

use super::{Secrets, spelling};
use crate::http::{Headers, Request};
use crate::touch::Touch;
use crate::transcript::{Event, HttpEvent, Outgoing, ServerExit, SessionLog, Transcript};

impl Secrets {
    /// Writes `${NAME}` for each secret, and names the credentials among them in the transcript.
    pub fn mask_transcript(&self, transcript: &mut Transcript) {
        transcript.sessions.iter_mut().for_each(|session| Mask(self).session(session));
        let names: BTreeSet<_> =
            self.confident.forms.iter().map(|form| form.name.clone()).collect();
        transcript.secrets = names.into_iter().collect();
    }

    /// What stands for the credentials of a masked transcript.
    pub fn of_transcript(transcript: &Transcript) -> Self {
        let add = |secrets: Self, name: &String| secrets.with(name, &format!("${{{name}}}"));
        transcript.secrets.iter().fold(Self::default(), add)
    }
}

struct Mask<'s>(&'s Secrets);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stream {
    Stdout,
    Stderr,
    Body(u64),
}

impl Mask<'_> {
    fn session(&self, session: &mut SessionLog) {
        if let Some(address) = &mut session.address {
            address
                .redirected_from
                .iter_mut()
                .chain([&mut address.url])
                .for_each(|it| self.url(it));
        }
        let mut streams = BTreeMap::<Stream, Vec<&mut Vec<u8>>>::new();
        let mut add = |stream, chunk| streams.entry(stream).or_default().push(chunk);
        for (_, event) in &mut session.events {
            match event {
                Event::Stdout(chunk) => add(Stream::Stdout, chunk),
                Event::Stderr(chunk) => add(Stream::Stderr, chunk),
                Event::Http(serial, HttpEvent::Body(chunk)) => add(Stream::Body(*serial), chunk),
                Event::Sent(outgoing) => self.outgoing(outgoing),
                Event::Request(head, outgoing) => {
                    self.request(head);
                    self.outgoing(outgoing);
                }
                Event::Http(_, HttpEvent::Retry(_, head)) => self.request(head),
                Event::Http(_, HttpEvent::Head(response)) => self.headers(&mut response.headers),
                Event::Http(_, HttpEvent::End(Some(text)))
                | Event::Touched(Touch { target: text, .. })
                | Event::Gone(ServerExit::Exited { status: text, .. }) => self.text(text),
                _ => {}
            }
        }
        streams.values_mut().for_each(|chunks| self.stream(chunks));
    }

    /// A secret may be cut between chunks. Its name goes into the one where it begins.
    fn stream(&self, chunks: &mut [&mut Vec<u8>]) {
        let matcher = &self.0.all;
        let Some(searcher) = &matcher.searcher else { return };
        let whole: Vec<u8> = chunks.iter().flat_map(|chunk| chunk.iter().copied()).collect();
        let mut places = spelling::search(&whole, &|view| {
            [matcher.whole(searcher, view), matcher.pieces(view)].concat()
        });
        places.sort_by_key(|(_, place)| (place.start, usize::MAX - place.end));
        let (mut places, mut copied, mut end) = (places.into_iter().peekable(), 0, 0);
        for chunk in chunks {
            end += chunk.len();
            chunk.clear();
            while let Some((name, place)) = places.next_if(|(_, place)| place.start < end) {
                if place.start >= copied {
                    chunk.extend(&whole[copied..place.start]);
                    chunk.extend(format!("${{{name}}}").bytes());
                }
                copied = copied.max(place.end);
            }
            chunk.extend(&whole[copied.min(end)..end]);
            copied = copied.max(end);
        }
    }

    fn outgoing(&self, outgoing: &mut Outgoing) {
        let mut bytes = outgoing.bytes.clone();
        self.stream(&mut [&mut bytes]);
        if bytes != outgoing.bytes {
            *outgoing = outgoing.clone().with_bytes(bytes);
        }
    }

    fn request(&self, head: &mut Request) {
        head.path.iter_mut().for_each(|path| self.text(path));
        self.headers(&mut head.headers);
    }

    fn headers(&self, headers: &mut Headers) {
        headers.0.iter_mut().for_each(|(_, value)| self.text(value));
    }

    fn text(&self, text: &mut String) {
        let mut bytes = std::mem::take(text).into_bytes();
        self.stream(&mut [&mut bytes]);
        *text = String::from_utf8_lossy(&bytes).into_owned();
    }

    fn url(&self, url: &mut Url) {
        let mut text = url.to_string();
        self.text(&mut text);
        // A name cannot stand for a port or a scheme.
        *url = Url::parse(&text).or(Url::parse("http://masked.invalid/")).expect("a valid URL");
    }
}
