//! The numbers that one place in a schema takes.

use rand::RngExt;
use serde_json::Value;

use super::Rng;
use super::constraints::ValueConstraints;
use super::pick;
use crate::json::SAFE_INTEGER;
use crate::names::Role;
use crate::names::terms;
use crate::policy::invented::{UNUSED_ID, is_unmatchable_number, is_unused_id};
use crate::schema::branch::Branch;

pub(super) struct Number {
    pub integer: bool,
    /// The schema's bounds, inclusive; infinite where it has none.
    pub low: f64,
    pub high: f64,
    /// The same for whole numbers, which a float would round.
    pub whole: (i128, i128),
    pub step: Option<f64>,
    /// The part of the range that is harmless and quick in this role.
    gentle: (f64, f64),
    /// What else a number has to be, for a tool that writes.
    is_cautious: fn(f64) -> bool,
    pub plain: Value,
    /// The numbers worth trying, and how many at the start a server should take without complaint.
    pub edges: (Vec<Value>, usize),
}

impl Number {
    pub fn new(
        branch: &Branch,
        integer: bool,
        name: &str,
        role: Role,
        constraints: &ValueConstraints,
    ) -> Option<Self> {
        let mut number = Self::bounded(branch, integer);
        let (low, high) = (number.low, number.high);
        let room = number.step.unwrap_or(if integer { 1.0 } else { 0.01 });
        let least = (low / room).ceil() * room + 1e-9;
        let last_word = terms(name).pop().unwrap_or_default();
        let unused = UNUSED_ID as f64;
        if constraints.writes {
            number.is_cautious =
                if constraints.may_destroy() { is_unused_id } else { is_unmatchable_number };
        }
        let (gentle, usual) = match role {
            // So large a wait or amount would never end, but its negative is no work at all.
            Role::Wait | Role::Timeout | Role::Amount if constraints.writes => {
                ((f64::NEG_INFINITY, -unused), -unused)
            }
            _ if constraints.writes => {
                (number.gentle, if high < unused { -unused } else { unused })
            }
            Role::Wait => ((0.0_f64.min(high), least.max(0.01)), 0.0),
            Role::Timeout => ((1.0_f64.min(high - room), least.max(1.0)), 1.0),
            Role::Amount if high > 100_000.0 => ((-100.0, least.max(1_001.0)), 2.0),
            Role::Id => (number.gentle, 1.0),
            _ => (number.gentle, believable(&last_word)),
        };
        number.gentle = gentle;
        number.plain = number.near(usual).or_else(|| number.near(low.midpoint(high)))?;
        number.edges = number.find_edges();
        Some(number)
    }

    fn bounded(branch: &Branch, integer: bool) -> Self {
        let mut whole = match branch.text("format") {
            Some("int32") => (i32::MIN.into(), i32::MAX.into()),
            Some("uint32") => (0, u32::MAX.into()),
            Some("int64") => (i64::MIN.into(), i64::MAX.into()),
            _ => (i128::from(i64::MIN), i128::from(u64::MAX)),
        };
        let (mut low, mut high) = (f64::NEG_INFINITY, f64::INFINITY);
        let bounds = |key, open_key| {
            // Draft 4 marks an open bound with `true`.
            let open = branch.all(open_key).any(|flag| flag == true);
            let closed = branch.all(key).map(move |bound| (bound, open));
            let all = closed.chain(branch.all(open_key).map(|bound| (bound, true)));
            all.filter_map(|(bound, open)| Some((bound.as_f64()?, exact(bound), open)))
        };
        for (bound, exact, open) in bounds("minimum", "exclusiveMinimum") {
            low = low.max(if open { bound.next_up() } else { bound });
            whole.0 = whole.0.max(exact.map_or(low.ceil() as i128, |n| n + i128::from(open)));
        }
        for (bound, exact, open) in bounds("maximum", "exclusiveMaximum") {
            high = high.min(if open { bound.next_down() } else { bound });
            whole.1 = whole.1.min(exact.map_or(high.floor() as i128, |n| n - i128::from(open)));
        }
        let steps = branch.all("multipleOf").filter_map(Value::as_f64).filter(|step| *step > 0.0);
        let step = steps.reduce(common_multiple);
        let step = step.map(|step| if integer { common_multiple(step, 1.0) } else { step });
        let gentle = (f64::NEG_INFINITY, f64::INFINITY);
        let (plain, edges) = Default::default();
        Self { integer, low, high, whole, step, gentle, is_cautious: |_| true, plain, edges }
    }

