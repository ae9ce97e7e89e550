//! How far another cluster's history reaches, at both ends.

use quorate_model::{Error, Revision};
use quorate_proto::etcdserverpb as pb;
use tonic::Status;

use super::{RemoteCluster, RemoteError};

/// It covers all that the cluster had acknowledged when it was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemotePosition {
    pub revision: Revision,
    /// As `Access::version` gives it, or the lowest if it was not asked for.
    pub auth_version: (u64, bool),
}

impl RemoteCluster {
    /// In etcd, asking for the auth version costs an entry in the log.
    pub async fn position(&self, with_auth: bool) -> Result<RemotePosition, RemoteError> {
        let auth_version =
            async { if with_auth { self.auth_version().await } else { Ok((0, false)) } };
        let (revision, auth_version) = tokio::try_join!(self.revision(), auth_version)?;
        Ok(RemotePosition { revision, auth_version })
    }

    pub async fn revision(&self) -> Result<Revision, RemoteError> {
        let read = self.read(|session| async move {
            let header = session.read_at(0).await?;
            // The connection may have been opened again, to whatever has the address now.
            if header.cluster_id != session.cluster_id {
                return Err(Status::unavailable("another cluster has answered"));
            }
            Ok(Revision(header.revision))
        });
        self.revisions.next(read).await
    }

    /// The compaction point, if it is after `known`. No call returns it, so this searches by reading.
    pub async fn compacted_after(&self, known: Revision) -> Result<Option<Revision>, RemoteError> {
        let mut unreadable = known.0.max(1);
        if self.can_read(unreadable).await? {
            return Ok(None);
        }
        let mut readable = self.revision().await?.0;
        while readable - unreadable > 1 {
            let middle = unreadable.midpoint(readable);
            *if self.can_read(middle).await? { &mut readable } else { &mut unreadable } = middle;
        }
        Ok(Some(Revision(readable)))
    }

    async fn can_read(&self, revision: i64) -> Result<bool, RemoteError> {
        match self.read(|session| async move { session.read_at(revision).await }).await {
            Err(RemoteError::Refused(Error::Compacted)) => Ok(false),
            read => read.map(|_| true),
        }
    }

    /// It may be large, so it has no time limit.
    pub async fn range(
        &self,
        request: &pb::RangeRequest,
    ) -> Result<pb::RangeResponse, RemoteError> {
        let found = self.send(|session| async move { session.kv().range(request.clone()).await });
        Ok(found.await?.into_inner())
    }
}
