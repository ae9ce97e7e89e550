use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use quorate_messages::watch::{Advanced, Change, History, Replayed, STREAM_WINDOW_BYTES, StreamId};
use quorate_messages::{Caller, Fault, Revision};
use quorate_proto::KeyValueFields;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{WatchCreateRequest, WatchProgressRequest, WatchResponse};

use crate::Core;

const STREAM: StreamId = StreamId(1);
const OTHER: StreamId = StreamId(2);
const VALUE_BYTES: usize = 10_000;

#[derive(Default)]
struct Past {
    changes: Mutex<Vec<Change>>,
    compacted: Mutex<Revision>,
}

impl History for Past {
    fn replay(
        &self,
        from: Revision,
        through: Revision,
        wanted: &dyn Fn(&[u8]) -> bool,
        visit: &mut dyn FnMut(&[Change]) -> ControlFlow<()>,
    ) -> Result<Replayed, Fault> {
        let (mut changes, compacted) =
            (self.changes.lock().unwrap().clone(), *self.compacted.lock().unwrap());
        if from < compacted {
            return Ok(Replayed::Compacted(compacted));
        }
        changes
            .retain(|c| (from..=through).contains(&c.revision) && wanted(c.current.fields().key));
        let stop =
            changes.chunk_by(|a, b| a.revision == b.revision).find(|one| visit(one).is_break());
        Ok(Replayed::Through(stop.map_or(through, |one| one[0].revision)))
    }
}

struct Rig {
    core: Core,
    past: Arc<Past>,
    revision: i64,
    unread: BTreeMap<StreamId, (Vec<WatchResponse>, usize)>,
}

impl Rig {
    fn new() -> Self {
        let past = Arc::new(Past::default());
        let mut core = Core::new(past.clone(), Revision(1), Arc::default(), 2 * VALUE_BYTES + 1000);
        core.open(STREAM);
        core.open(OTHER);
        Self { core, past, revision: 1, unread: BTreeMap::new() }
    }

    fn run(&mut self) {
        loop {
            for (stream, delivery) in self.core.deliveries() {
                let (responses, weight) = self.unread.entry(stream).or_default();
                responses.extend(delivery.responses);
                *weight += delivery.weight;
            }
            if !self.core.can_catch_up() {
                return;
            }
            self.core.catch_up().unwrap();
        }
    }

    fn create(&mut self, stream: StreamId, request: WatchCreateRequest) {
        self.core.request(stream, Caller::Anonymous, &RequestUnion::CreateRequest(request));
        self.run();
    }

    fn watch(&mut self, stream: StreamId, key: &'static str, start_revision: i64) {
        self.create(
            stream,
            WatchCreateRequest { key: key.into(), start_revision, ..Default::default() },
        );
    }

    /// One revision, of which the hub is not told.
    fn store(&mut self, keys: &[&str]) -> Vec<Change> {
        self.revision += 1;
        let change = |key: &&str| {
            let (key, mod_revision) = (key.as_bytes(), self.revision);
            let fields = KeyValueFields {
                key,
                mod_revision,
                value: &[0; VALUE_BYTES],
                ..Default::default()
            };
            Change {
                trace: Default::default(),
                revision: Revision(mod_revision),
                deleted: false,
                current: fields.encode(),
                previous: None,
            }
        };
        let changes: Vec<_> = keys.iter().map(change).collect();
        self.past.changes.lock().unwrap().extend(changes.clone());
        changes
    }

    fn put(&mut self, keys: &[&str]) {
        let changes = self.store(keys);
        self.core.advanced(Advanced::By(changes));
        self.run();
    }

    fn read_all(&mut self, stream: StreamId) -> Vec<WatchResponse> {
        let mut all = Vec::new();
        while let Some((responses, weight)) = self.unread.remove(&stream) {
            all.extend(responses);
            self.core.consumed(stream, weight);
            self.run();
        }
        all
    }
}

fn revisions(responses: &[WatchResponse], watch_id: i64) -> Vec<i64> {
    let events = responses.iter().filter(|r| r.watch_id == watch_id).flat_map(|r| &r.events);
    events.map(|event| event.kv.as_ref().unwrap().fields().mod_revision).collect()
}

