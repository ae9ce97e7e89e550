//! A stream of any length, as a sequence of records.
//!
//! Each record holds one chunk, and its place is the stream's name and the chunk's number. Every chunk is
//! full but the last, which may be empty. So a stream that is cut, even between two records, does not end.

use std::io::{self, BufRead, Read, Write};

use super::{EncryptionKey, RECORD_OVERHEAD_BYTES, Sealer};

/// A page of etcd's snapshot file, so that reading one opens one record.
pub(super) const CHUNK_BYTES: usize = 4096;
pub(super) const STORED_CHUNK_BYTES: usize = CHUNK_BYTES + RECORD_OVERHEAD_BYTES;

fn place(name: &str, chunk: u64) -> Vec<u8> {
    [name.as_bytes(), &chunk.to_be_bytes()].concat()
}

pub(super) fn open_chunk<'r>(
    key: &EncryptionKey,
    (name, chunk): (&str, u64),
    record: &'r mut [u8],
) -> io::Result<&'r [u8]> {
    let held = key.open(&place(name, chunk), record).map_err(io::Error::other)?;
    Ok(&record[held])
}

/// The stream is whole only after [`Self::finish`].
pub struct SealingWriter<W> {
    out: W,
    sealer: Sealer,
    name: String,
    chunks: u64,
    /// Always short of a chunk.
    pending: Vec<u8>,
}

impl<W: Write> SealingWriter<W> {
    pub fn new(out: W, key: &EncryptionKey, name: &str) -> Self {
        Self { out, sealer: key.sealer(), name: name.to_owned(), chunks: 0, pending: Vec::new() }
    }

    fn write_chunk(&mut self) -> io::Result<()> {
        let record = self.sealer.record_of(&place(&self.name, self.chunks), &self.pending);
        self.pending.clear();
        self.chunks += 1;
        self.out.write_all(&record)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.write_chunk()?;
        self.out.flush().map(|()| self.out)
    }
}

impl<W: Write> Write for SealingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(CHUNK_BYTES - self.pending.len());
        self.pending.extend_from_slice(&bytes[..taken]);
        if self.pending.len() == CHUNK_BYTES {
            self.write_chunk()?;
        }
        Ok(taken)
    }

    /// A short chunk would end the stream, so it stays behind.
    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Gives no byte that it has not authenticated.
pub struct OpeningReader<R> {
    input: R,
    key: EncryptionKey,
    name: String,
    chunks: u64,
    chunk: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<R: Read> OpeningReader<R> {
    pub fn new(input: R, key: &EncryptionKey, name: &str) -> Self {
        let (key, name, chunk) = (key.clone(), name.to_owned(), io::Cursor::default());
        Self { input, key, name, chunks: 0, chunk, has_ended: false }
    }
}

impl<R: Read> BufRead for OpeningReader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.chunk.fill_buf()?.is_empty() && !self.has_ended {
            let mut record = Vec::with_capacity(STORED_CHUNK_BYTES);
            self.input.by_ref().take(STORED_CHUNK_BYTES as u64).read_to_end(&mut record)?;
            let chunk = open_chunk(&self.key, (&self.name, self.chunks), &mut record)?;
            (self.chunks, self.has_ended) = (self.chunks + 1, chunk.len() < CHUNK_BYTES);
            self.chunk = io::Cursor::new(chunk.to_vec());
        }
        self.chunk.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.chunk.consume(amount);
    }
}

impl<R: Read> Read for OpeningReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.chunk.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_read_whole_or_not_at_all() {
        let key = EncryptionKey::random();
        let read = |stored: &[u8], name| {
            let mut found = Vec::new();
            OpeningReader::new(stored, &key, name).read_to_end(&mut found).ok().map(|_| found)
        };
        for length in [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES, 3 * CHUNK_BYTES + 5] {
            let data = Vec::from_iter((0..length).map(|at| (at % 251) as u8));
            let mut writer = SealingWriter::new(Vec::new(), &key, "a");
            data.chunks(1000).for_each(|part| writer.write_all(part).unwrap());
            let stored = writer.finish().unwrap();
            assert_eq!(read(&stored, "a"), Some(data));
            assert_eq!(read(&stored, "b"), None);
            assert_eq!(read(&[&stored[..], &[0]].concat(), "a"), None);
            for cut in (0..stored.len()).step_by(STORED_CHUNK_BYTES).chain([stored.len() - 1]) {
                assert_eq!(read(&stored[..cut], "a"), None, "{length} bytes, cut at {cut}");
            }
            let mut records = Vec::from_iter(stored.chunks(STORED_CHUNK_BYTES));
            if records.len() > 2 {
                records.swap(0, 1);
                assert_eq!(read(&records.concat(), "a"), None);
            }
        }
    }
}
