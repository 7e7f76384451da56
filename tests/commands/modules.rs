//! The top-level modules of each crate depend one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

type Graph = BTreeMap<String, BTreeSet<String>>;

/// The code of a file, or of all files below a folder, without comment lines.
fn code(path: &Path) -> String {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap_or_default();
    text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// For each module in `folder`, the others that it names by a path from `crate`.
fn graph(folder: &str) -> Graph {
    let path_start = Regex::new(r"\bcrate::(?:(\w+)|\{([^;]*)\};)").unwrap();
    let mut graph = Graph::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap() {
        let path = entry.unwrap().path();
        let (module, code) = (path.file_stem().unwrap().to_str().unwrap(), code(&path));
        let lists = path_start.captures_iter(&code).filter_map(|it| it.get(1).or(it.get(2)));
        let names = lists.flat_map(|list| list.as_str().split(','));
        let used = names.filter_map(|name| name.trim().split("::").next());
        let others = used.filter(|other| *other != module).map(str::to_owned);
        graph.entry(module.to_owned()).or_default().extend(others);
    }
    graph
}

/// The modules that lie on a circle or between two, each with those of them that it uses.
fn circles(mut graph: Graph) -> Graph {
    loop {
        let known: BTreeSet<_> = graph.keys().cloned().collect();
        let used: BTreeSet<_> = graph.values().flatten().cloned().collect();
        graph.retain(|module, uses| {
            uses.retain(|other| known.contains(other));
            !uses.is_empty() && used.contains(module)
        });
        if graph.len() == known.len() {
            return graph;
        }
    }
}

#[test]
fn no_module_depends_on_itself_through_others() {
    for folder in ["src", "suite/src"] {
        assert_eq!(circles(graph(folder)), Graph::new(), "in {folder}");
    }
}

#[test]
fn a_circle_would_be_found() {
    let mut graph = graph("suite/src");
    graph.get_mut("rules").unwrap().insert("judge".to_owned());
    assert!(circles(graph).contains_key("judge"));
}
