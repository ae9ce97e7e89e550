//! Every change of another cluster, in whole revisions.

use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};
use prost::Message;
use quorate_model::Revision;
use quorate_proto::etcdserverpb::watch_client::WatchClient;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{WatchCreateRequest, WatchRequest, WatchResponse};
use quorate_proto::mvccpb::Event;
use tonic::Streaming;

use super::session::RemoteSession;
use super::{RemoteCluster, RemoteError};

/// Once so much has arrived, no further response is added to it.
const BATCH_BYTES: usize = 2 << 20;

pub enum Watched {
    /// Consecutive revisions, each with its events in order.
    Revisions(Vec<(Revision, Vec<Event>)>),
    /// The next revision has been compacted away.
    Gap,
}

pub struct Changes {
    session: Arc<RemoteSession>,
    responses: Streaming<WatchResponse>,
    revisions: RevisionBuffer,
}

impl RemoteCluster {
    /// It asks for no fragments, since etcd's time to make them grows with the square of their events.
    pub async fn changes_after(&self, revision: Revision) -> Result<Changes, RemoteError> {
        let create = WatchCreateRequest {
            key: "\0".into(),
            range_end: "\0".into(),
            start_revision: revision.next().0,
            ..Default::default()
        };
        let request = &WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) };
        self.read(|session| async move {
            // A watch outlives its requests. If they stayed open, dropping it would not end it.
            let requests = stream::iter([request.clone()]);
            let client = WatchClient::new(session.channel.clone());
            let responses = client.max_decoding_message_size(usize::MAX).watch(requests).await?;
            let revisions = RevisionBuffer::after(revision);
            Ok(Changes { session, responses: responses.into_inner(), revisions })
        })
        .await
    }
}

impl Changes {
    /// All that has arrived, and at least one revision. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Watched, RemoteError> {
        loop {
            let response = if self.revisions.bytes > 0 {
                let more = (self.revisions.bytes < BATCH_BYTES).then(|| self.responses.next());
                let Some(response) = more.and_then(FutureExt::now_or_never) else {
                    return Ok(Watched::Revisions(self.revisions.take()));
                };
                response
            } else {
                self.session.abandoned.run_until_cancelled(self.responses.next()).await.flatten()
            };
            let ended = |cause: &str| RemoteError::NotSent(format!("the watch has ended: {cause}"));
            let error = match response {
                Some(Ok(response)) if response.compact_revision > 0 => return Ok(Watched::Gap),
                Some(Ok(response)) if response.canceled => ended(&response.cancel_reason),
                Some(Ok(response)) => match self.revisions.add(response) {
                    Some(()) => continue,
                    None => return Ok(Watched::Gap),
                },
                Some(Err(status)) => status.into(),
                None => ended("its connection was closed"),
            };
            self.session.abandoned.cancel();
            return Err(error);
        }
    }
}

struct RevisionBuffer {
    last: Revision,
    revisions: Vec<(Revision, Vec<Event>)>,
    bytes: usize,
}

impl RevisionBuffer {
    fn after(last: Revision) -> Self {
        Self { last, revisions: Vec::new(), bytes: 0 }
    }

    /// `None` if a revision is missing.
    fn add(&mut self, response: WatchResponse) -> Option<()> {
        for event in response.events {
            let revision = Revision(event.kv.as_ref()?.fields().mod_revision);
            if revision == self.last.next() {
                self.revisions.push((revision, Vec::new()));
                self.last = revision;
            }
            self.bytes += event.encoded_len();
            self.revisions.last_mut().filter(|(last, _)| *last == revision)?.1.push(event);
        }
        Some(())
    }

    fn take(&mut self) -> Vec<(Revision, Vec<Event>)> {
        self.bytes = 0;
        std::mem::take(&mut self.revisions)
    }
}

#[cfg(test)]
mod tests {
    use quorate_proto::KeyValueFields;

    use super::*;

    fn response(revisions: &[i64]) -> WatchResponse {
        let event = |&mod_revision: &i64| Event {
            kv: Some(KeyValueFields { mod_revision, ..Default::default() }.encode()),
            ..Default::default()
        };
        WatchResponse { events: revisions.iter().map(event).collect(), ..Default::default() }
    }

    #[test]
    fn events_are_grouped_by_revision_and_one_that_is_skipped_or_repeated_is_a_gap() {
        let mut buffer = RevisionBuffer::after(Revision(4));
        [&[5, 6, 6][..], &[], &[7]]
            .into_iter()
            .for_each(|part| buffer.add(response(part)).unwrap());
        let sizes = buffer.take().into_iter().map(|(revision, events)| (revision.0, events.len()));
        assert_eq!(Vec::from_iter(sizes), [(5, 1), (6, 2), (7, 1)]);
        for revision in [7, 9] {
            assert_eq!(buffer.add(response(&[revision])), None);
        }
    }
}
