//! The hub as a state machine: changes and requests go in, and deliveries come out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quorate_messages::access::Access;
use quorate_messages::watch::{Advanced, Change, Delivery, History, StreamId};
use quorate_messages::{Caller, Fault, Revision};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;

use crate::index::RangeIndex;
use crate::stream::Stream;
use crate::watcher::WatchId;

pub struct Core {
    history: Arc<dyn History>,
    /// Live watchers have been offered every change up to here.
    revision: Revision,
    access: Arc<Access>,
    fragment_bytes: usize,
    streams: BTreeMap<StreamId, Stream>,
    index: RangeIndex<(StreamId, WatchId)>,
    watcher_count: usize,
    /// Streams that may have something to deliver.
    touched: BTreeSet<StreamId>,
    /// Streams that have watchers behind and room in their window, served in turn.
    catching_up: BTreeSet<StreamId>,
    last_served: StreamId,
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
            streams: BTreeMap::new(),
            index: RangeIndex::default(),
            watcher_count: 0,
            touched: BTreeSet::new(),
            catching_up: BTreeSet::new(),
            last_served: StreamId(0),
        }
    }

    pub fn watcher_count(&self) -> usize {
        self.watcher_count
    }

    pub fn behind_count(&self) -> usize {
        self.streams.values().map(Stream::behind_count).sum()
    }

    pub fn open(&mut self, id: StreamId) {
        self.streams.insert(id, Stream::default());
    }

    pub fn close(&mut self, id: StreamId) {
        for (watch, range) in self.streams.remove(&id).iter().flat_map(Stream::ranges) {
            self.index.remove(range, (id, watch));
            self.watcher_count -= 1;
        }
        self.catching_up.remove(&id);
    }

    pub fn consumed(&mut self, id: StreamId, weight: usize) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.consumed(weight);
            self.touched.insert(id);
        }
    }

    pub fn request(&mut self, id: StreamId, caller: Caller, request: &RequestUnion) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        self.touched.insert(id);
        match request {
            RequestUnion::CreateRequest(create) => {
                if let Some((watch, range)) =
                    stream.create(create, caller, &self.access, self.revision)
                {
                    self.index.insert(range, (id, watch));
                    self.watcher_count += 1;
                }
            }
            RequestUnion::CancelRequest(cancel) => {
                let watch = WatchId(cancel.watch_id);
                if let Some(range) = stream.cancel(watch, String::new(), self.revision) {
                    self.index.remove(&range, (id, watch));
                    self.watcher_count -= 1;
                }
            }
            RequestUnion::ProgressRequest(_) => stream.request_progress(),
        }
    }

    pub fn advanced(&mut self, advanced: Advanced) {
        match advanced {
            Advanced::By(changes) => self.dispatch(&changes),
            Advanced::Under(access) => {
                for (id, stream) in &mut self.streams {
                    for (watch, range) in stream.enforce(&access, self.revision) {
                        self.index.remove(&range, (*id, watch));
                        self.watcher_count -= 1;
                        self.touched.insert(*id);
                    }
                }
                self.access = access;
            }
            Advanced::To(revision) => {
                let before = std::mem::replace(&mut self.revision, revision);
                self.streams.values_mut().for_each(|stream| stream.fall_behind(before, revision));
                self.touched.extend(self.streams.keys());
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
        for change in changes {
            // A range's watchers come stream by stream.
            let mut last = None;
            self.index.each_at(change.current.key(), |(id, watch)| {
                if let Some(stream) = self.streams.get_mut(&id) {
                    stream.offer(watch, change);
                    if last.replace(id) != Some(id) {
                        self.touched.insert(id);
                    }
                }
            });
        }
        for id in &self.touched {
            if let Some(stream) = self.streams.get_mut(id) {
                stream.seal_events(self.revision, self.fragment_bytes);
            }
        }
    }

    pub fn notify_progress(&mut self) {
        self.streams.values_mut().for_each(|stream| stream.notify_progress(self.revision));
        self.touched.extend(self.streams.keys());
    }

    /// True if [`Self::catch_up`] has work, as of the last [`Self::deliveries`].
    pub fn can_catch_up(&self) -> bool {
        !self.catching_up.is_empty()
    }

    /// Reads one stretch of history for the next stream in turn.
    pub fn catch_up(&mut self) -> Result<(), Fault> {
        let later = self.catching_up.range(StreamId(self.last_served.0 + 1)..).next();
        let Some(&id) = later.or(self.catching_up.first()) else { return Ok(()) };
        self.last_served = id;
        self.touched.insert(id);
        let Some(stream) = self.streams.get_mut(&id) else { return Ok(()) };
        stream.catch_up(&*self.history, self.revision, self.fragment_bytes)
    }

    /// Call it after each input.
    pub fn deliveries(&mut self) -> Vec<(StreamId, Delivery)> {
        let mut deliveries = Vec::new();
        for id in std::mem::take(&mut self.touched) {
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            stream.answer_progress_request(self.revision);
            deliveries.extend(stream.take_ready().map(|delivery| (id, delivery)));
            if stream.can_catch_up() {
                self.catching_up.insert(id);
            } else {
                self.catching_up.remove(&id);
            }
        }
        deliveries
    }
}
