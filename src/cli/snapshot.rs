//! `quorate snapshot restore` and `quorate snapshot status`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use quorate_mvcc_store::DatabaseFiles;
use tracing::level_filters::LevelFilter;

use super::CommandResult;
use super::output::{self, Field, Format, about};
use super::progress::Interruption;
use crate::Config;
use crate::backup::{self, BackupFile, Summary};
use crate::node::offline::RestoreDir;

#[derive(clap::Args)]
pub struct Restore {
    /// A snapshot, or a copy of member/snap/db from etcd or Quorate
    file: PathBuf,
    /// The directory to make, absent or empty [default: NAME.etcd]
    #[arg(long)]
    data_dir: Option<String>,
    /// Where the member will keep its log, if not in the data directory
    #[arg(long)]
    wal_dir: Option<String>,
    /// This member's name [default: default]
    #[arg(long)]
    name: Option<String>,
    /// The new cluster's members, as NAME=PEER_URL,... [default: this member alone]
    #[arg(long)]
    initial_cluster: Option<String>,
    /// Goes into the new cluster's ids [default: etcd-cluster]
    #[arg(long)]
    initial_cluster_token: Option<String>,
    /// Where peers reach this member [default: http://localhost:2380]
    #[arg(long)]
    initial_advertise_peer_urls: Option<String>,
    /// Does not check the snapshot's SHA-256; needed for a copy of etcd's member/snap/db
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    skip_hash_check: bool,
    /// Raises the revision by this much, so that clients never see it go back
    #[arg(long, default_value_t = 0)]
    bump_revision: u64,
    /// Marks the raised revision as compacted, so that watchers list again
    #[arg(long, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    mark_compacted: bool,
    /// Has no effect: the map is always larger than the data can grow
    #[arg(long, value_parser = crate::config::byte_size)]
    initial_memory_map_size: Option<usize>,
}

impl Restore {
    pub fn run(self) -> CommandResult {
        if self.mark_compacted != (self.bump_revision > 0) {
            return Err("--bump-revision and --mark-compacted must be given together".into());
        }
        if self.initial_memory_map_size.is_some() {
            eprintln!(
                "--initial-memory-map-size has no effect: the map is always larger than the data can grow"
            );
        }
        let flags = [
            ("data-dir", self.data_dir),
            ("wal-dir", self.wal_dir),
            ("name", self.name),
            ("initial-cluster", self.initial_cluster),
            ("initial-cluster-token", self.initial_cluster_token),
            ("initial-advertise-peer-urls", self.initial_advertise_peer_urls),
        ];
        let flags =
            flags.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        let settings = Config::from_flags(flags)?.settings;
        let (file, data_dir) = (&self.file, settings.data_dir());
        let source = BackupFile::open(file).map_err(|error| about(file, error))?;
        if source.lacks_hash() && !self.skip_hash_check {
            let cause = "snapshot missing hash but --skip-hash-check=false; it is cut short, or a copy of member/snap/db, which needs that flag";
            return Err(about(file, cause).into());
        }

        let (interruption, target) = (Interruption::listen()?, RestoreDir::create(settings)?);
        crate::telemetry::log_on_stderr(LevelFilter::INFO);
        tracing::info!(path = %file.display(), "data-dir" = %data_dir.display(), "restoring snapshot");
        let (files, cluster) = (target.files()?, target.cluster.clone());
        let progress = interruption.stage("Restoring", source.bytes());
        let restore = |progress: backup::Progress<'_>| {
            backup::restore(source.buckets(), &files, cluster, self.bump_revision, progress)
        };
        let restored = match self.skip_hash_check {
            true => restore(&progress),
            false => source.while_checking_hash(&progress, restore),
        };
        drop(progress);
        let restored =
            restored.map_err(|error| format!("cannot restore {}", about(file, error)))?;
        let used_bytes = files.current().map_or(0, |database| database.size().used_bytes);
        target.finish(restored.digest)?;
        // etcd counts its whole file against the quota, so that is the least that its quota was.
        if used_bytes > source.bytes().max(1 << 20) {
            let [here, there] = [used_bytes, source.bytes()].map(output::size);
            eprintln!(
                "The data takes {here} here, and took {there} in the snapshot. Before the start, make \
                 sure that --quota-backend-bytes is well above that, or writes will be refused"
            );
        }

        tracing::info!(revision = %restored.revision, "data-dir" = %data_dir.display(), "restored snapshot");
        for alarm in restored.alarms {
            eprintln!(
                "The snapshot has a {} alarm; `etcdctl alarm disarm` clears it",
                alarm.alarm().as_str_name()
            );
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn status(file: &Path, format: Format) -> CommandResult {
    let interruption = Interruption::listen()?;
    let summarize = || {
        let source = BackupFile::open(file)?;
        source.check_hash(&interruption.stage("Checking", source.bytes()))?;
        Summary::of(source.buckets(), &interruption.stage("Reading", source.bytes()))
            .map(|found| (found, source.bytes()))
    };
    let (Summary { hash, revision, keys, version }, bytes) =
        summarize().map_err(|error| about(file, error))?;
    let fields = [
        Field::new(["HASH", "hash", "Hash"], hash).shown_as(format!("{hash:x}")),
        Field::new(["REVISION", "revision", "Revision"], revision),
        Field::new(["TOTAL KEYS", "totalKey", "Keys"], keys),
        Field::new(["TOTAL SIZE", "totalSize", "Size"], bytes).shown_as(output::size(bytes)),
        Field::new(["VERSION", "version", "Version"], version),
    ];
    Ok(output::print(&output::record(&fields, format)))
}
