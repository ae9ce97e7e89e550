//! The way into the [`Core`], and its timers.

use std::time::Duration;

use quorate_messages::Reply;
use quorate_messages::apply::{ApplyBatch, AwaitCompaction, Defragment};
use quorate_runtime::Fault;

use super::{Core, Effects};
use crate::scrub::{self, ScrubCursor};
use crate::workers::ReadTask;
use crate::{FlushJob, Flushed, ReadJob, ReadOutcome};

/// The log makes writes durable, so this only bounds how much of it a restart replays.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
const FULL_DISK_PAUSE: Duration = Duration::from_millis(250);
/// Between two tries to give the database the current encryption key.
const REKEY_PAUSE: Duration = Duration::from_secs(30);

/// How fast the store does its own work.
#[derive(Clone, Copy, Default)]
pub struct StorePace {
    /// Compaction frees so many rows in a step, with a pause before each.
    pub sweep_rows: usize,
    pub sweep_pause: Duration,
    /// From the end of one scrub to the start of the next. With zero there are none.
    pub scrub_interval: Duration,
    /// Reading it all would only stop the member again. So the first scrub waits for a whole interval,
    /// and the database keeps its encryption key.
    pub is_known_damaged: bool,
}

pub enum Input {
    /// Comes first, and once.
    Start(StorePace),
    Apply(ApplyBatch),
    AwaitCompaction(AwaitCompaction),
    Defragment(Defragment),
    Close(Reply<()>),
    /// The result of [`Effects::flush`].
    Flushed(Flushed),
    /// The result of one of [`Effects::reads`].
    Read(ReadOutcome),
    Timer(Timer),
}

#[derive(Clone, Copy)]
pub enum Timer {
    Flush,
    /// Runs the flush again that found the disk full.
    RetryFlush,
    Sweep,
    Scrub,
    /// Gives the database the current encryption key, by a defragmentation.
    Rekey,
}

/// At most one of each [`Timer`] is set.
#[derive(Default)]
pub struct StoreTimers {
    pace: StorePace,
    sweep_is_set: bool,
    delayed_flush: Option<Box<FlushJob>>,
    scrub_cursor: ScrubCursor,
}

impl Core {
    pub fn handle(&mut self, input: Input) -> Result<Effects, Fault> {
        let (mut timers, mut retry, mut scrub, mut scrubbed) = (Vec::new(), None, None, None);
        match input {
            Input::Start(pace) => {
                self.timers.pace = pace;
                timers.push((Timer::Flush, FLUSH_INTERVAL));
                if self.files.has_stale_key() && !pace.is_known_damaged {
                    timers.push((Timer::Rekey, Duration::ZERO));
                }
                if !pace.scrub_interval.is_zero() {
                    let first =
                        if pace.is_known_damaged { Duration::MAX } else { scrub::FIRST_DELAY };
                    timers.push((Timer::Scrub, pace.scrub_interval.min(first)));
                }
            }
            Input::Apply(batch) => self.enqueue(batch),
            Input::AwaitCompaction(waiter) => self.await_compaction(waiter),
            Input::Defragment(request) => self.defragment(request),
            Input::Close(reply) => self.close(reply),
            Input::Flushed(Flushed::Done(rewriting)) => self.flushed(rewriting)?,
            Input::Flushed(Flushed::DiskFull(job)) => {
                self.flush_delayed();
                self.timers.delayed_flush = Some(job);
                timers.push((Timer::RetryFlush, FULL_DISK_PAUSE));
            }
            Input::Read(ReadOutcome::Hash(hash)) => self.hashed(hash)?,
            Input::Read(ReadOutcome::Digest(index, digest)) => self.digested(index, digest)?,
            Input::Read(ReadOutcome::Scrub(step)) => {
                scrubbed = Some((step.bytes, step.next.is_none()));
                let pause = step.next.as_ref().map(|_| scrub::STEP_PAUSE);
                timers.push((Timer::Scrub, pause.unwrap_or(self.timers.pace.scrub_interval)));
                self.timers.scrub_cursor = step.next.unwrap_or_default();
            }
            Input::Timer(Timer::Scrub) => {
                let task = ReadTask::Scrub(std::mem::take(&mut self.timers.scrub_cursor));
                scrub = Some(ReadJob { store: self.reader.read_view()?, task });
            }
            Input::Timer(Timer::Rekey) => {
                if self.files.has_stale_key() {
                    self.defragmentations.rekey(&*self.files, self.reader.size().used_bytes);
                    timers.push((Timer::Rekey, REKEY_PAUSE));
                }
            }
            Input::Timer(Timer::Flush) => {
                self.flush_soon();
                timers.push((Timer::Flush, FLUSH_INTERVAL));
            }
            Input::Timer(Timer::RetryFlush) => retry = self.timers.delayed_flush.take(),
            Input::Timer(Timer::Sweep) => {
                self.timers.sweep_is_set = false;
                self.sweep(self.timers.pace.sweep_rows);
            }
        }
        let mut effects = self.advance()?;
        // A step that is held back is tried again at every input, and the hash's result is one.
        let awaits_hash = self.sweep_awaits_hash && self.sweep_wanted.is_some();
        let needs_timer = effects.sweep && !awaits_hash && self.close.is_none();
        if needs_timer && !std::mem::replace(&mut self.timers.sweep_is_set, true) {
            timers.push((Timer::Sweep, self.timers.pace.sweep_pause));
        }
        (effects.timers, effects.scrubbed) = (timers, scrubbed);
        effects.reads.extend(scrub);
        // No other flush starts while that one is unfinished.
        if let Some(job) = retry {
            effects.flush = Some(*job);
        }
        Ok(effects)
    }
}
