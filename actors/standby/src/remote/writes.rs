//! Sends a command to another cluster, as the call that it came from.

use quorate_messages::Outcome;
use quorate_model::{Error, Revision};
use quorate_proto::etcdserverpb::{CompactionRequest, ResponseHeader};
use quorate_proto::quorate::auth_change::Kind as Auth;
use quorate_proto::quorate::command::Kind;
use tonic::Status;

use super::session::RemoteSession;
use super::{RemoteCluster, RemoteError};

impl RemoteCluster {
    /// Returns the outcome that the store would have given, and the revision in its header. The caller
    /// sets the time limit.
    pub async fn write(&self, command: &Kind) -> Result<(Outcome, Revision), RemoteError> {
        self.send(|session| async move {
            let (outcome, header) = session.write(command.clone()).await?;
            let ResponseHeader { cluster_id, revision, .. } = header.unwrap_or_default();
            if ![0, session.cluster_id].contains(&cluster_id) {
                return Err(Status::unavailable("another cluster has answered"));
            }
            Ok((outcome.unwrap_or(Outcome::At(Revision(revision))), Revision(revision)))
        })
        .await
    }
}

impl RemoteSession {
    async fn write(
        &self,
        command: Kind,
    ) -> Result<(Option<Outcome>, Option<ResponseHeader>), Status> {
        macro_rules! whole {
            ($variant:ident, $call:expr) => {{
                let response = $call.await?.into_inner();
                let header = response.header;
                return Ok((Some(Outcome::$variant(response)), header));
            }};
        }
        let header = match command {
            Kind::Put(put) => whole!(Put, self.kv().put(put)),
            Kind::DeleteRange(delete) => whole!(DeleteRange, self.kv().delete_range(delete)),
            Kind::Txn(txn) => whole!(Txn, self.kv().txn(txn)),
            Kind::Compact(CompactionRequest { revision, .. }) => {
                let request = CompactionRequest { revision, physical: false };
                self.kv().compact(request).await?.into_inner().header
            }
            Kind::LeaseGrant(grant) => self.lease().lease_grant(grant).await?.into_inner().header,
            Kind::LeaseRevoke(lease) => self.lease().lease_revoke(lease).await?.into_inner().header,
            Kind::Auth(change) => self.change_auth(change.kind).await.map(|()| None)?,
            _ => return Err(Error::NotCapable.into()),
        };
        Ok((None, header))
    }

    async fn change_auth(&self, change: Option<Auth>) -> Result<(), Status> {
        let mut auth = self.auth();
        match change {
            Some(Auth::Enable(request)) => auth.auth_enable(request).await.map(drop),
            Some(Auth::Disable(request)) => auth.auth_disable(request).await.map(drop),
            Some(Auth::UserAdd(request)) => auth.user_add(request).await.map(drop),
            Some(Auth::UserDelete(request)) => auth.user_delete(request).await.map(drop),
            Some(Auth::UserChangePassword(request)) => {
                auth.user_change_password(request).await.map(drop)
            }
            Some(Auth::UserGrantRole(request)) => auth.user_grant_role(request).await.map(drop),
            Some(Auth::UserRevokeRole(request)) => auth.user_revoke_role(request).await.map(drop),
            Some(Auth::RoleAdd(request)) => auth.role_add(request).await.map(drop),
            Some(Auth::RoleDelete(request)) => auth.role_delete(request).await.map(drop),
            Some(Auth::RoleGrantPermission(request)) => {
                auth.role_grant_permission(request).await.map(drop)
            }
            Some(Auth::RoleRevokePermission(request)) => {
                auth.role_revoke_permission(request).await.map(drop)
            }
            Some(Auth::Login(_) | Auth::Replace(_)) | None => Err(Error::NotCapable.into()),
        }
    }
}
