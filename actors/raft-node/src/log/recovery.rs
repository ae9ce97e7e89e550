//! Reads the log at start, repairs a torn tail, and reconciles the log with the database.
//!
//! A crash can tear only the last frame, which nobody was told of. All other damage may hide an
//! acknowledged write, so it is refused:
//!
//! | Found | Meaning | Result |
//! |---|---|---|
//! | the last frame is bad, and is short or has a sector of zeros | a torn write | it is dropped |
//! | the last frame is bad, and has all its sectors | damage | refused |
//! | a bad frame with any frame after it | damage | refused |
//! | a file is shorter than a frame records, or missing | damage | refused |
//!
//! The last good frame is then written and synced again, because the last run may have ended with a
//! failed sync of it.
//!
//! The database is flushed seldom, so it is usually behind the log. Say the log holds entries 10 to 20:
//!
//! | The database ends at | Result |
//! |---|---|
//! | 15, of the same term as the log's 15 | raft starts with 15 applied, and applies the rest as they are known to be committed |
//! | 30, or 15 of another term | a snapshot was installed just before the crash: the log is reset to follow it |
//! | 5 | entries 6 to 9 are nowhere: the database counts as damaged |

use std::collections::VecDeque;

use bytes::Bytes;
use quorate_model::LogIndex;
use quorate_proto::quorate::log_record::Kind;
use quorate_proto::quorate::{LogBatch, LogEntry, LogPoint, LogRecord, VoteState};
use quorate_runtime::encryption::KeyId;

use super::frame::{self, ParsedFrame};
use super::{
    EntryIndex, FramePlace, Log, LogError, LogFiles, LogKeys, Segment, SegmentExtent, io_error,
    write_error,
};
use crate::NUMBER_MAX;

/// Of the segments before the last so many, only what the database lacks stays in memory.
const SEGMENTS_IN_MEMORY: usize = 8;

/// A log that holds the database's last entry, or begins right after it.
#[derive(Debug, PartialEq)]
pub struct RecoveredLog {
    pub state: VoteState,
    /// The entry before `entries`.
    pub base: LogPoint,
    pub entries: VecDeque<LogEntry>,
}

/// What the records add up to.
#[derive(Default)]
struct Replay {
    state: Option<VoteState>,
    base: Option<LogPoint>,
    entries: VecDeque<LogEntry>,
    /// What the last frame says of the lengths of its segment and of the next.
    segment_bytes: u64,
    next_segment_bytes: u64,
    /// The last frame of the segment that was read last, as found.
    last_frame: Bytes,
    has_encrypted_frame: bool,
    /// The segments with a frame that lacks the current key, ascending.
    stale_segments: Vec<u64>,
}

impl Log {
    /// `applied` is the last entry in the database.
    pub fn open(
        files: Box<dyn LogFiles>,
        keys: LogKeys,
        applied: LogPoint,
    ) -> Result<(Self, RecoveredLog), LogError> {
        if applied.index.max(applied.term) > NUMBER_MAX {
            return Err(LogError::Mismatch("the database's last entry is out of range".into()));
        }
        let (mut log, replay) = Self::read_and_rekey(files, keys, applied.index)?;
        let last_frame = replay.last_frame.clone();
        let recovered = replay.reconcile(applied)?;
        log.rewrite_tail(&last_frame)?;
        if recovered.entries.is_empty() {
            log.append_records([Kind::Reset(recovered.base), Kind::State(recovered.state)])?;
        }
        Ok((log, recovered))
    }

    /// Readies a log, or starts one, for a database that is still to come. Returns the entry that
    /// the database must reach.
    pub fn await_database(files: Box<dyn LogFiles>, keys: LogKeys) -> Result<LogIndex, LogError> {
        let (mut log, replay) = Self::read_and_rekey(files, keys, 0)?;
        if replay.state.is_none() {
            log.rewrite_tail(&replay.last_frame)?;
            log.append_records([Kind::State(VoteState::default())])?;
        }
        Ok(LogIndex(replay.first_index().map_or(0, |first| first.saturating_sub(1))))
    }

    /// Nothing is rewritten unless the whole log is sound.
    fn read_and_rekey(
        files: Box<dyn LogFiles>,
        keys: LogKeys,
        applied: u64,
    ) -> Result<(Self, Replay), LogError> {
        let (mut log, replay) = Self::read(files, keys, applied)?;
        log.files.remove_draft().map_err(|source| io_error(&*log.files, 0, source))?;
        if replay.stale_segments.is_empty() {
            return Ok((log, replay));
        }
        log.rekey({ replay }.stale_segments)?;
        Self::read(log.files, log.keys, applied)
    }

