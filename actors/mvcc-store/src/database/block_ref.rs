//! How a block is referred to, and what it takes of the file.

use prost::encoding::{decode_varint, encode_varint};
use quorate_runtime::Fault;

use super::damaged;

pub const PAGE_BYTES: usize = 4096;
/// LMDB puts this before a value that has pages of its own.
pub const PAGE_HEADER_BYTES: usize = 16;
/// Only a block of one or two rows is larger.
pub const BLOCK_BYTES_MAX: usize = 4 * PAGE_BYTES - PAGE_HEADER_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockRef {
    pub number: u64,
    pub length: usize,
    pub checksum: u32,
}

impl BlockRef {
    pub fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(16);
        bytes.extend(self.checksum.to_le_bytes());
        encode_varint(self.number, &mut bytes);
        encode_varint(self.length as u64, &mut bytes);
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        Self::decode_with_rest(bytes).map(|(block, _)| block)
    }

    pub fn decode_with_rest(bytes: &[u8]) -> Result<(Self, &[u8]), Fault> {
        let decode = || {
            let (checksum, mut rest) = bytes.split_first_chunk()?;
            let number = decode_varint(&mut rest).ok()?;
            let length = u32::try_from(decode_varint(&mut rest).ok()?).ok()? as usize;
            Some((Self { number, length, checksum: u32::from_le_bytes(*checksum) }, rest))
        };
        decode().ok_or_else(|| damaged("a reference to a block is malformed"))
    }

    /// What the block takes of the file. LMDB gives whole pages to one of over half a page.
    pub fn stored_bytes(self) -> u64 {
        const ENTRY_BYTES: usize = 26;
        let bytes = match self.length {
            small if small + ENTRY_BYTES < PAGE_BYTES / 2 => small,
            large => (large + PAGE_HEADER_BYTES).next_multiple_of(PAGE_BYTES),
        };
        (bytes + ENTRY_BYTES) as u64
    }
}
