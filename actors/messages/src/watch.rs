//! What the watch hub receives, and how it reads history.

use std::ops::ControlFlow;
use std::sync::Arc;

use quorate_proto::KeyValue;
use quorate_proto::etcdserverpb::{WatchResponse, watch_request::RequestUnion};
use tokio::sync::mpsc;

use crate::access::Access;
use crate::{Envelope, Fault, Held, Revision, Span, TraceContext};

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
    By(Vec<Change>),
    /// A snapshot brought the store to this revision. What led there is in its history.
    To(Revision),
    /// From here on, these permissions hold.
    Under(Arc<Access>),
}

impl Advanced {
    /// The sampled writes, by revision.
    pub fn traces(&self) -> impl Iterator<Item = (Revision, TraceContext)> {
        let changes = if let Self::By(changes) = self { &changes[..] } else { &[] };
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
    /// The channel needs no bound: the hub stops at [`STREAM_WINDOW_BYTES`].
    Opened(mpsc::UnboundedSender<Delivery>),
    Request(Envelope, RequestUnion),
    /// The client has taken deliveries of this much weight. Sent by half a window at the latest.
    Consumed(usize),
    Closed,
}

/// Responses for one stream. Their headers hold only the revision.
#[derive(Debug, Default)]
pub struct Delivery {
    pub responses: Vec<WatchResponse>,
    pub weight: usize,
    /// The memory that the stream's watchers take in the hub.
    pub watchers_bytes: usize,
    /// Both end when the stream takes the responses.
    pub spans: Vec<Span>,
    pub pending: Option<Held>,
}

pub trait History: Send + Sync {
    /// Shows `visit` the changes to `wanted` keys, a revision at a time, from `from` and at most
    /// up to `through`. It stops early when `visit` says so, or when it has read for long enough.
    fn replay(
        &self,
        from: Revision,
        through: Revision,
        wanted: &dyn Fn(&[u8]) -> bool,
        visit: &mut dyn FnMut(&[Change]) -> ControlFlow<()>,
    ) -> Result<Replayed, Fault>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replayed {
    Through(Revision),
    /// Nothing was shown: history begins at this revision.
    Compacted(Revision),
}

one_way!(Advanced => |advanced, visit| advanced.traces().for_each(|(_, trace)| visit(trace)));
one_way!(StreamMessage => |message, visit| if let StreamEvent::Request(envelope, _) = &message.event {
    visit(envelope.trace);
});
