//! Which SDK a server runs on, and which findings are that SDK's doing and not the author's.
//! What is known of each is in `sdks.yaml`.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::LazyLock;

use memchr::memmem;
use serde::Deserialize;

use crate::report::{Finding, SdkHabit};
use crate::session::{Observation, Session};
use crate::verdict::Context;

/// An SDK shows itself early, so a long session is not searched to its end.
const SEARCHED_MESSAGES: u64 = 2_000;
const SEARCHED_BYTES: usize = 4_096;

static PACKAGES: LazyLock<Vec<Package>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../sdks.yaml")).expect("a test reads the same file")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Package {
    package: String,
    /// Texts that hardly anything else writes.
    signs: Vec<String>,
    /// Texts that count only where the package is installed.
    #[serde(default)]
    hints: Vec<String>,
    /// What precedes its version in its stderr or its first result.
    version_after: Option<String>,
    /// The package that it is built on.
    base: Option<String>,
    #[serde(default)]
    habits: Vec<Habit>,
}

/// A finding that an ordinary server gets from the package alone.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Habit {
    rules: Vec<String>,
    subject: Option<String>,
    /// Texts that all stand in the finding's evidence.
    #[serde(default)]
    shows: Vec<String>,
    since: Option<String>,
    fixed: Option<String>,
    /// What an author can do short of upgrading.
    remedy: Option<String>,
}

pub fn watch(observation: &Observation, cx: &mut Context) {
    let session = cx.session;
    let text = match observation {
        Observation::Exchange(exchange) if exchange.request.serial < SEARCHED_MESSAGES => {
            let is_about_itself =
                matches!(exchange.method(), "initialize" | "server/discover" | "tools/list");
            if exchange.succeeded() && !is_about_itself {
                return;
            }
            &exchange.reply.bytes[..exchange.reply.bytes.len().min(SEARCHED_BYTES)]
        }
        Observation::Ended => &session.stderr,
        _ => return,
    };
    for sign in PACKAGES.iter().flat_map(|package| package.signs.iter().chain(&package.hints)) {
        if memmem::find(text, sign.as_bytes()).is_some() {
            cx.shows_sign(sign);
        }
    }
}

