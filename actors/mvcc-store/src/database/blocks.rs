//! Blocks: immutable runs of bytes that LMDB keeps by number, in its table `blocks`.
//!
//! Whatever refers to a block holds its number, its length and its checksum. A block is copied out of the
//! mapped file first and checked afterwards, so what is used is what was checked. If LMDB's own pages
//! are damaged, a lookup finds nothing, or other bytes, or an older block, and each of those fails the
//! check. Numbers only rise, so LMDB appends, and its pages stay full.
//!
//! In an encrypted file every block is a sealed record, the manifest too, with its number as its place.
//! Lengths and checksums are of the bytes as stored. Each commit has a data key of its own.

use std::borrow::Cow;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use heed::{PutFlags, RoTxn, RwTxn, WithoutTls};
use quorate_runtime::Fault;
use quorate_runtime::checksum::crc32c;
use quorate_runtime::encryption::{Altered, RECORD_OVERHEAD_BYTES, Sealer};

use super::block_ref::{BLOCK_BYTES_MAX, BlockRef};
use super::lmdb::{LmdbFile, MANIFEST, copy, mapped, read_error, stored_manifest, write_error};
use super::os::{self, in_lmdb};
use super::sorted_rows::SortedRows;
use super::{Table, WriteError, damaged};

/// LMDB keeps a transaction's pages on the heap, so a larger commit is written in several.
const TXN_BYTES: usize = 18 << 20;

/// The blocks as of one LMDB transaction.
pub struct BlockReader {
    txn: RoTxn<'static, WithoutTls>,
    pub file: Arc<LmdbFile>,
}

impl BlockReader {
    pub fn begin(file: &Arc<LmdbFile>) -> Result<Self, Fault> {
        let txn = in_lmdb(|| file.env.clone().static_read_txn()).map_err(read_error)?;
        Ok(Self { txn, file: file.clone() })
    }

    pub fn txn_id(&self) -> usize {
        self.txn.id()
    }

    /// `ahead` is how many bytes from here on are about to be read, if that is more than the block.
    pub fn load(&self, table: Table, block: BlockRef, ahead: usize) -> Result<SortedRows, Fault> {
        let failure = |what: &str| {
            damaged(format_args!("block {} of its {} table {what}", block.number, table.name()))
        };
        let mapped = mapped(self.file.blocks, &self.txn, block.number)?;
        let mapped = mapped.filter(|found| found.len() == block.length);
        let mapped = mapped.ok_or_else(|| failure("is missing"))?;
        if ahead > 0 || block.length > BLOCK_BYTES_MAX {
            os::read_ahead(mapped, ahead.max(block.length));
        }
        let bytes = copy(mapped);
        if crc32c(&bytes) != block.checksum {
            return Err(failure("fails its checksum"));
        }
        let bytes =
            self.open(block.number, bytes).map_err(|Altered| failure("has been altered"))?;
        SortedRows::parse(bytes).ok_or_else(|| failure("is malformed"))
    }

    pub fn manifest(&self) -> Result<Bytes, Fault> {
        let stored = stored_manifest(self.file.blocks, &self.txn)?;
        self.open(MANIFEST, stored).map_err(|Altered| damaged("its manifest has been altered"))
    }

    fn open(&self, number: u64, mut stored: Vec<u8>) -> Result<Bytes, Altered> {
        let Some(key) = &self.file.key else { return Ok(stored.into()) };
        let held = key.open(&place(number), &mut stored)?;
        Ok(Bytes::from(stored).slice(held))
    }
}

fn place(number: u64) -> Vec<u8> {
    [&b"block"[..], &number.to_be_bytes()].concat()
}

/// One commit's blocks. Nothing refers to them, and nothing is removed, before [`Self::finish`].
pub struct BlockWriter<'f> {
    file: &'f LmdbFile,
    txn: Option<RwTxn<'f>>,
    txn_bytes: usize,
    sealer: Option<Sealer>,
    pub next_number: u64,
    replaced: Vec<u64>,
    /// Rises and falls by [`BlockRef::stored_bytes`].
    pub growth: i64,
}

impl<'f> BlockWriter<'f> {
    /// Removes the blocks of any commit that was cut short.
    pub fn begin(file: &'f LmdbFile, next_number: u64) -> Result<Self, WriteError> {
        let (sealer, replaced) = (file.key.as_ref().map(|key| key.sealer()), Vec::new());
        let mut writer =
            Self { file, txn: None, txn_bytes: 0, sealer, next_number, replaced, growth: 0 };
        let first = next_number.to_be_bytes();
        let unused = (Bound::Included(&first[..]), Bound::Unbounded);
        writer.change(|txn| file.blocks.delete_range(txn, &unused))?;
        Ok(writer)
    }

    fn change<T>(
        &mut self,
        change: impl FnOnce(&mut RwTxn<'f>) -> heed::Result<T>,
    ) -> Result<T, WriteError> {
        let file = self.file;
        let changed = in_lmdb(|| {
            let txn = self.txn.take().map_or_else(|| file.env.write_txn(), Ok)?;
            change(self.txn.insert(txn))
        });
        changed.map_err(write_error)
    }

    fn commit(&mut self) -> Result<(), WriteError> {
        self.txn_bytes = 0;
        in_lmdb(|| self.txn.take().map_or(Ok(()), RwTxn::commit)).map_err(write_error)
    }

    /// By so much a stored block is longer than its rows.
    pub fn overhead_bytes(&self) -> usize {
        if self.sealer.is_some() { RECORD_OVERHEAD_BYTES } else { 0 }
    }

    fn seal<'b>(&mut self, number: u64, bytes: &'b [u8]) -> Cow<'b, [u8]> {
        match &mut self.sealer {
            Some(sealer) => sealer.record_of(&place(number), bytes).into(),
            None => bytes.into(),
        }
    }

    pub fn add(&mut self, rows: &SortedRows) -> Result<BlockRef, WriteError> {
        if self.txn_bytes >= TXN_BYTES {
            self.commit()?;
        }
        let (number, blocks) = (self.next_number, self.file.blocks);
        let (key, bytes) = (number.to_be_bytes(), &*self.seal(number, rows.bytes()));
        self.change(|txn| blocks.put_with_flags(txn, PutFlags::APPEND, &key, bytes))?;
        let block = BlockRef { number, length: bytes.len(), checksum: crc32c(bytes) };
        self.next_number += 1;
        self.txn_bytes += bytes.len();
        self.growth += block.stored_bytes() as i64;
        Ok(block)
    }

    pub fn remove(&mut self, block: BlockRef) {
        self.replaced.push(block.number);
        self.growth -= block.stored_bytes() as i64;
    }

    /// Makes the commit take effect. `announce` learns the id of the transaction that is about to.
    pub fn finish(
        mut self,
        manifest: &[u8],
        announce: impl FnOnce(usize),
    ) -> Result<(), WriteError> {
        let blocks = self.file.blocks;
        for number in std::mem::take(&mut self.replaced) {
            if !self.change(|txn| blocks.delete(txn, &number.to_be_bytes()))? {
                return Err(damaged(format_args!("block {number} is missing")).into());
            }
        }
        let manifest = &*self.seal(MANIFEST, manifest);
        let manifest = [&crc32c(manifest).to_le_bytes(), manifest].concat();
        self.change(|txn| blocks.put(txn, &MANIFEST.to_be_bytes(), &manifest))?;
        announce(self.change(|txn| Ok(txn.id()))?);
        self.commit()
    }
}

impl Drop for BlockWriter<'_> {
    fn drop(&mut self) {
        in_lmdb(|| drop(self.txn.take()));
    }
}
