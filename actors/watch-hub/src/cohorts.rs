//! Schedules the watchers that are behind. A *cohort* is a set of them, from any streams, that share one
//! cursor in the history, so one scan serves them all.
//!
//! A cohort that reaches the cursor of another merges with it:
//!
//! ```text
//! revision   10        50        90      100, the hub's
//!            {a, b}    {c}       {d}
//!            ────────▶ {a, b, c}
//!                      ────────▶ {a, b, c, d}
//!                                ──────▶ all four are live
//! ```
//!
//! Cohorts take turns, chosen by two rules in alternation. One is an *elevator*, as in disk scheduling:
//! it goes from the lowest cursor upwards, and takes along all that it passes. However many watchers are
//! behind, and wherever, that costs one scan. The other takes shares in rotation, and of each the cohort
//! that has waited longest. So `d` need not wait for the elevator to come all the way from 10, nor for
//! thousands of cohorts of another caller.
//!
//! Watchers whose stream has no room in its window are split off into a paused cohort, which delays
//! nobody, and runs again once the client has read.

use std::collections::{BTreeMap, BTreeSet};

use quorate_messages::watch::StreamId;
use quorate_model::{KeyRange, Revision};
use quorate_runtime::fairness::ShareId;

use crate::WatchId;
use crate::index::RangeIndex;
use crate::streams::WatchKey;
use crate::watcher::Watcher;

/// A stream's watchers that fall behind within this many revisions are paused together.
const NEARBY_REVISIONS: i64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CohortId(u64);

/// A place in a queue: that of a stream's paused cohorts, or that of those that can run. The two numbers
/// are the round of the rotation, and the order of arrival.
type QueuePosition = (Option<StreamId>, u64, u64);

#[derive(Default)]
pub struct Cohort {
    /// Its watchers have been sent all before this revision.
    pub cursor: Revision,
    pub index: RangeIndex<WatchKey>,
    /// Each one's range, and whether it asked for `prev_kv`.
    watchers: BTreeMap<WatchKey, (KeyRange, bool)>,
    with_previous_count: usize,
    /// Whose turns it takes: of its watchers' shares, the one that was least ahead when they met.
    share: ShareId,
    /// `None` during its turn.
    position: Option<QueuePosition>,
}

impl Cohort {
    pub fn wants_previous(&self) -> bool {
        self.with_previous_count > 0
    }

    pub fn watchers(&self) -> impl Iterator<Item = WatchKey> {
        self.watchers.keys().copied()
    }

    pub fn is_only_of(&self, stream: StreamId) -> bool {
        let ends = [self.watchers.first_key_value(), self.watchers.last_key_value()];
        ends.into_iter().flatten().all(|((own, _), _)| *own == stream)
    }

    fn insert(&mut self, key: WatchKey, (range, with_previous): (KeyRange, bool)) {
        self.index.insert(&range, key);
        self.with_previous_count += usize::from(with_previous);
        self.watchers.insert(key, (range, with_previous));
    }

    fn remove(&mut self, key: WatchKey) -> Option<(KeyRange, bool)> {
        let (range, with_previous) = self.watchers.remove(&key)?;
        self.index.remove(&range, key);
        self.with_previous_count -= usize::from(with_previous);
        Some((range, with_previous))
    }
}

#[derive(Default)]
pub struct Cohorts {
    all: BTreeMap<CohortId, Cohort>,
    of_watcher: BTreeMap<WatchKey, CohortId>,
    queues: BTreeMap<QueuePosition, CohortId>,
    /// Those that can run and wait for a turn. No two of them have the same cursor.
    by_cursor: BTreeMap<Revision, CohortId>,
    /// Numbers both cohorts and queue positions.
    last_number: u64,
    round: u64,
    /// The last round in which each share has taken a place.
    last_rounds: BTreeMap<ShareId, u64>,
    elevator_at: Revision,
    is_elevator_turn: bool,
}

impl Cohorts {
    pub fn can_run(&self) -> bool {
        !self.by_cursor.is_empty()
    }

    pub fn get(&self, id: CohortId) -> Option<&Cohort> {
        self.all.get(&id)
    }

    pub fn cursor_of(&self, key: WatchKey) -> Option<Revision> {
        self.of_watcher.get(&key).map(|id| self.all[id].cursor)
    }

    pub fn lowest_cursor(&self) -> Option<Revision> {
        self.all.values().map(|cohort| cohort.cursor).min()
    }

    fn queue(&self, of: Option<StreamId>) -> impl DoubleEndedIterator<Item = CohortId> {
        self.queues.range((of, 0, 0)..=(of, u64::MAX, u64::MAX)).map(|(_, id)| *id)
    }

