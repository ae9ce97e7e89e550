//! Counts a read's work, and makes long reads take turns.
//!
//! The kernel shares processors among threads, so a caller with eight sorts under way would get eight
//! times as much as another, and leave no processor free for a put. So while the member has light callers,
//! long reads run on half of its processors, a slice at a time, and the slices go to shares by turns.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use quorate_runtime::Time;
use quorate_runtime::fairness::Resource::LongReads;
use quorate_runtime::fairness::{Contention, FairPermit, FairSemaphore, Share};

/// A read is long once it has run for this long.
const SLICE: Duration = Duration::from_millis(2);
const YIELD_INTERVAL: Duration = Duration::from_micros(250);
/// The clock is read after so many rows.
const CHECK_ROWS: usize = 512;
/// Scanning a row takes about as long as copying this much, and changing a key as long as the other.
const ROW_BYTES: usize = 64;
const CHANGE_BYTES: usize = 1 << 10;

#[derive(Default)]
pub struct ReadWork {
    rows: Cell<usize>,
    pacer: Option<Box<RefCell<ReadPacer>>>,
}

impl ReadWork {
    pub fn paced_by(pacer: ReadPacer) -> Self {
        Self { rows: Cell::new(0), pacer: Some(Box::new(pacer.into())) }
    }

    /// It may block, if the read is paced.
    pub fn add_rows(&self, rows: usize) {
        self.rows.update(|before| before + rows);
        if let Some(pacer) = &self.pacer
            && self.rows.get() >= CHECK_ROWS
        {
            self.rows.set(0);
            pacer.borrow_mut().end_slice_if_due();
        }
    }

    pub fn add_bytes(&self, bytes: usize) {
        self.add_rows(bytes / ROW_BYTES);
    }

    /// What the entry that has just been applied cost beyond a plain put, in bytes.
    pub fn take_apply_cost(&self, changed_keys: u64) -> usize {
        self.rows.take() * ROW_BYTES + changed_keys.saturating_sub(1) as usize * CHANGE_BYTES
    }
}

/// The processors that long reads may use while there are light callers.
#[derive(Clone)]
pub struct ReadProcessors {
    pub count: usize,
    pub contention: Arc<Contention>,
    free: FairSemaphore,
}

impl ReadProcessors {
    pub fn new(cores: usize, contention: Arc<Contention>) -> Self {
        let count = (cores / 2).max(1);
        Self { count, contention, free: FairSemaphore::new(count) }
    }

    /// Blocks until it is the share's turn, unless the share is light.
    pub fn begin(&self, share: &Share) -> ReadPacer {
        let (processors, share) = (self.clone(), share.clone());
        let began = self.contention.now();
        let mut pacer = ReadPacer { processors, share, began, yielded: began, held: None };
        if self.contention.is_heavy(&pacer.share, LongReads, pacer.began) {
            pacer.begin_slice();
        }
        pacer
    }
}

/// For one read, on a thread that may block.
pub struct ReadPacer {
    processors: ReadProcessors,
    share: Share,
    /// Of the slice.
    began: Time,
    yielded: Time,
    held: Option<FairPermit>,
}

impl ReadPacer {
    fn end_slice_if_due(&mut self) {
        let now = self.processors.contention.now();
        if now - self.began >= SLICE {
            self.processors.contention.note_heavy(&self.share, LongReads, now);
            self.end_slice();
            self.begin_slice();
        } else if self.held.is_some() && now - self.yielded >= YIELD_INTERVAL {
            // A thread that has woken on this processor would else wait for the kernel's next tick.
            std::thread::yield_now();
            self.yielded = self.processors.contention.now();
        }
    }

    fn end_slice(&mut self) {
        if let Some(mut held) = self.held.take() {
            held.add_surcharge((self.processors.contention.now() - self.began).as_micros() as usize);
        }
    }

    fn begin_slice(&mut self) {
        let ReadProcessors { contention, free, .. } = &self.processors;
        if contention.has_light(LongReads, contention.now()) {
            self.held =
                Some(tokio::runtime::Handle::current().block_on(free.acquire(self.share.id(), 1)));
        }
        self.began = contention.now();
    }
}

impl Drop for ReadPacer {
    fn drop(&mut self) {
        self.end_slice();
    }
}
