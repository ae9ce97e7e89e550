//! Builds the store of one moment in the temporary directory.
//!
//! The full backup is checked against the hashes that the cluster took of it, and the result of each
//! segment against the hash of the versions that its entries made there.

use std::error::Error;
use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, Write};
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use quorate_archiver::{
    Catalog, FullObject, Goal, Moment, RestorePlan, SegmentObject, decode_segment, read_full,
};
use quorate_model::Revision;
use quorate_mvcc_store::{LmdbFiles, ReadView};
use quorate_proto::quorate::SegmentCheck;
use quorate_proto::quoratepb::StandbyPhase;
use tempfile::TempDir;

use super::goal::{show_moment, show_time};
use super::source::ArchiveSource;
use crate::backup::{BackupFile, Interruptible, LogReplay, header_of};
use crate::cli::progress;

/// Small objects take a round trip each, so several are fetched at once.
const SEGMENTS_IN_FLIGHT: usize = 4;

pub struct Rebuilt {
    pub store: ReadView,
    /// Of the last segment or full backup that was used whole.
    pub unix_ms: u64,
    /// Newer full backups that are damaged.
    pub passed_over: Vec<FullObject>,
    /// It comes last, so that it is removed after the store has been closed.
    scratch: TempDir,
}

impl Rebuilt {
    /// The file is good for as long as the directory is kept.
    pub fn into_file(self) -> std::io::Result<(BackupFile, TempDir)> {
        let file = File::open(self.scratch.path().join("db"))?;
        Ok((BackupFile::of_store(self.store, file), self.scratch))
    }
}

pub fn rebuild(
    source: &ArchiveSource<'_>,
    history: Option<&str>,
    goal: Goal,
) -> Result<Rebuilt, String> {
    let (history, catalog) = source.history(history)?;
    let (rebuilder, mut passed_over) = (Rebuilder { source, history: &history }, Vec::new());
    for RestorePlan { full, segments } in catalog.plans(goal) {
        let scratch = tempfile::tempdir()
            .map_err(|error| format!("no temporary directory: {error}; set TMPDIR"))?;
        let mut replay = match rebuilder.load(full, &scratch) {
            Ok(replay) => replay,
            Err(cause) => {
                source.interruption.check().map_err(|error| error.to_string())?;
                eprintln!("Warning: cannot use {}: {cause}", rebuilder.name_of(full));
                passed_over.push(full);
                continue;
            }
        };
        let unix_ms = rebuilder.apply(&mut replay, full.0, &segments, goal)?;
        let store = replay.finish().map_err(|fault| fault.to_string())?;
        if store.cluster().map_err(|fault| fault.to_string())?.phase() == StandbyPhase::Seeding {
            return Err(
                "at that moment the cluster was a standby that was being seeded, and lacked data"
                    .into(),
            );
        }
        return Ok(Rebuilt { store, unix_ms, passed_over, scratch });
    }
    Err(not_covered(catalog, &passed_over, goal))
}

fn not_covered(mut catalog: Catalog, damaged: &[FullObject], goal: Goal) -> String {
    let wanted = match goal {
        Goal::Latest => "the latest moment".to_owned(),
        Goal::Revision(revision) => format!("revision {revision}"),
        Goal::Time(unix_ms) => show_time(unix_ms),
    };
    let gap = catalog.gap().map(|(first, last)| {
        format!(
            ": the object log/{:020}-*, for the entries from there to {last}, is missing",
            first.0
        )
    });
    catalog.fulls.retain(|full| !damaged.contains(full));
    let line = |(from, to): (Moment, Moment)| {
        format!("\n  from {} to {}", show_moment(from), show_moment(to))
    };
    let others = match String::from_iter(catalog.spans().into_iter().map(line)) {
        none if none.is_empty() => "It has no full backup that can be used".to_owned(),
        spans => format!("These can be had, with --to-revision or --to-time:{spans}"),
    };
    format!("the backup cannot give {wanted}{}. {others}", gap.unwrap_or_default())
}

