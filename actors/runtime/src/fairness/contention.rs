//! Whether anybody would gain if the heavy callers were held back.
//!
//! For a second after it has asked much of a resource, a share is *heavy* in it. Any other share that has
//! made a call within the last second is *light* in it. So a caller who is alone is never held back, and
//! nor are callers who are all alike.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::share::{Resource, Share, ShareState};
use crate::{Clock, Time};

const MEMORY_MS: u64 = 1000;
/// A share takes the lock at most this often.
const REFRESH_MS: u64 = 100;
const CALLERS_KEPT: usize = 16;

pub struct Contention {
    clock: Clock,
    /// Some that have called lately. One light share among them is enough.
    callers: Mutex<VecDeque<Arc<ShareState>>>,
    /// By [`Resource`].
    light_until: [AtomicU64; 2],
    heavy_until: [AtomicU64; 2],
    peer_light_until: AtomicU64,
}

fn is_light(share: &ShareState, resource: Resource) -> bool {
    share.heavy_until[resource as usize].load(Relaxed) <= share.called_at.load(Relaxed)
}

impl Contention {
    pub fn new(clock: Clock) -> Self {
        let (callers, light_until, heavy_until, peer_light_until) = Default::default();
        Self { clock, callers, light_until, heavy_until, peer_light_until }
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// It begins above zero, which stands for never.
    fn ms(now: Time) -> u64 {
        (now.0 + Duration::from_millis(MEMORY_MS)).as_millis() as u64
    }

    pub fn note_call(&self, share: &Share, now: Time) {
        let (Some(share), now) = (&share.0, Self::ms(now)) else { return };
        if now < share.called_at.load(Relaxed) + REFRESH_MS {
            return;
        }
        share.called_at.store(now, Relaxed);
        self.update_callers(|callers| {
            callers.retain(|other| !Arc::ptr_eq(other, share));
            if callers.len() == CALLERS_KEPT {
                let is_heavy = |other: &Arc<_>| Resource::ALL.iter().any(|r| !is_light(other, *r));
                callers.remove(callers.iter().position(is_heavy).unwrap_or(0));
            }
            callers.push_back(share.clone());
        });
    }

    pub fn note_heavy(&self, share: &Share, resource: Resource, now: Time) {
        let (Some(share), until) = (&share.0, Self::ms(now) + MEMORY_MS) else { return };
        if until >= share.heavy_until[resource as usize].load(Relaxed) + REFRESH_MS {
            share.heavy_until[resource as usize].store(until, Relaxed);
            self.heavy_until[resource as usize].store(until, Relaxed);
            self.update_callers(|_| {});
        }
    }

    fn update_callers(&self, change: impl FnOnce(&mut VecDeque<Arc<ShareState>>)) {
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut callers);
        for resource in Resource::ALL {
            let light = callers.iter().filter(|share| is_light(share, resource));
            let until = light.map(|share| share.called_at.load(Relaxed) + MEMORY_MS).max();
            self.light_until[resource as usize].store(until.unwrap_or(0), Relaxed);
        }
    }

    /// Every member applies every write, so a peer's callers wait for this member's writers too.
    pub fn note_light_peer(&self, now: Time) {
        self.peer_light_until.store(Self::ms(now) + MEMORY_MS, Relaxed);
    }

    pub fn is_heavy(&self, share: &Share, resource: Resource, now: Time) -> bool {
        let until = share.0.as_ref().map(|share| &share.heavy_until[resource as usize]);
        until.is_some_and(|until| Self::ms(now) < until.load(Relaxed))
    }

    pub fn has_heavy(&self, resource: Resource, now: Time) -> bool {
        Self::ms(now) < self.heavy_until[resource as usize].load(Relaxed)
    }

    /// Among this member's own callers.
    pub fn has_light(&self, resource: Resource, now: Time) -> bool {
        Self::ms(now) < self.light_until[resource as usize].load(Relaxed)
    }

    pub fn has_light_peer(&self, now: Time) -> bool {
        Self::ms(now) < self.peer_light_until.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::Resource::{LongReads, Writes};
    use super::*;
    use crate::fairness::ShareId;

    fn at(ms: u64) -> Time {
        Time(Duration::from_millis(ms))
    }

    #[test]
    fn heavy_callers_are_no_reason_to_hold_each_other_back_and_do_not_hide_a_light_one() {
        let contention = Contention::new(Clock::start());
        let shares = Vec::from_iter((1..=100).map(|id| Share::new(ShareId(id))));
        let flood = |now| {
            for share in &shares {
                contention.note_call(share, now);
                contention.note_heavy(share, Writes, now);
            }
        };
        flood(at(0));
        assert!(contention.has_heavy(Writes, at(1)) && !contention.has_light(Writes, at(1)));
        assert!(contention.has_light(LongReads, at(1)));

        contention.note_call(&Share::new(ShareId(101)), at(200));
        flood(at(1100));
        assert_eq!([1199, 1200].map(|ms| contention.has_light(Writes, at(ms))), [true, false]);

        contention.note_call(&shares[0], at(2100));
        assert!(contention.has_light(Writes, at(2100)) && !contention.has_heavy(Writes, at(2100)));
    }
}
