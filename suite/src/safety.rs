//! What a tool's marks, name and description say about its effects. Words may speak against a
//! call, but they never allow one.

use serde_json::Value;

use crate::json::JsonExt;
use crate::names::{nouns, word_among, word_in, words};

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
/// The starts of words that speak of a loss in any form or compound, as in `deleteall`.
const LOSS_STARTS: &str = "delet remov destroy destruct eras purg wipe wiping truncat overwrit \
    unlink discard prun irreversib permanently lösch loesch entfern supprim effac elimin borra \
    cancell apag exclui verwijder удал";
const LOSS_IN_UNSPACED_SCRIPTS: &[&str] = &["删除", "清空", "清除", "覆盖", "移除", "削除", "삭제"];

// The words of the next four lists name a change in `close_issue`, but not in `get_close`.
const REMOVING: &str = "abort archive ban cancel clean cleanup clear close deactivate dedupe del \
    dequeue deregister disable dismiss drop empty evict expire expunge flush forget gc keep kill nuke pop \
    reboot reset restart retain revoke rm shred shutdown stop sweep terminate tidy trash trim \
    uninstall unregister unset void";
const OVERWRITING: &str = "apply assign change checkout complete deploy edit exec execute finish \
    mark merge migrate modify move overwrite patch put rebase rename replace restore revert \
    rollback rotate run set sync toggle undo update upsert 更新 修改";
/// These replace something in a name such as `write_file`, but in prose they mostly add to it.
const WRITING_OVER: &str = "write 写入";
const ADDING: &str = "add append approve commit enqueue import install make new pay post push \
    register store transfer";

/// A tool with one of these in its name makes something, and may tell its id.
const MAKING: &str = "create add new insert make register save";
/// What follows one of these is not what the tool acts on.
const LINKS: &str = "to in into for from with on by of";
/// With one of these, a value may be a bound or an exception, and so select what it does not match.
const RANGES: &str = "above after before below beyond but earlier except exclude excluding keep \
    keeping later newer older other others preserve retain since than through till unless until \
    up upto";
/// With one of these, a number is a threshold, which the user's data meets however large it is.
const LIMITS: &str = "age cutoff day hour limit max maximum min minimum retention threshold";
const EVERYTHING: &str = "all any every everything";
const READING: &str = "get list read search find lookup fetch show describe view count inspect \
    status info stat diff";
const CHINESE_READING_VERBS: &[&str] = &["获取", "查询", "搜索", "读取", "列出", "查找", "查看"];

/// How a tool may destroy what exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Removes,
    /// It puts its arguments in the place of something, so a name among them may be the new one.
    Overwrites,
}

/// The promises in a tool's annotations.
#[derive(Clone, Copy, Debug)]
pub struct Claims {
    pub is_read_only: bool,
    /// These two mean nothing of a tool that is read-only.
    pub is_additive: bool,
    pub is_idempotent: bool,
    pub is_closed_world: bool,
}

impl Claims {
    pub fn of(definition: &Value) -> Self {
        let marks = definition.field("annotations");
        let is_read_only = marks.field("readOnlyHint") == true;
        Self {
            is_read_only,
            is_additive: !is_read_only && marks.field("destructiveHint") == false,
            is_idempotent: !is_read_only && marks.field("idempotentHint") == true,
            is_closed_world: marks.field("openWorldHint") == false,
        }
    }

    /// Whether a change to a file could break one.
    pub fn limit_changes(self) -> bool {
        self.is_read_only || self.is_additive || self.is_idempotent
    }
}

/// What is said of a tool, for choosing the values that it may get if it is not read-only.
#[derive(Clone, Debug, Default)]
pub struct Effects {
    pub loss: Option<Loss>,
    pub seems_to_read: bool,
    /// It may act on a range, or on all but what it is given.
    pub is_sweeping: bool,
    /// Its name says that it makes its `object`.
    pub makes: bool,
    /// What it acts on: `note` for `add_note_to_board`.
    pub object: Option<String>,
}

