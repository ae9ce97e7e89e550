//! The write-ahead log: numbered segment files, each a sequence of checksummed frames.
//!
//! ```text
//! segment  0000000000000007.log, 32 MiB
//!          ┌─────────┬─────────┬─────────┬───────────────────────────────┐
//!          │ frame   │ frame   │ frame   │ zeros                         │
//!          └─────────┴─────────┴─────────┴───────────────────────────────┘
//! frame    ┌────────┬─────────────┬────────────┬─────────────────────────┐
//!          │ length │ payload CRC │ header CRC │ payload: a LogBatch     │
//!          └────────┴─────────────┴────────────┴─────────────────────────┘
//! payload  Entry 41, Entry 42, State { term, vote, commit }, the segment's length, an end mark
//! ```
//!
//! Records are only ever added. An `Entry` replaces any at or after its index, a `Reset` discards all
//! entries for a snapshot, and the last `State` counts.
//!
//! A frame is one group commit. It is synced before the next is written, so only the very last
//! frame can be torn. Every commit ends with the vote state, so any older segment can be removed.
//!
//! A segment's file has its full length before it is used, and each frame records that length. The
//! frame that closes a segment records the next one's. So a file that was cut or lost is never taken
//! for a write that a crash interrupted.

mod encryption;
mod files;
mod frame;
mod group_commit;
mod index;
mod recovery;
mod retention;
mod writer;

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use quorate_model::LogIndex;
use quorate_proto::quorate::LogBatch;
use quorate_proto::quorate::log_record::Kind;
use quorate_runtime::encryption::{KeyError, Sealer};
use quorate_runtime::{Fault, Stopwatch};

use frame::FramePlace;
use index::EntryIndex;
use retention::LogRetention;

pub use encryption::LogKeys;
pub use files::{DiskFiles, LogFiles, SegmentExtent, SegmentSizes};
pub use group_commit::{GroupCommit, LogEffect, LogEvent, LogRequest, LogWrite, WriteGroup};
pub use recovery::RecoveredLog;
pub use writer::LogWriter;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot use the log at {file}: {source}")]
    Io { file: String, source: io::Error },
    #[error(
        "the log is damaged in {file} at offset {offset}: {what}; \
         replace this member, or restore it from a backup"
    )]
    Damaged { file: String, offset: usize, what: &'static str },
    #[error("cannot use {file}: {source}")]
    Key { file: String, source: KeyError },
    /// Nothing was synced, so the same batch may be appended again.
    #[error("cannot write {file}: the disk is full")]
    Full { file: String },
    #[error("{0}; replace this member, or restore it from a backup")]
    Mismatch(String),
    #[error("the database ends at entry {applied} and the log begins at entry {first}")]
    DatabaseBehind { applied: u64, first: u64 },
}

impl From<LogError> for Fault {
    fn from(error: LogError) -> Self {
        match error {
            LogError::DatabaseBehind { .. } => Self::damage(error),
            _ => Self::new(error),
        }
    }
}

struct Segment {
    number: u64,
    /// Of its file.
    length: u64,
    highest_index: LogIndex,
}

impl Segment {
    fn new(number: u64, length: u64) -> Self {
        Self { number, length, highest_index: LogIndex(0) }
    }
}

/// What one frame took.
#[derive(Clone, Copy)]
pub struct AppendCost {
    pub bytes: u64,
    pub write: Duration,
    pub sync: Duration,
    /// Runs from the end of the sync.
    pub ended: Stopwatch,
}

pub struct Log {
    files: Box<dyn LogFiles>,
    closed: VecDeque<Segment>,
    open: Segment,
    /// Where the next frame goes, and how far the file has been written, be it with zeros.
    offset: u64,
    written: u64,
    index: EntryIndex,
    retention: LogRetention,
    keys: LogKeys,
    /// For the open segment.
    sealer: Option<Sealer>,
    buffer: Vec<u8>,
    /// The batch whose frame found the disk full, and is still in the buffer. Sealing it again would give
    /// other bytes, and a crash could then leave a mix of the two that looks like damage.
    unwritten: Option<LogBatch>,
}

