//! A disk that can fill up or lose power, and the log's files on it.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use quorate_raft_node::LogFiles;
use quorate_raft_node::log::Geometry;
use rand::prelude::*;

use crate::database::MemoryDatabase;

const SECTOR_BYTES: usize = 512;

#[derive(Clone)]
pub struct Disk(Arc<Mutex<Contents>>);

pub struct Contents {
    pub rng: StdRng,
    pub database: Option<Arc<MemoryDatabase>>,
    pub is_full: bool,
    /// The member crashes in the middle of the operation after this many.
    pub fuse: Option<u32>,
    pub has_failed: bool,
    segments: BTreeMap<u64, File>,
}

#[derive(Default)]
struct File {
    durable: Vec<u8>,
    cached: Vec<u8>,
    /// The two are equal up to here.
    clean_bytes: usize,
}

impl Disk {
    pub fn new(seed: u64) -> Self {
        let (database, is_full, fuse, has_failed, segments) = Default::default();
        let rng = StdRng::seed_from_u64(seed);
        Self(Arc::new(Mutex::new(Contents { rng, database, is_full, fuse, has_failed, segments })))
    }

    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("a panic ends the run")
    }
}

impl Contents {
    /// Makes a change that is atomic. If the fuse blows, it has been made or it has not.
    pub fn attempt(&mut self, change: impl FnOnce(&mut Self)) -> io::Result<()> {
        let blows = self.fuse.take_if(|left| *left == 0).is_some();
        self.fuse = self.fuse.map(|left| left - 1);
        if !self.has_failed && (!blows || self.rng.random()) {
            change(self);
        }
        self.has_failed |= blows;
        if self.has_failed { Err(io::Error::other("the fuse has blown")) } else { Ok(()) }
    }

    /// Each sector that was not synced is kept or lost by itself. True if any was at stake.
    pub fn lose_power(&mut self) -> bool {
        let mut at_stake = false;
        for File { durable, cached, clean_bytes } in self.segments.values_mut() {
            at_stake |= durable != cached;
            let (old, new) = (durable.len(), cached.len());
            let between = self.rng.random_range(old.min(new)..=old.max(new));
            durable.resize([old, new, between][self.rng.random_range(0..3)], 0);
            let (end, kept) = (durable.len().min(new), self.rng.random());
            for start in (*clean_bytes / SECTOR_BYTES * SECTOR_BYTES..end).step_by(SECTOR_BYTES) {
                let sector = start..end.min(start + SECTOR_BYTES);
                if self.rng.random_bool(kept) {
                    durable[sector.clone()].copy_from_slice(&cached[sector]);
                }
            }
            cached.clone_from(durable);
            *clean_bytes = cached.len();
        }
        at_stake
    }

    fn file(&mut self, segment: u64) -> &mut File {
        self.segments.get_mut(&segment).expect("the log uses only segments that it has made")
    }
}

impl File {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.clean_bytes = self.clean_bytes.min(offset);
        self.cached.resize(self.cached.len().max(offset + bytes.len()), 0);
        self.cached[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

impl LogFiles for Disk {
    /// Small, so that a short run starts and removes many segments.
    fn geometry(&self) -> Geometry {
        Geometry { segment_bytes: 6 << 10, runway_bytes: 2 << 10 }
    }

    fn list(&self) -> io::Result<Vec<u64>> {
        Ok(self.contents().segments.keys().copied().collect())
    }

    fn read(&self, segment: u64) -> io::Result<Vec<u8>> {
        Ok(self.contents().file(segment).cached.clone())
    }

    fn create(&mut self, segment: u64) -> io::Result<()> {
        self.contents().attempt(|disk| _ = disk.segments.entry(segment).or_default())
    }

    fn remove(&mut self, segment: u64) -> io::Result<()> {
        self.contents().attempt(|disk| _ = disk.segments.remove(&segment))
    }

    fn write(&mut self, segment: u64, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut disk, offset) = (self.contents(), offset as usize);
        let allotted = disk.file(segment).cached.len().next_multiple_of(SECTOR_BYTES);
        let room = if disk.is_full { allotted.saturating_sub(offset) } else { usize::MAX };
        disk.attempt(|disk| disk.file(segment).write(offset, &bytes[..room.min(bytes.len())]))?;
        if room < bytes.len() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&mut self, segment: u64, length: u64) -> io::Result<()> {
        self.contents().attempt(|disk| {
            let file = disk.file(segment);
            file.cached.resize(length as usize, 0);
            file.clean_bytes = file.clean_bytes.min(length as usize);
        })
    }

    fn sync(&mut self, segment: u64) -> io::Result<()> {
        self.contents().attempt(|disk| {
            let File { durable, cached, clean_bytes } = disk.file(segment);
            durable.truncate(*clean_bytes);
            durable.extend_from_slice(&cached[*clean_bytes..]);
            *clean_bytes = cached.len();
        })
    }

    fn name(&self, segment: u64) -> String {
        format!("segment {segment}")
    }
}
