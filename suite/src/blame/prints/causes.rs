//! What the experiments have shown so far about who prints what.

use std::collections::BTreeSet;

use crate::script::Script;
use crate::subject::Subject;
use crate::verdict::{Phase, Print};

use super::{Experiment, PlayedStep};

pub struct Cause {
    /// The first thing that it printed, with the real subject in its violation.
    pub print: Print,
    /// The shapes of all that it was seen to print.
    pub shapes: BTreeSet<String>,
    pub script: Script,
    is_request: bool,
}

/// Who is to blame for a print, and how to see that again.
#[derive(Clone, Copy)]
pub struct Blame<'b> {
    pub subject: &'b Subject,
    pub request: Option<&'b PlayedStep>,
    pub note: Option<&'static str>,
    pub script: &'b Script,
}

/// Prints, known by their shapes and first words.
#[derive(Default)]
pub struct Texts {
    pub shapes: BTreeSet<String>,
    pub words: BTreeSet<String>,
}

#[derive(Default)]
pub struct Causes {
    all: Vec<Cause>,
    /// What is printed without the doing of any request that is still to be tried.
    pub background: Texts,
    /// All that any experiment saw.
    pub seen: Texts,
}

impl Texts {
    pub fn add(&mut self, print: &Print) {
        self.shapes.insert(print.shape.clone());
        self.words.insert(print.first_word().to_owned());
    }

    pub fn resembles(&self, print: &Print) -> bool {
        self.shapes.contains(&print.shape) || self.words.contains(print.first_word())
    }
}

impl Causes {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn has(&self, subject: &Subject) -> bool {
        self.all.iter().any(|cause| cause.print.violation.subject == *subject)
    }

    pub fn add(&mut self, print: &Print, blame: Blame) {
        let shape = print.shape.clone();
        if let Some(known) =
            self.all.iter_mut().find(|it| it.print.violation.subject == *blame.subject)
        {
            known.shapes.insert(shape);
            return;
        }
        let mut print = print.clone();
        let request =
            blame.request.and_then(|step| step.sent.as_ref()).map(|sent| sent.message.excerpt());
        let is_request = request.is_some();
        print.violation.subject = blame.subject.to_owned();
        print.violation.evidence.splice(..0, request);
        print.violation.notes.extend(blame.note.map(str::to_owned));
        self.all.push(Cause {
            print,
            shapes: [shape].into(),
            script: blame.script.clone(),
            is_request,
        });
    }

    /// Reports a print whose cause was not found, unless it looks like that of a known one.
    pub fn add_untraced(&mut self, print: &Print, script: &Script) {
        self.background.shapes.insert(print.shape.clone());
        if !self.all.iter().any(|cause| cause.print.first_word() == print.first_word()) {
            let note = Some("No one request could be shown to cause it.");
            self.add(print, Blame { subject: &Subject::Server, request: None, note, script });
        }
    }

    /// Makes what the causes from the `first` on printed part of the background.
    pub fn ignore_from(&mut self, first: usize) {
        self.background.shapes.extend(self.all[first..].iter().flat_map(|it| it.shapes.clone()));
    }

    /// The prints of an experiment that have no known cause, each with the step under way.
    pub fn unexplained<'e>(&self, experiment: &'e Experiment) -> Vec<(Option<usize>, &'e Print)> {
        let is_own = |step: usize, print: &Print| {
            self.all.iter().any(|cause| {
                Some(&cause.print.violation.subject) == experiment.turns[step].subject.as_ref()
                    && (cause.print.phase == Phase::Running || cause.shapes.contains(&print.shape))
            })
        };
        let prints = experiment.prints.iter().map(|(step, print)| (*step, print));
        let prints = prints.filter(|(_, print)| !self.background.resembles(print));
        prints.filter(|(step, print)| !step.is_some_and(|step| is_own(step, print))).collect()
    }

    /// All causes, with one more for those of the run's `prints` that no experiment saw.
    pub fn finish(mut self, prints: &[Print], scratch: &str) -> Vec<Cause> {
        let only_at_start = prints.iter().all(|print| print.phase == Phase::Starting);
        let (subject, note) = match (only_at_start, self.seen.shapes.is_empty()) {
            (true, _) => (Subject::StartUp, None),
            (_, true) => {
                (Subject::Server, Some("Its cause is unknown: no further launch showed it."))
            }
            _ => (
                Subject::Server,
                Some("It did not come again when requests were sent one at a time."),
            ),
        };
        let unseen: Vec<_> = prints.iter().filter(|print| !self.seen.resembles(print)).collect();
        let history = unseen.iter().find_map(|print| print.violation.history.as_ref());
        let script = &match history {
            Some(history) if !only_at_start => history.to_script(scratch).script,
            _ => Script::default(),
        };
        for print in unseen {
            self.add(print, Blame { subject: &subject, request: None, note, script });
        }
        // One handler of errors prints for many kinds of bad request.
        let mut handlers = BTreeSet::new();
        self.all.retain(|Cause { print, is_request, .. }| {
            let is_item = print.violation.subject.kind().is_some();
            is_item || !is_request || handlers.insert(print.first_word().to_owned())
        });
        self.all
    }
}
