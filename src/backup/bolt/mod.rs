//! bbolt's file format, little-endian, as far as etcd uses it: B+ trees of buckets, one level deep.
//!
//! ```text
//! page     id u64, kind u16, count u16, further pages u32, `count` elements, their keys and values
//! branch   offset u32, key size u32, child page u64
//! leaf     flags u32, offset u32, key size u32, value size u32
//! bucket   root page u64, sequence u64, and a leaf page in place if the root is 0
//! meta     magic u32, version u32, page size u32, flags u32, the bucket of buckets,
//!          free list page u64, page count u64, commit u64, FNV-1a of all that u64
//! ```
//!
//! An element's offset counts from the element itself. Pages 0 and 1 each hold a meta record, and
//! the one with the later commit is in force.

mod reader;
mod writer;

use std::hash::Hasher;

pub use reader::BoltFile;
pub use writer::{measure, write};

pub const MAGIC: u32 = 0xED0C_DAED;
const VERSION: u32 = 2;

const HEADER_BYTES: usize = 16;
const ELEMENT_BYTES: usize = 16;
const BUCKET_BYTES: usize = 16;
const META_BYTES: usize = 56;

const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const META: u16 = 4;
const FREE_LIST: u16 = 16;
/// A leaf element's flag.
const IS_BUCKET: u32 = 1;

fn meta_checksum(meta: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(meta);
    hasher.finish()
}
