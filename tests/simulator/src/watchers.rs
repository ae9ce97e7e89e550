//! Watchers that must see every change once and in order, across members, crashes and compactions.

use std::time::Duration;

use quorate_messages::watch::StreamId;
use quorate_messages::{Caller, Fault, MemberId};
use quorate_proto::etcdserverpb::{self as pb, watch_request::RequestUnion};
use rand::prelude::*;

use crate::World;
use crate::model::{EVERY_KEY, Version};

const WATCHERS: usize = 2;
const ATTENTION_SPAN: Duration = Duration::from_millis(600);

pub struct Watcher {
    /// The first revision that it has not seen.
    pub next: i64,
    stream: Option<(MemberId, u32, StreamId)>,
}

impl World {
    pub(crate) fn start_watchers(&mut self) {
        for watcher in 0..WATCHERS {
            self.watchers.push(Watcher { next: 2, stream: None });
            self.attend(watcher, 0);
        }
    }

    /// Moves to another member if it has lost its own, and sometimes for no reason.
    fn attend(&mut self, watcher: usize, turn: u64) {
        self.within(ATTENTION_SPAN, move |world| world.attend(watcher, turn + 1));
        let stream = self.watchers[watcher].stream.take();
        let stream = stream.filter(|(member, life, _)| self.sites[member].life == *life);
        let (member, life, id, request) = match stream {
            Some((member, life, id)) if self.rng.random_bool(0.8) => {
                (member, life, id, RequestUnion::ProgressRequest(Default::default()))
            }
            Some((member, _, id)) => {
                return self.process(member).expect("it is alive").hub.close(id);
            }
            None => {
                let Some(&member) = self.running().choose(&mut self.rng) else { return };
                // Going back makes it read history, which may have been compacted.
                let back = if self.healed { 0 } else { self.rng.random_range(0..6) };
                let next = &mut self.watchers[watcher].next;
                *next = (*next - back).max(2);
                let (key, range_end, start_revision) =
                    (EVERY_KEY.0.into(), EVERY_KEY.1.into(), *next);
                let create =
                    pb::WatchCreateRequest { key, range_end, start_revision, ..Default::default() };
                let id = StreamId(turn * WATCHERS as u64 + watcher as u64);
                self.process(member).expect("it runs").hub.open(id);
                (member, self.sites[&member].life, id, RequestUnion::CreateRequest(create))
            }
        };
        self.watchers[watcher].stream = Some((member, life, id));
        self.process(member).expect("it runs").hub.request(id, Caller::Internal, &request);
        self.advance_hub(member).expect("reading never fails");
    }

    pub(crate) fn advance_hub(&mut self, member: MemberId) -> Result<(), Fault> {
        // Otherwise the hub gets to it after whatever comes next.
        let is_idle = self.rng.random_bool(0.6);
        let hub = &mut self.process(member).expect("it runs").hub;
        let mut deliveries = hub.deliveries();
        if is_idle && hub.can_catch_up() {
            hub.catch_up()?;
            deliveries.extend(hub.deliveries());
        }
        for (id, delivery) in deliveries {
            self.process(member).expect("it runs").hub.consumed(id, delivery.weight);
            for response in delivery.responses {
                self.check_response(member, id, &response);
            }
        }
        Ok(())
    }

    fn check_response(&mut self, member: MemberId, id: StreamId, response: &pb::WatchResponse) {
        let watcher = id.0 as usize % WATCHERS;
        let Watcher { next, stream: Some(_) } = self.watchers[watcher] else { return };
        self.watchers[watcher].next = if response.compact_revision > 0 {
            assert!(next < response.compact_revision, "revision {next} is said to be compacted");
            assert!(response.compact_revision <= self.model.compacted);
            self.count("watches compacted", format_args!("from {next} at {member}"));
            self.process(member).expect("it runs").hub.close(id);
            self.watchers[watcher].stream = None;
            response.compact_revision
        } else if response.events.is_empty() {
            // Every revision changes a key that it watches.
            let revision = response.header.unwrap_or_default().revision;
            assert!(!response.canceled, "the watch is cancelled: {}", response.cancel_reason);
            assert!(response.created || revision < next, "progress to {revision} overtook {next}");
            next
        } else {
            let events: Vec<_> =
                response.events.iter().flat_map(|event| &event.kv).map(Version::from).collect();
            let last = events[events.len() - 1].modified;
            let expected =
                (next..=last).flat_map(|revision| self.model.changes_at(revision)).cloned();
            assert_eq!(
                events,
                Vec::from_iter(expected),
                "member {member} sent the wrong events from {next}"
            );
            self.count("watch responses", format_args!("{next} to {last} at {member}"));
            last + 1
        };
    }
}
