//! The files beneath the log, behind a trait so that a simulator can lose and tear writes.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

const EXTENSION: &str = ".log";
/// A segment's replacement, until it is whole.
const DRAFT: &str = "segment.new";
/// Linux caches a long write as one piece, and walks all of it to sync any later change within it.
const WRITE_BYTES_MAX: usize = 64 << 10;
/// With so many removed segments still open, the next removal waits.
const UNCLOSED_SEGMENTS_MAX: usize = 16;

pub struct SegmentSizes {
    /// The length that a segment is made with, unless its first frame needs more.
    pub segment_bytes: u64,
    /// Syncing allocated blocks is about twice as fast as syncing new ones, so this many zeros are written ahead.
    pub zero_fill_bytes: usize,
}

pub struct SegmentExtent {
    pub length: u64,
    /// Nothing has been written past this, so the rest reads as zeros.
    pub written: u64,
}

pub trait LogFiles: Send {
    fn sizes(&self) -> SegmentSizes {
        SegmentSizes { segment_bytes: 32 << 20, zero_fill_bytes: 1 << 20 }
    }

    /// The segments' numbers, ascending. The list is durable, even if a crash cut a change to it short.
    fn list(&self) -> io::Result<Vec<u64>>;

    fn extent(&self, segment: u64) -> io::Result<SegmentExtent>;

    fn read(&self, segment: u64, range: Range<u64>) -> io::Result<Vec<u8>>;

    /// Makes sure that the segment exists, and is at least this long. Durable on return.
    fn allocate(&mut self, segment: u64, length: u64) -> io::Result<()>;

    /// Makes the segment hold these bytes, and zeros up to this length. Atomic, and durable on return.
    fn replace(&mut self, segment: u64, bytes: &[u8], length: u64) -> io::Result<()>;

    /// Removes what a crash has left of a replacement.
    fn remove_draft(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Durable on return.
    fn remove(&mut self, segment: u64) -> io::Result<()>;

    /// Durable after [`Self::sync`].
    fn write(&mut self, segment: u64, offset: u64, bytes: &[u8]) -> io::Result<()>;

    fn sync(&mut self, segment: u64) -> io::Result<()>;

    /// How an operator would find the segment.
    fn name(&self, segment: u64) -> String;
}

pub struct DiskFiles {
    dir: PathBuf,
    open: Option<(u64, File)>,
    syncs: bool,
    closer: Option<SyncSender<File>>,
}

/// Freeing a segment's pages and blocks takes tens of milliseconds, and all members remove theirs at the
/// same moment. The kernel frees them at the file's last close, so this thread spares the writes that wait.
fn start_closer() -> SyncSender<File> {
    let (sender, removed) = sync_channel(UNCLOSED_SEGMENTS_MAX);
    let thread = std::thread::Builder::new().name("log-closer".to_owned());
    drop(thread.spawn(move || removed.into_iter().for_each(drop)));
    sender
}

impl DiskFiles {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), open: None, syncs: true, closer: None }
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

fn write_in_parts(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let mut parts = bytes.chunks(WRITE_BYTES_MAX).zip((offset..).step_by(WRITE_BYTES_MAX));
    parts.try_for_each(|(part, at)| file.write_all_at(part, at))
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

    fn extent(&self, segment: u64) -> io::Result<SegmentExtent> {
        let (file, mut written) = (File::open(self.path(segment))?, 0);
        loop {
            match seek(&file, SeekFrom::Data(written)) {
                Err(Errno::NXIO) => {
                    return Ok(SegmentExtent { length: file.metadata()?.len(), written });
                }
                data => written = seek(&file, SeekFrom::Hole(data?))?,
            }
        }
    }

    fn read(&self, segment: u64, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        File::open(self.path(segment))?.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    fn allocate(&mut self, segment: u64, length: u64) -> io::Result<()> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(false).mode(0o600);
        let file = options.open(self.path(segment))?;
        if file.metadata()?.len() < length {
            file.set_len(length)?;
        }
        file.sync_all()?;
        self.sync_dir()
    }

    fn replace(&mut self, segment: u64, bytes: &[u8], length: u64) -> io::Result<()> {
        self.open = None;
        let (draft, mut options) = (self.dir.join(DRAFT), OpenOptions::new());
        let file = options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        write_in_parts(&file, 0, bytes)
            .and_then(|()| file.set_len(length))
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(&draft, self.path(segment)))
            .inspect_err(|_| drop(self.remove_draft()))?;
        self.sync_dir()
    }

    fn remove_draft(&mut self) -> io::Result<()> {
        let draft = self.dir.join(DRAFT);
        if draft.try_exists()? { fs::remove_file(draft) } else { Ok(()) }
    }

    fn remove(&mut self, segment: u64) -> io::Result<()> {
        let held = File::open(self.path(segment))?;
        fs::remove_file(self.path(segment))?;
        self.sync_dir()?;
        // If it has no thread, the file comes back in the error, and is closed here.
        drop(self.closer.get_or_insert_with(start_closer).send(held));
        Ok(())
    }

    fn write(&mut self, segment: u64, offset: u64, bytes: &[u8]) -> io::Result<()> {
        write_in_parts(self.file(segment)?, offset, bytes)
    }

    fn sync(&mut self, segment: u64) -> io::Result<()> {
        if self.syncs { self.file(segment)?.sync_data() } else { Ok(()) }
    }

    fn name(&self, segment: u64) -> String {
        self.path(segment).display().to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_segment_loses_its_name_at_once_and_its_space_soon_after() {
        let dir = tempfile::tempdir().unwrap();
        let mut files = DiskFiles::new(dir.path());
        for segment in 0..3 * UNCLOSED_SEGMENTS_MAX as u64 {
            files.allocate(segment, 1 << 20).unwrap();
            files.remove(segment).unwrap();
            assert_eq!(files.list().unwrap(), []);
        }
        let is_here = |entry: io::Result<fs::DirEntry>| {
            fs::read_link(entry.unwrap().path()).is_ok_and(|file| file.starts_with(dir.path()))
        };
        let began = quorate_runtime::Stopwatch::start();
        while fs::read_dir("/proc/self/fd").unwrap().any(is_here) {
            assert!(began.elapsed().as_secs() < 60, "a removed segment is still open");
            std::thread::yield_now();
        }
    }
}
