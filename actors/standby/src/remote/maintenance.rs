//! Whether another cluster can be followed, and its alarms, hashes, snapshots and metrics.

use std::sync::Arc;

use futures_util::future::try_join_all;
use quorate_model::Fence;
use quorate_proto::etcdserverpb::alarm_request::AlarmAction;
use quorate_proto::etcdserverpb::cluster_client::ClusterClient;
use quorate_proto::etcdserverpb::{self as pb, AlarmMember, AlarmType};
use quorate_proto::quoratepb::standby_client::StandbyClient;
use quorate_proto::quoratepb::{StandbyPhase, StandbyStatusRequest};
use tokio::time::timeout;
use tonic::{Code, Streaming};

use super::session::RemoteSession;
use super::{CONNECT_TIMEOUT, RemoteCluster, RemoteError, explain_refusal};

/// Earlier ones lack AuthStatus.
const OLDEST_VERSION: (u32, u32) = (3, 5);
const NEWEST_VERSION: (u32, u32) = (3, 7);

impl RemoteCluster {
    /// Fails, with what to do about it, unless this cluster can be the source of one with that quota.
    pub async fn check_as_source(&self, quota_bytes: u64) -> Result<(), String> {
        let status =
            self.read(
                |session| async move { session.maintenance().status(pb::StatusRequest {}).await },
            );
        let pb::StatusResponse { version, db_size_in_use, .. } = status.await?.into_inner();
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        let series = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        if !(OLDEST_VERSION..=NEWEST_VERSION).contains(&series) {
            let age = if series < OLDEST_VERSION { "too old" } else { "too new" };
            return Err(format!(
                "it is etcd {}, which is {age}: a standby follows 3.5 to 3.7",
                quorate_model::text::shorten(&version)
            ));
        }
        self.user_names().await.map_err(|error| match error {
            RemoteError::Refused(error) => explain_refusal(error),
            other => other.to_string(),
        })?;
        if db_size_in_use.unsigned_abs() > quota_bytes {
            return Err(format!(
                "its data takes {db_size_in_use} bytes, which is above this member's quota of \
                 {quota_bytes}; raise --quota-backend-bytes"
            ));
        }
        match self.phase().await? {
            StandbyPhase::Primary => Ok(()),
            _ => Err("it is a standby itself; follow its source instead".into()),
        }
    }

    /// etcd is always a primary.
    pub async fn phase(&self) -> Result<StandbyPhase, RemoteError> {
        self.read(|session| async move {
            let mut client = StandbyClient::new(session.channel.clone());
            match client.status(StandbyStatusRequest::default()).await {
                Err(lacking) if lacking.code() == Code::Unimplemented => Ok(StandbyPhase::Primary),
                status => Ok(status?.into_inner().phase()),
            }
        })
        .await
    }

    pub async fn corrupt_alarms(&self) -> Result<Vec<AlarmMember>, RemoteError> {
        let mut alarms = self.alarm(AlarmAction::Get, 0).await?;
        alarms.retain(|alarm| alarm.alarm() == AlarmType::Corrupt);
        Ok(alarms)
    }

    pub(crate) async fn raise(&self, fence: Fence) -> Result<(), RemoteError> {
        self.alarm(AlarmAction::Activate, fence.0).await.map(drop)
    }

    pub(crate) async fn lift(&self, fence: Fence) -> Result<(), RemoteError> {
        self.alarm(AlarmAction::Deactivate, fence.0).await.map(drop)
    }

    async fn alarm(
        &self,
        action: AlarmAction,
        member_id: u64,
    ) -> Result<Vec<AlarmMember>, RemoteError> {
        let alarm = AlarmType::Corrupt.into();
        let request = pb::AlarmRequest { action: action.into(), member_id, alarm };
        let answer = self.read(|session| async move { session.maintenance().alarm(request).await });
        Ok(answer.await?.into_inner().alarms)
    }

    /// With zero, of the latest revision. It reads the whole history, so the caller sets the time limit.
    ///
    /// An etcd member applies nothing while it hashes. That would hold up the writes that are sent to it,
    /// and on the leader every keep-alive, so another member does it where there is one.
    pub async fn hash(&self, revision: i64) -> Result<pb::HashKvResponse, RemoteError> {
        let hash = |session: Arc<RemoteSession>| async move {
            session.read_at(0).await?;
            session.maintenance().hash_kv(pb::HashKvRequest { revision }).await
        };
        let hashed = match self.spare_session().await?.map(Arc::new) {
            Some(spare) => {
                hash(spare.clone()).await.map_err(|e| RemoteError::from(e).at(&spare.endpoint))
            }
            None => self.send(hash).await,
        };
        let mut hashed = hashed?.into_inner();
        // etcd 3.5 leaves it out.
        if hashed.hash_revision == 0 {
            let latest = hashed.header.unwrap_or_default().revision;
            hashed.hash_revision = if revision == 0 { latest } else { revision };
        }
        Ok(hashed)
    }

    /// It has all that was acknowledged before. The caller sets the time limit.
    pub(crate) async fn snapshot(&self) -> Result<Streaming<pb::SnapshotResponse>, RemoteError> {
        let stream = self.send(|session| async move {
            session.read_at(0).await?;
            session.maintenance().snapshot(pb::SnapshotRequest {}).await
        });
        Ok(stream.await?.into_inner())
    }

    /// Of all members that have started.
    pub(crate) async fn client_urls(&self) -> Result<Vec<String>, RemoteError> {
        let list = self.read(|session| async move {
            let request = pb::MemberListRequest { linearizable: false };
            ClusterClient::new(session.channel.clone()).member_list(request).await
        });
        let members = list.await?.into_inner().members;
        // The given endpoints are known to work from here, and the advertised ones are not.
        if self.endpoints.len() == members.len() {
            return Ok(self.endpoints.clone());
        }
        Ok(members
            .into_iter()
            .filter_map(|member| member.client_ur_ls.into_iter().next())
            .collect())
    }

    pub(crate) async fn metrics_pages(&self, urls: &[String]) -> Result<Vec<String>, String> {
        let mut pages = Vec::new();
        for url in urls {
            pages.push(async move {
                let page = timeout(CONNECT_TIMEOUT, self.dial.metrics_page(url)).await;
                let page = page.unwrap_or_else(|late| Err(late.to_string()));
                page.map_err(|cause| format!("{url}/metrics: {cause}"))
            });
        }
        try_join_all(pages).await
    }
}
