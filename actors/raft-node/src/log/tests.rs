use std::fs;
use std::path::{Path, PathBuf};

use quorate_proto::quorate::{LogEntry, LogPoint, LogRecord, VoteState};

use super::*;

const FOUNDED: LogPoint = LogPoint { index: 1, term: 1 };

fn open(dir: &Path, applied: LogPoint) -> Result<(Log, RecoveredLog), LogError> {
    Log::open(Box::new(DiskFiles::new(dir)), applied)
}

fn batch(term: u64, indexes: impl IntoIterator<Item = u64>, bytes: usize) -> LogBatch {
    let data = bytes::Bytes::from(vec![7; bytes]);
    let entry = |index| LogEntry { index, term, data: data.clone(), ..Default::default() };
    let state = Kind::State(VoteState { term, vote: 5, commit: 1 });
    let kinds = indexes.into_iter().map(|index| Kind::Entry(entry(index))).chain([state]);
    LogBatch { records: kinds.map(|kind| LogRecord { kind: Some(kind) }).collect() }
}

fn points(log: &RecoveredLog) -> Vec<(u64, u64)> {
    log.entries.iter().map(|entry| (entry.index, entry.term)).collect()
}

fn segment(dir: &Path, number: u64) -> PathBuf {
    DiskFiles::new(dir).name(number).into()
}

/// Entries 2, 3 and 4 in a frame each. Returns where each frame begins, and where the last ends.
fn three_frames(dir: &Path) -> Vec<usize> {
    let (mut log, _) = open(dir, FOUNDED).unwrap();
    let mut offsets = vec![log.offset as usize];
    for index in 2..=4 {
        log.append(&batch(2, [index], 600)).unwrap();
        offsets.push(log.offset as usize);
    }
    offsets
}

#[test]
fn a_later_entry_replaces_those_at_and_after_its_index() {
    let dir = tempfile::tempdir().unwrap();
    let (mut log, _) = open(dir.path(), FOUNDED).unwrap();
    log.append(&batch(2, 2..=5, 1)).unwrap();
    log.append(&batch(3, [4], 1)).unwrap();

    let (_, recovered) = open(dir.path(), FOUNDED).unwrap();
    assert_eq!(points(&recovered), [(2, 2), (3, 2), (4, 3)]);
    assert_eq!(recovered.state, VoteState { term: 3, vote: 5, commit: 1 });
}

#[test]
fn a_last_frame_that_a_crash_tore_is_dropped_and_the_log_goes_on() {
    let dir = tempfile::tempdir().unwrap();
    let offsets = three_frames(dir.path());
    let (start, end) = (offsets[2], offsets[3]);
    let whole = fs::read(segment(dir.path(), 0)).unwrap()[..end + 100].to_vec();
    let filled = |range: std::ops::Range<usize>, byte| {
        let mut file = whole.clone();
        file[range].fill(byte);
        file
    };
    let cuts = (start + 1..start + 20).chain(end - 20..end);
    let cut_short = cuts.flat_map(|cut| [whole[..cut].to_vec(), filled(cut..end, 0)]);
    let lost_first_sector = filled(start..start.next_multiple_of(512), 0);
    for torn in cut_short.chain([lost_first_sector, filled(start..end, 0xaa)]) {
        fs::write(segment(dir.path(), 0), torn).unwrap();
        let (mut log, recovered) = open(dir.path(), FOUNDED).unwrap();
        assert_eq!(points(&recovered), [(2, 2), (3, 2)]);

        log.append(&batch(3, [4], 1)).unwrap();
        assert_eq!(points(&open(dir.path(), FOUNDED).unwrap().1), [(2, 2), (3, 2), (4, 3)]);
    }
}

#[test]
fn a_flipped_bit_in_any_frame_even_the_last_is_refused_with_its_place() {
    let dir = tempfile::tempdir().unwrap();
    let (offsets, path) = (three_frames(dir.path()), segment(dir.path(), 0));
    let whole = fs::read(&path).unwrap()[..offsets[3] + 100].to_vec();
    for at in offsets[1]..offsets[3] {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x10;
        fs::write(&path, &damaged).unwrap();
        let error = open(dir.path(), FOUNDED).err().unwrap().to_string();
        let frame = offsets.iter().rfind(|start| **start <= at).unwrap();
        assert!(error.contains(&format!("{} at offset {frame}", path.display())), "{error}");
        assert!(fs::read(&path).unwrap() == damaged, "a refused log is left as it was");
    }
}

#[test]
fn trimming_removes_whole_segments_and_keeps_the_vote() {
    let dir = tempfile::tempdir().unwrap();
    let (mut log, _) = open(dir.path(), FOUNDED).unwrap();
    log.append(&batch(2, 2..=3, log.files.geometry().segment_bytes as usize / 2)).unwrap();
    log.append(&batch(2, 4..=5, 1)).unwrap();

    log.trim(LogIndex(2)).unwrap();
    assert_eq!(log.files.list().unwrap(), [0, 1]);
    log.trim(LogIndex(3)).unwrap();
    assert_eq!(log.files.list().unwrap(), [1]);

    let (_, recovered) = open(dir.path(), LogPoint { index: 3, term: 2 }).unwrap();
    assert_eq!((points(&recovered), recovered.state.vote), (vec![(4, 2), (5, 2)], 5));
    let error = open(dir.path(), LogPoint { index: 2, term: 2 }).err().unwrap().to_string();
    assert!(
        error.contains("the database ends at entry 2 and the log begins at entry 4"),
        "{error}"
    );
}

#[test]
fn the_commit_index_is_never_behind_the_database() {
    let dir = tempfile::tempdir().unwrap();
    three_frames(dir.path());
    let (_, recovered) = open(dir.path(), LogPoint { index: 3, term: 2 }).unwrap();
    assert_eq!(recovered.state.commit, 3);
}

#[test]
fn a_crash_between_installing_a_snapshot_and_logging_it_starts_the_log_afresh() {
    for snapshot in [LogPoint { index: 90, term: 7 }, LogPoint { index: 3, term: 7 }] {
        let dir = tempfile::tempdir().unwrap();
        three_frames(dir.path());
        let (mut log, recovered) = open(dir.path(), snapshot).unwrap();
        let state = VoteState { term: 7, vote: 0, commit: snapshot.index };
        assert_eq!(recovered, RecoveredLog { state, base: snapshot, entries: [].into() });

        log.append(&batch(7, [snapshot.index + 1], 1)).unwrap();
        assert_eq!(points(&open(dir.path(), snapshot).unwrap().1), [(snapshot.index + 1, 7)]);
    }
}

#[test]
fn a_database_without_its_log_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let error = open(dir.path(), LogPoint { index: 9, term: 2 }).err().unwrap().to_string();
    assert!(error.starts_with("the database has data, but the log is gone"), "{error}");
}
