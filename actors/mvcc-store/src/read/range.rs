//! Range, with its filters, orders and limit.
//!
//! A range walks the index in key order, and finds each key's version at the revision asked for. It reads
//! that version from the history only while the response may still need it. With `limit: 2` over the keys
//! a to e, it reads a and b, and only counts c, d and e. A sort by value, version or
//! creation has to read them all. The next page takes its count from a bookmark, and stops early.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use quorate_model::{Error, KeyRange, Revision};
use quorate_proto::etcdserverpb::range_request::SortTarget;
use quorate_proto::etcdserverpb::{RangeRequest, RangeResponse, ResponseHeader};
use quorate_proto::{KeyValue, KeyValueFields};
use quorate_runtime::Fault;

use super::KeyVersion;
use super::cursor::VersionCursor;
use super::sorting::{Order, SORT_BYTES_PER_KEY};
use crate::records::Position;
use crate::{ReadView, StoreError};

/// The most that a gRPC client takes.
pub const RESPONSE_BYTES_MAX: usize = i32::MAX as usize;

/// Its place in a list that grows by doubling, its allocation, and the fields beside its key.
const KEY_VALUE_OVERHEAD_BYTES: usize = 128;

/// Called with the bytes that a read is about to allocate. Once it has returned false, the read goes on
/// only to report the rest of its size, and its result must be discarded.
pub type Reserve<'a> = &'a mut dyn FnMut(usize) -> bool;

/// A part of a range, in key order.
pub struct RangeChunk {
    pub kvs: Vec<KeyValue>,
    /// The first key that did not fit.
    pub next: Option<Bytes>,
}

/// A range's keys in the order that was asked for. It holds no view of the store.
pub struct SortedRange(Vec<Position>);

impl SortedRange {
    pub fn count(&self) -> usize {
        self.0.len()
    }
}

impl ReadView {
    pub(crate) fn header(&self) -> Option<ResponseHeader> {
        Some(ResponseHeader { revision: self.revision().0, ..Default::default() })
    }

    /// The revision that a request means: zero and below stand for the latest.
    pub fn readable(&self, requested: i64) -> Result<Revision, Error> {
        match Revision(requested) {
            _ if self.is_incomplete() => Err(Error::Seeding),
            Revision(..=0) => Ok(self.revision()),
            at if at > self.revision() => Err(Error::FutureRevision),
            at if at < self.compacted() => Err(Error::Compacted),
            at => Ok(at),
        }
    }

    /// For a range that is known to be small.
    pub fn range(&self, request: &RangeRequest) -> Result<RangeResponse, StoreError> {
        self.range_reserving(request, &mut |_| true)
    }

    /// `count` is of all the keys in the range, whatever the filters and the limit leave out.
    pub fn range_reserving(
        &self,
        request: &RangeRequest,
        reserve: Reserve<'_>,
    ) -> Result<RangeResponse, StoreError> {
        let (at, bookmarks) = (self.readable(request.revision)?, &self.view.bookmarks);
        let is_page = request.limit > 0 && Order::of(request).is_none() && !request.has_filters();
        let mark = is_page.then(|| bookmarks.take(request, at)).flatten();
        let (count, mut bytes) = (mark.as_ref().map(|mark| mark.count), 0);
        let mut reserve = |more| {
            bytes += more;
            self.work.add_bytes(more);
            reserve(more)
        };
        let response = match mark.and_then(|mark| mark.page_for(request)) {
            Some((page, page_bytes)) => {
                reserve(page_bytes);
                RangeResponse { header: self.header(), ..page }
            }
            None => self.range_before(request, Position::end_of(at), count, &mut reserve)?,
        };
        if is_page {
            bookmarks.save(request, at, &response, count.map(|_| bytes));
        }
        Ok(response)
    }

