//! The files beneath the log, behind a trait so that a simulator can lose and tear writes.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const EXTENSION: &str = ".log";
/// Linux caches a long write as one piece, and walks all of it to sync any later change within it.
const WRITE_BYTES_MAX: usize = 64 << 10;

pub struct Geometry {
    /// A segment is closed by the first frame that takes it past this size.
    pub segment_bytes: u64,
    /// Syncing within a file is about twice as fast as syncing its growth, so zeros are laid ahead.
    pub runway_bytes: usize,
}

pub trait LogFiles: Send {
    fn geometry(&self) -> Geometry {
        Geometry { segment_bytes: 32 << 20, runway_bytes: 1 << 20 }
    }

    /// The segments' numbers, ascending. The list is durable, even if a crash cut a change to it short.
    fn list(&self) -> io::Result<Vec<u64>>;

    fn read(&self, segment: u64) -> io::Result<Vec<u8>>;

    /// Durable on return. It may be called again after it has failed.
    fn create(&mut self, segment: u64) -> io::Result<()>;

    /// Durable on return.
    fn remove(&mut self, segment: u64) -> io::Result<()>;

    /// Durable after [`Self::sync`].
    fn write(&mut self, segment: u64, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Durable after [`Self::sync`].
    fn truncate(&mut self, segment: u64, length: u64) -> io::Result<()>;

    fn sync(&mut self, segment: u64) -> io::Result<()>;

    /// How an operator would find the segment.
    fn name(&self, segment: u64) -> String;
}

pub struct DiskFiles {
    dir: PathBuf,
    open: Option<(u64, File)>,
    syncs: bool,
}

impl DiskFiles {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), open: None, syncs: true }
    }

    /// For `--unsafe-no-fsync`: a power loss then takes acknowledged writes with it.
    pub fn without_syncs(self) -> Self {
        Self { syncs: false, ..self }
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.dir.join(format!("{segment:016x}{EXTENSION}"))
    }

    fn file(&mut self, segment: u64) -> io::Result<&File> {
        let file = match self.open.take() {
            Some((number, file)) if number == segment => file,
            _ => OpenOptions::new().write(true).open(self.path(segment))?,
        };
        Ok(&self.open.insert((segment, file)).1)
    }

    fn sync_dir(&self) -> io::Result<()> {
        File::open(&self.dir)?.sync_all()
    }
}

impl LogFiles for DiskFiles {
    fn list(&self) -> io::Result<Vec<u64>> {
        self.sync_dir()?;
        let mut segments = Vec::new();
        for entry in fs::read_dir(&self.dir)? {
            let name = entry?.file_name();
            let stem = name.to_str().and_then(|name| name.strip_suffix(EXTENSION));
            segments.extend(stem.and_then(|stem| u64::from_str_radix(stem, 16).ok()));
        }
        segments.sort_unstable();
        Ok(segments)
    }

    fn read(&self, segment: u64) -> io::Result<Vec<u8>> {
        fs::read(self.path(segment))
    }

    fn create(&mut self, segment: u64) -> io::Result<()> {
        let mut options = OpenOptions::new();
        options
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(self.path(segment))?
            .sync_all()?;
        self.sync_dir()
    }

    fn remove(&mut self, segment: u64) -> io::Result<()> {
        fs::remove_file(self.path(segment))?;
        self.sync_dir()
    }

    fn write(&mut self, segment: u64, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (file, offsets) = (self.file(segment)?, (offset..).step_by(WRITE_BYTES_MAX));
        bytes
            .chunks(WRITE_BYTES_MAX)
            .zip(offsets)
            .try_for_each(|(part, at)| file.write_all_at(part, at))
    }

    fn truncate(&mut self, segment: u64, length: u64) -> io::Result<()> {
        self.file(segment)?.set_len(length)
    }

    fn sync(&mut self, segment: u64) -> io::Result<()> {
        if self.syncs { self.file(segment)?.sync_data() } else { Ok(()) }
    }

    fn name(&self, segment: u64) -> String {
        self.path(segment).display().to_string()
    }
}
