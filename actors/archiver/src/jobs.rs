//! Writes full backups and segments, and rewrites them with another key.
//!
//! No view of the store is held while the object store is waited for, or the database would grow. So a full
//! backup goes to a local file first.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Arc;

use prost::Message;
use quorate_messages::Reply;
use quorate_messages::archive::ArchiveRequest;
use quorate_model::{LogIndex, Revision};
use quorate_proto::quorate::{ArchivedSegment, FullBackupHeader, LogEntry, SegmentCheck};
use quorate_runtime::encryption::{Altered, Keyring, ScratchWriter};
use quorate_runtime::{Clock, Fault, Inbox};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::catalog::{Catalog, FullObject, Moment, SegmentObject};
use crate::copies::{ObjectCopy, write_copy};
use crate::core::{RekeyError, SegmentsEnd};
use crate::location::Archive;
use crate::objects::{encode_segment, write_full};

/// Before it is compressed.
const SEGMENT_BYTES: usize = 16 << 20;

pub trait ArchivedState: Send + Sync {
    /// The store as it is now, unaffected by later writes.
    fn view(&self) -> Result<Box<dyn StateView>, Fault>;
}

/// These methods may block.
pub trait StateView {
    fn position(&self) -> (LogIndex, Revision);

    /// Of the versions after a revision. `None` if some are compacted.
    fn hash_after(&self, revision: Revision) -> Result<Option<u32>, Fault>;

    /// Without its format and its history.
    fn header(&self) -> Result<FullBackupHeader, Fault>;

    /// Writes etcd's snapshot file. `go_on` fails once that is no longer wanted.
    fn write_snapshot(
        &self,
        out: &mut dyn Write,
        go_on: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<()>;
}

/// What the jobs of one history have.
#[derive(Clone)]
pub struct HistoryWriter {
    pub archive: Arc<Archive>,
    pub history: String,
    pub state: Arc<dyn ArchivedState>,
    pub log: Inbox<ArchiveRequest>,
    pub spool_dir: PathBuf,
    pub keys: Keyring,
}

pub fn unix_ms() -> u64 {
    Clock::since_unix_epoch().as_millis() as u64
}

fn moment_of(view: &dyn StateView) -> Moment {
    let (index, revision) = view.position();
    Moment { index, revision, unix_ms: unix_ms() }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    spawn_blocking(work).await.map_err(|error| error.to_string())?
}

impl HistoryWriter {
    async fn prepare(&self) -> Result<(), String> {
        let (archive, history) = (self.archive.clone(), self.history.clone());
        blocking(move || archive.prepare(&history)).await
    }

    fn first_name(&self, object: impl ToString) -> String {
        ObjectCopy::first(self.keys.current_id()).stored_name(&object.to_string())
    }

    fn write_copy(
        &self,
        object: &str,
        out: &mut dyn Write,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        write_copy(self.keys.current(), (&self.history, object), out, write)
    }

    /// Returns the one copy that is left.
    pub async fn rekey(
        &self,
        object: &str,
        mut copies: BTreeSet<ObjectCopy>,
    ) -> Result<ObjectCopy, RekeyError> {
        let mut kept = copies.pop_last().unwrap_or_default();
        if kept.key != self.keys.current_id() {
            copies.insert(kept);
            kept = self.rewrite(object, kept).await?;
        }
        let lesser = Vec::from_iter(copies.iter().map(|copy| copy.stored_name(object)));
        self.archive.delete(&self.history, &lesser).await?;
        Ok(kept)
    }

    async fn rewrite(&self, object: &str, old: ObjectCopy) -> Result<ObjectCopy, RekeyError> {
        let mut stored = ScratchWriter::create(&self.spool_dir)
            .map_err(|error| format!("{}: {error}", self.spool_dir.display()))?;
        let old_name = old.stored_name(object);
        self.archive.download((&self.history, &old_name), &mut stored, |_, _| {}).await?;
        let (this, name) = (self.clone(), object.to_owned());
        let transcribe = move || {
            let (stored, file) = (stored.finish()?, tempfile::tempfile_in(&this.spool_dir)?);
            let mut opened = old.open(&this.keys, (&this.history, &name), stored.reader()?)?;
            this.write_copy(&name, &mut BufWriter::new(&file), |out| {
                io::copy(&mut opened, out).map(drop)
            })?;
            io::Result::Ok(file)
        };
        let file = blocking(|| Ok(transcribe())).await?.map_err(|error| {
            let is_altered = error.get_ref().is_some_and(|cause| cause.is::<Altered>());
            let cause = format!("{old_name}: {error}");
            if is_altered { RekeyError::Damaged(cause) } else { RekeyError::Failed(cause) }
        })?;
        let new = old.next(self.keys.current_id());
        self.archive.upload(&self.history, &new.stored_name(object), file).await?;
        Ok(new)
    }

