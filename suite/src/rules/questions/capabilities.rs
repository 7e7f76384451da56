//! A server asks only for what the client has declared.

use serde_json::Value;

use crate::client::{ELICITATION, ROOTS, SAMPLING};
use crate::json::JsonExt;
use crate::ledger::{Row, Rule};
use crate::revision::{Feature, Revision};
use crate::session::{Exchange, Session};
use crate::subject::Subject;
use crate::verdict::{Context, Violation};

const ANY_KIND: [Row; 3] = [
    Row::LifecycleClientCapabilitiesRecommended,
    Row::LifecycleClientCapabilities,
    Row::LifecycleNoUndeclaredInputRequest,
];

/// What a client declares before it may be asked for something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Capability {
    Sampling,
    SamplingTools,
    Elicitation,
    Forms,
    Urls,
    Roots,
}

impl Capability {
    /// The one that a request of the server needs, and that is not among those `offered`.
    pub fn lacking(offered: &Value, request: &Value) -> Option<Self> {
        Self::needed_by(request).iter().copied().find(|capability| !capability.is_in(offered))
    }

    /// The capability of a request's method, and then that of its kind.
    fn needed_by(request: &Value) -> &'static [Self] {
        let params = request.field("params");
        match request.text("method").unwrap_or_default() {
            SAMPLING if params.member("tools").or(params.member("toolChoice")).is_some() => {
                &[Self::Sampling, Self::SamplingTools]
            }
            SAMPLING => &[Self::Sampling],
            ELICITATION if params.field("mode") == "url" => &[Self::Elicitation, Self::Urls],
            ELICITATION => &[Self::Elicitation, Self::Forms],
            ROOTS => &[Self::Roots],
            _ => &[],
        }
    }

    /// The same for all input requests of a reply.
    pub fn lacking_in(offered: &Value, round: &Exchange) -> Option<Self> {
        round.input_requests().find_map(|(_, request)| Self::lacking(offered, request))
    }

    pub fn is_in(self, offered: &Value) -> bool {
        let declared = self.name().split('.').try_fold(offered, |value, key| value.member(key));
        // An empty capability stands for forms only.
        let is_implied = self == Self::Forms
            && offered.member("elicitation").is_some_and(|modes| modes.member("url").is_none());
        declared.is_some() || is_implied
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sampling => "sampling",
            Self::SamplingTools => "sampling.tools",
            Self::Elicitation => "elicitation",
            Self::Forms => "elicitation.form",
            Self::Urls => "elicitation.url",
            Self::Roots => "roots",
        }
    }

    /// Where a request shows that it needs this.
    pub fn pointer(self) -> &'static str {
        match self {
            Self::SamplingTools => "/params/tools",
            Self::Forms | Self::Urls => "/params/mode",
            _ => "/method",
        }
    }

    /// Whether asking for it has been reported. Quoting a request again reads the whole message.
    pub fn is_broken_by(self, method: &Subject, cx: &Context) -> bool {
        match self {
            Self::SamplingTools => cx.has_failed_on(Rule::SamplingToolsUndeclared, method),
            Self::Forms | Self::Urls => cx.has_failed_on(Rule::ElicitationModeUndeclared, method),
            _ => cx.has_failed_on(ANY_KIND, method),
        }
    }

    /// Judges work that needs this, as it ran for a client that lacks it.
    pub fn judge(self, violation: Option<Violation>, cx: &mut Context) {
        match self {
            Self::SamplingTools => cx.judge(Rule::SamplingToolsUndeclared, violation),
            Self::Forms | Self::Urls => cx.judge(Rule::ElicitationModeUndeclared, violation),
            Self::Sampling | Self::Elicitation => cx.judge(ANY_KIND, violation),
            Self::Roots => {
                cx.judge(ANY_KIND, violation.clone());
                cx.judge(Row::RootsCheckCapability, violation);
            }
        }
    }
}

/// Whether the client declares all that a server could ask of it in this revision.
pub fn offers_everything(offered: &Value, revision: Revision) -> bool {
    use Capability::*;
    let offers = |all: &[Capability]| all.iter().all(|capability| capability.is_in(offered));
    offers(&[Roots, Sampling])
        && (offers(&[Forms]) || !revision.has(Feature::Elicitation))
        && (offers(&[Urls, SamplingTools]) || !revision.has(Feature::UrlElicitation))
}

/// With a handshake, only another session shows what a tool would have asked for. A session earns
/// a row if it has put to the test all the questions that the row is about.
pub fn compare(all: &[&Session], cx: &mut Context) {
    use Capability::*;
    let session = cx.session;
    if session.revision.is_stateless() {
        return;
    }
    let offered = session.client_capabilities(None);
    let keeps_to = |kinds: &[Capability]| {
        let questions = all.iter().flat_map(|other| &other.server_requests.questions);
        let mut tests = questions.filter_map(|(cause, question)| {
            let needed =
                Capability::needed_by(question.value()).iter().find(|it| kinds.contains(it))?;
            let is_lacking = Capability::lacking(offered, question.value()) == Some(*needed);
            Some(is_lacking && session.server_requests.has_done_without(cause, question.method()))
        });
        tests.next() == Some(true) && tests.all(|is_tested| is_tested)
    };
    if keeps_to(&[Sampling, Elicitation, Roots]) {
        cx.pass(ANY_KIND);
    }
    if keeps_to(&[Roots]) {
        cx.pass(Row::RootsCheckCapability);
    }
    if keeps_to(&[SamplingTools]) {
        cx.pass(Rule::SamplingToolsUndeclared);
    }
    if keeps_to(&[Forms, Urls]) {
        cx.pass(Rule::ElicitationModeUndeclared);
    }
}
