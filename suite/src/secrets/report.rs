//! Masks a report, field by field. A new field does not compile until it is listed here.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use serde_json::Value;

use super::Secrets;
use crate::report::*;
use crate::revision::Revision;

pub trait Mask {
    fn mask(&mut self, secrets: &Secrets);
}

/// The fields of a struct, by what they hold: any text, our own wording or a name, a command, or no
/// text that a user or a server gave.
macro_rules! mask_fields {
    ($($name:ident {
        any: $($masked:ident)*;
        $(wording: $($worded:ident)*;)?
        $(command: $command:ident;)?
        kept: $($kept:ident)*
    })*) => {$(
        impl Mask for $name {
            fn mask(&mut self, secrets: &Secrets) {
                let Self { $($masked,)* $($($worded,)*)? $($kept: _,)* $($command)? } = self;
                $($masked.mask(secrets);)*
                $($(*$worded = secrets.mask_wording($worded).into_owned();)*)?
                $(*$command = $command.as_ref().map(|it| secrets.mask_known(it).into_owned());)?
            }
        }
    )*};
}

mask_fields! {
    Report { any: findings fixed servers run; kept: format verdict fail_on }
    Finding {
        any: message server evidence notes waiver;
        wording: subject why fix;
        command: repeat;
        kept: rule severity revisions link sdk known
    }
    Waiver { any: reason; kept: off original_severity }
    Server {
        any: label name version sdk protection untested unusable unusable_in_shard revisions tools prompts
            resources resource_templates behaviour gaps unfinished requirements;
        kept: transport
    }
    CannotTest { any: cause evidence fix; kept: }
    Protection { any: reason remedy; kept: launches allows_writes }
    Tool { any: definition touched; wording: name; kept: status coverage needs_outside }
    Touch { any: target; kept: kind }
    RequirementOutcome { any: reason; kept: id level summary rule outcomes }
    Run {
        any: target directory;
        kept: version command started seconds seed shard interrupted strict_success sessions
            requests observations
    }
}

impl Mask for Excerpt {
    fn mask(&mut self, secrets: &Secrets) {
        let Self { text, mark, label, source } = self;
        let mask =
            if *source == Source::Sent { Secrets::mask_known_marked } else { Secrets::mask_marked };
        if let Cow::Owned(masked) = mask(secrets, text, mark.as_mut().unwrap_or(&mut (0..0))) {
            *text = masked;
        }
        label.mask(secrets);
    }
}

impl Mask for String {
    fn mask(&mut self, secrets: &Secrets) {
        if let Cow::Owned(masked) = secrets.mask(self) {
            *self = masked;
        }
    }
}

impl Mask for Value {
    fn mask(&mut self, secrets: &Secrets) {
        match self {
            Self::String(text) => text.mask(secrets),
            Self::Array(items) => items.mask(secrets),
            Self::Object(members) => *members = masked_entries(take(members), secrets).collect(),
            Self::Number(number) => {
                if let Cow::Owned(masked) = secrets.mask(&number.to_string()) {
                    *self = masked.into();
                }
            }
            Self::Null | Self::Bool(_) => {}
        }
    }
}

impl<T: Mask> Mask for Option<T> {
    fn mask(&mut self, secrets: &Secrets) {
        self.iter_mut().for_each(|item| item.mask(secrets));
    }
}

impl<T: Mask> Mask for Vec<T> {
    fn mask(&mut self, secrets: &Secrets) {
        self.iter_mut().for_each(|item| item.mask(secrets));
    }
}

impl<T: Mask + Ord> Mask for BTreeSet<T> {
    fn mask(&mut self, secrets: &Secrets) {
        let mut items = Vec::from_iter(take(self));
        items.mask(secrets);
        self.extend(items);
    }
}

impl<T: Mask> Mask for BTreeMap<Revision, T> {
    fn mask(&mut self, secrets: &Secrets) {
        self.values_mut().for_each(|item| item.mask(secrets));
    }
}

impl<T: Mask> Mask for BTreeMap<String, T> {
    fn mask(&mut self, secrets: &Secrets) {
        *self = masked_entries(take(self), secrets).collect();
    }
}

fn masked_entries<T: Mask>(
    entries: impl IntoIterator<Item = (String, T)>,
    secrets: &Secrets,
) -> impl Iterator<Item = (String, T)> {
    entries.into_iter().map(|(mut key, mut value)| {
        key.mask(secrets);
        value.mask(secrets);
        (key, value)
    })
}