    pub fn has_paused(&self, stream: StreamId) -> bool {
        self.queue(Some(stream)).next().is_some()
    }

    /// The lowest cursor above `cursor` that a cohort waits at.
    pub fn cursor_after(&self, cursor: Revision) -> Option<Revision> {
        self.by_cursor.range(cursor.next()..).next().map(|(cursor, _)| *cursor)
    }

    /// For a watcher that needs all from `next` on. If `paused`, it waits for [`Self::resume`].
    pub fn add(&mut self, key: WatchKey, watcher: &Watcher, next: Revision, paused: bool) {
        let queue = paused.then_some(key.0);
        let is_nearby =
            |id: &CohortId| (0..NEARBY_REVISIONS).contains(&(next.0 - self.all[id].cursor.0));
        let found = match queue {
            Some(_) => self.queue(queue).next_back().filter(is_nearby),
            None => self.by_cursor.get(&next).copied(),
        };
        let id = found.unwrap_or_else(|| {
            let id = self.create(next, watcher.share);
            self.enqueue(id, queue);
            id
        });
        self.join(id, key, (watcher.range.clone(), watcher.prev_kv));
        if !paused && self.last_round(watcher.share) < self.last_round(self.all[&id].share) {
            self.cohort(id).share = watcher.share;
            let position = self.dequeue(id).expect("it was waiting");
            self.place_no_later(id, position);
        }
    }

    /// A cohort ends with its last watcher.
    pub fn remove(&mut self, key: WatchKey) {
        let Some(id) = self.of_watcher.remove(&key) else { return };
        let cohort = self.cohort(id);
        cohort.remove(key);
        if cohort.watchers.is_empty() {
            self.dequeue(id);
            self.all.remove(&id);
        }
    }

    /// Ends a cohort that is having its turn, and in the elevator's turn sends that back to the start. Returns its watchers.
    pub fn dissolve(&mut self, id: CohortId) -> Vec<WatchKey> {
        if self.is_elevator_turn {
            self.elevator_at = Revision(0);
        }
        let watchers = Vec::from_iter(self.all.remove(&id).iter().flat_map(Cohort::watchers));
        watchers.iter().for_each(|key| _ = self.of_watcher.remove(key));
        watchers
    }

    /// Takes a stream's watchers, which need all from `next` on, out of a cohort that is having its
    /// turn. False if that leaves it none, which ends the turn.
    pub fn pause(
        &mut self,
        id: CohortId,
        (stream, share): (StreamId, ShareId),
        next: Revision,
    ) -> bool {
        let cohort = self.cohort(id);
        if cohort.is_only_of(stream) {
            (cohort.cursor, cohort.share) = (next, share);
            self.enqueue(id, Some(stream));
            return false;
        }
        let own = cohort.watchers.range((stream, WatchId(i64::MIN))..=(stream, WatchId(i64::MAX)));
        let (keys, paused) = (Vec::from_iter(own.map(|(key, _)| *key)), self.create(next, share));
        for key in keys {
            let watcher = self.cohort(id).remove(key).expect("it was just found");
            self.join(paused, key, watcher);
        }
        self.enqueue(paused, Some(stream));
        true
    }

    /// Lets the cohort run that the stream has had paused longest. One at a time, so that each has
    /// its chance at the window.
    pub fn resume(&mut self, stream: StreamId) {
        let Some(id) = self.queue(Some(stream)).next() else { return };
        self.dequeue(id);
        self.wait_for_turn(id);
    }

    pub fn begin_turn(&mut self) -> Option<CohortId> {
        self.is_elevator_turn = !self.is_elevator_turn;
        let id = if self.is_elevator_turn {
            let next = self.by_cursor.range(self.elevator_at..).next();
            *next.or(self.by_cursor.first_key_value())?.1
        } else {
            self.queue(None).next()?
        };
        if let Some((_, round, _)) = self.dequeue(id).filter(|_| !self.is_elevator_turn) {
            self.round = self.round.max(round);
        }
        if self.last_rounds.len() > 2 * self.all.len() {
            let waiting = BTreeSet::from_iter(self.all.values().map(|cohort| cohort.share));
            self.last_rounds.retain(|share, _| waiting.contains(share));
        }
        if self.is_elevator_turn {
            self.elevator_at = self.all[&id].cursor.next();
        } else if self.all[&id].cursor == self.elevator_at {
            // The elevator would otherwise go on without those that it has gathered, or stay behind.
            self.is_elevator_turn = true;
        }
        Some(id)
    }