#[test]
fn a_client_that_stops_reading_costs_a_window_delays_nobody_and_misses_nothing() {
    let mut rig = Rig::new();
    rig.watch(STREAM, "a", 0);
    rig.watch(OTHER, "a", 0);
    for revision in 2..=200 {
        rig.put(&["a"]);
        assert_eq!(revisions(&rig.read_all(OTHER), 0), [revision]);
    }
    assert!(rig.unread[&STREAM].1 < STREAM_WINDOW_BYTES + 2 * VALUE_BYTES);
    assert_eq!(revisions(&rig.read_all(STREAM), 0), Vec::from_iter(2..=200));
}

#[test]
fn watchers_that_start_at_different_revisions_each_get_their_own_history_and_then_go_live() {
    let mut rig = Rig::new();
    (0..100).for_each(|_| rig.put(&["a", "b"]));
    for (key, start) in [("a", 2), ("b", 50), ("a", 101), ("a", 103)] {
        rig.watch(STREAM, key, start);
    }
    rig.put(&["a", "b"]);
    let mut responses = rig.read_all(STREAM);
    rig.put(&["a", "b"]);
    responses.extend(rig.read_all(STREAM));
    for (id, start) in [2, 50, 101, 103].into_iter().enumerate() {
        assert_eq!(revisions(&responses, id as i64), Vec::from_iter(start..=103));
    }
}

#[test]
fn a_progress_response_never_overtakes_events() {
    let mut rig = Rig::new();
    rig.watch(STREAM, "a", 0);
    (0..100).for_each(|_| rig.put(&["a"]));
    rig.core.request(
        STREAM,
        Caller::Anonymous,
        &RequestUnion::ProgressRequest(WatchProgressRequest {}),
    );
    rig.core.notify_progress();
    rig.run();

    let mut responses = rig.read_all(STREAM);
    let progress = responses.pop().unwrap();
    assert_eq!((progress.watch_id, progress.header.unwrap().revision), (-1, 101));
    assert!(responses[1..].iter().all(|response| !response.events.is_empty()));
}

#[test]
fn only_a_quiet_watcher_that_asked_is_notified_of_progress() {
    let mut rig = Rig::new();
    for (key, progress_notify) in [("busy", true), ("quiet", true), ("quiet", false)] {
        rig.create(
            STREAM,
            WatchCreateRequest { key: key.into(), progress_notify, ..Default::default() },
        );
    }
    rig.put(&["busy"]);
    rig.read_all(STREAM);
    rig.core.notify_progress();
    rig.run();
    assert_eq!(Vec::from_iter(rig.read_all(STREAM).iter().map(|r| r.watch_id)), [1]);
}

#[test]
fn compaction_ends_the_watcher_that_is_behind_and_no_other() {
    let mut rig = Rig::new();
    rig.watch(STREAM, "busy", 0);
    rig.watch(STREAM, "quiet", 0);
    (0..100).for_each(|_| rig.put(&["busy"]));
    *rig.past.compacted.lock().unwrap() = Revision(100);

    let ended = rig.read_all(STREAM).pop().unwrap();
    assert_eq!((ended.watch_id, ended.canceled, ended.compact_revision), (0, true, 100));
    rig.put(&["busy", "quiet"]);
    let responses = rig.read_all(STREAM);
    assert_eq!((revisions(&responses, 0), revisions(&responses, 1)), (vec![], vec![102]));
}

#[test]
fn a_snapshot_leaves_no_gap() {
    let mut rig = Rig::new();
    rig.watch(STREAM, "a", 0);
    (0..3).for_each(|_| drop(rig.store(&["a"])));
    rig.core.advanced(Advanced::To(Revision(4)));
    rig.put(&["a"]);
    assert_eq!(revisions(&rig.read_all(STREAM), 0), [2, 3, 4, 5]);
}

#[test]
fn a_revision_is_split_only_for_a_watcher_that_allows_fragments() {
    let mut rig = Rig::new();
    for fragment in [false, true] {
        let (key, range_end) = ("a".into(), "z".into());
        rig.create(STREAM, WatchCreateRequest { key, range_end, fragment, ..Default::default() });
    }
    rig.read_all(STREAM);
    rig.put(&["a", "b", "c", "d", "e"]);
    let shape = |r: WatchResponse| (r.watch_id, r.events.len(), r.fragment);
    let shapes = Vec::from_iter(rig.read_all(STREAM).into_iter().map(shape));
    assert_eq!(shapes, [(0, 5, false), (1, 2, true), (1, 2, true), (1, 1, false)]);
}
