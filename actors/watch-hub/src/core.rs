//! The hub as a state machine: changes and requests go in, and deliveries come out.
//!
//! A watcher has no gap and no repeat, because at any time it takes events from one source only. With
//! the hub at revision 100, and a new watch from 40:
//!
//! ```text
//! create      The watcher is behind, at 40. If its keys have few changes, a look-up by key finds them
//!             all, and it is live at once. Otherwise it joins a cohort.
//! catch_up    The cohort's turn reads 40 to 70.
//! advanced    101 goes to the live watchers, and not to this one.
//! catch_up    The next turn reads 71 to 101. That is the hub's revision, so the watcher is live.
//! advanced    102 goes to it with the others.
//! ```
//!
//! A turn is bounded, because the hub shares its thread with the store.

mod inputs;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use quorate_messages::watch::{
    Advanced, Change, Delivery, History, HistoryQuery, Replayed, StreamId, WatcherLimit,
};
use quorate_model::access::Access;
use quorate_model::{Caller, KeyRange, Revision};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_runtime::Fault;
use quorate_runtime::checksum::{crc32c, crc32c_append};
use quorate_runtime::fairness::ShareId;

use crate::WatchId;
use crate::cohorts::{CohortId, Cohorts};
use crate::index::RangeIndex;
use crate::stream::ClientStream;
use crate::streams::{Streams, WatchKey};
use crate::watcher::{Watcher, WatcherState};

use inputs::HubTimers;
pub use inputs::{Effects, Input, Timer};

/// A new watcher's changes are looked up by key if that takes no more rows than this.
const LOOK_UP_ROWS: usize = 1024;
const COSTLY_RANGES_MAX: usize = 4096;
/// A cohort's turn ends with the revision in which it has read or offered this much.
const TURN_ROWS: usize = 2048;
const TURN_OFFERS: usize = 128 << 10;
/// What starting a scan costs, in rows.
const SCAN_ROWS: usize = 8;

pub struct Core {
    history: Arc<dyn History>,
    /// Live watchers have been offered every change up to here.
    revision: Revision,
    access: Arc<Access>,
    fragment_bytes: usize,
    streams: Streams,
    index: RangeIndex<WatchKey>,
    watcher_count: usize,
    watchers_by_share: BTreeMap<ShareId, u64>,
    cohorts: Cohorts,
    /// Streams that have paused cohorts, and room in their window.
    resumable: BTreeSet<StreamId>,
    /// The checksums of ranges whose look-up gave up. While scans are under way, their next
    /// watchers join those without trying.
    costly_ranges: BTreeSet<u32>,
    timers: HubTimers,
}

impl Core {
    /// Responses to watchers that allow fragments stay under `fragment_bytes`.
    pub fn new(
        history: Arc<dyn History>,
        revision: Revision,
        access: Arc<Access>,
        fragment_bytes: usize,
    ) -> Self {
        Self {
            history,
            revision,
            access,
            fragment_bytes,
            streams: Streams::default(),
            index: RangeIndex::default(),
            watcher_count: 0,
            watchers_by_share: BTreeMap::new(),
            cohorts: Cohorts::default(),
            resumable: BTreeSet::new(),
            costly_ranges: BTreeSet::new(),
            timers: HubTimers::default(),
        }
    }

    pub fn watcher_count(&self) -> usize {
        self.watcher_count
    }

    pub(crate) fn watchers_by_share(&self) -> &BTreeMap<ShareId, u64> {
        &self.watchers_by_share
    }

    pub fn behind_count(&self) -> usize {
        self.streams.behind_count()
    }

    /// How many revisions the slowest watcher is behind.
    pub fn lag_max(&self) -> u64 {
        self.cohorts.lowest_cursor().map_or(0, |cursor| self.lag_from(cursor))
    }

    fn lag_from(&self, next: Revision) -> u64 {
        u64::try_from(self.revision.next().0 - next.0).unwrap_or(0)
    }

    /// Each with the number of revisions that it is behind.
    pub(crate) fn watchers(&self) -> impl Iterator<Item = (StreamId, &Watcher, u64)> {
        self.streams.all().iter().flat_map(move |(id, stream)| {
            stream.watchers().iter().filter_map(move |(watch, watcher)| match watcher.state {
                WatcherState::Live => Some((*id, watcher, 0)),
                WatcherState::Behind(next) => {
                    let cursor = self.cohorts.cursor_of((*id, watch)).unwrap_or(next);
                    Some((*id, watcher, self.lag_from(next.max(cursor))))
                }
                WatcherState::Compacted => None,
            })
        })
    }

    pub(crate) fn range_of(&self, (stream, watch): WatchKey) -> Option<&KeyRange> {
        Some(&self.streams.all().get(&stream)?.watchers().get(watch)?.range)
    }

    /// How much of its deliveries the streams have not taken yet. Windows narrow if it is too much.
    pub fn set_pending_bytes(&mut self, bytes: usize) {
        self.streams.pending_bytes = bytes;
    }

