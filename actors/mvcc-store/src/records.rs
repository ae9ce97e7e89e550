//! How keys and their versions are laid out in the database.
//!
//! Nothing is overwritten. Each put or delete appends one *version* to the `history` table, under its
//! [`Position`]: its revision, and its number within that revision. The `index` table has one row for
//! each key, with the positions of its versions. After these three writes:
//!
//! ```text
//! revision 2   put a=1
//! revision 3   txn { put b=1, put a=2 }
//! revision 4   delete a
//!
//! index                            history
//! key   versions                   position    previous   key   value
//! a     4.0 deleted, 3.1, 2.0      2.0         none       a     1
//! b     3.0                        3.0         none       b     1
//!                                  3.1         2.0        a     2
//!                                  4.0 deleted 3.1        a
//! ```
//!
//! - To read `a` now, look in the index. The first position is a tombstone's, so the key is absent.
//! - To read `a` at revision 2, take the first position that is not later. `links.rs` keeps that list
//!   short for a key with many versions.
//! - To watch from revision 3, scan the history from 3.0. It is in the order of the events.
//!
//! etcd keeps every key's list of revisions in memory, and rebuilds it at each start. Here the list is
//! on disk, so neither the heap nor the time to start grows with the data.

use bytes::Bytes;
use quorate_model::{LeaseId, LeaseOwner, Revision};
use quorate_runtime::Fault;

use crate::database::{Table, damaged};

pub const PROGRESS_KEY: &[u8] = b"progress";
pub const CLUSTER_KEY: &[u8] = b"cluster";

pub fn damaged_row(table: Table, what: &str) -> Fault {
    damaged(format_args!("a row in its {} table {what}", table.name()))
}

/// Where a version is in the history: its revision, and its place within that revision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub revision: Revision,
    pub sub: u32,
    pub tombstone: bool,
}

const POSITION_BYTES: usize = 13;

impl Position {
    /// Before every version. As a link, it means that there is none.
    pub const NONE: Self = Self::start_of(Revision(0));

    pub const fn start_of(revision: Revision) -> Self {
        Self { revision, sub: 0, tombstone: false }
    }

    /// After every version of this revision, and before all of the next.
    pub const fn end_of(revision: Revision) -> Self {
        Self { revision, sub: u32::MAX, tombstone: true }
    }

    pub fn holds_a_value(self) -> bool {
        self != Self::NONE && !self.tombstone
    }

    pub fn encode(self) -> [u8; POSITION_BYTES] {
        let mut bytes = [0; POSITION_BYTES];
        bytes[..8].copy_from_slice(&self.revision.0.to_be_bytes());
        bytes[8..12].copy_from_slice(&self.sub.to_be_bytes());
        bytes[12] = self.tombstone.into();
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let Ok([revision @ .., a, b, c, d, tombstone]) = <[u8; POSITION_BYTES]>::try_from(bytes)
        else {
            return Err(damaged_row(Table::History, "has no position"));
        };
        Ok(Self {
            revision: Revision(i64::from_be_bytes(revision)),
            sub: u32::from_be_bytes([a, b, c, d]),
            tombstone: tombstone != 0,
        })
    }
}

pub fn lease_row(id: LeaseId) -> [u8; 8] {
    id.0.to_be_bytes()
}

pub fn lease_key_row(id: LeaseId, key: &[u8]) -> Bytes {
    [&lease_row(id), key].concat().into()
}

/// In the meta table.
pub fn lease_count_row(owner: LeaseOwner) -> Bytes {
    [&b"leases/"[..], &owner.0.to_be_bytes()].concat().into()
}
