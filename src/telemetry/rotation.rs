//! A log file that is rotated by size, under etcd's names: `etcd-2026-01-02T15-04-05.000.log`.
//!
//! The crates for this have other names, and limit the old files by age or by number but not both.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};

use flate2::write::GzEncoder;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil::DateTime};

use crate::config::Rotation;

const STAMP: &str = "%Y-%m-%dT%H-%M-%S%.3f";
const DEFAULT_SIZE_MIB: u32 = 100;

pub fn append_to(path: &Path) -> io::Result<File> {
    OpenOptions::new().append(true).create(true).mode(0o600).open(path)
}

pub struct RotatingFile {
    backups: Backups,
    file: File,
    bytes: u64,
    /// False for a pipe, a device or a name such as `/dev/stdout`, none of which may be renamed.
    is_rotated: bool,
    /// Compressing takes seconds, and whoever logs must not wait for it.
    tidier: SyncSender<()>,
}

impl RotatingFile {
    pub fn open(path: &Path, rotation: Rotation) -> io::Result<Self> {
        let backups = Backups { path: std::path::absolute(path)?, rotation };
        DirBuilder::new().recursive(true).create(backups.dir())?;
        let (file, (tidier, requests)) = (append_to(path)?, mpsc::sync_channel(1));
        let tidied = backups.clone();
        std::thread::Builder::new().name("log-rotation".into()).spawn(move || {
            for () in std::iter::once(()).chain(requests) {
                if let Err(error) = tidied.tidy(Timestamp::now()) {
                    tracing::warn!(%error, "cannot compress or remove old log files");
                }
            }
        })?;
        let found = file.metadata()?;
        let is_rotated = found.is_file()
            && !["/dev/std", "/dev/fd/", "/proc/"]
                .iter()
                .any(|start| backups.path.to_string_lossy().starts_with(start));
        Ok(Self { backups, bytes: found.len(), is_rotated, file, tidier })
    }

    /// Begins a new file if someone else has moved or removed this one.
    pub fn follow_its_path(&mut self) -> io::Result<()> {
        let (path, own) = (&self.backups.path, self.file.metadata()?);
        let is_own = |found: fs::Metadata| (found.dev(), found.ino()) == (own.dev(), own.ino());
        if self.is_rotated && !fs::metadata(path).is_ok_and(is_own) {
            DirBuilder::new().recursive(true).create(self.backups.dir())?;
            self.file = append_to(path)?;
        }
        self.bytes = self.file.metadata()?.len();
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        let path = &self.backups.path;
        match fs::rename(path, self.backups.name_for(Timestamp::now())) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => (self.file, self.bytes) = (append_to(path)?, 0),
        }
        // One request that is waiting covers this one too.
        let _ = self.tidier.try_send(());
        Ok(())
    }
}

impl Write for RotatingFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let size_mib = Some(self.backups.rotation.size_mib).filter(|size| *size > 0);
        let bytes_max = u64::from(size_mib.unwrap_or(DEFAULT_SIZE_MIB)) << 20;
        if self.is_rotated && self.bytes > 0 && self.bytes + line.len() as u64 > bytes_max {
            self.rotate()?;
        }
        self.file.write(line).inspect(|written| self.bytes += *written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone)]
struct Backups {
    path: PathBuf,
    rotation: Rotation,
}

