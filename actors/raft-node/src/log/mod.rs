//! The write-ahead log: numbered segments, each a row of checksummed frames.
//!
//! A frame is one group commit. It is synced before the next is written, so only the very last
//! frame can be torn. Every frame ends with the vote state, so any older segment can be removed.

mod files;
mod frame;
mod recovery;
mod writer;

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use quorate_messages::{Fault, LogIndex, Stopwatch};
use quorate_proto::quorate::{LogBatch, log_record::Kind};

pub use files::{DiskFiles, Geometry, LogFiles};
pub use recovery::RecoveredLog;
pub use writer::{LogRequest, LogWrite, LogWriter, Persisted};

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot use the log at {file}: {source}")]
    Io { file: String, source: io::Error },
    #[error(
        "the log is damaged in {file} at offset {offset}: {what}; \
         replace this member, or restore it from a backup"
    )]
    Damaged { file: String, offset: usize, what: &'static str },
    /// Nothing was synced, so the same batch may be appended again.
    #[error("cannot write {file}: the disk is full")]
    Full { file: String },
    #[error("{0}; replace this member, or restore it from a backup")]
    Mismatch(String),
}

impl From<LogError> for Fault {
    fn from(error: LogError) -> Self {
        Self::new(error)
    }
}

struct Segment {
    number: u64,
    highest_index: LogIndex,
}

/// What one frame took.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub bytes: u64,
    pub write: Duration,
    pub sync: Duration,
}

pub struct Log {
    files: Box<dyn LogFiles>,
    closed: VecDeque<Segment>,
    open: Segment,
    /// Where the next frame goes, and how far the file reaches.
    offset: u64,
    length: u64,
    buffer: Vec<u8>,
}

impl Log {
    /// Returns once the batch is durable.
    pub fn append(&mut self, batch: &LogBatch) -> Result<Cost, LogError> {
        let mut watch = Stopwatch::start();
        let Geometry { segment_bytes, runway_bytes } = self.files.geometry();
        if self.offset >= segment_bytes {
            self.start_segment()?;
        }
        let number = self.open.number;
        self.buffer.clear();
        frame::encode(number, self.offset, batch, &mut self.buffer);
        let end = self.offset + self.buffer.len() as u64;
        // For large frames the zeros would cost more than they save.
        if end > self.length && self.buffer.len() < runway_bytes / 8 {
            self.buffer.resize(runway_bytes, 0);
        }

        let written = self.files.write(number, self.offset, &self.buffer);
        written.map_err(|source| write_error(&*self.files, number, source))?;
        let write = watch.lap();
        self.files.sync(number).map_err(|source| io_error(&*self.files, number, source))?;
        let cost = Cost { bytes: end - self.offset, write, sync: watch.lap() };
        self.length = self.length.max(self.offset + self.buffer.len() as u64);
        self.offset = end;
        self.buffer.clear();
        self.buffer.shrink_to(4 * runway_bytes);
        self.account(batch);
        Ok(cost)
    }

    fn account(&mut self, batch: &LogBatch) {
        for record in &batch.records {
            match &record.kind {
                Some(Kind::Entry(entry)) => {
                    self.open.highest_index = self.open.highest_index.max(LogIndex(entry.index));
                }
                Some(Kind::Reset(point)) => {
                    self.closed.iter_mut().for_each(|old| old.highest_index = LogIndex(0));
                    self.open.highest_index = LogIndex(point.index);
                }
                Some(Kind::State(_)) | None => {}
            }
        }
    }

    fn start_segment(&mut self) -> Result<(), LogError> {
        let number = self.open.number + 1;
        self.files.create(number).map_err(|source| write_error(&*self.files, number, source))?;
        self.switch_to(number);
        Ok(())
    }

    fn switch_to(&mut self, number: u64) {
        let next = Segment { number, highest_index: LogIndex(0) };
        self.closed.push_back(std::mem::replace(&mut self.open, next));
        (self.offset, self.length) = (0, 0);
    }

    /// Removes the oldest segments, as long as they hold no entry after `through`.
    pub fn trim(&mut self, through: LogIndex) -> Result<(), LogError> {
        // Until the open segment has a frame, the vote state is only in the one before it.
        let removable = |old: &mut Segment| self.offset > 0 && old.highest_index <= through;
        while let Some(Segment { number, .. }) = self.closed.pop_front_if(removable) {
            self.files.remove(number).map_err(|source| io_error(&*self.files, number, source))?;
        }
        Ok(())
    }
}

fn write_error(files: &dyn LogFiles, segment: u64, source: io::Error) -> LogError {
    match source.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            LogError::Full { file: files.name(segment) }
        }
        _ => io_error(files, segment, source),
    }
}

fn io_error(files: &dyn LogFiles, segment: u64, source: io::Error) -> LogError {
    LogError::Io { file: files.name(segment), source }
}