    /// Moves the cohort that is having its turn, and returns what it has become by merging.
    pub fn advance(&mut self, id: CohortId, cursor: Revision) -> CohortId {
        self.cohort(id).cursor = cursor;
        if self.is_elevator_turn {
            self.elevator_at = cursor;
        }
        let Some(&other) = self.by_cursor.get(&cursor) else { return id };
        self.dequeue(other);
        self.merge(id, other)
    }

    /// Also ends a turn.
    pub fn wait_for_turn(&mut self, id: CohortId) {
        let Some(cohort) = self.all.get(&id) else { return };
        let cursor = cohort.cursor;
        let Some(&other) = self.by_cursor.get(&cursor) else { return self.enqueue(id, None) };
        // The one that was there keeps its place, or a steady flow of new watchers could hold it back.
        let position = self.dequeue(other).expect("it was waiting");
        let merged = self.merge(id, other);
        self.place_no_later(merged, position);
    }

    fn last_round(&self, share: ShareId) -> u64 {
        self.last_rounds.get(&share).map_or(self.round, |last| self.round.max(*last))
    }

    fn place_no_later(&mut self, id: CohortId, position: QueuePosition) {
        if self.last_round(self.all[&id].share) + 1 < position.1 {
            self.enqueue(id, None);
        } else {
            self.place(id, position);
        }
    }

    fn cohort(&mut self, id: CohortId) -> &mut Cohort {
        self.all.get_mut(&id).expect("an id is not used after its cohort's end")
    }

    fn create(&mut self, cursor: Revision, share: ShareId) -> CohortId {
        self.last_number += 1;
        self.all.insert(CohortId(self.last_number), Cohort { cursor, share, ..Cohort::default() });
        CohortId(self.last_number)
    }

    fn join(&mut self, id: CohortId, key: WatchKey, watcher: (KeyRange, bool)) {
        self.cohort(id).insert(key, watcher);
        self.of_watcher.insert(key, id);
    }

    /// The smaller moves, so that no watcher does so often. Neither may be in a queue.
    fn merge(&mut self, one: CohortId, other: CohortId) -> CohortId {
        let is_smaller = self.all[&one].watchers.len() < self.all[&other].watchers.len();
        let (smaller, larger) = if is_smaller { (one, other) } else { (other, one) };
        let shares = [larger, smaller].map(|id| self.all[&id].share);
        self.cohort(larger).share =
            shares[usize::from(self.last_round(shares[1]) < self.last_round(shares[0]))];
        for (key, watcher) in self.all.remove(&smaller).into_iter().flat_map(|c| c.watchers) {
            self.join(larger, key, watcher);
        }
        larger
    }

    fn enqueue(&mut self, id: CohortId, queue: Option<StreamId>) {
        self.last_number += 1;
        let share = self.all[&id].share;
        let round = if queue.is_none() { self.last_round(share) + 1 } else { 0 };
        self.last_rounds.extend(queue.is_none().then_some((share, round)));
        self.place(id, (queue, round, self.last_number));
    }

    fn place(&mut self, id: CohortId, position: QueuePosition) {
        let cohort = self.cohort(id);
        cohort.position = Some(position);
        let cursor = cohort.cursor;
        self.queues.insert(position, id);
        if position.0.is_none() {
            self.by_cursor.insert(cursor, id);
        }
    }

    fn dequeue(&mut self, id: CohortId) -> Option<QueuePosition> {
        let cohort = self.cohort(id);
        let (position, cursor) = (cohort.position.take()?, cohort.cursor);
        self.queues.remove(&position);
        if position.0.is_none() {
            self.by_cursor.remove(&cursor);
        }
        Some(position)
    }
}

#[cfg(test)]
mod tests {
    use quorate_model::Caller;
    use quorate_model::access::Access;

    use super::*;

    #[test]
    fn a_caller_with_one_cohort_does_not_wait_for_the_thousand_of_another() {
        let mut cohorts = Cohorts::default();
        let mut add = |share: u64, watch: i64, next: i64| {
            let mut watcher =
                Watcher::new(&Default::default(), Caller::Internal, &Access::default()).unwrap();
            watcher.share = ShareId(share);
            cohorts.add((StreamId(share), WatchId(watch)), &watcher, Revision(next), false);
        };
        (1..=1000).for_each(|n| add(1, n, 1000 * n));
        add(2, 0, 2_000_000);
        add(3, 0, 900_000);
        for _ in 0..40 {
            let id = cohorts.begin_turn().unwrap();
            let id = cohorts.advance(id, cohorts.get(id).unwrap().cursor.next());
            cohorts.wait_for_turn(id);
        }
        let cursors =
            [2, 3].map(|share| cohorts.cursor_of((StreamId(share), WatchId(0))).unwrap().0);
        assert!(cursors[0] >= 2_000_005 && cursors[1] >= 900_005, "{cursors:?}");
    }
}