struct Rebuilder<'a> {
    source: &'a ArchiveSource<'a>,
    history: &'a str,
}

impl Rebuilder<'_> {
    fn name_of(&self, object: impl std::fmt::Display) -> String {
        crate::printable(&format!(
            "{}/{}/{object}",
            self.source.url.to_string().trim_end_matches('/'),
            self.history
        ))
    }

    fn load(&self, full: FullObject, scratch: &TempDir) -> Result<LogReplay, Box<dyn Error>> {
        let (source, interruption) = (self.source, self.source.interruption);
        let (mut object, bar) = (tempfile::tempfile_in(scratch)?, progress::bar("Downloading", 0));
        let show = |done, length| {
            bar.set_length(length);
            bar.set_position(done);
        };
        source.wait(source.archive.download(
            (self.history, &full.to_string()),
            &mut object,
            show,
        ))?;
        drop(bar);

        let snapshot = tempfile::tempfile_in(scratch)?;
        let mut out = Interruptible(BufWriter::new(&snapshot), &|| interruption.check());
        object.rewind()?;
        let header = read_full(BufReader::new(object), self.history, &mut out)?;
        out.flush()?;
        drop(out);

        let (snapshot, files) =
            (BackupFile::of_snapshot(snapshot)?, Arc::new(LmdbFiles::open(scratch.path())?));
        let recorded = (header.applied.unwrap_or_default().index, header.hash, header.digest);
        let replay = LogReplay::begin(
            header,
            snapshot.buckets(),
            files,
            &interruption.stage("Loading", snapshot.bytes()),
        )?;
        let found = header_of(&replay.view()?)?;
        if recorded != (full.0.index.0, found.hash, found.digest)
            || replay.revision() != full.0.revision
        {
            return Err("it does not hold the state that the cluster had".into());
        }
        Ok(replay)
    }

    /// Returns the time of the last object that was used whole.
    fn apply(
        &self,
        replay: &mut LogReplay,
        mut reached: Moment,
        segments: &[SegmentObject],
        goal: Goal,
    ) -> Result<u64, String> {
        let archive = &self.source.archive;
        let fetch = |segment: &SegmentObject| {
            let name = segment.to_string();
            async move { Ok::<_, String>(archive.get(self.history, &name).await) }
        };
        let mut objects = stream::iter(segments).map(fetch).buffered(SEGMENTS_IN_FLIGHT);
        let bar = progress::counter("Applying changes", segments.len() as u64);
        for segment in segments {
            if goal == Goal::Revision(replay.revision()) || goal == Goal::Time(reached.unix_ms) {
                break;
            }
            let unusable = |cause: String| {
                format!(
                    "cannot use {}: {cause}. The last moment before it is {}; restore that with --to-revision {}",
                    self.name_of(segment),
                    show_moment(reached),
                    reached.revision
                )
            };
            let object =
                self.source.wait(objects.try_next())?.expect("there is one for each segment");
            let object = object.map_err(|cause| unusable(crate::printable(&cause)))?;
            let decoded = decode_segment(&object, self.history, *segment)
                .map_err(|error| unusable(error.to_string()))?;
            if replay.apply(decoded.entries, goal).map_err(|fault| fault.to_string())? {
                break;
            }
            decoded
                .check
                .map_or(Ok(()), |check| compare(replay, check))
                .map_err(|cause| unusable(cause.to_string()))?;
            reached = Moment {
                revision: replay.revision(),
                unix_ms: segment.end.unix_ms.max(reached.unix_ms),
                ..segment.end
            };
            bar.inc(1);
        }
        Ok(reached.unix_ms)
    }
}

fn compare(replay: &LogReplay, check: SegmentCheck) -> Result<(), Box<dyn Error>> {
    let hash = replay.view()?.hash_after(Revision(check.after_revision))?;
    if (replay.revision().0, hash) != (check.revision, check.versions_hash) {
        return Err("its entries do not lead to the state that the cluster had".into());
    }
    Ok(())
}
