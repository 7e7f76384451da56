//! What the user allows: which tools are called, how often and with what, and which forms are
//! accepted.

mod cautious;
mod consent;
mod created;
mod gate;
pub(crate) mod invented;
mod place;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;
use wildcard::Wildcard;

pub use self::consent::may_accept;
pub use self::created::Created;
use self::created::Makers;
pub use self::gate::CallGate;
pub(crate) use self::place::Place;
use crate::safety::{Effects, Loss};
use crate::session::Tool;

const GLOB_SYMBOLS: [char; 3] = ['*', '?', '\\'];

/// The values of `--call`, and what else the gate has to know of a run.
#[derive(Clone, Debug, Default)]
pub struct CallPolicy {
    none: bool,
    all: bool,
    globs: Vec<Wildcard<'static, char>>,
    examples: Rc<BTreeMap<String, Vec<Value>>>,
    scratch: String,
    makers: Makers,
    is_sealed: bool,
    /// After sealed launches: the only tools to call, and whether each was seen to remove something.
    only: Option<Rc<BTreeMap<String, bool>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Never,
    /// It only reads, but may reach a service that meters its calls.
    Capped,
    Freely,
}

impl CallPolicy {
    /// Each choice is `all`, `none` or a glob. `none` withdraws the default, the read-only tools.
    pub fn new(choices: &[String]) -> Self {
        let mut policy = Self::default();
        for choice in choices {
            match choice.as_str() {
                "none" => policy.none = true,
                "all" | "*" => policy.all = true,
                glob => policy.globs.push(compile(glob)),
            }
        }
        policy
    }

    /// With the user's examples by tool, and the folder that our paths point into.
    pub fn with_values(self, examples: &BTreeMap<String, Vec<Value>>, scratch: &str) -> Self {
        Self { examples: Rc::new(examples.clone()), scratch: scratch.to_owned(), ..self }
    }

    /// For launches in a sandbox, where every tool is called unless the user wants none.
    pub fn sealed(self) -> Self {
        Self { is_sealed: true, all: self.all || !self.none, ..self }
    }

    /// For live launches that follow sealed ones.
    pub fn only(self, tools: &BTreeMap<String, bool>) -> Self {
        Self { only: Some(Rc::new(tools.clone())), ..self }
    }

    /// What a launch begins with.
    pub fn nothing_created(&self) -> Created {
        Created::new(&self.makers)
    }

    /// Whether the user chose this tool, as opposed to leaving it to the default.
    pub fn names(&self, name: &str) -> bool {
        self.all || self.globs.iter().any(|glob| glob.is_match(&Vec::from_iter(name.chars())))
    }

    fn names_everything(&self) -> bool {
        self.all
    }

    /// Whether a call could cost the user something that they would miss. That decides who is
    /// called, with which values and how often. The order of calls goes by [`Tool::changes_state`].
    pub fn may_harm_user(&self, tool: &Tool) -> bool {
        !self.is_sealed && (tool.changes_state || self.was_seen_to_remove(tool))
    }

    /// Whether a word of ours could be taken for the name of a real host.
    pub fn may_reach_hosts(&self, tool: &Tool) -> bool {
        !self.is_sealed && !tool.claims.is_closed_world
    }

    fn was_seen_to_remove(&self, tool: &Tool) -> bool {
        self.only.as_ref().is_some_and(|only| only.get(&tool.name) == Some(&true))
    }

