//! Reads `--encryption-key-file`. No error repeats anything of the file, since any part may be a key.
//!
//! ```text
//! # December
//! q0Xk2n…=     the first key encrypts all that is written
//! 7vTz9c…=     later keys only read
//! strict       data in the clear is refused
//! ```
//!
//! With `none` in place of the first key, all is written in the clear.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use quorate_runtime::encryption::{EncryptionKey, Keyring, Plaintext};

const FILE_BYTES_MAX: u64 = 64 << 10;
const MAKE_ONE: &str = "`openssl rand -base64 32` makes one";

/// Without a file there are no keys.
pub fn read(path: Option<&Path>) -> Result<Keyring, String> {
    let Some(path) = path else { return Ok(Keyring::default()) };
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)) {
        Ok(_) => parse(&bytes),
        Err(error) if error.kind() == ErrorKind::NotFound && is_a_key(path) => {
            return Err("encryption-key-file takes the name of a file, and was given a key".into());
        }
        Err(error) => Err(error.to_string()),
    }
    .map_err(|cause| format!("encryption-key-file {}: {cause}", path.display()))
}

fn is_a_key(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.ends_with('=') && key(text).is_ok())
}

fn key(text: &str) -> Result<EncryptionKey, String> {
    if text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err("is hexadecimal; `xxd -r -p | base64` converts it".into());
    }
    let bytes = STANDARD_NO_PAD.decode(text.trim_end_matches('=')).map_err(|_| {
        format!("is neither `none`, `strict`, nor a key in base64 and nothing else; {MAKE_ONE}")
    })?;
    let secret = bytes.as_slice().try_into();
    secret
        .map(EncryptionKey::new)
        .map_err(|_| format!("holds {} bytes, and a key has 32; {MAKE_ONE}", bytes.len()))
}

fn parse(bytes: &[u8]) -> Result<Keyring, String> {
    let text = match (bytes, std::str::from_utf8(bytes)) {
        _ if bytes.len() as u64 > FILE_BYTES_MAX => Err("it is larger than 64 KiB".into()),
        ([0xff, 0xfe, ..] | [0xfe, 0xff, ..], _) => Err("it is UTF-16; save it as UTF-8".into()),
        (_, Err(_)) if bytes.len() == 32 => {
            Err("it holds raw bytes; `base64` converts them".into())
        }
        (_, text) => {
            text.map_err(|_| format!("it is not text, and a key is in base64; {MAKE_ONE}"))
        }
    }?;
    let (mut keys, mut is_off, mut is_strict) = (Vec::new(), false, false);
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        match line.split('#').next().unwrap_or_default().trim() {
            "" => {}
            word if word.eq_ignore_ascii_case("strict") => is_strict = true,
            word if word.eq_ignore_ascii_case("none") && keys.is_empty() => is_off = true,
            word if word.eq_ignore_ascii_case("none") => {
                return Err(format!(
                    "line {number} says `none`, which turns encryption off only above the first key"
                ));
            }
            word => keys.push(key(word).map_err(|cause| format!("line {number} {cause}"))?),
        }
    }
    match (is_off, is_strict) {
        (true, true) => Err("`none` writes data in the clear, which `strict` refuses".into()),
        (true, false) => Ok(Keyring::new(keys, Plaintext::Written)),
        _ if keys.is_empty() => Err(format!("it holds no key; {MAKE_ONE}")),
        (false, false) => Ok(Keyring::new(keys, Plaintext::Read)),
        (false, true) => Ok(Keyring::new(keys, Plaintext::Refused)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "QUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUFBQUE=";
    const B: &str = "QkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkJCQkI=";

    #[test]
    fn a_file_works_however_it_was_saved() {
        let [a, b] = [b'A', b'B'].map(|byte| EncryptionKey::new(&[byte; 32]).id());
        for text in [
            format!("{A}\n{B}"),
            format!("\u{feff}{A}\r\n{B}\r\n"),
            format!("# keys\n\n  {A}\t# new\n{} \n\n", B.trim_end_matches('=')),
        ] {
            let keys = parse(text.as_bytes()).unwrap();
            assert_eq!((keys.current_id(), Vec::from_iter(keys.ids())), (Some(a), vec![a, b]));
            assert!(keys.find(None).is_ok());
        }
        let off = parse(format!("none\n{A}").as_bytes()).unwrap();
        assert!(off.current_id().is_none() && off.find(Some(a)).is_ok());
        assert!(parse(format!("{A}\nstrict").as_bytes()).unwrap().find(None).is_err());
    }

    #[test]
    fn a_mistake_is_named_and_the_key_is_not_repeated() {
        let utf16 = [0xfeff].into_iter().chain(A.encode_utf16()).flat_map(u16::to_le_bytes);
        for (bytes, cause) in [
            (b"\n# nothing\n".to_vec(), "holds no key"),
            (utf16.collect(), "UTF-16"),
            (vec![0xf8; 32], "raw bytes"),
            ("ab".repeat(32).into(), "hexadecimal"),
            (A[..24].into(), "line 1 holds 18 bytes"),
            (format!("{B}\nkey: {A}").into(), "line 2 is neither"),
            (format!("{A}{B}").into(), "line 1 is neither"),
            (format!("{A}\nnone").into(), "only above the first key"),
            (format!("none\n{A}\nstrict").into(), "which `strict` refuses"),
            (vec![b'\n'; 100_000], "larger than"),
        ] {
            let error = parse(&bytes).err().unwrap();
            assert!(error.contains(cause) && !error.contains(&A[..8]), "{error}");
        }
        let error = read(Some(Path::new(A))).err().unwrap();
        assert!(error.contains("was given a key") && !error.contains(&A[..8]), "{error}");
    }
}