impl Log {
    /// Returns once the batch is durable.
    pub fn append(&mut self, batch: &LogBatch) -> Result<AppendCost, LogError> {
        let (watch, bytes) = (Stopwatch::start(), frame::bytes_max(batch, self.sealer.is_some()));
        if self.offset + bytes > self.open.length {
            self.make_room(bytes)?;
        }
        self.write_frame(batch, watch)
    }

    fn write_frame(
        &mut self,
        batch: &LogBatch,
        mut watch: Stopwatch,
    ) -> Result<AppendCost, LogError> {
        let (number, zero_fill_bytes) = (self.open.number, self.files.sizes().zero_fill_bytes);
        if self.unwritten.take().as_ref() != Some(batch) {
            let place = FramePlace { segment: number, offset: self.offset };
            self.buffer.clear();
            self.keys.frame(&mut self.sealer, place, &mut self.buffer, |out| {
                frame::encode_batch(batch, self.open.length, out);
            });
        }
        let frame = self.offset..self.offset + self.buffer.len() as u64;
        // For large frames the zeros would cost more than they save.
        if frame.end > self.written && self.buffer.len() < zero_fill_bytes / 8 {
            let room = self.open.length.max(frame.end) - frame.start;
            self.buffer.resize(zero_fill_bytes.min(room as usize), 0);
        }

        if let Err(source) = self.files.write(number, frame.start, &self.buffer) {
            self.buffer.truncate((frame.end - frame.start) as usize);
            self.unwritten = Some(batch.clone());
            return Err(write_error(&*self.files, number, source));
        }
        let write = watch.lap();
        self.files.sync(number).map_err(|source| io_error(&*self.files, number, source))?;
        let cost =
            AppendCost { bytes: frame.end - frame.start, write, sync: watch.lap(), ended: watch };
        self.written = self.written.max(frame.start + self.buffer.len() as u64);
        self.offset = frame.end;
        self.buffer.clear();
        self.buffer.shrink_to(4 * zero_fill_bytes);
        self.index_frame(batch, frame);
        Ok(cost)
    }

    fn index_frame(&mut self, batch: &LogBatch, frame: Range<u64>) {
        let stride_bytes = self.files.sizes().zero_fill_bytes as u64;
        for record in &batch.records {
            match &record.kind {
                Some(Kind::Entry(entry)) => {
                    self.open.highest_index = self.open.highest_index.max(LogIndex(entry.index));
                    self.index.add(entry.index, self.open.number, &frame, stride_bytes);
                }
                Some(Kind::Reset(point)) => {
                    self.closed.iter_mut().for_each(|old| old.highest_index = LogIndex(0));
                    self.open.highest_index = LogIndex(point.index);
                    self.index = EntryIndex::default();
                }
                Some(Kind::State(_)) | None => {}
            }
        }
    }

    /// Goes on in a segment that has room for a frame of this size.
    fn make_room(&mut self, frame_bytes: u64) -> Result<(), LogError> {
        let length = frame_bytes.max(self.files.sizes().segment_bytes);
        if self.offset == 0 {
            return self.allocate(self.open.number, length).map(|()| self.open.length = length);
        }
        let next = Segment::new(self.open.number + 1, length);
        self.allocate(next.number, length)?;
        let closing = LogBatch { next_segment_bytes: length, ..LogBatch::default() };
        self.write_frame(&closing, Stopwatch::start())?;
        self.switch_to(next);
        Ok(())
    }

    fn allocate(&mut self, number: u64, length: u64) -> Result<(), LogError> {
        let allocated = self.files.allocate(number, length);
        allocated.map_err(|source| write_error(&*self.files, number, source))
    }

    fn switch_to(&mut self, next: Segment) {
        self.closed.push_back(std::mem::replace(&mut self.open, next));
        (self.offset, self.written, self.sealer) = (0, 0, self.keys.sealer());
    }

    /// The batch in a payload that has passed its checksum.
    fn decode(&self, place: FramePlace, payload: Bytes) -> Result<LogBatch, LogError> {
        LogBatch::decode(self.plaintext(place, payload)?)
            .map_err(|_| self.damaged(place, "a frame cannot be decoded"))
    }

    fn damaged(&self, place: FramePlace, what: &'static str) -> LogError {
        let (file, offset) = (self.files.name(place.segment), place.offset as usize);
        LogError::Damaged { file, offset, what }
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
