//! Reads a file that may be damaged in any way.
//!
//! It takes the newer of the two meta pages that pass their checksums, lists the buckets from its root,
//! and walks a bucket's tree depth first, holding one node for each level. Every page number, length and
//! key order is checked before use, and a walk may visit no more pages than the file has.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Buf;
use quorate_runtime::Fault;

use super::*;
use crate::backup::read_at::ReadAt;
use crate::backup::{BackupError, Buckets, Visit, damaged};

const PAGE_BYTES_MIN: u64 = 512;
const DEPTH_MAX: usize = 32;
/// A node holds a handful of values at most, each no larger than a request.
const NODE_BYTES_MAX: u64 = 1 << 30;

/// A node's bytes, its flags and its elements.
type BoltNode = (Vec<u8>, u16, Vec<Element>);

pub struct BoltFile {
    file: Arc<dyn ReadAt>,
    page_bytes: u64,
    pages: u64,
    /// Each bucket's record, by name.
    buckets: BTreeMap<Vec<u8>, Vec<u8>>,
}

struct MetaPage {
    page_bytes: u64,
    root: u64,
    pages: u64,
    commit: u64,
}

struct Element {
    /// A leaf's flags, or a branch's child.
    number: u64,
    key: Range<usize>,
    value: Range<usize>,
}

type RowVisitor<'a> = &'a mut dyn FnMut(u64, &[u8], &[u8]) -> Result<(), BackupError>;

impl BoltFile {
    pub fn has_a_meta_page(file: &dyn ReadAt) -> bool {
        MetaPage::newest(file).is_some()
    }

    pub fn open(file: Arc<dyn ReadAt>) -> Result<Self, BackupError> {
        let length = file.length()?;
        let truncated = |needed: u64| {
            Fault::new(format_args!("the snapshot is truncated: it has {length} of {needed} bytes"))
        };
        if length < 2 * PAGE_BYTES_MIN {
            return Err(truncated(2 * PAGE_BYTES_MIN).into());
        }
        let newest = MetaPage::newest(&*file);
        let MetaPage { page_bytes, root, pages, .. } =
            newest.ok_or_else(|| damaged("neither of its meta pages passes its checksum"))?;
        if pages.saturating_mul(page_bytes) > length {
            return Err(truncated(pages.saturating_mul(page_bytes)).into());
        }

        let (mut opened, mut buckets) =
            (Self { file, page_bytes, pages, buckets: BTreeMap::new() }, BTreeMap::new());
        opened.tree(&[root.to_le_bytes(), [0; 8]].concat(), &mut |flags, name, record| {
            if flags != u64::from(IS_BUCKET) || buckets.len() == 1000 {
                return Err(damaged("its list of buckets holds something else"));
            }
            buckets.insert(name.to_vec(), record.to_vec());
            Ok(())
        })?;
        opened.buckets = buckets;
        Ok(opened)
    }

    /// Without what follows the last page.
    pub fn bytes(&self) -> u64 {
        self.pages * self.page_bytes
    }

    fn tree(&self, record: &[u8], rows: RowVisitor<'_>) -> Result<(), BackupError> {
        let (mut head, inline) = record
            .split_at_checked(BUCKET_BYTES)
            .ok_or_else(|| damaged("a bucket is cut short"))?;
        let mut last: Option<Vec<u8>> = None;
        let in_order = &mut |flags, key: &[u8], value: &[u8]| {
            if last.as_deref().is_some_and(|last| last >= key) {
                return Err(damaged("its keys are out of order"));
            }
            key.clone_into(last.get_or_insert_default());
            rows(flags, key, value)
        };
        match head.get_u64_le() {
            0 => match elements(inline) {
                Some((LEAF, elements)) if end(&elements) <= inline.len() => {
                    leaf(inline, elements, in_order)
                }
                _ => Err(damaged("a bucket's page is malformed")),
            },
            root => self.walk(root, 0, &Cell::new(self.pages), in_order),
        }
    }

    /// A tree has each page once, so one that uses up `budget` goes in a circle.
    fn walk(
        &self,
        page: u64,
        depth: usize,
        budget: &Cell<u64>,
        rows: RowVisitor<'_>,
    ) -> Result<(), BackupError> {
        let node = self.node(page, budget)?.filter(|_| depth < DEPTH_MAX);
        match node {
            Some((bytes, LEAF, elements)) => leaf(&bytes, elements, rows),
            Some((bytes, BRANCH, elements)) if !elements.is_empty() => {
                drop(bytes);
                elements
                    .iter()
                    .try_for_each(|child| self.walk(child.number, depth + 1, budget, rows))
            }
            _ => Err(damaged(format_args!("page {page} is malformed"))),
        }
    }

