//! The Watch service: carries a stream's requests to the hub, and the hub's responses back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quorate_messages::access::Access;
use quorate_messages::watch::{
    Delivery, STREAM_WINDOW_BYTES, StreamEvent, StreamId, StreamMessage,
};
use quorate_messages::{Caller, Envelope, Error, KeyRange, Revision, Span};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{WatchRequest, WatchResponse, watch_server::Watch};
use quorate_watch_hub::responses::signed;
use tokio::sync::mpsc;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::Member;
use super::grpc::{Origin, open_stream};
use super::ledger::Charge;

pub struct WatchService(pub Arc<Member>);

#[tonic::async_trait]
impl Watch for WatchService {
    async fn watch(
        &self,
        request: Request<Streaming<WatchRequest>>,
    ) -> Result<Response<BoxStream<WatchResponse>>, Status> {
        let charge = Charge::beside(request.extensions());
        let (origin, envelope, mut requests) = open_stream(request)?;
        let mut stream = HubStream::open(self.0.clone(), envelope);
        stream.watchers = charge;
        // This runs only while the client reads, so one that does not can't pile up replies either.
        Ok(Response::new(Box::pin(async_stream::try_stream! {
            let mut half_closed = false;
            loop {
                let step = tokio::select! {
                    responses = stream.next() => responses.map(Step::Respond).map_err(Status::from),
                    request = requests.message(), if !half_closed => request.map(Step::Request),
                };
                match step? {
                    Step::Respond(responses) => for response in responses {
                        yield response;
                    },
                    Step::Request(Some(WatchRequest { request_union: Some(request) })) => {
                        let _span = stream.identify(&origin, &request).await;
                        stream.request(request).await?;
                    }
                    Step::Request(empty) => half_closed = empty.is_none(),
                }
            }
        })))
    }
}

enum Step {
    Respond(Vec<WatchResponse>),
    Request(Option<WatchRequest>),
}

/// A stream's registration with the hub. Dropping it frees the stream's watchers.
pub struct HubStream {
    member: Arc<Member>,
    envelope: Envelope,
    id: StreamId,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    /// The weight of what has been taken, and not yet reported to the hub.
    taken: usize,
    watchers: Charge,
}

impl HubStream {
    pub fn open(member: Arc<Member>, envelope: Envelope) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let id = StreamId(LAST_ID.fetch_add(1, Ordering::Relaxed));
        let (sender, deliveries) = mpsc::unbounded_channel();
        let stream =
            Self { member, envelope, id, deliveries, taken: 0, watchers: Charge::default() };
        stream.tell(StreamEvent::Opened(sender));
        stream
    }

    /// The hub is the one to refuse a watch, in its place among the stream's responses. This makes
    /// sure that it judges by the token as it is now, and by permissions that are up to date.
    async fn identify(&mut self, origin: &Origin, request: &RequestUnion) -> Span {
        let span;
        (self.envelope, span) = origin.next_request(&self.member, "watch.request").await;
        if let RequestUnion::CreateRequest(create) = request {
            let keys = KeyRange::new(&create.key, &create.range_end);
            let check = |access: &Access, caller: &Caller| access.read(caller, &keys);
            let _ = self.member.authorize(&self.envelope, check).await;
        }
        span
    }

    fn tell(&self, event: StreamEvent) {
        self.member.links.watch_hub.do_send(StreamMessage { stream: self.id, event });
    }

    /// Returns once the hub has handled it, so a stream has one request in the mailbox at most.
    pub async fn request(&self, request: RequestUnion) -> Result<(), Error> {
        let event = StreamEvent::Request(self.envelope.clone(), request);
        let handled = self.member.links.watch_hub.send(StreamMessage { stream: self.id, event });
        handled.await.map_err(|_| Error::Stopped)
    }

    /// All the responses that are ready. Asking for more is what shows that the last were taken.
    pub async fn next(&mut self) -> Result<Vec<WatchResponse>, Error> {
        if self.taken >= STREAM_WINDOW_BYTES / 2 {
            let taken = std::mem::take(&mut self.taken);
            self.tell(StreamEvent::Consumed(taken));
        }
        let mut ready = self.deliveries.recv().await.ok_or(Error::Stopped)?;
        while let Ok(more) = self.deliveries.try_recv() {
            ready.responses.extend(more.responses);
            ready.weight += more.weight;
            ready.watchers_bytes = more.watchers_bytes;
        }
        self.taken += ready.weight;
        self.watchers.set(ready.watchers_bytes);
        let own = self.member.header(Revision(0)).unwrap_or_default();
        Ok(ready.responses.into_iter().map(|response| signed(own, response)).collect())
    }
}

impl Drop for HubStream {
    fn drop(&mut self) {
        self.tell(StreamEvent::Closed);
    }
}
