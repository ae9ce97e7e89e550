//! A table's rows as a B+ tree of blocks, in which each block vouches for those below it.
//!
//! ```text
//! manifest ──▶ branch   "" → block 7, checksum    "m" → block 9, checksum
//!                            │                           │
//!              leaves        a=1 c=2 k=3                 m=4 x=5
//! ```
//!
//! A branch's row holds the least key that belongs to a child, and the reference to it. A lookup of `d`
//! checks the branch against the manifest and block 7 against the branch. So "there is no `d`" is as
//! certain as a value would be, and no block can be lost, repeated or replaced by an older one unnoticed.

mod packer;
mod update;

use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};

use quorate_runtime::Fault;

use super::Table;
use super::block_ref::BlockRef;
use super::blocks::BlockReader;
use super::cursor::{RowCursor, RowValue, ScanVisitor, Visited};
use super::sorted_rows::{RowRef, SortedRows};

/// The file is mapped without read-ahead. Leaves that were written together lie together, so a long
/// scan asks for this much of the file at every so many leaves.
const AHEAD_BYTES: usize = 256 << 10;
const AHEAD_LEAVES: usize = 32;
/// A scan goes past the caches after so many leaves, since it would only push out what others use.
const CACHED_LEAVES_MAX: usize = 256;

#[derive(Clone)]
pub struct Tree {
    pub table: Table,
    /// `None` if there are no rows.
    pub root: Option<BlockRef>,
    /// How many levels of branches there are.
    pub height: usize,
    /// Every read starts here, so it is kept where no thread needs a lock for it.
    loaded_root: Arc<OnceLock<SortedRows>>,
}

fn child(branch: &SortedRows, place: usize) -> Result<BlockRef, Fault> {
    BlockRef::decode(branch.row(place).1.unwrap_or_default())
}

/// The first child also takes the keys that are less than its own.
fn place_of_child(branch: &SortedRows, key: &[u8]) -> usize {
    branch.search(key).unwrap_or_else(|after| after.saturating_sub(1))
}

fn ahead_of(leaves_read: usize) -> usize {
    if leaves_read % AHEAD_LEAVES == 8 { AHEAD_BYTES } else { 0 }
}

impl Tree {
    pub fn new(table: Table, root: Option<BlockRef>, height: usize) -> Self {
        Self { table, root, height, loaded_root: Arc::default() }
    }

    fn root_node(&self, reader: &BlockReader) -> Result<Option<&SortedRows>, Fault> {
        if let (Some(root), None) = (self.root, self.loaded_root.get()) {
            let node = reader.load(self.table, root, 0)?;
            self.loaded_root.get_or_init(|| node);
        }
        Ok(self.loaded_root.get())
    }

    fn node(
        &self,
        reader: &BlockReader,
        block: BlockRef,
        height: usize,
        ahead: usize,
    ) -> Result<SortedRows, Fault> {
        let cache = if height == 0 { &reader.file.leaves } else { &reader.file.branches };
        cache.get_or_load(block, || reader.load(self.table, block, ahead))
    }

    pub fn get(&self, reader: &BlockReader, key: &[u8]) -> Result<Option<RowValue<'_>>, Fault> {
        let Some(root) = self.root_node(reader)? else { return Ok(None) };
        let mut below = None;
        for height in (0..self.height).rev() {
            let branch = below.as_ref().unwrap_or(root);
            below =
                Some(self.node(reader, child(branch, place_of_child(branch, key))?, height, 0)?);
        }
        Ok(match below {
            Some(leaf) => leaf.search(key).ok().map(|place| RowValue::in_block(&leaf, place)),
            None => root.get(key).flatten().map(RowValue::Borrowed),
        })
    }

    pub fn cursor<'a>(
        &'a self,
        reader: &'a BlockReader,
        from: &[u8],
    ) -> Result<TreeCursor<'a>, Fault> {
        let (path, key) = (Vec::with_capacity(self.height + 1), Vec::new());
        let mut cursor = TreeCursor { tree: self, reader, path, key, leaves_read: 0 };
        if let Some(root) = self.root_node(reader)? {
            cursor.descend(root.clone(), from)?;
            cursor.settle()?;
        }
        Ok(cursor)
    }

    /// Reads the blocks that hold the keys from `from` on from the file, whether or not they are in
    /// memory. Returns the key to go on from, if the budget of bytes ends first.
    pub fn verify(
        &self,
        reader: &BlockReader,
        from: &[u8],
        budget: &mut usize,
    ) -> Result<Option<Vec<u8>>, Fault> {
        self.root
            .map_or(Ok(None), |root| self.verify_under(reader, root, self.height, from, budget))
    }

    fn verify_under(
        &self,
        reader: &BlockReader,
        block: BlockRef,
        height: usize,
        from: &[u8],
        budget: &mut usize,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let before = std::mem::replace(budget, budget.saturating_sub(block.length));
        let ahead = if before / AHEAD_BYTES == *budget / AHEAD_BYTES { 0 } else { AHEAD_BYTES };
        let node = reader.load(self.table, block, ahead)?;
        if height == 0 {
            return Ok(None);
        }
        let first = place_of_child(&node, from);
        for place in first..node.len() {
            if *budget == 0 && place > first {
                let mut next = Vec::new();
                node.copy_key(place, &mut next);
                return Ok(Some(next));
            }
            let next = self.verify_under(reader, child(&node, place)?, height - 1, from, budget)?;
            if next.is_some() {
                return Ok(next);
            }
        }
        Ok(None)
    }
}

