//! Poetry's dependencies, in the notation of PEP 508.

use std::path::Path;

use anyhow::{Result, bail};
use toml::Value;

use super::requirements::{Origin, strings};

/// One way to get a package. A dependency may have several, each for its own platform.
pub struct Dependency {
    pub line: String,
    pub origin: Option<Origin>,
    pub is_optional: bool,
}

pub fn dependency(name: &str, entry: &Value, home: &Path) -> Result<Dependency> {
    let field = |key: &str| entry.get(key).and_then(Value::as_str);
    if let Some(source) = field("source").filter(|it| !it.eq_ignore_ascii_case("pypi")) {
        bail!("`{name}` comes from Poetry's source `{source}`, which only Poetry can use");
    }
    let origin = match (field("path").or(field("file")), field("git"), field("url")) {
        (Some(path), ..) => Some(Origin::Path(home.join(path))),
        (_, Some(git), _) => {
            // `git@host:path` is short for an SSH address.
            let git = match git.contains("://") {
                true => git.to_owned(),
                false => format!("ssh://{}", git.replacen(':', "/", 1)),
            };
            let commit = ["rev", "tag", "branch"].into_iter().find_map(field);
            let commit = commit.map(|commit| format!("@{commit}")).unwrap_or_default();
            let address = format!("git+{}{commit}", git.trim_start_matches("git+"));
            Some(Origin::url(address, field("subdirectory")))
        }
        (.., url) => url.map(|url| Origin::url(url.to_owned(), field("subdirectory"))),
    };

    let mut line = name.to_owned();
    let extras = Vec::from_iter(strings(entry.get("extras")));
    if !extras.is_empty() {
        line += &format!("[{}]", extras.join(","));
    }
    // PEP 440 has no alternatives, so with those any release is taken.
    if let [only] = &ranges(entry.as_str().or(field("version")).unwrap_or("*"))[..] {
        let bounds = only.iter().map(|(sign, version)| format!("{sign}{version}"));
        line += &Vec::from_iter(bounds).join(",");
    }
    let platform = field("platform").map(|platform| format!("sys_platform == '{platform}'"));
    let markers =
        [field("markers").map(str::to_owned), field("python").map(python_marker), platform];
    let markers = markers.into_iter().flatten().filter(|marker| !marker.is_empty());
    let markers = Vec::from_iter(markers.map(|marker| format!("({marker})")));
    if !markers.is_empty() {
        line += &format!(" ; {}", markers.join(" and "));
    }
    let is_optional = entry.get("optional").and_then(Value::as_bool) == Some(true);
    Ok(Dependency { line, origin, is_optional })
}

fn python_marker(constraint: &str) -> String {
    let comparison = |(sign, version): &(&str, String)| {
        let full = if version.split('.').count() > 2 { "_full" } else { "" };
        format!("python{full}_version {sign} '{version}'")
    };
    let each = ranges(constraint);
    let each = each.iter().map(|range| Vec::from_iter(range.iter().map(comparison)).join(" and "));
    Vec::from_iter(each).join(" or ")
}

/// The alternatives of a constraint, each as bounds that all hold.
fn ranges(constraint: &str) -> Vec<Vec<(&'static str, String)>> {
    let alternatives = constraint.split('|').filter(|part| !part.trim().is_empty());
    alternatives.map(range).collect()
}

fn range(mut rest: &str) -> Vec<(&'static str, String)> {
    const SIGNS: [&str; 10] = [">=", "<=", "==", "!=", "~=", ">", "<", "^", "~", "="];
    let mut bounds = Vec::new();
    loop {
        rest = rest.trim_start_matches([' ', ',']);
        let sign = SIGNS.into_iter().find(|sign| rest.starts_with(sign));
        rest = rest[sign.map_or(0, str::len)..].trim_start();
        let version;
        (version, rest) = rest.split_once([' ', ',']).unwrap_or((rest, ""));
        match (sign, version) {
            (_, "") => return bounds,
            (_, "*") => {}
            (Some(sign @ ("^" | "~")), _) => {
                bounds.push((">=", version.to_owned()));
                bounds.extend(next_incompatible(version, sign).map(|next| ("<", next)));
            }
            (None | Some("="), _) => bounds.push(("==", version.to_owned())),
            (Some(sign), _) => bounds.push((sign, version.to_owned())),
        }
    }
}

/// `^` keeps the first number that is not zero, and `~` the second number.
fn next_incompatible(version: &str, sign: &str) -> Option<String> {
    let mut numbers = version.parse::<pep440_rs::Version>().ok()?.release().to_vec();
    let kept = if sign == "~" { Some(1) } else { numbers.iter().position(|number| *number > 0) };
    numbers.truncate(kept.map_or(usize::MAX, |kept| kept + 1));
    *numbers.last_mut()? += 1;
    Some(pep440_rs::Version::new(numbers).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(entry: &str) -> Result<Dependency> {
        let table: toml::Table = format!("a = {entry}").parse()?;
        dependency("a", &table["a"], Path::new("home"))
    }

    #[test]
    fn ranges_extras_and_markers_carry_over() {
        for (entry, line) in [
            ("'*'", "a"),
            ("'1.2.*'", "a==1.2.*"),
            ("'^0.2.3'", "a>=0.2.3,<0.3"),
            ("'~1.2.3'", "a>=1.2.3,<1.3"),
            ("'>= 1.2, < 1.5'", "a>=1.2,<1.5"),
            ("'^1 || ^3'", "a"),
            ("{ version = '^1.2', extras = ['x', 'y'] }", "a[x,y]>=1.2,<2"),
            (
                "{ python = '<3.9 || 3.12', platform = 'win32' }",
                "a ; (python_version < '3.9' or python_version == '3.12') and (sys_platform == 'win32')",
            ),
        ] {
            assert_eq!(read(entry).unwrap().line, line);
        }
    }

    #[test]
    fn a_package_from_elsewhere_is_not_taken_from_the_public_index() {
        let origin = |entry| read(entry).unwrap().origin.unwrap();
        assert_eq!(origin("{ path = 'lib' }"), Origin::Path(Path::new("home").join("lib")));
        let address = "git+ssh://git@host.invalid/a.git@v1".to_owned();
        assert_eq!(origin("{ git = 'git@host.invalid:a.git', tag = 'v1' }"), Origin::Url(address));
        assert!(read("{ source = 'ours' }").is_err());
    }
}
