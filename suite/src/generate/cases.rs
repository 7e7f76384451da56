//! The systematic values of a schema, in the order that makes the most of any budget.
//!
//! The first values vary many slots at once, which covers every choice in few calls. A server may
//! refuse such a call for one value and never look at the others, so gates vary apart from the
//! rest, and later each choice is made alone.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use serde_json::Value;

use super::build::Builder;
use super::pairs::Pairs;
use super::slots::{Choice, Choices, Slots};
use super::{Generator, seeded};

/// After this many choices that gave no valid value, the rest are not worth the time.
/// A schema that has given few values is given up sooner.
const MOST_FAILURES: usize = 1_000;
/// After this many values the awkward ones begin, however many mild ones some slot has left.
const ONLY_MILD: usize = 8;

#[derive(Clone, Copy)]
enum Lane {
    /// New choices in every gate at once, or in every other slot.
    Sweep {
        only_mild: bool,
        gates: bool,
    },
    Pairs {
        only_mild: bool,
    },
    /// A huge number with each member of an enum, which may pick the sum that overflows.
    Extremes,
    Alone,
}

/// The lanes of a phase take turns until all have run out.
const PHASES: [&[Lane]; 3] = [
    &[Lane::Sweep { only_mild: true, gates: false }, Lane::Sweep { only_mild: true, gates: true }],
    &[
        Lane::Sweep { only_mild: false, gates: false },
        Lane::Sweep { only_mild: false, gates: true },
        Lane::Pairs { only_mild: true },
        Lane::Extremes,
    ],
    &[Lane::Alone, Lane::Pairs { only_mild: false }],
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub covered: usize,
    pub total: usize,
}

/// How much of a schema the values so far have covered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CaseCoverage {
    /// Properties, at any depth, that got a value.
    pub properties: Tally,
    /// Boundaries, enum members, union branches, absences and awkward values.
    pub choices: Tally,
    pub pairs: Tally,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Untried,
    Impossible,
    Covered,
}

/// A position in the systematic values of one generator, which may go on learning meanwhile.
pub struct Cases {
    states: Vec<Vec<State>>,
    pairs: Pairs,
    phase: usize,
    turn: usize,
    /// The rank and slot of the next choice to make alone.
    alone: (usize, usize),
    given: HashSet<u64>,
    failures: usize,
}

impl Cases {
    pub fn new(generator: &Generator) -> Self {
        let slots = generator.slots();
        let states = slots.0.iter().map(|slot| vec![State::Untried; slot.choices.len()]).collect();
        let (pairs, given) = (Pairs::new(&generator.model, slots), HashSet::default());
        Self { states, pairs, phase: 0, turn: 0, alone: (0, 0), given, failures: 0 }
    }

    /// The next valid value, never one given before. `generator` is the one passed to `new`.
    /// `turn` picks the ordinary values, as in [`Generator::guess`].
    pub fn next(&mut self, generator: &Generator, turn: usize) -> Option<Value> {
        let slots = generator.slots();
        while self.failures < MOST_FAILURES.min(40 + 20 * self.given.len()) {
            let (lane, targets) = self.next_targets(slots)?;
            let Some((plan, value)) = self.realize(generator, lane, &targets, turn) else {
                self.failures += 1;
                if let [(slot, choice)] = targets[..]
                    && self.states[slot][choice] == State::Untried
                {
                    self.states[slot][choice] = State::Impossible;
                }
                continue;
            };
            for (states, choice) in self.states.iter_mut().zip(&plan) {
                choice.inspect(|&choice| states[choice] = State::Covered);
            }
            self.pairs.cover(&plan);
            if self.given.insert(FixedState::default().hash_one(&value)) {
                return Some(value);
            }
        }
        None
    }

    /// Whether each choice has been tried, so that only further combinations are left.
    pub fn has_swept(&self) -> bool {
        self.phase + 1 >= PHASES.len()
    }

    pub fn coverage(&self, generator: &Generator) -> CaseCoverage {
        let pairs = Tally { covered: self.pairs.covered, total: self.pairs.total };
        let mut coverage = CaseCoverage { pairs, ..CaseCoverage::default() };
        for (slot, states) in generator.slots().0.iter().zip(&self.states) {
            let covered =
                slot.choices.iter().zip(states).filter(|(_, state)| **state == State::Covered);
            let had_value = covered.clone().any(|(choice, _)| *choice != Choice::Absent);
            coverage.properties.total += usize::from(slot.declared);
            coverage.properties.covered += usize::from(slot.declared && had_value);
            coverage.choices.total += states.len();
            coverage.choices.covered += covered.count();
        }
        coverage
    }

