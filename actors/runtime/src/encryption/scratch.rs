//! A temporary file without a name, under a key that exists only in this process's memory. Whatever a
//! crash leaves of it on the disk can never be read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::stream::{CHUNK_BYTES, STORED_CHUNK_BYTES, open_chunk};
use super::{EncryptionKey, OpeningReader, SealingWriter};

const BUFFER_BYTES: usize = 256 << 10;

pub struct ScratchWriter {
    out: SealingWriter<BufWriter<File>>,
    key: EncryptionKey,
    bytes: u64,
}

impl ScratchWriter {
    pub fn create(dir: &Path) -> io::Result<Self> {
        let file = BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile_in(dir)?);
        let key = EncryptionKey::random();
        Ok(Self { out: SealingWriter::new(file, &key, ""), key, bytes: 0 })
    }

    pub fn finish(self) -> io::Result<ScratchFile> {
        Ok(ScratchFile { file: self.out.finish()?.into_inner()?, key: self.key, bytes: self.bytes })
    }
}

impl Write for ScratchWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|written| self.bytes += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub struct ScratchFile {
    file: File,
    key: EncryptionKey,
    bytes: u64,
}

impl ScratchFile {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// From the start. Readers share the file's position, so a new one ends the last.
    pub fn reader(&self) -> io::Result<impl BufRead> {
        (&self.file).rewind()?;
        Ok(OpeningReader::new(BufReader::with_capacity(BUFFER_BYTES, &self.file), &self.key, ""))
    }

    pub fn read_exact_at(&self, mut buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let end = offset.checked_add(buffer.len() as u64).filter(|end| *end <= self.bytes);
        let end = end.ok_or(io::ErrorKind::UnexpectedEof)?;
        let [chunk_bytes, stored_chunk_bytes] = [CHUNK_BYTES, STORED_CHUNK_BYTES].map(|n| n as u64);
        let chunks = offset / chunk_bytes..end.div_ceil(chunk_bytes);
        let held = self.bytes.min(chunks.end * chunk_bytes) - chunks.start * chunk_bytes;
        let overhead = (chunks.end - chunks.start) * (stored_chunk_bytes - chunk_bytes);
        let mut stored = vec![0; (held + overhead) as usize];
        self.file.read_exact_at(&mut stored, chunks.start * stored_chunk_bytes)?;

        let mut skipped = (offset % chunk_bytes) as usize;
        for (number, record) in chunks.zip(stored.chunks_mut(STORED_CHUNK_BYTES)) {
            let chunk =
                &open_chunk(&self.key, ("", number), record)?[std::mem::take(&mut skipped)..];
            let wanted = chunk.len().min(buffer.len());
            buffer.write_all(&chunk[..wanted])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn any_part_reads_back_and_none_is_on_the_disk_in_the_clear() {
        for length in [2 * CHUNK_BYTES, 2 * CHUNK_BYTES + 100] {
            let data = Vec::from_iter(b"a secret, ".iter().copied().cycle().take(length));
            let mut writer = ScratchWriter::create(&std::env::temp_dir()).unwrap();
            writer.write_all(&data).unwrap();
            let file = writer.finish().unwrap();
            let edges = [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, length - 1, length];
            for (start, end) in edges.iter().flat_map(|start| edges.map(|end| (*start, end))) {
                let mut part = vec![0; end.saturating_sub(start)];
                file.read_exact_at(&mut part, start as u64).unwrap();
                assert_eq!(part, data[start..end.max(start)]);
            }
            assert!(file.read_exact_at(&mut [0; 2], length as u64 - 1).is_err());

            let (mut whole, mut stored) = (Vec::new(), vec![0; length]);
            file.reader().unwrap().read_to_end(&mut whole).unwrap();
            file.file.read_exact_at(&mut stored, 0).unwrap();
            assert!(whole == data && !stored.windows(6).any(|found| found == b"secret"));
        }
    }
}
