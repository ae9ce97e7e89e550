//! One maximum of one limit, as a refusal names it.

use std::fmt;

use bytes::Bytes;
use quorate_proto::quoratepb::{Limit, LimitKind, LimitMeasure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LimitBound {
    pub kind: LimitKind,
    pub name: Bytes,
    pub measure: LimitMeasure,
    pub max: u64,
    pub warn_only: bool,
}

impl LimitBound {
    pub fn of(limit: &Limit, measure: LimitMeasure) -> Option<Self> {
        let (max, warn_only) = (limit.max_of(measure)?, limit.warn_only);
        Some(Self { kind: limit.kind(), name: limit.name.clone(), measure, max, warn_only })
    }
}

impl fmt::Display for LimitBound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = (self.kind.name(), crate::text::shorten(&self.name));
        write!(f, "{kind} \"{name}\" is limited to {} {}", self.max, self.measure.name())?;
        match self.measure {
            LimitMeasure::HistoryBytes => f.write_str("; a compaction frees them"),
            _ => Ok(()),
        }
    }
}
