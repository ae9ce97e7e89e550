//! Defragmentation: the database is copied into a fresh file a few megabytes at a time, while writes go
//! on.
//!
//! Each step follows a flush, on the same thread. It copies the next rows, and repeats those of the
//! flush's changes that fall among the rows already copied:
//!
//! ```text
//! old file   a  b' c  d  e' f  g      the flush has just changed b and e
//! new file   a  b  c                  the cursor is at d
//! step          b'    d  e'           b is repeated; e is copied as it is now
//! ```
//!
//! So the new file always equals the old one up to the cursor, nothing is held in memory meanwhile, and
//! no write waits. When the cursor reaches the end, a rename makes the new file the database. A crash
//! before that costs only the copy.
//!
//! The new file gets the current encryption key, so this is also how a database changes its key.

use std::sync::Arc;

use quorate_messages::Reply;
use quorate_messages::apply::Defragment;
use quorate_messages::snapshot::Install;
use quorate_model::{Error, Revision};
use quorate_proto::quorate::Progress;
use quorate_runtime::{Fault, Span};

use crate::compaction::is_swept;
use crate::database::{Database, DatabaseFiles, Mutation, Scan, Table, WriteError};
use crate::overlay::{Overlay, PackedRows};

/// Small, because the log's syncs queue behind this one.
const STEP_BYTES: usize = 4 << 20;
/// A copy that nobody has asked for leaves this much of the disk to the log and the database.
const RESERVE_BYTES: u64 = 128 << 20;

/// A defragmentation between two of its steps.
pub struct Rewrite {
    files: Arc<dyn DatabaseFiles>,
    target: Option<(Arc<dyn Database>, Box<dyn Install>)>,
    /// The first row that has not been copied, by its table's number and its key.
    cursor: (usize, Vec<u8>),
    abandoned: bool,
}

pub enum RewriteStatus {
    InProgress(Rewrite),
    Done,
    DiskFull,
}

impl Rewrite {
    fn new(files: Arc<dyn DatabaseFiles>) -> Self {
        Self { files, target: None, cursor: (0, Vec::new()), abandoned: false }
    }

    pub(crate) fn abandon(&mut self) {
        (self.target, self.abandoned) = (None, true);
    }

    /// `flushed` has just been committed to `source`.
    pub(crate) fn step(
        mut self,
        source: &dyn Database,
        flushed: &Overlay,
    ) -> Result<RewriteStatus, Fault> {
        match self.copy(source, flushed) {
            Err(WriteError::Full) => Ok(RewriteStatus::DiskFull),
            Err(WriteError::Failed(fault)) => Err(fault),
            Ok(()) => match self.target.take_if(|_| self.cursor.0 == Table::ALL.len()) {
                Some((_, staged)) => staged.install().map(|()| RewriteStatus::Done),
                None => Ok(RewriteStatus::InProgress(self)),
            },
        }
    }

    fn copy(&mut self, source: &dyn Database, flushed: &Overlay) -> Result<(), WriteError> {
        if self.abandoned {
            return Err(WriteError::Full);
        }
        let target = self.target.take().map_or_else(|| self.files.stage(), Ok)?;
        let (target, _) = self.target.insert(target);
        // More than was flushed, so that the copy gains on the writes.
        let mut budget = STEP_BYTES.max(2 * flushed.bytes());
        let (rows, start) = (source.read()?, self.cursor.clone());
        let mut copied = Table::ALL.map(|_| PackedRows::default());
        'tables: while let Some(&table) = Table::ALL.get(self.cursor.0) {
            let mut layers = Vec::new();
            rows.scan(table, &std::mem::take(&mut self.cursor.1), &mut layers)?;
            let (mut scan, packed) = (Scan::new(layers), &mut copied[table as usize]);
            while let Some((key, value)) = scan.next_row()? {
                if budget == 0 {
                    self.cursor.1 = key.to_vec();
                    break 'tables;
                }
                budget = budget.saturating_sub(key.len() + value.len() + size_of::<u64>());
                packed.push((key, Some(value)));
            }
            self.cursor.0 += 1;
        }

