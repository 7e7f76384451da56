//! Advice on the list of tools, and on each one's name, description and annotations.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{limits, schemas, tokens};
use crate::json::JsonExt;
use crate::ledger::Rule;
use crate::names::{word_in, words};
use crate::rules::inspection::{BadValue, Inspection};
use crate::safety::{DESTROYING_VERBS, looks_like_reader};
use crate::session::Listing;
use crate::verdict::{Context, Violation};

/// With one of these in its name, a tool only looks at what would happen.
const REHEARSING: [&str; 8] =
    ["preview", "dry", "plan", "check", "can", "validate", "simulate", "预览"];
/// Words that say nothing about a tool.
const FILLER: &str = "a an the this tool function todo tbd fixme description desc no none n test \
    does do stuff something thing things it 工具 描述 测试 无 暂无 暂无描述 一个工具";

pub fn judge(listing: &Listing, cx: &mut Context) {
    for item in listing.items().filter(|item| item.key().is_some()) {
        let (inspection, tool) = (Inspection::item(item), item.value);
        let server = cx.session.server_info().text("name").unwrap_or_default();
        inspection.judge(Rule::ToolNameNotPortable, unportable_name(tool.field("name")), cx);
        inspection.judge(Rule::ToolNameTooLongForHosts, long_name(tool.field("name"), server), cx);
        inspection.judge(Rule::ToolDescriptionPoor, poor_description(tool), cx);
        inspection.judge(
            Rule::DescriptionTooLongForHosts,
            long_description(tool.field("description")),
            cx,
        );
        if tool.member("annotations").is_some() {
            inspection.judge(Rule::DestructiveToolMarkedSafe, marked_safe(tool), cx);
        }
        schemas::judge(inspection, tool, cx);
    }
    schemas::judge_together(listing, cx);
    size(listing, cx);
}

fn size(listing: &Listing, cx: &mut Context) {
    let sent_to_model = |tool: &Value| {
        ["name", "description", "inputSchema"].map(|key| tokens(&tool.field(key).to_string()))
    };
    let sizes = listing.items().filter_map(|item| Some((item.key()?, item.value)));
    let sizes: BTreeMap<&str, usize> =
        sizes.map(|(name, tool)| (name, sent_to_model(tool).iter().sum())).collect();
    let (count, total) = (sizes.len(), sizes.values().sum::<usize>());
    let few = cx.check(Rule::TooManyTools, count <= limits::TOOLS, || {
        Violation::of_server(format!("the server has {count} tools"))
    });
    if let Some((name, size)) = sizes.iter().max_by_key(|(_, size)| **size)
        && few
    {
        cx.check(Rule::ToolListTooLarge, total <= limits::TOOL_LIST_TOKENS, || {
            Violation::of_server(format!("the tool definitions take about {total} tokens"))
                .note(format!("The largest of the {count} is `{name}`, with about {size}."))
        });
    }
}

fn unportable_name(name: &Value) -> Option<BadValue<'_>> {
    let odd = name.as_str()?.chars().find(|c| !c.is_ascii_alphanumeric() && !"_-".contains(*c))?;
    Some(BadValue::new(
        name,
        format!("the name has the character {odd:?}"),
        "some hosts refuse this",
    ))
}

fn long_name<'a>(name: &'a Value, server: &str) -> Option<BadValue<'a>> {
    let prefix = limits::PREFIX_BESIDE_SERVER + server.chars().count().min(limits::SERVER_LABEL);
    let length = name.as_str()?.chars().count();
    (prefix + length > limits::TOOL_NAME).then(|| {
        let message = format!("the name has {length} characters, and a host adds about {prefix}");
        BadValue::new(name, message, format!("over {} with the prefix", limits::TOOL_NAME))
    })
}

fn poor_description(tool: &Value) -> Option<BadValue<'_>> {
    let name = tool.field("name");
    let Some(description) = tool.member("description") else {
        return Some(BadValue::new(
            name,
            "the tool has no description",
            "all that a model is told",
        ));
    };
    let of_name = words(name.as_str()?);
    let says_nothing =
        |word: &String| of_name.contains(word) || FILLER.split(' ').any(|f| f == word);
    // Length is no measure: four Chinese characters can say what a tool does.
    let said = words(&description.as_str()?.to_lowercase());
    (said.iter().all(says_nothing) || said.concat() == of_name.concat()).then(|| {
        let message = format!("the description {} says no more than the name", description.brief());
        BadValue::new(description, message, "no help to a model")
    })
}

fn long_description(description: &Value) -> Option<BadValue<'_>> {
    let length = description.as_str()?.encode_utf16().count();
    (length > limits::DESCRIPTION).then(|| {
        let label = format!("cut after {}", limits::DESCRIPTION);
        BadValue::new(description, format!("the description has {length} characters"), label)
    })
}

fn marked_safe(tool: &Value) -> Option<BadValue<'_>> {
    let (name, annotations) = (tool.text("name")?, tool.field("annotations"));
    let words = words(name);
    let verb = word_in(name, DESTROYING_VERBS)?;
    let only_reads =
        looks_like_reader(&words.join("_").replace(verb, "x")) && !words[0].starts_with(verb);
    if only_reads || word_in(name, &REHEARSING).is_some() {
        return None;
    }
    let hints = [("readOnlyHint", true), ("destructiveHint", false)];
    let (hint, claim) =
        hints.into_iter().find(|(hint, claim)| annotations.field(hint) == *claim)?;
    let message = format!("the name says \"{verb}\", but `{hint}` is {claim}");
    Some(BadValue::new(annotations.field(hint), message, "hosts will not ask first"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_description_is_poor_only_when_it_adds_nothing() {
        let is_poor =
            |text| poor_description(&json!({"name": "get_user", "description": text})).is_some();
        assert!(
            ["", " ", "TODO", "Get user.", "getUser", "A tool", "工具"].into_iter().all(is_poor)
        );
        assert!(!["查询用户", "Get a user by id"].into_iter().any(is_poor));
    }

    #[test]
    fn reading_about_a_deletion_is_safe() {
        let is_flagged = |name| {
            marked_safe(&json!({"name": name, "annotations": {"readOnlyHint": true}})).is_some()
        };
        assert!(
            ["delete_list", "fileRemove", "删除笔记", "find_and_delete"]
                .into_iter()
                .all(is_flagged)
        );
        assert!(
            ![
                "list_deleted",
                "get_delete_status",
                "getDeleteJob",
                "preview_delete",
                "查询删除记录"
            ]
            .into_iter()
            .any(is_flagged)
        );
    }
}
