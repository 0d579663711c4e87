//! Stored commits: no damage makes the reader panic, and what it accepts can be stored again.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| a2a_gateway_fuzz::read_commit(input));
