//! Builds the store of one moment in the temporary directory.
//!
//! The full backup is checked against the hashes that the cluster took of it, and the result of each
//! segment against the hash of the versions that its entries made there.

use std::cell::Cell;
use std::error::Error;
use std::fs::File;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use quorate_archiver::{
    Catalog, FullObject, Goal, Moment, ObjectCopy, RestorePlan, SegmentObject, decode_segment,
    read_full,
};
use quorate_model::Revision;
use quorate_mvcc_store::{LmdbFiles, ReadView};
use quorate_proto::quorate::SegmentCheck;
use quorate_proto::quoratepb::StandbyPhase;
use quorate_runtime::encryption::{Keyring, ScratchWriter};
use tempfile::TempDir;

use super::goal::{show_moment, show_time};
use super::source::ArchiveSource;
use crate::backup::{BackupFile, Interruptible, LogReplay, header_of};
use crate::cli::progress;

/// Small objects take a round trip each, so several are fetched at once.
const SEGMENTS_IN_FLIGHT: usize = 4;

pub struct Rebuilt {
    pub store: ReadView,
    pub history: String,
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
    keys: &Keyring,
    history: Option<&str>,
    goal: Goal,
) -> Result<Rebuilt, String> {
    let (history, catalog) = source.history(history)?;
    let (in_the_clear, mut passed_over) = (Cell::new(0), Vec::new());
    let rebuilder = Rebuilder { source, history: &history, catalog: &catalog, keys, in_the_clear };
    for RestorePlan { full, segments } in catalog.plans(goal) {
        // That is no damage, and an earlier full backup is no remedy.
        keys.find(catalog.copy_of(&full.to_string()).key)
            .map_err(|cause| format!("cannot use {}: {cause}", rebuilder.name_of(full)))?;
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
        if let (Some(_), count @ 1..) = (keys.current(), rebuilder.in_the_clear.get()) {
            eprintln!(
                "Warning: {count} of the objects were not encrypted, so no key vouches for them"
            );
        }
        return Ok(Rebuilt { store, history, unix_ms, passed_over, scratch });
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
    catalog: &'a Catalog,
    keys: &'a Keyring,
    /// How many such objects have been read.
    in_the_clear: Cell<usize>,
}

impl Rebuilder<'_> {
    fn name_of(&self, object: impl ToString) -> String {
        let (url, object) = (self.source.url.to_string(), object.to_string());
        let stored = self.catalog.copy_of(&object).stored_name(&object);
        crate::printable(&format!("{}/{}/{stored}", url.trim_end_matches('/'), self.history))
    }

    /// `read` is given the name under which the object is stored.
    async fn fetch<T>(
        &self,
        object: &str,
        read: impl AsyncFn(&str) -> Result<T, String>,
    ) -> Result<(ObjectCopy, T), String> {
        let (archive, listed) = (&self.source.archive, self.catalog.copy_of(object));
        let (copy, found) =
            archive.with_copy((self.history, object), listed, self.keys, read).await?;
        self.in_the_clear.update(|count| count + usize::from(copy.key.is_none()));
        Ok((copy, found))
    }

    fn load(&self, full: FullObject, scratch: &TempDir) -> Result<LogReplay, Box<dyn Error>> {
        let (source, interruption) = (self.source, self.source.interruption);
        let (name, bar) = (full.to_string(), progress::bar("Downloading", 0));
        let show = |done, length| {
            bar.set_length(length);
            bar.set_position(done);
        };
        let (copy, stored) = source.wait(self.fetch(&name, async |stored_name| {
            let mut out =
                ScratchWriter::create(scratch.path()).map_err(|error| error.to_string())?;
            source.archive.download((self.history, stored_name), &mut out, show).await.map(|()| out)
        }))?;
        drop(bar);

        let stored = stored.finish()?;
        let mut out =
            Interruptible(ScratchWriter::create(scratch.path())?, &|| interruption.check());
        let object = copy.open(self.keys, (self.history, &name), stored.reader()?)?;
        let header = read_full(object, self.history, &mut out)?;
        drop(stored);

        let snapshot = BackupFile::of_snapshot(out.0.finish()?)?;
        let files = Arc::new(LmdbFiles::open(scratch.path(), &self.keys.for_scratch())?);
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
            let (name, get) =
                (segment.to_string(), async |name: &str| archive.get(self.history, name).await);
            async move { Ok::<_, String>(self.fetch(&name, get).await) }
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
            let (copy, stored) = object.map_err(|cause| unusable(crate::printable(&cause)))?;
            let decoded = copy
                .open(self.keys, (self.history, &segment.to_string()), &stored[..])
                .and_then(|object| decode_segment(object, self.history, *segment))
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
