//! One gRPC stream: its watchers, its window, and the responses that are ready for it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use bytes::Bytes;
use prost::Message;
use quorate_messages::access::Access;
use quorate_messages::watch::{Change, Delivery, History, Replayed, STREAM_WINDOW_BYTES};
use quorate_messages::{Caller, Fault, KeyRange, Revision};
use quorate_proto::etcdserverpb::{WatchCreateRequest, WatchResponse};

use crate::index::RangeIndex;
use crate::responses::{OVERHEAD_BYTES, compaction_notice, fragments, refusal, response};
use crate::watcher::{Standing, WatchId, WatchIds, Watcher, cancel_reason};

/// Watchers whose cursors are this close catch up together, from one reading of the history.
const COHORT_REVISIONS: i64 = 1024;

#[derive(Default)]
pub struct Stream {
    watchers: BTreeMap<WatchId, Watcher>,
    watchers_bytes: usize,
    ids: WatchIds,
    behind: BTreeSet<(Revision, WatchId)>,
    /// Catching up sweeps upwards and starts over, so that every cursor gets its turn.
    sweep_from: Revision,
    progress_requested: bool,

    /// Bytes that are ready or sent, and that the client has not taken.
    unread: usize,
    /// The latest revision offered, and whether the window was open when it began. A revision
    /// goes out whole or not at all.
    admitting: (Revision, bool),
    with_events: Vec<WatchId>,
    ready: Delivery,
}

impl Stream {
    pub fn ranges(&self) -> impl Iterator<Item = (WatchId, &KeyRange)> {
        self.watchers.iter().map(|(id, watcher)| (*id, &watcher.range))
    }

    pub fn behind_count(&self) -> usize {
        self.behind.len()
    }

    pub fn can_catch_up(&self) -> bool {
        !self.behind.is_empty() && self.has_room()
    }

    fn has_room(&self) -> bool {
        self.unread < STREAM_WINDOW_BYTES
    }

    pub fn consumed(&mut self, weight: usize) {
        self.unread -= weight;
    }

    fn charge(&mut self, bytes: usize) {
        self.unread += bytes + OVERHEAD_BYTES;
        self.ready.weight += bytes + OVERHEAD_BYTES;
    }

    fn respond(&mut self, response: WatchResponse) {
        self.charge(0);
        self.ready.responses.push(response);
    }

    pub fn take_ready(&mut self) -> Option<Delivery> {
        self.ready.watchers_bytes = self.watchers_bytes;
        (!self.ready.responses.is_empty()).then(|| std::mem::take(&mut self.ready))
    }

    pub fn create(
        &mut self,
        request: &WatchCreateRequest,
        caller: Caller,
        access: &Access,
        revision: Revision,
    ) -> Option<(WatchId, &KeyRange)> {
        let admitted = Watcher::new(request, caller, access)
            .and_then(|watcher| Ok((self.ids.claim(request, &self.watchers)?, watcher)));
        let (id, watcher) = match admitted {
            Ok(admitted) => admitted,
            Err(cancel_reason) => {
                self.respond(refusal(cancel_reason, revision));
                return None;
            }
        };
        self.respond(WatchResponse { created: true, ..response(id, revision) });
        let start = watcher.start;
        self.watchers_bytes += watcher.bytes();
        self.watchers.insert(id, watcher);
        if (Revision(1)..=revision).contains(&start) {
            self.set_standing(id, Standing::Behind(start));
        }
        Some((id, &self.watchers[&id].range))
    }

    /// As in etcd, an unknown id gets no answer.
    pub fn cancel(
        &mut self,
        id: WatchId,
        cancel_reason: String,
        revision: Revision,
    ) -> Option<KeyRange> {
        let watcher = self.watchers.remove(&id)?;
        self.watchers_bytes -= watcher.bytes();
        if let Standing::Behind(cursor) = watcher.standing {
            self.behind.remove(&(cursor, id));
        }
        self.respond(WatchResponse { canceled: true, cancel_reason, ..response(id, revision) });
        Some(watcher.range)
    }

    /// Ends the watches whose callers may no longer read their keys, and returns them.
    pub fn enforce(&mut self, access: &Access, revision: Revision) -> Vec<(WatchId, KeyRange)> {
        let refusal = |(id, w): (&WatchId, &Watcher)| {
            Some((*id, access.go_on_reading(&w.caller, &w.range).err()?))
        };
        let refused: Vec<_> = self.watchers.iter().filter_map(refusal).collect();
        let end = |(id, error)| Some((id, self.cancel(id, cancel_reason(error), revision)?));
        refused.into_iter().filter_map(end).collect()
    }

    fn set_standing(&mut self, id: WatchId, standing: Standing) {
        let Some(watcher) = self.watchers.get_mut(&id) else { return };
        if let Standing::Behind(cursor) = std::mem::replace(&mut watcher.standing, standing) {
            self.behind.remove(&(cursor, id));
        }
        if let Standing::Behind(cursor) = standing {
            self.behind.insert((cursor, id));
        }
    }

