//! The shape model against the official `schema.json` of each revision.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use jsonschema::Validator;
use mcp_conform_suite::revision::Revision::{self, *};
use mcp_conform_suite::shape::{self, Mismatch};
use serde_json::{Map, Value, json};

/// Every deliberate difference, as a change to the official definitions.
fn amend(definitions: &mut Value, revision: Revision) {
    // The text limits completions to 100 values in every revision.
    definitions["CompleteResult"]["properties"]["completion"]["properties"]["values"]["maxItems"] =
        json!(100);

    // In schema.ts all parameters extend a base with `_meta`, which schema.json often loses.
    let metas = match revision {
        V20260728 => vec![],
        _ => vec![
            (
                "Request",
                json!({"type": "object", "properties": {"progressToken": {"type": ["string", "integer"]}}}),
            ),
            ("Notification", json!({"type": "object"})),
        ],
    };
    for (name, definition) in definitions.as_object_mut().unwrap() {
        let meta = metas.iter().find(|(suffix, _)| name.ends_with(suffix));
        if let (Some((_, meta)), Some(params)) =
            (meta, definition.pointer_mut("/properties/params"))
        {
            *params = json!({"allOf": [params.take(), {"properties": {"_meta": meta}}]});
        }
    }
    if revision != V20260728 {
        return;
    }

    // schema.ts allows null and fractions here; the generator of schema.json drops them.
    definitions["JSONValue"] = json!({});
    let elicited =
        &mut definitions["ElicitResult"]["properties"]["content"]["additionalProperties"];
    *elicited = json!({"anyOf": [elicited.take(), {"type": "number"}]});

    // The text makes `resultType` name the variant, and asks for one of the two fields.
    for (name, definition) in definitions.as_object_mut().unwrap() {
        if let Some(result_type) = definition.pointer_mut("/properties/resultType") {
            let word = if name == "InputRequiredResult" { "input_required" } else { "complete" };
            *result_type = json!({"const": word});
        }
    }
    definitions["InputRequiredResult"]["anyOf"] =
        json!([{"required": ["inputRequests"]}, {"required": ["requestState"]}]);
}

struct Official {
    revision: Revision,
    /// `definitions` or `$defs`.
    section: &'static str,
    document: Value,
}

type Judge = Box<dyn Fn(&Value) -> Vec<Mismatch>>;

/// A definition, and the function of ours that must agree with it.
struct Subject {
    name: String,
    validator: Validator,
    judge: Judge,
}

fn read(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

impl Official {
    fn load(spec: &Path, revision: Revision) -> Self {
        let mut document = read(spec.join(revision.as_str()).join("schema.json"));
        let section = if document.get("$defs").is_some() { "$defs" } else { "definitions" };
        amend(&mut document[section], revision);
        Self { revision, section, document }
    }

    fn definition(&self, name: &str) -> &Value {
        &self.document[self.section][name]
    }

    /// The names and methods of the messages in a union such as `ClientRequest`.
    fn members(&self, union: &str) -> Vec<(String, String)> {
        let member = |name: &str| {
            let method = self.definition(name)["properties"]["method"]["const"].as_str()?;
            Some((name.to_owned(), method.to_owned()))
        };
        let branches = self.definition(union)["anyOf"].as_array().into_iter().flatten();
        let names =
            branches.map(|branch| branch["$ref"].as_str().unwrap().rsplit('/').next().unwrap());
        names.chain([union]).filter_map(member).collect()
    }

    fn subject(&self, name: &str, judge: Judge) -> Subject {
        let mut schema = self.document.clone();
        schema["allOf"] = json!([{"$ref": format!("#/{}/{name}", self.section)}]);
        // The envelope is not part of the model.
        let definition = &mut schema[self.section][name];
        if definition["properties"].get("method").is_some() {
            definition["required"].as_array_mut().unwrap().retain(|key| key == "params");
            definition["properties"].as_object_mut().unwrap().retain(|key, _| key == "params");
        }
        let validator =
            jsonschema::options().should_validate_formats(false).build(&schema).unwrap();
        Subject { name: name.to_owned(), validator, judge }
    }

    fn subjects(&self) -> Vec<Subject> {
        let (revision, mut subjects) = (self.revision, Vec::new());
        for (union, call) in UNIONS {
            for (name, method) in self.members(union) {
                let judge =
                    move |message: &Value| call(&method, revision, message.get("params")).unwrap();
                subjects.push(self.subject(&name, Box::new(judge)));
            }
        }
        let mut results = self.members("ClientRequest");
        if revision == V20260728 {
            results.push(("InputRequiredRequest".into(), "tools/call".into()));
        }
        for (request, method) in results {
            let name = request.replace("Request", "Result");
            let name = if self.definition(&name).is_null() { "Result" } else { &name };
            let judge = move |result: &Value| shape::result(&method, revision, result);
            subjects.push(self.subject(name, Box::new(judge)));
        }
        if revision == V20251125 {
            let judge = move |result: &Value| shape::task_creation(revision, result);
            subjects.push(self.subject("CreateTaskResult", Box::new(judge)));
        }
        subjects
    }

    /// Values that together use every field and every alternative of a schema.
    fn instances(&self, schema: &Value) -> Vec<Value> {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.instances(self.document.pointer(&reference[1..]).unwrap());
        }
        if let Some(parts) = schema["allOf"].as_array() {
            let parts = parts.iter().map(|part| self.instances(part));
            return combine(parts.filter(|part| part[0].is_object()).collect());
        }
        if let (Some(branches), None) = (schema["anyOf"].as_array(), schema.get("type")) {
            return branches.iter().flat_map(|branch| self.instances(branch)).collect();
        }
        if let Some(values) = schema
            .get("const")
            .map(|only| vec![only.clone()])
            .or(schema["enum"].as_array().cloned())
        {
            return values;
        }
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("object") => {
                let named = schema["properties"].as_object().into_iter().flatten();
                let others = schema
                    .get("additionalProperties")
                    .filter(|_| schema.get("properties").is_none());
                let fields = named
                    .map(|(key, field)| (key.as_str(), field))
                    .chain(others.map(|field| ("a/b", field)));
                let parts = fields.map(|(key, field)| {
                    self.instances(field).into_iter().map(|value| json!({key: value})).collect()
                });
                combine(parts.collect())
            }
            Some("array") => {
                self.instances(&schema["items"]).into_iter().map(|item| json!([item])).collect()
            }
            Some("integer" | "number") => vec![json!(1)],
            Some("boolean") => vec![json!(true)],
            _ => vec![json!("text")],
        }
    }
}

