//! Format 1, in which LMDB holds each row by itself, behind a checksum. It is read in order to upgrade a
//! file, and its rows pass between members until all of them have format 2.
//!
//! An upgrade writes a new file beside the old, and a rename puts it in its place. So a crash at any point
//! leaves one or the other, and the next start begins again.

mod chunks;
mod rows;

use std::path::Path;

use quorate_runtime::Fault;

use crate::database::lmdb::{FileUse, open_table, read_error, row_checksum};
use crate::database::os::in_lmdb;
use crate::database::{DatabaseFiles, Table, WriteError};
use crate::records::damaged_row;
use chunks::TrieCursor;

pub use rows::{Conversion, old_value};

const REPORT_BYTES: u64 = 128 << 20;

/// Installs in `files` what the file at `path` holds. That file is only read.
pub fn upgrade(path: &Path, files: &dyn DatabaseFiles) -> Result<(), Fault> {
    let file_bytes = std::fs::metadata(path).map_err(Fault::new)?.len();
    tracing::info!(path = %path.display(), file_bytes, "upgrading the database to format 2");
    match convert(path, files) {
        Err(WriteError::Full) => Err(Fault::new(format_args!(
            "the disk has no room to upgrade the database to format 2, which for a while needs about {} \
             MiB more, or several times that if keys of kilobytes make up most of the data. Nothing \
             has been changed: make room and start again, or run the earlier release",
            file_bytes.div_ceil(1 << 20)
        ))),
        Err(WriteError::Failed(fault)) if fault.is_damage() => {
            Err(fault.during("cannot upgrade the file, which the earlier release may still open"))
        }
        result => Ok(result?),
    }
}

fn convert(path: &Path, files: &dyn DatabaseFiles) -> Result<(), WriteError> {
    let env = FileUse::Copy.map(path)?;
    let tables: Result<Vec<_>, _> = Table::ALL.iter().map(|t| open_table(&env, t.name())).collect();
    let (tables, txn) = (tables?, env.read_txn().map_err(read_error)?);
    let rows: u64 = tables.iter().filter_map(|table| table.len(&txn).ok()).sum();
    let (mut conversion, mut rows_done, mut bytes) = (Conversion::begin(files)?, 0, 0);

    for (table, stored) in Table::ALL.into_iter().zip(tables) {
        let mut cursor = in_lmdb(|| TrieCursor::new(stored, &txn)).map_err(read_error)?;
        let mut copy_next =
            || Ok(cursor.next_row()?.map(|(key, row)| (key.to_vec(), row.to_vec())));
        while let Some((key, row)) = in_lmdb(&mut copy_next).map_err(read_error)? {
            let value = row
                .split_first_chunk()
                .filter(|(sum, value)| **sum == row_checksum(table, &key, value));
            let (_, value) = value.ok_or_else(|| damaged_row(table, "fails its checksum"))?;
            conversion.add(table, &key, value)?;
            (rows_done, bytes) = (rows_done + 1, bytes + (key.len() + row.len()) as u64);
            if bytes >= REPORT_BYTES {
                bytes = 0;
                tracing::info!(percent = rows_done * 100 / rows.max(1), "upgrading the database");
            }
        }
    }
    let (store, staged) = conversion.finish()?;
    let used_bytes = store.view.database.size().used_bytes;
    staged.install()?;
    tracing::info!(
        used_bytes,
        detail = "earlier releases cannot open it",
        "upgraded the database to format 2"
    );
    Ok(())
}
