//! Bounds what clients can make a member log or export. Under overload every request is slow, and a line
//! for each would add to the load.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use quorate_runtime::Stopwatch;

pub struct RateLimit {
    per_second: u32,
    second: Mutex<CurrentSecond>,
}

struct CurrentSecond {
    since: Stopwatch,
    admitted: u32,
    refused: u64,
}

impl RateLimit {
    pub fn per_second(per_second: u32) -> Self {
        let second = CurrentSecond { since: Stopwatch::start(), admitted: 0, refused: 0 };
        Self { per_second, second: Mutex::new(second) }
    }

    /// If there is room for one more, returns how many have been refused since the last.
    pub fn admit(&self) -> Option<u64> {
        let mut second = self.second.lock().unwrap_or_else(PoisonError::into_inner);
        if second.since.elapsed() >= Duration::from_secs(1) {
            (second.since, second.admitted) = (Stopwatch::start(), 0);
        }
        if second.admitted == self.per_second {
            second.refused += 1;
            return None;
        }
        second.admitted += 1;
        Some(std::mem::take(&mut second.refused))
    }
}
