//! Changes that are applied, and durable in the log, but not yet in the database.
//!
//! Most go into persistent maps, which take about 128 bytes for each row. The changes of one large
//! deletion are packed instead, and lie as a layer between the maps from before and after it.

use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;

use crate::database::sorted_rows::{RowRef, RowsBuilder, SortedRows};
use crate::database::{Layers, Mutation, RowValue, Table, add_layer, borrowed, merge};
use crate::small_bytes::{INLINE_BYTES, SmallBytes};

/// Roughly what the map and the allocator spend on a row, beyond its bytes.
const ROW_OVERHEAD_BYTES: usize = 128;
/// Fewer rows than this are not worth a layer that every read has to look at.
const PACKED_ROWS_MIN: usize = 16 << 10;
/// Packed rows come in pieces, so that no large buffer is ever copied to grow it.
const PIECE_BYTES: usize = 256 << 10;

type RowMap = OrdMap<SmallBytes, Option<SmallBytes>>;
type BoxedRows<'a> = Box<dyn Iterator<Item = RowRef<'a>> + 'a>;

/// Rows that were made in key order.
#[derive(Default)]
pub struct PackedRows {
    pieces: Vec<SortedRows>,
    open: RowsBuilder,
}

impl PackedRows {
    pub fn push(&mut self, row: RowRef<'_>) {
        self.open.push(row);
        if self.open.size() >= PIECE_BYTES {
            // With a margin for the last row and the offsets, most pieces never have to grow.
            let next = RowsBuilder::with_capacity(PIECE_BYTES + PIECE_BYTES / 16);
            self.pieces.push(std::mem::replace(&mut self.open, next).finish());
        }
    }

    pub fn len(&self) -> usize {
        self.pieces.iter().map(SortedRows::len).sum::<usize>() + self.open.len()
    }

    pub fn rows(&self) -> impl Iterator<Item = RowRef<'_>> {
        let closed = self.pieces.iter().flat_map(|piece| piece.rows(0..piece.len()));
        closed.chain((0..self.open.len()).map(|place| self.open.row(place)))
    }
}

#[derive(Clone)]
enum OverlayLayer {
    Map(RowMap),
    Packed(Arc<[SortedRows]>),
}

fn map_value(bytes: &SmallBytes) -> RowValue<'_> {
    match bytes {
        SmallBytes::Shared(bytes) => RowValue::Shared(bytes),
        small => RowValue::Borrowed(small),
    }
}

fn get_from_map<'a>(rows: &'a RowMap, key: &[u8]) -> Option<Option<RowValue<'a>>> {
    let row =
        if key.len() <= INLINE_BYTES { rows.get(&SmallBytes::copy(key)) } else { rows.get(key) };
    row.map(|value| value.as_ref().map(map_value))
}

fn scan_map<'a>(rows: &'a RowMap, from: &[u8], layers: &mut Layers<'a>) {
    if !rows.is_empty() {
        let rows = rows.range::<_, [u8]>((Bound::Included(from), Bound::Unbounded));
        add_layer(layers, rows.map(|(key, value)| (&key[..], value.as_ref().map(map_value))));
    }
}

fn rows_of_map(rows: &RowMap) -> BoxedRows<'_> {
    Box::new(rows.iter().map(|(key, value)| (&key[..], value.as_deref())))
}

fn packed_from<'a>(
    pieces: &'a [SortedRows],
    from: &[u8],
) -> impl Iterator<Item = RowRef<'a>> + use<'a> {
    let pieces = &pieces[pieces.partition_point(|piece| piece.row(piece.len() - 1).0 < from)..];
    let mut start = pieces.first().map_or(0, |first| first.first_from(from));
    pieces.iter().flat_map(move |piece| piece.rows(std::mem::take(&mut start)..piece.len()))
}

#[derive(Clone, Default)]
struct TableOverlay {
    newest: RowMap,
    /// Newest first. There are seldom any.
    older: Vec<OverlayLayer>,
}

/// A clone costs next to nothing, and does not see later changes. A row without a value hides the one
/// beneath it.
#[derive(Clone, Default)]
pub struct Overlay {
    tables: [TableOverlay; Table::ALL.len()],
    bytes: usize,
}

impl Overlay {
    /// An upper bound on the memory held: overwritten rows still count.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, table: Table, key: SmallBytes, value: Option<SmallBytes>) {
        self.bytes +=
            key.len() + value.as_ref().map_or(0, |value| value.len()) + ROW_OVERHEAD_BYTES;
        self.tables[table as usize].newest.insert(key, value);
    }

    pub fn set_all(&mut self, table: Table, rows: PackedRows) {
        if rows.len() < PACKED_ROWS_MIN {
            for (key, value) in rows.rows() {
                self.set(table, SmallBytes::copy(key), value.map(SmallBytes::copy));
            }
            return;
        }
        let PackedRows { mut pieces, open } = rows;
        pieces.extend((!open.is_empty()).then(|| open.finish()));
        self.bytes += pieces.iter().map(|piece| piece.bytes().len()).sum::<usize>();
        let TableOverlay { newest, older } = &mut self.tables[table as usize];
        let before = (!newest.is_empty()).then(|| OverlayLayer::Map(std::mem::take(newest)));
        older.splice(..0, [OverlayLayer::Packed(pieces.into())].into_iter().chain(before));
    }

    pub fn get(&self, table: Table, key: &[u8]) -> Option<Option<RowValue<'_>>> {
        let TableOverlay { newest, older } = &self.tables[table as usize];
        get_from_map(newest, key).or_else(|| {
            older.iter().find_map(|layer| match layer {
                OverlayLayer::Map(rows) => get_from_map(rows, key),
                OverlayLayer::Packed(pieces) => {
                    let first = packed_from(pieces, key).next();
                    first.filter(|row| row.0 == key).map(|row| borrowed(row).1)
                }
            })
        })
    }

    /// Adds the rows at and after `from`, beneath the layers that are there.
    pub fn scan<'a>(&'a self, table: Table, from: &[u8], layers: &mut Layers<'a>) {
        let TableOverlay { newest, older } = &self.tables[table as usize];
        scan_map(newest, from, layers);
        for layer in older {
            match layer {
                OverlayLayer::Map(rows) => scan_map(rows, from, layers),
                OverlayLayer::Packed(pieces) => {
                    add_layer(layers, packed_from(pieces, from).map(borrowed));
                }
            }
        }
    }

    /// In the order that a commit asks for.
    pub fn mutations(&self) -> impl Iterator<Item = Mutation<'_>> {
        Table::ALL.into_iter().flat_map(move |table| {
            let TableOverlay { newest, older } = &self.tables[table as usize];
            let rows = older.iter().fold(rows_of_map(newest), |newer, layer| match layer {
                OverlayLayer::Map(rows) => Box::new(merge(newer, rows_of_map(rows))),
                OverlayLayer::Packed(pieces) => Box::new(merge(newer, packed_from(pieces, &[]))),
            });
            rows.map(move |(key, value)| Mutation { table, key, value })
        })
    }
}
