//! One watch on a member. When the member is lost it goes on from the next, with no gap or repeat.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, stream};
use quorate_messages::watch::Change;
use quorate_messages::{Error, Revision, TraceContext};
use quorate_proto::etcdserverpb::watch_client::WatchClient;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{self as pb, ResponseHeader, WatchResponse};
use quorate_proto::mvccpb::event::EventType;
use quorate_watch_hub::WatchId;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tonic::{Code, Request, Status, Streaming};

use crate::proxy::caller::{Caller, Token};
use crate::proxy::upstream::RETRY_PAUSE;
use crate::proxy::{Proxy, client};

/// Longer than an election should take, so that an ordinary one ends no stream.
const LEADERLESS_AFTER: Duration = Duration::from_secs(3);
const INQUIRY_ATTEMPTS: usize = 3;

/// What is watched, outside any namespace, and by whom.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Subject {
    pub token: Token,
    pub key: Bytes,
    pub range_end: Bytes,
}

/// All changes since the stretch before, up to the header's revision.
#[derive(Clone, Default)]
pub struct Stretch {
    pub header: ResponseHeader,
    pub changes: Vec<Change>,
    /// The member's periodic notice that the range is quiet.
    pub is_notice: bool,
}

impl Stretch {
    pub fn through(&self) -> Revision {
        Revision(self.header.revision)
    }
}

#[derive(Clone)]
pub enum News {
    Stretch(Arc<Stretch>),
    /// No member with a leader can be reached. The tail goes on trying.
    Leaderless,
    /// The member has cancelled the watch with this response.
    Cancelled(Arc<WatchResponse>),
    /// It cannot go on, and its clients have to open their streams again.
    Lost(Status),
}

struct Call {
    requests: mpsc::Sender<pb::WatchRequest>,
    responses: Streaming<WatchResponse>,
    extensions: http::Extensions,
    created: WatchResponse,
}

impl Call {
    async fn open(proxy: &Proxy, create: Request<pb::WatchCreateRequest>) -> Result<Self, Status> {
        let (requests, mut receiver) = mpsc::channel(1);
        let request = create.map(|create| {
            let _ = requests.try_send(pb::WatchRequest {
                request_union: Some(RequestUnion::CreateRequest(create)),
            });
            stream::poll_fn(move |cx| receiver.poll_recv(cx))
        });
        let (_, mut responses, extensions) =
            client!(WatchClient, proxy).watch(request).await?.into_parts();
        let created = responses.message().await?.ok_or(Error::Stopped)?;
        Ok(Self { requests, responses, extensions, created })
    }
}

/// The member's reply to this request from this caller. The watch, if it makes one, ends at once.
pub async fn inquire(
    proxy: &Proxy,
    caller: &Caller,
    create: pb::WatchCreateRequest,
) -> Result<WatchResponse, Status> {
    let mut attempts_left = INQUIRY_ATTEMPTS;
    loop {
        attempts_left -= 1;
        match Call::open(proxy, caller.request(create.clone())).await {
            Err(lost) if lost.code() == Code::Unavailable && attempts_left > 0 => {
                tokio::time::sleep(RETRY_PAUSE).await
            }
            result => return result.map(|call| call.created),
        }
    }
}

/// While it has not reached `wanted` it asks for progress, again and again: etcd drops a request
/// that comes too early.
pub fn tail(
    proxy: Arc<Proxy>,
    subject: Subject,
    mut next: Revision,
    mut wanted: watch::Receiver<Revision>,
) -> impl Stream<Item = News> {
    async_stream::stream! {
            let mut served_at = Instant::now();
            loop {
                let Subject { token, key, range_end } = subject.clone();
                let create = pb::WatchCreateRequest { key, range_end, start_revision: next.0, prev_kv: true, progress_notify: true, ..Default::default() };
                let failure = match Call::open(&proxy, token.request(create)).await {
                    Err(failure) => failure,
                    // The token may have expired since. A client that reconnects gets a new one.
                    Ok(call) if call.created.canceled => { yield News::Lost(Status::unavailable(call.created.cancel_reason.clone())); return; }
                    Ok(mut call) => {
                        let mut ask_at = Instant::now();
                        let failure = loop {
                            let lags = *wanted.borrow_and_update() >= next;
                            let response = tokio::select! {
                                biased;
                                response = call.responses.message() => response,
                                Ok(()) = wanted.changed() => continue,
                                () = tokio::time::sleep_until(ask_at), if lags => {
                                    let request_union = Some(RequestUnion::ProgressRequest(Default::default()));
                                    let _ = call.requests.try_send(pb::WatchRequest { request_union });
                                    ask_at = Instant::now() + RETRY_PAUSE;
                                    continue;
                                }
                            };
                            match response {
                                Ok(Some(end)) if end.canceled => { yield News::Cancelled(Arc::new(end)); return; }
                                Ok(Some(response)) => {
                                    let stretch = stretch(&proxy, response, next);
                                    if stretch.through() >= *wanted.borrow() {
                                        ask_at = Instant::now();
                                    }
                                    next = stretch.through().next();
                                    yield News::Stretch(Arc::new(stretch));
                                }
                                Ok(None) => break Error::Stopped.into(),
                                Err(failure) => break failure,
                            }
                        };
                        proxy.upstream.heed_on(&call.extensions, &failure);
                        served_at = Instant::now();
                        failure
                    }
                };
                if failure.code() != Code::Unavailable && failure.message() != Error::NotForLearners.to_string() {
                    yield News::Lost(failure);
    return;
                }
                if served_at.elapsed() > LEADERLESS_AFTER {
                    yield News::Leaderless;
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
}

fn stretch(proxy: &Proxy, response: WatchResponse, next: Revision) -> Stretch {
    let change = |event: quorate_proto::mvccpb::Event| {
        let (deleted, current) = (event.r#type() == EventType::Delete, event.kv?);
        let revision = Revision(current.fields().mod_revision);
        Some(Change {
            revision,
            deleted,
            current,
            previous: event.prev_kv,
            trace: TraceContext::NONE,
        })
    };
    let changes: Vec<_> =
        proxy.namespace.leave(response.events).into_iter().filter_map(change).collect();
    let mut header = response.header.unwrap_or_default();
    // With events, etcd's header may be far ahead of what it has sent.
    header.revision =
        changes.last().map_or(header.revision, |last| last.revision.0).max(next.previous().0);
    Stretch {
        header,
        is_notice: changes.is_empty() && WatchId(response.watch_id) != WatchId::NONE,
        changes,
    }
}
