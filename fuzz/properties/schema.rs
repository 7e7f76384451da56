//! For any schema, the values that we call valid or invalid are so, and a seed repeats them.

use mcp_conform_suite::generate::{Cases, Generator, ValueConstraints, seeded, smaller};
use mcp_conform_suite::revision::Revision;
use mcp_conform_suite::schema::{Schema, Validity};
use serde_json::Value;

/// How many systematic and how many invalid values are taken.
const EACH: usize = 4;

pub fn check(data: &[u8]) {
    let Ok(schema) = serde_json::from_slice::<Value>(data) else { return };
    let constraints = ValueConstraints::new("/scratch", data.len().is_multiple_of(2));
    let generator = Generator::new(&schema, &constraints);
    let validator = Schema::compile(&schema, Revision::V20241105).ok();
    let verdict = |value: &Value| validator.as_ref().map(|validator| validator.check(value));

    let random = generator.random(&mut seeded(1));
    assert_eq!(random, generator.random(&mut seeded(1)));
    let mut cases = Cases::new(&generator);
    let systematic = std::iter::from_fn(|| cases.next(&generator, 0)).take(EACH);
    for value in generator.plain().into_iter().chain(random).chain(systematic) {
        assert!(!matches!(verdict(&value), Some(Validity::Invalid(_))), "{value} is invalid");
        assert!(!smaller(&value, &constraints).contains(&value), "{value} shrinks to itself");
    }
    for invalid in generator.invalid().take(EACH) {
        let value = invalid.value;
        assert!(matches!(verdict(&value), Some(Validity::Invalid(_))), "{value} is not invalid");
    }
}
