//! Clients that watch. Each must see every change once and in order, across members, crashes and
//! compactions.
//!
//! A client has one stream with two watches: of all keys, and of a few. Now and then it stops reading,
//! so that its window fills, its watches fall behind, and the hub has to catch them up from the history.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use quorate_messages::watch::{Change, Delivery, History, HistoryQuery, Replayed, StreamId};
use quorate_model::{Caller, KeyRange, MemberId};
use quorate_mvcc_store::StoreReader;
use quorate_proto::etcdserverpb as pb;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_runtime::Fault;
use quorate_runtime::fairness::ShareId;
use quorate_watch_hub::Input;
use rand::prelude::*;

use crate::World;
use crate::model::{EVERY_KEY, ReferenceModel, Version};
use crate::settings::pick;

const WATCH_CLIENTS: usize = 10;
const POLL_INTERVAL_MAX: Duration = Duration::from_millis(600);
const STALL_MAX: Duration = Duration::from_secs(6);
const FEW_KEYS: [Range<&[u8]>; 3] = [b"a"..b"b", b"b"..b"e", b"d"..b"z"];

pub struct WatchClient {
    /// Their ids are 1 and 2.
    watches: [WatchPosition; 2],
    stream: Option<OpenStream>,
    streams_opened: u64,
    stalled_until: Duration,
}

struct WatchPosition {
    keys: Range<&'static [u8]>,
    /// It has seen every change to its keys before this revision.
    next: i64,
}

struct OpenStream {
    id: StreamId,
    member: MemberId,
    incarnation: u32,
    unread: VecDeque<Delivery>,
    /// Of what it has read, and not yet reported to the hub.
    unreported_weight: usize,
}

impl WatchPosition {
    fn expected<'a>(
        &'a self,
        model: &'a ReferenceModel,
        through: i64,
    ) -> impl Iterator<Item = &'a Version> {
        let changes = (self.next..=through).flat_map(|revision| model.changes_at(revision));
        changes.filter(|change| self.keys.contains(&&change.key[..]))
    }
}

impl WatchClient {
    pub fn has_seen_all(&self, model: &ReferenceModel) -> bool {
        self.watches.iter().all(|watch| watch.expected(model, model.revision()).next().is_none())
    }
}

/// Makes a simulation's short history cost as much as a long one: half of the look-ups give up, and
/// a scan takes a turn for every few rows.
pub struct SlowHistory(pub StoreReader);

impl History for SlowHistory {
    fn replay(
        &self,
        query: HistoryQuery,
        budget: &mut usize,
        wanted: &dyn Fn(&[u8]) -> bool,
        visit: &mut dyn FnMut(&[Change]) -> ControlFlow<()>,
    ) -> Result<Replayed, Fault> {
        *budget = (*budget).min(32);
        self.0.replay(query, budget, wanted, visit)
    }

    fn look_up(
        &self,
        query: HistoryQuery,
        budget: usize,
        range: &KeyRange,
    ) -> Result<Option<Vec<Change>>, Fault> {
        self.0.look_up(query, if query.from.0 % 2 == 0 { budget } else { 0 }, range)
    }
}

impl World {
    pub(crate) fn start_watchers(&mut self) {
        for client in 0..WATCH_CLIENTS {
            let ranges = [EVERY_KEY.0..EVERY_KEY.1, pick(&mut self.rng, &FEW_KEYS)];
            let watches = ranges.map(|keys| WatchPosition { keys, next: 2 });
            let (stream, streams_opened, stalled_until) = Default::default();
            self.watchers.push(WatchClient { watches, stream, streams_opened, stalled_until });
            self.poll_watcher(client);
        }
    }

    /// Moves to another member if it has lost its own, and sometimes for no reason.
    fn poll_watcher(&mut self, client: usize) {
        self.within(POLL_INTERVAL_MAX, move |world| world.poll_watcher(client));
        if self.now < self.watchers[client].stalled_until {
            return;
        }
        self.read_stream(client);
        let stream = self.watchers[client].stream.as_ref();
        let stream =
            stream.filter(|stream| self.hosts[&stream.member].incarnation == stream.incarnation);
        let Some(&OpenStream { id, member, .. }) = stream else {
            return self.open_stream(client);
        };
        match self.rng.random_range(0..10) {
            0 | 1 => self.close_stream(client),
            2 if !self.healed => {
                self.watchers[client].stalled_until = self.now + self.up_to(STALL_MAX)
            }
            _ => {
                let request = RequestUnion::ProgressRequest(Default::default());
                self.post(member, Input::Request(id, Caller::Internal, request, None));
            }
        }
    }

