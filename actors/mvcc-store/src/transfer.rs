//! Whole databases: a member's first one, and those that pass between members as snapshots.
//!
//! An export scans one read view, table by table, into parts of about 1 MiB. It sends rows and not pages,
//! so it includes the overlays and leaves out free space. An import writes the rows to a staged file,
//! which becomes the database only if the raft node accepts the snapshot.
//!
//! The rows have the form of format 1 until the feature level says that every member reads format 2.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use quorate_messages::snapshot::{
    Install, SnapshotExport, SnapshotParts, Snapshots, StagedSnapshot,
};
use quorate_model::{FeatureLevel, LogIndex};
use quorate_proto::quorate::{Cluster, SnapshotPart, SnapshotRow};
use quorate_runtime::{Fault, Halt};
use tokio::sync::mpsc;

use crate::database::{Database, DatabaseFiles, FORMAT_KEY, Mutation, Table};
use crate::format1;
use crate::{ReadView, Rebuild, SpoolChunk, SpoolWriter, StoreReader, spool};

const PART_BYTES: usize = 1 << 20;
/// A received snapshot is committed in pieces of this size, which bounds the memory that it takes.
const IMPORT_COMMIT_BYTES: usize = 16 << 20;

/// Installs a new cluster's database. Every founding member makes the same one, and treats it as
/// the log's first entry.
pub fn create(files: &dyn DatabaseFiles, cluster: &Cluster) -> Result<(), Fault> {
    Rebuild::begin(files, None)?.finish(cluster, Vec::new())
}

pub struct StoreSnapshots {
    pub reader: StoreReader,
    pub files: Arc<dyn DatabaseFiles>,
}

impl Snapshots for StoreSnapshots {
    fn export(&self) -> Result<Box<dyn SnapshotExport>, Fault> {
        Ok(Box::new(DatabaseExport::begin(&self.reader)?))
    }

    fn import(&self, parts: SnapshotParts<'_>) -> Result<StagedSnapshot, Fault> {
        import(&*self.files, parts)
    }
}

/// Exports through a [`spool`], so that a slow peer does not make the database grow.
pub struct SpooledSnapshots {
    pub snapshots: StoreSnapshots,
    pub dir: PathBuf,
    pub halt: Halt,
    pub is_known_damaged: bool,
}

impl Snapshots for SpooledSnapshots {
    fn export(&self) -> Result<Box<dyn SnapshotExport>, Fault> {
        if self.is_known_damaged {
            return Err(Fault::new("this member has no sound database to give"));
        }
        let export = DatabaseExport::begin(&self.snapshots.reader);
        let export = export.inspect_err(|fault| self.halt.raise(fault.clone()))?;
        let (index, (mut writer, chunks)) = (export.index(), spool(self.dir.clone()));
        writer.copy_of(&export.view);
        let source = Some((export, writer, self.halt.clone()));
        Ok(Box::new(SpooledExport { index, source, thread: None, chunks }))
    }

    fn import(&self, parts: SnapshotParts<'_>) -> Result<StagedSnapshot, Fault> {
        self.snapshots.import(parts)
    }
}

struct SpooledExport {
    index: LogIndex,
    /// Goes to the thread when the first part is asked for.
    source: Option<(DatabaseExport, SpoolWriter, Halt)>,
    thread: Option<std::thread::JoinHandle<Result<(), Fault>>>,
    chunks: mpsc::UnboundedReceiver<SpoolChunk>,
}

impl SnapshotExport for SpooledExport {
    fn index(&self) -> LogIndex {
        self.index
    }

    fn next_part(&mut self) -> Result<SnapshotPart, Fault> {
        if let Some((export, writer, halt)) = self.source.take() {
            let thread = std::thread::Builder::new().name("snapshot".into());
            let thread = thread.spawn(move || export.write_to(writer, &halt));
            self.thread = Some(thread.map_err(Fault::new)?);
        }
        let Some(chunk) = self.chunks.blocking_recv() else {
            let failure = self.thread.take().and_then(|thread| thread.join().ok()?.err());
            return Err(failure.unwrap_or_else(|| Fault::new("the snapshot has no more parts")));
        };
        SnapshotPart::decode(chunk.load().map_err(Fault::new)?).map_err(Fault::new)
    }
}

struct DatabaseExport {
    view: ReadView,
    is_for_format_1: bool,
    table: usize,
    from: Vec<u8>,
}

impl DatabaseExport {
    fn begin(reader: &StoreReader) -> Result<Self, Fault> {
        let mut view = reader.read_view()?;
        view.view_mut().record_progress();
        let is_for_format_1 = FeatureLevel::of(&view.cluster()?) < FeatureLevel::FORMAT_2;
        Ok(Self { view, is_for_format_1, table: 0, from: Vec::new() })
    }

