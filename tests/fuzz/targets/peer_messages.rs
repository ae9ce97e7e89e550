#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| quorate_simulator::fuzzing::peer_messages(data));
