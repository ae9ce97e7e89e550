//! A disk that can fill up or lose power, and the log's files on it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use quorate_raft_node::LogFiles;
use quorate_raft_node::log::{SegmentExtent, SegmentSizes};
use rand::prelude::*;

use crate::database::MemoryDatabase;

const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
pub struct Disk(Arc<Mutex<DiskContents>>);

pub struct DiskContents {
    pub rng: StdRng,
    pub database: Option<Arc<MemoryDatabase>>,
    pub is_full: bool,
    /// The member crashes in the middle of the operation after this many.
    pub crash_point: Option<u32>,
    pub has_failed: bool,
    segments: BTreeMap<u64, SegmentFile>,
}

#[derive(Default)]
struct SegmentFile {
    durable: Vec<u8>,
    cached: Vec<u8>,
    /// What the next sync writes. A sync that fails leaves nothing dirty, as in Linux.
    dirty: Option<Range<usize>>,
    /// The blocks past this are not allocated.
    written: usize,
}

impl Disk {
    pub fn new(seed: u64) -> Self {
        let (database, is_full, crash_point, has_failed, segments) = Default::default();
        let rng = StdRng::seed_from_u64(seed);
        Self(Arc::new(Mutex::new(DiskContents {
            rng,
            database,
            is_full,
            crash_point,
            has_failed,
            segments,
        })))
    }

    pub fn contents(&self) -> MutexGuard<'_, DiskContents> {
        self.0.lock().expect("a panic ends the run")
    }
}

impl DiskContents {
    /// Makes a change that is atomic. At a crash point, it has been made or it has not.
    pub fn attempt(&mut self, change: impl FnOnce(&mut Self)) -> io::Result<()> {
        let crashes = self.crash_point.take_if(|left| *left == 0).is_some();
        self.crash_point = self.crash_point.map(|left| left - 1);
        if !self.has_failed && (!crashes || self.rng.random()) {
            change(self);
        }
        self.has_failed |= crashes;
        if self.has_failed { Err(io::Error::other("an injected crash")) } else { Ok(()) }
    }

    /// Each sector that was not synced is kept or lost by itself. True if any was at stake.
    pub fn lose_power(&mut self) -> bool {
        let mut at_stake = false;
        for SegmentFile { durable, cached, dirty, written } in self.segments.values_mut() {
            at_stake |= durable != cached;
            let (old, new) = (durable.len(), cached.len());
            let between = self.rng.random_range(old.min(new)..=old.max(new));
            durable.resize([old, new, between][self.rng.random_range(0..3)], 0);
            let (end, kept) = (durable.len().min(new), self.rng.random());
            let dirty = dirty.take().unwrap_or_default();
            for start in (dirty.start..dirty.end.min(end)).step_by(SECTOR_BYTES) {
                let sector = start..end.min(start + SECTOR_BYTES);
                if self.rng.random_bool(kept) {
                    durable[sector.clone()].copy_from_slice(&cached[sector]);
                }
            }
            cached.clone_from(durable);
            *written = cached.len().min(*written);
        }
        at_stake
    }

    fn file(&mut self, segment: u64) -> &mut SegmentFile {
        self.segments.get_mut(&segment).expect("the log uses only segments that it has made")
    }
}

impl SegmentFile {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        let (start, end) = (offset / SECTOR_BYTES * SECTOR_BYTES, offset + bytes.len());
        let old = self.dirty.take().unwrap_or(start..end);
        self.dirty = Some(old.start.min(start)..old.end.max(end));
        self.written = self.written.max(end);
        self.cached.resize(self.cached.len().max(offset + bytes.len()), 0);
        self.cached[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

impl LogFiles for Disk {
    /// Small, so that a short run starts and removes many segments.
    fn sizes(&self) -> SegmentSizes {
        SegmentSizes { segment_bytes: 6 << 10, zero_fill_bytes: 2 << 10 }
    }

    fn list(&self) -> io::Result<Vec<u64>> {
        Ok(self.contents().segments.keys().copied().collect())
    }

    fn extent(&self, segment: u64) -> io::Result<SegmentExtent> {
        let mut disk = self.contents();
        let SegmentFile { cached, written, .. } = disk.file(segment);
        Ok(SegmentExtent { length: cached.len() as u64, written: *written as u64 })
    }

    fn read(&self, segment: u64, range: Range<u64>) -> io::Result<Vec<u8>> {
        Ok(self.contents().file(segment).cached[range.start as usize..range.end as usize].to_vec())
    }

    fn allocate(&mut self, segment: u64, length: u64) -> io::Result<()> {
        self.contents().attempt(|disk| _ = disk.segments.entry(segment).or_default())?;
        self.contents().attempt(|disk| {
            let SegmentFile { durable, cached, .. } = disk.file(segment);
            cached.resize(cached.len().max(length as usize), 0);
            durable.resize(cached.len(), 0);
        })
    }

    fn replace(&mut self, _: u64, _: &[u8], _: u64) -> io::Result<()> {
        unreachable!("no simulated member is encrypted, since random data keys would not replay")
    }

    fn remove(&mut self, segment: u64) -> io::Result<()> {
        self.contents().attempt(|disk| _ = disk.segments.remove(&segment))
    }

    fn write(&mut self, segment: u64, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut disk, offset) = (self.contents(), offset as usize);
        let allocated = disk.file(segment).written.next_multiple_of(SECTOR_BYTES);
        let room = if disk.is_full { allocated.saturating_sub(offset) } else { usize::MAX };
        disk.attempt(|disk| disk.file(segment).write(offset, &bytes[..room.min(bytes.len())]))?;
        if room < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn sync(&mut self, segment: u64) -> io::Result<()> {
        let mut disk = self.contents();
        let synced = disk.attempt(|disk| {
            let SegmentFile { durable, cached, dirty, .. } = disk.file(segment);
            let dirty = dirty.take().unwrap_or_default();
            durable.resize(cached.len(), 0);
            durable[dirty.clone()].copy_from_slice(&cached[dirty]);
        });
        // The crash point stands for a crash before the sync, or for a sync that the disk fails.
        if synced.is_err() && disk.rng.random() {
            disk.file(segment).dirty = None;
        }
        synced
    }

    fn name(&self, segment: u64) -> String {
        format!("segment {segment}")
    }
}
