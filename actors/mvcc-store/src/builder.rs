//! Builds a database from a history, in bounded memory: for a restore, and from the rows of format 1.
//!
//! One batch is committed on a thread of its own while the next is gathered. The history is only appended
//! to, so it goes in small batches. The index waits for a larger one, which rewrites each leaf less often.

use std::thread::JoinHandle;

use itertools::Itertools;
use prost::Message;
use quorate_messages::snapshot::Install;
use quorate_proto::KeyValueFields;
use quorate_runtime::Fault;

use crate::ReadView;
use crate::database::{DatabaseFiles, FORMAT_KEY, FORMAT_VERSION, Mutation, Table, WriteError};
use crate::links::IndexRow;
use crate::overlay::{Overlay, PackedRows};
use crate::records::Position;

const HISTORY_BYTES_MAX: usize = 4 << 20;
/// With less, the member that takes the file over dirties more of the page cache at each commit.
const OVERLAY_BYTES_MAX: usize = 8 << 20;

type CommitResult = Result<(), WriteError>;

/// Dropping it removes the file.
pub struct DatabaseBuilder {
    /// Its history cannot be read before the end.
    pub store: ReadView,
    staged: Box<dyn Install>,
    /// The last version that was added.
    pub last: Position,
    history: PackedRows,
    history_bytes: usize,
    history_row: Vec<u8>,
    committing: Option<JoinHandle<CommitResult>>,
}

impl DatabaseBuilder {
    pub fn begin(files: &dyn DatabaseFiles) -> Result<Self, WriteError> {
        let (database, staged) = files.stage()?;
        let (store, last) = (ReadView::of_unchecked(database)?, Position::NONE);
        let (history, history_bytes, history_row, committing) = Default::default();
        Ok(Self { store, staged, last, history, history_bytes, history_row, committing })
    }

    pub fn comes_next(&self, position: Position) -> bool {
        (position.revision, position.sub) > (self.last.revision, self.last.sub)
    }

    /// Returns whether the key has an earlier version.
    pub fn add_version(
        &mut self,
        position: Position,
        fields: &KeyValueFields<'_>,
    ) -> Result<bool, Fault> {
        let (before, row) = (self.store.index_row(fields.key)?.to_vec(), &mut self.history_row);
        row.clear();
        self.store.index_version(position, &IndexRow::parse(&before), fields, &[], row);
        fields.encode_to(row);
        self.history.push((&position.encode(), Some(row)));
        self.history_bytes += size_of::<Position>() + row.len();
        self.last = position;
        Ok(!before.is_empty())
    }

    pub fn commit_when_due(&mut self) -> CommitResult {
        let is_overlay_due = self.store.view.active.bytes() >= OVERLAY_BYTES_MAX;
        if is_overlay_due || self.history_bytes >= HISTORY_BYTES_MAX {
            self.await_commit()?;
            let commit = self.next_commit(is_overlay_due);
            let thread = std::thread::Builder::new().name("build".into()).spawn(commit);
            self.committing = Some(thread.map_err(Fault::new)?);
        }
        Ok(())
    }

    /// Commits the rest, with the store's progress.
    pub fn finish(mut self) -> Result<(ReadView, Box<dyn Install>), WriteError> {
        self.store.set(Table::Meta, FORMAT_KEY.into(), Some(FORMAT_VERSION.encode_to_vec().into()));
        self.store.view_mut().record_progress();
        self.await_commit()?;
        self.next_commit(true)()?;
        Ok((ReadView::load(self.store.view.database.clone())?, self.staged))
    }

    fn await_commit(&mut self) -> CommitResult {
        let Some(thread) = self.committing.take() else { return Ok(()) };
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        self.store.rows = self.store.view.database.read()?;
        self.store.view_mut().flushing = None;
        Ok(())
    }

    fn next_commit(&mut self, with_overlay: bool) -> impl FnOnce() -> CommitResult + use<> {
        let (history, view) = (std::mem::take(&mut self.history), self.store.view_mut());
        let rest = if with_overlay { std::mem::take(&mut view.active) } else { Overlay::default() };
        let database = view.database.clone();
        (view.flushing, self.history_bytes) = (Some(rest.clone()), 0);
        move || {
            let table = Table::History;
            let history = history.rows().map(|(key, value)| Mutation { table, key, value });
            let is_first = |a: &Mutation<'_>, b: &Mutation<'_>| a.table as u8 <= b.table as u8;
            database.commit(&mut rest.mutations().merge_by(history, is_first))
        }
    }
}