    fn read(
        mut files: Box<dyn LogFiles>,
        keys: LogKeys,
        applied: u64,
    ) -> Result<(Self, Replay), LogError> {
        let mut numbers = files.list().map_err(|source| io_error(&*files, 0, source))?;
        if numbers.is_empty() {
            if applied > 1 {
                return Err(LogError::Mismatch(
                    "the database has data, but the log is gone".into(),
                ));
            }
            files.allocate(0, 0).map_err(|source| write_error(&*files, 0, source))?;
            numbers.push(0);
        }
        if let Some(pair) = numbers.windows(2).find(|pair| pair[0] + 1 != pair[1]) {
            return Err(LogError::Mismatch(format!("{} is missing", files.name(pair[0] + 1))));
        }

        // The next segment is made before a frame closes the open one, and a crash may come between.
        let is_unused = |number| {
            let (_, bytes) = contents(&*files, number)?;
            Ok::<_, LogError>(is_blank(&bytes))
        };
        let unused = match numbers[..] {
            [_, .., last] if is_unused(last)? => numbers.pop(),
            _ => None,
        };

        let open = Segment::new(numbers[0], 0);
        let (closed, index, buffer) = (VecDeque::new(), EntryIndex::default(), Vec::new());
        let mut log = Self {
            files,
            closed,
            open,
            offset: 0,
            written: 0,
            index,
            retention: Default::default(),
            sealer: keys.sealer(),
            keys,
            buffer,
            unwritten: None,
        };
        let mut replay = Replay::default();
        for (place, &number) in numbers.iter().enumerate() {
            if place > 0 {
                log.switch_to(Segment::new(number, 0));
            }
            let still_to_read = numbers.len() - place - 1;
            log.read_segment(&mut replay, still_to_read == 0)?;
            if still_to_read >= SEGMENTS_IN_MEMORY {
                replay.forget_before(applied);
            }
        }
        match unused {
            Some(number) => log.check_length(number, replay.next_segment_bytes)?,
            None if replay.next_segment_bytes > 0 => {
                let name = log.files.name(log.open.number + 1);
                return Err(LogError::Mismatch(format!("{name} is missing")));
            }
            None => {}
        }
        Ok((log, replay))
    }

    fn check_length(&self, number: u64, recorded: u64) -> Result<(), LogError> {
        let extent = self.files.extent(number);
        let length = extent.map_err(|source| io_error(&*self.files, number, source))?.length;
        if length >= recorded {
            return Ok(());
        }
        let (file, offset) = (self.files.name(number), length as usize);
        Err(LogError::Damaged { file, offset, what: "the file has been cut short" })
    }

    /// Puts zeros over what is torn, and writes the last whole frame again. If that frame's sync
    /// failed, the kernel still shows it, but has marked it clean and would never write it.
    fn rewrite_tail(&mut self, last_frame: &[u8]) -> Result<(), LogError> {
        let (number, start) = (self.open.number, self.offset - last_frame.len() as u64);
        let mut tail = last_frame.to_vec();
        tail.resize((self.written - start) as usize, 0);
        let written = self.files.write(number, start, &tail);
        written.map_err(|source| write_error(&*self.files, number, source))?;
        self.files.sync(number).map_err(|source| io_error(&*self.files, number, source))?;
        self.open.length = self.open.length.max(self.files.sizes().segment_bytes);
        self.allocate(number, self.open.length)
    }

    fn append_records(&mut self, kinds: impl IntoIterator<Item = Kind>) -> Result<(), LogError> {
        let records = kinds.into_iter().map(|kind| LogRecord { kind: Some(kind) }).collect();
        self.append(&LogBatch { records, ..LogBatch::default() }).map(drop)
    }

