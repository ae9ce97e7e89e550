//! One watch on a member. When the member is lost it goes on from the next, with no gap or repeat.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use quorate_model::{Error, Revision};
use quorate_proto::etcdserverpb::{self as pb, ResponseHeader, WatchResponse};
use quorate_watch_hub::WatchId;
use tokio::sync::watch;
use tokio::time::Instant;
use tonic::{Code, Status};

use super::call::{EventRuns, WatchCall};
use crate::proxy::Proxy;
use crate::proxy::caller::{AuthToken, CallMetadata};
use crate::proxy::upstream::RETRY_PAUSE;

/// Longer than an election should take, so that an ordinary one ends no stream.
const LEADERLESS_AFTER: Duration = Duration::from_secs(3);
const TRIAL_ATTEMPTS: usize = 3;

/// What is watched, outside any namespace, and by whom.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct WatchTarget {
    pub token: AuthToken,
    pub key: Bytes,
    pub range_end: Bytes,
}

/// All changes since the batch before, up to the header's revision.
#[derive(Clone, Default)]
pub struct EventBatch {
    pub header: ResponseHeader,
    pub events: EventRuns,
    /// The member's periodic notice that the range is quiet.
    pub is_notice: bool,
}

impl EventBatch {
    pub fn through(&self) -> Revision {
        Revision(self.header.revision)
    }
}

#[derive(Clone)]
pub enum WatchUpdate {
    Batch(Arc<EventBatch>),
    /// No member with a leader can be reached. The watch goes on trying.
    Leaderless,
    /// The member has cancelled the watch with this response.
    Cancelled(Arc<WatchResponse>),
    /// It cannot go on, and its clients have to open their streams again.
    Lost(Status),
}

/// The member's reply to this request from this caller. The watch, if it makes one, ends at once.
pub async fn try_on_member(
    proxy: &Arc<Proxy>,
    caller: &CallMetadata,
    create: pb::WatchCreateRequest,
) -> Result<WatchResponse, Status> {
    let mut attempts_left = TRIAL_ATTEMPTS;
    loop {
        attempts_left -= 1;
        match WatchCall::open(proxy, caller.request(create.clone())).await {
            Err(lost) if lost.code() == Code::Unavailable && attempts_left > 0 => {
                tokio::time::sleep(RETRY_PAUSE).await
            }
            result => return result.map(|(_, created)| created),
        }
    }
}

/// While it has not reached `wanted` it asks for progress, again and again: etcd drops a request
/// that comes too early.
pub fn upstream_watch(
    proxy: Arc<Proxy>,
    target: WatchTarget,
    mut next: Revision,
    mut wanted: watch::Receiver<Revision>,
) -> impl Stream<Item = WatchUpdate> {
    async_stream::stream! {
        let mut served_at = Instant::now();
        loop {
            let WatchTarget { token, key, range_end } = target.clone();
            let create = pb::WatchCreateRequest { key, range_end, start_revision: next.0, prev_kv: true, progress_notify: true, ..Default::default() };
            let failure = match WatchCall::open(&proxy, token.request(create)).await {
                Err(failure) => failure,
                // Other watches may have filled the user's limit since this one was tried.
                Ok((_, created)) if created.cancel_reason.contains("ResourceExhausted") => { yield WatchUpdate::Cancelled(Arc::new(created)); return; }
                // The token may have expired since. A client that reconnects gets a new one.
                Ok((_, created)) if created.canceled => { yield WatchUpdate::Lost(Status::unavailable(created.cancel_reason)); return; }
                Ok((mut call, _)) => {
                    let mut ask_at = Instant::now();
                    let failure = loop {
                        let lags = *wanted.borrow_and_update() >= next;
                        let response = tokio::select! {
                            biased;
                            response = call.response() => response,
                            Ok(()) = wanted.changed() => continue,
                            () = tokio::time::sleep_until(ask_at), if lags => {
                                call.request_progress();
                                ask_at = Instant::now() + RETRY_PAUSE;
                                continue;
                            }
                        };
                        match response {
                            Ok((end, _)) if end.canceled => { yield WatchUpdate::Cancelled(Arc::new(end)); return; }
                            Ok((response, events)) => {
                                let batch = batch(&response, events, next);
                                if batch.through() >= *wanted.borrow() {
                                    ask_at = Instant::now();
                                }
                                next = batch.through().next();
                                yield WatchUpdate::Batch(Arc::new(batch));
                            }
                            Err(failure) => break failure,
                        }
                    };
                    proxy.upstream.on_stream_error(&call.extensions, &failure);
                    served_at = Instant::now();
                    failure
                }
            };
            if failure.code() != Code::Unavailable && failure.message() != Error::NotForLearners.to_string() {
                yield WatchUpdate::Lost(failure);
                return;
            }
            if served_at.elapsed() > LEADERLESS_AFTER {
                yield WatchUpdate::Leaderless;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

fn batch(response: &WatchResponse, events: EventRuns, next: Revision) -> EventBatch {
    let (mut header, last) = (response.header.unwrap_or_default(), events.last_revision());
    // With events, etcd's header may be far ahead of what it has sent.
    header.revision = last.map_or(header.revision, |last| last.0).max(next.previous().0);
    let is_notice = last.is_none() && WatchId(response.watch_id) != WatchId::NONE;
    EventBatch { header, events, is_notice }
}
