//! One user's rates on this member, each a token bucket that holds one second's worth.
//!
//! A response's size is known only once it has been sent. So a bucket of bytes admits any call while it is
//! not empty, and then goes into debt, which is why no stock rate limiter serves here.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use quorate_model::{Error, LimitBound};
use quorate_proto::quoratepb::LimitMeasure::{self, BytesPerSecond};
use quorate_runtime::{Clock, Time};

use super::limit_reports::LimitReports;

pub struct RateMeter {
    buckets: Mutex<Vec<TokenBucket>>,
    clock: Clock,
    reports: Arc<LimitReports>,
}

struct TokenBucket {
    bound: LimitBound,
    tokens: f64,
    filled_at: Time,
    /// In the second of `filled_at`, and in the one before.
    used: [u64; 2],
}

impl TokenBucket {
    fn full(bound: LimitBound, now: Time) -> Self {
        Self { tokens: bound.max as f64, bound, filled_at: now, used: [0; 2] }
    }

    fn fill(&mut self, now: Time) {
        let (max, now) = (self.bound.max as f64, now.max(self.filled_at));
        self.tokens = max.min(self.tokens + (now - self.filled_at).as_secs_f64() * max);
        self.used = match now.0.as_secs() - self.filled_at.0.as_secs() {
            0 => self.used,
            1 => [0, self.used[0]],
            _ => [0; 2],
        };
        self.filled_at = now;
    }

    fn is_empty(&self) -> bool {
        self.tokens < 1.0
    }

    /// A limit that only warns takes nothing for a call that it would have refused.
    fn take(&mut self, amount: u64) {
        self.used[0] += amount;
        if !(self.bound.warn_only && self.is_empty()) {
            self.tokens -= amount as f64;
        }
    }
}

impl RateMeter {
    pub fn new(clock: Clock, reports: Arc<LimitReports>) -> Self {
        Self { buckets: Mutex::default(), clock, reports }
    }

    fn filled(&self) -> MutexGuard<'_, Vec<TokenBucket>> {
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.clock.now();
        buckets.iter_mut().for_each(|bucket| bucket.fill(now));
        buckets
    }

    /// A bucket whose bound is unchanged keeps its level.
    pub fn set_bounds(&self, bounds: Vec<LimitBound>) {
        let mut buckets = self.filled();
        buckets.retain(|bucket| bounds.contains(&bucket.bound));
        for bound in bounds {
            if !buckets.iter().any(|bucket| bucket.bound == bound) {
                buckets.push(TokenBucket::full(bound, self.clock.now()));
            }
        }
    }

    /// A call that is refused takes nothing. The error comes with the limit that has caused it.
    pub fn admit(
        &self,
        calls: LimitMeasure,
        bytes: u64,
        user: &str,
    ) -> Result<(), (Error, String)> {
        let mut buckets = self.filled();
        let applies =
            |bucket: &TokenBucket| [calls, BytesPerSecond].contains(&bucket.bound.measure);
        let mut passed = buckets.iter().filter(|bucket| applies(bucket) && bucket.is_empty());
        if let Some(TokenBucket { bound, .. }) =
            passed.clone().find(|bucket| !bucket.bound.warn_only)
        {
            self.reports.add(bound, user);
            return Err((Error::TooManyRequests, bound.to_string()));
        }
        passed.by_ref().for_each(|bucket| self.reports.add(&bucket.bound, user));
        for bucket in buckets.iter_mut().filter(|bucket| applies(bucket)) {
            bucket.take(if bucket.bound.measure == BytesPerSecond { bytes } else { 1 });
        }
        Ok(())
    }

    pub fn add_response(&self, bytes: u64) {
        let mut buckets = self.filled();
        buckets
            .iter_mut()
            .filter(|b| b.bound.measure == BytesPerSecond)
            .for_each(|b| b.take(bytes));
    }

    /// In the last whole second.
    pub fn used(&self, measure: LimitMeasure) -> u64 {
        self.filled()
            .iter()
            .filter(|b| b.bound.measure == measure)
            .map(|b| b.used[1])
            .max()
            .unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use quorate_proto::quoratepb::LimitKind;

    use super::*;

    /// How many of the calls pass, with one each millisecond for ten seconds.
    fn passing(max: u64, warn_only: bool, amount: u64) -> usize {
        let bound = LimitBound {
            kind: LimitKind::User,
            name: "u".into(),
            measure: BytesPerSecond,
            max,
            warn_only,
        };
        let mut bucket = TokenBucket::full(bound, Time::default());
        let passes = |ms: &u64| {
            bucket.fill(Time(Duration::from_millis(*ms)));
            let passes = !bucket.is_empty();
            bucket.take(if passes || warn_only { amount } else { 0 });
            passes
        };
        (0..10_000).filter(passes).count()
    }

    #[test]
    fn a_rate_holds_after_a_burst_of_one_second_however_large_the_calls() {
        for warn_only in [false, true] {
            assert_eq!(passing(100, warn_only, 1), 1099);
            assert_eq!(passing(100, warn_only, 500), 3);
            assert_eq!(passing(0, warn_only, 1), 0);
        }
    }
}
