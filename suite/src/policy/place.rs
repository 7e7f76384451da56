//! What a tool's schema says of one place in its arguments, and what caution makes of that.

use serde_json::{Map, Value};

use crate::json::JsonExt;
use crate::names::{Role, may_be_path, nouns};
use crate::safety::{Effects, Loss, names_limit, speaks_of_range};
use crate::schema::branch::{Branch, list, names, types, unfold};

/// Bounds the work on one place. One that needs more gets no value.
const FUEL: usize = 20_000;

pub(crate) struct Place<'s> {
    root: &'s Value,
    /// The property's name; the items of a list share the list's.
    pub name: &'s str,
    branches: Vec<Branch<'s>>,
}

impl<'s> Place<'s> {
    pub fn new(root: &'s Value, name: &'s str, schemas: &[&'s Value]) -> Self {
        Self { root, name, branches: unfold(root, schemas, &mut { FUEL }) }
    }

    pub fn is_understood(&self) -> bool {
        !self.branches.is_empty()
    }

    fn said(&self, keyword: &'static str) -> &'s str {
        self.branches.iter().find_map(|branch| branch.text(keyword)).unwrap_or_default()
    }

    fn role(&self) -> Role {
        match Role::of(self.name, self.said("format"), self.said("description")) {
            Role::Other if may_be_path(self.name, self.said("description")) => Role::File,
            role => role,
        }
    }

    /// The members of its enums, or `false` and `true`, in the schema's order.
    pub fn choices(&self) -> impl Iterator<Item = &'s Value> {
        self.branches.iter().flat_map(choices_of).filter(|choice| !choice.is_null())
    }

    /// Whether it takes a value of one of these types that is not from a list of choices.
    fn takes(&self, wanted: &[&str]) -> bool {
        let mut open = self.branches.iter().filter(|branch| members_of(branch).is_none());
        open.any(|branch| types(branch, false).iter().any(|name| wanted.contains(name)))
    }

    /// Whether we can invent a value for it.
    pub fn is_open(&self) -> bool {
        self.takes(&["string", "integer", "array", "object"])
    }

    /// Whether any value of ours would be harmless here.
    pub fn takes_harmless_value(&self, effects: &Effects) -> bool {
        let takes_text = || self.takes(&["string", "array", "object"]);
        !self.is_bound(effects)
            && (!effects.may_destroy() || takes_text() || self.takes_id(effects))
    }

    /// Whether a call without it may act on everything, or on something of the server's choice.
    pub fn must_be_given(&self, effects: &Effects) -> bool {
        let mut defaults = self.branches.iter().flat_map(|branch| branch.all("default"));
        let default =
            defaults.find(|it| !it.is_null() && *it != "" && **it != Value::Array(vec![]));
        let (role, takes_text) = (self.role(), self.takes(&["string", "array", "object"]));
        if takes_text && (role.is_path() || default.and_then(Value::as_str).is_some_and(is_file)) {
            return true;
        }
        !effects.seems_to_read
            && (takes_text && (role == Role::Filter || default.is_some() && effects.may_destroy())
                || role == Role::Id && default.is_some() && self.is_open())
    }

    /// Whether its value may be a bound or an exception, and so select all that it does not match.
    pub fn is_bound(&self, effects: &Effects) -> bool {
        match effects.may_destroy() {
            true => speaks_of_range(self.name) || speaks_of_range(self.said("description")),
            false => !effects.seems_to_read && speaks_of_range(self.name),
        }
    }

    /// Whether it takes a number such as `max_entries`.
    pub fn is_limit(&self) -> bool {
        names_limit(self.name) && self.role() != Role::Id && self.takes(&["integer"])
    }

    /// Whether a number here is plainly an id, and so no count, age or other threshold.
    pub fn takes_id(&self, effects: &Effects) -> bool {
        let is_end = |word: &String| ["max", "min", "last", "from", "to"].contains(&word.as_str());
        matches!(&nouns(self.name)[..], [noun, last] if last == "id" && !is_end(noun))
            || self.names_victim(effects)
    }

    /// Whether it says which one of the things that the tool is named for it acts on. Any other
    /// property, such as a reason or a new name, leaves the victims to the server.
    pub fn names_victim(&self, effects: &Effects) -> bool {
        let (object, removes) = (effects.object.as_deref(), effects.loss == Some(Loss::Removes));
        let own = nouns(self.name);
        let is_named = match &own.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["path"] if object.is_none() => removes,
            _ if self.role().is_path() => object == Some("path"),
            ["id"] => true,
            ["name" | "key"] => removes,
            // In the plural it may be how many.
            [noun] => removes && object == Some(noun) && !self.name.ends_with('s'),
            [noun, "id"] => object == Some(noun),
            [noun, "name" | "key" | "number"] => removes && object == Some(noun),
            _ => false,
        };
        // A search may take whatever comes nearest.
        let is_search = matches!(self.role(), Role::Filter | Role::Content);
        is_named && !is_search && !effects.is_sweeping && !self.is_bound(effects)
    }

