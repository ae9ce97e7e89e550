//! Reads rows in key order from layers that lie on top of each other.

use std::ops::{ControlFlow, Deref, Range};

use bytes::{Buf, Bytes};
use quorate_runtime::Fault;

use super::sorted_rows::{RowRef, SortedRows};

/// A row's value. One from a block keeps the whole block in memory, so do not collect many.
#[derive(Clone)]
pub enum RowValue<'a> {
    Shared(&'a Bytes),
    Borrowed(&'a [u8]),
    InBlock(Bytes, Range<usize>),
}

impl RowValue<'_> {
    pub(super) fn in_block(block: &SortedRows, place: usize) -> Self {
        let (bytes, value) = (block.bytes(), block.row(place).1.unwrap_or_default());
        let start = value.first().and_then(|first| bytes.element_offset(first)).unwrap_or(0);
        Self::InBlock(bytes.clone(), start..start + value.len())
    }

    /// The bytes from `offset` on. They are copied if sharing them would keep much else in memory.
    pub fn to_bytes(&self, offset: usize) -> Bytes {
        match self {
            Self::InBlock(block, value) if 2 * value.len() > block.len() => {
                self.clone().into_shared(offset)
            }
            Self::Shared(bytes) => bytes.slice(offset..),
            _ => Bytes::copy_from_slice(&self[offset..]),
        }
    }

    /// For a reader who keeps the block's other rows too.
    pub fn into_shared(self, offset: usize) -> Bytes {
        let Self::InBlock(mut block, value) = self else { return self.to_bytes(offset) };
        block.truncate(value.end);
        block.advance(value.start + offset);
        block
    }
}

impl Deref for RowValue<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Shared(bytes) => bytes,
            Self::Borrowed(bytes) => bytes,
            Self::InBlock(block, value) => &block[value.clone()],
        }
    }
}

/// A place among one layer's rows. A deletion hides the rows of its key in older layers.
pub trait RowCursor<'a> {
    /// `None` at the end.
    fn row(&self) -> Option<RowRef<'_>>;

    /// The current row's value, to keep.
    fn value(&self) -> RowValue<'a>;

    fn advance(&mut self) -> Result<(), Fault>;

    /// Moves on to `end`, and shows the rows on the way that are not deletions. After a break the cursor
    /// is of no further use.
    fn visit_before(&mut self, end: Option<&[u8]>, visit: &mut ScanVisitor<'_>) -> Visited {
        while let Some((key, value)) = self.row().filter(|row| end.is_none_or(|end| row.0 < end)) {
            if let Some(value) = value
                && visit(key, value)?.is_break()
            {
                return Ok(ControlFlow::Break(()));
            }
            self.advance()?;
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Takes a key and its value.
pub type ScanVisitor<'v> = dyn FnMut(&[u8], &[u8]) -> Visited + 'v;
pub type Visited = Result<ControlFlow<()>, Fault>;

/// The newest comes first.
pub type Layers<'a> = Vec<Box<dyn RowCursor<'a> + 'a>>;

/// Adds a layer of rows that are in memory.
pub fn add_layer<'a>(
    layers: &mut Layers<'a>,
    mut rest: impl Iterator<Item = (&'a [u8], Option<RowValue<'a>>)> + 'a,
) {
    if let Some(first) = rest.next() {
        layers.push(Box::new(MemoryCursor { current: Some(first), rest }));
    }
}

pub fn borrowed((key, value): RowRef<'_>) -> (&[u8], Option<RowValue<'_>>) {
    (key, value.map(RowValue::Borrowed))
}

struct MemoryCursor<'a, I> {
    current: Option<(&'a [u8], Option<RowValue<'a>>)>,
    rest: I,
}

