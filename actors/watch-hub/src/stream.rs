//! One gRPC stream: its watchers, its window, and the responses that are ready for it.
//!
//! The *window* bounds the bytes that the client has not yet taken. With the usual 256 KiB:
//!
//! ```text
//! unread    0 ─────────── 128 KiB ───────────────── 256 KiB
//!           events flow   a delivery asks for a     a watcher that is offered an event
//!                         report of what is taken   falls behind, and nothing is queued
//! ```
//!
//! The report lowers `unread`, and the watchers catch up from the history. Reports are asked for only from
//! half the window on, so a client that keeps up costs the hub few messages.
//!
//! The window is checked once for each revision, since a revision goes out whole or not at all. So one
//! large revision can exceed it.

use std::ops::Range;

use quorate_messages::watch::{Change, Delivery, EncodedResponse};
use quorate_model::access::Access;
use quorate_model::{Caller, Error, KeyRange, Revision};
use quorate_proto::etcdserverpb::WatchCreateRequest;
use quorate_runtime::fairness::ShareId;

use crate::Pool;
use crate::WatchId;
use crate::responses::{OVERHEAD_BYTES, refusal, response};
use crate::runs::RunCache;
use crate::watch_set::WatchSet;
use crate::watcher::{Watcher, WatcherState, cancel_reason};

/// What a delivery takes in its queue, beyond its responses.
const DELIVERY_BYTES: usize = 320;

#[derive(Default)]
pub struct ClientStream {
    pub share: ShareId,
    watchers: WatchSet,
    behind_count: usize,

    /// Bytes that are ready or sent, and that the client is not known to have taken.
    unread: usize,
    awaits_report: bool,
    /// The latest round offered, and whether the window was open when it began. A revision goes
    /// out whole or not at all.
    admitting: (u64, bool),
    with_events: Vec<WatchId>,
    ready: Delivery,
}

/// Changes of one revision and one type, on their way to the watchers of their keys.
pub struct Offer<'a> {
    /// Counts the revisions that have been offered. Catching up offers some more than once.
    pub round: u64,
    /// They are happening now, and are for the watchers that are not behind.
    pub is_live: bool,
    pub first: &'a Change,
    pub plain: RunCache<'a>,
    pub with_previous: RunCache<'a>,
}

pub enum Offered {
    Unwanted,
    Taken { weight: usize },
    WindowFull,
}

impl ClientStream {
    pub fn ranges(&self) -> impl Iterator<Item = (WatchId, &KeyRange)> {
        self.watchers.iter().map(|(id, watcher)| (id, &watcher.range))
    }

    pub fn watchers(&self) -> &WatchSet {
        &self.watchers
    }

    pub fn watcher(&self, id: WatchId) -> &Watcher {
        self.watchers.get(id).expect("the hub knows only watches that exist")
    }

    pub fn behind_count(&self) -> usize {
        self.behind_count
    }

    pub fn has_room(&self, window: usize) -> bool {
        self.unread < window
    }

    pub fn consumed(&mut self, weight: usize) {
        self.unread -= weight;
        self.awaits_report = false;
    }

    fn charge(&mut self, weight: usize) {
        self.unread += weight;
        self.ready.weight += weight;
    }

    fn respond(&mut self, response: impl Into<EncodedResponse>) {
        self.charge(OVERHEAD_BYTES);
        self.ready.responses.push(response.into());
    }

    /// From half the window on it asks for a report, if need be in a delivery with no responses.
    pub fn take_ready(&mut self, window: usize) -> Option<Delivery> {
        if !self.ready.responses.is_empty() {
            self.charge(DELIVERY_BYTES);
        }
        self.ready.wants_report =
            self.unread >= window / 2 && !std::mem::replace(&mut self.awaits_report, true);
        self.ready.watchers_bytes = self.watchers.bytes();
        let is_due = !self.ready.responses.is_empty() || self.ready.wants_report;
        is_due.then(|| std::mem::take(&mut self.ready))
    }

    pub fn create(
        &mut self,
        request: &WatchCreateRequest,
        caller: Caller,
        access: &Access,
        revision: Revision,
    ) -> Option<(WatchId, &Watcher)> {
        let (reply, id) = self.watchers.create(request, caller, access, revision);
        self.respond(reply);
        let id = id?;
        let watcher = self.watchers.get_mut(id)?;
        watcher.share = self.share;
        let start = watcher.start;
        if (Revision(1)..=revision).contains(&start) {
            self.set_state(id, WatcherState::Behind(start));
        }
        Some((id, self.watcher(id)))
    }

    /// In the place of a watcher's creation.
    pub fn refuse(&mut self, error: Error, revision: Revision) {
        self.respond(refusal(cancel_reason(error), revision));
    }

    pub fn cancel(
        &mut self,
        id: WatchId,
        cancel_reason: String,
        revision: Revision,
    ) -> Option<KeyRange> {
        let (reply, watcher) = self.watchers.cancel(id, cancel_reason, revision)?;
        self.behind_count -= usize::from(matches!(watcher.state, WatcherState::Behind(_)));
        self.respond(reply);
        Some(watcher.range)
    }

