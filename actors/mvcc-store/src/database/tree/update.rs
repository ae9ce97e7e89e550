//! Applies a sorted set of changes to a tree, by copying the blocks that they touch.
//!
//! One walk goes through the old tree from left to right, with a packer for each level. A leaf that has
//! changes is merged with them into the lowest packer. A subtree without any is kept whole: the packers
//! below it are emptied, and its reference goes into the next. Every block that a packer cuts is written
//! at once and listed one level up, so memory does not grow with the changes.
//!
//! ```text
//! old    [A  B  C  D]        changes fall in B and C
//! new    [A  B' B" C' D]     A and D are the same blocks
//! ```
//!
//! A large value has a leaf to itself, and the reference to that leaf is followed by the row's key. So
//! such a value is not read in order to delete it, nor to add rows after it.

use std::iter::Peekable;

use super::Tree;
use super::packer::{Following, Packer, separator};
use crate::database::WriteError;
use crate::database::block_ref::{BLOCK_BYTES_MAX, BlockRef, PAGE_BYTES};
use crate::database::blocks::{BlockReader, BlockWriter};
use crate::database::sorted_rows::{RowRef, RowsBuilder, SortedRows};

/// A longer key would cost its branch more than it saves.
const SOLE_KEY_BYTES_MAX: usize = 64;

struct TreeUpdate<'u, 'f, I: Iterator> {
    tree: &'u Tree,
    reader: &'u BlockReader,
    writer: &'u mut BlockWriter<'f>,
    changes: Peekable<I>,
    /// By the height of the blocks that they make.
    packers: Vec<Packer>,
}

impl Tree {
    /// The keys must ascend.
    pub fn update<'c>(
        &self,
        reader: &BlockReader,
        writer: &mut BlockWriter<'_>,
        changes: impl Iterator<Item = RowRef<'c>>,
    ) -> Result<Self, WriteError> {
        let (changes, packers) = (changes.peekable(), vec![Packer::new(true, writer)]);
        let mut update = TreeUpdate { tree: self, reader, writer, changes, packers };
        if update.changes.peek().is_none() {
            return Ok(self.clone());
        }
        match self.root {
            Some(root) => update.visit(&root.encode(), self.height, &[], None)?,
            None => update.merge(&SortedRows::default(), None)?,
        }
        update.finish()
    }
}

