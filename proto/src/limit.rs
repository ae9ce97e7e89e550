//! Questions about limits.

use crate::quorate::Cluster;
use crate::quoratepb::{Limit, LimitKind, LimitMeasure};

/// The least history that a prefix gets by default. A small quota would otherwise fill at once.
const DEFAULT_HISTORY_BYTES_MIN: u64 = 1 << 20;

impl LimitKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Role => "role",
            Self::Prefix => "prefix",
        }
    }

    pub fn measures(self) -> &'static [LimitMeasure] {
        use LimitMeasure::*;
        match self {
            Self::User | Self::Role => {
                &[WritesPerSecond, ReadsPerSecond, BytesPerSecond, Watchers, Leases]
            }
            Self::Prefix => &[Bytes, Keys, HistoryBytes],
        }
    }
}

impl LimitMeasure {
    /// As its flag has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::WritesPerSecond => "writes-per-second",
            Self::ReadsPerSecond => "reads-per-second",
            Self::BytesPerSecond => "bytes-per-second",
            Self::Watchers => "watchers",
            Self::Leases => "leases",
            Self::Bytes => "bytes",
            Self::Keys => "keys",
            Self::HistoryBytes => "history-bytes",
        }
    }
}

impl Limit {
    /// As the maximum of a prefix's history, it sets the default aside.
    pub const UNBOUNDED: u64 = u64::MAX;

    /// A prefix's history gets twice its bytes, unless it has a maximum of its own.
    pub fn max_of(&self, measure: LimitMeasure) -> Option<u64> {
        match self.maxima.get(&(measure as i32)) {
            None if measure == LimitMeasure::HistoryBytes => {
                let bytes = self.max_of(LimitMeasure::Bytes)?;
                Some(bytes.saturating_mul(2).max(DEFAULT_HISTORY_BYTES_MIN))
            }
            Some(&Self::UNBOUNDED) if measure == LimitMeasure::HistoryBytes => None,
            given => given.copied(),
        }
    }

    /// All the maxima that hold.
    pub fn each_max(&self) -> impl Iterator<Item = (LimitMeasure, u64)> {
        self.kind().measures().iter().filter_map(|measure| Some((*measure, self.max_of(*measure)?)))
    }
}

impl Cluster {
    /// Where that limit is among the limits, or where it would be.
    pub fn find_limit(&self, kind: LimitKind, name: &[u8]) -> Result<usize, usize> {
        self.limits
            .binary_search_by(|limit| (limit.kind, &limit.name[..]).cmp(&(kind as i32, name)))
    }
}