    fn next_targets(&mut self, slots: &Slots) -> Option<(Lane, Vec<(usize, usize)>)> {
        if self.phase == 0 && self.given.len() >= ONLY_MILD {
            (self.phase, self.turn) = (1, 0);
        }
        loop {
            let lanes = PHASES.get(self.phase)?;
            for _ in 0..lanes.len() {
                let lane = lanes[self.turn % lanes.len()];
                self.turn += 1;
                let targets = match lane {
                    Lane::Sweep { .. } => (0..slots.0.len())
                        .find_map(|slot| Some(vec![(slot, self.untried(slots, lane, slot)?)])),
                    Lane::Pairs { only_mild } => self.pairs.next(only_mild).map(Vec::from),
                    Lane::Extremes => self.pairs.next_extreme().map(Vec::from),
                    Lane::Alone => self.next_alone().map(|target| vec![target]),
                };
                if let Some(targets) = targets {
                    return Some((lane, targets));
                }
            }
            (self.phase, self.turn) = (self.phase + 1, 0);
        }
    }

    fn untried(&self, slots: &Slots, lane: Lane, at: usize) -> Option<usize> {
        let (slot, Lane::Sweep { only_mild, gates }) = (&slots.0[at], lane) else { return None };
        let end = if only_mild { slot.mild } else { slot.choices.len() };
        let states = if slot.gate == gates { &self.states[at][..end] } else { &[] };
        states.iter().position(|&state| state == State::Untried)
    }

    fn next_alone(&mut self) -> Option<(usize, usize)> {
        let ranks = self.states.iter().map(Vec::len).max()?;
        while self.alone.0 < ranks {
            let (rank, slot) = self.alone;
            self.alone =
                if slot + 1 < self.states.len() { (rank, slot + 1) } else { (rank + 1, 0) };
            if self.states[slot].get(rank).is_some_and(|&state| state != State::Impossible) {
                return Some((slot, rank));
            }
        }
        None
    }

    /// A valid value that makes the target choices: with many others, or alone, or by chance.
    fn realize(
        &self,
        generator: &Generator,
        lane: Lane,
        targets: &[(usize, usize)],
        turn: usize,
    ) -> Option<(Choices, Value)> {
        let slots = generator.slots();
        let bare = slots.plan(targets)?;
        let packed = self.pack(slots, lane, bare.clone());
        let mut rng = seeded(self.given.len() as u64);
        let mut attempts =
            [(&packed, 0), (&bare, 0)].into_iter().chain((1..=12).map(|n| (&bare, n * 8)));
        attempts.find_map(|(plan, randomness)| {
            let mut builder = Builder::new(&generator.model, &mut rng, randomness);
            builder.turn = turn;
            let value = slots.render(&mut builder, plan, None)?;
            generator.checker.accepts(&value).then(|| (plan.clone(), value))
        })
    }

    /// Fills the plan's free slots with whatever covers most.
    fn pack(&self, slots: &Slots, lane: Lane, mut plan: Choices) -> Choices {
        let (only_mild, sweeps_gates) = match lane {
            Lane::Alone => return plan,
            Lane::Pairs { only_mild } => (only_mild, false),
            Lane::Extremes => (true, false),
            Lane::Sweep { gates, .. } => (true, gates),
        };
        // What each slot would choose for its own sake, or for that of a slot below it. Mild values
        // go to the depths first. Among awkward ones a list's few shapes precede its many items.
        let depths_first = matches!(lane, Lane::Sweep { only_mild: true, .. });
        let mut wishes: Choices = vec![None; plan.len()];
        for (at, slot) in slots.0.iter().enumerate().rev() {
            let own = self.untried(slots, lane, at);
            wishes[at] = if depths_first { wishes[at].or(own) } else { own.or(wishes[at]) };
            if let (Some(_), Some(parent)) = (wishes[at], slot.parent) {
                wishes[parent.slot] = Some(parent.opening);
            }
        }
        let mut made = self.pairs.made_in(&plan);
        for (at, slot) in slots.0.iter().enumerate() {
            if plan[at].is_some() || !slots.is_open(&plan, at) {
                continue;
            }
            plan[at] = wishes[at];
            if plan[at].is_some() {
                made = self.pairs.made_in(&plan);
            } else if !slot.gate && !sweeps_gates {
                plan[at] = self.pairs.best(at, only_mild, &mut made);
            }
        }
        plan
    }
}
