//! How keys and names, which may be any bytes, are shown to people.

use std::fmt::Write;

use crate::KeyRange;

/// A key or a name is cut to this many bytes in a span, a log line or a page.
pub const SHOWN_BYTES_MAX: usize = 256;
const REDACTED: &str = "[redacted]";

/// A byte that is not text, or that would be invisible or move the cursor or the order of the text, becomes `\xNN`.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    let as_hex = |bytes: &[u8], text: &mut String| {
        bytes.iter().for_each(|byte| write!(text, "\\x{byte:02x}").expect("a string takes all"));
    };
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\\' => text.push_str("\\\\"),
                '\0'..='\x1f'
                | '\x7f'..='\u{9f}'
                | '\u{61c}'
                | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{2069}'
                | '\u{feff}' => as_hex(c.encode_utf8(&mut [0; 4]).as_bytes(), &mut text),
                _ => text.push(c),
            }
        }
        as_hex(chunk.invalid(), &mut text);
    }
    text
}

/// As [`escape`], and `...` stands for what is past [`SHOWN_BYTES_MAX`].
pub fn shorten(bytes: impl AsRef<[u8]>) -> String {
    let bytes = bytes.as_ref();
    if bytes.len() <= SHOWN_BYTES_MAX {
        return escape(bytes);
    }
    let begins_a_character = |end: &usize| bytes[*end] & 0xc0 != 0x80;
    let end = (SHOWN_BYTES_MAX - 3..=SHOWN_BYTES_MAX).rfind(begins_a_character);
    escape(&bytes[..end.unwrap_or(SHOWN_BYTES_MAX)]) + "..."
}

/// At most [`SHOWN_BYTES_MAX`] of a name, in whole characters.
pub fn cut_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(SHOWN_BYTES_MAX)]
}

/// The bytes that [`escape`] made this of. `None` if a backslash begins nothing that it writes.
pub fn unescape(mut text: &[u8]) -> Option<Vec<u8>> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut bytes = Vec::new();
    loop {
        let (byte, rest) = match text {
            [] => return Some(bytes),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', b'x', high, low, rest @ ..] => ((digit(high)? * 16 + digit(low)?) as u8, rest),
            [b'\\', ..] => return None,
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        text = rest;
    }
}

/// In powers of 1,000, with one decimal below ten.
pub fn size(bytes: u64) -> String {
    let power = bytes.checked_ilog(1000).unwrap_or(0);
    let value = (bytes as f64 / 1000f64.powi(power as i32) * 10.0).round() / 10.0;
    let decimals = usize::from(value < 10.0 && power > 0);
    format!("{value:.decimals$} {}", ["B", "kB", "MB", "GB", "TB", "PB", "EB"][power as usize])
}

/// Whether spans, logs and pages name keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeyDisplay {
    Shown,
    #[default]
    Redacted,
}

impl KeyDisplay {
    pub fn of(self, key: &[u8]) -> String {
        if self == Self::Shown || key.is_empty() { shorten(key) } else { REDACTED.into() }
    }
}

/// `key` up to the end of its first so many parts after `start`. A part is at least one byte and then
/// a slash, so `/registry/pods/web` has two, as has `app/config/`.
pub fn leading_parts(key: &[u8], start: usize, parts: usize) -> &[u8] {
    let mut end = start.min(key.len());
    for _ in 0..parts {
        let rest = key.get(end + 1..).unwrap_or_default();
        let Some(slash) = rest.iter().position(|byte| *byte == b'/') else { break };
        end += slash + 2;
    }
    &key[..end]
}

/// The prefix under which `quorate top` counts a call for these keys.
pub fn activity_prefix(range: &KeyRange) -> &[u8] {
    let start = &range.start()[..range.start().len().min(64)];
    match (leading_parts(start, 0, 2), range) {
        ([], KeyRange::Between { .. }) => start,
        (parts, _) => parts,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_become_one_line_of_text_of_a_bounded_length() {
        let hostile = ["é\\x41\n\x1b[2J\u{202e}".as_bytes(), &[0xff]].concat();
        assert_eq!(escape(&hostile), r"é\\x41\x0a\x1b[2J\xe2\x80\xae\xff");
        assert_eq!(unescape(escape(&hostile).as_bytes()), Some(hostile));
        assert_eq!(unescape(br"\x4"), None);
        assert_eq!(shorten("k".to_owned() + &"é".repeat(200)), format!("k{}...", "é".repeat(127)));
        assert_eq!(shorten([b'k'; 256]), "k".repeat(256));
        assert_eq!(shorten([b'k'; 257]), "k".repeat(256) + "...");
        assert_eq!(KeyDisplay::Redacted.of(b"k"), "[redacted]");
    }

    #[test]
    fn a_part_ends_in_a_slash_and_does_not_begin_there() {
        for (key, start, parts, expected) in [
            ("/registry/pods/default/web", 0, 2, "/registry/pods/"),
            ("/registry/pods/default/web", 10, 1, "/registry/pods/"),
            ("/registry/pods/default/web", 9, 1, "/registry/pods/"),
            ("app/x", 0, 3, "app/"),
            ("plain", 0, 1, ""),
            ("a/b/", 2, 0, "a/"),
        ] {
            assert_eq!(leading_parts(key.as_bytes(), start, parts), expected.as_bytes());
        }
    }
}
