use std::sync::{Arc, Mutex};

use quorate_runtime::encryption::{EncryptionKey, Keyring, Plaintext};

use super::*;

/// Real files in small segments, on a disk that fills when the test says so.
struct FillingDisk {
    files: DiskFiles,
    /// How many more writes and replacements succeed.
    room: Arc<Mutex<usize>>,
}

impl FillingDisk {
    fn take_room(&self) -> io::Result<()> {
        let mut room = self.room.lock().unwrap();
        room.checked_sub(1).map(|left| *room = left).ok_or(io::ErrorKind::StorageFull.into())
    }
}

impl LogFiles for FillingDisk {
    fn sizes(&self) -> SegmentSizes {
        SegmentSizes { segment_bytes: 2 << 10, zero_fill_bytes: 1 << 10 }
    }

    fn list(&self) -> io::Result<Vec<u64>> {
        self.files.list()
    }

    fn extent(&self, segment: u64) -> io::Result<SegmentExtent> {
        self.files.extent(segment)
    }

    fn read(&self, segment: u64, range: Range<u64>) -> io::Result<Vec<u8>> {
        self.files.read(segment, range)
    }

    fn allocate(&mut self, segment: u64, length: u64) -> io::Result<()> {
        self.files.allocate(segment, length)
    }

    fn replace(&mut self, segment: u64, bytes: &[u8], length: u64) -> io::Result<()> {
        self.take_room().and_then(|()| self.files.replace(segment, bytes, length))
    }

    fn remove(&mut self, segment: u64) -> io::Result<()> {
        self.files.remove(segment)
    }

    /// Without room, the first 300 bytes arrive.
    fn write(&mut self, segment: u64, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let room = self.take_room();
        let arriving = if room.is_ok() { bytes } else { &bytes[..bytes.len().min(300)] };
        self.files.write(segment, offset, arriving).and(room)
    }

    fn sync(&mut self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn name(&self, segment: u64) -> String {
        self.files.name(segment)
    }
}

/// A key is named by the byte that fills it, and zero stands for `none`.
fn keys(bytes: &[u8]) -> LogKeys {
    let plaintext = if bytes[0] == 0 { Plaintext::Written } else { Plaintext::Read };
    let keys = bytes.iter().filter(|byte| **byte > 0).map(|byte| EncryptionKey::new(&[*byte; 32]));
    LogKeys { keyring: Keyring::new(keys.collect(), plaintext), data_dir_id: 1 }
}

fn open_on(
    dir: &Path,
    keys: LogKeys,
    room: &Arc<Mutex<usize>>,
) -> Result<(Log, RecoveredLog), LogError> {
    Log::open(
        Box::new(FillingDisk { files: DiskFiles::new(dir), room: room.clone() }),
        keys,
        FOUNDED,
    )
}

fn open_with(dir: &Path, keys: LogKeys) -> Result<(Log, RecoveredLog), LogError> {
    open_on(dir, keys, &Arc::new(Mutex::new(usize::MAX)))
}

fn filled(dir: &Path, key: u8) -> RecoveredLog {
    let (mut log, _) = open_with(dir, keys(&[key])).unwrap();
    (2..40).for_each(|index| _ = log.append(&batch(2, [index], 100)).unwrap());
    open_with(dir, keys(&[key])).unwrap().1
}

fn is_readable(dir: &Path) -> bool {
    let mut files = fs::read_dir(dir).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
    files.any(|bytes| bytes.windows(16).any(|found| found == [7; 16]))
}

#[test]
fn a_change_of_key_can_be_interrupted_anywhere_and_then_finished_or_taken_back() {
    for (old, new) in [(0, 1), (1, 2), (1, 0)] {
        for (replacements, last) in (0..4).flat_map(|count| [(count, old), (count, new)]) {
            let dir = tempfile::tempdir().unwrap();
            let whole = filled(dir.path(), old);
            let room = Arc::new(Mutex::new(replacements));
            let interrupted = open_on(dir.path(), keys(&[new, old]), &room);
            assert!(matches!(interrupted, Err(LogError::Full { .. })));

            assert_eq!(open_with(dir.path(), keys(&[last, old, new])).unwrap().1, whole);
            let (mut log, found) = open_with(dir.path(), keys(&[last])).unwrap();
            assert_eq!((found, is_readable(dir.path())), (whole, last == 0));
            log.append(&batch(2, [40], 100)).unwrap();
            assert_eq!(log.read_entries(LogIndex(20)).unwrap()[0].index, 20);
        }
    }
}

#[test]
fn a_missing_key_is_told_from_damage() {
    let dir = tempfile::tempdir().unwrap();
    filled(dir.path(), 1);
    let files = DiskFiles::new(dir.path());
    for wrong in [keys(&[0]), keys(&[2])] {
        assert!(matches!(wrong.check(&files), Err(LogError::Key { .. })));
        assert!(matches!(open_with(dir.path(), wrong), Err(LogError::Key { .. })));
    }
    let mut bytes = fs::read(segment(dir.path(), 0)).unwrap();
    bytes[frame::HEADER_BYTES + 3] ^= 1;
    overwrite(dir.path(), &bytes);
    assert!(keys(&[1]).check(&files).is_ok());
    assert!(matches!(open_with(dir.path(), keys(&[1])), Err(LogError::Damaged { .. })));
}

#[test]
fn a_frame_with_good_checksums_is_refused_if_it_is_altered_moved_or_forged() {
    let dir = tempfile::tempdir().unwrap();
    let (mut log, _) = open_with(dir.path(), keys(&[1])).unwrap();
    let start = log.offset as usize;
    log.append(&batch(2, [2], 100)).unwrap();
    let file = fs::read(segment(dir.path(), 0)).unwrap()[..log.offset as usize].to_vec();
    let payload = &file[start + frame::HEADER_BYTES..];
    let (mut altered, mut forged) = (payload.to_vec(), Vec::new());
    altered[100] ^= 1;
    frame::encode_batch(&batch(2, [3], 100), 0, &mut forged);

    for (kept, payload, cause) in [
        (start, &altered[..], "has been altered"),
        (file.len(), payload, "has been altered"),
        (file.len(), &forged, "in the clear follows"),
    ] {
        let mut bytes = file[..kept].to_vec();
        frame::encode(FramePlace { segment: 0, offset: kept as u64 }, &mut bytes, |out| {
            out.extend(payload)
        });
        overwrite(dir.path(), &bytes);
        let error = open_with(dir.path(), keys(&[1])).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
    overwrite(dir.path(), &file);
    assert!(open_with(dir.path(), LogKeys { data_dir_id: 2, ..keys(&[1]) }).is_err());
    assert!(open_with(dir.path(), keys(&[1])).is_ok());
}

#[test]
fn a_frame_that_found_the_disk_full_is_written_again_with_the_same_bytes() {
    let (dir, room) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(usize::MAX)));
    let (mut log, _) = open_on(dir.path(), keys(&[1]), &room).unwrap();
    let arrived = ..log.offset as usize + 300;
    *room.lock().unwrap() = 0;
    assert!(matches!(log.append(&batch(2, [2], 900)), Err(LogError::Full { .. })));
    let torn = fs::read(segment(dir.path(), 0)).unwrap();
    *room.lock().unwrap() = 1;
    log.append(&batch(2, [2], 900)).unwrap();
    assert_eq!(fs::read(segment(dir.path(), 0)).unwrap()[arrived], torn[arrived]);
    assert_eq!(points(&open_with(dir.path(), keys(&[1])).unwrap().1), [(2, 2)]);
}
