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

/// The fields after `;` hold no text, or only our own fixed text. Those after a second hold commands.
macro_rules! mask_fields {
    ($($name:ident { $($masked:ident)* ; $($kept:ident)* $(; $command:ident)? })*) => {$(
        impl Mask for $name {
            fn mask(&mut self, secrets: &Secrets) {
                let Self { $($masked,)* $($kept: _,)* $($command)? } = self;
                $($masked.mask(secrets);)*
                $(*$command = $command.as_ref().map(|it| secrets.mask_known(it).into_owned());)?
            }
        }
    )*};
}

mask_fields! {
    Report { findings fixed servers run; format verdict fail_on }
    Finding {
        subject message server evidence why fix notes waiver;
        rule severity revisions link sdk known;
        repeat
    }
    Waiver { reason; off original_severity }
    Server {
        label name version sdk untested unusable unusable_in_shard revisions tools prompts resources
        resource_templates behaviour gaps unfinished requirements;
        transport
    }
    CannotTest { cause evidence fix; }
    Tool { name definition; status coverage }
    RequirementOutcome { reason; id level summary rule outcomes }
    Run {
        target directory;
        version command started seconds seed shard interrupted strict_success sessions requests
        observations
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

impl Mask for BTreeSet<String> {
    fn mask(&mut self, secrets: &Secrets) {
        *self = self.iter().map(|text| secrets.mask(text).into_owned()).collect();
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
