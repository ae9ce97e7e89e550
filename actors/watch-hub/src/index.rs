//! Finds everything that watches a key, in logarithmic time.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use interavl::IntervalTree;
use quorate_messages::KeyRange;

/// A place among the keys. Each key has one at it, and one between it and every greater key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    Key { key: Bytes, after: bool },
    End,
}

fn interval(range: &KeyRange) -> Range<Edge> {
    let edge = |key: &Bytes, after| Edge::Key { key: key.clone(), after };
    let end = match range {
        KeyRange::Single(key) => edge(key, true),
        KeyRange::Between { end, .. } => edge(end, false),
        KeyRange::From(_) => Edge::End,
    };
    edge(range.start(), false)..end
}

pub struct RangeIndex<T>(IntervalTree<Edge, BTreeSet<T>>);

impl<T> Default for RangeIndex<T> {
    fn default() -> Self {
        Self(IntervalTree::default())
    }
}

impl<T: Ord + Copy> RangeIndex<T> {
    pub fn is_empty(&self) -> bool {
        self.0.max_interval_end().is_none()
    }

    /// The range must not be empty.
    pub fn insert(&mut self, range: &KeyRange, item: T) {
        self.0.entry(interval(range)).or_default().insert(item);
    }

    pub fn remove(&mut self, range: &KeyRange, item: T) {
        let interval = interval(range);
        if self.0.get_mut(&interval).is_some_and(|items| items.remove(&item) && items.is_empty()) {
            self.0.remove(&interval);
        }
    }

    pub fn covers(&self, key: Bytes) -> bool {
        self.0.iter_overlaps(&interval(&KeyRange::Single(key))).next().is_some()
    }

    pub fn each_at(&self, key: Bytes, visit: impl FnMut(T)) {
        let point = interval(&KeyRange::Single(key));
        self.0.iter_overlaps(&point).flat_map(|(_, items)| items).copied().for_each(visit);
    }
}
