use quorate_model::KeyRange;
use quorate_proto::quoratepb::history_record::Kind;
use quorate_proto::quoratepb::{HistoryRecord, UsageRequest, UsageResponse};

use super::*;

fn history(store: &ReadView, prefix: &'static str) -> Vec<HistoryRecord> {
    let (mut walk, mut records) = (VersionWalk::new(KeyRange::prefix(prefix.into())), Vec::new());
    while !walk.is_done() {
        records.extend(walk.next_records(store).unwrap());
    }
    records
}

fn usage(store: &ReadView, prefix: &'static str, depth: u32, limit: u32) -> UsageResponse {
    let mut count = UsageCount::new(UsageRequest { prefix: prefix.into(), depth, limit }).unwrap();
    let steps = std::iter::from_fn(|| (!count.is_done()).then(|| count.step(store).unwrap()));
    steps.last().unwrap()
}

#[test]
fn each_version_keeps_its_author_through_a_compaction_and_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    // The fixture's time is the entry's index, and its user follows from that.
    fixture.apply(grant(1)).unwrap();
    for (key, lease) in [("a", 0), ("a", 0), ("b", 0), ("c", 1), ("d", 1), ("kept", 0)] {
        fixture.put(key, "", lease);
    }
    fixture.apply(Action::DeleteRange(delete("a", "c"))).unwrap();
    fixture.apply(Action::LeaseExpire(LeaseGrantId { id: 1, granted_at: 2 })).unwrap();
    fixture.apply(Action::Compact(Revision(8))).unwrap();
    let before_the_sweep = history(&fixture.store(), "");
    while fixture.sweep() {}
    fixture.flush_all();
    drop(fixture);

    let records = history(&StoreFixture::open_when_released(dir.path()).store(), "");
    assert_eq!(records, before_the_sweep);
    let seen = records.iter().map(|r| (&r.key[..], r.revision, r.kind(), r.unix_ms, &*r.user));
    let expected: [(&[u8], _, _, _, _); 7] = [
        (b"a", 8, Kind::Delete, 9, "u0"),
        (b"b", 8, Kind::Delete, 9, "u0"),
        (b"c", 9, Kind::Expire, 10, "u1"),
        (b"c", 5, Kind::Put, 6, "u0"),
        (b"d", 9, Kind::Expire, 10, "u1"),
        (b"d", 6, Kind::Put, 7, "u1"),
        (b"kept", 7, Kind::Put, 8, "u2"),
    ];
    assert_eq!(Vec::from_iter(seen), expected);
}

#[test]
fn a_walk_finds_what_a_backup_holds_and_goes_on_past_a_compaction() {
    let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(4));
    let mut fixture = StoreFixture::open(dir.path());
    fixture.apply(grant(1)).unwrap();
    (0..40).for_each(|_| fixture.put("0", vec![0; 100_000], 0));
    let mut walk = VersionWalk::new(KeyRange::prefix(Bytes::new()));
    assert_eq!(walk.next_records(&fixture.store()).unwrap().len(), 11);

    fixture.churn(&mut rng, 1500, 1000);
    fixture.compact_now();
    fixture.churn(&mut rng, 1500, 1000);
    while fixture.sweep() {}
    let store = fixture.store();
    assert!(walk.next_records(&store).unwrap().iter().all(|record| record.key != "0"));
    assert_eq!(history(&store, "").len(), fixture.rows(Table::History));
}

#[test]
fn usage_adds_up_each_group_and_keeps_the_largest() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    for (key, bytes) in
        [("a/1", 7), ("a/b/1", 95), ("a/c", 7), ("a/c", 17), ("a/c", 27), ("a/gone", 4), ("top", 1)]
    {
        fixture.put(key, vec![0; bytes], 0);
    }
    fixture.apply(Action::DeleteRange(delete("a/gone", ""))).unwrap();
    (0..50).for_each(|n| fixture.put(format!("z{n:02}/k"), "", 0));
    let groups = |found: &UsageResponse| {
        let all = found.prefixes.iter().chain(&found.others);
        Vec::from_iter(
            all.map(|g| format!("{:?} {} {} {}", g.prefix, g.keys, g.bytes, g.history_bytes)),
        )
    };

    let found = usage(&fixture.store(), "", 2, 2);
    assert_eq!(groups(&found), [r#"b"a/b/" 1 100 0"#, r#"b"a/" 2 40 46"#, r#"b"" 51 254 0"#]);
    let (largest, rewritten) =
        (&found.prefixes[1].largest_keys, &found.prefixes[1].most_rewritten_keys);
    assert_eq!(Vec::from_iter(largest.iter().map(|key| key.bytes)), [30, 10]);
    assert_eq!(
        Vec::from_iter(rewritten.iter().map(|key| (&key.key[..], key.writes))),
        [(&b"a/c"[..], 3)]
    );
    assert_eq!(groups(&usage(&fixture.store(), "a/", 0, 10)), [r#"b"a/" 3 140 46"#]);
}

#[test]
fn a_time_has_the_last_revision_made_by_then_unless_that_is_compacted() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    // The fixture's time is the entry's index, so revisions 2 to 5 are made at 2, 4, 6 and 8.
    for lease in 1..=4 {
        fixture.put("a", "", 0);
        fixture.apply(grant(lease)).unwrap();
    }
    let at = |fixture: &StoreFixture, unix_ms| fixture.store().revision_at(unix_ms).map(|at| at.0);
    assert_eq!(
        [1, 2, 3, 4, 7, 8, 99].map(|time| at(&fixture, time).unwrap()),
        [1, 2, 2, 3, 4, 5, 5]
    );
    fixture.apply(Action::Compact(Revision(4))).unwrap();
    assert_eq!((at(&fixture, 5), at(&fixture, 6)), (Err(Error::Compacted.into()), Ok(4)));
}
