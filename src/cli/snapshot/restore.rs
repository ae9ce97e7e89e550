//! `quorate snapshot restore`.

use std::io::BufWriter;
use std::path::PathBuf;
use std::process::ExitCode;

use quorate_archiver::Goal;
use quorate_mvcc_store::DatabaseFiles;
use quorate_runtime::encryption::Keyring;
use tracing::level_filters::LevelFilter;

use super::destination::Destination;
use super::member::MemberFlags;
use crate::backup::{self, BackupFile, NoBuckets};
use crate::cli::archive::{ArchiveSource, GoalFlags, rebuild};
use crate::cli::output::{self, about};
use crate::cli::progress::Interruption;
use crate::cli::{CommandResult, KeyFlag};
use crate::node::offline::RestoreDir;

#[derive(clap::Args)]
pub struct Restore {
    /// A snapshot, a copy of member/snap/db from etcd or Quorate, or the URL of a continuous backup
    file: PathBuf,
    #[command(flatten)]
    goal: GoalFlags,
    /// Which history, if the URL has several
    #[arg(long)]
    history: Option<String>,
    /// Writes the moment from a URL to this etcd snapshot file, in place of a data directory
    #[arg(long, value_name = "FILE", conflicts_with_all = ["MemberFlags", "bump_revision"])]
    to_file: Option<PathBuf>,
    #[command(flatten)]
    member: MemberFlags,
    #[command(flatten)]
    keys: KeyFlag,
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
        let (keys, interruption) = (self.member.keys(&self.keys)?, Interruption::listen()?);
        match self.file.to_str().filter(|text| ArchiveSource::is_url(text)) {
            Some(url) => self.restore_moment(&ArchiveSource::open(url, &interruption)?, &keys),
            None => self.restore_file(&keys, &interruption),
        }
    }

    fn restore_file(&self, keys: &Keyring, interruption: &Interruption) -> CommandResult {
        let file = &self.file;
        if self.goal.goal() != Goal::Latest || self.history.is_some() || self.to_file.is_some() {
            let cause = "--to-revision, --to-time, --history and --to-file need a continuous backup's URL, such as file:///DIRECTORY";
            return Err(about(file, cause).into());
        }
        if file.is_dir() {
            return Err(about(
                file,
                "it is a directory; a continuous backup is named by file:// and its whole path",
            )
            .into());
        }
        let source = BackupFile::open(file, keys).map_err(|error| about(file, error))?;
        if source.lacks_hash() && !self.skip_hash_check {
            let cause = "snapshot missing hash but --skip-hash-check=false; it is cut short, or a copy of member/snap/db, which needs that flag";
            return Err(about(file, cause).into());
        }
        let settings = self.member.settings(source.buckets())?;
        self.fill(settings.data_dir(), RestoreDir::create(settings)?, &source, keys, interruption)
    }

    /// Whatever is wrong with the destination is found before the long work.
    fn restore_moment(&self, source: &ArchiveSource<'_>, keys: &Keyring) -> CommandResult {
        let rebuilt = || {
            let rebuilt = rebuild(source, keys, self.history.as_deref(), self.goal.goal())?;
            eprintln!("Rebuilt revision {}.", rebuilt.store.revision());
            Ok::<_, String>(rebuilt)
        };
        let go_on = || source.interruption.check();
        if let Some(path) = &self.to_file {
            if !Destination::is_stdout(path) && path.is_file() {
                return Err(about(path, "it exists already; remove it, or name another").into());
            }
            let destination = Destination::open(path).map_err(|error| about(path, error))?;
            let (rebuilt, mut out) = (rebuilt()?, BufWriter::new(destination.file()));
            backup::write_snapshot(&rebuilt.store, &mut out, &go_on)
                .map_err(|error| about(path, error))?;
            out.into_inner().map_err(|error| about(path, error))?;
            destination.finish(go_on).map_err(|error| about(path, error))?;
            if !keys.is_empty() {
                eprintln!(
                    "Warning: the snapshot file is in etcd's format, and so is not encrypted"
                );
            }
            return Ok(ExitCode::SUCCESS);
        }
        let settings = self.member.settings(&NoBuckets)?;
        let (data_dir, target) = (settings.data_dir(), RestoreDir::create(settings)?);
        let rebuilt = rebuilt()?;
        if target.cluster.members.len() > 1 && !matches!(self.goal.goal(), Goal::Revision(_)) {
            eprintln!(
                "Every member needs the very same state, and this moment may be another one there. Write it \
                 once with --to-file and restore that file on each, or use one --to-revision on all, this one too."
            );
        }
        let (file, _scratch) = rebuilt.into_file()?;
        self.fill(data_dir, target, &file, keys, source.interruption)
    }

    fn fill(
        &self,
        data_dir: PathBuf,
        target: RestoreDir,
        source: &BackupFile,
        keys: &Keyring,
        interruption: &Interruption,
    ) -> CommandResult {
        let file = &self.file;
        crate::telemetry::log_on_stderr(LevelFilter::INFO);
        tracing::info!(path = %file.display(), "data-dir" = %data_dir.display(), "restoring snapshot");
        let (files, cluster) = (target.files(keys)?, target.cluster.clone());
        let progress = interruption.stage("Restoring", source.bytes());
        let restore = |progress: backup::Progress<'_>| {
            backup::restore(source.buckets(), &files, cluster, self.bump_revision, progress)
        };
        let restored = match self.skip_hash_check || source.store().is_some() {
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
