//! The Maintenance service: Status, Alarm, HashKV and MoveLeader.

use std::sync::Arc;

use quorate_messages::{Error, MemberId, Revision};
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::{self as pb, AlarmType, maintenance_server::Maintenance};
use quorate_proto::quorate::command::Kind;
use tonic::{Request, Response, Status};

use super::Member;
use super::grpc::open;
use super::kv::outcome;
use crate::ETCD_VERSION;

pub struct MaintenanceService(pub Arc<Member>);

#[tonic::async_trait]
impl Maintenance for MaintenanceService {
    async fn status(
        &self,
        _: Request<pb::StatusRequest>,
    ) -> Result<Response<pb::StatusResponse>, Status> {
        let member = &self.0;
        let store = *member.links.store.borrow();
        let (raft, cluster, size) = (member.raft(), member.cluster(), member.links.reader.size());
        let no_leader = raft.leader.is_none().then(|| Error::NoLeader.to_string());
        let alarms = cluster.alarms.iter().map(|alarm| {
            format!("memberID:{} alarm:{}", alarm.member_id, alarm.alarm().as_str_name())
        });
        Ok(Response::new(pb::StatusResponse {
            header: member.header(store.revision),
            version: ETCD_VERSION.to_owned(),
            db_size: size.file_bytes as i64,
            db_size_in_use: size.used_bytes as i64,
            db_size_quota: member.settings.quota_bytes(),
            leader: raft.leader.unwrap_or_default().0,
            raft_index: raft.committed.0,
            raft_term: raft.term.0,
            raft_applied_index: store.applied.0,
            errors: no_leader.into_iter().chain(alarms).collect(),
            is_learner: member.is_learner(),
            storage_version: ETCD_VERSION.to_owned(),
            downgrade_info: Some(pb::DowngradeInfo::default()),
        }))
    }

    async fn alarm(
        &self,
        request: Request<pb::AlarmRequest>,
    ) -> Result<Response<pb::AlarmResponse>, Status> {
        let (envelope, request) = open(request)?;
        let alarms = match (request.action.try_into(), AlarmType::try_from(request.alarm)) {
            (Ok(AlarmAction::Get), _) => {
                self.0.linearize(&envelope).await?;
                let asked_for = |found: &pb::AlarmMember| [0, found.alarm].contains(&request.alarm);
                self.0.cluster().alarms.iter().copied().filter(asked_for).collect()
            }
            (Ok(_), Ok(_)) => {
                outcome!(Alarms, self.0.write(&envelope, Kind::Alarm(request)).await?)
            }
            _ => return Err(Error::InvalidAlarm.into()),
        };
        Ok(Response::new(pb::AlarmResponse { header: self.0.header(self.0.revision()), alarms }))
    }

    async fn move_leader(
        &self,
        request: Request<pb::MoveLeaderRequest>,
    ) -> Result<Response<pb::MoveLeaderResponse>, Status> {
        let (envelope, request) = open(request)?;
        self.0.move_leader(&envelope, MemberId(request.target_id)).await?;
        Ok(Response::new(pb::MoveLeaderResponse::default()))
    }

    async fn hash_kv(
        &self,
        request: Request<pb::HashKvRequest>,
    ) -> Result<Response<pb::HashKvResponse>, Status> {
        let (envelope, request) = open(request)?;
        let hashing = self.0.read_aside(&envelope, move |store| {
            Ok((store.hash_kv(Revision(request.revision))?, store.revision()))
        });
        let (hash, current) = hashing.await?;
        Ok(Response::new(pb::HashKvResponse {
            header: self.0.header(current),
            hash: hash.hash,
            compact_revision: hash.compacted.0,
            hash_revision: hash.revision.0,
        }))
    }
}