impl Backups {
    fn dir(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn clock(&self, now: Timestamp) -> DateTime {
        if self.rotation.local_time { TimeZone::system() } else { TimeZone::UTC }.to_datetime(now)
    }

    /// What stands before and after the time in a backup's name.
    fn affixes(&self) -> (String, String) {
        let stem = self.path.file_stem().unwrap_or_default().display();
        let extension = self.path.extension().map(|ending| format!(".{}", ending.display()));
        (format!("{stem}-"), extension.unwrap_or_default())
    }

    fn name_for(&self, now: Timestamp) -> PathBuf {
        let (prefix, suffix) = self.affixes();
        self.dir().join(format!("{prefix}{}{suffix}", self.clock(now).strftime(STAMP)))
    }

    /// The newest first.
    fn list(&self) -> io::Result<Vec<(DateTime, PathBuf)>> {
        let (prefix, suffix) = self.affixes();
        let dated = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let stamp =
                name.trim_end_matches(".gz").strip_prefix(&prefix)?.strip_suffix(&suffix)?;
            Some((DateTime::strptime(STAMP, stamp).ok()?, entry.path()))
        };
        let mut backups: Vec<_> = fs::read_dir(self.dir())?.flatten().filter_map(dated).collect();
        // A crash while compressing leaves both forms. The plain one sorts first, and is done again.
        backups.sort_by(|a, b| b.0.cmp(&a.0).then(a.1.cmp(&b.1)));
        backups.dedup_by_key(|(time, _)| *time);
        Ok(backups)
    }

    fn tidy(&self, now: Timestamp) -> io::Result<()> {
        let Rotation { age_days, backups, compress, .. } = self.rotation;
        let age_max = SignedDuration::from_hours(24 * i64::from(age_days));
        for (newer, (time, path)) in self.list()?.into_iter().enumerate() {
            let too_old = age_days > 0 && self.clock(now).duration_since(time) > age_max;
            if too_old || (backups > 0 && newer >= backups) {
                fs::remove_file(path)?;
            } else if compress && path.extension().is_none_or(|ending| ending != "gz") {
                let packed = append_to(&path.with_added_extension("gz"))?;
                packed.set_len(0)?;
                let mut packer = GzEncoder::new(packed, flate2::Compression::default());
                io::copy(&mut File::open(&path)?, &mut packer)?;
                packer.finish()?.sync_all()?;
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(dir: &Path) -> Vec<String> {
        let entries = fs::read_dir(dir).unwrap();
        let mut names: Vec<_> =
            entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn a_full_file_is_set_aside_between_two_lines() {
        let (dir, line) = (tempfile::tempdir().unwrap(), [b'x'; 400_000]);
        let rotation = Rotation { size_mib: 1, ..Rotation::default() };
        let mut file = RotatingFile::open(&dir.path().join("etcd.log"), rotation).unwrap();
        (0..3).for_each(|_| file.write_all(&line).unwrap());
        let size = |name: &String| fs::metadata(dir.path().join(name)).unwrap().len();
        assert_eq!(Vec::from_iter(names(dir.path()).iter().map(size)), [800_000, 400_000]);
    }

    #[test]
    fn backups_are_limited_by_number_and_age_and_compressed_and_other_files_are_left() {
        for (age_days, backups, kept) in [(0, 2, 2), (2, 0, 2), (2, 1, 1), (0, 0, 4)] {
            let (dir, now) =
                (tempfile::tempdir().unwrap(), "2026-01-05T12:00:00Z".parse().unwrap());
            let rotation = Rotation { age_days, backups, compress: true, ..Rotation::default() };
            let backups = Backups { path: dir.path().join("etcd.log"), rotation };
            for day in 2..=5 {
                let time = format!("2026-01-0{day}T00:00:00Z").parse().unwrap();
                fs::write(backups.name_for(time), "text").unwrap();
            }
            fs::write(dir.path().join("etcd-notes.log"), "").unwrap();
            backups.tidy(now).unwrap();

            let expected =
                (6 - kept..=5).map(|day| format!("etcd-2026-01-0{day}T00-00-00.000.log.gz"));
            assert_eq!(
                names(dir.path()),
                Vec::from_iter(expected.chain(["etcd-notes.log".into()]))
            );
            let newest = File::open(dir.path().join(&names(dir.path())[kept - 1])).unwrap();
            assert_eq!(io::read_to_string(flate2::read::GzDecoder::new(newest)).unwrap(), "text");
        }
    }
}
