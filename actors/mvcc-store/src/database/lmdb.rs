//! One LMDB file. Its table `meta` says which format it has, and `blocks` holds all the rest.
//!
//! A write transaction is synced before it returns. LMDB writes new pages and then switches its meta
//! page, so a crash leaves the last one whole, and readers never wait for the writer.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use heed::types::Bytes;
use heed::{CommitOrAbort, Env, EnvFlags, EnvOpenOptions, MdbError, RoTxn, WithoutTls};
use prost::Message;
use quorate_runtime::Fault;
use quorate_runtime::checksum::{crc32c, crc32c_append};
use quorate_runtime::encryption::{EncryptionKey, KeyError, KeyId, Keyring};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::block_cache::BlockCache;
use super::os::{self, in_lmdb};
use super::{FORMAT_KEY, FORMAT_VERSION, Table, WriteError, audit, damaged};

/// The number under which the manifest is kept.
pub const MANIFEST: u64 = 0;
/// Address space, not memory. A full map would poison the transaction, so it is far past any quota.
pub const MAP_BYTES: usize = 1 << 40;
/// Each reading thread holds one slot, as does each snapshot on its way to a peer.
const READER_SLOTS: u32 = 1024;
/// LMDB gives each slot a cache line, and its own header fits in three more.
const LOCK_FILE_BYTES: usize = (READER_SLOTS as usize + 3) * 64;

/// A file that has been replaced is given back to the file system in pieces of this size.
const RELEASE_BYTES: u64 = 16 << 20;

/// Most blocks take 4 KiB, and none that is kept takes over 16.
const BRANCHES_CACHED: usize = 1024;
const LEAVES_CACHED: usize = 512;

/// Format 1 puts a zero before every short key.
const FORMAT_ROW_KEY: &[u8] = b"\0format";
/// The first release's `defrag` does not look at the format, and would copy none of the blocks. This row
/// has no valid checksum, which stops it before it replaces the file.
const GUARD_ROW: (&[u8], &[u8]) = (b"\0guard", b"");

pub type RawTable = heed::Database<'static, Bytes, Bytes>;

pub struct LmdbFile {
    pub env: Env<WithoutTls>,
    pub blocks: RawTable,
    /// It never changes: another key takes another file.
    pub key: Option<EncryptionKey>,
    /// Apart, so that a scan of leaves does not push the branches out.
    pub branches: BlockCache,
    pub leaves: BlockCache,
}

/// Freeing a large file that has lost its name takes long, so that is left to a thread on which no
/// request waits.
impl Drop for LmdbFile {
    fn drop(&mut self) {
        let env = self.env.clone();
        let Ok(file) = env.try_clone_inner_file() else { return };
        let Some(found) = file.metadata().ok().filter(|found| found.nlink() == 0) else { return };
        // Whatever fails here, closing the file frees it all the same.
        let _ = std::thread::Builder::new().name("release".into()).spawn(move || {
            env.prepare_for_closing().wait();
            (0..found.len() / RELEASE_BYTES).rev().try_for_each(|n| file.set_len(n * RELEASE_BYTES))
        });
    }
}

/// A failed commit has written nothing that the last one refers to, so it is safe to repeat.
///
/// A disk that fills during a write cuts it short, which LMDB reports as EIO. The system reported no
/// error then, so `errno` tells that from a real one. Call this before any other system call.
pub fn write_error(error: heed::Error) -> WriteError {
    let is_cut_short = Errno::from_io_error(&io::Error::last_os_error()) != Some(Errno::IO);
    let heed::Error::Io(reported) = &error else { return read_error(error).into() };
    match Errno::from_io_error(reported) {
        Some(Errno::NOSPC | Errno::DQUOT) => WriteError::Full,
        Some(Errno::IO) if is_cut_short => WriteError::Full,
        _ => read_error(error).into(),
    }
}

/// LMDB has nothing to complain of in a sound file, but for the system's errors and its own limits.
pub fn read_error(error: heed::Error) -> Fault {
    let is_damage = match &error {
        // A wild page number or count makes it ask the system for the impossible.
        heed::Error::Io(cause) => match Errno::from_io_error(cause) {
            Some(Errno::FBIG) => getrlimit(Resource::Fsize).current.is_none(),
            number => matches!(number, Some(Errno::INVAL | Errno::FAULT | Errno::NOMEM)),
        },
        heed::Error::EnvAlreadyOpened | heed::Error::Mdb(MdbError::ReadersFull) => false,
        _ => true,
    };
    if is_damage {
        damaged(format_args!("one of LMDB's own pages is malformed ({error})"))
    } else {
        Fault::new(format_args!("the database failed: {error}"))
    }
}

/// The checksum that every value of format 1 begins with.
pub fn row_checksum(table: Table, key: &[u8], value: &[u8]) -> [u8; 4] {
    crc32c_append(crc32c_append(table as u32, key), value).to_le_bytes()
}

