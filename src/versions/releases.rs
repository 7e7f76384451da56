//! Which versions to try: their order, and the lists and ranges that users write.

use anyhow::{Context, Result, bail, ensure};

use super::environment::Recipe;
use super::{Package, Registry, cargo, is_word, node, python};

/// PEP 440 and semver disagree, so each registry has its own order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Number {
    Pep440(pep440_rs::Version),
    Semver(semver::Version),
}

/// One item of `--versions`.
#[derive(Clone, Debug, PartialEq)]
pub enum Choice {
    Named(String),
    /// Both ends count, and either may be left open.
    Range(Option<String>, Option<String>),
    Latest(usize),
}

#[derive(Default)]
struct Releases {
    /// Oldest first, without pre-releases and yanked releases.
    all: Vec<(Number, String)>,
    /// The one that the registry calls the latest, which need not be the highest.
    latest: Option<(Number, String)>,
}

impl Package {
    pub fn number(&self, version: &str) -> Result<Number> {
        let number = match self.registry {
            Registry::Pypi => version.parse().ok().map(Number::Pep440),
            Registry::Npm | Registry::Cargo => version.parse().ok().map(Number::Semver),
        };
        number.with_context(|| format!("`{version}` is not a version of {self}; write it as 1.2.0"))
    }

    pub fn is_same(&self, one: &str, other: &str) -> bool {
        self.number(one).ok().zip(self.number(other).ok()).is_some_and(|(one, other)| one == other)
    }

    /// From the index that the project uses, if there is one.
    async fn releases(&self, recipe: Option<&Recipe>) -> Result<Releases> {
        let listed = match self.registry {
            Registry::Pypi => python::releases(&self.name, recipe).await.map(|all| (all, None)),
            Registry::Npm => node::releases(&self.name, recipe).await,
            Registry::Cargo => cargo::releases(&self.name).await.map(|all| (all, None)),
        };
        let (all, latest) =
            listed.with_context(|| format!("cannot list the releases of {self}"))?;
        let numbered = all.into_iter().filter_map(|text| Some((self.number(&text).ok()?, text)));
        let mut all: Vec<_> = numbered.filter(|(number, _)| number.is_final()).collect();
        all.sort();
        Ok(Releases { all, latest: latest.and_then(|text| Some((self.number(&text).ok()?, text))) })
    }
}

impl Number {
    fn is_final(&self) -> bool {
        match self {
            Self::Pep440(version) => !version.any_prerelease(),
            Self::Semver(version) => version.pre.is_empty(),
        }
    }
}

/// A version that is safe in a command and as the name of a file.
pub fn version(text: &str) -> Result<String> {
    ensure!(
        is_word(text, "._+-!") && text.len() <= 100,
        "write a version such as 1.2.0, a range such as 1.2.0..1.4.0, or latest:3"
    );
    Ok(text.to_owned())
}

pub fn choice(text: &str) -> Result<Choice> {
    let end = |text: &str| (!text.is_empty()).then(|| version(text)).transpose();
    let text = text.trim();
    Ok(match (text.strip_prefix("latest:"), text.split_once("..")) {
        (Some(count), _) => Choice::Latest(
            count
                .parse()
                .ok()
                .filter(|&count| count > 0)
                .context("write a count, as in latest:3")?,
        ),
        (_, Some((from, to))) => Choice::Range(end(from)?, end(to)?),
        _ if text == "latest" => Choice::Latest(1),
        _ => Choice::Named(version(text)?),
    })
}

/// The versions in the order chosen. The registry is asked only for what is not named.
pub async fn resolve(
    choices: &[Choice],
    sdk: Option<&Package>,
    recipe: Option<&Recipe>,
) -> Result<Vec<String>> {
    let is_named = |choice: &Choice| matches!(choice, Choice::Named(_));
    let releases = match sdk {
        Some(sdk) if !choices.iter().all(is_named) => sdk.releases(recipe).await?,
        _ => Releases::default(),
    };
    let each = choices.iter().map(|choice| expand(choice, sdk, &releases));
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}

fn expand(
    choice: &Choice,
    sdk: Option<&Package>,
    Releases { all, latest }: &Releases,
) -> Result<Vec<String>> {
    let (sdk, chosen) = match (choice, sdk) {
        (Choice::Named(version), _) => {
            sdk.map(|sdk| sdk.number(version)).transpose()?;
            return Ok(vec![version.clone()]);
        }
        (_, None) => bail!("a range or `latest` needs --sdk, whose registry lists the releases"),
        (Choice::Latest(count), Some(sdk)) => {
            let older = all.iter().filter(|it| latest.as_ref().is_none_or(|latest| *it < latest));
            let mut newest: Vec<_> = older.chain(latest).rev().take(*count).cloned().collect();
            newest.reverse();
            (sdk, newest)
        }
        (Choice::Range(from, to), Some(sdk)) => {
            let end = |end: &Option<String>| {
                end.as_ref().map(|text| anyhow::Ok((sdk.number(text)?, text.clone()))).transpose()
            };
            let (from, to) = (end(from)?, end(to)?);
            // An end is named, so it counts even if it is a pre-release.
            let ends = [&from, &to].into_iter().flatten().filter(|(number, _)| !number.is_final());
            let mut within: Vec<_> = all.iter().chain(ends).cloned().collect();
            within.retain(|(number, _)| {
                from.as_ref().is_none_or(|(from, _)| from <= number)
                    && to.as_ref().is_none_or(|(to, _)| number <= to)
            });
            within.sort();
            within.dedup();
            (sdk, within)
        }
    };
    ensure!(!chosen.is_empty(), "{sdk} has no release in that range; the older end goes first");
    Ok(chosen.into_iter().map(|(_, text)| text).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(text: &str) -> Result<String> {
        let sdk: Package = "pypi:mcp".parse()?;
        let all = ["1.9.4", "1.10.0", "1.10.1", "2.0.0"]
            .map(|text| (sdk.number(text).unwrap(), text.to_owned()));
        let releases = Releases { all: all.into(), latest: None };
        Ok(expand(&choice(text)?, Some(&sdk), &releases)?.join(" "))
    }

    #[test]
    fn ranges_follow_the_order_of_versions() {
        assert_eq!(chosen("1.9..1.10").unwrap(), "1.9.4 1.10.0");
        assert_eq!(chosen("1.10.1..").unwrap(), "1.10.1 2.0.0");
        assert_eq!(chosen("1.10.1..2.0.0rc1").unwrap(), "1.10.1 2.0.0rc1");
        assert_eq!(chosen("latest:2").unwrap(), "1.10.1 2.0.0");
        assert_eq!(chosen("latest:9").unwrap(), "1.9.4 1.10.0 1.10.1 2.0.0");
    }

    #[test]
    fn what_is_no_version_is_refused() {
        for text in ["", "2..1", "latest:0", ">=1", "--pre", "../x", "one", "1 2"] {
            assert!(chosen(text).is_err(), "{text}");
        }
    }
}
