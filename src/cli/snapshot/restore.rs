//! `quorate snapshot restore`.

use std::path::PathBuf;
use std::process::ExitCode;

use quorate_mvcc_store::DatabaseFiles;
use tracing::level_filters::LevelFilter;

use super::member::MemberFlags;
use crate::backup::{self, BackupFile};
use crate::cli::CommandResult;
use crate::cli::output::{self, about};
use crate::cli::progress::Interruption;
use crate::node::offline::RestoreDir;

#[derive(clap::Args)]
pub struct Restore {
    /// A snapshot, or a copy of member/snap/db from etcd or Quorate
    file: PathBuf,
    #[command(flatten)]
    member: MemberFlags,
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
        let file = &self.file;
        let source = BackupFile::open(file).map_err(|error| about(file, error))?;
        if source.lacks_hash() && !self.skip_hash_check {
            let cause = "snapshot missing hash but --skip-hash-check=false; it is cut short, or a copy of member/snap/db, which needs that flag";
            return Err(about(file, cause).into());
        }
        let settings = self.member.settings(source.buckets())?;
        let data_dir = settings.data_dir();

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
        let ownership = target.ownership();
        target.finish(restored.digest)?;
        ownership.iter().for_each(|note| eprintln!("{note}"));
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
