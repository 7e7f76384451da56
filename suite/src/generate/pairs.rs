//! Which pairs of choices have not yet been made in one value.

use super::model::{Model, ValueKind};
use super::slots::{Choice, Choices, Slots};

/// Bounds on the choices that take part in pairs: in all, and from each slot.
const MOST: usize = 256;
const MILD_EACH: usize = 16;
const AWKWARD_EACH: usize = 8;
const MOST_EXTREMES: usize = 12;

type Pair = (usize, usize);

pub(super) struct Pairs {
    /// Slots and their choices: the mild ones, then the awkward ones by rank.
    members: Vec<Pair>,
    mild: usize,
    of_slot: Vec<Vec<usize>>,
    /// A square table, true where two members can go together and have not yet.
    open: Vec<bool>,
    /// How far the table has been worked through.
    cursor: usize,
    /// Pairs of a huge number and an enum member that are yet to be offered, the next one last.
    extremes: Vec<[usize; 2]>,
    pub total: usize,
    pub covered: usize,
}

impl Pairs {
    pub fn new(model: &Model, slots: &Slots) -> Self {
        let varied = slots.0.iter().enumerate().filter(|(_, slot)| slot.choices.len() > 1);
        let mild = varied
            .clone()
            .flat_map(|(at, slot)| (0..slot.mild.min(MILD_EACH)).map(move |c| (at, c)));
        let mut members: Vec<Pair> = mild.take(MOST * 3 / 4).collect();
        let mild = members.len();
        let awkward = (0..AWKWARD_EACH).flat_map(|rank| {
            let having =
                varied.clone().filter(move |(_, slot)| slot.mild + rank < slot.choices.len());
            having.map(move |(at, slot)| (at, slot.mild + rank))
        });
        members.extend(awkward.take(MOST - mild));
        let mut of_slot = vec![Vec::new(); slots.0.len()];
        let count = members.len();
        let mut open = vec![false; count * count];
        for (a, &first) in members.iter().enumerate() {
            of_slot[first.0].push(a);
            for (b, &second) in members[..a].iter().enumerate() {
                let possible = slots.are_independent(first.0, second.0);
                (open[a * count + b], open[b * count + a]) = (possible, possible);
            }
        }
        let total = open.iter().filter(|&&open| open).count() / 2;
        let edge = |member: usize| {
            let slot = &slots.0[members[member].0];
            let Choice::Edge { shape, index } = slot.choices[members[member].1] else {
                return None;
            };
            slot.declared.then(|| (&model.nodes[slot.node].shapes[shape], index))
        };
        let is_huge = |&member: &usize| {
            matches!(edge(member), Some((ValueKind::Number(number), index))
                if number.edges.0[index].as_f64().is_some_and(|x| x.abs() > 1e300))
        };
        let is_named = |&member: &usize| matches!(edge(member), Some((ValueKind::Listed(all), index)) if all[index].is_string());
        let huge = (mild..count).filter(is_huge);
        let both = huge.flat_map(|a| (0..mild).filter(is_named).map(move |b| [a, b]));
        let mut extremes: Vec<_> =
            both.filter(|[a, b]| open[a * count + b]).take(MOST_EXTREMES).collect();
        extremes.reverse();
        Self { members, mild, of_slot, open, cursor: 0, extremes, total, covered: 0 }
    }

    /// The next open pair of a huge number and an enum member.
    pub fn next_extreme(&mut self) -> Option<[Pair; 2]> {
        let count = self.members.len();
        let pair =
            std::iter::from_fn(|| self.extremes.pop()).find(|[a, b]| self.open[a * count + b]);
        Some(pair?.map(|member| self.members[member]))
    }

    /// The next pair that is still open. Each is offered once.
    pub fn next(&mut self, only_mild: bool) -> Option<[Pair; 2]> {
        let count = self.members.len();
        let end = if only_mild { self.mild } else { count } * count;
        let at = (self.cursor..end).find(|&at| self.open[at] && at % count < at / count);
        self.cursor = at.map_or(end.max(self.cursor), |at| at + 1);
        at.map(|at| [self.members[at / count], self.members[at % count]])
    }

    pub fn made_in(&self, plan: &Choices) -> Vec<usize> {
        let made = |&member: &usize| plan[self.members[member].0] == Some(self.members[member].1);
        (0..self.members.len()).filter(made).collect()
    }

    /// The slot's choice that makes the most new pairs with the members in `made`, which it joins.
    pub fn best(&self, slot: usize, only_mild: bool, made: &mut Vec<usize>) -> Option<usize> {
        let count = self.members.len();
        let gain =
            |member: usize| made.iter().filter(|&&other| self.open[member * count + other]).count();
        let allowed = self.of_slot[slot].iter().filter(|&&member| !only_mild || member < self.mild);
        let best =
            allowed.rev().map(|&member| (gain(member), member)).max_by_key(|&(gain, _)| gain);
        let (_, member) = best.filter(|&(gain, _)| gain > 0)?;
        made.push(member);
        Some(self.members[member].1)
    }

    pub fn cover(&mut self, plan: &Choices) {
        let (made, count) = (self.made_in(plan), self.members.len());
        for &a in &made {
            for &b in &made {
                self.covered += usize::from(std::mem::take(&mut self.open[a * count + b]) && a < b);
            }
        }
    }
}
