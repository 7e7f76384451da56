//! A refusal shows nothing of a server that refuses everything, or a whole method, or that has
//! stopped working. So it earns its rows only once a valid request like it is served afterwards.

use crate::session::{Exchange, Legality, Sent, Session};
use crate::subject::Subject;

/// The valid request that a refused one is held against.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Control {
    Any,
    Method(String),
    Item(Subject),
}

impl Control {
    /// As near to `refused` as a valid request can be.
    pub fn like(refused: &Sent, session: &Session) -> Self {
        let has_no_like = matches!(refused.method(), "" | "initialize")
            || matches!(refused.legality(), Legality::UnknownMethod | Legality::BadEnvelope);
        match session.catalog.addressed_by(refused.message.value()) {
            _ if has_no_like => Self::Any,
            Some(item) => Self::Item(item),
            None => Self::Method(refused.method().to_owned()),
        }
    }

    pub(super) fn is_met_by(&self, served: &Exchange, session: &Session) -> bool {
        match self {
            Self::Any => true,
            Self::Method(method) => served.method() == method,
            Self::Item(item) => served.request.subject(session) == *item,
        }
    }
}
