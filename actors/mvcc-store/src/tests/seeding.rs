//! One store as the source, and another as its standby.

use quorate_proto::quorate::source_change::Kind;
use quorate_proto::quorate::{CopiedLeases, CopiedVersion, CopiedVersions};
use quorate_runtime::Fault;

use super::*;

fn fixtures() -> (tempfile::TempDir, StoreFixture, StoreFixture) {
    let dir = tempfile::tempdir().unwrap();
    let [source, standby] = ["source", "standby"].map(|name| {
        std::fs::create_dir(dir.path().join(name)).unwrap();
        StoreFixture::open(&dir.path().join(name))
    });
    (dir, source, standby)
}

impl StoreFixture {
    fn copy(
        &mut self,
        versions: &[CopiedVersion],
        revision: i64,
        has_gaps: bool,
    ) -> Result<(), Error> {
        let (after_revision, versions) = (self.store().revision().0, versions.to_vec());
        let copied = CopiedVersions { after_revision, versions, has_gaps, revision };
        self.apply(Action::SourceChange(Kind::Versions(copied))).map(drop)
    }

    /// Stops after so many entries, as when a leader dies. Returns whether it has finished.
    fn seed_from(&mut self, source: &ReadView, entries_max: usize) -> Result<bool, Fault> {
        let rows = |visit: VisitRow<'_>| source.each_etcd_row(visit);
        let (own, point, mut versions) = (self.store(), source.compacted(), Vec::new());
        own.check_continued_by(&rows, point, true)?;
        let mut take = |version| {
            versions.push(version);
            Ok(())
        };
        if point > own.revision() {
            own.tombstones_for_lost(&rows, &mut take)?;
        }
        versions_after(own.revision(), &rows, &mut take)?;
        self.apply(Action::SourceChange(Kind::CompactAhead(point.0))).unwrap();
        let shared = own.revision().0;
        let entries = Vec::from_iter(
            versions.chunk_by(|a, b| a.revision == b.revision && a.revision != shared),
        );
        for entry in entries.iter().take(entries_max) {
            self.copy(entry, entry[0].revision, true).unwrap();
            self.sweep();
            // Every state that can be read is one that the source has had.
            let store = self.store();
            match store.readable(0) {
                Ok(at) => assert_eq!(everything(&store, 0), everything(source, at.0)),
                Err(error) => assert_eq!(error, Error::Seeding),
            }
        }
        let is_finished = entries.len() <= entries_max;
        if is_finished {
            self.copy(&[], source.revision().0, true).unwrap();
        }
        Ok(is_finished)
    }
}

#[test]
fn seeding_reaches_the_sources_state_from_wherever_an_earlier_one_stopped() {
    for seed in 0..8 {
        let ((_dir, mut source, mut standby), mut random) =
            (fixtures(), StdRng::seed_from_u64(seed));
        for round in 0..30 {
            for _ in 0..random.random_range(0..12) {
                match random.random_range(0..10) {
                    0 => drop(source.apply(Action::DeleteRange(delete("k2", "k6")))),
                    1 => drop(source.apply(Action::Compact(source.store().revision()))),
                    _ => source.put(
                        format!("k{}", random.random_range(0..10)),
                        format!("{round}"),
                        0,
                    ),
                }
            }
            let entries_max = if round % 3 == 2 { usize::MAX } else { random.random_range(0..6) };
            if standby.seed_from(&source.store(), entries_max).unwrap() {
                while standby.sweep() || source.sweep() {}
                let [own, theirs] = [&standby, &source].map(|side| {
                    let store = side.store();
                    let rows = [Table::History, Table::Index].map(|table| side.rows(table));
                    (store.hash_history(Revision(0)).unwrap(), store.digest().unwrap(), rows)
                });
                assert_eq!(own, theirs, "seed {seed}, round {round}");
            }
            standby.flush_all();
        }
    }
}

#[test]
fn a_snapshot_of_another_history_is_refused_before_anything_changes() {
    let (_dir, mut source, mut standby) = fixtures();
    source.put("a", "1", 0);
    source.put("a", "2", 0);
    standby.seed_from(&source.store(), usize::MAX).unwrap();
    let before = state(&standby.store());

    let (_dir, mut other, _) = fixtures();
    other.put("a", "1", 0);
    assert_eq!(standby.seed_from(&other.store(), 9), Err(Fault::new(Error::Diverged)));
    for _ in 0..5 {
        other.put("b", "1", 0);
    }
    assert_eq!(standby.seed_from(&other.store(), 9), Err(Fault::new(Error::Diverged)));
    other.apply(Action::Compact(other.store().revision())).unwrap();
    assert_eq!(standby.seed_from(&other.store(), 9), Err(Fault::new(Error::Diverged)));
    assert_eq!(state(&standby.store()), before);
}

#[test]
fn a_snapshot_from_the_middle_of_a_compaction_may_hold_replaced_versions() {
    let (_dir, mut source, mut standby) = fixtures();
    ["1", "2", "3"].into_iter().for_each(|value| source.put("a", value, 0));
    standby.seed_from(&source.store(), usize::MAX).unwrap();
    source.put("b", "1", 0);
    let (source, standby) = (source.store(), standby.store());
    let rows = |visit: VisitRow<'_>| source.each_etcd_row(visit);
    let check = |is_swept| standby.check_continued_by(&rows, source.revision(), is_swept);
    assert_eq!((check(false), check(true)), (Ok(()), Err(Fault::new(Error::Diverged))));
}

fn version(revision: i64, key: &str, version: i64, lease: i64) -> CopiedVersion {
    let (key, mod_revision) = (key.as_bytes(), revision);
    let fields =
        quorate_proto::KeyValueFields { key, mod_revision, version, lease, ..Default::default() };
    CopiedVersion {
        revision,
        sub: 0,
        tombstone: version == 0,
        key_value: fields.encode().encoded().clone(),
    }
}

#[test]
fn a_copied_change_that_cannot_follow_the_stores_state_leaves_no_trace() {
    let (_dir, _, mut standby) = fixtures();
    for impossible in [version(3, "a", 1, 0), version(3, "b", 2, 0), version(3, "b", 0, 0)] {
        assert_eq!(
            standby.copy(&[version(2, "a", 1, 7), impossible], 3, false),
            Err(Error::Diverged)
        );
        let store = standby.store();
        assert_eq!(
            (store.revision().0, everything(&store, 0), store.leases().unwrap()),
            (1, vec![], vec![])
        );
    }
}

#[test]
fn a_lease_that_a_copied_key_names_stays_until_the_key_is_deleted() {
    let (_dir, _, mut standby) = fixtures();
    let after_reconciling = |standby: &mut StoreFixture| {
        let gone = CopiedLeases { gone: vec![7], ..Default::default() };
        standby.apply(Action::SourceChange(Kind::Leases(gone))).unwrap();
        standby.store().lease(LeaseId(7)).unwrap()
    };
    standby.copy(&[version(2, "a", 1, 7)], 2, false).unwrap();
    assert!(after_reconciling(&mut standby).unwrap().is_provisional());
    standby.copy(&[version(3, "a", 0, 0)], 3, false).unwrap();
    assert_eq!(after_reconciling(&mut standby), None);
}
