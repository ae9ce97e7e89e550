//! What the watch hub receives, and how it reads history.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use quorate_model::access::Access;
use quorate_model::{Error, KeyRange, Revision};
use quorate_proto::KeyValue;
use quorate_proto::etcdserverpb::WatchResponse;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::mvccpb::Event;
use quorate_proto::quoratepb::ActivityRow;
use quorate_runtime::fairness::ShareId;
use quorate_runtime::{Fault, GaugeGuard, Span, TraceContext, one_way};

use crate::{Envelope, Reply};

/// How many bytes a stream may leave unread before its watchers fall back on their cursors.
pub const STREAM_WINDOW_BYTES: usize = 256 << 10;

/// One key's change in one revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub revision: Revision,
    pub deleted: bool,
    /// For a deletion, only the key and the revision.
    pub current: KeyValue,
    /// The key as it was one revision earlier, unless it was absent or has been compacted.
    pub previous: Option<KeyValue>,
    /// Set on the first change of a sampled write, and not when history is read.
    pub trace: TraceContext,
}

/// From the store, in revision order.
pub enum Advanced {
    /// Whole revisions, with none left out.
    Changes(Vec<Change>),
    /// A snapshot or a very large deletion brought the store to this revision. What led there is in its
    /// history.
    Unreported(Revision),
    /// From here on, these permissions hold.
    Permissions(Arc<Access>),
}

impl Advanced {
    /// The sampled writes, by revision.
    pub fn traces(&self) -> impl Iterator<Item = (Revision, TraceContext)> {
        let changes = if let Self::Changes(changes) = self { &changes[..] } else { &[] };
        changes.iter().filter(|c| c.trace.is_sampled()).map(|c| (c.revision, c.trace))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub u64);

/// From the API, about one gRPC stream.
pub struct StreamMessage {
    pub stream: StreamId,
    pub event: StreamEvent,
}

#[expect(clippy::large_enum_variant, reason = "a message is boxed whole when it is sent")]
pub enum StreamEvent {
    Opened(ShareId, DeliverySink),
    Request(Envelope, RequestUnion, Option<WatcherLimit>),
    /// The client has taken deliveries of this much weight. Sent when one of them asks for it.
    Consumed(usize),
    Closed,
}

/// Goes with a request to create a watcher. It holds for all the streams of a share together.
pub struct WatcherLimit {
    /// With this many watchers or more, the request is refused with this error.
    pub max: Option<(u64, Error)>,
    /// How many there were before it.
    pub held: Reply<u64>,
}

/// Asks how many watchers each share has.
pub struct CountShareWatchers(pub Reply<BTreeMap<ShareId, u64>>);

/// Asks how many watchers each user and client has under each prefix, and how far they are behind.
pub struct CountWatchers(pub Reply<Vec<ActivityRow>>);

/// Queues a stream's deliveries. It needs no bound: the hub stops at [`STREAM_WINDOW_BYTES`].
pub type DeliverySink = Box<dyn FnMut(Delivery) + Send>;

/// Consecutive events of one revision and one type, encoded as the `events` of a `WatchResponse`.
/// All the watchers that get them share the bytes.
#[derive(Clone)]
pub struct EventRun {
    pub revision: Revision,
    pub deleted: bool,
    pub count: u32,
    pub encoded: Bytes,
}

/// A `WatchResponse`. On the wire, its runs follow its other fields.
pub struct EncodedResponse {
    /// Without events.
    pub fields: WatchResponse,
    pub runs: Vec<EventRun>,
}

impl From<WatchResponse> for EncodedResponse {
    fn from(fields: WatchResponse) -> Self {
        Self { fields, runs: Vec::new() }
    }
}

impl EncodedResponse {
    pub fn events_bytes(&self) -> usize {
        self.runs.iter().map(|run| run.encoded.len()).sum()
    }

    /// Decodes one run at a time.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        let decode = |run: &EventRun| WatchResponse::decode(run.encoded.clone());
        self.runs.iter().flat_map(move |run| decode(run).expect("a run is well formed").events)
    }

    pub fn decode(self) -> WatchResponse {
        WatchResponse { events: self.events().collect(), ..self.fields }
    }
}

/// Responses for one stream. Their headers hold only the revision.
#[derive(Default)]
pub struct Delivery {
    pub responses: Vec<EncodedResponse>,
    pub weight: usize,
    /// The hub waits for [`StreamEvent::Consumed`] once the client has taken this.
    pub wants_report: bool,
    /// The part of the weight that is in the hub's pool, and may be shared with other streams.
    pub pooled_bytes: usize,
    /// The size of that whole pool.
    pub pool_bytes: usize,
    /// The memory that the stream's watchers take in the hub.
    pub watchers_bytes: usize,
    /// All three end when the stream takes the responses.
    pub spans: Vec<Span>,
    pub pending_events: Option<GaugeGuard>,
    pub pending_bytes: Option<GaugeGuard>,
}

/// Which changes to read from the history.
#[derive(Clone, Copy)]
pub struct HistoryQuery {
    pub from: Revision,
    pub through: Revision,
    /// Without it, no change has a `previous`.
    pub with_previous: bool,
}

/// A `budget` is in rows, of which a long one counts as several.
pub trait History: Send + Sync {
    /// Scans every change, and shows `visit` those to `wanted` keys, a revision at a time. It stops
    /// early, at the end of a revision, when `visit` says so or the budget is used up.
    fn replay(
        &self,
        query: HistoryQuery,
        budget: &mut usize,
        wanted: &dyn Fn(&[u8]) -> bool,
        visit: &mut dyn FnMut(&[Change]) -> ControlFlow<()>,
    ) -> Result<Replayed, Fault>;

    /// All the changes in a range, in order, from its keys' own versions: what happened elsewhere
    /// costs nothing. `None` if they exceed the budget, or if some may have been compacted.
    fn look_up(
        &self,
        query: HistoryQuery,
        budget: usize,
        range: &KeyRange,
    ) -> Result<Option<Vec<Change>>, Fault>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replayed {
    Through(Revision),
    /// Nothing was shown: history begins at this revision.
    Compacted(Revision),
}

one_way!(CountShareWatchers, CountWatchers);
one_way!(Advanced => |advanced, visit| advanced.traces().for_each(|(_, trace)| visit(trace)));
one_way!(StreamMessage => |message, visit| if let StreamEvent::Request(envelope, ..) = &message.event {
    visit(envelope.trace);
});
