//! How much of the log is kept once the database holds it.

use quorate_messages::{LogIndex, MemberId};
use raft::{Progress, ProgressState};

use super::{Core, Effect};
use crate::log::LogRequest;

/// Past this the log is trimmed however few entries it has.
const TRIM_BYTES: usize = 64 << 20;
/// Past this, entries go even if a member that is behind could use them.
const KEPT_BYTES_MAX: usize = 256 << 20;

impl Core {
    pub(super) fn trim(&mut self) {
        // The log begins after the snapshot already, but until it is installed the old one is needed.
        if self.is_installing() {
            return;
        }
        let raft = &self.raw.raft;
        let (base, bytes) = (raft.store().base(), raft.store().bytes());
        let mut through = raft.store().flushed().0.saturating_sub(self.config.catchup_entries);
        if self.is_leader() {
            // Otherwise a member that is catching up from one snapshot would need another.
            let catching_up =
                raft.prs().iter().filter(|(id, _)| self.is_in_contact(MemberId(**id)));
            through =
                catching_up.map(|(_, progress)| needs_after(progress)).fold(through, u64::min);
        }
        if through.saturating_sub(base.0) < self.config.trim_entries && bytes <= TRIM_BYTES {
            return;
        }
        self.raw.mut_store().trim(LogIndex(through), KEPT_BYTES_MAX);
        self.effects.push(Effect::Log(LogRequest::Trim(self.raw.store().base())));
    }
}

fn needs_after(progress: &Progress) -> u64 {
    match progress.state {
        ProgressState::Snapshot => progress.pending_snapshot,
        ProgressState::Probe => progress.next_idx.saturating_sub(1),
        ProgressState::Replicate => progress.matched,
    }
}
