//! [`DatabaseFiles`] in a directory: `db` is in use, and `staged-N` may take its place.
//!
//! `db-lock` is LMDB's table of readers. It holds no data, and stays so that a start needs no room.

use std::fmt::Display;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use quorate_messages::snapshot::Install;
use quorate_runtime::Fault;
use quorate_runtime::encryption::Keyring;

use super::lmdb::{self, FileUse, LmdbFile};
use super::{BlockDatabase, Database, DatabaseFiles, WriteError};

const CURRENT: &str = "db";
const STAGED_PREFIX: &str = "staged-";

type CurrentDatabase = Arc<Mutex<Option<Arc<BlockDatabase>>>>;

pub struct LmdbFiles {
    dir: PathBuf,
    keys: Keyring,
    current: CurrentDatabase,
    staged_count: AtomicU64,
}

fn fault(path: &Path, error: impl Display) -> Fault {
    Fault::new(error).during(format_args!("cannot use {}", path.display()))
}

fn set(current: &CurrentDatabase, database: Arc<BlockDatabase>) {
    *current.lock().unwrap_or_else(PoisonError::into_inner) = Some(database);
}

impl LmdbFiles {
    /// Fails if `dir` has a database that these keys cannot open. It writes nothing.
    pub fn check_key(dir: &Path, keys: &Keyring) -> Result<(), Fault> {
        let path = dir.join(CURRENT);
        LmdbFile::check_key(&path, keys).map_err(|error| fault(&path, error))
    }

    fn installed(&self) -> Option<Arc<BlockDatabase>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Removes the databases in `dir` that were never installed, and leaves the current one unopened.
    pub fn without_database(dir: &Path, keys: &Keyring) -> Result<Self, Fault> {
        for entry in fs::read_dir(dir).map_err(|error| fault(dir, error))? {
            let entry = entry.map_err(|error| fault(dir, error))?;
            if entry.file_name().to_string_lossy().starts_with(STAGED_PREFIX) {
                fs::remove_file(entry.path()).map_err(|error| fault(&entry.path(), error))?;
            }
        }
        // A crash may have come between a rename and its sync.
        File::open(dir).and_then(|dir| dir.sync_all()).map_err(|error| fault(dir, error))?;
        let path = dir.join(CURRENT);
        if !path.try_exists().map_err(|error| fault(&path, error))? {
            lmdb::allocate_lock_file(&path)
                .map_err(|error| fault(&lmdb::lock_path(&path), error))?;
        }
        Ok(Self {
            dir: dir.to_owned(),
            keys: keys.clone(),
            current: Arc::default(),
            staged_count: 0.into(),
        })
    }

    /// Opens the database in `dir`, if there is one. One of format 1 is left to `upgrade`, which is to
    /// install its successor.
    pub(crate) fn open_with(
        dir: &Path,
        keys: &Keyring,
        upgrade: impl FnOnce(&Path, &Self) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let (files, path) = (Self::without_database(dir, keys)?, dir.join(CURRENT));
        if !path.try_exists().map_err(|error| fault(&path, error))? {
            return Ok(files);
        }
        let opened = LmdbFile::open(&path, FileUse::Member, keys).and_then(|file| match file {
            Some(file) => {
                BlockDatabase::open(file).map(|opened| set(&files.current, Arc::new(opened)))
            }
            None => upgrade(&path, &files),
        });
        opened.map_err(|fault| fault.during(format_args!("cannot use {}", path.display())))?;
        Ok(files)
    }
}

impl DatabaseFiles for LmdbFiles {
    fn current(&self) -> Option<Arc<dyn Database>> {
        Some(self.installed()?)
    }

    fn has_stale_key(&self) -> bool {
        self.installed().is_some_and(|database| database.key_id() != self.keys.current_id())
    }

    fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.dir).map_or(0, |disk| disk.f_bavail * disk.f_frsize)
    }

    fn stage(&self) -> Result<super::StagedDatabase, WriteError> {
        let number = self.staged_count.fetch_add(1, Ordering::Relaxed);
        let path = self.dir.join(format!("{STAGED_PREFIX}{number}"));
        let opened = LmdbFile::create(&path, &self.keys).map_err(lmdb::write_error);
        let opened = opened.and_then(|file| Ok(BlockDatabase::empty(file)?));
        // The lock file stays mapped without its name. Whatever stays, the next start removes.
        let _ = fs::remove_file(lmdb::lock_path(&path));
        let database = Arc::new(opened.inspect_err(|_| drop(fs::remove_file(&path)))?);
        let (dir, current) = (self.dir.clone(), self.current.clone());
        Ok((database.clone(), Box::new(StagedFile { dir, path, database, current })))
    }
}

struct StagedFile {
    dir: PathBuf,
    path: PathBuf,
    database: Arc<BlockDatabase>,
    current: CurrentDatabase,
}

impl Install for StagedFile {
    /// Readers of the old database keep its file, now nameless, until they finish.
    fn install(self: Box<Self>) -> Result<(), Fault> {
        fs::rename(&self.path, self.dir.join(CURRENT))
            .and_then(|()| File::open(&self.dir)?.sync_all())
            .map_err(|error| fault(&self.path, error))?;
        set(&self.current, self.database.clone());
        Ok(())
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        // The name is gone if the file was installed. Otherwise the next start tries again.
        let _ = fs::remove_file(&self.path);
    }
}
