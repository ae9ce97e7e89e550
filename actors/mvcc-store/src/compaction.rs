//! Compaction: an entry moves the compaction point at once, and a *sweep* then frees the rows, a step
//! at a time between writes.
//!
//! No read depends on how far the sweep has come, so each member sweeps at its own pace. Every version
//! names the one that it replaced, so the sweep visits only what was written since the last compaction,
//! and removes the versions that those replaced:
//!
//! ```text
//! history         2.0 a=1    3.0 b=1    3.1 a=2    4.0 a deleted    5.0 c=1
//! compact at 3    removed    kept       kept
//! compact at 4               kept       removed    kept
//! compact at 5               kept                  removed          kept
//! ```
//!
//! What survives is what etcd keeps: each key's value at the compaction point, and the tombstones of
//! that very revision, for a watch that starts there. A key's index row goes with its last tombstone.

use bytes::Bytes;
use quorate_model::{Error, Revision};
use quorate_proto::quorate::Progress;
use quorate_runtime::Fault;

use crate::ReadView;
use crate::database::Table;
use crate::records::Position;

/// One step of the sweep reads this much at most, and then lets writes through.
const SWEEP_BYTES: usize = 4 << 20;

/// Whether all that a compaction at this revision discards has been removed.
pub fn is_swept(progress: &Progress, compacted: Revision) -> bool {
    progress.compacted >= compacted.0 && progress.swept_revision > compacted.0
}

impl ReadView {
    pub(crate) fn compact(&mut self, revision: Revision) -> Result<(), Error> {
        if revision <= self.compacted() {
            return Err(Error::Compacted);
        }
        if revision > self.revision() {
            return Err(Error::FutureRevision);
        }
        self.move_compaction_point(revision);
        Ok(())
    }

    pub(crate) fn move_compaction_point(&mut self, revision: Revision) {
        // What was kept for being at the old point has to be visited again.
        let revisit = Position::start_of(self.compacted().max(Revision(0)));
        self.move_sweep_to(self.sweep_position().min(revisit));
        self.view_mut().quotas.compact(revision);
        let progress = &mut self.view_mut().progress;
        (progress.compacted, progress.replaced_values) = (revision.0, 0);
    }

    /// A standby takes a snapshot's compaction point first. Until its versions reach that point, they
    /// are a state that the source never had, and more may be added behind a sweep.
    pub(crate) fn is_incomplete(&self) -> bool {
        self.compacted() > self.revision()
    }

    pub(crate) fn needs_sweeping(&self) -> bool {
        !self.is_incomplete() && !is_swept(&self.view.progress, self.compacted())
    }

    /// Returns how many versions it removed.
    pub(crate) fn sweep_step(&mut self, rows: usize) -> Result<usize, Fault> {
        let compacted = self.compacted();
        let mut resume_at = Position::start_of(compacted.next());
        let (mut obsolete, mut bytes) = (Vec::new(), 0);
        let row_of = |position: Position| (Table::History, Bytes::from(position.encode().to_vec()));

        for (count, version) in self.versions(self.sweep_position())?.enumerate() {
            let version = version?;
            let (position, previous) = (version.position, version.previous);
            if position.revision > compacted {
                break;
            }
            if count == rows.max(1) || bytes >= SWEEP_BYTES {
                resume_at = position;
                break;
            }
            bytes += version.encoded().len();
            if previous != Position::NONE && previous.revision < compacted {
                obsolete.push(row_of(previous));
            }
            if position.tombstone && position.revision < compacted {
                obsolete.push(row_of(position));
                let key = version.fields().key;
                if self.latest(key)? == position {
                    obsolete.push((Table::Index, Bytes::copy_from_slice(key)));
                }
            }
        }

        let removed = obsolete.iter().filter(|(table, _)| *table == Table::History).count();
        for (table, key) in obsolete {
            self.set(table, key, None);
        }
        self.move_sweep_to(resume_at);
        Ok(removed)
    }

    fn sweep_position(&self) -> Position {
        let Progress { swept_revision, swept_sub, .. } = self.view.progress;
        Position { revision: Revision(swept_revision), sub: swept_sub as u32, tombstone: false }
    }

    pub(crate) fn move_sweep_to(&mut self, position: Position) {
        let progress = &mut self.view_mut().progress;
        (progress.swept_revision, progress.swept_sub) = (position.revision.0, position.sub.into());
    }
}
