//! A semaphore that serves shares by start-time fair queueing (Goyal, Vin and Cheng, 1996).
//!
//! Each share has a *tag*, which rises by what it is granted. The waiting share with the lowest tag goes
//! next. A share that arrives takes the semaphore's *virtual time* as its tag, so it earns nothing by
//! having been away, and does not wait for the queue of another:
//!
//! ```text
//! a asks for 10, 10, 10     a's tags   0         10                     20
//! b then asks for 4, 4, 4   b's tags      0   4       8
//! granted                              a  b   b   b   a                 a
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::oneshot;

use super::share::ShareId;

/// Tags count in fractions of a unit, since the virtual time may rise by one share's part of a grant.
const TAGS_PER_UNIT: u128 = 1 << 20;

#[derive(Clone)]
pub struct FairSemaphore(Arc<Mutex<FairQueue>>);

/// Its units return when it is dropped.
pub struct FairPermit {
    semaphore: FairSemaphore,
    share: ShareId,
    units: usize,
    surcharge: usize,
}

#[derive(Default)]
struct FairQueue {
    free: usize,
    share_max: usize,
    virtual_time: u128,
    last_ticket: u64,
    /// Those that hold units or wait.
    shares: BTreeMap<ShareId, ShareQueue>,
    /// Those whose first waiter would be within `share_max`, by tag and ticket.
    ready: BTreeSet<ReadyShare>,
}

type ReadyShare = (u128, u64, ShareId);
type Granted = (ShareId, usize, oneshot::Sender<FairPermit>);

#[derive(Default)]
struct ShareQueue {
    held: usize,
    tag: u128,
    /// By ticket.
    waiting: BTreeMap<u64, (usize, oneshot::Sender<FairPermit>)>,
    place: Option<ReadyShare>,
}

impl ShareQueue {
    fn may_take(&self, units: usize, share_max: usize) -> bool {
        self.held == 0 || self.held + units <= share_max
    }
}

impl FairQueue {
    fn grant(&mut self, id: ShareId, units: usize, start: u128) {
        let (share, cost) = (self.shares.entry(id).or_default(), units as u128 * TAGS_PER_UNIT);
        (share.held, share.tag) = (share.held + units, start + cost);
        (self.free, self.virtual_time) = (self.free - units, self.virtual_time.max(start));
        // Or shares that keep coming and going would pass a waiting one for ever.
        if share.waiting.is_empty() && !self.ready.is_empty() {
            self.virtual_time += cost / self.shares.len() as u128;
        }
    }

    fn try_grant(&mut self, id: ShareId, units: usize) -> bool {
        let share = self.shares.get(&id);
        let tag = share.map_or(0, |share| share.tag).max(self.virtual_time);
        let is_next = units <= self.free
            && share.is_none_or(|s| s.waiting.is_empty() && s.may_take(units, self.share_max))
            && self.ready.first().is_none_or(|(first, ..)| tag < *first);
        if is_next {
            self.grant(id, units, tag);
        }
        is_next
    }

    /// Brings `shares` and `ready` into line with a change to this share.
    fn update(&mut self, id: ShareId) {
        let Some(share) = self.shares.get_mut(&id) else { return };
        let first = share.waiting.first_key_value();
        let first = first.filter(|(_, (units, _))| share.may_take(*units, self.share_max));
        let ticket = first.map(|(ticket, _)| *ticket);
        if let Some(place) = share.place.take() {
            self.ready.remove(&place);
        } else {
            share.tag = share.tag.max(self.virtual_time);
        }
        share.place = ticket.map(|ticket| (share.tag, ticket, id));
        self.ready.extend(share.place);
        if share.held == 0 && share.waiting.is_empty() {
            self.shares.remove(&id);
        }
    }

    /// A waiter for whom too little is free holds up those after it, or it might never get enough.
    fn next_grant(&mut self) -> Option<Granted> {
        let &(tag, _, id) = self.ready.first()?;
        let first = self.shares.get_mut(&id)?.waiting.first_entry()?;
        let (units, waiter) = Some(first).filter(|first| first.get().0 <= self.free)?.remove();
        self.grant(id, units, tag);
        self.update(id);
        Some((id, units, waiter))
    }
}

impl FairSemaphore {
    pub fn new(units: usize) -> Self {
        let queue = FairQueue { free: units, share_max: units, ..FairQueue::default() };
        Self(Arc::new(Mutex::new(queue)))
    }

    /// No share gets more than this at a time, unless in a single permit.
    pub fn set_share_max(&self, units: usize) {
        self.change(|queue| {
            queue.share_max = units;
            Vec::from_iter(queue.shares.keys().copied())
                .into_iter()
                .for_each(|id| queue.update(id));
        });
    }

    /// How much the share holds.
    pub fn held_by(&self, share: ShareId) -> usize {
        self.change(|queue| queue.shares.get(&share).map_or(0, |share| share.held))
    }

    pub fn try_acquire(&self, share: ShareId, units: usize) -> Option<FairPermit> {
        self.change(|queue| queue.try_grant(share, units)).then(|| self.permit(share, units))
    }

