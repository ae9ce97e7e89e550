//! The SHA-256 at the end of a backup, for one that is read or written as a stream.

use std::io::{self, Write};

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use super::{BackupError, damaged};

/// Takes a backup in parts of any size.
pub struct ChecksumVerifier {
    sha: Context,
    /// The latest bytes, which are the checksum if no more follow.
    tail: Vec<u8>,
}

impl Default for ChecksumVerifier {
    fn default() -> Self {
        Self { sha: Context::new(&SHA256), tail: Vec::new() }
    }
}

impl ChecksumVerifier {
    pub fn update(&mut self, part: &[u8]) {
        self.tail.extend_from_slice(part);
        let settled = self.tail.len().saturating_sub(SHA256_OUTPUT_LEN);
        self.sha.update(&self.tail[..settled]);
        self.tail.drain(..settled);
    }

    pub fn finish(self) -> Result<(), BackupError> {
        match self.sha.finish().as_ref() == self.tail {
            true => Ok(()),
            false => Err(damaged("its sha256 does not match its contents")),
        }
    }
}

pub struct ChecksumWriter<'a> {
    sha: Context,
    out: &'a mut dyn Write,
}

impl<'a> ChecksumWriter<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self { sha: Context::new(&SHA256), out }
    }

    /// Appends the checksum of all that has been written.
    pub fn finish(self) -> io::Result<()> {
        self.out.write_all(self.sha.finish().as_ref())
    }
}

impl Write for ChecksumWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.out.write(bytes)?;
        self.sha.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_backup_passes_however_it_is_split() {
        let mut backup = Vec::new();
        let mut writer = ChecksumWriter::new(&mut backup);
        writer.write_all(&Vec::from_iter(0..200)).unwrap();
        writer.finish().unwrap();
        for part_bytes in [1, 31, 32, 33, 200, 1000] {
            let passes = |bytes: &[u8]| {
                let mut verifier = ChecksumVerifier::default();
                bytes.chunks(part_bytes).for_each(|part| verifier.update(part));
                verifier.finish().is_ok()
            };
            assert!(passes(&backup));
            assert!(!passes(&backup[1..]));
            assert!((0..backup.len()).all(|length| !passes(&backup[..length])));
        }
    }
}
