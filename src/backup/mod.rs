//! Backups in etcd's own format: a bbolt file with etcd's buckets, and then its SHA-256.
//!
//! Both a store and a file can be seen as [`Buckets`], so each job is written once for the two:
//!
//! ```text
//! a store ─▶ export ───────┐            ┌─▶ bolt::write ─▶ a backup
//!                          ├─ Buckets ──┼─▶ restore ─────▶ a new member's database
//! a file ──▶ bolt's reader ┘            └─▶ summary ─────▶ its hash, revision and key count
//! ```
//!
//! After `put a 1` with lease 7, and `del a`, the buckets hold among other rows:
//!
//! ```text
//! key     revision 2, change 0         KeyValue { key: a, value: 1, lease: 7, .. }
//!         revision 3, change 0, "t"    KeyValue { key: a }       "t" marks a deletion
//! lease   7                            its id, its TTL, and the time left at the last checkpoint
//! meta    consistent_index             the last log entry that was applied
//! ```
//!
//! `schema` names all the buckets. The index by key is not stored, and a restore builds it. `downgrade`
//! rewrites a backup for an older etcd.

mod archived;
mod bolt;
mod checksum;
mod downgrade;
mod export;
mod members;
mod read_at;
mod replay;
mod restore;
mod schema;
mod seed;
mod source;
mod summary;

#[cfg(test)]
mod tests;

use std::io;

use quorate_runtime::Fault;

pub use archived::{ArchivedStore, Interruptible, header_of, write_snapshot};
pub use bolt::{measure, write};
pub use checksum::ChecksumVerifier;
pub use downgrade::{Downgrade, EtcdRelease};
pub use export::StoreBuckets;
pub use members::recorded_members;
pub use replay::LogReplay;
pub use restore::restore;
pub use seed::StandbyData;
pub use source::BackupFile;
pub use summary::{Summary, hash};

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    /// What is being read cannot be trusted, or a database cannot be written.
    #[error(transparent)]
    Broken(#[from] Fault),
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn damaged(what: impl std::fmt::Display) -> BackupError {
    Fault::new(format_args!("the snapshot is damaged: {what}")).into()
}

pub type Visit<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<(), BackupError>;

pub trait Buckets {
    /// In order.
    fn names(&self) -> Vec<&[u8]>;

    /// Shows each row in key order. A bucket that is not there has none.
    fn each(&self, bucket: &[u8], visit: Visit<'_>) -> Result<(), BackupError>;

    /// For small buckets.
    fn get(&self, bucket: &[u8], wanted: &[u8]) -> Result<Option<Vec<u8>>, BackupError> {
        let mut found = None;
        self.each(bucket, &mut |key, value| {
            if key == wanted {
                found = Some(value.to_vec());
            }
            Ok(())
        })?;
        Ok(found)
    }
}

/// Stands for a backup that has not been read yet.
pub struct NoBuckets;

impl Buckets for NoBuckets {
    fn names(&self) -> Vec<&[u8]> {
        Vec::new()
    }

    fn each(&self, _: &[u8], _: Visit<'_>) -> Result<(), BackupError> {
        Ok(())
    }
}

/// Is told how many bytes have been read since its last call. An error cancels the work.
pub type Progress<'a> = &'a dyn Fn(u64) -> io::Result<()>;
