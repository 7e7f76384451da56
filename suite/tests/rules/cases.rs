//! The cases of this folder. Each begins with `=== NAME RULES`, where RULES are all that its
//! transcript trips, joined by commas, or `-` for none.

use std::path::Path;

pub struct Case {
    pub name: String,
    pub rules: Vec<String>,
    /// The line of the file after which its transcript begins.
    pub line: usize,
    pub transcript: String,
}

pub fn of_file(path: &Path) -> Vec<Case> {
    let mut cases = Vec::<Case>::new();
    for (line, text) in (1..).zip(std::fs::read_to_string(path).unwrap().lines()) {
        if let Some(heading) = text.strip_prefix("=== ") {
            let (name, rules) = heading.split_once(' ').expect("a name, and then rules or `-`");
            let rules = rules.split(',').filter(|rule| *rule != "-").map(Into::into).collect();
            cases.push(Case { name: name.into(), rules, line, transcript: String::new() });
        } else if let Some(case) = cases.last_mut() {
            case.transcript.extend([text, "\n"]);
        }
    }
    cases
}

pub fn of_folder(folder: &Path) -> Vec<Case> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.extension().is_some_and(|end| end == "txt"));
    files.flat_map(|path| of_file(&path)).collect()
}
