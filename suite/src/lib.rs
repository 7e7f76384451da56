//! What mcp-conform knows about the Model Context Protocol, with no I/O: the ledger of
//! requirements, the rules that judge a transcript, the generators of input, and the report.

mod answering;
pub mod blame;
pub mod client;
pub mod codes;
pub mod diff;
pub mod evidence;
pub mod failure;
pub mod generate;
pub mod http;
pub mod json;
pub mod judge;
pub mod kind;
pub mod ledger;
pub mod limits;
pub mod made_up;
pub mod names;
pub mod policy;
pub mod recent;
pub mod reference;
pub mod report;
pub mod revision;
pub mod rules;
pub mod safety;
pub mod schema;
pub mod script;
pub mod sdk;
pub mod secrets;
pub mod session;
pub mod shape;
pub mod subject;
pub mod touch;
pub mod transcript;
pub mod verdict;
pub mod wire;
pub mod workload;
