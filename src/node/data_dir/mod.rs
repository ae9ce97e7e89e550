//! Claims the data directory, and refuses, without touching it, one that is not ours to use.
//!
//! ```text
//! DATA_DIR/             locked for as long as the member runs
//!   member/wal/         or `--wal-dir`
//!     identity          the ids of the cluster, the member and this directory
//!     *.log             the raft log
//!   member/snap/db      the database
//! ```
//!
//! The identity is written first. So an identity with no log and no database is a first start that
//! was cut short, and counts as empty, while data with no identity is refused.

pub mod damage;
mod directories;
pub mod identity;

use std::fs::File;
use std::path::PathBuf;

use quorate_mvcc_store::LmdbFiles;
use quorate_raft_node::{DiskFiles, LogKeys};
use quorate_runtime::Fault;
use quorate_runtime::encryption::Keyring;
use quorate_transport::Identity;

use crate::backup::BackupFile;
use crate::config::{Settings, key_file};

pub use directories::{create, has_file_ending, io_fault, lock};

/// A restore builds `member` under this name.
pub const UNFINISHED_RESTORE: &str = "member.restoring";

pub struct DataDir {
    pub wal: PathBuf,
    pub snap: PathBuf,
    /// `None` until a member has been made here.
    pub identity: Option<Identity>,
    pub has_database: bool,
    /// They open all that is here.
    pub keys: Keyring,
    /// The directories themselves are locked, so a refusal leaves not even a lock file.
    _locks: Vec<File>,
}

impl DataDir {
    pub fn claim(settings: &Settings) -> Result<Self, Fault> {
        let (root, keys) = (settings.data_dir(), read_keys(settings)?);
        let mut locks = vec![lock(&root)?];
        if let Some(apart) = settings.wal_dir.as_ref().filter(|wal| **wal != root) {
            locks.push(lock(apart)?);
        }
        Ok(Self { _locks: locks, ..Self::inspect_with(settings, keys)? })
    }

    /// Looks at the directory without making or locking it.
    pub fn inspect(settings: &Settings) -> Result<Self, Fault> {
        Self::inspect_with(settings, read_keys(settings)?)
    }

    fn inspect_with(settings: &Settings, keys: Keyring) -> Result<Self, Fault> {
        let root = settings.data_dir();
        let snap = root.join("member/snap");
        let wal = settings.wal_dir.clone().unwrap_or_else(|| root.join("member/wal"));
        if root.join(UNFINISHED_RESTORE).exists() {
            return Err(Fault::new(format_args!(
                "{} holds a restore that was cut short; empty it, and restore again",
                root.display()
            )));
        }
        let (root, database) = (root.display(), snap.join("db"));
        if has_file_ending(&wal, "wal")? || BackupFile::is_etcds(&database) {
            return Err(Fault::new(format_args!(
                "{root} is etcd's own data directory, which Quorate cannot open; it has not been \
                 changed. Take a backup with `quorate snapshot save`, and make a new directory from \
                 it with `quorate snapshot restore`"
            )));
        }
        let identity = identity::read(&wal)?;
        let has_database = database.try_exists().map_err(|error| io_fault(&database, error))?;
        let identity = match (identity, has_database, has_file_ending(&wal, "log")?) {
            // An identity alone is what a crash during the first start leaves.
            (_, false, false) => None,
            (Some(identity), ..) => Some(identity),
            (None, ..) => {
                return Err(Fault::new(format_args!(
                    "{root} holds data, but {} has no identity file; check --wal-dir, or restore \
                     the member from a backup",
                    wal.display()
                )));
            }
        };
        let dir = Self { wal, snap, identity, has_database, keys, _locks: Vec::new() };
        dir.check_keys().map(|()| dir)
    }

    fn check_keys(&self) -> Result<(), Fault> {
        let Some(identity) = &self.identity else { return Ok(()) };
        // Reading a damaged database may end the process, before it could be repaired.
        if self.has_database && self.noted_damage().is_none() {
            LmdbFiles::check_key(&self.snap, &self.keys)?;
        }
        Ok(self.log_keys(identity).check(&DiskFiles::new(&self.wal))?)
    }

    pub fn log_keys(&self, identity: &Identity) -> LogKeys {
        LogKeys { keyring: self.keys.clone(), data_dir_id: identity.data_dir_id }
    }

    pub fn make_member(&self, identity: &Identity) -> Result<(), Fault> {
        create(&self.wal)?;
        create(&self.snap)?;
        identity::write(identity, &self.wal)
    }
}

fn read_keys(settings: &Settings) -> Result<Keyring, Fault> {
    key_file::read(settings.encryption_key_file.as_deref()).map_err(Fault::new)
}
