//! Rows in key order, packed into one run of bytes. It is the form of every block on disk, and of large
//! sets of changes in memory.
//!
//! ```text
//! row, row, ...   offset of each row   prefix   length of the prefix   number of rows
//!                 4 bytes each                  4 bytes                4 bytes
//!
//! row:   varint(2 × length of the rest + 1 if deleted)   rest of the key   value
//! ```
//!
//! The prefix is what all the keys start with. A *plain* run has none, so its rows hold whole keys.
//! Numbers are little-endian. Malformed bytes read as empty rows, and never panic.

use std::cmp::Ordering;
use std::ops::Range;

use bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};

/// A key and its value, or `None` for a deletion.
pub type RowRef<'a> = (&'a [u8], Option<&'a [u8]>);

const OFFSET_BYTES: usize = 4;
const TRAILER_BYTES: usize = 8;

fn number_at(bytes: &[u8], at: usize) -> usize {
    let number = bytes.get(at..).and_then(<[u8]>::first_chunk);
    number.map_or(0, |number| u32::from_le_bytes(*number) as usize)
}

fn decode(mut row: &[u8]) -> RowRef<'_> {
    let head = decode_varint(&mut row).unwrap_or(0) as usize;
    let (key, value) = row.split_at_checked(head >> 1).unwrap_or_default();
    (key, (head & 1 == 0).then_some(value))
}

pub fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[derive(Clone, Default)]
pub struct SortedRows {
    bytes: Bytes,
    count: usize,
    offsets_at: usize,
}

impl SortedRows {
    pub fn parse(bytes: Bytes) -> Option<Self> {
        let trailer_at = bytes.len().checked_sub(TRAILER_BYTES)?;
        let (prefix, count) = (number_at(&bytes, trailer_at), number_at(&bytes, trailer_at + 4));
        let offsets_at = trailer_at.checked_sub(prefix + count * OFFSET_BYTES)?;
        Some(Self { bytes, count, offsets_at })
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn prefix(&self) -> &[u8] {
        let start = self.offsets_at + self.count * OFFSET_BYTES;
        &self.bytes[start..self.bytes.len().saturating_sub(TRAILER_BYTES)]
    }

    fn offset(&self, place: usize) -> usize {
        if place < self.count {
            number_at(&self.bytes, self.offsets_at + place * OFFSET_BYTES)
        } else {
            self.offsets_at
        }
    }

    fn span(&self, places: Range<usize>) -> &[u8] {
        self.bytes.get(self.offset(places.start)..self.offset(places.end)).unwrap_or_default()
    }

    /// The key lacks the prefix.
    pub fn row(&self, place: usize) -> RowRef<'_> {
        decode(self.span(place..place + 1))
    }

    pub fn copy_key(&self, place: usize, key: &mut Vec<u8>) {
        key.clear();
        key.extend_from_slice(self.prefix());
        key.extend_from_slice(self.row(place).0);
    }

    /// The keys lack the prefix.
    pub fn rows(&self, places: Range<usize>) -> impl Iterator<Item = RowRef<'_>> {
        places.map(|place| self.row(place))
    }

    /// The key's place, or else the one where it would go.
    pub fn search(&self, key: &[u8]) -> Result<usize, usize> {
        match key.strip_prefix(self.prefix()) {
            Some(rest) => self.search_among(0..self.count, rest),
            None => Err(if key < self.prefix() { 0 } else { self.count }),
        }
    }

    pub fn first_from(&self, key: &[u8]) -> usize {
        self.search(key).unwrap_or_else(|place| place)
    }

    /// As [`Self::first_from`], but not before `start`, and quicker the nearer it is to that.
    pub fn first_from_nearby(&self, start: usize, key: &[u8]) -> usize {
        match key.strip_prefix(self.prefix()) {
            Some(rest) => self.search_onwards(start, rest).unwrap_or_else(|place| place),
            None if key < self.prefix() => start,
            None => self.count,
        }
    }

    fn search_onwards(&self, start: usize, rest: &[u8]) -> Result<usize, usize> {
        let mut reach = 1;
        while start + reach < self.count && self.row(start + reach - 1).0 < rest {
            reach *= 2;
        }
        self.search_among(start + reach / 2..self.count.min(start + reach), rest)
    }

    /// The outer `None` means that no row has this key.
    pub fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        self.search(key).ok().map(|place| self.row(place).1)
    }

    fn search_among(&self, mut places: Range<usize>, rest: &[u8]) -> Result<usize, usize> {
        while !places.is_empty() {
            let middle = places.start.midpoint(places.end);
            match self.row(middle).0.cmp(rest) {
                Ordering::Less => places.start = middle + 1,
                Ordering::Equal => return Ok(middle),
                Ordering::Greater => places.end = middle,
            }
        }
        Err(places.start)
    }

    /// This plain run with the rows of a newer one in it. What lies between those is copied in one piece.
    pub fn overlaid_with(&self, newer: &Self) -> Self {
        let mut merged = RowsBuilder::with_capacity(self.bytes.len() + newer.bytes.len());
        let mut next = 0;
        for (key, value) in newer.rows(0..newer.count) {
            let found = self.search_onwards(next, key);
            merged.extend(self, next..found.unwrap_or_else(|place| place));
            merged.push((key, value));
            next = found.map_or_else(|place| place, |place| place + 1);
        }
        merged.extend(self, next..self.count);
        merged.finish()
    }

    /// Of a plain run.
    pub fn without(&self, places: Range<usize>) -> Self {
        let mut kept = RowsBuilder::with_capacity(self.bytes.len());
        kept.extend(self, 0..places.start);
        kept.extend(self, places.end..self.count);
        kept.finish()
    }
}