    /// A change, as it happens, for a watcher whose range holds its key.
    pub fn offer(&mut self, id: WatchId, change: &Change) {
        if self.admitting.0 != change.revision {
            self.admitting = (change.revision, self.has_room());
        }
        let is_due =
            |watcher: &Watcher| watcher.standing == Standing::Live && watcher.wants(change);
        if self.admitting.1 {
            self.add_event_if(id, change, is_due);
        } else if is_due(&self.watchers[&id]) {
            self.set_standing(id, Standing::Behind(change.revision));
        }
    }

    fn add_event_if(&mut self, id: WatchId, change: &Change, is_due: impl Fn(&Watcher) -> bool) {
        let Some(watcher) = self.watchers.get_mut(&id).filter(|w| is_due(w)) else { return };
        if watcher.events.is_empty() {
            self.with_events.push(id);
            // Most responses have one event, and a first push would make room for four.
            watcher.events.reserve_exact(1);
        }
        let event = watcher.event(change);
        let bytes = event.encoded_len();
        watcher.events.push(event);
        watcher.quiet = false;
        self.charge(bytes);
    }

    /// Turns the events added so far into responses.
    pub fn seal_events(&mut self, revision: Revision, fragment_bytes: usize) {
        self.ready.responses.reserve(self.with_events.len());
        for id in std::mem::take(&mut self.with_events) {
            let Some(watcher) = self.watchers.get_mut(&id) else { continue };
            let (events, limit) =
                (std::mem::take(&mut watcher.events), watcher.fragment.then_some(fragment_bytes));
            fragments(id, revision, events, limit).for_each(|fragment| self.respond(fragment));
        }
    }

    /// The store skipped from `revision` to a later one.
    pub fn fall_behind(&mut self, revision: Revision, now_at: Revision) {
        let live = self.watchers.iter().filter(|(_, w)| w.standing == Standing::Live);
        let cursors: Vec<_> = live.map(|(id, w)| (*id, w.start.max(revision.next()))).collect();
        for (id, cursor) in cursors.into_iter().filter(|(_, cursor)| *cursor <= now_at) {
            self.set_standing(id, Standing::Behind(cursor));
        }
    }

    /// Reads one stretch of history for the next watchers that are behind.
    pub fn catch_up(
        &mut self,
        history: &dyn History,
        revision: Revision,
        fragment_bytes: usize,
    ) -> Result<(), Fault> {
        let lowest = |cursor| (cursor, WatchId(i64::MIN));
        let next = self.behind.range(lowest(self.sweep_from)..).next().or(self.behind.first());
        let Some(&(from, _)) = next else { return Ok(()) };
        let end = Revision(from.0.saturating_add(COHORT_REVISIONS));
        let cohort: Vec<_> = self.behind.range(lowest(from)..lowest(end)).copied().collect();
        let mut index = RangeIndex::default();
        for &(cursor, id) in &cohort {
            index.insert(&self.watchers[&id].range, (cursor, id));
        }

        let wanted = |key: &[u8]| index.covers(Bytes::copy_from_slice(key));
        let replayed = history.replay(from, revision, &wanted, &mut |changes| {
            for change in changes {
                index.each_at(change.current.key(), |(cursor, id)| {
                    self.add_event_if(id, change, |w| cursor <= change.revision && w.wants(change));
                });
            }
            if self.has_room() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;

        match replayed {
            Replayed::Through(through) => {
                self.seal_events(through, fragment_bytes);
                let standing = if through < revision {
                    Standing::Behind(through.next())
                } else {
                    Standing::Live
                };
                for (_, id) in cohort.into_iter().filter(|(cursor, _)| *cursor <= through) {
                    self.set_standing(id, standing);
                }
                self.sweep_from = through.next().next();
            }
            Replayed::Compacted(oldest) => {
                for (_, id) in cohort.into_iter().filter(|(cursor, _)| *cursor < oldest) {
                    self.set_standing(id, Standing::Compacted);
                    self.respond(compaction_notice(id, oldest));
                }
            }
        }
        Ok(())
    }

    pub fn request_progress(&mut self) {
        self.progress_requested = true;
    }

    /// A progress response promises that every watcher has had all events up to it, so a request
    /// waits for those that are behind. With no watcher, or one that starts in the future, there
    /// is nothing to promise, and as in etcd no answer.
    pub fn answer_progress_request(&mut self, revision: Revision) {
        if !self.behind.is_empty() || !std::mem::take(&mut self.progress_requested) {
            return;
        }
        let live = self.watchers.values().filter(|watcher| watcher.standing == Standing::Live);
        if live.map(|watcher| watcher.start).max().is_some_and(|start| start <= revision) {
            self.respond(response(WatchId::NONE, revision));
        }
    }

    pub fn notify_progress(&mut self, revision: Revision) {
        let mut due = Vec::new();
        for (id, watcher) in &mut self.watchers {
            let current = watcher.standing == Standing::Live && watcher.start <= revision;
            if std::mem::replace(&mut watcher.quiet, true) && watcher.progress_notify && current {
                due.push(*id);
            }
        }
        if self.has_room() {
            due.into_iter().for_each(|id| self.respond(response(id, revision)));
        }
    }
}