    /// `units` must be no more than the semaphore was made with.
    pub async fn acquire(&self, share: ShareId, units: usize) -> FairPermit {
        if let Some(permit) = self.try_acquire(share, units) {
            return permit;
        }
        let (waiter, permit) = oneshot::channel();
        let ticket = self.change(|queue| {
            queue.last_ticket += 1;
            queue
                .shares
                .entry(share)
                .or_default()
                .waiting
                .insert(queue.last_ticket, (units, waiter));
            queue.update(share);
            queue.last_ticket
        });
        let mut waiting = QueuedWaiter { semaphore: self, share, ticket: Some(ticket) };
        let permit = permit.await.expect("a waiter leaves the queue only with its permit");
        waiting.ticket = None;
        permit
    }

    fn permit(&self, share: ShareId, units: usize) -> FairPermit {
        FairPermit { semaphore: self.clone(), share, units, surcharge: 0 }
    }

    fn change<T>(&self, change: impl FnOnce(&mut FairQueue) -> T) -> T {
        let mut queue = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut queue);
        let grants = Vec::from_iter(std::iter::from_fn(|| queue.next_grant()));
        drop(queue);
        for (share, units, waiter) in grants {
            // If the waiter has just left, the permit is dropped here, which takes the lock.
            let _ = waiter.send(self.permit(share, units));
        }
        result
    }
}

/// Takes a waiter that has given up out of the queue.
struct QueuedWaiter<'a> {
    semaphore: &'a FairSemaphore,
    share: ShareId,
    ticket: Option<u64>,
}

impl Drop for QueuedWaiter<'_> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        self.semaphore.change(|queue| {
            queue.shares.entry(self.share).and_modify(|share| _ = share.waiting.remove(&ticket));
            queue.update(self.share);
        });
    }
}

impl FairPermit {
    pub fn units(&self) -> usize {
        self.units
    }

    /// Takes more, unless that would mean waiting.
    pub fn try_grow(&mut self, units: usize) -> bool {
        let has_grown = self.semaphore.change(|queue| queue.try_grant(self.share, units));
        self.units += if has_grown { units } else { 0 };
        has_grown
    }

    /// For a cost that is known only afterwards, such as the time for which a thread was used.
    pub fn add_surcharge(&mut self, units: usize) {
        self.surcharge += units;
    }
}

impl Drop for FairPermit {
    fn drop(&mut self) {
        self.semaphore.change(|queue| {
            let share = queue.shares.get_mut(&self.share).expect("it holds this permit");
            share.held -= self.units;
            share.tag += self.surcharge as u128 * TAGS_PER_UNIT;
            queue.free += self.units;
            queue.update(self.share);
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::BoxFuture;

    use super::*;

    fn wait(semaphore: &FairSemaphore, share: u64, units: usize) -> BoxFuture<'_, FairPermit> {
        let mut waiter = semaphore.acquire(ShareId(share), units).boxed();
        assert!((&mut waiter).now_or_never().is_none());
        waiter
    }

    /// Each permit is returned at once.
    fn order(mut waiters: Vec<BoxFuture<'_, FairPermit>>) -> Vec<u64> {
        let next = || {
            let ready =
                |(place, waiter): (usize, _)| Some((place, FutureExt::now_or_never(waiter)?));
            let (place, permit) = waiters.iter_mut().enumerate().find_map(ready)?;
            drop(waiters.remove(place));
            Some(permit.share.0)
        };
        Vec::from_iter(std::iter::from_fn(next))
    }

    #[test]
    fn shares_are_served_by_cost_and_not_by_count_or_arrival() {
        let semaphore = FairSemaphore::new(30);
        let all = semaphore.try_acquire(ShareId(9), 30);
        let asked = [(1, 30); 3].into_iter().chain([(2, 16); 6]);
        let waiters = asked.map(|(share, units)| wait(&semaphore, share, units)).collect();
        drop(all);
        assert_eq!(order(waiters), [1, 2, 2, 1, 2, 2, 1, 2, 2]);
        assert!(semaphore.0.lock().unwrap().shares.is_empty());
    }

    #[test]
    fn a_share_at_its_maximum_holds_up_only_itself() {
        let semaphore = FairSemaphore::new(100);
        semaphore.set_share_max(10);
        let _large = semaphore.try_acquire(ShareId(1), 50).unwrap();
        let mut next = wait(&semaphore, 1, 1);
        assert!(semaphore.try_acquire(ShareId(2), 10).is_some());
        assert!((&mut next).now_or_never().is_none());
        semaphore.set_share_max(51);
        assert!(next.now_or_never().is_some());
    }

    #[test]
    fn a_large_request_is_neither_starved_nor_in_the_way_once_it_gives_up() {
        let semaphore = FairSemaphore::new(10);
        let mut all = semaphore.try_acquire(ShareId(9), 5).unwrap();
        assert!(all.try_grow(5) && !all.try_grow(1));
        let [first, small, second] =
            [(1, 10), (2, 1), (1, 10)].map(|(id, n)| wait(&semaphore, id, n));
        drop(all);
        drop(first.now_or_never().unwrap());
        let passing = (3..1000).take_while(|id| semaphore.try_acquire(ShareId(*id), 1).is_some());
        assert!((1..=30).contains(&passing.count()));
        drop(small);
        drop(second.now_or_never().unwrap());

        let _small = semaphore.try_acquire(ShareId(1), 1).unwrap();
        let (large, after) = (wait(&semaphore, 2, 10), wait(&semaphore, 3, 1));
        drop(large);
        assert!(after.now_or_never().is_some());
    }
}
