use quorate_messages::Pending;
use quorate_messages::apply::Defragment;

use super::*;

impl StoreFixture {
    pub(super) fn churn(&mut self, rng: &mut StdRng, writes: usize, value_bytes: usize) {
        for _ in 0..writes {
            let key = Bytes::from(
                format!("{:03}", rng.random_range(0..300)).repeat(rng.random_range(1..3) * 100),
            );
            if rng.random_ratio(1, 5) {
                let delete = pb::DeleteRangeRequest { key, ..Default::default() };
                self.apply(Action::DeleteRange(delete)).unwrap();
            } else {
                self.put(key, vec![rng.random::<u8>(); value_bytes], rng.random_range(0..2));
            }
        }
    }

    pub(super) fn compact_now(&mut self) {
        self.apply(Action::Compact(self.store().revision())).unwrap();
    }

    fn sweep_step(&mut self, rows: usize) -> Option<usize> {
        self.core.sweep(rows);
        self.advance().swept.map(|(removed, _)| removed)
    }

    fn defragment(&mut self) -> Pending<()> {
        let (reply, done) = Reply::channel();
        self.core.defragment(Defragment { envelope: Envelope::internal(Time::default()), reply });
        done
    }
}

fn fragmented(dir: &Path, rng: &mut StdRng) -> StoreFixture {
    let mut fixture = StoreFixture::open(dir);
    fixture.apply(grant(1)).unwrap();
    for _ in 0..4 {
        fixture.churn(rng, 500, 30_000);
        fixture.flush_all();
    }
    fixture.compact_now();
    fixture
}

#[test]
fn defragmenting_amid_writes_and_sweeps_shrinks_the_file_and_changes_nothing() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(5));
    let mut fixture = fragmented(dir.path(), &mut rng);
    let (before, mut done, mut steps) = (fixture.core.reader().size(), fixture.defragment(), 0);
    while done.try_take().map(Result::unwrap).is_none() {
        fixture.churn(&mut rng, 20, 100);
        fixture.sweep();
        let expected = state(&fixture.store());
        fixture.finish_flush();
        assert_eq!(state(&fixture.store()), expected);
        steps += 1;
        if steps == 4 {
            fixture.compact_now();
        }
    }
    assert!(steps > 4 && fixture.core.reader().size().file_bytes < before.file_bytes / 2);

    fixture.flush_all();
    let expected = state(&fixture.store());
    drop(fixture);
    assert_eq!(state(&StoreFixture::open_when_released(dir.path()).store()), expected);
}

#[test]
fn a_crash_between_any_two_steps_of_defragmentation_loses_nothing() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(6));
    let mut fixture = fragmented(dir.path(), &mut rng);
    while fixture.sweep() {}
    fixture.flush_all();
    for steps in 1..6 {
        let (expected, _done) = (state(&fixture.store()), fixture.defragment());
        for _ in 0..steps {
            fixture.advance();
            fixture.finish_flush();
        }
        drop(fixture);
        fixture = StoreFixture::open_when_released(dir.path());
        assert_eq!(state(&fixture.store()), expected);
        assert_eq!(super::files_in(dir.path()), ["db", "db-lock"]);
    }
}

fn etcd_rows(store: &ReadView) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut rows = Vec::new();
    let keep = |key: &[u8], value: &[u8]| {
        rows.push((key.to_vec(), value.to_vec()));
        Ok::<_, Fault>(())
    };
    store.each_etcd_row(keep).unwrap();
    rows
}

