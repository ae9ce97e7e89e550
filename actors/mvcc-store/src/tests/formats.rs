use quorate_proto::quorate::SnapshotPart;

use super::*;

fn churned(dir: &Path, feature_level: u32) -> StoreFixture {
    let (mut fixture, mut rng) = (StoreFixture::open(dir), StdRng::seed_from_u64(2));
    let cluster = Cluster { feature_level, ..Default::default() };
    fixture.apply(Action::SaveCluster(cluster, Outcome::Nothing)).unwrap();
    fixture.apply(grant(1)).unwrap();
    fixture.churn(&mut rng, 2000, 1000);
    fixture.compact_now();
    fixture.sweep();
    (0..100).for_each(|_| fixture.put("busy", "", 0));
    fixture
}

fn parts_of(fixture: &StoreFixture) -> Vec<SnapshotPart> {
    let snapshots =
        StoreSnapshots { reader: fixture.core.reader().clone(), files: fixture.files.clone() };
    let (mut export, mut parts) = (snapshots.export().unwrap(), Vec::<SnapshotPart>::new());
    while !parts.last().is_some_and(|part| part.last) {
        parts.push(export.next_part().unwrap());
    }
    parts
}

#[test]
fn a_snapshot_has_the_format_that_every_member_reads_and_gives_the_same_store() {
    for (feature_level, format) in [(0, 1), (2, 2)] {
        let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let mut fixture = churned(dirs[0].path(), feature_level);
        let parts = parts_of(&fixture);
        assert_eq!(parts[0].rows[1].value[..], [8, format]);

        let files = LmdbFiles::open(dirs[1].path(), &Default::default()).unwrap();
        import(&files, &mut parts.into_iter()).unwrap().database.install().unwrap();
        let files = Arc::new(files);
        let mut other =
            StoreFixture { core: Core::open(files.clone()).unwrap().0, files, flush: None };
        while fixture.sweep() | other.sweep() {}
        let (ours, theirs) = (fixture.store(), other.store());
        assert!(state(&ours) == state(&theirs));
        assert_eq!(fixture.rows(Table::History), other.rows(Table::History));
        for revision in (ours.compacted().0..ours.revision().0).step_by(9) {
            assert!(everything(&ours, revision) == everything(&theirs, revision));
        }
    }
}

#[test]
fn rows_of_format_1_that_lack_a_key_are_refused() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (parts, files) = (
        parts_of(&churned(dirs[0].path(), 0)),
        LmdbFiles::open(dirs[1].path(), &Default::default()).unwrap(),
    );
    for table in [Table::History, Table::Index] {
        let mut parts = parts.clone().into_iter().map(|mut part| {
            let is_busy = |bytes: &[u8]| bytes.windows(4).any(|word| word == b"busy");
            part.rows.retain(|row| {
                row.table != table as u32 || !(is_busy(&row.key) || is_busy(&row.value))
            });
            part
        });
        assert!(import(&files, &mut parts).err().unwrap().is_damage());
    }
}

#[test]
fn the_digest_covers_what_the_hash_of_the_history_does_not() {
    let dir = tempfile::tempdir().unwrap();
    let mut fixture = StoreFixture::open(dir.path());
    fixture.apply(grant(1)).unwrap();
    fixture.put("k", "", 1);
    let sound = fixture.store();
    let lease = 1i64.to_be_bytes();
    for (table, key, value) in [
        (Table::Index, b"k".to_vec(), None),
        (Table::Leases, lease.to_vec(), None),
        (Table::LeaseKeys, [&lease[..], b"k"].concat(), None),
        (Table::Auth, b"user".to_vec(), Some(Bytes::new())),
    ] {
        let mut store = fixture.store();
        store.set(table, key.into(), value);
        assert_ne!(store.digest(), sound.digest(), "{table:?}");
    }
}
