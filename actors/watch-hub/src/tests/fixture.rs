//! A hub on a history in memory, with clients that read when the test says so.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use quorate_messages::watch::{
    Advanced, Change, Delivery, History, HistoryQuery, Replayed, StreamId,
};
use quorate_model::{Caller, KeyRange, Revision};
use quorate_proto::KeyValueFields;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{WatchCreateRequest, WatchResponse};
use quorate_runtime::Fault;

use crate::Core;
use crate::streams::pending_bytes;

pub const VALUE_BYTES: usize = 10_000;
pub const FRAGMENT_BYTES: usize = 2 * VALUE_BYTES + 1000;

#[derive(Default)]
pub struct MemoryHistory {
    pub changes: Mutex<Vec<Change>>,
    pub compacted: Mutex<Revision>,
    pub rows_scanned: AtomicUsize,
    pub look_ups: AtomicUsize,
}

fn as_asked(change: &Change, query: HistoryQuery) -> Change {
    Change { previous: change.previous.clone().filter(|_| query.with_previous), ..change.clone() }
}

impl History for MemoryHistory {
    fn replay(
        &self,
        query: HistoryQuery,
        budget: &mut usize,
        wanted: &dyn Fn(&[u8]) -> bool,
        visit: &mut dyn FnMut(&[Change]) -> ControlFlow<()>,
    ) -> Result<Replayed, Fault> {
        let (all, compacted) = (self.changes.lock().unwrap(), *self.compacted.lock().unwrap());
        if query.from < compacted {
            return Ok(Replayed::Compacted(compacted));
        }
        let later = &all[all.partition_point(|change| change.revision < query.from)..];
        let revisions = later.chunk_by(|a, b| a.revision == b.revision);
        for rows in revisions.take_while(|rows| rows[0].revision <= query.through) {
            self.rows_scanned.fetch_add(rows.len(), Relaxed);
            *budget = budget.saturating_sub(rows.len());
            let changes = rows.iter().filter(|change| wanted(change.current.fields().key));
            let changes: Vec<_> = changes.map(|change| as_asked(change, query)).collect();
            if (!changes.is_empty() && visit(&changes).is_break()) || *budget == 0 {
                return Ok(Replayed::Through(rows[0].revision));
            }
        }
        Ok(Replayed::Through(query.through))
    }

    /// It gives up on every range, and on a long history, so that those are left to the scans.
    fn look_up(
        &self,
        query: HistoryQuery,
        budget: usize,
        range: &KeyRange,
    ) -> Result<Option<Vec<Change>>, Fault> {
        let (all, compacted) = (self.changes.lock().unwrap(), *self.compacted.lock().unwrap());
        self.look_ups.fetch_add(1, Relaxed);
        let is_cheap = matches!(range, KeyRange::Single(_)) && all.len() <= budget;
        let is_due = |change: &&Change| {
            (query.from..=query.through).contains(&change.revision)
                && range.contains(change.current.fields().key)
        };
        Ok((is_cheap && query.from >= compacted)
            .then(|| all.iter().filter(is_due).map(|change| as_asked(change, query)).collect()))
    }
}

pub struct HubFixture {
    pub core: Core,
    pub past: Arc<MemoryHistory>,
    pub revision: i64,
    pub unread: BTreeMap<StreamId, Vec<Delivery>>,
    opened: BTreeSet<StreamId>,
    /// Read and not yet reported.
    taken: BTreeMap<StreamId, usize>,
    pending_bytes: usize,
}

impl HubFixture {
    pub fn new() -> Self {
        let past = Arc::new(MemoryHistory::default());
        let core = Core::new(past.clone(), Revision(1), Arc::default(), FRAGMENT_BYTES);
        let (unread, opened, taken) = Default::default();
        Self { core, past, revision: 1, unread, opened, taken, pending_bytes: 0 }
    }