#[test]
fn a_store_rebuilt_from_its_rows_is_the_same_at_every_revision() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(7));
    let mut fixture = StoreFixture::open(dir.path());
    fixture.apply(grant(1)).unwrap();
    fixture.churn(&mut rng, 1500, 10);
    fixture.compact_now();
    fixture.churn(&mut rng, 100, 10);
    let unswept = etcd_rows(&fixture.store());
    while fixture.sweep() {}
    let original = fixture.store();
    assert!(etcd_rows(&original) == unswept);

    let other = tempfile::tempdir().unwrap();
    let files = LmdbFiles::open(other.path(), &Default::default()).unwrap();
    let mut rebuild = Rebuild::begin(&files, Some(original.compacted())).unwrap();
    unswept.iter().for_each(|(key, value)| rebuild.add_etcd_row(key, value).unwrap());
    rebuild.finish(&Cluster::default(), Vec::new()).unwrap();
    let rebuilt = ReadView::load(files.current().unwrap()).unwrap();
    assert_eq!(rebuilt.lease_keys(LeaseId(1)), original.lease_keys(LeaseId(1)));
    for revision in original.compacted().0..=original.revision().0 {
        assert_eq!(everything(&rebuilt, revision), everything(&original, revision));
        assert_eq!(
            rebuilt.hash_history(Revision(revision)),
            original.hash_history(Revision(revision))
        );
    }
}

#[test]
fn a_damaged_copy_of_the_file_is_refused_or_read_correctly() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(8));
    let mut fixture = StoreFixture::open(dir.path());
    fixture.apply(grant(1)).unwrap();
    fixture.churn(&mut rng, 60, 10);
    fixture.churn(&mut rng, 3, 9000);
    fixture.flush_all();
    let (whole, expected) =
        (std::fs::read(dir.path().join("db")).unwrap(), etcd_rows(&fixture.store()));
    let (path, mut refusals) = (dir.path().join("copy"), 0);
    for round in 0..1000 {
        let mut bytes = whole.clone();
        // Past the two pages that say which commit is the latest.
        let page = rng.random_range(2..bytes.len() / 4096) * 4096;
        match round % 4 {
            0 => bytes.truncate(page),
            1 => bytes[page + rng.random_range(0..40)] = rng.random(),
            _ => bytes[page + rng.random_range(0..4096)] ^= 1 << rng.random_range(0..8),
        }
        std::fs::write(&path, bytes).unwrap();
        match ReadView::of_copy(&path, &Default::default()) {
            Ok(copy) if copy.each_etcd_row(|_, _| Ok::<_, Fault>(())).is_ok() => {
                assert!(etcd_rows(&copy) == expected, "round {round}");
            }
            _ => refusals += 1,
        }
    }
    assert!((300..1000).contains(&refusals), "{refusals}");
}

#[test]
fn a_snapshot_that_a_peer_is_slow_to_take_stops_growing_the_file_and_arrives_whole() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (mut fixture, other) =
        (StoreFixture::open(dirs[0].path()), StoreFixture::open(dirs[1].path()));
    let replace_all = |fixture: &mut StoreFixture, round: u8| {
        (0..8).for_each(|n| fixture.put(n.to_string(), vec![round; 1 << 20], 0));
        fixture.compact_now();
        while fixture.sweep() {}
        fixture.flush_all();
        fixture.core.reader().size().file_bytes
    };
    let (mut file_bytes, taken) = (replace_all(&mut fixture, 0), state(&fixture.store()));
    let snapshots =
        StoreSnapshots { reader: fixture.core.reader().clone(), files: fixture.files.clone() };
    let (dir, halt) = (dirs[0].path().to_owned(), Default::default());
    let mut export =
        SpooledSnapshots { snapshots, dir, halt, is_known_damaged: false }.export().unwrap();
    let mut parts = vec![export.next_part().unwrap()];

    let stops_growing = (1..100).any(|round| {
        let after = replace_all(&mut fixture, round);
        std::mem::replace(&mut file_bytes, after) == after
    });
    assert!(stops_growing && file_bytes > 32 << 20, "{file_bytes}");
    while !parts.last().unwrap().last {
        parts.push(export.next_part().unwrap());
    }
    let cut_short = import(&*other.files, &mut parts[..1].iter().cloned()).err().unwrap();
    assert_eq!(cut_short.to_string(), "the snapshot ends before its last part");
    import(&*other.files, &mut parts.into_iter()).unwrap().database.install().unwrap();
    assert!(state(&ReadView::load(other.files.current().unwrap()).unwrap()) == taken);
}

