//! The rows of format 1, to and from today's. Only two tables differ:
//!
//! | Table | Value in format 1 |
//! |---|---|
//! | `history` | the previous version's position, a shortcut to an older one, a counter, then the `KeyValue` |
//! | `index` | the latest version's position |

use bytes::Bytes;
use prost::Message;
use quorate_messages::snapshot::Install;
use quorate_proto::KeyValueFields;
use quorate_proto::quorate::Progress;
use quorate_runtime::Fault;

use crate::ReadView;
use crate::builder::DatabaseBuilder;
use crate::database::{DatabaseFiles, FORMAT_KEY, RowValue, Table, WriteError};
use crate::links::IndexRow;
use crate::read::KeyVersion;
use crate::records::{PROGRESS_KEY, Position, damaged_row};

const LINKS_BYTES: usize = 27;

/// It has no shortcuts, which only make old reads faster.
pub fn old_value(table: Table, key: &[u8], value: RowValue<'_>) -> Result<Bytes, Fault> {
    Ok(match table {
        Table::Meta if key == FORMAT_KEY => 1u32.encode_to_vec().into(),
        Table::History => {
            let version = KeyVersion::new(Position::decode(key)?, value)?;
            let (previous, shortcut) = (version.previous.encode(), Position::NONE.encode());
            [&previous[..], &shortcut, &[0], version.encoded()].concat().into()
        }
        Table::Index => Bytes::copy_from_slice(&IndexRow::parse(&value).latest().encode()),
        _ => value.to_bytes(0),
    })
}

/// Takes the rows in table and key order. Format 1 could lose a row unnoticed, so the index and the
/// leases' keys are made again from the history, and must come out the same.
pub struct Conversion {
    builder: DatabaseBuilder,
    progress: Option<Progress>,
    live_keys: u64,
}

impl Conversion {
    pub fn begin(files: &dyn DatabaseFiles) -> Result<Self, WriteError> {
        let mut builder = DatabaseBuilder::begin(files)?;
        builder.store.view_mut().progress.compacted = -1;
        Ok(Self { builder, progress: None, live_keys: 0 })
    }

    pub fn add(&mut self, table: Table, key: &[u8], value: &[u8]) -> Result<(), WriteError> {
        let store = &mut self.builder.store;
        let is_sound = match table {
            Table::Meta if key == PROGRESS_KEY => {
                self.progress = Progress::decode(value).ok();
                true
            }
            Table::History => {
                let position = Position::decode(key)?;
                let fields = value.get(LINKS_BYTES..).filter(|_| self.builder.comes_next(position));
                let add =
                    |fields| self.builder.add_version(position, &KeyValueFields::parse(fields));
                fields.map(add).transpose()?.is_some()
            }
            Table::Index => {
                let latest = store.latest(key)?;
                self.live_keys += u64::from(latest.holds_a_value());
                latest.encode() == value
            }
            Table::LeaseKeys => store.get(table, key)?.is_some(),
            Table::Meta | Table::Leases | Table::Auth => {
                store.set(table, Bytes::copy_from_slice(key), Some(Bytes::copy_from_slice(value)));
                true
            }
        };
        if !is_sound {
            return Err(damaged_row(table, "does not fit the history").into());
        }
        self.builder.commit_when_due()
    }

    pub fn finish(mut self) -> Result<(ReadView, Box<dyn Install>), WriteError> {
        let found = &mut self.builder.store.view_mut().progress;
        let progress = self.progress.ok_or_else(|| damaged_row(Table::Meta, "is missing"))?;
        if [found.live_keys, self.live_keys] != [progress.live_keys; 2] {
            return Err(damaged_row(Table::Index, "is missing").into());
        }
        *found = Progress { replaced_values: found.replaced_values, ..progress };
        self.builder.finish()
    }
}
