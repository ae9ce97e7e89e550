//! Which writes go on to the log, and when. Overload has to wait here, where a write can still be refused for
//! certain, and where the lessor's expiries do not queue behind it. Those who wait are served by shares.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use prometheus::IntGauge;
use quorate_model::Error;
use quorate_runtime::fairness::Resource::Writes;
use quorate_runtime::fairness::{Contention, FairPermit, FairSemaphore, Share};
use quorate_runtime::{Metrics, Time};

use super::write_window::{WINDOW_BYTES_MIN, WriteWindow};

/// Writes may take this much memory, waiting or under way. Past it they are refused at once.
const HELD_BYTES_MAX: usize = 128 << 20;
/// But there is this much more for the shares that hold no more than the other.
const RESERVE_BYTES: usize = 16 << 20;
const RESERVE_SHARE_BYTES: usize = 2 << 20;
/// This much of them may be under way. A larger one goes alone.
const UNDER_WAY_BYTES_MAX: usize = 16 << 20;
/// What a write takes beyond its own bytes.
const OVERHEAD_BYTES: usize = 4 << 10;
/// For so long a share's load is compared with the greatest that any has had.
const PEAK_MEMORY: Duration = Duration::from_secs(1);

pub struct Admission {
    held_bytes: AtomicUsize,
    under_way: FairSemaphore,
    contention: Arc<Contention>,
    peak_load: Mutex<(usize, Time)>,
    /// Only while a heavy writer runs beside a light caller. The flag spares all other writes the lock.
    window: Mutex<Option<WriteWindow>>,
    has_window: AtomicBool,
    window_bytes: IntGauge,
}

/// A write that waits or is under way.
pub struct HeldWrite<'a> {
    admission: &'a Admission,
    share: &'a Share,
    bytes: usize,
    cost: usize,
    /// If there was a window then.
    admitted: Option<Time>,
}

impl Admission {
    pub fn new(contention: Arc<Contention>, metrics: &Metrics) -> Self {
        let (held_bytes, peak_load, window, has_window) = Default::default();
        let window_bytes = metrics.gauge(
            "quorate_write_window_bytes",
            "How much of its writes each caller may have under way, or 0 if nobody is held back.",
        );
        let under_way = FairSemaphore::new(UNDER_WAY_BYTES_MAX);
        Self { held_bytes, under_way, contention, peak_load, window, has_window, window_bytes }
    }

    /// The first is for the caller to hold until the outcome, and the second travels with the proposal.
    pub async fn admit<'a>(
        &'a self,
        share: &'a Share,
        bytes: usize,
        timeout: Duration,
    ) -> Result<(HeldWrite<'a>, FairPermit), Error> {
        let (bytes, cost) = (bytes + OVERHEAD_BYTES, bytes + OVERHEAD_BYTES + share.apply_cost());
        let (all_bytes, load) =
            (self.held_bytes.fetch_add(bytes, Relaxed) + bytes, share.add_write(cost));
        let mut held = HeldWrite { admission: self, share, bytes, cost, admitted: None };
        if all_bytes > HELD_BYTES_MAX + if load <= RESERVE_SHARE_BYTES { RESERVE_BYTES } else { 0 }
        {
            return Err(Error::TooManyRequests);
        }
        // A share with a single write cannot be held back.
        if load > WINDOW_BYTES_MIN && load > cost {
            self.note_load(share, load);
        }
        let units = cost.min(UNDER_WAY_BYTES_MAX);
        let permit = match self.under_way.try_acquire(share.id(), units) {
            Some(permit) => permit,
            None => {
                let turn = tokio::time::timeout(timeout, self.under_way.acquire(share.id(), units));
                Box::pin(turn).await.map_err(|_| Error::TooManyRequests)?
            }
        };
        held.admitted = self.has_window.load(Relaxed).then(|| self.contention.now());
        Ok((held, permit))
    }

    /// A share is heavy if it has half as much waiting or under way as the one with the most.
    fn note_load(&self, share: &Share, load: usize) {
        let now = self.contention.now();
        let mut peak = self.peak_load.lock().unwrap_or_else(PoisonError::into_inner);
        if load >= peak.0 || now - peak.1 > PEAK_MEMORY {
            *peak = (load, now);
        }
        let is_heavy = 2 * load >= peak.0;
        drop(peak);
        if is_heavy {
            self.contention.note_heavy(share, Writes, now);
        }
        if !self.has_window.load(Relaxed) && self.is_contended(now) {
            self.change_window(|window| {
                window.replace(WriteWindow::new(UNDER_WAY_BYTES_MAX, now)).is_none()
            });
        }
    }

    fn is_contended(&self, now: Time) -> bool {
        let contention = &self.contention;
        contention.has_heavy(Writes, now)
            && (contention.has_light(Writes, now) || contention.has_light_peer(now))
    }

    /// `change` says whether the window's size may have changed.
    fn change_window(&self, change: impl FnOnce(&mut Option<WriteWindow>) -> bool) {
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        if change(&mut window) {
            let bytes = window.as_ref().map(WriteWindow::bytes);
            self.has_window.store(bytes.is_some(), Relaxed);
            self.window_bytes.set(bytes.unwrap_or(0) as i64);
            self.under_way.set_share_max(bytes.unwrap_or(UNDER_WAY_BYTES_MAX));
        }
    }
}