    /// Ends the watches whose callers may no longer read their keys, and returns them.
    pub fn enforce(&mut self, access: &Access, revision: Revision) -> Vec<(WatchId, KeyRange)> {
        let refusal = |(id, w): (WatchId, &Watcher)| {
            Some((id, access.go_on_reading(&w.caller, &w.range).err()?))
        };
        let refused: Vec<_> = self.watchers.iter().filter_map(refusal).collect();
        let end = |(id, error)| Some((id, self.cancel(id, cancel_reason(error), revision)?));
        refused.into_iter().filter_map(end).collect()
    }

    pub fn set_state(&mut self, id: WatchId, state: WatcherState) {
        let Some(watcher) = self.watchers.get_mut(id) else { return };
        let before = std::mem::replace(&mut watcher.state, state);
        self.behind_count += usize::from(matches!(state, WatcherState::Behind(_)));
        self.behind_count -= usize::from(matches!(before, WatcherState::Behind(_)));
    }

    /// For a watcher whose range holds this `part` of the changes.
    pub fn offer(
        &mut self,
        id: WatchId,
        offer: &mut Offer<'_>,
        part: Range<usize>,
        window: usize,
    ) -> Offered {
        let Change { revision, deleted, .. } = *offer.first;
        let has_room = self.has_room(window);
        let Some(watcher) = self.watchers.get_mut(id) else { return Offered::Unwanted };
        let is_due = match watcher.state {
            WatcherState::Live => offer.is_live,
            WatcherState::Behind(next) => !offer.is_live && next <= revision,
            WatcherState::Compacted => false,
        };
        if !is_due || !watcher.wants(revision, deleted) {
            return Offered::Unwanted;
        }
        if self.admitting.0 != offer.round {
            self.admitting = (offer.round, has_room);
        }
        if !self.admitting.1 {
            if offer.is_live {
                self.set_state(id, WatcherState::Behind(revision));
            }
            return Offered::WindowFull;
        }

        let earlier = watcher.runs.len();
        if earlier == 0 {
            self.with_events.push(id);
        }
        let runs = if watcher.prev_kv { &mut offer.with_previous } else { &mut offer.plain };
        runs.append(part, &mut watcher.runs);
        watcher.quiet = false;
        let mut weight = 0;
        for run in &watcher.runs[earlier..] {
            weight += run.encoded.len() + OVERHEAD_BYTES;
            self.ready.pooled_bytes += Pool::pooled_bytes(&run.encoded);
        }
        self.charge(weight);
        Offered::Taken { weight }
    }

    /// Turns the events added so far into responses.
    pub fn flush_events(&mut self, revision: Revision, fragment_bytes: usize) {
        self.ready.responses.reserve_exact(self.with_events.len());
        for id in std::mem::take(&mut self.with_events) {
            let Some(watcher) = self.watchers.get_mut(id) else { continue };
            let runs = std::mem::take(&mut watcher.runs);
            for response in watcher.responses(id, revision, runs, fragment_bytes) {
                self.respond(response);
            }
        }
    }

    /// The store skipped from `revision` to a later one. Returns the watchers that this concerns.
    pub fn fall_behind(&mut self, revision: Revision, now_at: Revision) -> Vec<WatchId> {
        let live = self.watchers.iter().filter(|(_, w)| w.state == WatcherState::Live);
        let ids: Vec<_> = live.filter(|(_, w)| w.start <= now_at).map(|(id, _)| id).collect();
        for &id in &ids {
            self.set_state(id, WatcherState::Behind(self.watcher(id).start.max(revision.next())));
        }
        ids
    }

    /// Ends a watcher that is behind, unless it needs nothing from before `oldest`.
    pub fn end_if_compacted(&mut self, id: WatchId, oldest: Revision) -> bool {
        let ends = matches!(self.watcher(id).state, WatcherState::Behind(next) if next < oldest);
        if ends {
            self.behind_count -= 1;
            let notice = self.watchers.end_compacted(id, oldest);
            self.respond(notice);
        }
        ends
    }

    pub fn request_progress(&mut self) {
        self.watchers.request_progress();
    }

    /// A request waits for the watchers that are behind.
    pub fn answer_progress_request(&mut self, revision: Revision) {
        if self.behind_count == 0
            && let Some(reply) = self.watchers.answer_progress_request(revision)
        {
            self.respond(reply);
        }
    }

    pub fn notify_progress(&mut self, revision: Revision, window: usize) {
        let mut due = Vec::new();
        for (id, watcher) in self.watchers.iter_mut() {
            if std::mem::replace(&mut watcher.quiet, true) && watcher.wants_progress(revision) {
                due.push(id);
            }
        }
        if self.has_room(window) {
            due.into_iter().for_each(|id| self.respond(response(id, revision)));
        }
    }
}