    fn find_edges(&self) -> (Vec<Value>, usize) {
        // To JSON Schema `5.0` is an integer, and to many parsers it is not.
        let respelled = self.plain.as_f64().filter(|x| self.integer && x.abs() < 1e15);
        let respelled = respelled.map(Value::from);
        let is_valid = |value: &Value| self.accepts(value) || respelled.as_ref() == Some(value);
        let mut edges = Vec::new();
        let mut add = |value: Option<Value>| {
            edges.extend(value.filter(|v| *v != self.plain && !edges.contains(v) && is_valid(v)));
            edges.len()
        };
        let bounds = [(self.high, self.whole.1, -1), (self.low, self.whole.0, 1)];
        let declared = bounds.into_iter().filter(|(bound, ..)| bound.is_finite());
        let mut mild = 0;
        for (bound, whole, _) in declared.clone() {
            let exact = self.integer && self.step.is_none();
            let count = add(if exact { from_whole(whole) } else { self.near(bound) });
            // Schema libraries write the limits of their number type as bounds.
            mild = if bound.abs() < 1e9 { count } else { mild };
        }
        let floats = |list: &'static [f64]| list.iter().map(|&x| Some(x.into()));
        let wholes = |list: &'static [i128]| list.iter().map(|&n| from_whole(n));
        let middle = self.low.midpoint(self.high);
        let awkward = wholes(&[0, -1])
            .chain(floats(&[1e308, 0.5, -0.5]))
            .chain(wholes(&[1 << 31]))
            .chain([respelled.clone(), middle.is_finite().then(|| self.near(middle)).flatten()])
            .chain(floats(&[f64::MIN]))
            .chain(wholes(&[1, SAFE_INTEGER + 2, 100, 3]))
            .chain(declared.map(|(_, whole, inward)| from_whole(whole.saturating_add(inward))))
            .chain(floats(&[5e-324, -2.5, 0.1, 1e21, 1e-7, -0.0]))
            .chain(wholes(&[
                1_001,
                i64::MAX as i128,
                -SAFE_INTEGER,
                10,
                256,
                65_536,
                1_000_000,
                101,
            ]))
            .chain(wholes(&[
                i32::MAX as i128,
                -(1 << 31) - 1,
                SAFE_INTEGER,
                1 << 63,
                i64::MIN as i128,
            ]))
            .chain([0.01, 7.0, -7.0, middle].map(|x| self.near(x)));
        awkward.for_each(|value| _ = add(value));
        (edges, mild)
    }

    /// The plain value on turn 0, and others like it on later turns.
    pub fn ordinary(&self, turn: usize) -> Value {
        let next =
            self.plain.as_f64().filter(|_| turn > 0).and_then(|x| self.near(x + turn as f64));
        next.unwrap_or_else(|| self.plain.clone())
    }

    /// The allowed number that is nearest to `wanted`.
    fn near(&self, wanted: f64) -> Option<Value> {
        let wanted = wanted.max(self.low.max(self.gentle.0)).min(self.high.min(self.gentle.1));
        let unit = self.step.unwrap_or(1.0);
        let multiples = [0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0].map(|k| (wanted / unit).round() + k);
        // Rounding sheds the noise of products such as 3 × 0.1.
        let multiples =
            multiples.map(|k| if unit < 1.0 { (k * unit * 1e12).round() / 1e12 } else { k * unit });
        let free = !self.integer && self.step.is_none();
        let round =
            free && (wanted * 100.0).fract() == 0.0 && (wanted == 0.0 || wanted.is_normal());
        let narrow = [self.low.midpoint(self.high), wanted].into_iter().filter(|_| free);
        let candidates = round.then_some(wanted).into_iter().chain(multiples).chain(narrow);
        candidates.map(from_float).find(|value| self.accepts(value))
    }

    pub fn fits(&self, value: &Value) -> bool {
        let Some(x) = value.as_f64() else { return false };
        let in_range = match exact(value) {
            Some(n) => (self.whole.0..=self.whole.1).contains(&n),
            None => !self.integer && (self.low..=self.high).contains(&x),
        };
        in_range && self.step.is_none_or(|step| x.abs() < 1e15 && (x / step).fract() == 0.0)
    }

    /// Whether a number is valid here, and harmless.
    pub fn accepts(&self, value: &Value) -> bool {
        self.fits(value) && value.as_f64().is_some_and(|x| self.is_gentle(x))
    }

    pub fn is_gentle(&self, x: f64) -> bool {
        (self.gentle.0..=self.gentle.1).contains(&x) && (self.is_cautious)(x)
    }

    pub fn random(&self, rng: &mut Rng) -> Value {
        let (low, high) = (self.low.max(self.gentle.0), self.high.min(self.gentle.1));
        let fraction: f64 = rng.random();
        let wanted = match rng.random_range(0..4) {
            0 => return pick(rng, &self.edges.0).unwrap_or(&self.plain).clone(),
            1 | 2 if high - low < 1e9 => low + fraction * (high - low),
            1 | 2 => (fraction * 120.0 - 20.0).round() + low.max(0.0),
            _ => (fraction - 0.3) * 2_f64.powi(rng.random_range(0..54)),
        };
        let fractional = Value::from(wanted);
        if !self.integer && rng.random() && self.accepts(&fractional) {
            return fractional;
        }
        self.near(wanted).unwrap_or_else(|| self.plain.clone())
    }
}

fn believable(word: &str) -> f64 {
    match word {
        "offset" | "skip" => 0.0,
        "page" | "start" | "line" => 1.0,
        "limit" | "results" | "max" | "end" => 5.0,
        "year" => 2025.0,
        "age" => 30.0,
        _ => 2.0,
    }
}

fn exact(value: &Value) -> Option<i128> {
    value.as_number()?.as_i128()
}

pub(super) fn from_whole(n: i128) -> Option<Value> {
    serde_json::Number::from_i128(n).map(Value::Number)
}

pub(super) fn from_float(x: f64) -> Value {
    if x.fract() == 0.0 && x.abs() < 9e18 { (x as i64).into() } else { x.into() }
}

fn common_multiple(a: f64, b: f64) -> f64 {
    let mut multiples = (1..=1_000).map(|k| a * f64::from(k));
    multiples.find(|multiple| (multiple / b).fract() == 0.0).unwrap_or(a * b)
}