    /// Only what both the header and the elements agree on is allocated.
    fn node(&self, page: u64, budget: &Cell<u64>) -> std::io::Result<Option<BoltNode>> {
        if !(2..self.pages).contains(&page) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        let extend_to = |bytes: &mut Vec<u8>, length: usize| {
            let held = bytes.len();
            bytes.resize(length.max(held), 0);
            self.file.read_exact_at(&mut bytes[held..], page * self.page_bytes + held as u64)
        };
        extend_to(&mut bytes, self.page_bytes as usize)?;
        let mut header = &bytes[..];
        let (id, _, count) = (header.get_u64_le(), header.get_u16_le(), header.get_u16_le());
        let pages = u64::from(header.get_u32_le()) + 1;
        let (room, table_end) =
            (pages * self.page_bytes, HEADER_BYTES + usize::from(count) * ELEMENT_BYTES);
        if id != page || pages > budget.get().min(self.pages - page) || table_end as u64 > room {
            return Ok(None);
        }
        budget.set(budget.get() - pages);

        extend_to(&mut bytes, table_end)?;
        let fits =
            |(_, elements): &(u16, Vec<Element>)| end(elements) as u64 <= room.min(NODE_BYTES_MAX);
        let Some((kind, elements)) = elements(&bytes).filter(fits) else { return Ok(None) };
        extend_to(&mut bytes, end(&elements))?;
        Ok(Some((bytes, kind, elements)))
    }
}

fn end(elements: &[Element]) -> usize {
    elements.last().map_or(0, |last| last.value.end)
}

fn leaf(bytes: &[u8], elements: Vec<Element>, rows: RowVisitor<'_>) -> Result<(), BackupError> {
    elements.into_iter().try_for_each(|row| rows(row.number, &bytes[row.key], &bytes[row.value]))
}

/// A page's kind and elements, if their keys and values follow one another without a gap.
fn elements(page: &[u8]) -> Option<(u16, Vec<Element>)> {
    let mut header = page.get(8..HEADER_BYTES)?;
    let (kind, count) = (header.get_u16_le(), usize::from(header.get_u16_le()));
    let mut next = HEADER_BYTES + count * ELEMENT_BYTES;
    let table = page.get(HEADER_BYTES..next)?.chunks(ELEMENT_BYTES);
    let decode = |(mut fields, at): (&[u8], usize)| {
        let flags = (kind == LEAF).then(|| u64::from(fields.get_u32_le()));
        let (start, key_bytes) = (at + fields.get_u32_le() as usize, fields.get_u32_le() as usize);
        let (number, value_bytes) = match flags {
            Some(flags) => (flags, fields.get_u32_le() as usize),
            None => (fields.get_u64_le(), 0),
        };
        let (key, value) =
            (start..start + key_bytes, start + key_bytes..start + key_bytes + value_bytes);
        (std::mem::replace(&mut next, value.end) == start).then_some(Element { number, key, value })
    };
    let elements = table.zip((HEADER_BYTES..).step_by(ELEMENT_BYTES)).map(decode);
    Some((kind, elements.collect::<Option<_>>()?))
}

impl MetaPage {
    /// As in bbolt, either of the two will do. Without the first, the second has to be looked for.
    fn newest(file: &dyn ReadAt) -> Option<Self> {
        let read = |offset: u64| {
            let mut bytes = [0; META_BYTES + 8];
            file.read_exact_at(&mut bytes, offset + HEADER_BYTES as u64).ok()?;
            Self::decode(&bytes).filter(|meta| [0, meta.page_bytes].contains(&offset))
        };
        let first = read(0);
        let second = match &first {
            Some(first) => read(first.page_bytes),
            None => (0..12).find_map(|doublings| read(PAGE_BYTES_MIN << doublings)),
        };
        [second, first].into_iter().flatten().max_by_key(|meta| meta.commit)
    }

    fn decode(bytes: &[u8; META_BYTES + 8]) -> Option<Self> {
        let mut fields = &bytes[..];
        let [magic, version, page_bytes, _flags] = [(); 4].map(|()| fields.get_u32_le());
        let [root, _sequence, _free_list, pages, commit, checksum] =
            [(); 6].map(|()| fields.get_u64_le());
        let is_valid = (magic, version, checksum)
            == (MAGIC, VERSION, meta_checksum(&bytes[..META_BYTES]))
            && (PAGE_BYTES_MIN..=1 << 20).contains(&page_bytes.into());
        is_valid.then_some(Self { page_bytes: page_bytes.into(), root, pages, commit })
    }
}

impl Buckets for BoltFile {
    fn names(&self) -> Vec<&[u8]> {
        self.buckets.keys().map(Vec::as_slice).collect()
    }

    fn each(&self, bucket: &[u8], visit: Visit<'_>) -> Result<(), BackupError> {
        let Some(record) = self.buckets.get(bucket) else { return Ok(()) };
        self.tree(record, &mut |flags, key, value| match flags {
            0 => visit(key, value),
            _ => Err(damaged("it has a bucket within a bucket, which etcd never writes")),
        })
    }
}