    pub fn item(&self, index: usize) -> Self {
        let of_part = |part: &&'s Map<String, Value>| {
            let (tuple, rest) = match part.get("items") {
                Some(Value::Array(tuple)) => (&tuple[..], part.get("additionalItems")),
                rest => (part.get("prefixItems").map_or(&[][..], list), rest),
            };
            tuple.get(index).or(rest)
        };
        let branch = self.branches.iter().find(|branch| types(branch, false).contains(&"array"));
        let parts = branch.into_iter().flat_map(|branch| &branch.parts);
        Self::new(self.root, self.name, &Vec::from_iter(parts.filter_map(of_part)))
    }

    /// Its properties, as the branch that suits these members has them.
    pub fn properties(&self, members: &Map<String, Value>) -> Vec<Property<'s>> {
        let suits = |branch: &&Branch<'s>| {
            let is_allowed = |(key, member): (&String, &Value)| {
                let fixed = declared(branch).filter(|(name, _)| name == key);
                let mut fixed = fixed.map(|(_, schema)| schema.member("const")).peekable();
                fixed.peek().is_some() && fixed.flatten().all(|only| only == member)
            };
            required(branch).all(|key| members.contains_key(key)) && members.iter().all(is_allowed)
        };
        let mut objects = self.branches.iter().filter(|it| types(it, true).contains(&"object"));
        let Some(branch) = objects.clone().find(suits).or(objects.next()) else { return vec![] };
        let mut properties: Vec<Property> = Vec::new();
        for name in declared(branch).map(|(name, _)| name).chain(required(branch)) {
            if properties.iter().all(|known| known.place.name != name) {
                let schemas = branch.all("properties").filter_map(|all| all.get(name));
                let place = Self::new(self.root, name, &Vec::from_iter(schemas));
                let is_required = required(branch).any(|key| key == name);
                properties.push(Property { place, is_required });
            }
        }
        properties
    }

    /// A place of which the schema says nothing.
    pub fn undeclared(&self) -> Self {
        Self::new(self.root, "", &[])
    }
}

pub(crate) struct Property<'s> {
    pub place: Place<'s>,
    pub is_required: bool,
}

fn declared<'s>(branch: &Branch<'s>) -> impl Iterator<Item = (&'s str, &'s Value)> {
    let all = branch.all("properties").filter_map(Value::as_object).flatten();
    all.map(|(name, schema)| (name.as_str(), schema))
}

fn required<'s>(branch: &Branch<'s>) -> impl Iterator<Item = &'s str> {
    branch.all("required").flat_map(names).chain(branch.present.iter().copied())
}

fn members_of<'s>(branch: &Branch<'s>) -> Option<&'s [Value]> {
    branch.all("const").map(std::slice::from_ref).chain(branch.all("enum").map(list)).next()
}

fn choices_of<'s>(branch: &Branch<'s>) -> &'s [Value] {
    static BOOLEANS: [Value; 2] = [Value::Bool(false), Value::Bool(true)];
    let is_boolean = |it: &Value| it == "boolean" || names(it).any(|name| name == "boolean");
    members_of(branch).unwrap_or(if branch.all("type").any(is_boolean) { &BOOLEANS } else { &[] })
}

fn is_file(text: &str) -> bool {
    text.contains(['/', '\\', '*'])
        || text.rsplit_once('.').is_some_and(|(stem, extension)| {
            !stem.is_empty() && extension.starts_with(char::is_alphabetic)
        })
}
