//! The [`Database`] in an LMDB file: a tree for each table, under one *manifest*.
//!
//! The manifest holds each tree's root and journal. It is read once, when the file is opened. From then on
//! the copy in memory counts, so nothing that happens to the file can take the member back in time.
//!
//! A commit writes new blocks, and then, in one LMDB transaction, removes the replaced ones and writes the
//! manifest. A reader pairs an LMDB transaction with the manifest of that moment, by the transaction's id.

use std::sync::Arc;

use arc_swap::ArcSwap;
use itertools::Itertools;
use prost::Message;
use quorate_proto::quorate::{Manifest, ManifestTable};
use quorate_runtime::Fault;
use quorate_runtime::encryption::KeyId;

use super::block_ref::{BlockRef, PAGE_BYTES};
use super::blocks::{BlockReader, BlockWriter};
use super::cursor::{Layers, RowValue, add_layer, borrowed};
use super::journal::Journal;
use super::lmdb::LmdbFile;
use super::sorted_rows::RowRef;
use super::tree::Tree;
use super::{Database, DatabaseSize, Mutation, ReadTxn, Table, WriteError, damaged};

/// No tree is as high, since every branch has two children.
const HEIGHT_MAX: u32 = 64;
/// LMDB's two meta pages, and the roots of its own three trees.
const EMPTY_BYTES: u64 = 5 * PAGE_BYTES as u64;

#[derive(Clone)]
struct StoredTable {
    tree: Tree,
    journal: Journal,
    bytes: u64,
}

impl StoredTable {
    fn load(reader: &BlockReader, table: Table, entry: &ManifestTable) -> Result<Self, Fault> {
        let root = (!entry.root.is_empty()).then(|| BlockRef::decode(&entry.root)).transpose()?;
        let blocks = entry.journal.iter().map(|block| BlockRef::decode(block)).try_collect()?;
        Ok(Self {
            tree: Tree::new(table, root, entry.height.min(HEIGHT_MAX) as usize),
            journal: Journal::load(reader, table, blocks)?,
            bytes: entry.bytes,
        })
    }

    fn entry(&self) -> ManifestTable {
        ManifestTable {
            root: self.tree.root.map(BlockRef::encode).unwrap_or_default().into(),
            height: self.tree.height as u32,
            journal: self.journal.blocks.iter().map(|block| block.encode().into()).collect(),
            bytes: self.bytes,
        }
    }

    fn update<'c>(
        &mut self,
        reader: &BlockReader,
        writer: &mut BlockWriter<'_>,
        changes: impl Iterator<Item = RowRef<'c>>,
    ) -> Result<(), WriteError> {
        if self.tree.table.is_written_in_no_order() {
            (self.journal, self.tree) =
                self.journal.update(&self.tree, self.bytes, reader, writer, changes)?;
        } else {
            self.tree = self.tree.update(reader, writer, changes)?;
        }
        self.bytes = self.bytes.saturating_add_signed(std::mem::take(&mut writer.growth));
        Ok(())
    }
}

/// The database as of one commit.
#[derive(Clone)]
struct CommitState {
    tables: Vec<StoredTable>,
    next_block: u64,
    generation: u64,
    /// Of the LMDB transaction that made the commit.
    txn_id: usize,
}

struct Commits {
    last: Arc<CommitState>,
    /// Readers may see its transaction a moment before the writer has heard that it succeeded.
    under_way: Option<Arc<CommitState>>,
    file_bytes: u64,
}

pub struct BlockDatabase {
    file: Arc<LmdbFile>,
    commits: ArcSwap<Commits>,
}

impl BlockDatabase {
    /// In a file that has just been created.
    pub fn empty(file: LmdbFile) -> Result<Self, Fault> {
        Self::with_manifest(file, |_| Ok(Manifest { next_block: 1, tables: Vec::new() }))
    }

    pub fn open(file: LmdbFile) -> Result<Self, Fault> {
        Self::with_manifest(file, |reader| {
            Manifest::decode(&reader.manifest()?[..])
                .map_err(|_| damaged("its manifest is malformed"))
        })
    }

    fn with_manifest(
        file: LmdbFile,
        manifest: impl FnOnce(&BlockReader) -> Result<Manifest, Fault>,
    ) -> Result<Self, Fault> {
        let file = Arc::new(file);
        let reader = BlockReader::begin(&file)?;
        let Manifest { next_block, tables: mut entries } = manifest(&reader)?;
        if entries.len() > Table::ALL.len() {
            return Err(Fault::new(
                "the database has a table that this release does not know; run the release that \
                 wrote it, or a later one",
            ));
        }
        entries.resize(Table::ALL.len(), ManifestTable::default());
        let tables = Table::ALL.into_iter().zip(&entries);
        let tables = tables.map(|(table, entry)| StoredTable::load(&reader, table, entry));
        let (tables, txn_id) = (tables.try_collect()?, reader.txn_id());
        let last = Arc::new(CommitState { tables, next_block, generation: 0, txn_id });
        let commits = Commits { last, under_way: None, file_bytes: file.bytes()? };
        Ok(Self { file, commits: ArcSwap::from_pointee(commits) })
    }

