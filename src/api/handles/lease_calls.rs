//! The way to whoever counts leases down: the leader's lessor, or a standby's source.

use std::sync::Arc;

use quorate_messages::Envelope;
use quorate_model::{Error, LeaseId};
use quorate_proto::etcdserverpb as pb;
use quorate_proto::quorate::{leader_request, leader_response};
use quorate_proto::quoratepb::StandbyPhase;
use quorate_standby::{RemoteCluster, RemoteError};

use super::leader::Leader;
use super::linearizer::Linearizer;
use super::proposer::Proposer;
use super::source_calls::{RETRY_PAUSE, SourceCalls};
use super::status::MemberStatus;

#[derive(Clone, Copy)]
pub enum LeaseQuestion {
    KeepAlive(i64),
    TimeToLive(i64),
}

pub struct LeaseCalls {
    pub leader: Arc<Leader>,
    pub source: Arc<SourceCalls>,
    pub linearizer: Arc<Linearizer>,
    pub proposer: Arc<Proposer>,
    pub status: Arc<MemberStatus>,
}

impl LeaseCalls {
    pub async fn ask(
        &self,
        envelope: &Envelope,
        question: LeaseQuestion,
    ) -> Result<leader_response::Kind, Error> {
        loop {
            if self.status.is_primary() {
                match self.leader.ask(envelope.clone(), question.for_leader()).await {
                    Err(Error::NotPrimary) => {}
                    answer => return answer,
                }
            }
            if let Some(answer) = Box::pin(self.ask_source(envelope, question)).await? {
                return Ok(answer);
            }
        }
    }

    /// `None` if the phase is changing, and it is to be asked again.
    async fn ask_source(
        &self,
        envelope: &Envelope,
        question: LeaseQuestion,
    ) -> Result<Option<leader_response::Kind>, Error> {
        // A fenced source still renews leases. The barrier shows that any promotion comes after this
        // request was sent, and a promotion starts every countdown again.
        self.linearizer.linearize_locally(envelope).await?;
        if let LeaseQuestion::TimeToLive(id) = question
            && self.status.cluster().phase() == StandbyPhase::HandingOver
        {
            return self.time_to_live_in_hold(envelope, id).map(Some);
        }
        if self.source.access.borrow().enabled {
            self.source.catch_up(envelope).await?;
            let renewed = if let LeaseQuestion::KeepAlive(id) = question { Some(id) } else { None };
            self.proposer.check_leases(envelope, renewed.into_iter().collect()).await?;
        }
        let answer = self.source.ask(envelope, |source| question.put_to(source)).await?;
        if answer.is_none() {
            self.source.await_route(envelope).await?;
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Ok(answer)
    }

    /// The feed asks this during a hand-over. Nothing counts down then, and afterwards every lease starts again.
    fn time_to_live_in_hold(
        &self,
        envelope: &Envelope,
        id: i64,
    ) -> Result<leader_response::Kind, Error> {
        let lease = self.proposer.pool.read(envelope, |store| Ok(store.lease(LeaseId(id))?))?;
        let granted_ttl = lease.map_or(0, |lease| lease.ttl.as_secs() as i64);
        let (header, ttl) = (self.status.current_header(), lease.map_or(-1, |_| granted_ttl));
        let response =
            pb::LeaseTimeToLiveResponse { header, id, ttl, granted_ttl, keys: Vec::new() };
        Ok(leader_response::Kind::TimeToLive(response))
    }
}

impl LeaseQuestion {
    fn for_leader(self) -> leader_request::Kind {
        match self {
            Self::KeepAlive(id) => {
                leader_request::Kind::KeepAlive(pb::LeaseKeepAliveRequest { id })
            }
            Self::TimeToLive(id) => {
                leader_request::Kind::TimeToLive(pb::LeaseTimeToLiveRequest { id, keys: false })
            }
        }
    }

    async fn put_to(
        self,
        source: Arc<RemoteCluster>,
    ) -> Result<leader_response::Kind, RemoteError> {
        Ok(match self {
            Self::KeepAlive(id) => leader_response::Kind::KeepAlive(source.renew(&[id]).await?[0]),
            Self::TimeToLive(id) => {
                let request = pb::LeaseTimeToLiveRequest { id, keys: false };
                leader_response::Kind::TimeToLive(source.time_to_live(request).await?)
            }
        })
    }
}
