//! The audit log's file. Callers add lines to a buffer, and a thread of its own writes them, so a slow
//! or full disk holds up nobody. Lines that do not fit, or cannot be written, are counted and dropped.

use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use prometheus::IntCounter;
use quorate_runtime::{Fault, Metrics};

use super::RateLimit;
use super::rotation::RotatingFile;
use crate::config::Rotation;

const BUFFERED_BYTES_MAX: usize = 8 << 20;
/// The file is rotated only between two writes, so they are kept small.
const WRITE_BYTES: usize = 64 << 10;
/// After a write, so that lines gather for the next.
const WRITE_PAUSE: Duration = Duration::from_millis(20);
/// How long a start waits for the file to open, and a stop for the last lines.
const DISK_TIMEOUT: Duration = Duration::from_secs(1);

pub struct AuditLog {
    shared: Arc<AuditBuffer>,
    /// `None` tells the thread to end, and the receiver hears when it has.
    wake: Option<SyncSender<()>>,
    ended: Mutex<Receiver<io::Error>>,
}

struct AuditBuffer {
    lines: Mutex<Vec<u8>>,
    dropped: IntCounter,
    warnings: RateLimit,
}

impl AuditLog {
    pub fn open(path: &Path, rotation: Rotation, metrics: &Metrics) -> Result<Self, Fault> {
        let dropped = metrics.counter(
            "quorate_audit_dropped_lines_total",
            "Lines that the audit log's disk did not take.",
        );
        let warnings = RateLimit::per_second(1);
        let shared = Arc::new(AuditBuffer { lines: Mutex::default(), dropped, warnings });
        let ((wake, woken), (opening, opened)) = (mpsc::sync_channel(1), mpsc::channel::<()>());
        let ((failing, ended), file, buffer) = (mpsc::channel(), path.to_owned(), shared.clone());
        let thread =
            std::thread::Builder::new().name("audit".into()).spawn(
                move || match RotatingFile::open(&file, rotation) {
                    Ok(file) => {
                        drop(opening);
                        buffer.write_until_closed(file, &woken);
                    }
                    Err(error) => drop(failing.send(error)),
                },
            );
        let fault = |error| Fault::new(format_args!("audit-log-path: {}: {error}", path.display()));
        thread.map_err(fault)?;
        if opened.recv_timeout(DISK_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            tracing::warn!(path = %path.display(), "the audit log is slow to open; going on without waiting");
        }
        match ended.try_recv() {
            Ok(error) => Err(fault(error)),
            Err(_) => Ok(Self { shared, wake: Some(wake), ended: Mutex::new(ended) }),
        }
    }

    /// The line must end in a line feed, and have no other.
    pub fn append(&self, line: &[u8]) {
        let mut lines = self.shared.lines();
        if lines.len() + line.len() > BUFFERED_BYTES_MAX {
            drop(lines);
            return self.shared.drop_lines(1, &"its disk does not keep up");
        }
        if lines.is_empty() {
            self.wake.iter().for_each(|wake| _ = wake.try_send(()));
        }
        lines.extend_from_slice(line);
    }
}

impl Drop for AuditLog {
    fn drop(&mut self) {
        self.wake = None;
        let ended = self.ended.get_mut().unwrap_or_else(PoisonError::into_inner);
        let _ = ended.recv_timeout(DISK_TIMEOUT);
        let (left, dropped) = (count_lines(&self.shared.lines()), self.shared.dropped.get());
        if left + dropped > 0 {
            tracing::warn!(dropped = left + dropped, "the audit log lacks lines of this run");
        }
    }
}

fn count_lines(bytes: &[u8]) -> u64 {
    bytes.iter().filter(|byte| **byte == b'\n').count() as u64
}

impl AuditBuffer {
    fn lines(&self) -> MutexGuard<'_, Vec<u8>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn drop_lines(&self, count: u64, cause: &dyn std::fmt::Display) {
        self.dropped.inc_by(count);
        if self.warnings.admit().is_some() {
            tracing::warn!(dropped = self.dropped.get(), %cause, "dropping lines of the audit log");
        }
    }

    fn write_until_closed(&self, file: RotatingFile, woken: &Receiver<()>) {
        let (mut file, mut lines, mut said) = (LineFile { file, is_torn: false }, Vec::new(), 0);
        for () in woken {
            std::mem::swap(&mut lines, &mut *self.lines());
            if let Err((error, unwritten)) = file.write(&lines) {
                self.drop_lines(unwritten, &error);
            }
            lines.clear();
            lines.shrink_to(4 * WRITE_BYTES);
            let (dropped, time) =
                (self.dropped.get(), humantime::format_rfc3339_micros(SystemTime::now()));
            if dropped > said {
                let gap = format!("{{\"time\":\"{time}\",\"dropped_lines\":{}}}\n", dropped - said);
                said = file.write(gap.as_bytes()).map_or(said, |()| dropped);
            }
            std::thread::sleep(WRITE_PAUSE);
        }
    }
}

struct LineFile {
    file: RotatingFile,
    /// The last write ended within a line.
    is_torn: bool,
}

impl LineFile {
    /// An error comes with the number of lines that are not in the file whole.
    fn write(&mut self, mut lines: &[u8]) -> Result<(), (io::Error, u64)> {
        self.file.follow_its_path().map_err(|error| (error, count_lines(lines)))?;
        if self.is_torn {
            self.file.write_all(b"\n").map_err(|error| (error, count_lines(lines)))?;
            self.is_torn = false;
        }
        while !lines.is_empty() {
            let to_line_end = lines.iter().skip(WRITE_BYTES).position(|byte| *byte == b'\n');
            let piece = to_line_end.map_or(lines, |end| &lines[..=WRITE_BYTES + end]);
            let written = self.file.write(piece).map_err(|error| (error, count_lines(lines)))?;
            (self.is_torn, lines) = (!piece[..written].ends_with(b"\n"), &lines[written..]);
        }
        Ok(())
    }
}
