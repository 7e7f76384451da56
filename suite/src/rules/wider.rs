//! A defect is one finding, under the rule that says most about it. Wider rows cover it too, and
//! must not pass beside it.

use crate::ledger::Row::{self, *};
use crate::ledger::{Checked, Rule};
use crate::verdict::Context;

const OWN_CAPABILITIES: &[Row] = &[LifecycleOwnCapabilitiesRecommended, LifecycleOwnCapabilities];
const CLIENT_CAPABILITIES: &[Row] = &[
    LifecycleClientCapabilities,
    LifecycleNoUndeclaredInputRequest,
    LifecycleMissingCapabilityError,
];
const TASK_OUTCOMES: &[Row] = &[
    TasksOutcomeInlined,
    TasksErrorInlined,
    TasksFailedOnlyForProtocolErrors,
    TasksCancelSetsStatus,
];
const BATCHED: &[Row] = &[
    JsonrpcReceiveBatches,
    JsonrpcAcceptLegalMessages,
    JsonrpcEveryRequestAnswered,
    JsonrpcReplySameId,
    JsonrpcMethodNotFoundCode,
];
const WHOLE_MESSAGE: &[Row] = &[JsonrpcEnvelope, JsonrpcMessageSchema, StdioStdoutOnlyMessages];

/// Whatever breaks the first breaks the others.
const BREAKS: &[(Row, &[Row])] = &[
    (JsonrpcResultOrError, &[JsonrpcEnvelope, StdioStdoutOnlyMessages]),
    (JsonrpcErrorMembers, WHOLE_MESSAGE),
    (JsonrpcErrorCodeInteger, WHOLE_MESSAGE),
    (JsonrpcEnvelope, WHOLE_MESSAGE),
    (JsonrpcRequestIdType, &[JsonrpcMessageSchema, StdioStdoutOnlyMessages]),
    (LifecycleNoUndeclaredInputRequest, &[LifecycleMissingCapabilityError]),
];

/// A finding of the rule may break the rows.
const PUTS_IN_DOUBT: &[(Rule, &[Row])] = &[
    (Rule::MessageShape, &[StdioStdoutOnlyMessages]),
    (Rule::ServerRequestForbidden, &[StdioStdoutOnlyMessages]),
    (Rule::OptionalMetaRequired, &[JsonrpcAcceptLegalMessages]),
    (Rule::ServerCrash, &[JsonrpcAcceptLegalMessages]),
    (Rule::ToolsUndeclared, OWN_CAPABILITIES),
    (Rule::PromptsUndeclared, OWN_CAPABILITIES),
    (Rule::ResourcesUndeclared, OWN_CAPABILITIES),
    (Rule::LoggingUndeclared, OWN_CAPABILITIES),
    (Rule::CompletionsUndeclared, OWN_CAPABILITIES),
    (Rule::ClientCapabilityIgnored, &[ElicitationModeSupported, SamplingToolsNeedCapability]),
    (Rule::ElicitationModeUndeclared, CLIENT_CAPABILITIES),
    (Rule::SamplingToolsUndeclared, CLIENT_CAPABILITIES),
    (Rule::TaskNotNegotiated, CLIENT_CAPABILITIES),
    (Rule::TaskNotNegotiated, OWN_CAPABILITIES),
    (Rule::TaskNotNegotiated, &[LifecycleNoConnectionContext, TasksRequiredCapabilityError]),
    (Rule::TaskRequirementNotEnforced, &[LifecycleMissingCapabilityError]),
    (Rule::TaskMethodWithoutCapability, &[LifecycleMissingCapabilityError]),
    (Rule::TaskParameterNotIgnored, &[TasksCapabilityDeclared]),
    (Rule::TaskCancellationMishandled, &[TasksFinalStatusStays]),
    (Rule::TaskObjectInvalid, TASK_OUTCOMES),
    (Rule::BatchUnsupported, BATCHED),
    (Rule::BatchReplyInvalid, BATCHED),
    (Rule::MissingPromptArgumentMishandled, &[JsonrpcInvalidParamsCode]),
    (Rule::InvalidCursorMishandled, &[JsonrpcInvalidParamsCode]),
    (Rule::ServerCancellationInvalid, &[CancellationNoFurtherMessages]),
    (Rule::ProgressTokenUnknown, &[JsonrpcMessageSchema]),
    (Rule::SubscriptionIdInvalid, &[JsonrpcMessageSchema]),
    (Rule::UnsupportedVersionErrorInvalid, &[JsonrpcMessageSchema]),
    (Rule::MissingCapabilityErrorInvalid, &[JsonrpcMessageSchema]),
    (Rule::FailureReportedAsSuccess, &[ToolsFailuresInResult]),
    (Rule::ResourcesNotServed, &[ToolsEmbeddingImpliesResources]),
];

pub fn compare(cx: &mut Context) {
    let (revision, transport) = (cx.session.revision, cx.session.config.transport);
    let is_in_force = |row: &Row| {
        row.info().revisions.contains(revision) && row.rule().info().scope.includes(transport)
    };
    for ((rule, _), violation) in &mut cx.verdicts.violations {
        for (narrow, wider) in BREAKS.iter().filter(|(narrow, _)| is_in_force(narrow)) {
            if violation.breaks(*rule, *narrow) {
                violation.further_rows.extend(wider.iter().copied().filter(is_in_force));
            }
        }
    }
    for (rule, rows) in PUTS_IN_DOUBT {
        if cx.has_failed(*rule) {
            rows.iter().for_each(|row| cx.doubt(*row));
        }
    }
}