impl Drop for HeldWrite<'_> {
    fn drop(&mut self) {
        let admission = self.admission;
        admission.held_bytes.fetch_sub(self.bytes, Relaxed);
        self.share.remove_write(self.cost);
        if admission.has_window.load(Relaxed) {
            let now = admission.contention.now();
            let is_over = !admission.is_contended(now) || admission.held_bytes.load(Relaxed) == 0;
            admission.change_window(|window| match (window.as_mut(), self.admitted) {
                _ if is_over => window.take().is_some(),
                (Some(window), Some(admitted)) => window.add_write(admitted, now),
                _ => false,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use quorate_runtime::Clock;
    use quorate_runtime::fairness::ShareId;
    use tokio::time::Instant;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(2);

    fn start() -> (Admission, [Share; 2]) {
        let admission =
            Admission::new(Arc::new(Contention::new(Clock::start())), &Metrics::default());
        (admission, [1, 2].map(|id| Share::new(ShareId(id))))
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_waits_its_turn_for_a_while_and_one_without_room_does_not_wait() {
        let ((admission, [share, _]), began) = (start(), Instant::now());
        let admit = |bytes| admission.admit(&share, bytes, TIMEOUT);
        let largest = admit(64 << 20).await.unwrap();
        assert_eq!(admit(64 << 20).await.err(), Some(Error::TooManyRequests));
        assert_eq!(began.elapsed(), Duration::ZERO);
        assert_eq!(admit(1).await.err(), Some(Error::TooManyRequests));
        assert_eq!(began.elapsed(), TIMEOUT);
        let (next, ()) = tokio::join!(admit(1), async { drop(largest) });
        assert!(next.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_that_has_taken_all_the_memory_neither_shuts_out_nor_goes_before_another_caller()
     {
        let (admission, [flood, light]) = start();
        let mebibyte = || admission.admit(&flood, (1 << 20) - OVERHEAD_BYTES, TIMEOUT).boxed();
        let mut writes = Vec::from_iter((0..128).map(|_| mebibyte()));
        let mut under_way = Vec::from_iter(writes.iter_mut().filter_map(FutureExt::now_or_never));
        assert_eq!(under_way.len(), 16);
        assert_eq!(mebibyte().await.err(), Some(Error::TooManyRequests));
        let (own, ()) =
            tokio::join!(admission.admit(&light, 100, TIMEOUT), async { drop(under_way.pop()) });
        assert!(own.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_is_held_to_a_window_only_beside_a_light_caller() {
        for (has_company, expected) in [(false, 1000), (true, 8)] {
            let (admission, [flood, light]) = start();
            // A time to come, so that the test does not depend on how fast it runs.
            let later = admission.contention.now() + Duration::from_secs(3600);
            admission.contention.note_heavy(&flood, Writes, later);
            admission.contention.note_call(if has_company { &light } else { &flood }, later);
            let admitted =
                (0..1000).filter_map(|_| admission.admit(&flood, 256, TIMEOUT).now_or_never());
            assert_eq!(Vec::from_iter(admitted).len(), expected);
        }
    }
}
