//! The model's limits. What a prefix holds is added up anew from all the keys, each time that it is needed.

use std::collections::BTreeMap;

use bytes::Bytes;
use quorate_model::LimitBound;
use quorate_proto::quorate::Quota;
use quorate_proto::quorate::command::Kind;
use quorate_proto::quoratepb::LimitMeasure::{self, HistoryBytes, Leases};
use quorate_proto::quoratepb::{Limit, LimitKind, RemoveLimitRequest, SetLimitRequest};
use rand::prelude::*;

/// The second lies within the first.
const PREFIXES: [&str; 3] = ["c", "cc", "a"];

/// The sizes of the keys that have a value, each with its value's.
pub type KeySizes = BTreeMap<Bytes, u64>;
/// Keys, bytes and history of each prefix that has been counted.
pub type PrefixUses = Vec<(Bytes, [u64; 3])>;

#[derive(Default)]
pub struct ModelLimits {
    prefixes: BTreeMap<Bytes, ModelQuota>,
    of_user: Option<Limit>,
}

#[derive(Default)]
struct ModelQuota {
    limit: Limit,
    uncounted_since: u64,
    /// By revision.
    history: Vec<(i64, u64)>,
}

fn under(prefix: &Bytes, keys: &KeySizes) -> [u64; 2] {
    let sizes = || keys.iter().filter(|(key, _)| key.starts_with(prefix)).map(|(_, size)| size);
    [sizes().count() as u64, sizes().sum()]
}

/// A change, from one state of the keys to the next.
pub struct KeysChange<'a> {
    pub before: KeySizes,
    pub after: KeySizes,
    pub changed: Vec<&'a Bytes>,
}

impl KeysChange<'_> {
    fn history(&self, prefix: &Bytes) -> u64 {
        let added = |key: &Bytes| {
            let tombstone = if self.after.contains_key(key) { 0 } else { key.len() as u64 + 48 };
            self.before.get(key).map_or(0, |size| size + 48) + tombstone
        };
        self.changed.iter().filter(|key| key.starts_with(prefix)).map(|key| added(key)).sum()
    }
}

impl ModelQuota {
    fn history_bytes(&self) -> u64 {
        self.history.iter().map(|(_, bytes)| bytes).sum()
    }
}

impl ModelLimits {
    pub fn apply(&mut self, command: Kind, index: u64) {
        match command {
            Kind::SetLimit(SetLimitRequest { limit: Some(limit), .. })
                if limit.kind() == LimitKind::Prefix =>
            {
                let new = || ModelQuota { uncounted_since: index, ..ModelQuota::default() };
                self.prefixes.entry(limit.name.clone()).or_insert_with(new).limit = limit.clone();
            }
            Kind::SetLimit(request) => self.of_user = request.limit,
            Kind::RemoveLimit(request) => drop(self.prefixes.remove(&request.name)),
            Kind::QuotaCount(count) => {
                let quota = self.prefixes.get_mut(&count.prefix);
                let own = quota.filter(|quota| quota.uncounted_since == count.uncounted_since);
                own.into_iter().for_each(|quota| quota.uncounted_since = 0);
            }
            _ => {}
        }
    }

    pub fn is_counted(&self) -> bool {
        self.prefixes.values().all(|quota| quota.uncounted_since == 0)
    }

    pub fn refuses_lease(&self, held: usize) -> bool {
        self.of_user.as_ref().is_some_and(|limit| limit.max_of(Leases) <= Some(held as u64))
    }

    /// For a change that is all puts.
    pub fn refusal(&self, change: &KeysChange<'_>) -> Option<LimitBound> {
        let enforced = self.prefixes.iter().rev().filter(|(prefix, quota)| {
            quota.uncounted_since == 0
                && !quota.limit.warn_only
                && change.changed.iter().any(|key| key.starts_with(prefix))
        });
        enforced.into_iter().find_map(|(prefix, quota)| {
            let ([keys, bytes], [new_keys, new_bytes]) =
                (under(prefix, &change.before), under(prefix, &change.after));
            let shrinks = new_bytes < bytes && new_keys <= keys;
            let (measure, _) = quota.limit.each_max().find(|(measure, max)| match measure {
                LimitMeasure::Bytes => new_bytes > bytes.max(*max),
                LimitMeasure::Keys => new_keys > keys.max(*max),
                _ => !shrinks && quota.history_bytes() + change.history(prefix) > *max,
            })?;
            LimitBound::of(&quota.limit, measure)
        })
    }

    pub fn add(&mut self, change: &KeysChange<'_>, revision: i64) {
        for (prefix, quota) in
            self.prefixes.iter_mut().filter(|(prefix, _)| change.history(prefix) > 0)
        {
            quota.history.push((revision, change.history(prefix)));
            // From here on the store keeps a coarser record, which decides what a compaction frees.
            if quota.history.len() > 64 {
                let span_max = quota.history_bytes() / 16;
                for (revision, bytes) in std::mem::take(&mut quota.history) {
                    let joined = quota.history.pop_if(|(_, earlier)| *earlier + bytes <= span_max);
                    quota
                        .history
                        .push((revision, bytes + joined.map_or(0, |(_, earlier)| earlier)));
                }
            }
        }
    }

    pub fn compact(&mut self, compacted: i64) {
        self.prefixes
            .values_mut()
            .for_each(|quota| quota.history.retain(|(at, _)| *at > compacted));
    }

    pub fn uses(&self, keys: impl Fn() -> KeySizes) -> PrefixUses {
        let counted = self.prefixes.iter().filter(|(_, quota)| quota.uncounted_since == 0);
        let of = |(prefix, quota): (&Bytes, &ModelQuota)| {
            let [keys, bytes] = under(prefix, &keys());
            (prefix.clone(), [keys, bytes, quota.history_bytes()])
        };
        counted.map(of).collect()
    }
}

pub fn uses_of(quotas: Vec<Quota>) -> PrefixUses {
    let counted = quotas.into_iter().filter(|quota| quota.uncounted_since == 0);
    let of = |q: Quota| {
        (q.limit.unwrap_or_default().name, [q.keys as u64, q.bytes as u64, q.history_bytes])
    };
    counted.map(of).collect()
}

/// Each names all of its maxima, so it replaces the one before.
pub fn random_command(rng: &mut StdRng, user: &'static str) -> Kind {
    let (kind, name) =
        (LimitKind::Prefix as i32, Bytes::from(PREFIXES[rng.random_range(0..PREFIXES.len())]));
    let limit = match rng.random_range(0..6) {
        0 => return Kind::RemoveLimit(RemoveLimitRequest { kind, name }),
        1 => {
            let maxima = [(Leases as i32, rng.random_range(0..2))].into();
            Limit { kind: LimitKind::User as i32, name: user.into(), maxima, warn_only: false }
        }
        _ => {
            let ranges = [
                (LimitMeasure::Bytes, 0..100),
                (LimitMeasure::Keys, 0..3),
                (HistoryBytes, 0..1500),
            ];
            let maxima =
                ranges.map(|(measure, range)| (measure as i32, rng.random_range(range))).into();
            Limit { kind, name, maxima, warn_only: rng.random_bool(0.2) }
        }
    };
    Kind::SetLimit(SetLimitRequest { limit: Some(limit), lifted: Vec::new() })
}