/// It has the form of format 1, so that every release can say which format it has met.
fn format_row(version: u32) -> Vec<u8> {
    let version = version.encode_to_vec();
    [&row_checksum(Table::Meta, FORMAT_KEY, &version), &version[..]].concat()
}

pub fn open_table(env: &Env<WithoutTls>, name: &str) -> Result<RawTable, Fault> {
    let opened = in_lmdb(|| {
        env.open_databases_and_commit(env.read_txn()?, |opener, txn| {
            let table = opener.open_database(txn, Some(name))?.ok_or(MdbError::NotFound)?;
            heed::Result::Ok(CommitOrAbort::<_, ()>::Commit(table))
        })
    });
    Ok(opened.map_err(read_error)?.unwrap_commit())
}

fn format_of(env: &Env<WithoutTls>) -> Result<u32, Fault> {
    let meta = open_table(env, Table::Meta.name())?;
    let row = in_lmdb(|| {
        let txn = env.read_txn()?;
        Ok(meta.get(&txn, FORMAT_ROW_KEY)?.filter(|row| row.len() < 16).map(<[u8]>::to_vec))
    });
    let row = row.map_err(read_error)?.unwrap_or_default();
    let version = u32::decode(row.get(4..).unwrap_or_default()).ok();
    let version = version.filter(|version| format_row(*version) == row);
    version.ok_or_else(|| damaged("the row that gives its format is missing"))
}

/// Format 1 has neither.
fn blocks_and_key(env: &Env<WithoutTls>) -> Result<(Option<RawTable>, Option<KeyId>), Fault> {
    match format_of(env)? {
        1 => Ok((None, None)),
        FORMAT_VERSION => {
            let table = open_table(env, "blocks")?;
            Ok((Some(table), key_of(env, table)?))
        }
        other => Err(unknown_format(other)),
    }
}

/// How a file that exists is opened.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileUse {
    /// The caller holds the data directory's lock.
    Member,
    /// Nothing is written to it or beside it, and it is audited first.
    Copy,
}

impl FileUse {
    pub fn map(self, path: &Path) -> Result<Env<WithoutTls>, Fault> {
        let mapped = match self {
            Self::Member => {
                audit::check_meta_pages(path)?;
                allocate_lock_file(path)
                    .map_err(heed::Error::Io)
                    .and_then(|()| map(path, EnvFlags::NO_READ_AHEAD))
            }
            Self::Copy => {
                audit::check(path)?;
                map(path, EnvFlags::READ_ONLY | EnvFlags::NO_LOCK)
            }
        };
        // Here the system's error is about the file system or the process, whatever it is.
        mapped.map_err(|error| match error {
            heed::Error::Io(cause) => Fault::new(cause),
            other => read_error(other),
        })
    }
}

impl LmdbFile {
    pub fn create(path: &Path, keys: &Keyring) -> heed::Result<Self> {
        allocate_lock_file(path)?;
        let env = map(path, EnvFlags::NO_READ_AHEAD)?;
        let blocks = env.create_databases_and_commit(env.write_txn()?, |opener, txn| {
            let meta = opener.create_database::<Bytes, Bytes>(txn, Some(Table::Meta.name()))?;
            meta.put(txn, FORMAT_ROW_KEY, &format_row(FORMAT_VERSION))?;
            meta.put(txn, GUARD_ROW.0, GUARD_ROW.1)?;
            let blocks = opener.create_database(txn, Some("blocks"))?;
            heed::Result::Ok(CommitOrAbort::<_, ()>::Commit(blocks))
        })?;
        Ok(Self::new(env, blocks.unwrap_commit(), keys.current()))
    }

    /// `None` if the file has format 1.
    pub fn open(path: &Path, usage: FileUse, keys: &Keyring) -> Result<Option<Self>, Fault> {
        let env = usage.map(path)?;
        let (blocks, key) = blocks_and_key(&env)?;
        let key = keys.find(key).map_err(Fault::new)?;
        Ok(blocks.map(|blocks| Self::new(env, blocks, key)))
    }

    /// Writes nothing, and leaves every other fault for [`Self::open`] to find.
    pub fn check_key(path: &Path, keys: &Keyring) -> Result<(), KeyError> {
        let flags = EnvFlags::READ_ONLY | EnvFlags::NO_LOCK | EnvFlags::NO_READ_AHEAD;
        let found = audit::check_meta_pages(path)
            .and_then(|()| blocks_and_key(&map(path, flags).map_err(read_error)?));
        found.map_or(Ok(()), |(_, key)| keys.find(key).map(drop))
    }

    fn new(env: Env<WithoutTls>, blocks: RawTable, key: Option<&EncryptionKey>) -> Self {
        let [branches, leaves] = [BRANCHES_CACHED, LEAVES_CACHED].map(BlockCache::new);
        Self { env, blocks, key: key.cloned(), branches, leaves }
    }

