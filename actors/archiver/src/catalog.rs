//! What one history's objects can restore, as far as their names tell.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use quorate_model::{LogIndex, Revision};
use quorate_runtime::encryption::KeyId;

use crate::copies::ObjectCopy;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub index: LogIndex,
    pub revision: Revision,
    pub unix_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FullObject(pub Moment);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentObject {
    pub first: LogIndex,
    /// If it was cut for its size, the revision and the time are only lower bounds.
    pub end: Moment,
}

impl fmt::Display for FullObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Moment { index, revision, unix_ms } = self.0;
        write!(f, "full/{:020}-{revision}-{unix_ms}.db.zst", index.0)
    }
}

impl fmt::Display for SegmentObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Moment { index, revision, unix_ms } = self.end;
        write!(f, "log/{:020}-{index}-{revision}-{unix_ms}.log.zst", self.first.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Latest,
    Revision(Revision),
    /// In milliseconds since 1970.
    Time(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RestorePlan {
    pub full: FullObject,
    pub segments: Vec<SegmentObject>,
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub fulls: BTreeSet<FullObject>,
    pub segments: BTreeSet<SegmentObject>,
    /// Of each of those, by its name. An interrupted rewrite leaves more than one.
    copies: BTreeMap<String, BTreeSet<ObjectCopy>>,
}

fn numbers<const N: usize>(name: &str, folder: &str, ending: &str) -> Option<[u64; N]> {
    let parts = name.strip_prefix(folder)?.strip_suffix(ending)?.split('-');
    let below_any_overflow = |part: &str| part.parse().ok().filter(|number| *number < 1 << 62);
    parts.map(below_any_overflow).collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl Catalog {
    /// A name that the archiver would not have given is passed over, and so never deleted.
    pub fn add(&mut self, stored_name: &str) {
        let (name, copy) = ObjectCopy::parse(stored_name);
        let moment = |index, revision: u64, unix_ms| Moment {
            index: LogIndex(index),
            revision: Revision(revision as i64),
            unix_ms,
        };
        let full = numbers(name, "full/", ".db.zst").map(|[a, b, c]| FullObject(moment(a, b, c)));
        let full = full.filter(|full| full.to_string() == name);
        let segment = numbers(name, "log/", ".log.zst")
            .map(|[first, a, b, c]| SegmentObject { first: LogIndex(first), end: moment(a, b, c) });
        let segment = segment.filter(|segment| segment.to_string() == name);
        self.fulls.extend(full);
        self.segments.extend(segment);
        if full.is_some() || segment.is_some() {
            self.copies.entry(name.to_owned()).or_default().insert(copy);
        }
    }

    /// The copy that counts.
    pub fn copy_of(&self, object: &str) -> ObjectCopy {
        self.copies.get(object).and_then(BTreeSet::last).copied().unwrap_or_default()
    }

    /// That of every copy. `None` stands for those in the clear.
    pub fn keys(&self) -> BTreeSet<Option<KeyId>> {
        self.copies.values().flatten().map(|copy| copy.key).collect()
    }

    /// The objects that have a copy without this key: full backups first, and then by age.
    pub fn stale(
        &self,
        key: Option<KeyId>,
    ) -> impl Iterator<Item = (&String, &BTreeSet<ObjectCopy>)> {
        self.copies.iter().filter(move |(_, copies)| copies.iter().any(|copy| copy.key != key))
    }

    /// The object has only this copy now, unless it has expired meanwhile.
    pub fn rewritten(&mut self, object: &str, copy: ObjectCopy) {
        if let Some(copies) = self.copies.get_mut(object) {
            *copies = [copy].into();
        }
    }

    /// The segments that go on from a full backup without a gap, and the moment that they reach.
    fn chain(&self, full: FullObject) -> (Vec<SegmentObject>, Moment) {
        let (mut chain, mut end) = (Vec::new(), full.0);
        for segment in &self.segments {
            if segment.first <= end.index.next() && segment.end.index > end.index {
                let Moment { index, revision, unix_ms } = segment.end;
                end = Moment {
                    index,
                    revision: revision.max(end.revision),
                    unix_ms: unix_ms.max(end.unix_ms),
                };
                chain.push(*segment);
            }
        }
        (chain, end)
    }

    /// The objects that a restore of the latest moment reads.
    pub fn latest_chain(&self) -> Vec<String> {
        let Some(full) = self.fulls.last() else { return Vec::new() };
        let segments = self.chain(*full).0.into_iter().map(|segment| segment.to_string());
        [full.to_string()].into_iter().chain(segments).collect()
    }

    /// From when to when any moment can be restored, oldest first.
    pub fn spans(&self) -> Vec<(Moment, Moment)> {
        let mut spans: Vec<(Moment, Moment)> = Vec::new();
        for full in &self.fulls {
            match spans.last_mut() {
                Some((_, end)) if full.0.index < end.index => {}
                Some((_, end)) if full.0.index == end.index => *end = full.0.max(*end),
                _ => spans.push((full.0, self.chain(*full).1)),
            }
        }
        spans
    }

    /// The end of the last segment, or of the newest full backup if there is no segment.
    pub fn last_saved(&self) -> Option<Moment> {
        let newest_full = self.fulls.last().map(|full| full.0);
        self.segments.iter().map(|segment| segment.end).max().or(newest_full)
    }

    /// The entries that are missing between the newest full backup and the last segment.
    pub fn gap(&self) -> Option<(LogIndex, LogIndex)> {
        let first = self.chain(*self.fulls.last()?).1.index.next();
        let next = self.segments.iter().find(|segment| segment.first > first)?;
        Some((first, LogIndex(next.first.0 - 1)))
    }

    /// Each way to the goal, the shortest first. A later one serves if a full backup is damaged.
    pub fn plans(&self, goal: Goal) -> Vec<RestorePlan> {
        let latest =
            self.fulls.last().map(|full| full.0).max(self.last_saved()).unwrap_or_default();
        let mut fulls = Vec::from_iter(self.fulls.iter().rev().copied());
        // A full backup at the very revision may have a compaction that came after that revision did.
        fulls.sort_by_key(|full| goal == Goal::Revision(full.0.revision));
        let plan = |full: FullObject| {
            let (segments, end) = self.chain(full);
            let is_covered = match goal {
                Goal::Latest => end.index >= latest.index,
                Goal::Revision(revision) => (full.0.revision..=end.revision).contains(&revision),
                Goal::Time(unix_ms) => (full.0.unix_ms..=end.unix_ms).contains(&unix_ms),
            };
            is_covered.then_some(RestorePlan { full, segments })
        };
        fulls.into_iter().filter_map(plan).collect()
    }

    /// Takes out what no moment from `oldest_ms` on needs, and returns the names. Full backups come first,
    /// so that an interrupted deletion leaves none that seems to have lost its segments.
    pub fn expire(&mut self, oldest_ms: u64) -> Vec<String> {
        let base = self.fulls.iter().rfind(|full| full.0.unix_ms <= oldest_ms).copied();
        let Some(base) = base else { return Vec::new() };
        let fulls = self.fulls.extract_if(..base, |_| true).map(|full| full.to_string());
        let segments = self.segments.extract_if(.., |segment| segment.end.index <= base.0.index);
        let stored_names = |object: String| {
            let copies = self.copies.remove(&object).into_iter().flatten();
            copies.map(move |copy| copy.stored_name(&object))
        };
        fulls.chain(segments.map(|segment| segment.to_string())).flat_map(stored_names).collect()
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Each entry makes one revision, and takes a second.
    pub fn at(index: u64) -> Moment {
        Moment { index: LogIndex(index), revision: Revision(index as i64), unix_ms: 1000 * index }
    }

    pub fn catalog(fulls: &[u64], segments: &[(u64, u64)]) -> Catalog {
        let mut catalog = Catalog::default();
        fulls.iter().for_each(|full| catalog.add(&FullObject(at(*full)).to_string()));
        for &(first, last) in segments {
            catalog.add(&SegmentObject { first: LogIndex(first), end: at(last) }.to_string());
        }
        catalog
    }

    fn bases(catalog: &Catalog, goal: Goal) -> Vec<u64> {
        catalog.plans(goal).iter().map(|plan| plan.full.0.index.0).collect()
    }

    #[test]
    fn segments_may_overlap_and_a_gap_ends_a_span() {
        let catalog = catalog(&[10, 25, 60], &[(11, 20), (11, 15), (16, 30), (41, 50), (51, 70)]);
        assert_eq!(catalog.spans(), [(at(10), at(30)), (at(60), at(70))]);
        assert_eq!(catalog.gap(), None);
        assert_eq!(bases(&catalog, Goal::Latest), [60]);
        assert_eq!(bases(&catalog, Goal::Revision(Revision(30))), [25, 10]);
        assert_eq!(bases(&catalog, Goal::Revision(Revision(25))), [10, 25]);
        assert_eq!(bases(&catalog, Goal::Time(24_999)), [10]);
        for lost in [Goal::Revision(Revision(9)), Goal::Revision(Revision(45)), Goal::Time(70_001)]
        {
            assert_eq!(bases(&catalog, lost), [0; 0]);
        }
    }

    #[test]
    fn the_latest_moment_is_not_restored_across_a_missing_segment() {
        let catalog = catalog(&[10], &[(11, 20), (31, 40)]);
        assert_eq!(catalog.gap(), Some((LogIndex(21), LogIndex(30))));
        assert_eq!(bases(&catalog, Goal::Latest), [0; 0]);
    }

    #[test]
    fn expiry_keeps_all_that_any_moment_of_the_retention_needs() {
        let whole = catalog(&[10, 25, 42], &[(11, 20), (21, 30), (31, 40), (41, 50)]);
        for oldest in 0..60 {
            let mut kept = whole.clone();
            kept.expire(1000 * oldest);
            for moment in oldest.max(10)..=50 {
                assert!(!kept.plans(Goal::Time(1000 * moment)).is_empty(), "{oldest}, {moment}");
            }
            assert!(!kept.plans(Goal::Latest).is_empty());
        }
        assert_eq!(whole.clone().expire(41_999).len(), 2);
    }

    #[test]
    fn a_name_of_another_form_is_passed_over() {
        let mut catalog = Catalog::default();
        for name in
            ["full/1-2-3.db.zst", "full/x.db.zst", "log/00000000000000000001-2-3.log.zst", "notes"]
        {
            catalog.add(name);
        }
        assert_eq!(catalog.last_saved(), None);
    }
}
