//! Who this member is, and what its actors last published about the cluster.

use std::sync::Arc;

use quorate_messages::apply::StoreStatus;
use quorate_messages::consensus::RaftStatus;
use quorate_model::{ClusterId, Error, MemberId, Revision};
use quorate_proto::etcdserverpb::ResponseHeader;
use quorate_proto::quorate::Cluster;
use quorate_proto::quoratepb::StandbyPhase;
use tokio::sync::watch;

pub struct MemberStatus {
    pub id: MemberId,
    pub cluster_id: ClusterId,
    pub raft: watch::Receiver<RaftStatus>,
    pub store: watch::Receiver<StoreStatus>,
    pub cluster: watch::Receiver<Arc<Cluster>>,
}

impl MemberStatus {
    pub fn raft(&self) -> RaftStatus {
        *self.raft.borrow()
    }

    pub fn store(&self) -> StoreStatus {
        *self.store.borrow()
    }

    pub fn cluster(&self) -> Arc<Cluster> {
        self.cluster.borrow().clone()
    }

    pub fn has_leader(&self) -> bool {
        self.raft().leader.is_some()
    }

    pub fn leads(&self) -> bool {
        self.raft().leader == Some(self.id)
    }

    pub fn is_primary(&self) -> bool {
        self.cluster.borrow().is_primary()
    }

    pub fn check_seeded(&self) -> Result<(), Error> {
        let is_seeding = self.cluster.borrow().phase() == StandbyPhase::Seeding;
        if is_seeding { Err(Error::Seeding) } else { Ok(()) }
    }

    pub fn is_learner(&self) -> bool {
        self.cluster.borrow().member(self.id.0).is_some_and(|member| member.is_learner)
    }

    pub fn header(&self, revision: Revision) -> Option<ResponseHeader> {
        Some(ResponseHeader {
            cluster_id: self.cluster_id.0,
            member_id: self.id.0,
            revision: revision.0,
            raft_term: self.raft().term.0,
        })
    }

    pub fn current_header(&self) -> Option<ResponseHeader> {
        self.header(self.store().revision)
    }

    /// Completes a header that holds only its revision.
    pub fn fill_header(&self, header: &mut Option<ResponseHeader>) {
        *header = self.header(Revision(header.unwrap_or_default().revision));
    }
}