impl<'c, I: Iterator<Item = RowRef<'c>>> TreeUpdate<'_, '_, I> {
    fn next_change_before(&mut self, end: Option<&[u8]>) -> Option<&'c [u8]> {
        let key = self.changes.peek()?.0;
        end.is_none_or(|end| key < end).then_some(key)
    }

    /// The block holds the keys from `start` and before `end`.
    fn visit(
        &mut self,
        reference: &[u8],
        height: usize,
        start: &[u8],
        end: Option<&[u8]>,
    ) -> Result<(), WriteError> {
        let first_change = self.next_change_before(end);
        if first_change.is_none() && self.keep(reference, height, start)? {
            return Ok(());
        }
        let (block, sole_key) = BlockRef::decode_with_rest(reference)?;
        let is_known = !sole_key.is_empty() && first_change.is_some_and(|first| first >= sole_key);
        let node = match is_known {
            true => SortedRows::default(),
            false => self.reader.load(self.tree.table, block, 0)?,
        };
        let (mut key, mut next_key) = (Vec::new(), Vec::new());
        if height == 0 {
            match node.len().checked_sub(1) {
                Some(last) => node.copy_key(last, &mut key),
                None => key.extend_from_slice(sole_key),
            }
            // Rows that are appended to a full leaf need not copy it.
            let appended = first_change.filter(|first| **first > *key);
            if let Some(first) = appended.filter(|_| block.length > PAGE_BYTES * 3 / 4)
                && self.keep(reference, 0, start)?
            {
                self.packers[0].separator = separator(&key, first);
                return self.merge(&SortedRows::default(), end);
            }
            if self.packers[0].rows().is_empty() {
                self.packers[0].separator = start.to_vec();
            }
            self.writer.remove(block);
            return self.merge(&node, end);
        }
        self.writer.remove(block);
        key.extend_from_slice(start);
        for place in 0..node.len() {
            let is_last = place + 1 == node.len();
            node.copy_key(place + 1, &mut next_key);
            let end = if is_last { end } else { Some(&next_key[..]) };
            self.visit(node.row(place).1.unwrap_or_default(), height - 1, &key, end)?;
            std::mem::swap(&mut key, &mut next_key);
        }
        Ok(())
    }

    /// Lists the block unchanged, unless the rows before it are too few to stand alone.
    fn keep(&mut self, reference: &[u8], height: usize, start: &[u8]) -> Result<bool, WriteError> {
        for level in 0..=height {
            let is_underfull = self.packers.get(level).is_some_and(Packer::is_underfull);
            if is_underfull && BlockRef::decode(reference)?.length <= BLOCK_BYTES_MAX {
                return Ok(false);
            }
            self.cut(level, Following::Block)?;
        }
        self.push(height + 1, (start, Some(reference)))?;
        Ok(true)
    }

    /// Packs the leaf's rows together with the changes before `end`.
    fn merge(&mut self, leaf: &SortedRows, end: Option<&[u8]>) -> Result<(), WriteError> {
        let mut key = Vec::new();
        for place in 0..leaf.len() {
            leaf.copy_key(place, &mut key);
            self.add_changes_before(Some(&key))?;
            let change = self.changes.next_if(|(changed, _)| **changed == *key);
            if let Some(value) = change.map_or(leaf.row(place).1, |(_, value)| value) {
                self.push(0, (&key, Some(value)))?;
            }
        }
        self.add_changes_before(end)
    }

    fn add_changes_before(&mut self, end: Option<&[u8]>) -> Result<(), WriteError> {
        while self.next_change_before(end).is_some() {
            if let Some(row @ (_, Some(_))) = self.changes.next() {
                self.push(0, row)?;
            }
        }
        Ok(())
    }

    fn push(&mut self, level: usize, row: RowRef<'_>) -> Result<(), WriteError> {
        while self.packers.len() <= level {
            self.packers.push(Packer::new(false, self.writer));
        }
        if let (0, (key, Some(value))) = (level, row)
            && value.len() > BLOCK_BYTES_MAX
            && key.len() <= SOLE_KEY_BYTES_MAX
        {
            return self.add_sole_row(key, value);
        }
        if self.packers[level].push(row) { self.cut(level, Following::Rows) } else { Ok(()) }
    }

    /// It bypasses the packer, which would copy it twice more.
    fn add_sole_row(&mut self, key: &[u8], value: &[u8]) -> Result<(), WriteError> {
        let rows = self.packers[0].rows();
        let start = match rows.len().checked_sub(1) {
            Some(last) => separator(rows.row(last).0, key),
            None => self.packers[0].separator.clone(),
        };
        self.cut(0, Following::End)?;
        self.packers[0].separator = [key, &[0]].concat();
        let mut leaf = RowsBuilder::with_capacity(value.len() + 2 * SOLE_KEY_BYTES_MAX);
        leaf.push((key, Some(value)));
        let reference = [&self.writer.add(&leaf.finish())?.encode(), key].concat();
        self.push(1, (&start, Some(&reference)))
    }

    fn cut(&mut self, level: usize, following: Following) -> Result<(), WriteError> {
        let blocks = self.packers.get_mut(level).map(|packer| packer.cut(following));
        for (key, rows) in blocks.into_iter().flatten() {
            let block = self.writer.add(&rows)?;
            self.push(level + 1, (&key, Some(&block.encode())))?;
        }
        Ok(())
    }

    /// Empties the packers from the lowest up, until all that is left is one reference.
    fn finish(mut self) -> Result<Tree, WriteError> {
        let mut level = 0;
        while let Some(packer) = self.packers.get(level) {
            let is_top = self.packers[level + 1..].iter().all(|above| above.rows().is_empty());
            if is_top && level > 0 && packer.rows().len() == 1 {
                let root = BlockRef::decode(packer.rows().row(0).1.unwrap_or_default())?;
                return Ok(Tree::new(self.tree.table, Some(root), level - 1));
            }
            self.cut(level, Following::End)?;
            level += 1;
        }
        Ok(Tree::new(self.tree.table, None, 0))
    }
}
