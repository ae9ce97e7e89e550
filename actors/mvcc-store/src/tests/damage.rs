//! Damages a real file in many ways, at rest and while it is open. Each time a process of its own reads
//! all of it, writes, and reads again. It must give the right answers or report damage.

use quorate_runtime::checksum::crc32c_append;
use std::os::unix::fs::FileExt;
use std::process::Command;

use super::*;

const PAGE_BYTES: u64 = 4096;
const ROUNDS_IN_CI: u64 = 120;
/// A wild page number in LMDB's list of free pages.
const RARE_SEEDS: [u64; 1] = [132];

/// Every answer that the store has, by applied index and checksum.
fn answers(store: &ReadView) -> Result<String, StoreError> {
    let mut sum = store.digest()? ^ store.hash_kv(Revision(0))?.hash;
    for revision in [0, store.compacted().0, store.compacted().0 + 200] {
        let (key, range_end) = ("\0".into(), "\0".into());
        let all =
            store.range(&pb::RangeRequest { key, range_end, revision, ..Default::default() })?;
        sum = all.kvs.iter().fold(sum, |sum, kv| crc32c_append(sum, kv.encoded()));
    }
    for n in (0..4000).step_by(40) {
        let found = store.range(&pb::RangeRequest { key: key_of(n), ..Default::default() })?;
        sum = crc32c_append(sum, &[found.count as u8]);
    }
    store.cluster()?;
    Ok(format!("answers {} {sum}", store.applied()))
}

fn key_of(n: u32) -> Bytes {
    format!("{:08x}/key", n.wrapping_mul(2_654_435_761)).into()
}

/// The entry with each index is always the same one, as it is in a log.
fn entry(index: u64) -> Action {
    let mut rng = StdRng::seed_from_u64(index);
    let key = key_of(rng.random_range(0..3000));
    match index {
        2 => grant(1),
        3000 => Action::Compact(Revision(1500)),
        _ if index.is_multiple_of(9) => {
            Action::DeleteRange(pb::DeleteRangeRequest { key, ..Default::default() })
        }
        _ => {
            let bytes = if index.is_multiple_of(200) { 20_000 } else { rng.random_range(0..100) };
            let (value, lease) = (vec![rng.random::<u8>(); bytes].into(), rng.random_range(0..2));
            Action::Put(pb::PutRequest { key, value, lease, ..Default::default() })
        }
    }
}

fn apply_through(core: &mut Core, last: u64) -> Result<String, StoreError> {
    let indices = core.reader().read_view()?.applied().0 + 1..=last;
    core.enqueue(ApplyBatch::Entries(indices.map(|n| step(LogIndex(n), entry(n))).collect()));
    core.sweep(50);
    core.flush_soon();
    if let Some(job) = core.advance()?.flush {
        job.run()?;
        core.flushed(None)?;
    }
    let store = core.reader().read_view()?;
    if last < 4000 { Ok(String::new()) } else { answers(&store) }
}

fn damage(path: &Path, seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    let file = std::fs::OpenOptions::new().read(true).write(true).open(path).unwrap();
    let pages = file.metadata().unwrap().len() / PAGE_BYTES;
    let read = |page: u64| {
        let mut bytes = vec![0; PAGE_BYTES as usize];
        file.read_exact_at(&mut bytes, page * PAGE_BYTES).map(|()| bytes).unwrap()
    };
    // LMDB's own pages are few, so they are picked by their kind: branch, leaf, overflow, meta, or any.
    let kind = *[1, 2, 2, 4, 8, 0].choose(&mut rng).unwrap();
    let is_of_kind = |page: &u64| kind == 0 || read(*page)[10..12] == [kind, 0];
    let page = (0..pages).filter(is_of_kind).choose(&mut rng).unwrap();
    let mut bytes = read(page);
    match rng.random_range(0..8) {
        0 => return file.set_len(page * PAGE_BYTES + rng.random_range(0..2) * 1000).unwrap(),
        1 => bytes.fill(0),
        2 => {
            let sector = rng.random_range(0..8) * 512;
            rng.fill(&mut bytes[sector..][..512]);
        }
        // A write that went to the wrong place, or was lost.
        3 => bytes = read((0..pages).filter(is_of_kind).choose(&mut rng).unwrap()),
        4 | 5 => bytes[rng.random_range(0..152)] ^= 1 << rng.random_range(0..8),
        _ => bytes[rng.random_range(0..4096)] ^= 1 << rng.random_range(0..8),
    }
    file.write_all_at(&bytes, page * PAGE_BYTES).unwrap();
}

fn use_damaged(dir: &Path, seed: u64) -> Result<(), StoreError> {
    let damage_if = |moment| (seed % 3 == moment).then(|| damage(&dir.join("db"), seed));
    damage_if(0);
    let mut core = Core::open(Arc::new(LmdbFiles::open(dir, &Default::default())?))?.0;
    damage_if(1);
    println!("\n{}", apply_through(&mut core, 4100)?);
    damage_if(2);
    println!("{}", apply_through(&mut core, 4200)?);
    drop(core);
    println!(
        "{}",
        apply_through(
            &mut Core::open(Arc::new(LmdbFiles::open(dir, &Default::default())?))?.0,
            4300
        )?
    );
    Ok(())
}

/// `DAMAGE_ROUNDS` sets how many seeds are tried.
#[test]
fn no_damage_to_the_file_gives_a_wrong_answer_or_a_bare_signal() {
    if let (Ok(dir), Ok(seed)) = (std::env::var("DAMAGED_DIR"), std::env::var("DAMAGE_SEED")) {
        match use_damaged(dir.as_ref(), seed.parse().unwrap()) {
            Err(StoreError::Broken(fault)) if fault.is_damage() => eprintln!("{fault}"),
            other => other.unwrap(),
        }
        return;
    }
    let (dir, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut core = StoreFixture::open(dir.path()).core;
    (100..=4000).step_by(100).for_each(|last| drop(apply_through(&mut core, last).unwrap()));
    let sound = std::fs::read(dir.path().join("db")).unwrap();
    let right = [4100, 4200, 4300].map(|last| apply_through(&mut core, last).unwrap());

    let rounds = std::env::var("DAMAGE_ROUNDS").map_or(ROUNDS_IN_CI, |n| n.parse().unwrap());
    let (mut harmless, mut checked, mut faulted) = (0, 0, 0);
    for seed in (0..rounds).chain(RARE_SEEDS) {
        std::fs::write(scratch.path().join("db"), &sound).unwrap();
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--nocapture", "no_damage_to_the_file"]).env("DAMAGED_DIR", scratch.path());
        let output = child.env("DAMAGE_SEED", seed.to_string()).output().unwrap();
        let [said, complaint] =
            [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        let given = Vec::from_iter(said.lines().filter(|line| line.starts_with("answers")));
        assert_eq!(given, right[..given.len()], "seed {seed}");
        match (output.status.code(), complaint.contains("damaged")) {
            (Some(0), false) if given.len() == right.len() => harmless += 1,
            (Some(0), true) => checked += 1,
            (Some(1), true) => faulted += 1,
            _ => panic!("seed {seed}: {}: {complaint}", output.status),
        }
    }
    println!("{harmless} harmless, {checked} found by a check, {faulted} found by a fault");
    assert!(harmless > 0 && checked > 0 && faulted > 0);
}
