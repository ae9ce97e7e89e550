use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;

use quorate_runtime::encryption::{EncryptionKey, Keyring, Plaintext};
use rand::prelude::*;

use super::lmdb::{FileUse, LmdbFile};
use super::*;

type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

fn create(path: &Path) -> BlockDatabase {
    BlockDatabase::empty(LmdbFile::create(path, &Default::default()).unwrap()).unwrap()
}

fn reopen(database: BlockDatabase, path: &Path) -> BlockDatabase {
    drop(database);
    BlockDatabase::open(
        LmdbFile::open(path, FileUse::Member, &Default::default()).unwrap().unwrap(),
    )
    .unwrap()
}

fn mutations(table: Table, changes: &Changes) -> impl Iterator<Item = Mutation<'_>> {
    changes.iter().map(move |(key, value)| Mutation { table, key, value: value.as_deref() })
}

fn rows_from(rows: &dyn ReadTxn, table: Table, from: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut layers = Vec::new();
    rows.scan(table, from, &mut layers).unwrap();
    let mut scan = Scan::new(layers);
    std::iter::from_fn(|| scan.next_row().unwrap().map(|(k, v)| (k.to_vec(), v.to_vec()))).collect()
}

/// Some are empty, some share long prefixes, and some are larger than a block.
fn any_key(rng: &mut StdRng) -> Vec<u8> {
    let n: u32 = rng.random_range(0..6000);
    match n {
        0 => Vec::new(),
        1..20 => [vec![b'5'; 20_000], vec![n as u8]].concat(),
        20..300 => format!("3{}{n}", "p".repeat(1500)).into(),
        _ => n.to_string().into(),
    }
}

#[test]
fn a_table_behaves_as_a_sorted_map_across_commits_and_restarts_and_leaves_no_block_behind() {
    for table in [Table::History, Table::Index] {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
        let path = dir.path().join("db");
        let (mut database, mut model) = (create(&path), BTreeMap::new());
        let empty_bytes = database.size().used_bytes;
        for round in 0..250u8 {
            let count = if round % 90 == 0 { 4000 } else { rng.random_range(0..60) };
            let mut changes = Changes::from_iter((0..count).map(|_| {
                let bytes = if rng.random_ratio(1, 150) { rng.random_range(0..30_000) } else { 20 };
                (any_key(&mut rng), rng.random_bool(0.7).then(|| vec![round; bytes]))
            }));
            if round % 25 == 24 {
                let run = model.range(any_key(&mut rng)..).take(rng.random_range(0..1500));
                changes.extend(run.map(|(key, _): (&Vec<u8>, _)| (key.clone(), None)));
            }
            let before = (round % 20 == 0).then(|| (database.read().unwrap(), model.clone()));
            database.commit(&mut mutations(table, &changes)).unwrap();
            if let Some((rows, then)) = before {
                assert!(rows_from(&*rows, table, &[]) == Vec::from_iter(then), "round {round}");
            }
            for (key, value) in changes {
                match value {
                    Some(value) => model.insert(key, value),
                    None => model.remove(&key),
                };
            }
            if rng.random_ratio(1, 30) {
                database = reopen(database, &path);
            }

            let (rows, from) = (database.read().unwrap(), any_key(&mut rng));
            let expected = model.range(from.clone()..).map(|(k, v)| (k.clone(), v.clone()));
            assert!(rows_from(&*rows, table, &from) == Vec::from_iter(expected), "round {round}");
            let end = rng.random_bool(0.8).then(|| any_key(&mut rng));
            let is_before = |row: &(&Vec<u8>, _)| end.as_ref().is_none_or(|end| row.0 < end);
            let (mut expected, mut layers) =
                (model.range(from.clone()..).take_while(is_before), vec![]);
            rows.scan(table, &from, &mut layers).unwrap();
            let mut compare = |key: &[u8], value: &[u8]| {
                assert!(
                    expected.next().is_some_and(|(k, v)| k == key && v == value),
                    "round {round}"
                );
                Ok(ControlFlow::Continue(()))
            };
            Scan::new(layers).visit_before(end.as_deref(), &mut compare).unwrap();
            assert!(expected.next().is_none(), "round {round}");
            for key in (0..20).map(|_| any_key(&mut rng)) {
                assert_eq!(
                    rows.get(table, &key).unwrap().as_deref(),
                    model.get(&key).map(Vec::as_slice)
                );
            }
        }
        // With a key so large that the commit does not wait in the journal.
        let all = model.into_keys().chain([vec![0xff; 2 << 20]]);
        let all = Changes::from_iter(all.map(|key| (key, None)));
        database.commit(&mut mutations(table, &all)).unwrap();
        assert!(database.size().used_bytes <= empty_bytes + 4096, "{:?}", database.size());
        drop(database);
        let file = LmdbFile::open(&path, FileUse::Member, &Default::default()).unwrap().unwrap();
        assert_eq!(file.blocks.len(&file.env.read_txn().unwrap()).unwrap(), 1, "only the manifest");
    }
}

#[test]
fn the_journal_stays_bounded_and_spares_most_of_the_writing() {
    let blocks_written = |table| {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(2));
        let path = dir.path().join("db");
        let (database, row) =
            (create(&path), |n: u32| (n.to_be_bytes().to_vec(), Some(vec![0; 30])));
        database.commit(&mut mutations(table, &(0..20_000).map(row).collect())).unwrap();
        let loaded_bytes = database.size().used_bytes;
        for _ in 0..200 {
            let changes = (0..40).map(|_| row(rng.random_range(0..20_000))).collect();
            database.commit(&mut mutations(table, &changes)).unwrap();
        }
        assert!(database.size().used_bytes < loaded_bytes * 3 / 2, "{:?}", database.size());
        drop(database);
        let file = LmdbFile::open(&path, FileUse::Member, &Default::default()).unwrap().unwrap();
        let txn = file.env.read_txn().unwrap();
        u64::from_be_bytes(file.blocks.last(&txn).unwrap().unwrap().0.try_into().unwrap())
    };
    let [direct, journaled] = [Table::History, Table::Index].map(blocks_written);
    assert!(journaled < direct / 4, "{journaled} of {direct}");
}

