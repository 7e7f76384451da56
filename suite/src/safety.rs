//! Which tools may be called, and how often.

use serde_json::Value;

use crate::json::JsonExt;
use crate::names::{word_among, word_in, words};
use crate::session::Tool;

/// Verbs that name a loss of data.
pub const DESTROYING_VERBS: &[&str] = &[
    "delete",
    "remove",
    "destroy",
    "drop",
    "erase",
    "purge",
    "wipe",
    "truncate",
    "overwrite",
    "rm",
    "unlink",
    "kill",
    "删除",
    "清空",
    "覆盖",
];
/// The other verbs that only ever name a change. A tool named with one is not trusted to be read-only.
const WRITING_VERBS: &[&str] = &[
    "write",
    "send",
    "save",
    "create",
    "insert",
    "update",
    "upsert",
    "modify",
    "rename",
    "del",
    "terminate",
    "revoke",
    "publish",
    "upload",
    "submit",
    "移除",
    "写入",
    "发送",
    "保存",
    "创建",
    "更新",
    "修改",
    "添加",
];
/// Words that name a change when they lead, as in `post_message`, but not in `get_post`.
const LEADING_WRITING_VERBS: &[&str] = &[
    "set", "put", "post", "patch", "edit", "move", "clear", "reset", "push", "commit", "merge",
    "deploy", "install", "cancel", "transfer", "pay", "append", "restart", "stop",
];
const READING_VERBS: &[&str] = &[
    "get", "list", "read", "search", "find", "lookup", "fetch", "show", "describe", "view",
    "count", "inspect", "status", "info", "stat", "diff",
];
const CHINESE_READING_VERBS: &[&str] = &["获取", "查询", "搜索", "读取", "列出", "查找", "查看"];

/// What the user allowed with `--call`.
#[derive(Clone, Debug, Default)]
pub struct CallPolicy {
    none: bool,
    globs: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Never,
    /// It only reads, but may reach a service that meters its calls.
    FewCalls,
    Freely,
}

impl CallPolicy {
    /// Each choice is `all`, `none` or a glob. `none` withdraws the default, the read-only tools.
    pub fn new(choices: &[String]) -> Self {
        let globs = choices.iter().filter(|choice| *choice != "none");
        Self {
            none: choices.iter().any(|choice| choice == "none"),
            globs: globs.map(|glob| if glob == "all" { "*" } else { glob }.to_owned()).collect(),
        }
    }

    /// Whether the user chose this tool, as opposed to leaving it to the default.
    pub fn names(&self, name: &str) -> bool {
        self.globs.iter().any(|glob| glob_matches(glob, name))
    }

    pub fn permission(&self, tool: &Tool) -> Permission {
        if self.names(&tool.name) {
            Permission::Freely
        } else if self.none || tool.writes {
            Permission::Never
        } else if tool.definition.field("annotations").field("openWorldHint") == false {
            Permission::Freely
        } else {
            Permission::FewCalls
        }
    }
}

/// Whether a tool is marked read-only, and its name does not say otherwise.
pub fn is_read_only(name: &str, definition: &Value) -> bool {
    definition.field("annotations").field("readOnlyHint") == true && !looks_like_writer(name)
}

pub fn looks_like_writer(name: &str) -> bool {
    let words = words(name);
    [DESTROYING_VERBS, WRITING_VERBS].iter().any(|verbs| word_among(&words, name, verbs).is_some())
        || words.first().is_some_and(|word| LEADING_WRITING_VERBS.contains(&word.as_str()))
}

/// Whether the name says that the tool takes something away, or puts something else in its place.
pub fn looks_like_remover(name: &str) -> bool {
    const ALSO: &[&str] = &["clear", "reset", "close", "replace", "移除"];
    word_in(name, DESTROYING_VERBS).or_else(|| word_in(name, ALSO)).is_some()
}

