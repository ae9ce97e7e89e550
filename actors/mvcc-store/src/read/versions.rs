//! Finds the version that a key had at a revision.

use std::ops::{ControlFlow, Range};

use quorate_model::{KeyRange, Revision};
use quorate_proto::{KeyValue, KeyValueFields};
use quorate_runtime::Fault;

use crate::database::{RowValue, Scan, Table};
use crate::links::{IndexRow, VersionLinks};
use crate::records::{Position, damaged_row};
use crate::view::ReadView;

/// One row of the history. It may keep a whole block in memory.
pub struct KeyVersion<'a> {
    pub position: Position,
    /// The key's version before this one, or [`Position::NONE`].
    pub previous: Position,
    row: RowValue<'a>,
    /// Where the row has it. The `KeyValue` follows.
    author: Range<usize>,
    /// Its reader has taken many versions just before it, and so most of its block.
    pub(super) is_in_a_run: bool,
}

// A walk along such a link might never end.
fn links_forward() -> Fault {
    damaged_row(Table::History, "links to no earlier version")
}

impl<'a> KeyVersion<'a> {
    pub(crate) fn new(position: Position, row: RowValue<'a>) -> Result<Self, Fault> {
        let (links, author_bytes) = VersionLinks::of_history_row(position, &row);
        let (previous, links_bytes) = (links.newest(), row.len() - links.rest().len());
        if previous >= position {
            return Err(links_forward());
        }
        let author = links_bytes..row.len().min(links_bytes + author_bytes);
        Ok(Self { position, previous, row, author, is_in_a_run: false })
    }

    pub fn author(&self) -> &[u8] {
        &self.row[self.author.clone()]
    }

    pub fn encoded(&self) -> &[u8] {
        &self.row[self.author.end..]
    }

    pub fn fields(&self) -> KeyValueFields<'_> {
        KeyValueFields::parse(self.encoded())
    }

    pub fn key_value(&self) -> KeyValue {
        KeyValue::from_encoded(self.row.to_bytes(self.author.end))
    }

    pub(super) fn into_key_value(self) -> KeyValue {
        match self.is_in_a_run {
            true => KeyValue::from_encoded(self.row.into_shared(self.author.end)),
            false => self.key_value(),
        }
    }
}

/// The history, oldest first.
pub struct VersionScan<'a>(Scan<'a>);

impl<'a> Iterator for VersionScan<'a> {
    type Item = Result<KeyVersion<'a>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let position = self.0.next_row().transpose()?.and_then(|(key, _)| Position::decode(key));
        Some(position.and_then(|position| KeyVersion::new(position, self.0.value())))
    }
}

/// Notes the newest link before `end`. Returns the version that lists newer ones, if there is any.
fn search(links: VersionLinks<'_>, end: Position, found: &mut Position) -> Option<Position> {
    let mut after = None;
    for link in links {
        if link.position < end {
            *found = link.position;
            break;
        }
        after = Some(link);
    }
    after.filter(|link| link.level > 0).map(|link| link.position)
}

impl ReadView {
    fn history_row(&self, position: Position) -> Result<RowValue<'_>, Fault> {
        let row = self.get(Table::History, &position.encode())?;
        row.ok_or_else(|| damaged_row(Table::History, "is missing"))
    }

    pub(crate) fn version(&self, position: Position) -> Result<KeyVersion<'_>, Fault> {
        KeyVersion::new(position, self.history_row(position)?)
    }

    pub(crate) fn versions(&self, from: Position) -> Result<VersionScan<'_>, Fault> {
        self.scan(Table::History, &from.encode()).map(VersionScan)
    }

    /// For [`IndexRow::parse`]. It is empty if the key has no versions.
    pub(crate) fn index_row(&self, key: &[u8]) -> Result<RowValue<'_>, Fault> {
        Ok(self.get(Table::Index, key)?.unwrap_or(RowValue::Borrowed(&[])))
    }

    /// The key's latest version, which may be a tombstone, or [`Position::NONE`].
    pub(crate) fn latest(&self, key: &[u8]) -> Result<Position, Fault> {
        Ok(IndexRow::parse(&self.index_row(key)?).latest())
    }

    /// The value that the key had `at` an uncompacted revision.
    pub(crate) fn as_of(&self, key: &[u8], at: Revision) -> Result<Option<Position>, Fault> {
        self.last_before(IndexRow::parse(&self.index_row(key)?), Position::end_of(at))
    }

    fn last_before(&self, row: IndexRow<'_>, end: Position) -> Result<Option<Position>, Fault> {
        let mut found = Position::NONE;
        let mut next = search(row.links, end, &mut found);
        while let Some(position) = next {
            let row = self.history_row(position)?;
            next = search(VersionLinks::of_history_row(position, &row).0, end, &mut found);
            if next >= Some(position) {
                return Err(links_forward());
            }
        }
        Ok(found.holds_a_value().then_some(found))
    }

    /// Visits the index rows of the keys in `range`, in key order.
    pub(crate) fn each_index_row(
        &self,
        range: &KeyRange,
        mut visit: impl FnMut(&[u8], IndexRow<'_>) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<(), Fault> {
        let end = match range {
            KeyRange::Single(key) => {
                let row = self.get(Table::Index, key)?;
                return row.map_or(Ok(()), |row| visit(key, IndexRow::parse(&row)).map(drop));
            }
            KeyRange::Between { end, .. } => Some(&end[..]),
            KeyRange::From(_) => None,
        };
        self.scan(Table::Index, range.start())?.visit_before(end, &mut |key, row| {
            self.work.add_rows(1);
            visit(key, IndexRow::parse(row))
        })
    }

    /// Visits, in key order, the keys in `range` that had a value `at` a revision.
    pub(crate) fn each_key(
        &self,
        range: &KeyRange,
        at: Revision,
        visit: impl FnMut(&[u8], Position) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<(), Fault> {
        self.each_key_before(range, Position::end_of(at), visit)
    }

    /// As [`Self::each_key`], at a moment that may lie within a revision.
    pub(crate) fn each_key_before(
        &self,
        range: &KeyRange,
        end: Position,
        mut visit: impl FnMut(&[u8], Position) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<(), Fault> {
        self.each_index_row(range, |key, row| {
            // In a scan nearly every key is wanted at its latest version, which needs no search.
            let found = match row.latest() {
                latest if latest < end => latest.holds_a_value().then_some(latest),
                _ => self.last_before(row, end)?,
            };
            found.map_or(Ok(ControlFlow::Continue(())), |position| visit(key, position))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_whose_link_does_not_lead_back_is_damaged() {
        let is_sound = |previous: u8| {
            let row = [1, 5 ^ previous, 0];
            KeyVersion::new(Position::start_of(Revision(5)), RowValue::Borrowed(&row)).is_ok()
        };
        assert_eq!([4, 5, 6].map(is_sound), [true, false, false]);
    }
}
