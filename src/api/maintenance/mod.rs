//! The Maintenance service.

mod backup;

use std::sync::Arc;
use std::time::Duration;

use prometheus::Histogram;
use quorate_messages::apply::Defragment;
use quorate_messages::membership::MembershipRequest;
use quorate_messages::query::{Question, StoreQuery};
use quorate_messages::{Envelope, Reply};
use quorate_model::{Error, MemberId};
use quorate_mvcc_store::ReadPool;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::downgrade_request::DowngradeAction;
use quorate_proto::etcdserverpb::maintenance_server::Maintenance;
use quorate_proto::etcdserverpb::{self as pb, AlarmType};
use quorate_proto::quorate::HashQuery;
use quorate_proto::quorate::command::Kind;
use quorate_runtime::{Inbox, Stopwatch, in_current_span};
use tonic::codegen::BoxStream;
use tonic::{Request, Response};

use super::handles::{Disks, Linearizer, MemberStatus, Proposer, outcome};
use super::request::open;
use crate::ETCD_VERSION;
use crate::backup::StoreBuckets;
use crate::rpc::{Answer, Deadlines};

pub use backup::BackupStreams;

pub struct MaintenanceService {
    pub proposer: Arc<Proposer>,
    pub linearizer: Arc<Linearizer>,
    pub status: Arc<MemberStatus>,
    pub disks: Disks,
    pub pool: ReadPool,
    pub backups: BackupStreams,
    pub raft_node: Inbox<MembershipRequest>,
    pub store: Inbox<Defragment>,
    pub queries: Inbox<StoreQuery>,
    pub deadlines: Deadlines,
    pub election_timeout: Duration,
    pub quota_bytes: i64,
    pub hash_seconds: Histogram,
}

impl MaintenanceService {
    /// Maintenance must work without a quorum too.
    async fn catch_up_if_possible(&self, envelope: &Envelope) {
        let caught_up = self.linearizer.linearize_if_led(envelope);
        let _ = tokio::time::timeout(self.election_timeout, caught_up).await;
    }
}

#[tonic::async_trait]
impl Maintenance for MaintenanceService {
    async fn status(&self, _: Request<pb::StatusRequest>) -> Answer<pb::StatusResponse> {
        let (store, raft) = (self.status.store(), self.status.raft());
        let (cluster, size) = (self.status.cluster(), self.pool.reader().size());
        let no_leader = raft.leader.is_none().then(|| Error::NoLeader.to_string());
        let alarms = cluster.alarms.iter().map(|alarm| {
            format!("memberID:{} alarm:{}", alarm.member_id, alarm.alarm().as_str_name())
        });
        Ok(Response::new(pb::StatusResponse {
            header: self.status.header(store.revision),
            version: ETCD_VERSION.to_owned(),
            db_size: size.file_bytes as i64,
            db_size_in_use: size.used_bytes as i64,
            db_size_quota: self.quota_bytes,
            leader: raft.leader.unwrap_or_default().0,
            raft_index: raft.committed.0,
            raft_term: raft.term.0,
            raft_applied_index: store.applied.0,
            errors: no_leader.into_iter().chain(alarms).chain(self.disks.failure()).collect(),
            is_learner: self.status.is_learner(),
            storage_version: ETCD_VERSION.to_owned(),
            downgrade_info: Some(pb::DowngradeInfo::default()),
        }))
    }

    async fn alarm(&self, request: Request<pb::AlarmRequest>) -> Answer<pb::AlarmResponse> {
        let (envelope, request) = open(request)?;
        let alarms = match (request.action.try_into(), AlarmType::try_from(request.alarm)) {
            (Ok(AlarmAction::Get), _) => {
                self.linearizer.linearize_locally(&envelope).await?;
                let asked_for = |found: &pb::AlarmMember| [0, found.alarm].contains(&request.alarm);
                self.status.cluster().alarms.iter().copied().filter(asked_for).collect()
            }
            (Ok(_), Ok(_)) => {
                outcome!(Alarms, self.proposer.write(&envelope, Kind::Alarm(request)).await?)
            }
            _ => return Err(Error::InvalidAlarm.into()),
        };
        Ok(Response::new(pb::AlarmResponse { header: self.status.current_header(), alarms }))
    }

