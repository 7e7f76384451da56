//! What must hold for any input. The fuzz targets search for an input that breaks it, and
//! `suite/tests/fuzz_corpus.rs` checks it on the inputs of `corpus/`.

pub mod documents;
pub mod events;
pub mod json;
pub mod lines;
pub mod schema;
pub mod transcript;

/// Ways to cut bytes into reads: whole, singly, and in parts whose size the bytes decide.
fn cuts(data: &[u8]) -> [std::slice::Chunks<'_, u8>; 3] {
    [usize::MAX, 1, 2 + data.len() % 23].map(|size| data.chunks(size))
}
