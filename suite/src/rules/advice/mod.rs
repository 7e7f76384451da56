//! What is legal, but known to break a host, confuse a model or endanger a user. The ledger names
//! the host and the report behind each rule.

mod limits;
pub mod replies;
mod schemas;
pub mod timing;
pub mod tools;

/// A rough count of a model's tokens: four ASCII characters make one, and so does any other.
fn tokens(text: &str) -> usize {
    let ascii = text.bytes().filter(u8::is_ascii).count();
    ascii / 4 + (text.chars().count() - ascii)
}
