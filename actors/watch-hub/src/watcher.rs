//! One watch: what it asked for, and how far it has got.

use bytes::Bytes;
use quorate_messages::watch::{EncodedResponse, EventRun};
use quorate_model::access::Access;
use quorate_model::{Caller, Error, KeyRange, Revision};
use quorate_proto::etcdserverpb::WatchCreateRequest;
use quorate_proto::etcdserverpb::watch_create_request::FilterType;
use quorate_runtime::fairness::ShareId;

use crate::responses::{WatchId, fragments};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatcherState {
    /// It has been sent all there is, and gets changes as they come. etcd says "synced".
    Live,
    /// It has been sent all before this revision, and all before its cohort's cursor.
    Behind(Revision),
    /// It has ended, and as in etcd keeps its id until the client cancels it.
    Compacted,
}

pub struct Watcher {
    pub caller: Caller,
    /// Its stream's.
    pub share: ShareId,
    pub range: KeyRange,
    /// Zero if it began at whatever was the latest revision.
    pub start: Revision,
    pub state: WatcherState,
    pub fragment: bool,
    pub progress_notify: bool,
    /// It has had no event since the last round of progress notifications.
    pub quiet: bool,
    /// Events for its next response.
    pub runs: Vec<EventRun>,
    pub prev_kv: bool,
    no_put: bool,
    no_delete: bool,
}

/// Go's rendering of a gRPC error, which clientv3 compares to decide whether to log in again.
pub fn cancel_reason(error: Error) -> String {
    format!("rpc error: code = {:?} desc = {error}", error.code())
}

/// A request's key and range end. As in etcd, an empty key stands for the lowest one. They are
/// copied, so that a long-lived watch does not hold on to the connection's buffer.
pub fn watched_keys(request: &WatchCreateRequest) -> (Bytes, Bytes) {
    let key = Bytes::copy_from_slice(if request.key.is_empty() { &[0] } else { &request.key });
    (key, Bytes::copy_from_slice(&request.range_end))
}

impl Watcher {
    /// The error is the response's `cancel_reason`.
    pub fn new(
        request: &WatchCreateRequest,
        caller: Caller,
        access: &Access,
    ) -> Result<Self, String> {
        if request.start_revision < 0 {
            return Err(Error::Compacted.to_string());
        }
        let (key, range_end) = watched_keys(request);
        let range = KeyRange::new(&key, &range_end);
        access.read(&caller, &range).map_err(cancel_reason)?;
        if range.is_empty() {
            return Err("mvcc: watcher range is empty".to_owned());
        }
        Ok(Self {
            caller,
            share: ShareId::default(),
            range,
            start: Revision(request.start_revision),
            state: WatcherState::Live,
            fragment: request.fragment,
            progress_notify: request.progress_notify,
            quiet: true,
            runs: Vec::new(),
            prev_kv: request.prev_kv,
            no_put: request.filters.contains(&(FilterType::Noput as i32)),
            no_delete: request.filters.contains(&(FilterType::Nodelete as i32)),
        })
    }

    /// About what it takes, with its place in the hub's maps.
    pub fn bytes(&self) -> usize {
        let end = if let KeyRange::Between { end, .. } = &self.range { end.len() } else { 0 };
        4 * size_of::<Self>() + self.range.start().len() + end
    }

    /// Whether a periodic progress notification at `revision` is for it, if it has had no event.
    pub fn wants_progress(&self, revision: Revision) -> bool {
        self.progress_notify && self.state == WatcherState::Live && self.start <= revision
    }

    /// The responses that carry these events: one, or fragments if it asked for those.
    pub fn responses(
        &self,
        id: WatchId,
        revision: Revision,
        runs: Vec<EventRun>,
        fragment_bytes: usize,
    ) -> impl Iterator<Item = EncodedResponse> + use<> {
        fragments(id, revision, runs, self.fragment.then_some(fragment_bytes))
    }

    /// For a change within its range.
    pub fn wants(&self, revision: Revision, deleted: bool) -> bool {
        revision >= self.start && !(if deleted { self.no_delete } else { self.no_put })
    }
}
