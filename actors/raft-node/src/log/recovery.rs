//! Reads the log at start, repairs a torn tail, and lines the log up with the database.

use std::collections::VecDeque;

use bytes::Bytes;
use prost::Message;
use quorate_messages::LogIndex;
use quorate_proto::quorate::{
    LogBatch, LogEntry, LogPoint, LogRecord, VoteState, log_record::Kind,
};

use super::frame::{self, Frame};
use super::{Log, LogError, LogFiles, Segment, io_error};
use crate::NUMBER_MAX;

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
}

impl Log {
    /// `applied` is the last entry in the database.
    pub fn open(
        files: Box<dyn LogFiles>,
        applied: LogPoint,
    ) -> Result<(Self, RecoveredLog), LogError> {
        if applied.index.max(applied.term) > NUMBER_MAX {
            return Err(LogError::Mismatch("the database's last entry is out of range".into()));
        }
        let (mut log, replay) = Self::read(files, applied.index <= 1)?;
        let recovered = replay.line_up(applied)?;
        log.seal_tail()?;
        if recovered.entries.is_empty() {
            log.append_records([Kind::Reset(recovered.base), Kind::State(recovered.state)])?;
        }
        Ok((log, recovered))
    }

    /// Readies a log, or starts one, for a database that is still to come. Returns the entry that
    /// the database must reach.
    pub fn await_database(files: Box<dyn LogFiles>) -> Result<LogIndex, LogError> {
        let (mut log, replay) = Self::read(files, true)?;
        if replay.state.is_none() {
            log.seal_tail()?;
            log.append_records([Kind::State(VoteState::default())])?;
        }
        Ok(LogIndex(replay.first_index().map_or(0, |first| first.saturating_sub(1))))
    }

    fn read(mut files: Box<dyn LogFiles>, may_be_new: bool) -> Result<(Self, Replay), LogError> {
        let mut numbers = files.list().map_err(|source| io_error(&*files, 0, source))?;
        if numbers.is_empty() {
            if !may_be_new {
                return Err(LogError::Mismatch(
                    "the database has data, but the log is gone".into(),
                ));
            }
            files.create(0).map_err(|source| io_error(&*files, 0, source))?;
            numbers.push(0);
        }
        if let Some(pair) = numbers.windows(2).find(|pair| pair[0] + 1 != pair[1]) {
            return Err(LogError::Mismatch(format!("{} is missing", files.name(pair[0] + 1))));
        }

        let open = Segment { number: numbers[0], highest_index: LogIndex(0) };
        let mut log =
            Self { files, closed: VecDeque::new(), open, offset: 0, length: 0, buffer: Vec::new() };
        let mut replay = Replay::default();
        for (place, &number) in numbers.iter().enumerate() {
            if place > 0 {
                log.switch_to(number);
            }
            log.read_segment(&mut replay, place + 1 == numbers.len())?;
        }
        Ok((log, replay))
    }

    /// Cuts off what is torn. The last frame may be whole and yet only in the page cache.
    fn seal_tail(&mut self) -> Result<(), LogError> {
        let number = self.open.number;
        self.length = self.offset;
        self.files
            .truncate(number, self.offset)
            .and_then(|()| self.files.sync(number))
            .map_err(|source| io_error(&*self.files, number, source))
    }

    fn append_records(&mut self, kinds: impl IntoIterator<Item = Kind>) -> Result<(), LogError> {
        let records = kinds.into_iter().map(|kind| LogRecord { kind: Some(kind) }).collect();
        self.append(&LogBatch { records }).map(drop)
    }

    fn read_segment(&mut self, replay: &mut Replay, last: bool) -> Result<(), LogError> {
        let number = self.open.number;
        let file = self.files.read(number).map_err(|source| io_error(&*self.files, number, source));
        let (file, name) = (Bytes::from(file?), self.files.name(number));
        let damaged = |offset, what| LogError::Damaged { file: name.clone(), offset, what };

        let mut offset = 0;
        let rest_from = loop {
            match frame::at(number, &file, offset) {
                Frame::Whole { payload } => {
                    let batch = LogBatch::decode(file.slice(payload.clone()))
                        .map_err(|_| damaged(offset, "a frame cannot be decoded"))?;
                    self.account(&batch);
                    replay.add(batch).map_err(|what| damaged(offset, what))?;
                    offset = payload.end;
                }
                Frame::Broken { end } => break end,
                Frame::Absent => break offset,
            }
        };

        if file[offset..].iter().any(|byte| *byte != 0) {
            // Any later frame, even a torn one, proves that this one had been synced.
            let is_frame = |later| !matches!(frame::at(number, &file, later), Frame::Absent);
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

impl Replay {
    fn first_index(&self) -> Option<u64> {
        self.base.map(|base| base.index + 1).or(self.entries.front().map(|entry| entry.index))
    }

    fn add(&mut self, batch: LogBatch) -> Result<(), &'static str> {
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

    fn line_up(mut self, applied: LogPoint) -> Result<RecoveredLog, LogError> {
        let first = self.first_index().unwrap_or(applied.index + 1);
        if first > applied.index + 1 {
            return Err(LogError::Mismatch(format!(
                "the database ends at entry {} and the log begins at entry {first}",
                applied.index
            )));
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
