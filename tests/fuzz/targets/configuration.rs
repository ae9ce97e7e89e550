#![no_main]

use std::io::Write;

// The data is a YAML file, and then a file of encryption keys.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut file = tempfile::NamedTempFile::new().expect("there is room");
    file.write_all(data).expect("there is room");
    drop(quorate::Config::from_flags([format!("--config-file={}", file.path().display())]));
    drop(key_file::read(Some(file.path())));
});

#[path = "../../../src/config/key_file.rs"]
mod key_file;