    fn read_segment(&mut self, replay: &mut Replay, last: bool) -> Result<(), LogError> {
        let number = self.open.number;
        let (SegmentExtent { length, written }, file) = contents(&*self.files, number)?;
        (self.open.length, self.written) = (length, written);
        let name = self.files.name(number);
        let damaged = |offset, what| LogError::Damaged { file: name.clone(), offset, what };
        replay.segment_bytes = std::mem::take(&mut replay.next_segment_bytes);
        replay.last_frame.clear();

        let mut offset = 0;
        let rest_from = loop {
            match frame::at(number, &file, offset) {
                ParsedFrame::Whole { payload } => {
                    let key = KeyId::of_record(&file[payload.clone()]);
                    replay
                        .note_key(number, key, self.keys.keyring.current_id())
                        .map_err(|what| damaged(offset, what))?;
                    let place = FramePlace { segment: number, offset: offset as u64 };
                    let batch = self.decode(place, file.slice(payload.clone()))?;
                    self.index_frame(&batch, offset as u64..payload.end as u64);
                    replay.add(batch).map_err(|what| damaged(offset, what))?;
                    replay.last_frame = file.slice(offset..payload.end);
                    offset = payload.end;
                }
                ParsedFrame::Broken { end } => break end,
                ParsedFrame::Absent => break offset,
            }
        };

        self.check_length(number, replay.segment_bytes)?;
        if !is_blank(&file[offset..]) {
            // Any later frame, even a torn one, proves that this one had been synced.
            let is_frame = |later| !matches!(frame::at(number, &file, later), ParsedFrame::Absent);
            if !last
                || frame::was_whole(number, &file, offset)
                || (rest_from..file.len()).any(is_frame)
            {
                return Err(damaged(offset, "a frame fails its checksum"));
            }
            tracing::warn!(file = name, offset, "dropped a write that a crash had cut short");
        }
        self.offset = offset as u64;
        Ok(())
    }
}

/// The bytes reach as far as the file has been written.
fn contents(files: &dyn LogFiles, number: u64) -> Result<(SegmentExtent, Bytes), LogError> {
    let read =
        |extent: SegmentExtent| files.read(number, 0..extent.written).map(|b| (extent, b.into()));
    files.extent(number).and_then(read).map_err(|source| io_error(files, number, source))
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}

impl Replay {
    fn first_index(&self) -> Option<u64> {
        self.base.map(|base| base.index + 1).or(self.entries.front().map(|entry| entry.index))
    }

    fn note_key(
        &mut self,
        segment: u64,
        key: Option<KeyId>,
        current: Option<KeyId>,
    ) -> Result<(), &'static str> {
        if std::mem::replace(&mut self.has_encrypted_frame, key.is_some()) && key.is_none() {
            return Err("a frame in the clear follows an encrypted one");
        }
        if key != current && self.stale_segments.last() != Some(&segment) {
            self.stale_segments.push(segment);
        }
        Ok(())
    }

    fn add(&mut self, batch: LogBatch) -> Result<(), &'static str> {
        self.segment_bytes = batch.segment_bytes;
        self.next_segment_bytes = batch.next_segment_bytes;
        for record in batch.records {
            match record.kind.ok_or("a record is of an unknown kind")? {
                Kind::State(VoteState { term, commit: index, .. })
                | Kind::Reset(LogPoint { term, index })
                | Kind::Entry(LogEntry { term, index, .. })
                    if term.max(index) > NUMBER_MAX =>
                {
                    return Err("a term or an index is out of range");
                }
                Kind::State(state) => self.state = Some(state),
                Kind::Reset(base) => {
                    self.base = Some(base);
                    self.entries.clear();
                }
                Kind::Entry(entry) => {
                    let first = self.first_index().unwrap_or(entry.index);
                    if entry.index < first && self.base.is_some() {
                        return Err("an entry lies before the log's start");
                    }
                    let kept = entry.index.saturating_sub(first) as usize;
                    if kept > self.entries.len() {
                        return Err("entries are missing before this frame");
                    }
                    self.entries.truncate(kept);
                    self.entries.push_back(entry);
                }
            }
        }
        Ok(())
    }

    /// A leader may have kept many gigabytes for a follower.
    fn forget_before(&mut self, applied: u64) {
        while self.entries.pop_front_if(|entry| entry.index < applied).is_some() {
            self.base = None;
        }
    }

    fn reconcile(mut self, applied: LogPoint) -> Result<RecoveredLog, LogError> {
        let first = self.first_index().unwrap_or(applied.index + 1);
        if first > applied.index + 1 {
            return Err(LogError::DatabaseBehind { applied: applied.index, first });
        }
        if self.state.is_none() && applied.index > 1 {
            return Err(LogError::Mismatch("the database has data, but the log is empty".into()));
        }

        let mut base = applied;
        if first <= applied.index {
            let found = self.entries.get((applied.index - first) as usize);
            if found.is_none_or(|entry| entry.term != applied.term) {
                // A snapshot was installed, and a crash came before the log could say so.
                self.entries.clear();
            } else if let Some(known) = self.base {
                base = known;
            } else if let Some(oldest) = self.entries.pop_front() {
                base = LogPoint { index: oldest.index, term: oldest.term };
            }
        }

        let mut state = self.state.unwrap_or_default();
        if state.term < applied.term {
            (state.term, state.vote) = (applied.term, 0);
        }
        // The commit index is written lazily, so the database may know better.
        state.commit = state.commit.clamp(applied.index, base.index + self.entries.len() as u64);
        Ok(RecoveredLog { state, base, entries: self.entries })
    }
}