    fn open_stream(&mut self, client: usize) {
        let Some(&member) = self.running().choose(&mut self.rng) else { return };
        let watcher = &mut self.watchers[client];
        watcher.streams_opened += 1;
        let id = StreamId(watcher.streams_opened * WATCH_CLIENTS as u64 + client as u64);
        let (incarnation, unread) = (self.hosts[&member].incarnation, VecDeque::new());
        watcher.stream = Some(OpenStream { id, member, incarnation, unread, unreported_weight: 0 });
        self.post(member, Input::Opened(id, ShareId(id.0 % 3)));
        for place in 0..2 {
            // Going back makes it read history, which may have been compacted.
            let back = if self.healed { 0 } else { self.rng.random_range(0..6) };
            let WatchPosition { keys, next } = &mut self.watchers[client].watches[place];
            *next = (*next - back).max(2);
            let create = pb::WatchCreateRequest {
                key: keys.start.into(),
                range_end: keys.end.into(),
                start_revision: *next,
                watch_id: place as i64 + 1,
                progress_notify: true,
                ..Default::default()
            };
            self.post(
                member,
                Input::Request(id, Caller::Internal, RequestUnion::CreateRequest(create), None),
            );
        }
    }

    fn close_stream(&mut self, client: usize) {
        if let Some(OpenStream { id, member, .. }) = self.watchers[client].stream.take() {
            self.post(member, Input::Closed(id));
        }
    }

    pub(crate) fn deliver_to_stream(&mut self, id: StreamId, delivery: Delivery) {
        let client = id.0 as usize % WATCH_CLIENTS;
        let WatchClient { stream, stalled_until, .. } = &mut self.watchers[client];
        if let Some(stream) = stream.as_mut().filter(|stream| stream.id == id) {
            stream.unread.push_back(delivery);
            if *stalled_until <= self.now {
                self.read_stream(client);
            }
        }
    }

    fn read_stream(&mut self, client: usize) {
        while let Some(stream) = &mut self.watchers[client].stream
            && let Some(delivery) = stream.unread.pop_front()
        {
            let (id, member) = (stream.id, stream.member);
            stream.unreported_weight += delivery.weight;
            if delivery.wants_report {
                let weight = std::mem::take(&mut stream.unreported_weight);
                self.post(member, Input::Consumed(id, weight));
            }
            for response in delivery.responses {
                if self.check_response(client, member, &response.decode()).is_break() {
                    return self.close_stream(client);
                }
            }
        }
    }

    /// Breaks if the response ends a watch.
    fn check_response(
        &mut self,
        client: usize,
        member: MemberId,
        response: &pb::WatchResponse,
    ) -> ControlFlow<()> {
        let (model, watches) = (&self.model, &mut self.watchers[client].watches);
        // A requested progress response is for all watches of the stream.
        let watches = match response.watch_id {
            -1 => &mut watches[..],
            id => &mut watches[id as usize - 1..][..1],
        };
        let next = watches[0].next;
        if response.compact_revision > 0 {
            assert!(next < response.compact_revision, "revision {next} is said to be compacted");
            assert!(response.compact_revision <= model.compacted);
            watches[0].next = response.compact_revision;
            self.count("watches compacted", format_args!("from {next} at {member}"));
            return ControlFlow::Break(());
        }
        assert!(!response.canceled, "the watch is cancelled: {}", response.cancel_reason);
        let events =
            Vec::from_iter(response.events.iter().flat_map(|event| &event.kv).map(Version::from));
        if let Some(last) = events.last().map(|event| event.modified) {
            let expected = Vec::from_iter(watches[0].expected(model, last).cloned());
            assert_eq!(events, expected, "member {member} sent the wrong events from {next}");
            watches[0].next = last + 1;
            self.count("watch responses", format_args!("{next} to {last} at {member}"));
        } else if !response.created {
            let revision = response.header.unwrap_or_default().revision;
            for watch in watches {
                let missed = watch.expected(model, revision).next();
                assert_eq!(missed, None, "progress to {revision} overtook an event");
                watch.next = watch.next.max(revision + 1);
            }
        }
        ControlFlow::Continue(())
    }
}
