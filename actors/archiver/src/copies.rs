//! The copies of one object, which differ only in their encryption.
//!
//! ```text
//! NAME                       as first written, in the clear
//! NAME.0.9f31c07a5be2d848    as first written, with that key
//! NAME.1.40be7712aa0c93d5    rewritten once, with another key
//! NAME.2.plain               rewritten twice, in the clear
//! ```
//!
//! So a listing tells which keys a backup needs. The greatest copy counts, and a copy is deleted only after a
//! greater one has been stored. Even two leaders with different keys therefore never delete the last one.
//!
//! An encrypted copy is one sealed stream. Its place is the history and NAME, so it opens under no other.

use std::io::{self, BufRead, Write};

use quorate_runtime::encryption::{EncryptionKey, KeyId, Keyring, OpeningReader, SealingWriter};

const IN_THE_CLEAR: &str = "plain";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectCopy {
    pub generation: u32,
    pub key: Option<KeyId>,
}

impl ObjectCopy {
    pub fn first(key: Option<KeyId>) -> Self {
        Self { generation: 0, key }
    }

    /// The copy that replaces this one.
    pub fn next(self, key: Option<KeyId>) -> Self {
        Self { generation: self.generation + 1, key }
    }

    pub fn stored_name(self, object: &str) -> String {
        match (self.generation, self.key) {
            (0, None) => object.to_owned(),
            (generation, None) => format!("{object}.{generation}.{IN_THE_CLEAR}"),
            (generation, Some(key)) => format!("{object}.{generation}.{key}"),
        }
    }

    /// The object's name, and which of its copies this is.
    pub fn parse(stored_name: &str) -> (&str, Self) {
        let with_suffix = || {
            let (rest, key) = stored_name.rsplit_once('.')?;
            let (object, generation) = rest.rsplit_once('.')?;
            let copy = Self {
                generation: generation.parse().ok().filter(|generation| *generation < 1 << 31)?,
                key: u64::from_str_radix(key, 16).ok().map(KeyId),
            };
            (copy.stored_name(object) == stored_name).then_some((object, copy))
        };
        with_suffix().unwrap_or((stored_name, Self::default()))
    }

    /// Reads the object out of this copy's bytes.
    pub fn open<'r>(
        self,
        keys: &Keyring,
        (history, object): (&str, &str),
        stored: impl BufRead + 'r,
    ) -> io::Result<Box<dyn BufRead + 'r>> {
        Ok(match keys.find(self.key).map_err(io::Error::other)? {
            Some(key) => Box::new(OpeningReader::new(stored, key, &format!("{history}/{object}"))),
            None => Box::new(stored),
        })
    }
}

/// Writes to `out` a copy of the object that `write` gives.
pub fn write_copy(
    key: Option<&EncryptionKey>,
    (history, object): (&str, &str),
    out: &mut dyn Write,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let Some(key) = key else { return write(out).and_then(|()| out.flush()) };
    let mut sealing = SealingWriter::new(out, key, &format!("{history}/{object}"));
    write(&mut sealing)?;
    sealing.finish().map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_its_copy_only_in_the_form_that_the_archiver_writes() {
        for key in [None, Some(KeyId(0xab))] {
            for copy in [ObjectCopy::first(key), ObjectCopy::first(None).next(key)] {
                assert_eq!(ObjectCopy::parse(&copy.stored_name("a.log.zst")), ("a.log.zst", copy));
            }
        }
        for name in ["a.zst.0.plain", "a.zst.1.ab", "a.zst.01.plain", "a.zst.1.bak", "a.zst.bak"] {
            assert_eq!(ObjectCopy::parse(name), (name, ObjectCopy::default()));
        }
    }
}