type Call = fn(&str, Revision, Option<&Value>) -> Option<Vec<Mismatch>>;
const UNIONS: [(&str, Call); 4] = [
    ("ClientRequest", shape::client_call),
    ("ClientNotification", shape::client_call),
    ("ServerRequest", shape::server_call),
    ("ServerNotification", shape::server_call),
];

/// Merges one object of each part, often enough that each is used.
fn combine(parts: Vec<Vec<Value>>) -> Vec<Value> {
    let merged = |round: usize| {
        let objects =
            parts.iter().map(|part| part[round % part.len()].as_object().unwrap().clone());
        Value::Object(objects.flatten().collect::<Map<_, _>>())
    };
    (0..parts.iter().map(Vec::len).max().unwrap_or(1)).map(merged).collect()
}

fn descendants<'a>(value: &'a Value, pointer: String, found: &mut Vec<(String, &'a Value)>) {
    for (key, child) in value.as_object().into_iter().flatten() {
        descendants(child, format!("{pointer}/{}", key.replace('/', "~1")), found);
    }
    for (index, child) in value.as_array().into_iter().flatten().enumerate() {
        descendants(child, format!("{pointer}/{index}"), found);
    }
    found.push((pointer, value));
}

/// What to put in place of a value: other types and ranges, and for an object, itself without one
/// of its fields, or with all the fields that it has in any other place or revision.
fn mutations(value: &Value, field_names: &BTreeSet<String>) -> Vec<Value> {
    let mut all = json!([null, true, 7, -1, 0.5, "other", [], {}]).as_array().unwrap().clone();
    if let Some(members) = value.as_object() {
        for dropped in members.keys() {
            all.push(members.clone().into_iter().filter(|(key, _)| key != dropped).collect());
        }
        let strangers = field_names.iter().map(|name| (name.clone(), json!([null])));
        all.push(strangers.chain(members.clone()).collect());
    }
    if value[0].is_string() {
        all.extend([100, 101].map(|length| Value::from(vec![value[0].clone(); length])));
    }
    all
}

fn field_names(spec: &Path) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for revision in Revision::ALL {
        let (official, mut all) = (Official::load(spec, revision), Vec::new());
        descendants(&official.document, String::new(), &mut all);
        let objects = all.iter().filter_map(|(_, value)| value["properties"].as_object());
        names.extend(objects.flat_map(|properties| properties.keys().cloned()));
    }
    names
}