    pub(crate) fn open(&mut self, id: StreamId, share: ShareId) {
        self.streams.open(id, share);
    }

    pub(crate) fn close(&mut self, id: StreamId) {
        let Some(stream) = self.streams.close(id) else { return };
        for (watch, range) in stream.ranges() {
            self.remove_watcher((id, watch), range, stream.share);
        }
        self.resumable.remove(&id);
    }

    fn remove_watcher(&mut self, key: WatchKey, range: &KeyRange, share: ShareId) {
        self.index.remove(range, key);
        self.cohorts.remove(key);
        self.watcher_count -= 1;
        let others = self.watchers_by_share.remove(&share).map_or(0, |count| count - 1);
        self.watchers_by_share.extend((others > 0).then_some((share, others)));
    }

    /// If the stream's share may have no more watchers, this answers the request to create one.
    pub(crate) fn is_within(&mut self, id: StreamId, limit: WatcherLimit) -> bool {
        let Some(stream) = self.streams.touch(id) else { return false };
        let held = self.watchers_by_share.get(&stream.share).copied().unwrap_or(0);
        limit.held.send(Ok(held));
        let Some((_, refusal)) = limit.max.filter(|(max, _)| held >= *max) else { return true };
        stream.refuse(refusal, self.revision);
        false
    }

    pub(crate) fn consumed(&mut self, id: StreamId, weight: usize) {
        if let Some(stream) = self.streams.touch(id) {
            stream.consumed(weight);
        }
    }

    pub(crate) fn request(
        &mut self,
        id: StreamId,
        caller: Caller,
        request: &RequestUnion,
    ) -> Result<(), Fault> {
        let Some(stream) = self.streams.touch(id) else { return Ok(()) };
        match request {
            RequestUnion::CreateRequest(create) => {
                if let Some((watch, watcher)) =
                    stream.create(create, caller, &self.access, self.revision)
                {
                    self.index.insert(&watcher.range, (id, watch));
                    self.watcher_count += 1;
                    *self.watchers_by_share.entry(watcher.share).or_default() += 1;
                    if let WatcherState::Behind(start) = watcher.state {
                        self.start_behind((id, watch), start)?;
                    }
                }
            }
            RequestUnion::CancelRequest(cancel) => {
                let (watch, share) = (WatchId(cancel.watch_id), stream.share);
                if let Some(range) = stream.cancel(watch, String::new(), self.revision) {
                    self.remove_watcher((id, watch), &range, share);
                }
            }
            RequestUnion::ProgressRequest(_) => stream.request_progress(),
        }
        Ok(())
    }

    /// A few keys with few changes need no scan, however long ago the watcher starts.
    fn start_behind(&mut self, key: WatchKey, from: Revision) -> Result<(), Fault> {
        let watcher = stream_of(&mut self.streams, key.0).watcher(key.1);
        let query = HistoryQuery { from, through: self.revision, with_previous: watcher.prev_kv };
        if !self.cohorts.can_run() || self.costly_ranges.len() == COSTLY_RANGES_MAX {
            self.costly_ranges.clear();
        }
        let checksum = checksum(&watcher.range);
        let changes = if self.costly_ranges.contains(&checksum) {
            None
        } else {
            self.history.look_up(query, LOOK_UP_ROWS, &watcher.range)?
        };
        let Some(changes) = changes else {
            self.costly_ranges.insert(checksum);
            self.cohorts.add(key, watcher, from, false);
            return Ok(());
        };
        let (mut alone, mut refused) = (RangeIndex::default(), None);
        alone.insert(&watcher.range, key);
        self.streams.offer(&alone, &changes, false, |_, revision| {
            refused.get_or_insert(revision);
        });

        let stream = stream_of(&mut self.streams, key.0);
        stream.flush_events(refused.map_or(self.revision, Revision::previous), self.fragment_bytes);
        stream.set_state(key.1, refused.map_or(WatcherState::Live, WatcherState::Behind));
        if let Some(next) = refused {
            self.cohorts.add(key, stream.watcher(key.1), next, true);
        }
        Ok(())
    }

    pub(crate) fn advanced(&mut self, advanced: Advanced) {
        match advanced {
            Advanced::Changes(changes) => self.dispatch(&changes),
            Advanced::Permissions(access) => {
                let mut ended = Vec::new();
                for (id, stream) in self.streams.touch_all() {
                    let own = stream.enforce(&access, self.revision).into_iter();
                    ended.extend(own.map(|(watch, range)| ((id, watch), range, stream.share)));
                }
                ended
                    .iter()
                    .for_each(|(key, range, share)| self.remove_watcher(*key, range, *share));
                self.access = access;
            }
            Advanced::Unreported(revision) if revision == self.revision => {}
            Advanced::Unreported(revision) => {
                let before = std::mem::replace(&mut self.revision, revision);
                for (id, stream) in self.streams.touch_all() {
                    for watch in stream.fall_behind(before, revision) {
                        self.cohorts.add((id, watch), stream.watcher(watch), before.next(), false);
                    }
                }
            }
        }
    }

