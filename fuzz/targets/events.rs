#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| mcp_conform_fuzz::events::check(data));
