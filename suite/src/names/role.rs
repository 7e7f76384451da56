//! What a property is for, guessed from its name, format and description.

use super::{singular, terms};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    File,
    Folder,
    Url,
    Host,
    Email,
    /// Picks one thing by its id or name.
    Id,
    /// Picks any number of things, or is run as a command.
    Filter,
    /// Makes the server wait this long.
    Wait,
    /// Lets the server wait up to this long; zero often means for ever.
    Timeout,
    /// Sets how much work the server does.
    Amount,
    /// Text that is stored or echoed.
    Content,
    Other,
}

impl Role {
    pub fn of(name: &str, format: &str, description: &str) -> Self {
        let words = terms(name);
        let by_format = match format {
            "uri" | "url" | "iri" | "uri-reference" | "iri-reference" => Some(Self::Url),
            "hostname" | "idn-hostname" | "ipv4" | "ipv6" => Some(Self::Host),
            "email" | "idn-email" => Some(Self::Email),
            "path" | "file-path" => Some(Self::File),
            "directory-path" => Some(Self::Folder),
            _ => None,
        };
        let role = by_format.or_else(|| Self::by_name(&words));
        let described = Self::by_description(description);
        let says_folder = |word: &String| Self::by_word(word) == Some(Self::Folder);
        match (role, described) {
            (Some(Self::File), Some(Self::Folder)) => Self::Folder,
            (Some(Self::File), _) if words.iter().any(says_folder) => Self::Folder,
            (Some(Self::File), _) if words.first().is_some_and(|w| w == "repo") => Self::Folder,
            _ => role.or(described).unwrap_or(Self::Other),
        }
    }

    fn by_name(words: &[String]) -> Option<Self> {
        let (last, before) = words.split_last()?;
        let role = Self::by_word(last).or_else(|| Self::by_word(singular(last)));
        let earlier = before.iter().rev().find_map(|word| Self::by_word(word));
        match (role, earlier) {
            (Some(Self::Id), Some(place @ (Self::File | Self::Folder | Self::Host)))
                if singular(last) == "name" =>
            {
                Some(place)
            }
            (Some(Self::Wait), Some(Self::Timeout)) => earlier,
            (None, Some(Self::Wait | Self::Timeout | Self::Amount)) => earlier,
            (None, Some(Self::Email)) if singular(last).starts_with("addres") => earlier,
            _ => role,
        }
    }

    fn by_word(word: &str) -> Option<Self> {
        Some(match word {
            "path" | "file" | "filename" | "filepath" | "pathname" | "dest" | "dst" | "src" => {
                Self::File
            }
            "dir" | "directory" | "directories" | "folder" | "cwd" | "workdir" | "root" => {
                Self::Folder
            }
            "url" | "uri" | "href" | "link" | "endpoint" | "webhook" | "website" => Self::Url,
            "host" | "hostname" | "domain" | "ip" => Self::Host,
            "email" | "mail" | "recipient" | "cc" | "bcc" => Self::Email,
            "id" | "ids" | "uuid" | "guid" | "uid" | "pid" | "identifier" | "key" | "name"
            | "slug" | "title" | "username" | "user" | "table" | "branch" | "index" | "sku"
            | "channel" | "bucket" | "database" | "collection" | "namespace" | "port" => Self::Id,
            "filter" | "query" | "queries" | "q" | "pattern" | "glob" | "regex" | "where"
            | "selector" | "search" | "keyword" | "match" | "prefix" | "command" | "cmd"
            | "sql" | "script" => Self::Filter,
            "seconds" | "secs" | "sec" | "ms" | "millis" | "milliseconds" | "delay"
            | "duration" | "wait" | "sleep" | "pause" | "interval" | "time" => Self::Wait,
            "timeout" => Self::Timeout,
            "count" | "n" | "num" | "size" | "steps" | "times" | "repeat" | "iterations"
            | "depth" | "length" | "width" | "height" | "bytes" | "retries" => Self::Amount,
            "text" | "content" | "message" | "body" | "description" | "comment" | "summary"
            | "value" | "prompt" | "caption" => Self::Content,
            _ => return None,
        })
    }

    /// Only the opening words count: later ones tend to speak of other things.
    fn by_description(description: &str) -> Option<Self> {
        let opening: String = description.chars().take(60).collect();
        terms(&opening).iter().take(6).find_map(|word| match word.as_str() {
            "path" => Some(if opening.contains("directory") || opening.contains("folder") {
                Self::Folder
            } else {
                Self::File
            }),
            "directory" | "folder" | "url" | "hostname" | "id" | "identifier" | "glob" | "wait"
            | "sleep" | "delay" | "timeout" => Self::by_word(word),
            _ => None,
        })
    }

    pub fn is_path(self) -> bool {
        matches!(self, Self::File | Self::Folder)
    }

    pub fn is_address(self) -> bool {
        matches!(self, Self::Url | Self::Host | Self::Email)
    }

    /// Whether the value decides what a tool acts on.
    pub fn selects(self) -> bool {
        self.is_path() || matches!(self, Self::Id | Self::Filter)
    }
}

/// Whether a name such as `destination` is likely to mean a path, though nothing says so outright.
pub(crate) fn may_be_path(name: &str, description: &str) -> bool {
    let places = ["source", "destination", "target", "output", "out", "input", "location"];
    let on_disk = ["file", "path", "folder", "director"];
    let description = description.to_lowercase();
    terms(name).last().is_some_and(|word| places.contains(&singular(word)))
        && (description.is_empty() || on_disk.iter().any(|word| description.contains(word)))
}
