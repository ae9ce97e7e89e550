//! Opens a file that is to be restored or inspected, whichever kind it is.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use quorate_mvcc_store::ReadView;
use quorate_proto::quoratepb::StandbyPhase;
use quorate_runtime::Fault;
use quorate_runtime::encryption::{Keyring, ScratchFile};

use super::bolt::{self, BoltFile};
use super::read_at::ReadAt;
use super::{BackupError, Buckets, Progress, StoreBuckets, damaged};

/// Both formats have theirs at this offset.
const MAGIC_OFFSET: u64 = 16;
const LMDB_MAGIC: u32 = 0xBEEF_C0DE;

pub struct BackupFile {
    file: Arc<dyn ReadAt>,
    kind: FileKind,
}

enum FileKind {
    /// A snapshot, or a copy of etcd's `member/snap/db`.
    Etcd(BoltFile),
    /// A copy of Quorate's `member/snap/db`.
    Quorate(StoreBuckets<ReadView>),
}

fn magic(file: &dyn ReadAt) -> Option<u32> {
    let mut found = [0; 4];
    file.read_exact_at(&mut found, MAGIC_OFFSET).ok().map(|()| u32::from_le_bytes(found))
}

impl BackupFile {
    pub fn is_etcds(path: &Path) -> bool {
        File::open(path).is_ok_and(|file| magic(&file) == Some(bolt::MAGIC))
    }

    /// A snapshot that cannot be read is blamed first on its hash, if that does not match.
    pub fn open(path: &Path, keys: &Keyring) -> Result<Self, BackupError> {
        let file = Arc::new(File::open(path)?);
        let is_etcds = magic(&*file) == Some(bolt::MAGIC) || BoltFile::has_a_meta_page(&*file);
        let kind = match magic(&*file) {
            _ if is_etcds => FileKind::Etcd(BoltFile::open(file.clone()).map_err(|error| {
                match check_hash(&*file, &|_| Ok(())) {
                    Ok(()) => error,
                    Err(mismatch) => Fault::new(format_args!("{mismatch}; {error}")).into(),
                }
            })?),
            Some(LMDB_MAGIC) if is_in_use(path) => {
                return Err(Fault::new(
                    "a running member is using it; stop the member, or use `quorate snapshot save`",
                )
                .into());
            }
            Some(LMDB_MAGIC) => {
                FileKind::Quorate(StoreBuckets(ReadView::of_copy(path, keys).map_err(|fault| {
                    match fault.is_damage() {
                        true => Fault::new(format_args!(
                            "{fault}; a file that is copied while its member runs can be torn"
                        )),
                        false => fault,
                    }
                })?))
            }
            _ => {
                return Err(
                    Fault::new("this is not an etcd snapshot, nor a member's database").into()
                );
            }
        };
        if let FileKind::Quorate(StoreBuckets(store)) = &kind
            && store.cluster()?.phase() == StandbyPhase::Seeding
        {
            return Err(
                Fault::new("it is of a standby that was being seeded, and lacks data").into()
            );
        }
        Ok(Self { file, kind })
    }

    /// For what the Snapshot call has sent, which must end with its hash.
    pub fn of_snapshot(file: ScratchFile) -> Result<Self, BackupError> {
        let file = Arc::new(file);
        hashed_bytes(&*file).ok_or_else(|| damaged("it is cut short"))?;
        check_hash(&*file, &|_| Ok(()))?;
        Ok(Self { kind: FileKind::Etcd(BoltFile::open(file.clone())?), file })
    }

    /// For a store that is open already, and its file.
    pub fn of_store(store: ReadView, file: File) -> Self {
        Self { file: Arc::new(file), kind: FileKind::Quorate(StoreBuckets(store)) }
    }

    pub fn buckets(&self) -> &dyn Buckets {
        match &self.kind {
            FileKind::Etcd(file) => file,
            FileKind::Quorate(export) => export,
        }
    }

    /// The store itself, if the file is Quorate's.
    pub fn store(&self) -> Option<&ReadView> {
        match &self.kind {
            FileKind::Etcd(_) => None,
            FileKind::Quorate(StoreBuckets(store)) => Some(store),
        }
    }

    pub fn bytes(&self) -> u64 {
        match &self.kind {
            FileKind::Etcd(file) => file.bytes(),
            FileKind::Quorate(_) => self.file.length().unwrap_or(0),
        }
    }

    /// Quorate's own database needs no hash, since all of it has checksums.
    pub fn lacks_hash(&self) -> bool {
        self.store().is_none() && hashed_bytes(&*self.file).is_none()
    }

    /// Checks the hash on another thread. If that fails, `work` is cancelled at its next report of
    /// progress, and its own error is of no interest.
    pub fn while_checking_hash<T>(
        &self,
        progress: Progress<'_>,
        work: impl FnOnce(Progress<'_>) -> Result<T, BackupError>,
    ) -> Result<T, BackupError> {
        let (file, checked, is_cancelled) = (&*self.file, OnceLock::new(), AtomicBool::new(false));
        let go_on_unless =
            |stop: bool| if stop { Err(ErrorKind::Interrupted.into()) } else { Ok(()) };
        let result = std::thread::scope(|threads| {
            threads.spawn(|| {
                checked.set(check_hash(file, &|_| go_on_unless(is_cancelled.load(Relaxed))))
            });
            let result = work(&|bytes| {
                go_on_unless(matches!(checked.get(), Some(Err(_))))?;
                progress(bytes)
            });
            is_cancelled.store(matches!(result, Err(BackupError::Io(_))), Relaxed);
            result
        });
        match checked.into_inner() {
            Some(Err(BackupError::Io(_))) if result.is_err() => result,
            Some(Err(error)) => Err(error),
            _ => result,
        }
    }

    /// Passes if there is no hash to check.
    pub fn check_hash(&self, progress: Progress<'_>) -> Result<(), BackupError> {
        check_hash(&*self.file, progress)
    }
}

fn hashed_bytes(file: &dyn ReadAt) -> Option<u64> {
    let length = file.length().ok()?.checked_sub(SHA256_OUTPUT_LEN as u64)?;
    (length % 512 == 0).then_some(length)
}

fn check_hash(file: &dyn ReadAt, progress: Progress<'_>) -> Result<(), BackupError> {
    let Some(length) = hashed_bytes(file) else { return Ok(()) };
    let (mut sha, mut buffer) = (Context::new(&SHA256), vec![0; 1 << 20]);
    for offset in (0..length).step_by(buffer.len()) {
        let part = &mut buffer[..(length - offset).min(1 << 20) as usize];
        file.read_exact_at(part, offset)?;
        sha.update(part);
        progress(part.len() as u64)?;
    }
    let mut stored = [0; SHA256_OUTPUT_LEN];
    file.read_exact_at(&mut stored, length)?;
    if sha.finish().as_ref() == stored {
        Ok(())
    } else {
        Err(damaged("its sha256 does not match its contents"))
    }
}

/// A member locks its data directory, which holds the database at `member/snap/db`.
fn is_in_use(path: &Path) -> bool {
    let path = path.canonicalize().ok().filter(|path| path.ends_with("member/snap/db"));
    let root = path.and_then(|path| File::open(path.ancestors().nth(3)?).ok());
    root.is_some_and(|root| {
        matches!(root.try_lock_shared(), Err(std::fs::TryLockError::WouldBlock))
    })
}
