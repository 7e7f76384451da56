//! What mcp-conform knows about the Model Context Protocol, with no I/O: the ledger of
//! requirements, the rules that judge a transcript, the generators of input, and the report.

pub mod diff;
pub mod generate;
pub mod ledger;
pub mod report;
pub mod revision;
pub mod schema;
pub mod secrets;
pub mod shape;
pub mod wire;
