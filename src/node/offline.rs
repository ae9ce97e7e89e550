//! Work on a data directory that no member is running in.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorate_mvcc_store::{DatabaseFiles, LmdbFiles};
use quorate_proto::quorate::Cluster;
use quorate_runtime::Fault;

use super::bootstrap::new_cluster;
use super::data_dir::{self, UNFINISHED_RESTORE, identity, io_fault};
use crate::backup::BackupFile;
use crate::config::Settings;

/// A stopped member's database, and the lock that keeps it stopped.
pub fn open_database(root: &Path) -> Result<(Arc<dyn DatabaseFiles>, File), Fault> {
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
    Ok((Arc::new(LmdbFiles::open(&snap)?), lock))
}

/// The data directory that a restore builds. If it is dropped unfinished, all that it made is removed.
pub struct RestoreDir {
    settings: Settings,
    pub cluster: Cluster,
    identity: quorate_transport::Identity,
    /// Newest first. Only the first is removed with its contents.
    made: Vec<PathBuf>,
    _lock: Option<File>,
}

impl RestoreDir {
    pub fn create(settings: Settings) -> Result<Self, Fault> {
        let listed = settings.listed_cluster().map_err(Fault::new)?;
        let (identity, cluster) =
            new_cluster::initial_membership(&settings, &listed).map_err(Fault::new)?;
        let root = settings.data_dir();
        for (flag, dir) in [("data-dir", Some(&root)), ("wal-dir", settings.wal_dir.as_ref())] {
            if let Some(dir) = dir.filter(|dir| !is_empty(dir)) {
                let hint = match dir.join(UNFINISHED_RESTORE).exists() {
                    true => "; it holds a restore that was cut short, so empty it",
                    false => "",
                };
                return Err(Fault::new(format_args!(
                    "{flag} {dir:?} not empty or could not be read{hint}"
                )));
            }
        }
        let mut made = vec![root.join(UNFINISHED_RESTORE)];
        for dir in settings.wal_dir.iter().chain([&root]) {
            made.extend(dir.ancestors().take_while(|dir| !dir.exists()).map(Path::to_owned));
        }
        let mut target = Self { settings, cluster, identity, made, _lock: None };
        target._lock = Some(data_dir::lock(&root).inspect_err(|_| target.made.clear())?);
        Ok(target)
    }

    pub fn files(&self) -> Result<LmdbFiles, Fault> {
        let snap = self.made[0].join("snap");
        data_dir::create(&snap)?;
        LmdbFiles::open(&snap)
    }

    /// The digest of the data goes into the cluster's id. Members restored from different
    /// snapshots, or not restored at all, would otherwise accept each other as peers.
    pub fn finish(mut self, digest: u32) -> Result<(), Fault> {
        let (root, draft) = (self.settings.data_dir(), &self.made[0]);
        let default_wal = root.join("member/wal");
        let apart = self.settings.wal_dir.clone().filter(|wal| *wal != default_wal);
        let wal = apart.unwrap_or_else(|| draft.join("wal"));
        self.identity.cluster_id.0 ^= u64::from(digest) << 1 | 1;
        data_dir::create(&wal)?;
        identity::write(&self.identity, &wal)?;
        let renamed =
            fs::rename(draft, root.join("member")).and_then(|()| File::open(&root)?.sync_all());
        renamed.map_err(|error| io_fault(&root, error))?;
        self.made.clear();
        Ok(())
    }
}

impl Drop for RestoreDir {
    fn drop(&mut self) {
        // Some were never made, and the error that led here is the one to report.
        let _ = self.made.first().map(fs::remove_dir_all);
        self.made.iter().for_each(|dir| drop(fs::remove_dir(dir)));
    }
}

/// A volume of its own has a `lost+found`.
fn is_empty(dir: &Path) -> bool {
    match fs::read_dir(dir) {
        Ok(mut entries) => {
            entries.all(|entry| entry.is_ok_and(|entry| entry.file_name() == "lost+found"))
        }
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    }
}