pub struct TreeCursor<'a> {
    tree: &'a Tree,
    reader: &'a BlockReader,
    /// From the root to a leaf, with a place in each. It is empty at the end.
    path: Vec<(SortedRows, usize)>,
    key: Vec<u8>,
    leaves_read: usize,
}

impl TreeCursor<'_> {
    fn load_child(&mut self, branch: &SortedRows, place: usize) -> Result<SortedRows, Fault> {
        let height = self.tree.height - self.path.len() - 1;
        self.leaves_read += usize::from(height == 0);
        let (block, ahead) = (child(branch, place)?, ahead_of(self.leaves_read));
        match self.leaves_read {
            ..=CACHED_LEAVES_MAX => self.tree.node(self.reader, block, height, ahead),
            _ => self.reader.load(self.tree.table, block, ahead),
        }
    }

    fn descend(&mut self, mut node: SortedRows, from: &[u8]) -> Result<(), Fault> {
        while self.path.len() < self.tree.height {
            let place = place_of_child(&node, from);
            let below = self.load_child(&node, place)?;
            self.path.push((std::mem::replace(&mut node, below), place));
        }
        let place = node.first_from(from);
        self.path.push((node, place));
        Ok(())
    }

    /// Moves on to the next leaf if this one has no more rows.
    fn settle(&mut self) -> Result<(), Fault> {
        loop {
            let Some((leaf, place)) = self.path.last() else { return Ok(()) };
            if *place < leaf.len() {
                leaf.copy_key(*place, &mut self.key);
                return Ok(());
            }
            self.path.pop();
            while let Some((branch, place)) = self.path.pop() {
                if place + 1 < branch.len() {
                    let below = self.load_child(&branch, place + 1)?;
                    self.path.push((branch, place + 1));
                    self.descend(below, &[])?;
                    break;
                }
            }
        }
    }
}

impl<'a> RowCursor<'a> for TreeCursor<'a> {
    fn row(&self) -> Option<RowRef<'_>> {
        self.path.last().map(|(leaf, place)| (&self.key[..], leaf.row(*place).1))
    }

    fn value(&self) -> RowValue<'a> {
        let value = self.path.last().map(|(leaf, place)| RowValue::in_block(leaf, *place));
        value.unwrap_or(RowValue::Borrowed(&[]))
    }

    fn advance(&mut self) -> Result<(), Fault> {
        self.path.last_mut().into_iter().for_each(|(_, place)| *place += 1);
        self.settle()
    }

    fn visit_before(&mut self, end: Option<&[u8]>, visit: &mut ScanVisitor<'_>) -> Visited {
        while let Some((leaf, place)) = self.path.last_mut() {
            let stop = end.map_or(leaf.len(), |end| leaf.first_from_nearby(*place, end));
            let (prefix_bytes, is_last) = (leaf.prefix().len(), stop < leaf.len());
            for (rest, value) in leaf.rows(*place..stop) {
                self.key.truncate(prefix_bytes);
                self.key.extend_from_slice(rest);
                if visit(&self.key, value.unwrap_or_default())?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            *place = stop;
            self.settle()?;
            if is_last {
                break;
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
