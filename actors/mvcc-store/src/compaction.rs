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
//!
//! Replaced versions lie all over the history, and removing one rewrites its block. So the sweep first reads
//! a *window* of versions, and then removes what it has found, oldest first. The stored position moves only
//! when a window is done. After a crash the window is read again, and nothing is missed: a version goes no
//! sooner than the one that it names.

use bytes::Bytes;
use imbl::OrdSet;
use quorate_model::{Error, Revision};
use quorate_proto::quorate::Progress;
use quorate_runtime::Fault;

use crate::ReadView;
use crate::database::Table;
use crate::read::KeyVersion;
use crate::records::Position;
use crate::small_bytes::SmallBytes;
use crate::view::SweepWindow;

/// One step of the sweep reads this much at most, and then lets writes through.
const SWEEP_BYTES: usize = 4 << 20;
/// A window ends once it has found enough for so many steps.
const WINDOW_STEPS: usize = 256;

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
        let (compacted, read_to, rows) = (self.compacted(), self.sweep_position(), rows.max(1));
        let fresh = SweepWindow { compacted, read_to, is_read: false, obsolete: OrdSet::new() };
        let mut window = self.view_mut().sweep.take().unwrap_or(fresh);
        if !window.is_read {
            self.read_window(&mut window, rows)?;
        }
        let mut removed = 0;
        while window.is_read
            && removed < rows
            && let Some(position) = window.obsolete.remove_min()
        {
            self.remove_version(position)?;
            removed += 1;
        }
        if !window.is_read || !window.obsolete.is_empty() {
            self.view_mut().sweep = Some(window);
        } else if window.compacted == compacted {
            self.move_sweep_to(window.read_to);
        } else {
            // A compaction has come meanwhile, and what was kept for the earlier one is due too.
            self.move_sweep_to(window.read_to.min(Position::start_of(window.compacted)));
        }
        Ok(removed)
    }

    fn read_window(&self, window: &mut SweepWindow, rows: usize) -> Result<(), Fault> {
        let (compacted, mut bytes) = (window.compacted, 0);
        for (count, version) in self.versions(window.read_to)?.enumerate() {
            let version = version?;
            let (position, previous) = (version.position, version.previous);
            if position.revision > compacted {
                break;
            }
            if count == rows || bytes >= SWEEP_BYTES {
                window.read_to = position;
                window.is_read = window.obsolete.len() / WINDOW_STEPS >= rows;
                return Ok(());
            }
            bytes += version.encoded().len();
            if previous != Position::NONE && previous.revision < compacted {
                window.obsolete.insert(previous);
            }
            if position.tombstone && position.revision < compacted {
                window.obsolete.insert(position);
            }
        }
        (window.read_to, window.is_read) = (Position::start_of(compacted.next()), true);
        Ok(())
    }

    fn remove_version(&mut self, position: Position) -> Result<(), Fault> {
        let row_key = position.encode();
        // An earlier window may have removed it.
        if position.tombstone
            && let Some(row) = self.get(Table::History, &row_key)?
        {
            let key = Bytes::copy_from_slice(KeyVersion::new(position, row)?.fields().key);
            if self.latest(&key)? == position {
                self.set(Table::Index, key, None);
            }
        }
        self.view_mut().active.set(Table::History, SmallBytes::copy(&row_key), None);
        Ok(())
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
