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

/// Once so much has arrived, no more is waited for than completes a revision.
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
    pub async fn changes_after(&self, revision: Revision) -> Result<Changes, RemoteError> {
        let create = WatchCreateRequest {
            key: "\0".into(),
            range_end: "\0".into(),
            start_revision: revision.next().0,
            fragment: true,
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
            let response = if self.revisions.has_whole() {
                let more = (self.revisions.bytes < BATCH_BYTES).then(|| self.responses.next());
                let Some(response) = more.and_then(FutureExt::now_or_never) else {
                    return Ok(Watched::Revisions(self.revisions.take_whole()));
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
    /// The last response was a fragment, so the last revision may go on in the next.
    is_cut: bool,
    bytes: usize,
}

impl RevisionBuffer {
    fn after(last: Revision) -> Self {
        Self { last, revisions: Vec::new(), is_cut: false, bytes: 0 }
    }

    /// `None` if a revision is missing.
    fn add(&mut self, response: WatchResponse) -> Option<()> {
        self.is_cut = if response.events.is_empty() { self.is_cut } else { response.fragment };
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

    fn has_whole(&self) -> bool {
        self.revisions.len() > usize::from(self.is_cut)
    }

    fn take_whole(&mut self) -> Vec<(Revision, Vec<Event>)> {
        let cut = self.revisions.split_off(self.revisions.len() - usize::from(self.is_cut));
        self.bytes = 0;
        std::mem::replace(&mut self.revisions, cut)
    }
}

#[cfg(test)]
mod tests {
    use quorate_proto::KeyValueFields;

    use super::*;

    fn response(revisions: &[i64], fragment: bool) -> WatchResponse {
        let event = |&mod_revision: &i64| Event {
            kv: Some(KeyValueFields { mod_revision, ..Default::default() }.encode()),
            ..Default::default()
        };
        WatchResponse {
            events: revisions.iter().map(event).collect(),
            fragment,
            ..Default::default()
        }
    }

    fn sizes(buffer: &mut RevisionBuffer) -> Vec<(i64, usize)> {
        buffer.take_whole().iter().map(|(revision, events)| (revision.0, events.len())).collect()
    }

    #[test]
    fn a_revision_is_given_only_once_its_last_fragment_has_come() {
        let mut buffer = RevisionBuffer::after(Revision(4));
        buffer.add(response(&[5, 6], true)).unwrap();
        assert_eq!(sizes(&mut buffer), [(5, 1)]);
        buffer.add(response(&[6], true)).unwrap();
        buffer.add(response(&[], false)).unwrap();
        assert!(!buffer.has_whole());
        buffer.add(response(&[6, 7], false)).unwrap();
        assert_eq!(sizes(&mut buffer), [(6, 3), (7, 1)]);
    }

    #[test]
    fn a_skipped_or_repeated_revision_is_a_gap() {
        for revision in [4, 6] {
            assert_eq!(RevisionBuffer::after(Revision(4)).add(response(&[revision], false)), None);
        }
    }
}
