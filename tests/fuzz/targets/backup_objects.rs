#![no_main]

use std::io::{self, Read};

use quorate_archiver::{Catalog, Goal, decode_segment, read_full};
use quorate_model::Revision;
use quorate_runtime::encryption::{EncryptionKey, OpeningReader};

// Each four bytes name an object, and the lines do too. The whole is also each kind of object.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut catalog = Catalog::default();
    String::from_utf8_lossy(data).lines().for_each(|name| catalog.add(name));
    for [first, index, revision, time] in data.as_chunks().0.iter().take(16) {
        catalog.add(&match first {
            0..200 => format!("log/{first:020}-{index}-{revision}-{time}.log.zst"),
            _ => format!("full/{index:020}-{revision}-{time}.db.zst"),
        });
    }
    for goal in [Goal::Latest, Goal::Revision(Revision(100)), Goal::Time(100)] {
        drop(catalog.plans(goal));
    }
    if let Some(name) = catalog.segments.first() {
        let compressed = zstd::encode_all(data, 1).expect("it is in memory");
        drop(decode_segment(&compressed[..], "", *name));
    }
    drop(read_full(data, "", &mut io::sink()));
    let mut forged = OpeningReader::new(data, &EncryptionKey::new(&[7; 32]), "");
    assert!(forged.read_to_end(&mut Vec::new()).is_err());
});
