//! The data directory that a restore builds.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use quorate_mvcc_store::LmdbFiles;
use quorate_proto::quorate::Cluster;
use quorate_runtime::Fault;
use quorate_runtime::encryption::Keyring;

use super::owner::Owner;
use crate::backup::BackupFile;
use crate::config::Settings;
use crate::node::bootstrap::new_cluster;
use crate::node::data_dir::{self, UNFINISHED_RESTORE, has_file_ending, identity, io_fault};

/// If it is dropped unfinished, all that it made is removed.
pub struct RestoreDir {
    settings: Settings,
    pub cluster: Cluster,
    identity: quorate_transport::Identity,
    owner: Owner,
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
            if let Some(dir) = dir
                && let Some(obstacle) = obstacle(dir)
            {
                return Err(Fault::new(format_args!(
                    "{flag} {dir:?} not empty or could not be read{obstacle}"
                )));
            }
        }
        let owner = Owner::of(&root, settings.wal_dir.as_deref())?;
        let mut made = vec![root.join(UNFINISHED_RESTORE)];
        for dir in settings.wal_dir.iter().chain([&root]) {
            let missing = dir.ancestors().take_while(|dir| !dir.exists());
            made.extend(missing.filter(|dir| dir.file_name().is_some()).map(Path::to_owned));
        }
        let mut target = Self { settings, cluster, identity, owner, made, _lock: None };
        target._lock = Some(data_dir::lock(&root).inspect_err(|_| target.made.clear())?);
        Ok(target)
    }

    pub fn files(&self, keys: &Keyring) -> Result<LmdbFiles, Fault> {
        let snap = self.made[0].join("snap");
        data_dir::create(&snap)?;
        LmdbFiles::open(&snap, keys)
    }

    /// What the operator should know about who owns the files.
    pub fn ownership(&self) -> Vec<String> {
        self.owner.notes()
    }

    /// The digest of the data goes into the cluster's id. Members restored from different
    /// snapshots, or not restored at all, would otherwise accept each other as peers.
    pub fn finish(mut self, digest: u32) -> Result<(), Fault> {
        let (root, draft) = (self.settings.data_dir(), &self.made[0]);
        let member = root.join("member");
        let wal = self.settings.wal_dir.clone().unwrap_or_else(|| member.join("wal"));
        let wal = within(&member, &wal).map_or(wal, |rest| draft.join(rest));
        self.identity.cluster_id.0 ^= u64::from(digest) << 1 | 1;
        data_dir::create(&wal)?;
        let identity_file = wal.join(identity::FILE_NAME);
        // A log directory that was there before is to be left as empty as it was found.
        let outside = (!wal.starts_with(draft)).then_some(&identity_file);
        let handed_over = identity::write(&self.identity, &wal).and_then(|()| {
            self.owner.take_tree(draft)?;
            // Those within `member` have been made under the draft's name.
            let others = self.made[1..].iter().filter(|dir| within(&member, dir).is_none());
            outside.into_iter().chain(others).try_for_each(|path| self.owner.take(path))
        });
        let rename = || fs::rename(draft, &member).and_then(|()| File::open(&root)?.sync_all());
        handed_over
            .and_then(|()| rename().map_err(|error| io_fault(&root, error)))
            .inspect_err(|_| drop(outside.map(fs::remove_file)))?;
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

/// The way from `dir` down to `path`, either of which may be relative.
fn within(dir: &Path, path: &Path) -> Option<PathBuf> {
    let [dir, path] = [dir, path].map(std::path::absolute);
    Some(path.ok()?.strip_prefix(dir.ok()?).ok()?.to_owned())
}

/// Why a restore cannot go into the directory, as the end of a sentence.
fn obstacle(dir: &Path) -> Option<String> {
    let mut entries = match fs::read_dir(dir) {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Err(error) => return Some(format!(": {error}")),
    };
    // A volume of its own has a `lost+found`.
    let found = match entries.find(|e| !e.as_ref().is_ok_and(|e| e.file_name() == "lost+found"))? {
        Ok(entry) => entry.file_name(),
        Err(error) => return Some(format!(": {error}")),
    };
    let member = dir.join("member");
    let move_aside = |what: &str, program: &str, files: &str| {
        format!(
            "; it holds {what}. Stop {program}, and move {files} aside, out of the directory. Keep \
             the directory itself, since the new files get its owner"
        )
    };
    Some(if dir.join(UNFINISHED_RESTORE).exists() {
        "; it holds a restore that was cut short, so empty it, unless another is still running"
            .to_owned()
    } else if BackupFile::is_etcds(&member.join("snap/db")) {
        move_aside("etcd's data", "etcd", &member.to_string_lossy())
    } else if has_file_ending(dir, "wal").unwrap_or(false) {
        move_aside("etcd's log", "etcd", "all its files")
    } else if member.exists() {
        move_aside("a member's data", "the member", &member.to_string_lossy())
    } else {
        format!("; it holds {found:?}")
    })
}
