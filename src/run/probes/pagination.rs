//! Uses cursors again, walks lists again, and tries a cursor that no server issues.

use mcp_conform_suite::json::JsonExt;
use mcp_conform_suite::session::{Kind, ListEnd};
use serde_json::json;

use crate::run::client::Client;

/// A longer list is walked again only to confirm a fault.
const MAX_PAGES: usize = 50;

/// The lists that are cheap to walk again.
pub fn short_lists(client: &Client) -> Vec<Kind> {
    let listings = Kind::ALL.into_iter().filter_map(|kind| client.session().catalog.listing(kind));
    let short =
        listings.filter(|list| list.end == ListEnd::Complete && list.pages.len() <= MAX_PAGES);
    short.map(|listing| listing.kind).collect()
}

pub async fn repeat(client: &mut Client) {
    let short = short_lists(client);
    for kind in Kind::ALL {
        let Some(listing) = client.session().catalog.listing(kind).cloned() else { continue };
        if matches!(listing.end, ListEnd::Loop | ListEnd::Refused) {
            continue;
        }
        // The last page and then the second, which a cursor that only counts its uses gets wrong.
        for page in [listing.pages.last(), listing.pages.get(1)].into_iter().flatten() {
            if let Some(cursor) = page.request.params().text("cursor") {
                client.request(kind.method(), json!({"cursor": cursor})).await;
            }
        }
        if short.contains(&kind) || listing.items().count() > listing.keys().len() {
            confirm(client, kind).await;
        }
    }
}

/// Walks a list again however long it is, to tell a fault from a change of the list.
pub async fn confirm(client: &mut Client, kind: Kind) {
    if client.session().catalog.listing(kind).is_some_and(|list| list.end == ListEnd::Complete) {
        client.list(kind).await;
    }
}

pub async fn invalid_cursor(client: &mut Client) {
    for kind in Kind::ALL {
        if client.session().catalog.listing(kind).is_some() {
            client.request(kind.method(), json!({"cursor": "not a cursor!"})).await;
        }
    }
}
