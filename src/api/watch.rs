//! The Watch service: carries a stream's requests to the hub, and the hub's responses back.

use std::sync::Arc;

use quorate_messages::watch::{EncodedResponse, WatcherLimit};
use quorate_messages::{Envelope, Reply};
use quorate_model::{Error, KeyRange, LimitBound};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{WatchCreateRequest, WatchRequest};
use tonic::Status;

use super::handles::{HubStream, Permissions, UserLimits, WatchStreams};
use super::request::open_stream;
use crate::net::memory::Charge;
use crate::rpc::watch_wire::{Requests, Responses};

pub struct WatchService {
    pub streams: Arc<WatchStreams>,
    pub permissions: Arc<Permissions>,
    pub limits: Arc<UserLimits>,
}

impl WatchService {
    pub fn watch(&self, request: Requests) -> Result<Responses, Status> {
        let charge = Charge::on_connection(request.extensions());
        let (origin, mut requests) = open_stream(request)?;
        let mut stream = self.streams.open(charge, origin.share);
        let (permissions, limits) = (self.permissions.clone(), self.limits.clone());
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
                                let denial = refresh_permissions(&permissions, &envelope, create).await;
                                let is_limited = denial.is_none() && create.start_revision >= 0;
                                let bounds = if is_limited { limits.watcher_bounds(&envelope.caller) } else { Vec::new() };
                                let refusal = create_within(&stream, &envelope, create, bounds, &limits).await?;
                                origin.report(&envelope.caller, create, denial.or(refusal), &mut span);
                            } else {
                                stream.request(envelope, request).await?;
                            }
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

/// Only the hub knows how many watchers a user has. Returns the refusal that it has sent, if it is a limit's.
async fn create_within(
    stream: &HubStream,
    envelope: &Envelope,
    create: &WatchCreateRequest,
    bounds: Vec<LimitBound>,
    limits: &UserLimits,
) -> Result<Option<Error>, Error> {
    let request = RequestUnion::CreateRequest(create.clone());
    if bounds.is_empty() {
        return stream.request(envelope.clone(), request).await.map(|()| None);
    }
    let strictest = bounds.iter().filter(|bound| !bound.warn_only).min_by_key(|bound| bound.max);
    let refusal = |bound: &LimitBound| Error::OverLimit(bound.clone().into());
    let (max, (reply, held)) =
        (strictest.map(|bound| (bound.max, refusal(bound))), Reply::channel());
    stream
        .request_within(envelope.clone(), request, Some(WatcherLimit { max, held: reply }))
        .await?;
    let (held, report) = (held.await?, |bound| limits.reports.add(bound, envelope.caller.name()));
    let refusing = strictest.filter(|bound| held >= bound.max);
    match refusing {
        Some(bound) => report(bound),
        None => bounds.iter().filter(|bound| held >= bound.max).for_each(report),
    }
    Ok(refusing.map(refusal))
}

enum Next {
    Respond(Vec<EncodedResponse>),
    Request(Option<WatchRequest>),
}
