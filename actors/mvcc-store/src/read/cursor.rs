//! Reads the versions of a range's keys, with a step in place of a search where it can.
//!
//! Keys that were written in their order, as by a bulk load or with a time in their names, have adjacent
//! versions in the history. For positions 5.0, 6.0, 7.0 and 2.0, the cursor searches for 5.0, opens a
//! scan at 6.0, steps to 7.0, and searches for 2.0.

use quorate_runtime::Fault;

use super::versions::{KeyVersion, VersionScan};
use crate::ReadView;
use crate::records::Position;

/// After this much of adjacent versions, keeping one's whole block in memory wastes little.
const RUN_BYTES_MIN: usize = 16 << 10;

/// Reads versions at any positions.
pub struct VersionCursor<'a> {
    store: &'a ReadView,
    last: Position,
    scan: Option<VersionScan<'a>>,
    run_bytes: usize,
}

impl<'a> VersionCursor<'a> {
    pub fn new(store: &'a ReadView) -> Self {
        Self { store, last: Position::NONE, scan: None, run_bytes: 0 }
    }

    pub fn version(&mut self, position: Position) -> Result<KeyVersion<'a>, Fault> {
        let last = std::mem::replace(&mut self.last, position);
        if may_follow(position, last) {
            let mut scan = match self.scan.take() {
                Some(scan) => scan,
                None => self.store.versions(position)?,
            };
            if let Some(mut next) =
                scan.next().transpose()?.filter(|next| next.position == position)
            {
                next.is_in_a_run = self.run_bytes >= RUN_BYTES_MIN;
                (self.scan, self.run_bytes) = (Some(scan), self.run_bytes + next.encoded().len());
                return Ok(next);
            }
        }
        (self.scan, self.run_bytes) = (None, 0);
        self.store.version(position)
    }
}

fn may_follow(position: Position, last: Position) -> bool {
    match position.sub.checked_sub(1) {
        Some(sub) => (position.revision, sub) == (last.revision, last.sub),
        None => position.revision.previous() == last.revision,
    }
}