    /// What is committed to such a file is gone at the next start.
    pub fn has_lost_its_name(&self) -> bool {
        let file = self.env.try_clone_inner_file();
        file.is_ok_and(|file| file.metadata().is_ok_and(|found| found.nlink() == 0))
    }

    pub fn bytes(&self) -> Result<u64, Fault> {
        self.env.real_disk_size().map_err(read_error)
    }
}

pub fn unknown_format(version: u32) -> Fault {
    Fault::new(format_args!(
        "the database has format version {version}, and this release reads up to version \
         {FORMAT_VERSION}; run the release that wrote it, or a later one"
    ))
}

fn map(path: &Path, flags: EnvFlags) -> heed::Result<Env<WithoutTls>> {
    os::catch_faults();
    let mut options = EnvOpenOptions::new().read_txn_without_tls();
    options.map_size(MAP_BYTES).max_readers(READER_SLOTS).max_dbs(Table::ALL.len() as u32 + 1);
    #[expect(unsafe_code, reason = "LMDB maps its file into memory")]
    // SAFETY: no flag weakens a commit. No other writer has the file: a member's own is guarded by its
    // directory's lock, and heed refuses a second open. Bytes are copied out of the map before use.
    let opened = in_lmdb(|| unsafe { options.flags(EnvFlags::NO_SUB_DIR | flags).open(path) });
    opened.map_err(|error| match error {
        heed::Error::Io(cause) if cause.kind() == io::ErrorKind::OutOfMemory => io::Error::other(
            "the database needs 1 TiB of address space, though not of memory, for each open copy; \
             lift the limit on that (ulimit -v, or LimitAS in a systemd unit)",
        )
        .into(),
        other => other,
    })
}

pub fn lock_path(database: &Path) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push("-lock");
    path.into()
}

/// LMDB would make the file sparse and map it, and touching a hole on a full disk gives SIGBUS.
pub fn allocate_lock_file(database: &Path) -> io::Result<()> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(false).mode(0o600);
    options.open(lock_path(database))?.write_all(&vec![0; LOCK_FILE_BYTES])
}

/// The bytes are in the mapped file, and may be touched only within [`in_lmdb`].
pub fn mapped<'t>(
    blocks: RawTable,
    txn: &'t RoTxn<'_, WithoutTls>,
    number: u64,
) -> Result<Option<&'t [u8]>, Fault> {
    in_lmdb(|| blocks.get(txn, &number.to_be_bytes())).map_err(read_error)
}

/// The manifest has nothing above it, so it carries its own checksum.
pub fn stored_manifest(blocks: RawTable, txn: &RoTxn<'_, WithoutTls>) -> Result<Vec<u8>, Fault> {
    let mapped = mapped(blocks, txn, MANIFEST)?.filter(|found| found.len() < 1 << 20);
    let bytes = copy(mapped.ok_or_else(|| damaged("its manifest is missing"))?);
    match bytes.split_first_chunk() {
        Some((sum, rest)) if *sum == crc32c(rest).to_le_bytes() => Ok(rest.to_vec()),
        _ => Err(damaged("its manifest fails its checksum")),
    }
}

/// The whole file has its manifest's key. The checksum comes first, so damage is not taken for another key.
fn key_of(env: &Env<WithoutTls>, blocks: RawTable) -> Result<Option<KeyId>, Fault> {
    let txn = in_lmdb(|| env.read_txn()).map_err(read_error)?;
    Ok(KeyId::of_record(&stored_manifest(blocks, &txn)?))
}

pub fn copy(mapped: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(mapped.len());
    in_lmdb(|| bytes.extend_from_slice(mapped));
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eio_means_a_full_disk_only_when_the_system_did_not_report_it() {
        let eio = || heed::Error::Io(Errno::IO.into());
        errno::set_errno(errno::Errno(0));
        assert!(matches!(write_error(eio()), WriteError::Full));
        errno::set_errno(errno::Errno(Errno::IO.raw_os_error()));
        assert!(matches!(write_error(eio()), WriteError::Failed(_)));
    }

    #[test]
    fn lmdb_finds_its_lock_file_large_enough_and_leaves_no_hole_in_it() {
        let dir = tempfile::tempdir().unwrap();
        let _database = LmdbFile::create(&dir.path().join("db"), &Keyring::default()).unwrap();
        let lock_file = dir.path().join("db-lock").metadata().unwrap();
        assert_eq!(lock_file.len(), LOCK_FILE_BYTES as u64);
    }

    #[test]
    fn more_readers_than_lmdbs_default_can_be_open_at_once() {
        let dir = tempfile::tempdir().unwrap();
        let database = LmdbFile::create(&dir.path().join("db"), &Keyring::default()).unwrap();
        let readers: Result<Vec<_>, _> = (0..500).map(|_| database.env.read_txn()).collect();
        assert_eq!(readers.unwrap().len(), 500);
    }
}
