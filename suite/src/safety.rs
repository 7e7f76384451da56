//! What a tool's marks and name say about its effects. Words may speak against a call, but they
//! never allow one.

use serde_json::Value;

use crate::json::JsonExt;
use crate::names::{word_among, word_in, words};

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
const ACTION_VERBS: &[&str] =
    &["add", "mark", "change", "run", "exec", "execute", "make", "new", "apply"];
const READING_VERBS: &[&str] = &[
    "get", "list", "read", "search", "find", "lookup", "fetch", "show", "describe", "view",
    "count", "inspect", "status", "info", "stat", "diff",
];
const CHINESE_READING_VERBS: &[&str] = &["获取", "查询", "搜索", "读取", "列出", "查找", "查看"];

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

/// Whether the name says that the tool does something, though not what it changes.
pub fn looks_like_action(name: &str) -> bool {
    words(name).len() > 1 && word_in(name, ACTION_VERBS).is_some()
}

/// Whether the name alone suggests that the tool only reads. It is offered to the user as a guess.
pub fn looks_like_reader(name: &str) -> bool {
    let words = words(name);
    let joins_two_actions = words.iter().any(|word| ["and", "or", "then"].contains(&word.as_str()));
    // The verb leads, or follows a product's name, as in `git_show`.
    let verb = words.iter().take(2).position(|word| READING_VERBS.contains(&word.as_str()));
    let reads = match verb {
        Some(0) => true,
        Some(_) => !ACTION_VERBS.contains(&words[0].as_str()),
        None => CHINESE_READING_VERBS.iter().any(|verb| name.starts_with(verb)),
    };
    reads && !joins_two_actions && !looks_like_writer(name)
}

#[cfg(test)]
mod tests {
    use super::*;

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
