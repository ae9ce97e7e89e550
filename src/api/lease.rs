//! The Lease service. Grants and revocations are writes. Keep-alives and times to live are for the
//! leader's lessor, or a standby's source.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use quorate_messages::lease::{LeaseList, ListLeases};
use quorate_messages::{Envelope, Reply};
use quorate_model::access::Access;
use quorate_model::{Error, LeaseId};
use quorate_mvcc_store::ReadPool;
use quorate_proto::etcdserverpb as pb;
use quorate_proto::etcdserverpb::lease_server::Lease;
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::leader_response;
use quorate_runtime::Inbox;
use tonic::codegen::BoxStream;
use tonic::{Request, Response, Streaming};

use super::handles::{
    LeaseCalls, LeaseQuestion, Linearizer, MemberStatus, Permissions, Proposer, outcome,
};
use super::request::{answer, open, open_noted, open_stream};
use crate::net::memory::Charge;
use crate::rpc::{Answer, ResponseBudget, ResponsePermit, keep_alives};

/// What one lease of a list takes while the list is sorted.
const LISTED_LEASE_BYTES: usize = 24;

pub struct LeaseService {
    pub proposer: Arc<Proposer>,
    pub calls: Arc<LeaseCalls>,
    pub linearizer: Arc<Linearizer>,
    pub permissions: Arc<Permissions>,
    pub status: Arc<MemberStatus>,
    pub pool: ReadPool,
    pub budget: ResponseBudget,
    pub lessor: Inbox<ListLeases>,
    pub ttl_min_s: i64,
}

#[tonic::async_trait]
impl Lease for LeaseService {
    async fn lease_keep_alive(
        &self,
        request: Request<Streaming<pb::LeaseKeepAliveRequest>>,
    ) -> Answer<BoxStream<pb::LeaseKeepAliveResponse>> {
        let charge = Charge::on_connection(request.extensions());
        let (origin, requests) = open_stream(request)?;
        let (calls, status) = (self.calls.clone(), self.status.clone());
        let renewals = requests.map(move |request| {
            let (origin, calls, status) = (origin.clone(), calls.clone(), status.clone());
            async move {
                let (request, (envelope, mut span)) =
                    (request?, origin.next_request("lease.keep_alive").await);
                let answer = calls.ask(&envelope, LeaseQuestion::KeepAlive(request.id)).await;
                // Renewals are many, and a refusal ends the stream, which is reported anyway.
                if envelope.trace.is_sampled() {
                    origin.report(
                        &envelope.caller,
                        &request,
                        answer.as_ref().err().cloned(),
                        &mut span,
                    );
                }
                let answer = answer?;
                let leader_response::Kind::KeepAlive(mut response) = answer else {
                    return Err(Error::NotCapable.into());
                };
                status.fill_header(&mut response.header);
                Ok(response)
            }
        });
        Ok(Response::new(Box::pin(keep_alives::pipeline(renewals, charge))))
    }

    async fn lease_grant(
        &self,
        request: Request<pb::LeaseGrantRequest>,
    ) -> Answer<pb::LeaseGrantResponse> {
        let (envelope, request, notes) = open_noted(request)?;
        Ok(answer(&notes, self.grant(&envelope, request).await?))
    }

    async fn lease_revoke(
        &self,
        request: Request<pb::LeaseRevokeRequest>,
    ) -> Answer<pb::LeaseRevokeResponse> {
        let (envelope, request, notes) = open_noted(request)?;
        let revision =
            outcome!(At, self.proposer.write(&envelope, Kind::LeaseRevoke(request)).await?);
        Ok(answer(&notes, pb::LeaseRevokeResponse { header: self.status.header(revision) }))
    }

