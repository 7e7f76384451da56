//! The requests for one tool, prompt or resource template: systematic ones first, then random ones
//! that lean toward whatever brought a new kind of reply.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::FixedState;
use iri_string::spec::UriSpec;
use iri_string::template::UriTemplateStr;
use iri_string::template::simple_context::SimpleContext;
use iri_string::types::UriStr;
use rand::RngExt;
use serde_json::{Map, Value, json};

use super::{CaseCoverage, Cases, Generator, Rng, ValueConstraints, pick, seeded};
use crate::json::JsonExt;
use crate::session::{Exchange, Kind};

/// After this many cases, random values take every third turn: a schema may have very many pairs.
const ONLY_SYSTEMATIC: usize = 96;
const MOST_KINDS: usize = 256;
const CORPUS_ENTRIES: usize = 32;
const LARGEST_CORPUS_ENTRY: usize = 4096;

pub struct Explorer {
    pub kind: Kind,
    /// The name, or the URI template.
    pub key: String,
    pub generator: Generator,
    /// The names of a prompt's arguments, or of a template's variables.
    pub parameters: Vec<String>,
    /// The same arguments fail a second time, so ordinary values must change from call to call.
    pub needs_fresh_values: bool,
    cases: Option<Cases>,
    rng: Rng,
    given: usize,
    kinds: HashSet<u64>,
    corpus: Vec<Value>,
}

impl Explorer {
    /// `definition` is an entry of the list of `kind`.
    pub fn new(kind: Kind, definition: &Value, constraints: &ValueConstraints, seed: u64) -> Self {
        let key = definition.text(kind.key()).unwrap_or_default().to_owned();
        let (mut properties, mut required) = (Map::new(), Vec::new());
        let arguments = if kind == Kind::Prompts { definition.list("arguments") } else { &[] };
        for argument in arguments {
            let Some(name) = argument.text("name") else { continue };
            let description = argument.text("description").unwrap_or_default();
            properties.insert(name.into(), json!({"type": "string", "description": description}));
            required.extend((argument.field("required") == true).then_some(name));
        }
        let template = UriTemplateStr::new(&key).ok().filter(|_| kind == Kind::Templates);
        for name in template.iter().flat_map(|template| template.variables()) {
            properties.insert(name.as_str().into(), json!({"type": "string"}));
            required.push(name.as_str());
        }
        required.sort_unstable();
        required.dedup();
        let parameters = properties.keys().cloned().collect();
        let built = json!({"type": "object", "properties": properties, "required": required});
        let schema = definition.member("inputSchema").filter(|_| kind == Kind::Tools);
        let generator = Generator::new(schema.unwrap_or(&built), constraints);
        let (kinds, corpus, rng) = (HashSet::default(), Vec::new(), seeded(seed));
        Self {
            kind,
            key,
            generator,
            parameters,
            needs_fresh_values: false,
            cases: None,
            rng,
            given: 0,
            kinds,
            corpus,
        }
    }

    pub fn method(&self) -> &'static str {
        match self.kind {
            Kind::Tools => "tools/call",
            Kind::Prompts => "prompts/get",
            Kind::Resources | Kind::Templates => "resources/read",
        }
    }

    /// The params of a request with these arguments. `None` if they make no legal request.
    pub fn params(&self, arguments: Value) -> Option<Value> {
        let members = arguments.as_object()?;
        if self.kind != Kind::Templates {
            let mut params = Map::with_capacity(3);
            params.insert("name".into(), self.key.as_str().into());
            params.insert("arguments".into(), arguments);
            return Some(params.into());
        }
        let mut context = SimpleContext::new();
        for (name, value) in members {
            context.insert(name.as_str(), value.as_str()?);
        }
        let uri =
            UriTemplateStr::new(&self.key).ok()?.expand::<UriSpec, _>(&context).ok()?.to_string();
        // Many servers and proxies refuse a longer URI, as they may.
        (uri.len() <= 2_000 && UriStr::new(&uri).is_ok()).then(|| json!({"uri": uri}))
    }

    /// The next systematic arguments, until there are no more.
    pub fn case(&mut self) -> Option<Value> {
        let cases = self.cases.get_or_insert_with(|| Cases::new(&self.generator));
        self.given += 1;
        cases.next(&self.generator, if self.needs_fresh_values { self.given + 8 } else { 0 })
    }

    /// Like `case`, but once each choice has been tried, every third value is random.
    pub fn case_or_random(&mut self) -> Option<Value> {
        if self.cases.as_ref().is_some_and(Cases::has_swept) && self.given % 3 == 2 {
            self.given += 1;
            return self.generator.random(&mut self.rng).or_else(|| self.case());
        }
        self.case()
    }

    /// The next arguments, without end.
    pub fn arguments(&mut self) -> Option<Value> {
        let case =
            (self.given < ONLY_SYSTEMATIC || self.rng.random_ratio(2, 3)).then(|| self.case());
        case.flatten().or_else(|| {
            let entry = pick(&mut self.rng, &self.corpus).filter(|_| self.rng.random_ratio(1, 3));
            let varied = entry.and_then(|entry| self.generator.vary(entry, &mut self.rng));
            varied.or_else(|| self.generator.random(&mut self.rng))
        })
    }

    /// Remembers the arguments of a reply of a new kind, and says whether it was one.
    pub fn observe(&mut self, exchange: &Exchange) -> bool {
        let is_new = self.kinds.len() < MOST_KINDS && self.kinds.insert(kind_of(exchange));
        let is_small = exchange.request.message.bytes.len() <= LARGEST_CORPUS_ENTRY;
        if is_new && is_small {
            if self.corpus.len() == CORPUS_ENTRIES {
                self.corpus.remove(0);
            }
            self.corpus.extend(exchange.request.params().member("arguments").cloned());
        }
        is_new
    }

    pub fn coverage(&self) -> Option<CaseCoverage> {
        Some(self.cases.as_ref()?.coverage(&self.generator))
    }
}

/// What a reply is like, apart from the values in it.
fn kind_of(exchange: &Exchange) -> u64 {
    let result = exchange.result();
    let content = result.list("content");
    let types = content.first().and_then(|block| block.text("type"));
    let members = result.field("structuredContent").as_object().map(Map::len);
    let complaint = exchange.complaint().unwrap_or_default();
    // Its ends are mostly fixed words, and its middle quotes the arguments.
    let ends = (
        complaint.split(' ').next(),
        complaint.rsplit(' ').next().filter(|w| w.bytes().all(|b| b.is_ascii_lowercase())),
    );
    let growth =
        (exchange.reply.bytes.len() / exchange.request.message.bytes.len().max(1)).checked_ilog2();
    FixedState::default().hash_one((
        exchange.code(),
        content.len().min(3),
        types,
        members,
        ends,
        growth,
    ))
}
