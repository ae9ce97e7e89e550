//! The MVCC store owns the database: keys, their history, the lease table, and the records of the
//! applier and the auth store.
//!
//! It receives batches of consecutive log entries from the applier, and is the only writer.
//! Changes go into an in-memory overlay, so applying never waits for the disk: the raft log has made
//! them durable already. After each batch it publishes an immutable view, sends the changes to the watch
//! hub and the lessor, and answers the clients.
//!
//! ```text
//! applier ─ batch ─▶ core.rs ─▶ write/ ─▶ overlay ─▶ published view ◀── StoreReader ◀── read/, on any thread
//!                       │                    │
//!                       ▼                    ▼ every second, or at 1,000 entries or 2 MiB
//!       watch hub, lessor, clients        Flusher ─▶ database/ (LMDB)
//! ```
//!
//! The [`Flusher`] commits an overlay to the [`Database`] in one transaction, together with the index
//! of its last entry. After a crash the log is replayed from that index.
//!
//! Read `records.rs` first, for how versions are laid out, and then `view.rs`. `database/` is how
//! rows lie in the file. Compaction, quotas, defragmentation, snapshots and the scrub each have a file.

pub mod database;

mod authors;
mod bookmarks;
mod builder;
mod compaction;
mod core;
mod defragment;
mod etcd_rows;
mod format1;
mod links;
mod metrics;
mod opening;
mod overlay;
mod pacing;
mod queries;
mod quotas;
mod read;
mod read_pool;
mod records;
mod scrub;
mod seeding;
mod shell;
mod small_bytes;
mod spool;
mod transfer;
mod view;
mod workers;
mod write;

#[cfg(test)]
mod tests;

use quorate_model::Error;
use quorate_runtime::Fault;

pub use crate::core::{Core, Effects, Input, Recovered, StorePace, Timer};
pub use database::{Database, DatabaseFiles, LmdbFiles, WriteError, on_fault};
pub use defragment::{Rewrite, RewriteStatus, defragment};
pub use etcd_rows::{Rebuild, etcd_revision_key};
pub use queries::QueryRunner;
pub use read::{RESPONSE_BYTES_MAX, RangeChunk, Reserve, SortedRange, UsageCount, VersionWalk};
pub use read_pool::ReadPool;
pub use seeding::{VisitRow, versions_after};
pub use shell::{MvccStore, Outputs};
pub use spool::{SpoolChunk, SpoolError, SpoolWriter, spool};
pub use transfer::{SpooledSnapshots, StoreSnapshots, create, import};
pub use view::{KvHash, ReadView, StoreReader};
pub use workers::{FlushJob, Flushed, Flusher, Hasher, ReadJob, ReadOutcome};

/// Why an operation on the store gave no result.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The request is at fault.
    #[error(transparent)]
    Refused(#[from] Error),
    /// The database is at fault.
    #[error(transparent)]
    Broken(#[from] Fault),
}
