//! What the store asks of a database: sorted tables, atomic commits and stable reads. No read gives
//! anything but what was committed, whatever has happened to the file.
//!
//! ```text
//! manifest.rs      the root of each table; commits and reads
//!   journal.rs     changes to the index that wait for others in the same leaf
//!   tree/          a table's rows, in blocks that vouch for each other
//!     blocks.rs    checksummed and maybe encrypted blocks, by number
//!       lmdb.rs    the file: atomic commits, stable reads and the reuse of pages
//! ```

pub(crate) mod audit;
mod block_cache;
mod block_ref;
mod blocks;
mod cursor;
mod files;
mod journal;
pub(crate) mod lmdb;
mod manifest;
pub(crate) mod os;
pub(crate) mod sorted_rows;
mod tree;

#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::sync::Arc;

use quorate_messages::snapshot::Install;
use quorate_runtime::Fault;

pub use cursor::{Layers, RowCursor, RowValue, Scan, add_layer};
pub(crate) use cursor::{borrowed, merge};
pub use files::LmdbFiles;
pub(crate) use manifest::BlockDatabase;
pub use os::on_fault;

pub const FORMAT_VERSION: u32 = 2;
pub const FORMAT_KEY: &[u8] = b"format";

pub fn damaged(what: impl Display) -> Fault {
    Fault::damage(format_args!("the database is damaged: {what}"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// The format version, the store's progress and the applier's record.
    Meta,
    /// Position → one version of a key.
    History,
    /// Key → its lease, and the positions of its versions.
    Index,
    /// Lease id → TTL and checkpoint.
    Leases,
    /// Lease id and key → nothing.
    LeaseKeys,
    /// The auth store's records.
    Auth,
}

impl Table {
    /// In the order of their numbers, which the manifest and snapshots use.
    pub const ALL: [Self; 6] =
        [Self::Meta, Self::History, Self::Index, Self::Leases, Self::LeaseKeys, Self::Auth];

    fn is_written_in_no_order(self) -> bool {
        matches!(self, Self::Index | Self::Leases | Self::LeaseKeys)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Meta => "meta",
            Self::History => "history",
            Self::Index => "index",
            Self::Leases => "leases",
            Self::LeaseKeys => "lease_keys",
            Self::Auth => "auth",
        }
    }
}

/// A row to set, or to delete if it has no value. Keys are of any length.
pub struct Mutation<'a> {
    pub table: Table,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DatabaseSize {
    pub file_bytes: u64,
    pub used_bytes: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// Nothing has changed, and the same write may be tried again.
    #[error("the disk is full")]
    Full,
    #[error(transparent)]
    Failed(#[from] Fault),
}

impl From<WriteError> for Fault {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Full => Self::new(error),
            WriteError::Failed(fault) => fault,
        }
    }
}

pub trait Database: Send + Sync {
    /// The rows as of the last commit, unaffected by later ones.
    fn read(&self) -> Result<Box<dyn ReadTxn>, Fault>;

    /// Applies all of the mutations, durably, or none. They come in the order of their tables and
    /// keys, and one commit runs at a time.
    fn commit(&self, mutations: &mut dyn Iterator<Item = Mutation<'_>>) -> Result<(), WriteError>;

    fn size(&self) -> DatabaseSize;
}

/// The database as of one commit.
pub trait ReadTxn: Send {
    /// Rises by one with each commit.
    fn generation(&self) -> u64;

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<RowValue<'_>>, Fault>;

    /// Adds the rows at and after `from`, beneath the layers that are there.
    fn scan<'a>(&'a self, table: Table, from: &[u8], layers: &mut Layers<'a>) -> Result<(), Fault>;

    /// Reads the table from the disk, beginning at `from`, for no other end than to find damage. Returns
    /// the key to go on from, if the budget of bytes ends before the table.
    fn verify(
        &self,
        table: Table,
        from: &[u8],
        budget: &mut usize,
    ) -> Result<Option<Vec<u8>>, Fault>;
}

/// Where a member's database lives, and where its successors are prepared.
pub trait DatabaseFiles: Send + Sync {
    /// `None` until a database has been installed.
    fn current(&self) -> Option<Arc<dyn Database>>;

    fn stage(&self) -> Result<StagedDatabase, WriteError>;

    /// Whether the current database has another encryption key, or lack of one, than a staged one gets.
    fn has_stale_key(&self) -> bool {
        false
    }

    /// The room for a staged database.
    fn free_bytes(&self) -> u64 {
        u64::MAX
    }
}

/// An empty database, and the means to make it the current one.
pub type StagedDatabase = (Arc<dyn Database>, Box<dyn Install>);
