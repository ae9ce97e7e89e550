//! A watch stream's way to the hub and back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quorate_messages::Envelope;
use quorate_messages::watch::{
    Delivery, EncodedResponse, StreamEvent, StreamId, StreamMessage, WatcherLimit,
};
use quorate_model::{Error, Revision};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_runtime::fairness::{FairSemaphore, ShareId};
use quorate_runtime::{GaugeGuard, Inbox};
use quorate_watch_hub::responses::fill_header;
use tokio::sync::mpsc;

use super::status::MemberStatus;
use crate::net::memory::Charge;
use crate::rpc::{EventsCharge, SharedCharges};

/// How many watchers that start in the past may be in the hub's mailbox.
const LOOK_UPS_MAX: usize = 16;

pub struct WatchStreams {
    hub: Inbox<StreamMessage>,
    status: Arc<MemberStatus>,
    charges: SharedCharges,
    look_ups: FairSemaphore,
}

/// A stream's registration with the hub. Dropping it frees the stream's watchers.
pub struct HubStream {
    streams: Arc<WatchStreams>,
    id: StreamId,
    deliveries: mpsc::UnboundedReceiver<(Delivery, EventsCharge)>,
    /// The weight of what has been handed out, and not yet reported to the hub.
    taken: usize,
    owes_report: bool,
    /// For the responses that were handed out last.
    held: Vec<(EventsCharge, Option<GaugeGuard>)>,
    watchers: Charge,
}

impl WatchStreams {
    pub fn new(hub: Inbox<StreamMessage>, status: Arc<MemberStatus>) -> Self {
        Self {
            hub,
            status,
            charges: SharedCharges::default(),
            look_ups: FairSemaphore::new(LOOK_UPS_MAX),
        }
    }

    /// The stream's watchers, and the events that wait for it, count against the connection of `charge`.
    pub fn open(self: &Arc<Self>, charge: Charge, share: ShareId) -> HubStream {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let id = StreamId(LAST_ID.fetch_add(1, Ordering::Relaxed));
        let (sender, deliveries) = mpsc::unbounded_channel();
        let (charges, connection) = (self.charges.clone(), charge.another());
        let (taken, owes_report, held) = Default::default();
        let stream = HubStream {
            streams: self.clone(),
            id,
            deliveries,
            taken,
            owes_report,
            held,
            watchers: charge,
        };
        // Charged at once, since a stream whose client does not read never gets to look.
        stream.tell(StreamEvent::Opened(
            share,
            Box::new(move |delivery| {
                let Delivery { weight, pooled_bytes, pool_bytes, .. } = delivery;
                let charge = charges.charge(&connection, weight, pooled_bytes, pool_bytes);
                // If the stream has just ended, its `Closed` is on the way.
                let _ = sender.send((delivery, charge));
            }),
        ));
        stream
    }
}

impl HubStream {
    fn tell(&self, event: StreamEvent) {
        self.streams.hub.do_send(StreamMessage { stream: self.id, event });
    }

    /// Returns once the hub has handled it, so a stream has one request in the mailbox at most.
    pub async fn request(&self, envelope: Envelope, request: RequestUnion) -> Result<(), Error> {
        self.request_within(envelope, request, None).await
    }

    pub async fn request_within(
        &self,
        envelope: Envelope,
        request: RequestUnion,
        limit: Option<WatcherLimit>,
    ) -> Result<(), Error> {
        // The hub looks up the past of a new watcher at once, on the thread that also applies writes.
        let _look_up = match &request {
            RequestUnion::CreateRequest(create) if create.start_revision > 0 => {
                Some(self.streams.look_ups.acquire(envelope.share.id(), 1).await)
            }
            _ => None,
        };
        let event = StreamEvent::Request(envelope, request, limit);
        let handled = self.streams.hub.send(StreamMessage { stream: self.id, event });
        handled.await.map_err(|_| Error::Stopped)
    }

    /// All the responses that are ready, which may be none. Asking for more shows that the last
    /// were taken.
    pub async fn next(&mut self) -> Result<Vec<EncodedResponse>, Error> {
        self.release();
        let mut ready = Some(self.deliveries.recv().await.ok_or(Error::Stopped)?);
        let own = self.streams.status.header(Revision(0)).unwrap_or_default();
        let mut responses = Vec::new();
        while let Some((delivery, charge)) = ready {
            self.taken += delivery.weight;
            self.owes_report |= delivery.wants_report;
            self.watchers.set(delivery.watchers_bytes);
            self.held.push((charge, delivery.pending_bytes));
            responses
                .extend(delivery.responses.into_iter().map(|response| fill_header(own, response)));
            ready = self.deliveries.try_recv().ok();
        }
        Ok(responses)
    }

    pub fn release(&mut self) {
        self.held = Vec::new();
        if std::mem::take(&mut self.owes_report) {
            let taken = std::mem::take(&mut self.taken);
            self.tell(StreamEvent::Consumed(taken));
        }
    }
}

impl Drop for HubStream {
    fn drop(&mut self) {
        self.tell(StreamEvent::Closed);
    }
}