    fn dispatch(&mut self, changes: &[Change]) {
        let (Some(first), Some(last)) = (changes.first(), changes.last()) else { return };
        assert_eq!(first.revision, self.revision.next(), "the store skips no revision");
        self.revision = last.revision;
        if self.index.is_empty() {
            return;
        }
        let mut refused = Vec::new();
        self.streams.offer(&self.index, changes, true, |key, next| refused.push((key, next)));
        self.streams.flush_events(self.revision, self.fragment_bytes);
        for (key, next) in refused {
            self.cohorts.add(key, stream_of(&mut self.streams, key.0).watcher(key.1), next, true);
        }
    }

    pub(crate) fn notify_progress(&mut self) {
        let window = self.streams.window();
        for (_, stream) in self.streams.touch_all() {
            stream.notify_progress(self.revision, window);
        }
    }

    /// True if [`Self::catch_up`] has work, as of the last [`Self::deliveries`].
    pub(crate) fn can_catch_up(&self) -> bool {
        self.cohorts.can_run() || !self.resumable.is_empty()
    }

    /// Gives one cohort its turn at the history.
    pub(crate) fn catch_up(&mut self) -> Result<(), Fault> {
        for id in std::mem::take(&mut self.resumable) {
            // This brings it back here if it has more.
            self.streams.touch(id);
            if self.streams.has_room(id) {
                self.cohorts.resume(id);
            }
        }
        let Some(mut id) = self.cohorts.begin_turn() else { return Ok(()) };
        let (mut rows_left, mut offers) = (TURN_ROWS, 0);
        while let Some(cohort) = self.cohorts.get(id) {
            let from = cohort.cursor;
            if rows_left == 0 || offers >= TURN_OFFERS {
                self.streams.flush_events(from.previous(), self.fragment_bytes);
                self.cohorts.wait_for_turn(id);
                break;
            }

            // It stops at the next cohort's cursor, to go on together from there.
            let through = self.cohorts.cursor_after(from).map_or(self.revision, Revision::previous);
            let query = HistoryQuery { from, through, with_previous: cohort.wants_previous() };
            let mut full = BTreeMap::new();
            let mut visit = |changes: &[Change]| {
                offers += self.streams.offer(&cohort.index, changes, false, |(stream, _), next| {
                    full.entry(stream).or_insert(next);
                });
                let is_stuck = full.keys().next().is_some_and(|stream| cohort.is_only_of(*stream));
                let is_over = is_stuck || offers >= TURN_OFFERS;
                if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            rows_left = rows_left.saturating_sub(SCAN_ROWS);
            let wanted = |key: &[u8]| cohort.index.covers(key);
            let through = match self.history.replay(query, &mut rows_left, &wanted, &mut visit)? {
                Replayed::Through(through) => through,
                Replayed::Compacted(oldest) => {
                    self.streams.flush_events(from.previous(), self.fragment_bytes);
                    self.end_compacted(id, oldest);
                    break;
                }
            };

            for (stream, next) in full {
                let client = stream_of(&mut self.streams, stream);
                client.flush_events(next.previous(), self.fragment_bytes);
                if !self.cohorts.pause(id, (stream, client.share), next) {
                    return Ok(());
                }
            }
            if through < self.revision {
                id = self.cohorts.advance(id, through.next());
            } else {
                self.streams.flush_events(through, self.fragment_bytes);
                for (stream, watch) in self.cohorts.dissolve(id) {
                    stream_of(&mut self.streams, stream).set_state(watch, WatcherState::Live);
                }
            }
        }
        Ok(())
    }

    /// Watchers that joined from further on may need nothing that is gone, and go on.
    fn end_compacted(&mut self, id: CohortId, oldest: Revision) {
        for key in self.cohorts.dissolve(id) {
            let stream = stream_of(&mut self.streams, key.0);
            if !stream.end_if_compacted(key.1, oldest) {
                self.cohorts.add(key, stream.watcher(key.1), oldest, false);
            }
        }
    }

    /// Call it after each input.
    pub(crate) fn deliveries(&mut self) -> Vec<(StreamId, Delivery)> {
        let mut deliveries = Vec::new();
        for id in self.streams.take_touched() {
            deliveries.extend(self.streams.take_ready(id, self.revision).map(|ready| (id, ready)));
            if self.cohorts.has_paused(id) && self.streams.has_room(id) {
                self.resumable.insert(id);
            }
        }
        deliveries
    }
}

fn checksum(range: &KeyRange) -> u32 {
    crc32c_append(crc32c(range.start()), range.range_end())
}

/// The stream of a watcher that exists.
fn stream_of(streams: &mut Streams, id: StreamId) -> &mut ClientStream {
    streams.touch(id).expect("a stream's watchers end with it")
}
