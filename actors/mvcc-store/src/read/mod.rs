//! Everything that a [`ReadView`](crate::ReadView) can answer. Each file adds methods to it, and all
//! find their versions through `versions.rs`.

mod compare;
mod cursor;
mod gaps;
mod hash;
mod history;
mod leases;
mod quotas;
mod range;
mod read_ahead;
mod sorting;
mod usage;
mod versions;
mod walk;

pub use compare::TxnPlan;
pub use range::{RESPONSE_BYTES_MAX, RangeChunk, Reserve, SortedRange};
pub use usage::UsageCount;
pub use versions::KeyVersion;
pub use walk::VersionWalk;
