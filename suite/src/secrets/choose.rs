//! Which values are secrets. Masking a harmless one, such as `DEBUG=1`, would ruin a report.

use base64::prelude::{BASE64_STANDARD, Engine};
use url::Url;

use super::labelled;
use super::looks::*;

/// Masking a shorter word would leave no report readable.
pub const SHORTEST_MASKED: usize = 3;
const PLAIN_VALUES: &str = "default development production";

pub struct Secret {
    pub name: String,
    pub value: String,
    /// It is a credential, and too unusual to turn up by chance.
    pub confident: bool,
}

/// Gathers the secrets in all that a server gets. Of two names for one value, the first is shown.
#[derive(Default)]
pub struct Collector(pub(super) Vec<Secret>);

impl Collector {
    /// A variable or header that the user passed for the server. Only a short or plainly harmless
    /// value is spared.
    pub fn given(&mut self, name: &str, value: &str) {
        self.meant_for_server(name, value.trim(), value.trim().len() >= SHORTEST_UNUSUAL);
    }

    /// A line of a `.env` file, where names of the project's own things stand among the secrets.
    pub fn in_env_file(&mut self, name: &str, value: &str) {
        let is_suspect = is_random(value) || is_unusual(value) && !names_address(name);
        self.meant_for_server(name, value.trim(), is_suspect);
    }

    /// A variable of our own environment, most of which has nothing to do with the server.
    pub fn inherited(&mut self, name: &str, value: &str) {
        let value = value.trim();
        if names_secret(name) {
            self.meant_for_server(name, value, true);
        } else {
            self.in_document(name, value);
        }
    }

    /// A value on a command line. With `is_suspect`, being long is enough to make it a secret.
    pub fn argument(&mut self, name: &str, value: &str, is_suspect: bool) {
        let has_parts = value.contains("://") || value.contains([' ', ';', '{']);
        let is_key = !has_parts && (is_like_key(value) || is_suspect && is_unusual(value));
        self.meant_for_server(name, value, is_key);
        let mut before = "";
        for part in value.split([' ', ';', '=', ',', '"', '\'']).filter(|_| has_parts) {
            let is_named =
                before.starts_with('-') && names_secret(before) && !part.starts_with(['-', '$']);
            let is_odd =
                is_unusual(part) && !is_words(part) && !is_path(part) && !part.contains("://");
            if is_named || is_odd {
                self.add(name, part, false);
            }
            before = part;
        }
    }

    /// The address of the server. Reports have no need of its query, or of a path that is no usual one.
    pub fn address(&mut self, url: &Url) {
        self.add("URL_QUERY", url.query().unwrap_or_default(), false);
        let segments = || url.path().split('/').filter(|segment| !segment.is_empty());
        if segments().count() > 1 && !segments().all(is_plain) {
            self.add("URL_PATH", url.path().trim_matches('/'), false);
        }
        self.in_parts("URL_KEY", url.as_str());
    }

    /// A file of settings, or other text in which only its label shows a secret.
    pub fn in_document(&mut self, name: &str, text: &str) {
        for (label, place) in labelled::evident(text) {
            self.add(name, &text[place.clone()], is_credential(label, &text[place]));
        }
        self.passwords_in(name, text);
    }

    /// Those that are labelled beyond doubt. A flag may come before a file's name.
    fn passwords_in(&mut self, name: &str, text: &str) {
        let passwords = labelled::certain(text).map(|(_, place)| &text[place]);
        passwords.filter(|it| !is_path(it)).for_each(|it| self.add_password(name, it, false));
    }

    fn meant_for_server(&mut self, name: &str, value: &str, is_suspect: bool) {
        if is_password(name, value) {
            self.add_password(name, value, is_credential(name, value));
        } else if names_secret(name) {
            self.add(name, value, is_credential(name, value));
        } else if is_suspect && !names_setting(name) && !is_path(value) {
            self.add(name, value, false);
        }
        if let Some((scheme, token)) = value.split_once(' ')
            && listed("Bearer Basic Token", scheme)
        {
            self.add(name, token.trim(), is_unusual(token));
            let login = BASE64_STANDARD.decode(token).unwrap_or_default();
            if let Ok(Some((_, password))) = str::from_utf8(&login).map(|it| it.split_once(':')) {
                self.add_password(name, password, is_unusual(password));
            }
        }
        // Output is quoted line by line, and a private key has many.
        for line in value.lines().filter(|line| *line != value && is_random(line)) {
            self.add(name, line.trim(), false);
        }
        if last_word(name).eq_ignore_ascii_case("cookie") {
            let values = value.split(';').filter_map(|pair| Some(pair.split_once('=')?.1));
            values.filter(|value| is_unusual(value)).for_each(|value| self.add(name, value, true));
        }
        self.in_parts(name, value);
    }

    /// The secrets inside a URL or a connection string, which a server may repeat by themselves.
    fn in_parts(&mut self, name: &str, value: &str) {
        for password in labelled::passwords(value).map(|place| &value[place]) {
            self.add(name, password, is_unusual(password));
        }
        for (label, place) in labelled::values(value) {
            let part = &value[place];
            if !is_plain(part) && !listed("Bearer Basic", part) {
                self.add(name, part, is_credential(label, part));
            }
        }
        self.passwords_in(name, value);
        let urls = value.split(' ').filter(|word| word.contains("://"));
        for url in urls.filter_map(|word| Url::parse(word).ok()).filter(Url::has_host) {
            let query = url.query().unwrap_or_default().split('&');
            let query = query.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
            let parts =
                url.path().split('/').chain(query).chain([url.username()]).chain(url.fragment());
            for part in parts.filter(|part| is_like_key(part) || is_unusual(part)) {
                self.add(name, part, false);
            }
        }
    }

    fn add(&mut self, name: &str, value: &str, confident: bool) {
        if !listed(PLAIN_VALUES, value) {
            self.add_password(name, value, confident);
        }
    }

    fn add_password(&mut self, name: &str, value: &str, confident: bool) {
        if value.len() < SHORTEST_MASKED || is_switch(value) {
            return;
        }
        match self.0.iter_mut().find(|known| known.value == value) {
            Some(known) => known.confident |= confident,
            None => self.0.push(Secret { name: name.into(), value: value.into(), confident }),
        }
    }
}

/// A name alone does not prove it: `SORT_KEY=created_at` and `TOKEN_MODEL=cl100k_base` hold none.
fn is_credential(name: &str, value: &str) -> bool {
    let is_opaque = if is_secret_word(last_word(name)) {
        is_unusual(value) && !is_words(value)
    } else {
        is_random(value)
    };
    let is_public = pieces(name).any(|word| listed("PUBLIC PUBLISHABLE", word));
    is_opaque && !is_public && !names_address(name) && !is_path(value) && !value.contains("://")
}
