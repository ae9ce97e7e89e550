//! Sorts a range in 48 bytes for each key, however large its values are.
//!
//! A value is stood in for by how it differs from one of them, the *pivot*: at which byte, in which
//! direction, and with which 16 bytes. With the pivot `abcd`:
//!
//! ```text
//! value     aa        abca      abcd     abce      b
//! rank      less, 1   less, 3   equal    more, 3   more, 0
//! ```
//!
//! Values that tie on all of that are ranked again, against one of their own.

use std::ops::Range;

use quorate_proto::etcdserverpb::RangeRequest;
use quorate_proto::etcdserverpb::range_request::{SortOrder, SortTarget};
use quorate_runtime::Fault;

use super::cursor::VersionCursor;
use crate::ReadView;
use crate::database::sorted_rows::common_prefix;
use crate::records::Position;

const SAMPLE_BYTES: usize = 16;
/// With room for the sort's own buffer.
pub const SORT_BYTES_PER_KEY: usize = 2 * size_of::<(SortRank, Position)>();

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct SortRank {
    number: i64,
    /// Padded with zeros, so its length comes after it.
    sample: [u8; SAMPLE_BYTES],
    sample_bytes: usize,
}

impl SortRank {
    fn of_value(value: &[u8], pivot: &[u8]) -> Self {
        let shared = common_prefix(value, pivot);
        let number = value[shared..].first().cmp(&pivot[shared..].first()) as i64
            * (i64::MAX - shared as i64);
        let (mut sample, sample_bytes) =
            ([0; SAMPLE_BYTES], SAMPLE_BYTES.min(value.len() - shared));
        sample[..sample_bytes].copy_from_slice(&value[shared..][..sample_bytes]);
        Self { number, sample, sample_bytes }
    }
}

#[derive(Clone, Copy)]
pub struct Order {
    target: SortTarget,
    descending: bool,
}

impl Order {
    /// `None` for ascending keys, which is the order of the index.
    pub fn of(request: &RangeRequest) -> Option<Self> {
        let (target, descending) =
            (request.sort_target(), request.sort_order() == SortOrder::Descend);
        (target != SortTarget::Key || descending).then_some(Self { target, descending })
    }

    /// The versions come in the order of their keys, and ties stay so.
    pub fn sort(self, store: &ReadView, positions: Vec<Position>) -> Result<Vec<Position>, Fault> {
        let mut ranked = Vec::from_iter(positions.into_iter().map(|p| (SortRank::default(), p)));
        let mut unsorted: Vec<Range<usize>> = std::iter::once(0..ranked.len()).collect();
        while let Some(places) = unsorted.pop() {
            let (mut start, part) = (places.start, &mut ranked[places]);
            self.rank(store, part)?;
            part.sort_by(|(a, _), (b, _)| {
                store.work.add_rows(1);
                if self.descending { b.cmp(a) } else { a.cmp(b) }
            });
            for tied in part.chunk_by(|(a, _), (b, _)| a == b) {
                if tied.len() > 1 && tied[0].0.sample_bytes == SAMPLE_BYTES {
                    unsorted.push(start..start + tied.len());
                }
                start += tied.len();
            }
        }
        Ok(ranked.iter().map(|(_, position)| *position).collect())
    }

    fn rank(self, store: &ReadView, part: &mut [(SortRank, Position)]) -> Result<(), Fault> {
        let middle = part.get(part.len() / 2).filter(|_| self.target == SortTarget::Value);
        let pivot = middle.map(|(_, position)| store.version(*position)).transpose()?;
        let pivot = pivot.as_ref().map_or(&[][..], |pivot| pivot.fields().value);
        let mut versions = VersionCursor::new(store);
        for (place, (rank, position)) in (0..).zip(part) {
            store.work.add_rows(1);
            let by_number = |number| SortRank { number, ..SortRank::default() };
            *rank = match self.target {
                SortTarget::Key => by_number(place),
                SortTarget::Mod => by_number(position.revision.0),
                SortTarget::Version => by_number(versions.version(*position)?.fields().version),
                SortTarget::Create => {
                    by_number(versions.version(*position)?.fields().create_revision)
                }
                SortTarget::Value => {
                    SortRank::of_value(versions.version(*position)?.fields().value, pivot)
                }
            };
        }
        Ok(())
    }
}