impl Effects {
    pub fn of(name: &str, definition: &Value) -> Self {
        let (own, description) = (words(name), definition.text("description").unwrap_or_default());
        let has = |list| own.iter().any(|word| is_among(word, list));
        Self {
            loss: loss(name, definition),
            seems_to_read: looks_like_reader(name),
            is_sweeping: has(EVERYTHING) || has(RANGES) || speaks_of_range(description),
            makes: has(MAKING) && !has("or"),
            // The path of `set_log_file` or `sync_folder` is not that of what is replaced.
            object: object_of(name).filter(|it| it != "path" || !has("set change sync restore")),
        }
    }

    pub fn may_destroy(&self) -> bool {
        self.loss.is_some()
    }
}

fn loss(name: &str, definition: &Value) -> Option<Loss> {
    let mark = definition.field("annotations").field("destructiveHint");
    let description = definition.text("description").unwrap_or_default();
    let schema = definition.field("inputSchema");
    let required = schema.list("required").iter().filter_map(Value::as_str);
    let titles = [definition, definition.field("annotations")].map(|it| it.text("title"));
    let mut texts = required
        .filter_map(|key| schema.field("properties").field(key).text("description"))
        .chain(titles.into_iter().flatten())
        .chain([description]);
    // The verb of a description is among its first words, as in "This tool clears…".
    let opening = words(description);
    let acts = |verbs, reach| {
        let mut opening = opening.iter().take(reach);
        names_action(name, verbs)
            || !looks_like_reader(name) && opening.any(|word| is_among(word, verbs))
    };
    let removes = word_in(name, DESTROYING_VERBS).is_some()
        || !looks_like_reader(name) && speaks_of_loss(name)
        || mark != false && acts(REMOVING, 1);
    if removes && word_in(name, &["overwrite", "reset"]).is_none() {
        return Some(Loss::Removes);
    }
    let overwrites = mark != false
        && (acts(REMOVING, 8)
            || acts(OVERWRITING, 4)
            || names_action(name, WRITING_OVER)
            || texts.any(speaks_of_loss));
    (removes || overwrites || mark == true).then_some(Loss::Overwrites)
}

/// Whether a tool is marked read-only, and nothing else that it says speaks against that.
pub fn is_read_only(name: &str, definition: &Value) -> bool {
    let marks = definition.field("annotations");
    let description = definition.text("description").unwrap_or_default();
    let mut opening = description.split_whitespace().map(str::to_lowercase);
    let (first, second) = (opening.next().unwrap_or_default(), opening.next().unwrap_or_default());
    // "Clears the queue" names an action, but "Close prices" does not.
    let removes = is_among(&first, REMOVING)
        && (is_among(&second, "a an the") || is_among(&second, EVERYTHING));
    marks.field("readOnlyHint") == true
        && marks.field("destructiveHint") != true
        && !looks_like_writer(name)
        && !speaks_of_loss(&first)
        && !removes
}

pub fn looks_like_writer(name: &str) -> bool {
    let words = words(name);
    [DESTROYING_VERBS, WRITING_VERBS].iter().any(|verbs| word_among(&words, name, verbs).is_some())
        || !leads_with_reading(name, &words) && speaks_of_loss(name)
        || [REMOVING, OVERWRITING].iter().any(|verbs| names_action(name, verbs))
        // By itself, `add` is arithmetic.
        || words != ["add"] && names_action(name, ADDING)
}

/// Whether the name alone suggests that the tool only reads. It is offered to the user as a guess.
pub fn looks_like_reader(name: &str) -> bool {
    leads_with_reading(name, &words(name)) && !looks_like_writer(name)
}

/// The verb leads, or follows a product's name, as in `git_show`. No second action follows.
fn leads_with_reading(name: &str, words: &[String]) -> bool {
    let reads = words.iter().take(2).any(|word| is_among(word, READING))
        || CHINESE_READING_VERBS.iter().any(|verb| name.starts_with(verb));
    reads && !words.iter().any(|word| is_among(word, "and or then"))
}

/// Whether the name has one of `verbs` where it is not what a reader reads.
fn names_action(name: &str, verbs: &str) -> bool {
    let words = words(name);
    let reads = leads_with_reading(name, &words);
    let mut acting = words.iter().take_while(|word| !(reads && is_among(word, READING)));
    acting.any(|word| is_among(word, verbs))
        || !name.is_ascii() && verbs.split(' ').any(|verb| !verb.is_ascii() && name.contains(verb))
}