    async fn lease_time_to_live(
        &self,
        request: Request<pb::LeaseTimeToLiveRequest>,
    ) -> Answer<pb::LeaseTimeToLiveResponse> {
        let (envelope, pb::LeaseTimeToLiveRequest { id, keys }) = open(request)?;
        // Any number of keys would otherwise pass through the consensus threads. They come first:
        // if the lease is still there afterwards, they were its keys.
        let (keys, permit) =
            if keys { self.keys_of(&envelope, LeaseId(id)).await? } else { Default::default() };
        let answer = self.calls.ask(&envelope, LeaseQuestion::TimeToLive(id)).await?;
        let leader_response::Kind::TimeToLive(mut response) = answer else {
            return Err(Error::NotCapable.into());
        };
        self.status.fill_header(&mut response.header);
        if response.ttl >= 0 {
            response.keys = keys;
        }
        Ok(ResponsePermit::attach(permit, response))
    }

    async fn lease_leases(
        &self,
        request: Request<pb::LeaseLeasesRequest>,
    ) -> Answer<pb::LeaseLeasesResponse> {
        let (envelope, _) = open(request)?;
        self.linearizer.linearize(&envelope).await?;
        let list = self.list(&envelope).await?;
        let account = self.permissions.check(&envelope, Access::limited_user)?;
        let listing = self.budget.read(&self.pool, &envelope, move |store, reserve| {
            let ids =
                if reserve(list.count * LISTED_LEASE_BYTES) { (list.ids)() } else { Vec::new() };
            if let Some(account) = &account {
                ids.iter().try_for_each(|id| store.check_lease_keys(*id, account.readable()))?;
            }
            Ok(ids.into_iter().map(|LeaseId(id)| pb::LeaseStatus { id }).collect())
        });
        let (leases, permit) = listing.await?;
        let header = self.status.current_header();
        Ok(ResponsePermit::attach(permit, pb::LeaseLeasesResponse { header, leases }))
    }
}

impl LeaseService {
    /// The id and the TTL are settled here, so that every member applies the same.
    pub async fn grant(
        &self,
        envelope: &Envelope,
        request: pb::LeaseGrantRequest,
    ) -> Result<pb::LeaseGrantResponse, Error> {
        if request.ttl > crate::LEASE_TTL_MAX_S {
            return Err(Error::LeaseTtlTooLarge);
        }
        let id = if request.id == 0 { rand::random_range(1..=i64::MAX) } else { request.id };
        let ttl = request.ttl.max(self.ttl_min_s);
        let command = Kind::LeaseGrant(pb::LeaseGrantRequest { ttl, id });
        let header =
            self.status.header(outcome!(At, self.proposer.write(envelope, command).await?));
        Ok(pb::LeaseGrantResponse { header, id, ttl, error: String::new() })
    }

    /// A standby's own table follows the source's only every second.
    async fn list(&self, envelope: &Envelope) -> Result<LeaseList, Error> {
        let listed =
            self.calls.source.ask(envelope, |source| async move { source.lease_ids().await });
        if let Some(ids) = Box::pin(listed).await? {
            let count = ids.len();
            return Ok(LeaseList {
                count,
                ids: Box::new(move || ids.iter().copied().map(LeaseId).collect()),
            });
        }
        let (reply, list) = Reply::channel();
        self.lessor.do_send(ListLeases { envelope: envelope.clone(), reply });
        list.await
    }

    /// Refuses a caller who may not read them all.
    async fn keys_of(
        &self,
        envelope: &Envelope,
        lease: LeaseId,
    ) -> Result<(Vec<Bytes>, Option<ResponsePermit>), Error> {
        self.linearizer.linearize(envelope).await?;
        let reading = self.budget.read(&self.pool, envelope, move |store, reserve| {
            let keys = store.lease_keys(lease)?;
            reserve(keys.iter().map(|key| key.len() + size_of::<Bytes>()).sum());
            Ok(keys)
        });
        let (keys, permit) = reading.await?;
        self.permissions.check(envelope, |access, caller| access.read_keys(caller, &keys))?;
        Ok((keys, permit))
    }
}
