//! What the keys under a prefix take, by group, in bounded memory.
//!
//! Keys come in order, so a group is complete once a key no longer begins with its prefix. Only the
//! largest of the complete groups are kept, and the rest are added up as one.
//!
//! ```text
//! depth 2    key       group    open groups
//!            a/1       a/       a/
//!            a/b/1     a/b/     a/  a/b/
//!            a/c       a/       a/           a/b/ is complete
//! ```

use std::cmp::Reverse;

use bytes::Bytes;
use quorate_model::text::leading_parts;
use quorate_model::{Error, KeyRange};
use quorate_proto::quoratepb::{KeyUsage, PrefixUsage, UsageRequest, UsageResponse};
use quorate_runtime::Fault;

use super::KeyVersion;
use super::walk::VersionWalk;
use crate::ReadView;

const PREFIX_BYTES_MAX: usize = 1024;
/// A longer key is grouped and listed by this much of it.
const KEY_BYTES_MAX: usize = 2 * PREFIX_BYTES_MAX;
const GROUPS_MAX: u32 = 1000;
/// How many of its largest keys a group lists, and of its most rewritten.
const KEYS_LISTED: usize = 5;

pub struct UsageCount {
    walk: VersionWalk,
    tally: UsageTally,
}

#[derive(Default)]
struct UsageTally {
    request: UsageRequest,
    bytes_read: u64,
    /// The key that the walk is at, with the number of its versions so far.
    current: Option<(KeyUsage, u64)>,
    /// Each lies within the one before.
    open: Vec<PrefixUsage>,
    complete: Vec<PrefixUsage>,
    others: Option<PrefixUsage>,
}

impl UsageCount {
    pub fn new(request: UsageRequest) -> Result<Self, Error> {
        if request.prefix.len() > PREFIX_BYTES_MAX || !(1..=GROUPS_MAX).contains(&request.limit) {
            return Err(Error::UsageOutOfBounds);
        }
        let walk = VersionWalk::new(KeyRange::prefix(request.prefix.clone()));
        Ok(Self { walk, tally: UsageTally { request, ..Default::default() } })
    }

    pub fn is_done(&self) -> bool {
        self.walk.is_done()
    }

    /// Counts some more. The response has the groups once the count is done.
    pub fn step(&mut self, store: &ReadView) -> Result<UsageResponse, Fault> {
        let Self { walk, tally } = self;
        walk.step(store, |version, is_newest| {
            tally.add(version, is_newest);
            Ok(())
        })?;
        let (prefixes, others) = if walk.is_done() { tally.finish() } else { Default::default() };
        let (bytes_read, bytes_max) = (tally.bytes_read, store.view.database.size().used_bytes);
        Ok(UsageResponse {
            bytes_read,
            bytes_max: bytes_max.max(bytes_read),
            prefixes,
            others,
            may_be_stale: false,
        })
    }
}

fn list(keys: &mut Vec<KeyUsage>, key: &KeyUsage, measure: fn(&KeyUsage) -> u64) {
    let place = keys.partition_point(|listed| measure(listed) >= measure(key));
    if place < KEYS_LISTED && measure(key) > 0 {
        keys.insert(place, key.clone());
        keys.truncate(KEYS_LISTED);
    }
}

fn size(key: &KeyUsage) -> u64 {
    key.bytes
}

fn rewrites(key: &KeyUsage) -> u64 {
    key.writes.saturating_sub(1)
}

impl UsageTally {
    fn add(&mut self, version: &KeyVersion<'_>, is_newest: bool) {
        let fields = version.fields();
        let bytes = (fields.key.len() + fields.value.len()) as u64;
        self.bytes_read += version.encoded().len() as u64;
        if is_newest {
            self.finish_key();
            let key = Bytes::copy_from_slice(&fields.key[..fields.key.len().min(KEY_BYTES_MAX)]);
            let writes = fields.version.unsigned_abs();
            self.current = Some((KeyUsage { key, writes, ..Default::default() }, 0));
        }
        let Some((key, versions)) = &mut self.current else { return };
        match is_newest && !version.position.tombstone {
            true => key.bytes = bytes,
            false => key.history_bytes += bytes,
        }
        *versions += u64::from(!version.position.tombstone);
        key.writes = key.writes.max(*versions);
    }

    fn finish_key(&mut self) {
        let Some((key, _)) = self.current.take() else { return };
        let prefix =
            leading_parts(&key.key, self.request.prefix.len(), self.request.depth as usize);
        while let Some(group) = self.open.pop_if(|group| !prefix.starts_with(&group.prefix)) {
            self.complete.push(group);
        }
        if self.complete.len() >= 2 * self.request.limit as usize {
            self.keep_largest();
        }
        let is_its_own = |group: &mut PrefixUsage| group.prefix == prefix;
        let new = || PrefixUsage { prefix: key.key.slice_ref(prefix), ..Default::default() };
        let mut group = self.open.pop_if(is_its_own).unwrap_or_else(new);
        group.keys += u64::from(key.bytes > 0);
        group.bytes += key.bytes;
        group.history_bytes += key.history_bytes;
        list(&mut group.largest_keys, &key, size);
        list(&mut group.most_rewritten_keys, &key, rewrites);
        self.open.push(group);
    }

    fn keep_largest(&mut self) {
        self.complete.sort_by_key(|group| Reverse(group.bytes + group.history_bytes));
        for group in self.complete.drain(self.complete.len().min(self.request.limit as usize)..) {
            let others = self.others.get_or_insert_default();
            others.keys += group.keys;
            others.bytes += group.bytes;
            others.history_bytes += group.history_bytes;
            for key in &group.largest_keys {
                list(&mut others.largest_keys, key, size);
            }
            for key in &group.most_rewritten_keys {
                list(&mut others.most_rewritten_keys, key, rewrites);
            }
        }
    }

    fn finish(&mut self) -> (Vec<PrefixUsage>, Option<PrefixUsage>) {
        self.finish_key();
        self.complete.append(&mut self.open);
        self.keep_largest();
        (std::mem::take(&mut self.complete), self.others.take())
    }
}
