//! Reads the store in a backup or in a stopped member's database.

use std::error::Error;
use std::path::Path;

use quorate_mvcc_store::{DatabaseFiles, LmdbFiles, ReadView};
use quorate_proto::quorate::Cluster;
use quorate_runtime::encryption::Keyring;

use super::progress::Interruption;
use crate::backup::{self, BackupFile};

pub fn read<T>(
    file: &Path,
    keys: &Keyring,
    work: impl FnOnce(&ReadView, &Interruption) -> Result<T, Box<dyn Error>>,
) -> Result<T, Box<dyn Error>> {
    let source = BackupFile::open(file, keys)?;
    if let Some(store) = source.store() {
        return work(store, &Interruption::default());
    }
    // A backup has no index, and one on the disk keeps the memory bounded.
    let (interruption, scratch) = (Interruption::listen()?, tempfile::tempdir());
    let scratch =
        scratch.map_err(|error| format!("cannot index it in the temporary directory: {error}"))?;
    let (files, progress) = (
        LmdbFiles::open(scratch.path(), &keys.for_scratch())?,
        interruption.stage("Indexing", source.bytes()),
    );
    backup::restore(source.buckets(), &files, Cluster::default(), 0, &progress)?;
    drop(progress);
    work(&ReadView::load(files.current().ok_or("the index is missing")?)?, &interruption)
}