/// Whether the name alone suggests that the tool only reads. It is offered to the user as a guess.
pub fn looks_like_reader(name: &str) -> bool {
    let words = words(name);
    let joins_two_actions = words.iter().any(|word| ["and", "or", "then"].contains(&word.as_str()));
    // The verb leads, or follows a product's name, as in `git_show`.
    let verb = words.iter().take(2).position(|word| READING_VERBS.contains(&word.as_str()));
    let reads = match verb {
        Some(0) => true,
        Some(_) => !["add", "mark", "change", "run", "make", "new"].contains(&words[0].as_str()),
        None => CHINESE_READING_VERBS.iter().any(|verb| name.starts_with(verb)),
    };
    reads && !joins_two_actions && !looks_like_writer(name)
}

/// The value of `--call` that names this tool and no other.
pub fn glob_for(name: &str) -> String {
    let is_keyword = name == "all" || name == "none";
    let mut glob = String::new();
    for (position, letter) in name.chars().enumerate() {
        if matches!(letter, '*' | '?' | '\\') || (position == 0 && (is_keyword || letter == '-')) {
            glob.push('\\');
        }
        glob.push(letter);
    }
    glob
}

/// `*` is any text, `?` any one character, and `\` makes the next one plain.
fn glob_matches(glob: &str, name: &str) -> bool {
    let (mut glob, mut letters) = (glob.chars(), name.chars());
    let is_matched = match glob.next() {
        None => return name.is_empty(),
        Some('*') => {
            let mut starts = name.char_indices().map(|(start, _)| start).chain([name.len()]).rev();
            return starts.any(|start| glob_matches(glob.as_str(), &name[start..]));
        }
        Some('?') => letters.next().is_some(),
        Some('\\') => letters.next() == glob.next().or(Some('\\')),
        wanted => letters.next() == wanted,
    };
    is_matched && glob_matches(glob.as_str(), letters.as_str())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::revision::Revision;

    fn permission(choices: &[&str], name: &str, annotations: Value) -> Permission {
        let choices: Vec<String> = choices.iter().map(|&choice| choice.into()).collect();
        let definition = json!({ "annotations": annotations });
        CallPolicy::new(&choices).permission(&Tool::new(
            name,
            definition.into(),
            Revision::NEWEST,
            &Default::default(),
        ))
    }

    #[test]
    fn by_default_only_tools_marked_read_only_are_called() {
        let closed = json!({"readOnlyHint": true, "openWorldHint": false});
        assert_eq!(permission(&[], "get_post", closed.clone()), Permission::Freely);
        assert_eq!(permission(&[], "search", json!({"readOnlyHint": true})), Permission::FewCalls);
        assert_eq!(permission(&[], "search", json!({"readOnlyHint": "true"})), Permission::Never);
        assert_eq!(permission(&[], "get_user", Value::Null), Permission::Never);
        assert_eq!(permission(&["none"], "get_user", closed.clone()), Permission::Never);
        for name in ["delete_user", "userDelete", "mail.SEND", "post_message", "删除笔记"] {
            assert_eq!(permission(&[], name, closed.clone()), Permission::Never, "{name}");
        }
    }

    #[test]
    fn a_glob_adds_tools() {
        assert_eq!(permission(&["get_*"], "get_user", Value::Null), Permission::Freely);
        assert_eq!(permission(&["get_*"], "forget_user", Value::Null), Permission::Never);
        assert_eq!(permission(&["all"], "delete_user", Value::Null), Permission::Freely);
    }

    #[test]
    fn the_glob_for_a_name_matches_no_other() {
        for name in ["*", "all", "none", "a?c", "-x", "a\\b"] {
            let glob = glob_for(name);
            assert_eq!(permission(&[&glob], name, Value::Null), Permission::Freely, "{name}");
            assert_eq!(permission(&[&glob], "abc", Value::Null), Permission::Never, "{name}");
        }
    }

    #[test]
    fn readers_are_guessed_with_care() {
        for name in ["get_user", "search_in_dir", "git_show", "listNotes", "查询用户"] {
            assert!(looks_like_reader(name), "{name}");
        }
        for name in ["save_note", "get_or_make_user", "find_and_replace", "mark_read", "run"] {
            assert!(!looks_like_reader(name), "{name}");
        }
    }
}
