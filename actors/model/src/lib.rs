//! The types that etcd's data model is written in: ids, key ranges, callers, permissions and errors.
//!
//! Nothing here keeps state or does I/O. A request's `key` and `range_end` are decoded once, into a
//! [`KeyRange`], so that the permission check and the execution see the same keys:
//!
//! ```text
//! key "/app/", range_end "/app0"  ──▶  KeyRange::Between  ──▶  Access::read(caller, range)
//!                                                         └─▶  the store's scan
//! ```

pub mod access;
pub mod text;

mod author;
mod bound;
mod caller;
mod derived_ids;
mod error;
mod features;
mod fence;
mod ids;
mod key_range;
mod key_set;

pub use author::{Author, ClientAddress};
pub use bound::LimitBound;
pub use caller::{Caller, NAMELESS_USER};
pub use derived_ids::{cluster_id, lease_owner, member_id};
pub use error::Error;
pub use features::FeatureLevel;
pub use fence::Fence;
pub use ids::{ClusterId, LeaseId, LeaseOwner, LogIndex, MemberId, Revision, Term};
pub use key_range::{KeyRange, prefix_end};
pub use key_set::KeySet;