    async fn move_leader(
        &self,
        request: Request<pb::MoveLeaderRequest>,
    ) -> Answer<pb::MoveLeaderResponse> {
        let (envelope, request) = open(request)?;
        let transferee = MemberId(request.target_id);
        if !self.status.leads() {
            return Err(Error::NotLeader.into());
        }
        if !self.status.cluster().voters().any(|voter| voter.id == transferee.0) {
            return Err(Error::BadTransferee.into());
        }
        tracing::info!("transferee-member-id" = %transferee, "leadership transfer starting");
        let ((reply, begun), mut raft) = (Reply::channel(), self.status.raft.clone());
        self.raft_node.do_send(MembershipRequest::TransferLeadership(Some(transferee), reply));
        begun.await?;
        let moved = async {
            let moved = raft.wait_for(|status| status.leader == Some(transferee));
            moved.await.map(drop).or(Err(Error::Stopped))
        };
        self.deadlines.limit(&envelope, moved).await.or(Err(Error::TransferTimeout))?;
        tracing::info!("new-leader-member-id" = %transferee, "leadership transfer finished");
        Ok(Response::new(pb::MoveLeaderResponse::default()))
    }

    async fn hash_kv(&self, request: Request<pb::HashKvRequest>) -> Answer<pb::HashKvResponse> {
        let ((envelope, request), (reply, hashed)) = (open(request)?, Reply::channel());
        let query = HashQuery { revision: request.revision, ..Default::default() };
        self.queries.do_send(StoreQuery { envelope, question: Question::Hash(query, reply) });
        let mut response = hashed.await?;
        self.status.fill_header(&mut response.header);
        Ok(Response::new(response))
    }

    async fn hash(&self, request: Request<pb::HashRequest>) -> Answer<pb::HashResponse> {
        let (envelope, _) = open(request)?;
        let _timer = self.hash_seconds.start_timer();
        let hashing = self.pool.read_blocking(&envelope, |store| {
            Ok((crate::backup::hash(&StoreBuckets(store))?, store.revision()))
        });
        let (hash, revision) = hashing.await?;
        Ok(Response::new(pb::HashResponse { header: self.status.header(revision), hash }))
    }

    async fn snapshot(
        &self,
        request: Request<pb::SnapshotRequest>,
    ) -> Answer<BoxStream<pb::SnapshotResponse>> {
        let (envelope, _) = open(request)?;
        let turn = self.backups.wait_for_turn().await?;
        self.catch_up_if_possible(&envelope).await;
        Ok(Response::new(self.backups.start(turn, self.pool.clone(), envelope)))
    }

    async fn defragment(
        &self,
        request: Request<pb::DefragmentRequest>,
    ) -> Answer<pb::DefragmentResponse> {
        let ((envelope, _), (reply, done)) = (open(request)?, Reply::channel());
        // So that a compaction which another member has just acknowledged is not missed.
        self.catch_up_if_possible(&envelope).await;
        tracing::info!("starting defragment");
        let (began, reader) = (Stopwatch::start(), self.pool.reader().clone());
        tracing::info!("current-db-size-bytes" = reader.size().file_bytes, "defragmenting");
        self.store.do_send(Defragment { envelope, reply });
        // It goes on if the client gives up, and so its end is logged by a task of its own.
        let logged = tokio::spawn(in_current_span(async move {
            done.await.inspect_err(|error| tracing::warn!(%error, "failed to defragment"))?;
            let (bytes, took) = (reader.size().file_bytes, began.elapsed());
            tracing::info!(
                "current-db-size-bytes" = bytes,
                ?took,
                "finished defragmenting directory"
            );
            tracing::info!("finished defragment");
            Ok(())
        }));
        logged.await.unwrap_or(Err(Error::Stopped))?;
        Ok(Response::new(pb::DefragmentResponse::default()))
    }

    /// There is no older version to go back to, and so never a downgrade to cancel.
    async fn downgrade(
        &self,
        request: Request<pb::DowngradeRequest>,
    ) -> Answer<pb::DowngradeResponse> {
        let (_, request) = open(request)?;
        let numbers = request.version.split(['-', '+']).next().unwrap_or_default().split('.');
        let numbers: Result<Vec<u64>, _> = numbers.map(str::parse).collect();
        match DowngradeAction::try_from(request.action) {
            Ok(DowngradeAction::Cancel) => Ok(Response::new(pb::DowngradeResponse {
                header: self.status.current_header(),
                version: ETCD_VERSION.trim_end_matches(".0").to_owned(),
            })),
            Ok(_) if numbers.is_ok_and(|numbers| matches!(numbers.len(), 2 | 3)) => {
                Err(Error::BadDowngradeTarget.into())
            }
            Ok(_) => Err(Error::BadDowngradeVersion.into()),
            Err(_) => Err(Error::UnknownMethod.into()),
        }
    }
}