    pub fn collect(&mut self) {
        for (stream, delivery) in self.core.deliveries() {
            self.pending_bytes += pending_bytes(delivery.weight);
            self.unread.entry(stream).or_default().push(delivery);
        }
        self.core.set_pending_bytes(self.pending_bytes);
    }

    /// False if there was nothing to catch up on.
    pub fn turn(&mut self) -> bool {
        self.collect();
        let has_work = self.core.can_catch_up();
        self.core.catch_up().unwrap();
        self.collect();
        has_work
    }

    pub fn run(&mut self) {
        while self.turn() {}
    }

    /// Nobody catches up yet.
    pub fn request(&mut self, stream: StreamId, request: RequestUnion) {
        if self.opened.insert(stream) {
            self.core.open(stream, Default::default());
        }
        self.core.request(stream, Caller::Anonymous, &request).unwrap();
        self.collect();
    }

    pub fn create(&mut self, stream: StreamId, request: WatchCreateRequest) {
        self.request(stream, RequestUnion::CreateRequest(request));
        self.run();
    }

    pub fn watch(&mut self, stream: StreamId, key: &'static str, start_revision: i64) {
        let request = WatchCreateRequest { key: key.into(), start_revision, ..Default::default() };
        self.create(stream, request);
    }

    /// One revision, of which the hub is not told. A key without a value's length is deleted.
    pub fn store_changes(
        &mut self,
        keys: impl IntoIterator<Item = (String, Option<usize>)>,
    ) -> Vec<Change> {
        self.revision += 1;
        let change = |(key, length): (String, Option<usize>)| {
            let (key, mod_revision) = (key.as_bytes(), self.revision);
            let value = &vec![0; length.unwrap_or(0)];
            let fields = KeyValueFields { key, mod_revision, value, ..Default::default() };
            let previous = KeyValueFields { mod_revision: 1, value: b"previous", ..fields };
            Change {
                trace: Default::default(),
                revision: Revision(mod_revision),
                deleted: length.is_none(),
                current: fields.encode(),
                previous: Some(previous.encode()),
            }
        };
        let changes: Vec<_> = keys.into_iter().map(change).collect();
        self.past.changes.lock().unwrap().extend(changes.clone());
        changes
    }

    pub fn store(&mut self, keys: &[&str]) -> Vec<Change> {
        self.store_changes(keys.iter().map(|key| (key.to_string(), Some(VALUE_BYTES))))
    }

    /// Nobody catches up yet.
    pub fn write(&mut self, keys: impl IntoIterator<Item = (String, Option<usize>)>) {
        let changes = self.store_changes(keys);
        self.core.advanced(Advanced::Changes(changes));
        self.collect();
    }

    pub fn put(&mut self, keys: &[&str]) {
        self.write(keys.iter().map(|key| (key.to_string(), Some(VALUE_BYTES))));
        self.run();
    }

    pub fn unread_weight(&self, stream: StreamId) -> usize {
        self.unread[&stream].iter().map(|delivery| delivery.weight).sum()
    }

    /// What has been delivered so far. As the API does, it reports only when it is asked to.
    pub fn read(&mut self, stream: StreamId) -> Vec<WatchResponse> {
        let mut responses = Vec::new();
        for delivery in self.unread.remove(&stream).into_iter().flatten() {
            self.pending_bytes -= pending_bytes(delivery.weight);
            let taken = self.taken.entry(stream).or_default();
            *taken += delivery.weight;
            if delivery.wants_report {
                self.core.consumed(stream, std::mem::take(taken));
            }
            responses.extend(delivery.responses.into_iter().map(|response| response.decode()));
        }
        self.collect();
        responses
    }

    pub fn read_all(&mut self, stream: StreamId) -> Vec<WatchResponse> {
        let mut all = Vec::new();
        while self.unread.contains_key(&stream) {
            all.extend(self.read(stream));
            self.run();
        }
        all
    }
}
