mod encryption;

use std::fs;
use std::path::{Path, PathBuf};

use quorate_proto::quorate::{LogEntry, LogPoint, LogRecord, VoteState};

use super::*;

const FOUNDED: LogPoint = LogPoint { index: 1, term: 1 };

fn open(dir: &Path, applied: LogPoint) -> Result<(Log, RecoveredLog), LogError> {
    Log::open(Box::new(DiskFiles::new(dir)), LogKeys::default(), applied)
}

fn refusal(dir: &Path) -> String {
    open(dir, FOUNDED).err().expect("the log was accepted").to_string()
}

/// Makes the first segment hold these bytes, and zeros up to the length that it has.
fn overwrite(dir: &Path, bytes: &[u8]) {
    let length = fs::metadata(segment(dir, 0)).unwrap().len();
    fs::write(segment(dir, 0), bytes).unwrap();
    set_length(dir, 0, length);
}

fn set_length(dir: &Path, number: u64, length: u64) {
    fs::File::options().write(true).open(segment(dir, number)).unwrap().set_len(length).unwrap();
}

/// Entries 2 and 3 fill the first segment, and 4 and 5 are in the second.
fn two_segments(dir: &Path) -> Log {
    let (mut log, _) = open(dir, FOUNDED).unwrap();
    let bytes = log.files.sizes().segment_bytes as usize / 2 - 1000;
    log.append(&batch(2, 2..=3, bytes)).unwrap();
    log.append(&batch(2, 4..=5, 2000)).unwrap();
    log
}

fn batch(term: u64, indexes: impl IntoIterator<Item = u64>, bytes: usize) -> LogBatch {
    let data = bytes::Bytes::from(vec![7; bytes]);
    let entry = |index| LogEntry { index, term, data: data.clone(), ..Default::default() };
    let state = Kind::State(VoteState { term, vote: 5, commit: 1 });
    let kinds = indexes.into_iter().map(|index| Kind::Entry(entry(index))).chain([state]);
    let records = kinds.map(|kind| LogRecord { kind: Some(kind) }).collect();
    LogBatch { records, ..LogBatch::default() }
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
    let cut_short = cuts.map(|cut| filled(cut..end, 0));
    let lost_first_sector = filled(start..start.next_multiple_of(512), 0);
    for torn in cut_short.chain([lost_first_sector, filled(start..end, 0xaa)]) {
        overwrite(dir.path(), &torn);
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
    let last_byte = (0..8).map(|bit| (offsets[3] - 1, bit));
    for (at, bit) in (offsets[1]..offsets[3]).map(|at| (at, at % 8)).chain(last_byte) {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << bit;
        overwrite(dir.path(), &damaged);
        let error = refusal(dir.path());
        let frame = offsets.iter().rfind(|start| **start <= at).unwrap();
        assert!(error.contains(&format!("{} at offset {frame}", path.display())), "{error}");
        let kept = DiskFiles::new(dir.path()).read(0, 0..damaged.len() as u64).unwrap();
        assert!(kept == damaged, "a refused log is left as it was");
    }
}

#[test]
fn trimming_removes_whole_segments_and_keeps_the_vote() {
    let dir = tempfile::tempdir().unwrap();
    let mut log = two_segments(dir.path());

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
fn entries_that_the_backup_lacks_outlast_trimming_and_a_restart_but_not_a_full_disk() {
    for is_full in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        drop(two_segments(dir.path()));
        let (mut log, _) = open(dir.path(), LogPoint { index: 5, term: 2 }).unwrap();
        log.retain_after(LogIndex(2)).unwrap();
        log.trim(LogIndex(5)).unwrap();
        assert_eq!(log.read_entries(LogIndex(3)).unwrap()[0].index, 3);

        if is_full { log.drop_retained() } else { log.retain_after(LogIndex(3)) }.unwrap();
        assert_eq!(log.files.list().unwrap(), [1]);
        assert_eq!(log.read_entries(LogIndex(3)).unwrap(), []);
    }
}

#[test]
fn the_commit_index_is_never_behind_the_database() {
    let dir = tempfile::tempdir().unwrap();
    three_frames(dir.path());
    let (_, recovered) = open(dir.path(), LogPoint { index: 3, term: 2 }).unwrap();
    assert_eq!(recovered.state.commit, 3);
}

#[test]
fn a_crash_between_installing_a_snapshot_and_logging_it_resets_the_log() {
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

#[test]
fn a_segment_that_was_cut_short_is_refused_wherever_the_cut_is() {
    let dir = tempfile::tempdir().unwrap();
    let offsets = three_frames(dir.path());
    let cuts = offsets.iter().rev().flat_map(|start| [start + 5, *start]);
    for cut in [16 << 20].into_iter().chain(cuts) {
        set_length(dir.path(), 0, cut as u64);
        let error = refusal(dir.path());
        assert!(error.contains(&format!("offset {cut}: the file has been cut short")), "{error}");
    }
}

#[test]
fn a_last_segment_that_was_emptied_or_removed_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    two_segments(dir.path());
    set_length(dir.path(), 1, 0);
    assert!(refusal(dir.path()).contains("1.log at offset 0: the file has been cut short"));
    fs::remove_file(segment(dir.path(), 1)).unwrap();
    assert!(refusal(dir.path()).contains("1.log is missing"));
}

#[test]
fn a_log_that_records_no_lengths_is_read_and_is_guarded_from_its_next_frame_on() {
    let dir = tempfile::tempdir().unwrap();
    for (number, indexes) in [(0, 2..=3), (1, 4..=5)] {
        let mut file = Vec::new();
        let place = FramePlace { segment: number, offset: 0 };
        frame::encode(place, &mut file, |out| frame::encode_batch(&batch(2, indexes, 600), 0, out));
        fs::write(segment(dir.path(), number), file).unwrap();
    }
    let (mut log, recovered) = open(dir.path(), LogPoint { index: 2, term: 2 }).unwrap();
    assert_eq!(points(&recovered), [(3, 2), (4, 2), (5, 2)]);

    let end = log.offset;
    log.append(&batch(2, [6], 600)).unwrap();
    set_length(dir.path(), 1, log.offset);
    assert!(log.offset > end && refusal(dir.path()).contains("the file has been cut short"));
}

#[test]
fn entries_are_read_back_from_any_segment_without_those_that_were_replaced() {
    let dir = tempfile::tempdir().unwrap();
    let mut written = two_segments(dir.path());
    written.append(&batch(3, 5..=6, 1)).unwrap();
    for log in [written, open(dir.path(), FOUNDED).unwrap().0] {
        let mut found = Vec::new();
        while let read = log.read_entries(LogIndex(2 + found.len() as u64)).unwrap()
            && !read.is_empty()
        {
            found.extend(read.iter().map(|entry| (entry.index, entry.term)));
        }
        assert_eq!(found, [(2, 2), (3, 2), (4, 2), (5, 3), (6, 3)]);
    }
}