    /// With the count known, it reads no further than the response needs.
    pub(crate) fn range_before(
        &self,
        request: &RangeRequest,
        end: Position,
        known_count: Option<i64>,
        reserve: Reserve<'_>,
    ) -> Result<RangeResponse, Fault> {
        let limit = usize::try_from(request.limit).ok().filter(|n| *n > 0).unwrap_or(usize::MAX);
        let (range, order) = (KeyRange::new(&request.key, &request.range_end), Order::of(request));
        let mut page = RangePage { request, limit, kvs: Vec::new(), matches: 0, reserve };
        let (mut count, mut unsorted, mut versions) = (0, Vec::new(), VersionCursor::new(self));
        let mut is_reserved = true;
        self.each_key_before(&range, end, |_, position| {
            count += 1;
            if request.count_only || page.has_more() {
                return Ok(
                    known_count.map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
                );
            }
            let version = request.has_filters().then(|| versions.version(position)).transpose()?;
            if version.as_ref().is_none_or(|version| passes_filters(request, version)) {
                if order.is_some() {
                    is_reserved = (page.reserve)(SORT_BYTES_PER_KEY);
                    unsorted.push(position);
                } else {
                    page.add(|| version.map_or_else(|| versions.version(position), Ok))?;
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if let Some(order) = order {
            // A read that only counts its size may take any keys for the first.
            let sorted = if is_reserved { order.sort(self, unsorted)? } else { unsorted };
            for position in sorted.into_iter().take(limit.saturating_add(1)) {
                page.add(|| versions.version(position))?;
            }
        }
        Ok(RangeResponse {
            header: self.header(),
            more: page.has_more(),
            kvs: page.kvs,
            count: known_count.unwrap_or(count),
        })
    }

    /// Sorts a range that has no filters, and keeps only where its keys' versions are.
    pub fn sort_range(
        &self,
        request: &RangeRequest,
        reserve: Reserve<'_>,
    ) -> Result<SortedRange, StoreError> {
        let (at, mut found) = (self.readable(request.revision)?, Vec::new());
        self.each_key(&KeyRange::new(&request.key, &request.range_end), at, |_, position| {
            found.extend(reserve(SORT_BYTES_PER_KEY).then_some(position));
            Ok::<_, Fault>(ControlFlow::Continue(()))
        })?;
        Ok(SortedRange(match Order::of(request) {
            Some(order) => order.sort(self, found)?,
            None => found,
        }))
    }

    /// The keys at the first of these indices, up to about `max_bytes`. The request must name the
    /// revision that it was sorted at.
    pub fn sorted_chunk(
        &self,
        request: &RangeRequest,
        sorted: &SortedRange,
        indices: Range<usize>,
        max_bytes: usize,
    ) -> Result<Vec<KeyValue>, StoreError> {
        self.readable(request.revision)?;
        let (mut kvs, mut bytes, mut versions) = (Vec::new(), 0, VersionCursor::new(self));
        for position in &sorted.0[indices] {
            if bytes >= max_bytes {
                break;
            }
            let kv = to_key_value(request, versions.version(*position)?);
            bytes += kv.encoded().len();
            kvs.push(kv);
        }
        Ok(kvs)
    }

    /// The start of a range without order or filters: `max_keys` keys, or about `max_bytes`.
    pub fn range_chunk(
        &self,
        request: &RangeRequest,
        max_keys: usize,
        max_bytes: usize,
    ) -> Result<RangeChunk, StoreError> {
        let at = self.readable(request.revision)?;
        let (mut chunk, mut bytes) = (RangeChunk { kvs: Vec::new(), next: None }, 0);
        let range = KeyRange::new(&request.key, &request.range_end);
        let mut versions = VersionCursor::new(self);
        self.each_key(&range, at, |key, position| -> Result<_, Fault> {
            if chunk.kvs.len() == max_keys || bytes >= max_bytes {
                chunk.next = Some(Bytes::copy_from_slice(key));
                return Ok(ControlFlow::Break(()));
            }
            let kv = to_key_value(request, versions.version(position)?);
            bytes += kv.encoded().len();
            chunk.kvs.push(kv);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(chunk)
    }
}

/// The keys of a response, as they are found.
struct RangePage<'a> {
    request: &'a RangeRequest,
    limit: usize,
    kvs: Vec<KeyValue>,
    matches: usize,
    reserve: Reserve<'a>,
}

impl RangePage<'_> {
    fn has_more(&self) -> bool {
        self.matches > self.limit
    }

    fn add<'v>(
        &mut self,
        read: impl FnOnce() -> Result<KeyVersion<'v>, Fault>,
    ) -> Result<(), Fault> {
        self.matches += 1;
        if self.has_more() {
            return Ok(());
        }
        let version = read()?;
        let bytes = if self.request.keys_only { version.fields().key } else { version.encoded() };
        if (self.reserve)(KEY_VALUE_OVERHEAD_BYTES + bytes.len()) {
            self.kvs.push(to_key_value(self.request, version));
        }
        Ok(())
    }
}

fn passes_filters(request: &RangeRequest, version: &KeyVersion<'_>) -> bool {
    let within = |revision: i64, min: i64, max: i64| {
        (min == 0 || revision >= min) && (max == 0 || revision <= max)
    };
    let KeyValueFields { mod_revision, create_revision, .. } = version.fields();
    within(mod_revision, request.min_mod_revision, request.max_mod_revision)
        && within(create_revision, request.min_create_revision, request.max_create_revision)
}

fn to_key_value(request: &RangeRequest, version: KeyVersion<'_>) -> KeyValue {
    if !request.keys_only {
        // A filter may have left out the rest of its block.
        return if request.has_filters() { version.key_value() } else { version.into_key_value() };
    }
    // etcd answers from its index, which lacks the lease, unless it needs the values to sort by.
    let fields = version.fields();
    let lease = if request.sort_target() == SortTarget::Value { fields.lease } else { 0 };
    KeyValueFields { value: &[], lease, ..fields }.encode()
}