    /// What is said of the tool, with what a sandbox has seen of it.
    pub fn effects<'t>(&self, tool: &'t Tool) -> Cow<'t, Effects> {
        let mut effects = Cow::Borrowed(tool.effects());
        if self.was_seen_to_remove(tool) {
            let seen = effects.to_mut();
            (seen.loss, seen.seems_to_read) = (seen.loss.or(Some(Loss::Removes)), false);
        }
        effects
    }

    /// Whether a call could destroy something of the user's.
    pub fn may_destroy(&self, tool: &Tool) -> bool {
        self.may_harm_user(tool) && self.effects(tool).may_destroy()
    }

    /// Whether the tool may get these arguments, in a launch that has `created` these things.
    pub fn admits_arguments(&self, tool: &Tool, arguments: &Value, created: &Created) -> bool {
        !self.may_harm_user(tool)
            || self.examples.get(&tool.name).is_some_and(|given| given.contains(arguments))
            || cautious::is_cautious(tool, &self.effects(tool), arguments, &self.scratch, created)
    }

    pub fn permission(&self, tool: &Tool) -> Permission {
        if self.only.as_ref().is_some_and(|only| !only.contains_key(&tool.name)) {
            Permission::Never
        } else if self.names(&tool.name) {
            Permission::Freely
        } else if self.none || self.may_harm_user(tool) {
            Permission::Never
        } else if tool.claims.is_closed_world {
            Permission::Freely
        } else {
            Permission::Capped
        }
    }
}

/// `*` is any text, `?` any one character, and `\` makes the next one plain.
fn compile(glob: &str) -> Wildcard<'static, char> {
    // The library takes an escape only before one of its symbols.
    let (mut letters, mut pattern) = (glob.chars(), Vec::new());
    while let Some(mut letter) = letters.next() {
        if letter == '\\' {
            letter = letters.next().unwrap_or('\\');
            pattern.extend(GLOB_SYMBOLS.contains(&letter).then_some('\\'));
        }
        pattern.push(letter);
    }
    Wildcard::from_owned(pattern).expect("each escape precedes a symbol")
}

/// The value of `--call` that names this tool and no other.
pub fn glob_for(name: &str) -> String {
    let is_keyword = name == "all" || name == "none";
    let mut glob = String::new();
    for (position, letter) in name.chars().enumerate() {
        if GLOB_SYMBOLS.contains(&letter) || (position == 0 && (is_keyword || letter == '-')) {
            glob.push('\\');
        }
        glob.push(letter);
    }
    glob
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::revision::Revision;

    fn permission(choices: &[&str], name: &str, annotations: Value) -> Permission {
        let choices: Vec<String> = choices.iter().map(|&choice| choice.into()).collect();
        let definition = json!({ "annotations": annotations });
        let tool = Tool::new(name, definition.into(), Revision::NEWEST, &Default::default());
        CallPolicy::new(&choices).permission(&tool)
    }

    #[test]
    fn by_default_only_tools_marked_read_only_are_called() {
        let closed = json!({"readOnlyHint": true, "openWorldHint": false});
        assert_eq!(permission(&[], "get_post", closed.clone()), Permission::Freely);
        assert_eq!(permission(&[], "search", json!({"readOnlyHint": true})), Permission::Capped);
        assert_eq!(permission(&[], "search", json!({"readOnlyHint": "true"})), Permission::Never);
        assert_eq!(permission(&[], "get_user", Value::Null), Permission::Never);
        assert_eq!(permission(&["none"], "get_user", closed.clone()), Permission::Never);
        for name in ["delete_user", "userDelete", "mail.SEND", "post_message", "删除笔记"] {
            assert_eq!(permission(&[], name, closed.clone()), Permission::Never, "{name}");
        }
    }

    #[test]
    fn a_glob_adds_tools() {
        for (glob, name) in
            [("get_*", "get_a/b"), ("all", "delete"), ("查?", "查询"), ("[a\\", "[a\\")]
        {
            assert_eq!(permission(&[glob], name, Value::Null), Permission::Freely, "{glob}");
        }
        assert_eq!(permission(&["get_*"], "forget_user", Value::Null), Permission::Never);
    }

    #[test]
    fn the_glob_for_a_name_matches_no_other() {
        for name in ["*", "all", "none", "a?c", "-x", "a\\b"] {
            let glob = glob_for(name);
            assert_eq!(permission(&[&glob], name, Value::Null), Permission::Freely, "{name}");
            assert_eq!(permission(&[&glob], "abc", Value::Null), Permission::Never, "{name}");
        }
    }
}