#[test]
fn a_commit_that_fails_after_some_of_its_transactions_leaves_no_trace() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    let mut database = create(&path);
    let large = Changes::from_iter((0..20).map(|n| (vec![n], Some(vec![n; 1 << 20]))));
    let small = Changes::from([(vec![1], Some(vec![2]))]);
    for restarts in [false, true] {
        let mut out_of_order =
            mutations(Table::History, &large).chain(mutations(Table::History, &small));
        assert_eq!(
            database.commit(&mut out_of_order).unwrap_err().to_string(),
            "rows for the database are out of order"
        );
        if restarts {
            database = reopen(database, &path);
        }
        database.commit(&mut mutations(Table::History, &small)).unwrap();
        assert_eq!(
            rows_from(&*database.read().unwrap(), Table::History, &[]),
            [(vec![1], vec![2])]
        );
    }
}

#[test]
fn opening_a_file_that_is_not_in_memory_reads_little_of_it() {
    let read_bytes = || -> u64 {
        let counts = std::fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("read_bytes: ")?.parse().ok()).unwrap()
    };
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    let rows = (0..20_000u32).map(|n| (n.to_be_bytes().to_vec(), Some(vec![1; 1000])));
    create(&path).commit(&mut mutations(Table::History, &rows.collect())).unwrap();
    let open = || {
        LmdbFile::check_key(&path, &Default::default()).unwrap();
        let file = LmdbFile::open(&path, FileUse::Member, &Default::default()).unwrap();
        BlockDatabase::open(file.unwrap()).unwrap();
    };
    // The first time may also read this program's own pages.
    open();
    let file = std::fs::File::open(&path).unwrap();
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap();

    let before = read_bytes();
    open();
    let read = read_bytes() - before;
    assert!(read < 1 << 20, "{read} bytes");
}

#[test]
fn verifying_finds_damage_to_any_block_even_if_it_is_in_memory() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("db");
    let database = create(&path);
    let rows = (0..3000u32).map(|n| (n.to_be_bytes().to_vec(), Some(format!("<{n:0400}>").into())));
    database.commit(&mut mutations(Table::History, &rows.collect())).unwrap();
    let rows = database.read().unwrap();
    let verify = || {
        let (mut from, mut steps) = (Some(Vec::new()), 0);
        while let Some(key) = from {
            (from, steps) = (rows.verify(Table::History, &key, &mut 100_000)?, steps + 1);
        }
        Ok::<_, Fault>(steps)
    };
    assert!(verify().unwrap() > 10 && rows_from(&*rows, Table::History, &[]).len() == 3000);

    let file = std::fs::OpenOptions::new().write(true).open(&path).unwrap();
    let sound = std::fs::read(&path).unwrap();
    for at in (0..sound.len() - 1).filter(|at| sound[*at..].starts_with(b"<0")).step_by(61) {
        std::os::unix::fs::FileExt::write_all_at(&file, b">", at as u64).unwrap();
        assert!(verify().unwrap_err().is_damage());
        std::os::unix::fs::FileExt::write_all_at(&file, b"<", at as u64).unwrap();
    }
}

#[test]
fn an_encrypted_file_hides_its_rows_fills_its_pages_and_refuses_a_block_that_keeps_its_checksum() {
    let dir = tempfile::tempdir().unwrap();
    let keys = Keyring::new(vec![EncryptionKey::random()], Plaintext::Read);
    let rows = (0..5000).map(|n| (format!("secret {n:05}").into(), Some(b"secret".repeat(20))));
    let rows: Changes = rows.collect();
    let [plain_bytes, encrypted_bytes] =
        [("plain", &Keyring::default()), ("db", &keys)].map(|(name, keys)| {
            let database =
                BlockDatabase::empty(LmdbFile::create(&dir.path().join(name), keys).unwrap())
                    .unwrap();
            database.commit(&mut mutations(Table::History, &rows)).unwrap();
            assert_eq!(
                rows_from(&*database.read().unwrap(), Table::History, &[]).len(),
                rows.len()
            );
            database.size().file_bytes
        });
    assert!(encrypted_bytes < plain_bytes * 21 / 20, "{encrypted_bytes} against {plain_bytes}");
    let path = dir.path().join("db");
    assert!(!std::fs::read(&path).unwrap().windows(6).any(|found| found == b"secret"));
    let refusal = LmdbFile::open(&path, FileUse::Member, &Keyring::default()).err().unwrap();
    assert!(!refusal.is_damage() && refusal.to_string().contains("give --encryption-key-file"));

    // Adding CRC-32C's polynomial changes no checksum.
    let file = LmdbFile::open(&path, FileUse::Member, &keys).unwrap().unwrap();
    let (mut txn, number) = (file.env.write_txn().unwrap(), 1u64.to_be_bytes());
    let mut block = file.blocks.get(&txn, &number).unwrap().unwrap().to_vec();
    block[100..].iter_mut().zip(0x1_05ec_76f1_u64.to_le_bytes()).for_each(|(byte, by)| *byte ^= by);
    file.blocks.put(&mut txn, &number, &block).unwrap();
    txn.commit().unwrap();
    let read = BlockDatabase::open(file).unwrap().read().unwrap();
    let fault = read.get(Table::History, b"secret 00000").err().unwrap();
    assert!(fault.is_damage() && fault.to_string().contains("has been altered"), "{fault}");
}