/// Panics with every disagreement on the instances and their mutations.
fn assert_agreement(cases: &[(&Subject, Value)], field_names: &BTreeSet<String>) {
    let (mut disagreements, mut seen, mut verdicts) = (BTreeSet::new(), BTreeSet::new(), [0, 0]);
    for (subject, instance) in cases {
        assert_eq!((subject.judge)(instance), [], "{} {instance}", subject.name);
        let (mut places, mut mutant) = (Vec::new(), instance.clone());
        descendants(instance, String::new(), &mut places);
        for (pointer, original) in places {
            let parent = instance.pointer(pointer.rsplit_once('/').unwrap_or_default().0).unwrap();
            if !seen.insert((&subject.name, pointer.clone(), parent.to_string())) {
                continue;
            }
            let mut mutations = mutations(original, field_names);
            let is_envelope = pointer.is_empty() && !subject.name.ends_with("Result");
            mutations.retain(|mutation| !is_envelope || mutation.is_object());
            for mutation in mutations {
                let shown = format!("{:.80}", mutation.to_string());
                *mutant.pointer_mut(&pointer).unwrap() = mutation;
                let (ours, valid) = ((subject.judge)(&mutant), subject.validator.is_valid(&mutant));
                verdicts[usize::from(valid)] += 1;
                if ours.is_empty() != valid {
                    disagreements
                        .insert(format!("{} {pointer} = {shown}: {ours:?}\n", subject.name));
                }
                let judged =
                    if subject.name.ends_with("Result") { &mutant } else { &mutant["params"] };
                for found in ours.iter().filter(|found| !found.pointer.is_empty()) {
                    assert_eq!(
                        judged.pointer(&found.pointer).is_none(),
                        found.is_missing(),
                        "{found:?}"
                    );
                }
            }
            *mutant.pointer_mut(&pointer).unwrap() = original.clone();
        }
    }
    println!("{} instances, mutants refused and accepted: {verdicts:?}", cases.len());
    assert!(verdicts.iter().all(|count| *count > 100), "{verdicts:?}");
    assert!(disagreements.is_empty(), "{}", String::from_iter(disagreements));
}

#[test]
#[ignore = "needs MCP_CONFORM_SHARED"]
fn agrees_on_derived_instances_and_their_mutations() {
    let spec = crate::shared().join("spec");
    let field_names = field_names(&spec);
    for revision in Revision::ALL {
        println!("{revision}");
        let official = Official::load(&spec, revision);
        let (subjects, mut cases) = (official.subjects(), Vec::new());
        for subject in &subjects {
            let instances = official.instances(official.definition(&subject.name));
            cases.extend(instances.into_iter().map(|instance| (subject, instance)));
        }
        assert_agreement(&cases, &field_names);
    }
}

#[test]
#[ignore = "needs MCP_CONFORM_SHARED"]
fn agrees_on_the_official_examples_and_their_mutations() {
    let spec = crate::shared().join("spec");
    let (subjects, mut cases) = (Official::load(&spec, V20260728).subjects(), Vec::new());
    for subject in &subjects {
        for suffix in ["", "Params", "Response"] {
            let folder = spec.join("2026-07-28/examples").join(format!("{}{suffix}", subject.name));
            for file in fs::read_dir(folder).into_iter().flatten() {
                let example = read(file.unwrap().path());
                cases.push(match suffix {
                    "Params" => (subject, json!({"params": example})),
                    "Response" => (subject, example["result"].clone()),
                    _ => (subject, example),
                });
            }
        }
    }
    // One example omits the caching fields that the text requires. The official schema lets it
    // pass only as an `InputRequiredResult`, which it does not claim to be.
    let examples = cases.len();
    cases.retain(|(subject, example)| {
        subject.name != "ReadResourceResult" || example.get("ttlMs").is_some()
    });
    assert_eq!(cases.len(), examples - 1);
    assert_agreement(&cases, &field_names(&spec));
}

#[test]
#[ignore = "needs MCP_CONFORM_SHARED"]
fn each_side_has_the_methods_of_the_revision_and_no_others() {
    let spec = crate::shared().join("spec");
    let officials = Revision::ALL.map(|revision| Official::load(&spec, revision));
    let methods = |official: &Official, unions: &[(&str, Call)]| -> BTreeSet<String> {
        unions
            .iter()
            .flat_map(|(union, _)| official.members(union))
            .map(|(_, method)| method)
            .collect()
    };
    let all: BTreeSet<_> =
        officials.iter().flat_map(|official| methods(official, &UNIONS)).collect();
    for (official, side) in
        officials.iter().flat_map(|o| UNIONS.chunks(2).map(move |side| (o, side)))
    {
        let (revision, (union, call)) = (official.revision, side[0]);
        let mut expected = methods(official, side);
        if (revision, union) == (V20260728, "ClientRequest") {
            // These come from the tasks extension.
            expected.extend(["tasks/get", "tasks/cancel"].map(String::from));
        }
        let ours = all.iter().filter(|method| call(method, revision, None).is_some());
        assert_eq!(ours.cloned().collect::<BTreeSet<_>>(), expected, "{revision} {union}");
    }
}
