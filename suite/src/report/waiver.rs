//! The user's own word on a rule: switched off, or at another severity.

use serde::Deserialize;

use super::{Finding, Report, Severity, Waiver};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Override {
    /// The rule.
    pub id: String,
    /// Without one, the override holds for every subject.
    pub subject: Option<String>,
    pub severity: Setting,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Setting {
    Off,
    Advice,
    Warning,
    Error,
}

impl Override {
    fn covers(&self, finding: &Finding) -> bool {
        let names = |subject: &str| subject == finding.subject || subject == finding.own_subject();
        self.id == finding.rule && self.subject.as_deref().is_none_or(names)
    }
}

/// Gives each finding the override that names its subject, or else the one for its whole rule.
/// Of two equals the later wins. Call it before [`super::baseline::apply`].
pub fn apply(report: &mut Report, overrides: &[Override]) {
    for finding in &mut report.findings {
        let covering = overrides.iter().filter(|entry| entry.covers(finding));
        let Some(entry) = covering.max_by_key(|entry| entry.subject.as_ref().map(String::len))
        else {
            continue;
        };
        let original_severity = finding.original_severity();
        finding.severity = match entry.severity {
            Setting::Off => original_severity,
            Setting::Advice => Severity::Advice,
            Setting::Warning => Severity::Warning,
            Setting::Error => Severity::Error,
        };
        let off = entry.severity == Setting::Off;
        finding.waiver = Some(Waiver { off, original_severity, reason: entry.reason.clone() });
    }
    report.conclude();
}
