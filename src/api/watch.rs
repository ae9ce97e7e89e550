//! The Watch service: carries a stream's requests to the hub, and the hub's responses back.

use std::sync::Arc;

use quorate_messages::Envelope;
use quorate_messages::watch::EncodedResponse;
use quorate_model::{Error, KeyRange};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{WatchCreateRequest, WatchRequest};
use tonic::Status;

use super::handles::{Permissions, WatchStreams};
use super::request::open_stream;
use crate::net::memory::Charge;
use crate::rpc::watch_wire::{Requests, Responses};

pub struct WatchService {
    pub streams: Arc<WatchStreams>,
    pub permissions: Arc<Permissions>,
}

impl WatchService {
    pub fn watch(&self, request: Requests) -> Result<Responses, Status> {
        let charge = Charge::on_connection(request.extensions());
        let (origin, mut requests) = open_stream(request)?;
        let (mut stream, permissions) = (self.streams.open(charge), self.permissions.clone());
        // This runs only while the client reads, so one that does not can't pile up replies either.
        Ok(Box::pin(async_stream::try_stream! {
                let mut half_closed = false;
                loop {
                    let step = tokio::select! {
                        responses = stream.next() => responses.map(Next::Respond).map_err(Status::from),
                        request = requests.message(), if !half_closed => request.map(Next::Request),
                    };
                    match step? {
                        Next::Respond(responses) => {
                            for response in responses {
                                yield response;
                            }
                            stream.release();
                        }
                        Next::Request(Some(WatchRequest { request_union: Some(request) })) => {
                            let (envelope, mut span) = origin.next_request("watch.request").await;
                            if let RequestUnion::CreateRequest(create) = &request {
                                let refusal = refresh_permissions(&permissions, &envelope, create).await;
                                origin.report(&envelope.caller, create, refusal, &mut span);
                            }
                            stream.request(envelope, request).await?;
                        }
                        Next::Request(empty) => half_closed = empty.is_none(),
                    }
                }
        }))
    }
}

/// The hub is the one to refuse a watch, in its place among the stream's responses. This makes sure
/// that it does not refuse by permissions that are out of date, and returns its reason if it will.
async fn refresh_permissions(
    permissions: &Permissions,
    envelope: &Envelope,
    create: &WatchCreateRequest,
) -> Option<Error> {
    let (key, range_end) = quorate_watch_hub::watched_keys(create);
    let keys = KeyRange::new(&key, &range_end);
    permissions.authorize(envelope, |access, caller| access.read(caller, &keys)).await.err()
}

enum Next {
    Respond(Vec<EncodedResponse>),
    Request(Option<WatchRequest>),
}
