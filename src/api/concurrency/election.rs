//! The Election service. Whoever is at the head of a queue leads, and proclaims its key's value.

use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use quorate_messages::Envelope;
use quorate_model::{Error, Revision};
use quorate_proto::etcdserverpb::compare::{CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::etcdserverpb::{PutRequest, TxnResponse, WatchCreateRequest, request_op};
use quorate_proto::mvccpb::event::EventType;
use quorate_proto::v3electionpb as pb;
use quorate_proto::v3electionpb::election_server::Election;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Status};

use super::queue::{self, Queue, Queues};
use super::status;
use crate::api::request::{answer, open, open_noted};
use crate::net::memory::Charge;
use crate::rpc::Answer;

pub struct ElectionService(pub Arc<Queues>);

impl ElectionService {
    /// Runs an operation only if the candidacy is still the one that `leader` names.
    async fn as_leader(
        &self,
        envelope: &Envelope,
        leader: Option<pb::LeaderKey>,
        op: impl FnOnce(&pb::LeaderKey) -> request_op::Request,
    ) -> Result<TxnResponse, Status> {
        let leader = leader.ok_or(Error::LeaderKeyMissing)?;
        let same = queue::equals(
            &leader.key,
            CompareTarget::Create,
            TargetUnion::CreateRevision(leader.rev),
        );
        self.0.txn(envelope, queue::txn(same, [op(&leader)])).await.map_err(status)
    }

    fn queue(&self, request: Request<pb::LeaderRequest>) -> Result<Queue, Status> {
        let (envelope, pb::LeaderRequest { name }) = open(request)?;
        Ok(Queue { queues: self.0.clone(), envelope, name })
    }
}

#[tonic::async_trait]
impl Election for ElectionService {
    async fn campaign(
        &self,
        request: Request<pb::CampaignRequest>,
    ) -> Answer<pb::CampaignResponse> {
        let (envelope, pb::CampaignRequest { name, lease, value }, notes) = open_noted(request)?;
        let queue = Queue { queues: self.0.clone(), envelope, name };
        let turn = queue.await_turn(lease, value).await.map_err(status)?;
        let leader = pb::LeaderKey {
            name: queue.name,
            key: turn.key,
            rev: turn.created.0,
            lease: turn.lease,
        };
        Ok(answer(
            &notes,
            pb::CampaignResponse {
                header: self.0.status.header(turn.joined),
                leader: Some(leader),
            },
        ))
    }

    async fn proclaim(
        &self,
        request: Request<pb::ProclaimRequest>,
    ) -> Answer<pb::ProclaimResponse> {
        let (envelope, pb::ProclaimRequest { leader, value }, notes) = open_noted(request)?;
        let put = |leader: &pb::LeaderKey| {
            // Without a lease of its own the key keeps the one that it has, so that it still ends.
            let (key, lease) = (leader.key.clone(), leader.lease);
            let put =
                PutRequest { key, value, lease, ignore_lease: lease == 0, ..Default::default() };
            request_op::Request::RequestPut(put)
        };
        let TxnResponse { header, succeeded, .. } = self.as_leader(&envelope, leader, put).await?;
        if succeeded {
            Ok(answer(&notes, pb::ProclaimResponse { header }))
        } else {
            Err(Error::NotElected.into())
        }
    }

    async fn resign(&self, request: Request<pb::ResignRequest>) -> Answer<pb::ResignResponse> {
        let (envelope, pb::ResignRequest { leader }, notes) = open_noted(request)?;
        let header =
            self.as_leader(&envelope, leader, |leader| queue::delete(&leader.key)).await?.header;
        Ok(answer(&notes, pb::ResignResponse { header }))
    }

    async fn leader(&self, request: Request<pb::LeaderRequest>) -> Answer<pb::LeaderResponse> {
        let leader = current_leader(&self.queue(request)?).await.map_err(status)?;
        if leader.kv.is_some() {
            Ok(Response::new(leader))
        } else {
            Err(Error::NobodyElected.into())
        }
    }

    async fn observe(
        &self,
        request: Request<pb::LeaderRequest>,
    ) -> Answer<BoxStream<pb::LeaderResponse>> {
        let charge = Charge::on_connection(request.extensions());
        Ok(Response::new(Box::pin(proclamations(self.queue(request)?, charge).map_err(status))))
    }
}

async fn current_leader(queue: &Queue) -> Result<pb::LeaderResponse, Error> {
    let envelope = queue.queues.deadlines.renew(&queue.envelope);
    let (found, _) = queue.queues.kv.read_range(&envelope, queue.head()).await?;
    Ok(pb::LeaderResponse { header: found.header, kv: found.kvs.into_iter().next() })
}

/// Each leader's values, in order, from the present leader's on.
fn proclamations(
    queue: Queue,
    charge: Charge,
) -> impl Stream<Item = Result<pb::LeaderResponse, Error>> {
    async_stream::try_stream! {
        'terms: loop {
            let current = current_leader(&queue).await?;
            let start_revision = current.header.unwrap_or_default().revision + 1;
            let mut leader_key = current.kv.as_ref().map(|kv| kv.key());
            if leader_key.is_some() {
                yield current;
            }

            let mut stream = queue.queues.watches.open(charge.another(), Default::default());
            let (key, range_end) = queue.bounds();
            let watch = WatchCreateRequest { key, range_end, start_revision, ..Default::default() };
            stream.request(queue.envelope.clone(), RequestUnion::CreateRequest(watch)).await?;
            loop {
                for response in stream.next().await? {
                    if response.fields.canceled {
                        continue 'terms;
                    }
                    for event in response.events() {
                        let (deleted, kv) = (event.r#type() == EventType::Delete, event.kv.unwrap_or_default());
                        // Into an empty queue, the first to come leads.
                        if *leader_key.get_or_insert_with(|| kv.key()) != kv.key() {
                            continue;
                        }
                        if deleted {
                            continue 'terms;
                        }
                        let header = queue.queues.status.header(Revision(kv.fields().mod_revision));
                        yield pb::LeaderResponse { header, kv: Some(kv) };
                    }
                }
            }
        }
    }
}
