//! Opens a database file of any released format.

use std::path::Path;
use std::sync::Arc;

use quorate_runtime::Fault;
use quorate_runtime::encryption::Keyring;

use crate::database::lmdb::{FileUse, LmdbFile};
use crate::database::{BlockDatabase, DatabaseFiles, LmdbFiles};
use crate::{ReadView, format1};

impl LmdbFiles {
    /// Opens the database in `dir`, if there is one, and upgrades it if its format is an earlier one.
    pub fn open(dir: &Path, keys: &Keyring) -> Result<Self, Fault> {
        Self::open_with(dir, keys, |path, files| format1::upgrade(path, files))
    }
}

impl ReadView {
    /// A copy of a member's database file, which may be damaged in any way, and is left unchanged.
    pub fn of_copy(path: &Path, keys: &Keyring) -> Result<Self, Fault> {
        if let Some(file) = LmdbFile::open(path, FileUse::Copy, keys)? {
            return Self::load(Arc::new(BlockDatabase::open(file)?));
        }
        // The upgraded file stays open without its name.
        let scratch = tempfile::tempdir().map_err(Fault::new)?;
        let files = LmdbFiles::open(scratch.path(), &keys.for_scratch())?;
        format1::upgrade(path, &files)?;
        Self::load(files.current().ok_or_else(|| Fault::new("the database is missing"))?)
    }
}
