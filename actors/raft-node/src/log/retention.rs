//! Which of the log's files are removed. Raft says what it no longer needs, and a continuous backup may
//! need more. That never fills a disk: past a bound, or when the disk is full, the backup loses.

use quorate_model::LogIndex;

use super::{Log, LogError, Segment, io_error};

/// So many closed segments are kept for the backup alone.
const RETAINED_SEGMENTS_MAX: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct LogRetention {
    trimmed: LogIndex,
    /// `None` without a backup.
    archived: Option<LogIndex>,
}

impl Log {
    /// Raft needs no entry up to `through`.
    pub fn trim(&mut self, through: LogIndex) -> Result<(), LogError> {
        self.retention.trimmed = through;
        self.remove_segments(RETAINED_SEGMENTS_MAX)
    }

    pub fn retain_after(&mut self, archived: LogIndex) -> Result<(), LogError> {
        self.retention.archived = Some(archived);
        self.remove_segments(RETAINED_SEGMENTS_MAX)
    }

    pub(super) fn drop_retained(&mut self) -> Result<(), LogError> {
        self.remove_segments(0)
    }

    fn remove_segments(&mut self, retained_max: usize) -> Result<(), LogError> {
        let LogRetention { trimmed, archived } = self.retention;
        let ending_by =
            |index| self.closed.iter().take_while(|old| old.highest_index <= index).count();
        // Until the open segment has a frame, the vote state is only in the one before it.
        let unneeded = if self.offset > 0 { ending_by(trimmed) } else { 0 };
        let saved = archived.map_or(unneeded, |archived| ending_by(archived).min(unneeded));
        for _ in 0..saved.max(unneeded.saturating_sub(retained_max)) {
            let Some(Segment { number, .. }) = self.closed.pop_front() else { break };
            self.index.forget(number);
            self.files.remove(number).map_err(|source| io_error(&*self.files, number, source))?;
        }
        Ok(())
    }
}