#[test]
fn a_flush_carries_one_step_of_the_sweep_and_more_only_to_stay_ahead_of_its_writes() {
    for (writes, expected) in [(0, 1), (4, 1), (5, 2), (50, 11)] {
        let dir = tempfile::tempdir().unwrap();
        let mut fixture = StoreFixture::open(dir.path());
        (0..500).for_each(|_| fixture.put("old", "", 0));
        fixture.compact_now();
        fixture.start_flush();
        (0..writes).for_each(|_| fixture.put("new", "", 0));
        let steps = std::iter::from_fn(|| fixture.sweep_step(10));
        assert_eq!(steps.filter(|removed| *removed > 0).count(), expected);
        while fixture.sweep() {}
        assert_eq!(fixture.rows(Table::History), 1 + writes);
    }
}

#[test]
fn a_sweep_waits_for_its_compactions_hash_unless_it_is_behind_already() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    (0..100).for_each(|_| fixture.put("key", "", 0));
    for (revision, waits) in [(50, true), (90, false)] {
        let entry = step(fixture.store().applied().next(), Action::Compact(Revision(revision)));
        fixture.core.enqueue(ApplyBatch::Entries(vec![entry]));
        let job = fixture.core.advance().unwrap().reads.pop().unwrap();
        assert_eq!(fixture.sweep_step(1).is_none(), waits);
        let ReadOutcome::Hash(hash) = job.run().unwrap() else { panic!("it is no hash") };
        fixture.core.hashed(hash).unwrap();
        assert!(fixture.sweep_step(1).is_some());
    }
}

#[test]
fn a_sweep_that_a_stop_interrupts_is_not_reported_as_finished() {
    let dir = tempfile::tempdir().unwrap();
    let (mut fixture, (reply, _closed)) = (StoreFixture::open(dir.path()), Reply::channel());
    (0..100).for_each(|_| fixture.put("key", "", 0));
    fixture.compact_now();
    let effects = fixture.core.handle(crate::core::Input::Close(reply)).unwrap();
    assert!(effects.sweep && effects.timers.is_empty());
}

#[test]
fn sweeping_scattered_versions_writes_each_block_once_and_hardly_grows_the_file() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(8));
    let mut fixture = StoreFixture::open(dir.path());
    for _ in 0..20 {
        (0..1000)
            .for_each(|_| fixture.put(rng.random_range(0..8000).to_string(), [7; 100].to_vec(), 0));
        fixture.flush_all();
    }
    let written_bytes = || {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts
            .split_whitespace()
            .skip_while(|word| *word != "wchar:")
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let (before, written_before) = (fixture.core.reader().size(), written_bytes());
    fixture.compact_now();
    while fixture.sweep() {}
    fixture.flush_all();
    let (after, written) = (fixture.core.reader().size(), written_bytes() - written_before);
    assert!(after.used_bytes < before.used_bytes / 2, "{after:?}");
    assert!(after.file_bytes < before.file_bytes * 11 / 10, "{before:?} {after:?}");
    assert!(written < before.used_bytes, "{written} {before:?}");
}

#[test]
fn no_crash_or_further_compaction_in_a_sweep_leaves_a_row_behind() {
    for seed in 0..20 {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(seed));
        let mut fixture = StoreFixture::open(dir.path());
        fixture.apply(grant(1)).unwrap();
        for _ in 0..6 {
            fixture.churn(&mut rng, 150, 10);
            fixture.put("last", "", 0);
            fixture.compact_now();
            fixture.flush_all();
            for _ in 0..rng.random_range(0..100) {
                fixture.sweep_step(4);
                fixture.finish_flush();
            }
            if rng.random() {
                drop(fixture);
                fixture = StoreFixture::open(dir.path());
            }
        }
        while fixture.sweep() {}
        let keys = everything(&fixture.store(), 0).len();
        assert_eq!([Table::History, Table::Index].map(|table| fixture.rows(table)), [keys; 2]);
    }
}