pub fn speaks_of_loss(text: &str) -> bool {
    let is_loss = |word: &String| LOSS_STARTS.split(' ').any(|start| word.starts_with(start));
    words(text).iter().any(is_loss) || LOSS_IN_UNSPACED_SCRIPTS.iter().any(|it| text.contains(it))
}

/// Whether prose, such as a question of the server, speaks of changing or spending something.
pub fn speaks_of_change(text: &str) -> bool {
    const STARTS: &str =
        "replac execut install deploy transfer purchas payment charg reset permanent trash";
    let words = words(text);
    let begins = |word: &String| STARTS.split(' ').any(|start| word.starts_with(start));
    speaks_of_loss(text)
        || [DESTROYING_VERBS, WRITING_VERBS].iter().any(|it| word_among(&words, text, it).is_some())
        || words.iter().any(begins)
        || words.first().is_some_and(|word| looks_like_writer(word))
}

pub fn speaks_of_range(text: &str) -> bool {
    words(text).iter().any(|word| is_among(word, RANGES))
}

pub fn names_limit(name: &str) -> bool {
    words(name).iter().any(|word| is_among(word, LIMITS))
}

/// Whether a member of an enum sounds as if it asked for a loss, or for everything.
pub fn is_drastic(member: &str) -> bool {
    speaks_of_loss(member)
        || words(member).iter().any(|word| is_among(word, REMOVING) || is_among(word, EVERYTHING))
}

/// What a tool of this name acts on.
pub fn object_of(name: &str) -> Option<String> {
    let mut own = nouns(name);
    own.truncate(own.iter().position(|word| is_among(word, LINKS)).unwrap_or(usize::MAX));
    let is_verb = |word: &str| {
        DESTROYING_VERBS.contains(&word)
            || [REMOVING, OVERWRITING, WRITING_OVER, MAKING, READING]
                .iter()
                .any(|verbs| is_among(word, verbs))
    };
    // The verb is the first that can be one: `create_list` makes a list.
    own.iter().position(|word| is_verb(word)).map(|verb| own.remove(verb));
    own.pop()
}

/// `list` has a space between its words. A verb may end in `s`.
fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|known| matches!(word.strip_prefix(known), Some("" | "s" | "es")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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

    #[test]
    fn a_read_only_mark_counts_only_if_nothing_speaks_against_it() {
        let marked = json!({"annotations": {"readOnlyHint": true}});
        for name in
            "add_row run_script queue_flush removeall erases_mail restart store_fact".split(' ')
        {
            assert!(!is_read_only(name, &marked), "{name}");
        }
        for name in "add get_close list_deleted git_show_commit weather get_run".split(' ') {
            assert!(is_read_only(name, &marked), "{name}");
        }
        let both = json!({"annotations": {"readOnlyHint": true, "destructiveHint": true}});
        assert!(!is_read_only("inbox", &both));
        for (text, reads) in
            [("Removes spam.", false), ("Clears the bin.", false), ("Close prices.", true)]
        {
            let told = json!({"annotations": {"readOnlyHint": true}, "description": text});
            assert_eq!(is_read_only("inbox", &told), reads, "{text}");
        }
    }

    #[test]
    fn a_loss_is_told_by_the_mark_the_name_or_the_description() {
        let marked = |hint: bool| json!({"annotations": {"destructiveHint": hint}});
        let told = |text: &str| json!({"description": text});
        for (name, definition, expected) in [
            ("tick", marked(true), Some(Loss::Overwrites)),
            ("tick", told("Löscht alte Einträge."), Some(Loss::Overwrites)),
            ("tick", told("Clears the queue."), Some(Loss::Removes)),
            ("drop_table", marked(false), Some(Loss::Removes)),
            ("set_theme", Value::Null, Some(Loss::Overwrites)),
            ("write_config", Value::Null, Some(Loss::Overwrites)),
            ("trace", told("Write a line to the log."), None),
            ("enable_archive", marked(false), None),
            ("tick", told("Use this to empty the queue."), Some(Loss::Overwrites)),
            ("list_jobs", told("Gives a clear answer."), None),
        ] {
            assert_eq!(Effects::of(name, &definition).loss, expected, "{name} {definition}");
        }
    }
}
