//! Passes a copy of the database to a reader that may be slow: a backup's client, or a peer.
//!
//! While a [`ReadView`] is held the database reuses no page, so its file grows with every flush. How far
//! it has grown decides where the next chunk goes:
//!
//! ```text
//! under 32 MiB                    to memory, two chunks at most, so the reader sets the pace
//! from 32 MiB, with disk space    to an unlinked, encrypted file, as fast as the disk takes it
//! from 128 MiB, without           nowhere: the copy fails
//! ```
//!
//! So a fast reader costs no disk, and a slow one holds the read view only for as long as it takes to
//! write the rest to the file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self as blocking, RecvTimeoutError};
use std::time::Duration;

use bytes::Bytes;
use quorate_runtime::encryption::EncryptionKey;
use tokio::sync::mpsc;

use crate::ReadView;
use crate::database::{Database, DatabaseSize};

const GROWTH_BYTES: u64 = 32 << 20;
/// On a disk with no room for the rest of the copy, the reader is given up at this growth.
const GROWTH_BYTES_MAX: u64 = 128 << 20;
/// This much of the disk is left to the log and the database.
const RESERVE_BYTES: u64 = 128 << 20;
const CHUNKS_IN_MEMORY: usize = 2;
/// How often the file's size is looked at while the reader is waited for.
const POLL: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("the reader has gone")]
    Closed,
    #[error("the reader is too slow, and the disk has no room to keep the rest for it")]
    NoRoom,
    #[error("cannot keep the rest on disk for a slow reader: {0}")]
    Io(#[from] io::Error),
}

/// Chunks come out in the order in which they went in.
pub fn spool(dir: PathBuf) -> (SpoolWriter, mpsc::UnboundedReceiver<SpoolChunk>) {
    let ((chunks, reader), (release, released)) = (mpsc::unbounded_channel(), blocking::channel());
    let writer = SpoolWriter {
        chunks,
        release,
        released,
        in_memory: 0,
        source: None,
        pushed_bytes: 0,
        dir,
        file: None,
        file_bytes: 0,
    };
    (writer, reader)
}

pub struct SpoolWriter {
    chunks: mpsc::UnboundedSender<SpoolChunk>,
    /// A message for each chunk that has left memory.
    release: blocking::Sender<()>,
    released: blocking::Receiver<()>,
    in_memory: usize,
    /// With its size when the read view was taken.
    source: Option<(Arc<dyn Database>, DatabaseSize)>,
    pushed_bytes: u64,
    dir: PathBuf,
    file: Option<Arc<SpoolFile>>,
    file_bytes: u64,
}

impl SpoolWriter {
    /// Names the read view that the chunks are made from.
    pub fn copy_of(&mut self, store: &ReadView) {
        let database = store.view.database.clone();
        let size = database.size();
        self.source = Some((database, size));
    }

    pub fn is_closed(&self) -> bool {
        self.chunks.is_closed()
    }

    /// Blocks for as long as waiting for the reader does no harm.
    pub fn push(&mut self, bytes: Bytes) -> Result<(), SpoolError> {
        let length = bytes.len() as u64;
        let location = loop {
            self.in_memory -= self.released.try_iter().count();
            let growth = self.growth();
            if self.is_closed() {
                return Err(SpoolError::Closed);
            } else if growth >= GROWTH_BYTES && self.has_room()? {
                break self.spill(&bytes)?;
            } else if growth >= GROWTH_BYTES_MAX {
                return Err(SpoolError::NoRoom);
            } else if self.in_memory < CHUNKS_IN_MEMORY {
                self.in_memory += 1;
                break ChunkLocation::Memory(bytes, self.release.clone());
            }
            if self.released.recv_timeout(POLL) != Err(RecvTimeoutError::Timeout) {
                self.in_memory -= 1;
            }
        };
        self.pushed_bytes += length;
        self.chunks.send(SpoolChunk(location)).map_err(|_| SpoolError::Closed)
    }

    /// How much the database's file has grown, leaving out what new data accounts for.
    fn growth(&self) -> u64 {
        let Some((database, then)) = &self.source else { return 0 };
        let now = database.size();
        let grown = now.file_bytes.saturating_sub(then.file_bytes);
        grown.saturating_sub(now.used_bytes.saturating_sub(then.used_bytes))
    }

    fn has_room(&self) -> io::Result<bool> {
        let whole = self.source.as_ref().map_or(0, |(_, then)| then.used_bytes);
        let disk = rustix::fs::statvfs(&self.dir)?;
        Ok(disk.f_bavail * disk.f_frsize >= whole.saturating_sub(self.pushed_bytes) + RESERVE_BYTES)
    }

    fn spill(&mut self, bytes: &[u8]) -> io::Result<ChunkLocation> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Arc::new(SpoolFile {
                file: Some(tempfile::tempfile_in(&self.dir)?),
                key: EncryptionKey::random(),
            })),
        };
        let (file, offset) = (file.clone(), self.file_bytes);
        let record = file.key.sealer().record_of(&offset.to_be_bytes(), bytes);
        file.open().write_all_at(&record, offset)?;
        self.file_bytes += record.len() as u64;
        Ok(ChunkLocation::Disk { file, offset, length: record.len() })
    }
}

pub struct SpoolChunk(ChunkLocation);

enum ChunkLocation {
    Memory(Bytes, blocking::Sender<()>),
    Disk { file: Arc<SpoolFile>, offset: u64, length: usize },
}

impl SpoolChunk {
    /// It may block.
    pub fn load(self) -> Result<Bytes, SpoolError> {
        match self.0 {
            ChunkLocation::Memory(bytes, release) => {
                // The writer may have finished.
                let _ = release.send(());
                Ok(bytes)
            }
            ChunkLocation::Disk { file, offset, length } => {
                let mut record = vec![0; length];
                file.open().read_exact_at(&mut record, offset)?;
                let held = file.key.open(&offset.to_be_bytes(), &mut record);
                Ok(Bytes::from(record).slice(held.map_err(io::Error::other)?))
            }
        }
    }
}

struct SpoolFile {
    file: Option<File>,
    /// Only this process ever has it.
    key: EncryptionKey,
}

impl SpoolFile {
    fn open(&self) -> &File {
        self.file.as_ref().expect("only `drop` takes it")
    }
}

/// Freeing a large file takes long, and the last chunk may be dropped on a thread that must not wait.
impl Drop for SpoolFile {
    fn drop(&mut self) {
        let file = self.file.take();
        // Without a thread it is closed here.
        let _ = std::thread::Builder::new().name("release".into()).spawn(move || drop(file));
    }
}
