#![no_main]

use quorate_model::text::{escape, shorten, unescape};

#[allow(dead_code, reason = "only the reading is fuzzed")]
#[path = "../../../actors/mvcc-store/src/database/sorted_rows.rs"]
mod sorted_rows;

// A block of the database, and a key as it is shown to people.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    assert_eq!(unescape(escape(data).as_bytes()).as_deref(), Some(data));
    assert!(!shorten(data).contains(char::is_control));
    let Some(rows) = sorted_rows::SortedRows::parse(data.to_vec().into()) else { return };
    let mut key = Vec::new();
    for place in 0..rows.len() {
        rows.copy_key(place, &mut key);
        assert!(rows.first_from(&key) <= rows.len());
        assert!((place..=rows.len()).contains(&rows.first_from_nearby(place, &key)));
    }
});
