//! Quotas on prefixes. They are part of the replicated state, so every member refuses the same writes.
//!
//! From the entry that makes a quota on, each write under its prefix is added to it. What the prefix held
//! before is counted by the leader, on a reader's thread, and arrives in a later entry:
//!
//! ```text
//! entry   command                 the prefix has   the quota has
//! 10      set a limit             1,000,000 keys   0, uncounted
//! 11      put a new key           1,000,001        1, uncounted    the leader counts here: 1,000,001 − 1
//! 12      put a new key           1,000,002        2, uncounted
//! 13      the count: 1,000,000    1,000,002        1,000,002       it refuses from here on
//! ```
//!
//! Quotas are kept in the view, and those that have changed go into the meta table with each flush.

mod rules;

use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdMap;
use prost::Message;
use quorate_model::{LogIndex, Revision};
use quorate_proto::quorate::{Quota, QuotaCount};
use quorate_proto::quoratepb::{Limit, LimitKind};
use quorate_runtime::Fault;

use crate::database::sorted_rows::common_prefix;
use crate::database::{Scan, Table};
use crate::overlay::Overlay;
use crate::records::damaged_row;
use crate::small_bytes::SmallBytes;

pub use rules::QuotaChange;

/// A quota's row in the meta table is under this and its prefix.
pub const QUOTA_ROWS: &[u8] = b"quota/";

#[derive(Clone, Default)]
pub struct Quotas {
    by_prefix: OrdMap<Bytes, Arc<Quota>>,
    /// As the meta table has them.
    recorded: OrdMap<Bytes, Arc<Quota>>,
    pub has_uncounted: bool,
}

impl Quotas {
    /// From a scan of the meta table that begins at [`QUOTA_ROWS`].
    pub fn load(mut rows: Scan<'_>) -> Result<Self, Fault> {
        let mut quotas = Self::default();
        while let Some((_, row)) = rows.next_row()?.filter(|(key, _)| key.starts_with(QUOTA_ROWS)) {
            quotas.insert(
                Quota::decode(row).map_err(|_| damaged_row(Table::Meta, "cannot be decoded"))?,
            );
        }
        quotas.recorded = quotas.by_prefix.clone();
        Ok(quotas)
    }

    pub fn insert(&mut self, quota: Quota) {
        self.has_uncounted |= quota.uncounted_since != 0;
        let prefix = quota.limit.as_ref().map(|limit| limit.name.clone());
        self.by_prefix.insert(prefix.unwrap_or_default(), Arc::new(quota));
    }

    pub fn record(&mut self, rows: &mut Overlay) {
        let mut set = |prefix: &[u8], row: Option<Vec<u8>>| {
            let key = SmallBytes::copy(&[QUOTA_ROWS, prefix].concat());
            rows.set(Table::Meta, key, row.as_deref().map(SmallBytes::copy));
        };
        let before = std::mem::replace(&mut self.recorded, self.by_prefix.clone());
        for prefix in before.keys().filter(|prefix| !self.by_prefix.contains_key(*prefix)) {
            set(prefix, None);
        }
        for (prefix, quota) in &self.by_prefix {
            if !before.get(prefix).is_some_and(|old| Arc::ptr_eq(old, quota)) {
                set(prefix, Some(quota.encode_to_vec()));
            }
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Quota> {
        self.by_prefix.values().map(Arc::as_ref)
    }

    /// Those whose prefix the key begins with, longest first.
    pub fn over<'q>(&'q self, key: &[u8]) -> impl Iterator<Item = (&'q Bytes, &'q Quota)> {
        let mut rest = key;
        std::iter::from_fn(move || {
            loop {
                // No prefix is empty, so this ends.
                let (prefix, quota) = self.by_prefix.get_prev(rest)?;
                if rest.starts_with(prefix) {
                    rest = &rest[..prefix.len().checked_sub(1)?];
                    return Some((prefix, &**quota));
                }
                rest = &rest[..common_prefix(rest, prefix)];
            }
        })
    }

    pub fn get(&self, prefix: &[u8]) -> Option<&Quota> {
        self.by_prefix.get(prefix).map(Arc::as_ref)
    }

    pub fn get_mut(&mut self, prefix: &[u8]) -> Option<&mut Quota> {
        self.by_prefix.get_mut(prefix).map(Arc::make_mut)
    }

    /// Makes, changes and ends quotas, so that they are those of these limits.
    pub fn follow(&mut self, limits: &[Limit], entry: LogIndex) {
        let before = std::mem::take(&mut self.by_prefix);
        self.has_uncounted = false;
        for limit in limits.iter().filter(|limit| limit.kind() == LimitKind::Prefix) {
            let new = || Quota { uncounted_since: entry.0, ..Quota::default() };
            let quota = before.get(&limit.name).map_or_else(new, |quota| Quota::clone(quota));
            self.insert(Quota { limit: Some(limit.clone()), ..quota });
        }
    }

    /// A count that is repeated, or is for a quota that has ended, changes nothing.
    pub fn add_count(&mut self, count: &QuotaCount) {
        let is_its_own = |quota: &&mut Quota| quota.uncounted_since == count.uncounted_since;
        if let Some(quota) = self.get_mut(&count.prefix).filter(is_its_own) {
            (quota.keys, quota.bytes) = (quota.keys + count.keys, quota.bytes + count.bytes);
            quota.uncounted_since = 0;
        }
        let has_uncounted = self.all().any(|quota| quota.uncounted_since != 0);
        self.has_uncounted = has_uncounted;
    }

    pub fn compact(&mut self, revision: Revision) {
        for prefix in self.by_prefix.clone().keys() {
            self.get_mut(prefix).into_iter().for_each(|quota| rules::compact(quota, revision));
        }
    }
}
