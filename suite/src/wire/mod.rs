//! From bytes to messages, keeping the offsets and the defects.

pub mod json;
pub(crate) mod ordinary;
pub(crate) mod scan;
pub mod sse;
