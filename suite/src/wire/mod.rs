//! From bytes to messages, keeping the offsets and the defects.

pub(crate) mod fast_parse;
pub mod json;
pub(crate) mod scan;
pub mod sse;
