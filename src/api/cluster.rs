//! The Cluster service. Any member takes a change, and the leader's coordinator decides it.

use std::sync::Arc;

use quorate_coordinator::PromotionMetrics;
use quorate_messages::Envelope;
use quorate_model::{Error, LogIndex, Revision};
use quorate_proto::etcdserverpb as pb;
use quorate_proto::etcdserverpb::cluster_server::Cluster;
use quorate_proto::quorate::member_change::Kind;
use quorate_proto::quorate::{MemberChange, MembersChanged, leader_request, leader_response};
use tonic::{Request, Response};

use super::handles::{Leader, Linearizer, MemberStatus};
use super::request::{answer, open, open_noted};
use crate::config::Url;
use crate::rpc::Answer;

/// These keep a member's handshake with its peers small.
const URLS_MAX: usize = 32;
const URL_BYTES_MAX: usize = 1024;

pub struct ClusterService {
    pub leader: Arc<Leader>,
    pub linearizer: Arc<Linearizer>,
    pub status: Arc<MemberStatus>,
    pub promotions: PromotionMetrics,
}

#[tonic::async_trait]
impl Cluster for ClusterService {
    async fn member_list(
        &self,
        request: Request<pb::MemberListRequest>,
    ) -> Answer<pb::MemberListResponse> {
        let (envelope, request) = open(request)?;
        if request.linearizable {
            self.linearizer.linearize_locally(&envelope).await?;
        }
        let members = self.status.cluster().members.clone();
        Ok(Response::new(pb::MemberListResponse { header: self.header(), members }))
    }

    async fn member_add(
        &self,
        request: Request<pb::MemberAddRequest>,
    ) -> Answer<pb::MemberAddResponse> {
        let (envelope, pb::MemberAddRequest { peer_ur_ls, is_learner }, notes) =
            open_noted(request)?;
        let mut peer_ur_ls = peer_urls(&peer_ur_ls)?;
        peer_ur_ls.sort();
        let added = pb::Member { peer_ur_ls, is_learner, ..Default::default() };
        let changed = self.change(envelope, Kind::Add(added.clone())).await?;
        Ok(answer(
            &notes,
            pb::MemberAddResponse {
                header: self.header(),
                member: Some(pb::Member { id: changed.member_id, ..added }),
                members: changed.members,
            },
        ))
    }

    async fn member_remove(
        &self,
        request: Request<pb::MemberRemoveRequest>,
    ) -> Answer<pb::MemberRemoveResponse> {
        let (envelope, request) = open(request)?;
        let members = self.change(envelope, Kind::Remove(request.id)).await?.members;
        Ok(Response::new(pb::MemberRemoveResponse { header: self.header(), members }))
    }

    async fn member_update(
        &self,
        request: Request<pb::MemberUpdateRequest>,
    ) -> Answer<pb::MemberUpdateResponse> {
        let (envelope, mut request) = open(request)?;
        // The leader refuses an empty list, after it has looked for the member.
        request.peer_ur_ls = peer_urls(&request.peer_ur_ls).unwrap_or_default();
        let members = self.change(envelope, Kind::Update(request)).await?.members;
        Ok(Response::new(pb::MemberUpdateResponse { header: self.header(), members }))
    }

    async fn member_promote(
        &self,
        request: Request<pb::MemberPromoteRequest>,
    ) -> Answer<pb::MemberPromoteResponse> {
        let (envelope, request) = open(request)?;
        let changed = self.change(envelope, Kind::Promote(request.id)).await;
        self.promotions.count(changed.as_ref().err());
        let members = changed?.members;
        Ok(Response::new(pb::MemberPromoteResponse { header: self.header(), members }))
    }
}

impl ClusterService {
    async fn change(&self, envelope: Envelope, kind: Kind) -> Result<MembersChanged, Error> {
        let leaves = kind == Kind::Remove(self.status.id.0);
        let change = MemberChange { request_id: rand::random(), kind: Some(kind), lineage: 0 };
        let answer =
            self.leader.ask(envelope.clone(), leader_request::Kind::Members(change)).await?;
        let leader_response::Kind::Members(changed) = answer else { return Err(Error::Timeout) };
        if !leaves {
            // So that this member's own list shows it. The change stands even if that takes long.
            let _ = self.linearizer.wait_until_applied(&envelope, LogIndex(changed.index)).await;
        }
        Ok(changed)
    }

    /// etcd leaves the revision out of these.
    fn header(&self) -> Option<pb::ResponseHeader> {
        self.status.header(Revision(0))
    }
}

fn peer_urls(given: &[String]) -> Result<Vec<String>, Error> {
    let urls: Vec<_> = given.iter().map(|url| url.trim().to_owned()).collect();
    let is_valid = |url: &String| url.len() <= URL_BYTES_MAX && Url::new(url).is_ok();
    let valid = (1..=URLS_MAX).contains(&urls.len()) && urls.iter().all(is_valid);
    valid.then_some(urls).ok_or(Error::BadMemberUrls)
}