impl<'a, I: Iterator<Item = (&'a [u8], Option<RowValue<'a>>)>> RowCursor<'a>
    for MemoryCursor<'a, I>
{
    fn row(&self) -> Option<RowRef<'_>> {
        self.current.as_ref().map(|(key, value)| (*key, value.as_deref()))
    }

    fn value(&self) -> RowValue<'a> {
        let value = self.current.as_ref().and_then(|(_, value)| value.clone());
        value.unwrap_or(RowValue::Borrowed(&[]))
    }

    fn advance(&mut self) -> Result<(), Fault> {
        self.current = self.rest.next();
        Ok(())
    }
}

/// A key and its value.
pub type ScannedRow<'a> = (&'a [u8], &'a [u8]);

/// The rows that the layers amount to. It lends each row until the next is asked for.
pub struct Scan<'a> {
    layers: Layers<'a>,
    /// The layer whose row was given out last.
    current: Option<usize>,
}

impl<'a> Scan<'a> {
    pub fn new(mut layers: Layers<'a>) -> Self {
        layers.retain(|layer| layer.row().is_some());
        Self { layers, current: None }
    }

    pub fn next_row(&mut self) -> Result<Option<ScannedRow<'_>>, Fault> {
        loop {
            if let Some(done) = self.current.take() {
                self.advance(done)?;
            }
            let Some(least) = self.least()? else { return Ok(None) };
            self.current = Some(least);
            if matches!(self.layers[least].row(), Some((_, Some(_)))) {
                return Ok(self.layers[least].row().and_then(|(key, value)| Some((key, value?))));
            }
        }
    }

    /// Shows all the rows before `end`. It is several times faster than [`Self::next_row`], since a layer
    /// goes on alone until it meets another's next key.
    pub fn visit_before(
        mut self,
        end: Option<&[u8]>,
        visit: &mut ScanVisitor<'_>,
    ) -> Result<(), Fault> {
        debug_assert!(self.current.is_none(), "a row would be shown twice");
        while let Some(least) = self.least()? {
            let (newer, rest) = self.layers.split_at_mut(least);
            let (layer, older) = rest.split_first_mut().expect("the least is one of them");
            let others = newer.iter().chain(&*older).filter_map(|other| Some(other.row()?.0));
            let met = others.min().filter(|met| end.is_none_or(|end| *met < end));
            if layer.visit_before(met.or(end), visit)?.is_break() || met.is_none() {
                break;
            }
            if layer.row().is_none() {
                self.layers.remove(least);
            }
        }
        Ok(())
    }

    /// The value of the row that was given out last, to keep.
    pub fn value(&self) -> RowValue<'a> {
        self.current.map_or(RowValue::Borrowed(&[]), |current| self.layers[current].value())
    }

    fn advance(&mut self, layer: usize) -> Result<(), Fault> {
        self.layers[layer].advance()?;
        if self.layers[layer].row().is_none() {
            self.layers.remove(layer);
        }
        Ok(())
    }

    /// The newest layer with the least key. Older layers are moved past the rows that newer ones hide.
    fn least(&mut self) -> Result<Option<usize>, Fault> {
        let (mut least, mut other) = (0, 1);
        while other < self.layers.len() {
            let key = |layer: usize| self.layers[layer].row().map(|(key, _)| key);
            match key(other).cmp(&key(least)) {
                std::cmp::Ordering::Less => (least, other) = (other, other + 1),
                std::cmp::Ordering::Equal => self.advance(other)?,
                std::cmp::Ordering::Greater => other += 1,
            }
        }
        Ok((!self.layers.is_empty()).then_some(least))
    }
}

/// Two sorted sets of changes as one. Where both have a key, `newer` decides.
pub fn merge<'a>(
    newer: impl Iterator<Item = RowRef<'a>>,
    older: impl Iterator<Item = RowRef<'a>>,
) -> impl Iterator<Item = RowRef<'a>> {
    use itertools::Itertools;
    newer.merge_join_by(older, |a, b| a.0.cmp(b.0)).map(|either| either.reduce(|newer, _| newer))
}
