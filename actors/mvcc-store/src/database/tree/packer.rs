//! Cuts one level's rows into blocks that fill LMDB's pages.
//!
//! A block takes the fewest pages, up to four, that its rows fill to three quarters. Rows of 150 bytes
//! go 27 to a page, and rows of 4,200 bytes go three to four pages.

use crate::database::block_ref::{PAGE_BYTES, PAGE_HEADER_BYTES};
use crate::database::blocks::BlockWriter;
use crate::database::sorted_rows::{RowRef, RowsBuilder, SortedRows, common_prefix};

/// A smaller block is joined with its neighbour.
const BLOCK_BYTES_MIN: usize = PAGE_BYTES / 3;
/// Rows are cut when this much has gathered.
const GATHER_BYTES: usize = 256 << 10;

/// What comes after the rows that have gathered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Following {
    /// More rows, so the last block waits for them.
    Rows,
    /// A block that stays. The last two blocks share their rows, so that both have room to grow.
    Block,
    /// Nothing. New rows are likely to come here, so all blocks before the last are left full.
    End,
}

pub struct Packer {
    rows: RowsBuilder,
    is_of_leaves: bool,
    /// What a block takes of its pages besides its rows.
    overhead_bytes: usize,
    /// For leaves: the key by which the next block's parent will list it.
    pub separator: Vec<u8>,
}

/// The shortest key that is after `last` and not after `next`.
pub fn separator(last: &[u8], next: &[u8]) -> Vec<u8> {
    next[..next.len().min(common_prefix(last, next) + 1)].to_vec()
}

impl Packer {
    pub fn new(is_of_leaves: bool, writer: &BlockWriter<'_>) -> Self {
        let overhead_bytes = PAGE_HEADER_BYTES + writer.overhead_bytes();
        Self { rows: RowsBuilder::default(), is_of_leaves, overhead_bytes, separator: Vec::new() }
    }

    pub fn rows(&self) -> &RowsBuilder {
        &self.rows
    }

    /// True when it is time to cut.
    pub fn push(&mut self, row: RowRef<'_>) -> bool {
        self.rows.push(row);
        self.rows.size() >= GATHER_BYTES
    }

    pub fn is_underfull(&self) -> bool {
        !self.rows.is_empty() && self.rows.block_size(0..self.rows.len()) < BLOCK_BYTES_MIN
    }

    /// Each block with the key by which its parent lists it.
    pub fn cut(&mut self, following: Following) -> Vec<(Vec<u8>, SortedRows)> {
        let (count, mut start, mut blocks) = (self.rows.len(), 0, Vec::new());
        while start < count {
            let mut end = self.end_of_block(start);
            if end == count && following == Following::Rows {
                break;
            }
            if end < count
                && following == Following::Block
                && self.rows.block_size(end..count) < BLOCK_BYTES_MIN
            {
                end = start.midpoint(count).clamp(end.min(start + self.rows_min()), end);
            }
            let key = if !self.is_of_leaves {
                self.rows.row(start).0.to_vec()
            } else if end < count {
                let next = separator(self.rows.row(end - 1).0, self.rows.row(end).0);
                std::mem::replace(&mut self.separator, next)
            } else {
                std::mem::take(&mut self.separator)
            };
            blocks.push((key, self.rows.block(start..end)));
            start = end;
        }
        self.rows.remove_first(start);
        blocks
    }

    /// With two children for each branch, the tree has a top however long its keys are.
    fn rows_min(&self) -> usize {
        if self.is_of_leaves { 1 } else { 2 }
    }

    fn end_of_block(&self, start: usize) -> usize {
        let count = self.rows.len();
        let mut end = count.min(start + self.rows_min());
        for pages in 1..=4 {
            let room = pages * PAGE_BYTES - self.overhead_bytes;
            while end < count && self.rows.block_size(start..end + 1) <= room {
                end += 1;
            }
            if (room * 3 / 4..=room).contains(&self.rows.block_size(start..end)) {
                break;
            }
        }
        end
    }
}
