//! Finds everything that watches a key, in logarithmic time.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use quorate_messages::KeyRange;
use rb_interval_map::{Interval, IntervalMap};

/// A place among the keys. Each key has one at it, and one between it and every greater key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    Key { key: Bytes, after: bool },
    End,
}

fn interval(range: &KeyRange) -> Interval<Edge> {
    let edge = |key: &Bytes, after| Edge::Key { key: key.clone(), after };
    let end = match range {
        KeyRange::Single(key) => edge(key, true),
        KeyRange::Between { end, .. } => edge(end, false),
        KeyRange::From(_) => Edge::End,
    };
    Interval::new(edge(range.start(), false), end)
}

pub struct RangeIndex<T> {
    /// Single keys are kept apart, since a plain map finds one with far fewer comparisons.
    keys: BTreeMap<Bytes, BTreeSet<T>>,
    ranges: IntervalMap<Edge, BTreeSet<T>>,
}

impl<T> Default for RangeIndex<T> {
    fn default() -> Self {
        Self { keys: BTreeMap::new(), ranges: IntervalMap::new() }
    }
}

impl<T: Ord + Copy> RangeIndex<T> {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.ranges.is_empty()
    }

    /// The range must not be empty.
    pub fn insert(&mut self, range: &KeyRange, item: T) {
        match range {
            KeyRange::Single(key) => self.keys.entry(key.clone()).or_default().insert(item),
            _ => self.ranges.entry(interval(range)).or_insert(BTreeSet::new()).insert(item),
        };
    }

    pub fn remove(&mut self, range: &KeyRange, item: T) {
        let takes_the_last = |items: &mut BTreeSet<T>| items.remove(&item) && items.is_empty();
        if let KeyRange::Single(key) = range {
            if self.keys.get_mut(key).is_some_and(takes_the_last) {
                self.keys.remove(key);
            }
        } else if self.ranges.get_mut(&interval(range)).is_some_and(takes_the_last) {
            self.ranges.remove(&interval(range));
        }
    }

    pub fn covers(&self, key: Bytes) -> bool {
        self.keys.contains_key(&key) || self.ranges.overlaps(&interval(&KeyRange::Single(key)))
    }

    pub fn each_at(&self, key: Bytes, mut visit: impl FnMut(T)) {
        self.keys.get(&key).into_iter().flatten().copied().for_each(&mut visit);
        if !self.ranges.is_empty() {
            let point = interval(&KeyRange::Single(key));
            self.ranges.filter_iter(&point).flat_map(|(_, items)| items).copied().for_each(visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_ranges_that_hold_a_key_are_found_as_others_come_and_go() {
        let key = |n: usize| Bytes::from(vec![(n * 37 % 61) as u8]);
        let range = |n: usize| {
            KeyRange::new(&key(n), &if n.is_multiple_of(3) { Bytes::new() } else { key(n / 3) })
        };
        let (mut index, mut held) = (RangeIndex::default(), BTreeSet::new());
        for n in (0..3000).map(|step| step * step % 409).filter(|n| !range(*n).is_empty()) {
            if held.remove(&n) {
                index.remove(&range(n), n);
            } else {
                held.insert(n);
                index.insert(&range(n), n);
            }
            let (probe, mut found) = (key(held.len() + n), BTreeSet::new());
            index.each_at(probe.clone(), |n| assert!(found.insert(n)));
            assert!(found.iter().eq(held.iter().filter(|n| range(**n).contains(&probe))));
            assert_eq!(index.covers(probe), !found.is_empty());
        }
    }
}