    fn write_to(mut self, mut spool: SpoolWriter, halt: &Halt) -> Result<(), Fault> {
        loop {
            // Failing to read its own database is not something that a member carries on from.
            let part = self.next_part().inspect_err(|fault| halt.raise(fault.clone()))?;
            spool.push(part.encode_to_vec().into()).map_err(Fault::new)?;
            if part.last {
                return Ok(());
            }
        }
    }
}

impl SnapshotExport for DatabaseExport {
    fn index(&self) -> LogIndex {
        self.view.applied()
    }

    fn next_part(&mut self) -> Result<SnapshotPart, Fault> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while let Some(&table) = Table::ALL.get(self.table) {
            let mut scan = self.view.scan(table, &std::mem::take(&mut self.from))?;
            while let Some((key, value)) = scan.next_row()? {
                if bytes >= PART_BYTES {
                    self.from = key.to_vec();
                    return Ok(SnapshotPart { rows, last: false });
                }
                bytes += key.len() + value.len();
                let key = Bytes::copy_from_slice(key);
                let value = match self.is_for_format_1 {
                    true => format1::old_value(table, &key, scan.value())?,
                    false => scan.value().to_bytes(0),
                };
                rows.push(SnapshotRow { table: table as u32, key, value });
            }
            self.table += 1;
        }
        Ok(SnapshotPart { rows, last: true })
    }
}

pub fn import(
    files: &dyn DatabaseFiles,
    parts: SnapshotParts<'_>,
) -> Result<StagedSnapshot, Fault> {
    let mut rows = rows_of(parts).peekable();
    let mut meta = Vec::new();
    while let Some(row) = rows.next_if(|row| matches!(row, Ok((Table::Meta, _)))) {
        meta.push(row?);
    }
    let format = meta.iter().find(|(_, row)| row.key == FORMAT_KEY);
    let is_format_1 = format.is_some_and(|(_, row)| u32::decode(&row.value[..]) == Ok(1));
    let rows = meta.into_iter().map(Ok).chain(rows);
    let (view, database) = if is_format_1 { convert(files, rows)? } else { copy(files, rows)? };
    Ok(StagedSnapshot {
        index: view.applied(),
        term: view.applied_term(),
        cluster: view.cluster()?,
        auth: view.auth_records()?,
        database,
    })
}

type ImportedRow = Result<(Table, SnapshotRow), Fault>;

fn rows_of(parts: SnapshotParts<'_>) -> impl Iterator<Item = ImportedRow> {
    let (mut rows, mut is_last) = (Vec::new().into_iter(), false);
    std::iter::from_fn(move || {
        while rows.as_slice().is_empty() && !is_last {
            let Some(part) = parts.next() else {
                return Some(Err(Fault::new("the snapshot ends before its last part")));
            };
            (rows, is_last) = (part.rows.into_iter(), part.last);
        }
        let row: SnapshotRow = rows.next()?;
        let table = Table::ALL.get(row.table as usize).map(|table| (*table, row));
        Some(table.ok_or_else(|| Fault::new("the snapshot holds an invalid row")))
    })
}

fn convert(
    files: &dyn DatabaseFiles,
    rows: impl Iterator<Item = ImportedRow>,
) -> Result<(ReadView, Box<dyn Install>), Fault> {
    let mut conversion = format1::Conversion::begin(files)?;
    for row in rows {
        let (table, row) = row?;
        conversion.add(table, &row.key, &row.value)?;
    }
    Ok(conversion.finish()?)
}

fn copy(
    files: &dyn DatabaseFiles,
    rows: impl Iterator<Item = ImportedRow>,
) -> Result<(ReadView, Box<dyn Install>), Fault> {
    let ((database, staged), mut batch, mut bytes) = (files.stage()?, Vec::new(), 0);
    for row in rows {
        let (table, row) = row?;
        bytes += row.key.len() + row.value.len() + size_of::<SnapshotRow>();
        batch.push((table, row));
        if bytes >= IMPORT_COMMIT_BYTES {
            commit(&*database, &batch)?;
            batch.clear();
            bytes = 0;
        }
    }
    commit(&*database, &batch)?;
    Ok((ReadView::load(database)?, staged))
}

fn commit(database: &dyn Database, rows: &[(Table, SnapshotRow)]) -> Result<(), Fault> {
    let mutations = rows.iter();
    Ok(database.commit(&mut mutations.map(|(table, row)| Mutation {
        table: *table,
        key: &row.key,
        value: Some(&row.value),
    }))?)
}
