//! A row that speaks of several requests passes only once each of them has kept to it.

use std::collections::BTreeSet;

use crate::ledger::Row;
use crate::session::Session;
use crate::verdict::Context;

pub const WITH_EXTENSION: &str = "with the extension";
pub const WITHOUT_EXTENSION: &str = "without the extension";
pub const UNKNOWN_KEY: &str = "unknown key";
pub const ANSWERED_KEY: &str = "answered key";

#[derive(Default)]
pub struct Parts(BTreeSet<(Row, &'static str)>);

impl Parts {
    pub fn pass(&mut self, row: Row, part: &str, cx: &mut Context) {
        let all = parts_of(row, cx.session);
        self.0.extend(all.iter().find(|it| **it == part).map(|it| (row, *it)));
        if all.iter().all(|it| self.0.contains(&(row, it))) {
            cx.pass(row);
        } else {
            cx.pass_no_row(row);
        }
    }
}

fn parts_of(row: Row, session: &Session) -> Vec<&'static str> {
    let with_declared = |optional: &[&'static str]| {
        let declared = optional.iter().filter(|it| session.declares(&it.replace('/', ".")));
        ["tasks/get", "tasks/result"].iter().chain(declared).copied().collect()
    };
    match row {
        Row::TasksMethodsServed => with_declared(&["tasks/list", "tasks/cancel"]),
        Row::TasksParameterOverMeta => with_declared(&["tasks/cancel"]),
        Row::TasksMethodsNeedCapability => vec!["tasks/get", "tasks/update", "tasks/cancel"],
        Row::TasksUnknownIdOnWrite => vec!["tasks/update", "tasks/cancel"],
        Row::TasksIgnoreLegacyParameter => vec![WITH_EXTENSION, WITHOUT_EXTENSION],
        Row::TasksUpdateIgnoresUnknownKeys => vec![UNKNOWN_KEY, ANSWERED_KEY],
        _ => unreachable!("the row has no parts"),
    }
}