    pub fn key_id(&self) -> Option<KeyId> {
        self.file.key.as_ref().map(|key| key.id())
    }

    fn publish(&self, last: Arc<CommitState>, under_way: Option<Arc<CommitState>>) {
        let file_bytes = self.file.bytes().unwrap_or_else(|_| self.commits.load().file_bytes);
        self.commits.store(Arc::new(Commits { last, under_way, file_bytes }));
    }
}

impl Database for BlockDatabase {
    fn read(&self) -> Result<Box<dyn ReadTxn>, Fault> {
        // A try fails only if a whole commit passes between its two steps.
        for _ in 0..1000 {
            let reader = BlockReader::begin(&self.file)?;
            let commits = self.commits.load();
            let mut candidates = commits.under_way.iter().chain([&commits.last]);
            if let Some(state) = candidates.find(|state| state.txn_id <= reader.txn_id()) {
                return Ok(Box::new(BlockReadTxn { reader, state: state.clone() }));
            }
        }
        Err(damaged("it has lost its last commit"))
    }

    fn commit(&self, mutations: &mut dyn Iterator<Item = Mutation<'_>>) -> Result<(), WriteError> {
        if self.file.has_lost_its_name() {
            return Err(damaged("its file has been removed or replaced").into());
        }
        let last = self.commits.load().last.clone();
        let mut next = CommitState { generation: last.generation + 1, ..CommitState::clone(&last) };
        let reader = BlockReader::begin(&self.file)?;
        let mut writer = BlockWriter::begin(&self.file, last.next_block)?;

        let (mut mutations, mut previous) = (mutations.peekable(), None);
        for stored in &mut next.tables {
            let table = stored.tree.table;
            let changes = mutations.peeking_take_while(|mutation| {
                let row = Some((table as usize, mutation.key));
                mutation.table == table && std::mem::replace(&mut previous, row) < row
            });
            stored.update(&reader, &mut writer, changes.fuse().map(|m| (m.key, m.value)))?;
        }
        if mutations.peek().is_some() {
            return Err(Fault::new("rows for the database are out of order").into());
        }
        drop(reader);

        next.next_block = writer.next_number;
        let tables = next.tables.iter().map(StoredTable::entry).collect();
        let manifest = Manifest { next_block: next.next_block, tables }.encode_to_vec();
        let mut under_way = None;
        let result = writer.finish(&manifest, |txn_id| {
            under_way = Some(Arc::new(CommitState { txn_id, ..next }));
            self.publish(last.clone(), under_way.clone());
        });
        self.publish(under_way.filter(|_| result.is_ok()).unwrap_or(last), None);
        result
    }

    fn size(&self) -> DatabaseSize {
        let commits = self.commits.load();
        let bytes =
            commits.last.tables.iter().fold(EMPTY_BYTES, |sum, t| sum.saturating_add(t.bytes));
        let (file_bytes, pages) = (commits.file_bytes, bytes.div_ceil(PAGE_BYTES as u64));
        DatabaseSize {
            file_bytes,
            used_bytes: file_bytes.min(pages.saturating_mul(PAGE_BYTES as u64)),
        }
    }
}

struct BlockReadTxn {
    reader: BlockReader,
    state: Arc<CommitState>,
}

impl ReadTxn for BlockReadTxn {
    fn generation(&self) -> u64 {
        self.state.generation
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<RowValue<'_>>, Fault> {
        let StoredTable { tree, journal, .. } = &self.state.tables[table as usize];
        match journal.pending.get(key) {
            Some(value) => Ok(value.map(RowValue::Borrowed)),
            None => tree.get(&self.reader, key),
        }
    }

    fn scan<'a>(&'a self, table: Table, from: &[u8], layers: &mut Layers<'a>) -> Result<(), Fault> {
        let StoredTable { tree, journal, .. } = &self.state.tables[table as usize];
        let pending = &journal.pending;
        add_layer(layers, pending.rows(pending.first_from(from)..pending.len()).map(borrowed));
        layers.push(Box::new(tree.cursor(&self.reader, from)?));
        Ok(())
    }

    fn verify(
        &self,
        table: Table,
        from: &[u8],
        budget: &mut usize,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let StoredTable { tree, journal, .. } = &self.state.tables[table as usize];
        if from.is_empty() {
            self.reader.manifest()?;
            for block in &journal.blocks {
                self.reader.load(table, *block, 0)?;
                *budget = budget.saturating_sub(block.length);
            }
        }
        tree.verify(&self.reader, from, budget)
    }
}