        let repeated =
            flushed.mutations().take_while(|m| (m.table as usize, m.key) < (start.0, &start.1));
        let copied = Table::ALL.into_iter().zip(&copied).flat_map(|(table, packed)| {
            packed.rows().map(move |(key, value)| Mutation { table, key, value })
        });
        target.commit(&mut repeated.chain(copied))
    }
}

/// Defragments a database that nothing else is using. `report` is given the size of the copy so far.
pub fn defragment(
    files: Arc<dyn DatabaseFiles>,
    mut report: impl FnMut(u64),
) -> Result<(), WriteError> {
    let source = files.current().ok_or_else(|| Fault::new("the database is missing"))?;
    let mut rewrite = Rewrite::new(files);
    loop {
        rewrite = match rewrite.step(&*source, &Overlay::default())? {
            RewriteStatus::InProgress(rewrite) => rewrite,
            RewriteStatus::Done => return Ok(()),
            RewriteStatus::DiskFull => return Err(WriteError::Full),
        };
        rewrite.target.iter().for_each(|(target, _)| report(target.size().used_bytes));
    }
}

/// The requests to defragment. One goes on even if its client gives up, as in etcd.
#[derive(Default)]
pub(crate) struct Defragmentations {
    /// Each waits until the compaction before it has freed its rows.
    waiting: Vec<(Revision, Reply<()>, Span)>,
    running: Vec<(Revision, Reply<()>, Span)>,
    between_steps: Option<Rewrite>,
}

impl Defragmentations {
    pub fn add(&mut self, Defragment { envelope, reply }: Defragment, compacted: Revision) {
        self.waiting.push((compacted, reply, envelope.trace.span("store.defragment")));
    }

    /// Starts one of the member's own accord, unless one is under way or it would fill the disk.
    pub fn rekey(&mut self, files: &dyn DatabaseFiles, used_bytes: u64) {
        if self.is_running() || !self.waiting.is_empty() {
            return;
        }
        let (needed_bytes, free_bytes) = (used_bytes + RESERVE_BYTES, files.free_bytes());
        if free_bytes < needed_bytes {
            return tracing::warn!(
                needed_bytes,
                free_bytes,
                "the disk has no room to rewrite the database for its new encryption setting; trying again"
            );
        }
        tracing::info!(used_bytes, "rewriting the database for its new encryption setting");
        let report = Reply::callback(|result| match result {
            Ok(()) => tracing::info!("the database has its new encryption setting"),
            Err(error) => {
                tracing::warn!(%error, "the database keeps its old encryption setting for now")
            }
        });
        self.waiting.push((Revision(-1), report, Span::default()));
    }

    pub fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// What the next flush, which brings the database to `progress`, is to do besides.
    pub fn next_step(
        &mut self,
        files: &Arc<dyn DatabaseFiles>,
        progress: &Progress,
    ) -> Option<Rewrite> {
        if self.running.is_empty() {
            let ready =
                self.waiting.extract_if(.., |(compacted, ..)| is_swept(progress, *compacted));
            self.running.extend(ready);
            return (!self.running.is_empty()).then(|| Rewrite::new(files.clone()));
        }
        self.between_steps.take()
    }

    /// A flush has found no room, and no step is taken until it has.
    pub fn refuse_all(&mut self) {
        for (_, reply, _span) in self.waiting.drain(..).chain(self.running.drain(..)) {
            reply.send(Err(Error::NoRoomToDefragment));
        }
    }

    pub fn stepped(&mut self, outcome: RewriteStatus) {
        let result = match outcome {
            RewriteStatus::InProgress(rewrite) => return self.between_steps = Some(rewrite),
            RewriteStatus::Done => Ok(()),
            RewriteStatus::DiskFull => Err(Error::NoRoomToDefragment),
        };
        self.between_steps = None;
        self.running.drain(..).for_each(|(_, reply, _span)| reply.send(result.clone()));
    }
}
