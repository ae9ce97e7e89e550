//! What a write adds to a quota, and when it is refused.
//!
//! A version that is replaced or deleted moves from the prefix's bytes to its history, until a compaction
//! passes the revision that replaced it. The history is kept as at most 64 spans of revisions, and a
//! compaction frees those that it passes whole. So its size is never too low, and too high by a span at most.

use quorate_model::{LimitBound, Revision};
use quorate_proto::quorate::{HistorySpan, Quota};
use quorate_proto::quoratepb::LimitMeasure;

/// What a version in the history takes beyond its key and value.
const VERSION_OVERHEAD_BYTES: u64 = 48;
const SPANS: u64 = 64;
/// Writes that shrink may add this much to a full history, if its maximum is not more.
const EXCESS_BYTES_MIN: u64 = 4 << 20;

/// What one entry does under one prefix.
#[derive(Clone, Copy, Default)]
pub struct QuotaChange {
    keys: i64,
    puts: u64,
    put_bytes: u64,
    replaced_bytes: u64,
    history_bytes: u64,
}

impl QuotaChange {
    /// The sizes are of the key and its value, before and after.
    pub fn add(&mut self, key: &[u8], before: Option<usize>, after: Option<usize>) {
        self.keys += i64::from(after.is_some()) - i64::from(before.is_some());
        if let Some(bytes) = before {
            self.replaced_bytes += bytes as u64;
            self.history_bytes += bytes as u64 + VERSION_OVERHEAD_BYTES;
        }
        match after {
            Some(bytes) => {
                (self.puts, self.put_bytes) = (self.puts + 1, self.put_bytes + bytes as u64)
            }
            None => self.history_bytes += key.len() as u64 + VERSION_OVERHEAD_BYTES,
        }
    }

    fn bytes(&self) -> i64 {
        self.put_bytes as i64 - self.replaced_bytes as i64
    }

    /// The maxima that forbid it.
    pub fn breaches(&self, quota: &Quota) -> impl Iterator<Item = LimitBound> {
        let limit = quota.limit.as_ref().filter(|_| self.puts > 0 && quota.uncounted_since == 0);
        limit.into_iter().flat_map(move |limit| {
            let passed =
                limit.each_max().filter(move |(measure, max)| self.passes(quota, *measure, *max));
            passed.filter_map(|(measure, _)| LimitBound::of(limit, measure))
        })
    }

    fn passes(&self, quota: &Quota, measure: LimitMeasure, max: u64) -> bool {
        let grows_past = |used: i64, more: i64| more > 0 && (used + more).unsigned_abs() > max;
        match measure {
            LimitMeasure::Keys => grows_past(quota.keys, self.keys),
            LimitMeasure::Bytes => grows_past(quota.bytes, self.bytes()),
            _ if quota.history_bytes + self.history_bytes <= max => false,
            _ if self.bytes() >= 0 || self.keys > 0 => true,
            // A value of 1 MiB that lost a byte at a time would leave 512 GiB of history. So once every
            // key could have shrunk, and as much again as the history's maximum, each write has to halve.
            _ => {
                let allowed = max.max(EXCESS_BYTES_MIN).saturating_add(quota.bytes.unsigned_abs());
                quota.excess_bytes > allowed && 2 * self.put_bytes > self.replaced_bytes
            }
        }
    }

    pub fn apply(&self, quota: &mut Quota, revision: Revision) {
        (quota.keys, quota.bytes) = (quota.keys + self.keys, quota.bytes + self.bytes());
        if self.history_bytes == 0 {
            return;
        }
        quota.history_bytes += self.history_bytes;
        let max = quota.limit.as_ref().and_then(|limit| limit.max_of(LimitMeasure::HistoryBytes));
        quota.excess_bytes = match max {
            Some(max) if quota.history_bytes > max => {
                quota.excess_bytes + self.put_bytes + self.puts * VERSION_OVERHEAD_BYTES
            }
            _ => 0,
        };

        quota.history.push(HistorySpan { last_revision: revision.0, bytes: self.history_bytes });
        if quota.history.len() as u64 > SPANS {
            // Afterwards any two neighbours are larger than this, so at most 33 are left.
            let span_bytes = quota.history_bytes / (SPANS / 4);
            quota.history.dedup_by(|later, earlier| {
                let bytes = earlier.bytes + later.bytes;
                if bytes <= span_bytes {
                    *earlier = HistorySpan { bytes, ..*later };
                }
                bytes <= span_bytes
            });
        }
    }
}

pub fn compact(quota: &mut Quota, revision: Revision) {
    quota.history.retain(|span| span.last_revision > revision.0);
    quota.history_bytes = quota.history.iter().map(|span| span.bytes).sum();
    quota.excess_bytes = quota.excess_bytes.min(quota.history_bytes);
}
