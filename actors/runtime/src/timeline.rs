//! Where a request's time goes. Unlike spans it is kept for every request, since nobody knows in
//! advance which will be slow.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Time for metrics, logs and spans. Nothing that it shows may decide an outcome.
#[derive(Clone, Copy, Debug)]
pub struct Stopwatch(Instant);

impl Stopwatch {
    #[expect(clippy::disallowed_methods, reason = "it only observes")]
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn elapsed(self) -> Duration {
        self.0.elapsed()
    }

    /// The time so far. The watch starts again.
    pub fn lap(&mut self) -> Duration {
        let began = std::mem::replace(self, Self::start());
        self.0 - began.0
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// Finding out who calls, and whether they may.
    #[default]
    Auth,
    /// Receiving and checking the message.
    Receive,
    /// Hashing or checking a password, and waiting for a thread to do it.
    Password,
    /// Waiting for admission, and in the raft node's mailbox.
    Queue,
    /// Until a quorum has synced the write, or confirmed the leader for the read.
    Consensus,
    /// Waiting for the leader's answer.
    Leader,
    /// On a standby: waiting for the source's answer, for its copy, or for a change of phase to end.
    Source,
    /// Waiting for the store to apply this entry, or earlier ones.
    Apply,
    Read,
    /// The rest, up to the last byte of the response.
    Reply,
}

const NAMES: [&str; 10] = [
    "auth",
    "receive",
    "password",
    "queue",
    "consensus",
    "leader",
    "source",
    "apply",
    "read",
    "reply",
];

#[derive(Debug)]
struct Laps {
    stage: Stage,
    since: Stopwatch,
    spent: [Duration; NAMES.len()],
}

/// The default keeps nothing. Clones share one record.
#[derive(Clone, Debug, Default)]
pub struct Timeline(Option<Arc<Mutex<Laps>>>);

impl Timeline {
    pub fn start() -> Self {
        let (stage, spent) = Default::default();
        Self(Some(Arc::new(Mutex::new(Laps { stage, since: Stopwatch::start(), spent }))))
    }

    /// From now on, time counts towards this stage.
    pub fn enter(&self, stage: Stage) {
        self.close_lap(|laps| laps.stage = stage);
    }

    pub fn so_far(&self) -> Breakdown {
        Breakdown(self.close_lap(|laps| laps.spent).unwrap_or_default())
    }

    fn close_lap<T>(&self, then: impl FnOnce(&mut Laps) -> T) -> Option<T> {
        let laps = &mut *self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner);
        laps.spent[laps.stage as usize] += laps.since.lap();
        Some(then(laps))
    }
}

/// It is no part of what an envelope says.
impl PartialEq for Timeline {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Timeline {}

#[derive(Clone, Copy, Debug)]
pub struct Breakdown([Duration; NAMES.len()]);

impl Breakdown {
    pub fn total(&self) -> Duration {
        self.0.iter().sum()
    }

    /// Those that the request went through, in their usual order.
    pub fn stages(&self) -> Vec<(&'static str, Duration)> {
        NAMES.into_iter().zip(self.0).filter(|(_, took)| !took.is_zero()).collect()
    }
}

/// The stages that the request went through, the longest first.
impl fmt::Display for Breakdown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut stages = self.stages();
        stages.sort_by_key(|(_, took)| std::cmp::Reverse(*took));
        let stages = stages.iter().map(|(name, took)| format!("{name} {took:.1?}"));
        f.write_str(&stages.collect::<Vec<_>>().join(", "))
    }
}