    pub async fn list(&self) -> Result<Catalog, String> {
        self.prepare().await?;
        Ok(self
            .archive
            .catalogs(Some(&self.history))
            .await?
            .remove(&self.history)
            .unwrap_or_default())
    }

    pub async fn save_full(&self) -> Result<FullObject, String> {
        let (this, wanted) = (self.clone(), CancellationToken::new());
        let _ends_with_this_future = wanted.clone().drop_guard();
        let (full, file) = blocking(move || {
            let view = this.state.view().map_err(|fault| fault.to_string())?;
            let full = FullObject(moment_of(&*view));
            let header = view.header().map_err(|fault| fault.to_string())?;
            let go_on =
                || if wanted.is_cancelled() { Err(io::Error::other("cancelled")) } else { Ok(()) };
            let written = tempfile::tempfile_in(&this.spool_dir).and_then(|file| {
                let header = FullBackupHeader { history: this.history.clone(), ..header };
                this.write_copy(&full.to_string(), &mut BufWriter::new(&file), |out| {
                    write_full(header, out, |out| view.write_snapshot(out, &go_on))
                })?;
                Ok((full, file))
            });
            written.map_err(|error| {
                format!("cannot write it to {}: {error}", this.spool_dir.display())
            })
        })
        .await?;
        self.prepare().await?;
        self.archive.upload(&self.history, &self.first_name(full), file).await?;
        tracing::info!(
            object = self.first_name(full),
            revision = full.0.revision.0,
            "saved a full backup"
        );
        Ok(full)
    }

    /// Adds each segment to `saved` once the store has it.
    pub async fn save_segments(
        &self,
        mut after: Moment,
        saved: &mut Vec<SegmentObject>,
    ) -> Result<SegmentsEnd, String> {
        let (state, after_revision) = (self.state.clone(), after.revision);
        let (goal, versions_hash) = blocking(move || {
            let sampled = state
                .view()
                .and_then(|view| Ok((moment_of(&*view), view.hash_after(after_revision)?)));
            sampled.map_err(|fault| fault.to_string())
        })
        .await?;
        while after.index < goal.index {
            let entries = self.read(after.index.next(), goal.index).await?;
            let Some(last) = entries.last().map(|last| LogIndex(last.index)) else {
                return Ok(SegmentsEnd::EntriesLost);
            };
            let check = (last == goal.index).then_some(SegmentCheck {
                revision: goal.revision.0,
                after_revision: after_revision.0,
                versions_hash,
            });
            let end = if check.is_some() { goal } else { Moment { index: last, ..after } };
            let object = SegmentObject { first: after.index.next(), end };
            let segment =
                ArchivedSegment { history: self.history.clone(), entries, check, format: 0 };
            let mut bytes = Vec::new();
            self.write_copy(&object.to_string(), &mut bytes, |out| {
                out.write_all(&encode_segment(segment)?)
            })
            .map_err(|error| error.to_string())?;
            self.prepare().await?;
            self.archive.put(&self.history, &self.first_name(object), bytes).await?;
            saved.push(object);
            after = end;
        }
        Ok(SegmentsEnd::UpToDate)
    }

    /// As many as fit in a segment.
    async fn read(&self, mut next: LogIndex, last: LogIndex) -> Result<Vec<LogEntry>, String> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while next <= last && bytes < SEGMENT_BYTES {
            let (reply, read) = Reply::channel();
            self.log.do_send(ArchiveRequest::Read(next, reply));
            let read = read.await.map_err(|error| error.to_string())?;
            if read.first().is_none_or(|first| first.index != next.0) {
                break;
            }
            for entry in read.into_iter().take_while(|entry| entry.index <= last.0) {
                (next, bytes) = (next.next(), bytes + entry.encoded_len());
                entries.push(entry);
            }
        }
        Ok(entries)
    }
}