/// Takes rows in key order, up to 4 GiB of them.
#[derive(Default)]
pub struct RowsBuilder {
    bytes: Vec<u8>,
    offsets: Vec<u32>,
}

impl RowsBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), offsets: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    pub fn push(&mut self, (key, value): RowRef<'_>) {
        self.offsets.push(u32::try_from(self.bytes.len()).expect("a run is cut long before 4 GiB"));
        encode_varint((key.len() as u64) << 1 | u64::from(value.is_none()), &mut self.bytes);
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
    }

    fn extend(&mut self, plain: &SortedRows, places: Range<usize>) {
        let shift = self.bytes.len().wrapping_sub(plain.offset(places.start));
        self.bytes.extend_from_slice(plain.span(places.clone()));
        self.offsets.extend(places.map(|place| plain.offset(place).wrapping_add(shift) as u32));
    }

    fn offset(&self, place: usize) -> usize {
        self.offsets.get(place).map_or(self.bytes.len(), |offset| *offset as usize)
    }

    pub fn row(&self, place: usize) -> RowRef<'_> {
        decode(&self.bytes[self.offset(place)..self.offset(place + 1)])
    }

    /// Of all the rows as a plain run.
    pub fn size(&self) -> usize {
        self.bytes.len() + self.len() * OFFSET_BYTES + TRAILER_BYTES
    }

    fn prefix_of(&self, places: &Range<usize>) -> usize {
        common_prefix(self.row(places.start).0, self.row(places.end - 1).0)
    }

    /// The most that [`Self::block`] makes of these rows, of which there must be one.
    pub fn block_size(&self, places: Range<usize>) -> usize {
        let plain = self.offset(places.end) - self.offset(places.start);
        let saved = self.prefix_of(&places) * (places.len() - 1);
        plain + places.len() * OFFSET_BYTES + TRAILER_BYTES - saved
    }

    /// Some of the rows, with their prefix taken out.
    pub fn block(&self, places: Range<usize>) -> SortedRows {
        let prefix = &self.row(places.start).0[..self.prefix_of(&places)];
        let mut block = Self::with_capacity(self.block_size(places.clone()));
        block.offsets.reserve(places.len());
        for (key, value) in places.map(|place| self.row(place)) {
            block.push((&key[prefix.len()..], value));
        }
        block.finish_with(prefix)
    }

    pub fn remove_first(&mut self, count: usize) {
        let removed = self.offset(count);
        self.bytes.drain(..removed);
        self.offsets.drain(..count);
        self.offsets.iter_mut().for_each(|offset| *offset -= removed as u32);
    }

    /// A plain run.
    pub fn finish(self) -> SortedRows {
        self.finish_with(&[])
    }

    fn finish_with(self, prefix: &[u8]) -> SortedRows {
        let Self { mut bytes, offsets } = self;
        let (count, offsets_at) = (offsets.len(), bytes.len());
        bytes.reserve_exact(count * OFFSET_BYTES + prefix.len() + TRAILER_BYTES);
        bytes.extend(offsets.iter().flat_map(|offset| offset.to_le_bytes()));
        bytes.extend_from_slice(prefix);
        bytes.extend([prefix.len() as u32, count as u32].map(u32::to_le_bytes).as_flattened());
        SortedRows { bytes: bytes.into(), count, offsets_at }
    }
}
