//! Work on a data directory that no member is running in.

mod owner;
mod restore_dir;

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use quorate_mvcc_store::{DatabaseFiles, LmdbFiles};
use quorate_runtime::Fault;
use quorate_runtime::encryption::Keyring;

use super::data_dir::{self, io_fault};
use crate::backup::BackupFile;

pub use restore_dir::RestoreDir;

/// A stopped member's database, and the lock that keeps it stopped.
pub fn open_database(root: &Path, keys: &Keyring) -> Result<(Arc<dyn DatabaseFiles>, File), Fault> {
    let snap = root.join("member/snap");
    let database = snap.join("db");
    fs::metadata(&database).map_err(|error| io_fault(&database, error))?;
    if BackupFile::is_etcds(&database) {
        return Err(Fault::new(format_args!(
            "{} is etcd's data directory; use etcdutl",
            root.display()
        )));
    }
    let lock = data_dir::lock(root)?;
    LmdbFiles::check_key(&snap, keys)?;
    Ok((Arc::new(LmdbFiles::open(&snap, keys)?), lock))
}