/// The packages that a server was seen to run on, each with its version if known, topmost first.
pub struct Sdk(Vec<(&'static Package, Option<String>)>);

impl Sdk {
    pub(crate) fn identify(
        shown: &BTreeSet<&str>,
        sessions: &[&Session],
        installed: &dyn Fn(&str) -> Option<String>,
    ) -> Self {
        let seen = |signs: &[String]| signs.iter().any(|sign| shown.contains(&**sign));
        let top = PACKAGES.iter().find(|known| seen(&known.signs)).or_else(|| {
            let mut hinted = PACKAGES
                .iter()
                .filter(|known| seen(&known.hints) && installed(&known.package).is_some());
            match (hinted.next(), hinted.next()) {
                (only, None) => only,
                _ => None,
            }
        });
        let stack = std::iter::successors(top, |upper| {
            PACKAGES.iter().find(|lower| upper.base.as_ref() == Some(&lower.package))
        });
        let version =
            |known: &Package| known.stated_version(sessions).or_else(|| installed(&known.package));
        Self(stack.map(|known| (known, version(known))).collect())
    }

    /// Such as `pypi:mcp 1.30.0`.
    pub fn name(&self) -> Option<String> {
        self.0.first().map(|(known, version)| known.name(version.as_deref()))
    }

    /// Adds a note to a finding that the SDK is known to cause.
    pub fn annotate(&self, finding: &mut Finding) {
        let cause = self.0.iter().find_map(|(known, version)| {
            let version = version.as_deref();
            let habit = known
                .habits
                .iter()
                .find(|habit| habit.explains(finding) && known.has(habit, version))?;
            Some((habit, known.name(version), version.is_some()))
        });
        let Some((habit, package, is_exact)) = cause else { return };
        finding.notes.push(habit.note(&package, is_exact));
        // Where the author has a remedy, the finding is theirs to read.
        finding.sdk =
            habit.remedy.is_none().then(|| SdkHabit { package, fixed: habit.fixed.clone() });
    }
}

impl Package {
    fn name(&self, version: Option<&str>) -> String {
        version
            .map_or_else(|| self.package.clone(), |version| format!("{} {version}", self.package))
    }

    /// Whether this release has the habit, or may have it if its version is unknown.
    fn has(&self, habit: &Habit, version: Option<&str>) -> bool {
        let Some(version) = version else { return true };
        let is = |bound: &Option<String>, test: fn(Ordering) -> bool| {
            bound.as_ref().is_none_or(|bound| self.compare(version, bound).is_some_and(test))
        };
        is(&habit.since, Ordering::is_ge) && is(&habit.fixed, Ordering::is_lt)
    }

    /// By the rules of its registry. `None` unless both are versions there.
    fn compare(&self, one: &str, other: &str) -> Option<Ordering> {
        fn by<V: FromStr + Ord>(one: &str, other: &str) -> Option<Ordering> {
            Some(one.parse::<V>().ok()?.cmp(&other.parse().ok()?))
        }
        if self.package.starts_with("pypi:") {
            by::<pep440_rs::Version>(one, other)
        } else {
            by::<semver::Version>(one, other)
        }
    }

    fn stated_version(&self, sessions: &[&Session]) -> Option<String> {
        let lead = self.version_after.as_ref()?;
        let mut texts = sessions.iter().flat_map(|session| {
            session.opening.iter().map(|opening| &opening.reply.bytes).chain([&session.stderr])
        });
        texts.find_map(|text| {
            let text = String::from_utf8_lossy(text);
            let mut rests = text.split(lead).skip(1);
            rests.find_map(|rest| {
                let version = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
                semver::Version::parse(version).is_ok().then(|| version.to_owned())
            })
        })
    }
}

impl Habit {
    fn explains(&self, finding: &Finding) -> bool {
        let is_shown = |text: &String| finding.evidence.iter().any(|it| it.text.contains(text));
        self.rules.contains(&finding.rule)
            && self.subject.as_ref().is_none_or(|subject| *subject == finding.subject)
            && self.shows.iter().all(is_shown)
    }

    fn note(&self, sdk: &str, is_exact: bool) -> String {
        let cause = if is_exact {
            format!("The SDK does this by itself: {sdk}.")
        } else {
            format!("Some releases of the SDK, {sdk}, do this by themselves.")
        };
        let fixed = self.fixed.as_ref().map(|fixed| format!("Version {fixed} fixes it."));
        [Some(cause), fixed, self.remedy.clone()]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Rule;
    use crate::revision::Revision;
    use crate::verdict::Violation;

    #[test]
    fn the_data_names_only_rules_and_packages_that_exist() {
        for known in PACKAGES.iter() {
            assert!(known.base.iter().all(|base| PACKAGES.iter().any(|p| p.package == *base)));
            for bound in known.habits.iter().flat_map(|it| it.since.iter().chain(&it.fixed)) {
                assert!(known.compare(bound, bound).is_some(), "{bound}");
            }
            for id in known.habits.iter().flat_map(|habit| &habit.rules) {
                assert!(Rule::ALL.iter().any(|rule| rule.id() == id), "{id}");
            }
        }
    }

    #[test]
    fn only_releases_that_have_the_habit_are_blamed() {
        let notes = |version: Option<&str>| {
            let python = PACKAGES.iter().find(|known| known.package == "pypi:mcp").unwrap();
            let mut finding =
                Violation::of_server("").finding(Rule::ReplyIdMismatch, Revision::NEWEST).unwrap();
            Sdk(vec![(python, version.map(str::to_owned))]).annotate(&mut finding);
            finding.notes.concat()
        };
        assert_eq!([Some("1.9.3"), Some("1.12.1")].map(notes), ["", ""]);
        assert_eq!(
            notes(Some("1.10.0")),
            "The SDK does this by itself: pypi:mcp 1.10.0. Version 1.12.1 fixes it."
        );
        assert_eq!([Some("1.9.4rc1"), Some("1.12.1.post1")].map(notes), ["", ""]);
        assert_ne!(notes(Some("1.12.1rc1")), "");
        assert!(notes(None).starts_with("Some releases"));
    }
}
