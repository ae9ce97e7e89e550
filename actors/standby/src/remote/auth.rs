//! Another cluster's users and roles, as far as its calls tell.

use futures_util::{StreamExt, TryStreamExt, stream};
use quorate_model::Error;
use quorate_model::access::ROOT;
use quorate_proto::authpb::{Role, User};
use quorate_proto::etcdserverpb as pb;
use quorate_proto::quorate::AuthTable;

use super::{LOOKUPS_IN_FLIGHT, RemoteCluster, RemoteError};

impl RemoteCluster {
    /// As `Access::version` gives it.
    pub async fn auth_version(&self) -> Result<(u64, bool), RemoteError> {
        let read = self.read(|session| async move {
            let status = session.auth().auth_status(pb::AuthStatusRequest {}).await?.into_inner();
            Ok((status.auth_revision, status.enabled))
        });
        self.auth_versions.next(read).await
    }

    pub async fn check_password(&self, name: &str, password: &str) -> Result<(), RemoteError> {
        let request = &pb::AuthenticateRequest { name: name.into(), password: password.into() };
        let login =
            self.send(|session| async move { session.auth().authenticate(request.clone()).await });
        login.await.map(drop)
    }

    /// Without password hashes. It takes a call for each user and role, so it starts again if they change.
    pub(crate) async fn rights(&self) -> Result<AuthTable, RemoteError> {
        loop {
            let (revision, enabled) = self.auth_version().await?;
            let (users, roles) = match tokio::try_join!(self.users(), self.roles()) {
                Err(RemoteError::Refused(Error::UserNotFound | Error::RoleNotFound)) => continue,
                found => found?,
            };
            if self.auth_version().await? == (revision, enabled) {
                return Ok(AuthTable { enabled, revision, users, roles, has_passwords: false });
            }
        }
    }

    pub(super) async fn user_names(&self) -> Result<Vec<String>, RemoteError> {
        let list = self.read(|session| async move {
            session.auth().user_list(pb::AuthUserListRequest {}).await
        });
        Ok(list.await?.into_inner().users)
    }

    async fn users(&self) -> Result<Vec<User>, RemoteError> {
        let look_up = |name: String| async move {
            let request = &pb::AuthUserGetRequest { name: name.clone() };
            let found =
                self.read(|session| async move { session.auth().user_get(request.clone()).await });
            let roles = found.await?.into_inner().roles;
            Ok(User { name: name.into(), roles, ..Default::default() })
        };
        stream::iter(self.user_names().await?)
            .map(look_up)
            .buffered(LOOKUPS_IN_FLIGHT)
            .try_collect()
            .await
    }

    async fn roles(&self) -> Result<Vec<Role>, RemoteError> {
        let list = self.read(|session| async move {
            session.auth().role_list(pb::AuthRoleListRequest {}).await
        });
        let look_up = |name: String| async move {
            let request = &pb::AuthRoleGetRequest { role: name.clone() };
            let found =
                self.read(|session| async move { session.auth().role_get(request.clone()).await });
            let shown = found.await?.into_inner().perm;
            // The root role is shown with a permission that it does not store.
            let key_permission = if name == ROOT { Vec::new() } else { shown };
            Ok(Role { name: name.into(), key_permission })
        };
        let names = list.await?.into_inner().roles;
        stream::iter(names).map(look_up).buffered(LOOKUPS_IN_FLIGHT).try_collect().await
    }
}
