//! The Auth service. Changes go through the log, and reads come from the published table.

use std::sync::Arc;

use quorate_auth_store::{Authenticator, Issued};
use quorate_messages::Envelope;
use quorate_model::access::{Access, ROOT};
use quorate_model::text::shorten;
use quorate_model::{Caller, Error};
use quorate_proto::authpb::Permission;
use quorate_proto::authpb::permission::Type;
use quorate_proto::etcdserverpb::auth_server::Auth;
use quorate_proto::etcdserverpb::{self as pb, ResponseHeader};
use quorate_proto::quorate::auth_change::Kind;
use quorate_proto::quorate::{AuthChange, command};
use quorate_runtime::Stage;
use tonic::{Request, Response, Status};

use super::handles::{Linearizer, MemberStatus, Permissions, Proposer, SourceCalls};
use super::request::open;
use super::subjects::Subject;
use crate::rpc::{Answer, Deadlines};
use crate::telemetry::RateLimit;

pub struct AuthService {
    pub proposer: Arc<Proposer>,
    pub authenticator: Arc<Authenticator>,
    pub linearizer: Arc<Linearizer>,
    pub permissions: Arc<Permissions>,
    pub source: Arc<SourceCalls>,
    pub status: Arc<MemberStatus>,
    pub deadlines: Deadlines,
    /// For their lines in the log.
    pub failed_logins: RateLimit,
}

/// bcrypt is slow by design, so it has a span and a stage of its own.
async fn with_password<T>(
    envelope: &Envelope,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    envelope.timeline.enter(Stage::Password);
    let span = envelope.trace.span("auth.hash_password");
    let result = work.await.inspect_err(|error| span.fail(error));
    envelope.timeline.enter(Stage::Reply);
    result
}

impl AuthService {
    fn header(&self) -> Option<ResponseHeader> {
        self.status.current_header()
    }

    /// The log takes a password's hash, and a standby's source takes the request as it was `given`.
    async fn change(
        &self,
        envelope: &Envelope,
        change: Kind,
        given: Kind,
    ) -> Result<Option<ResponseHeader>, Error> {
        let [change, given] =
            [change, given].map(|kind| command::Kind::Auth(AuthChange { kind: Some(kind) }));
        self.proposer.write_either(envelope, &change, &given).await?;
        Ok(self.header())
    }

    /// A standby gives its own tokens, also while its source is lost.
    async fn log_in(
        &self,
        envelope: &Envelope,
        name: String,
        password: &str,
    ) -> Result<Issued, Error> {
        self.linearizer.linearize_locally(envelope).await?;
        if !self.status.is_primary() {
            let _ = self.source.catch_up_with_users(&self.source.briefly(envelope)).await;
            let access = self.permissions.access.borrow().clone();
            if access.enabled && access.passwords_are_stale {
                let account = access.accounts.get(&name).ok_or(Error::AuthFailed)?;
                let (name, briefly) = (&name, self.source.briefly(envelope));
                let checked = self.source.ask(&briefly, |source| async move {
                    source.check_password(name, password).await
                });
                match checked.await {
                    Ok(Some(())) => {
                        return self.authenticator.issue(name.clone(), account.password_revision);
                    }
                    Ok(None) | Err(Error::SourceUnavailable | Error::Seeding | Error::Diverged) => {
                    }
                    Err(refusal) => return Err(refusal),
                }
            }
        }
        with_password(envelope, self.authenticator.log_in(name, password, envelope.share.id()))
            .await
    }

    async fn submit<T: Subject + Clone>(
        &self,
        request: Request<T>,
        kind: fn(T) -> Kind,
    ) -> Result<Option<ResponseHeader>, Status> {
        let (envelope, request) = open(request)?;
        Ok(self.change(&envelope, kind(request.clone()), kind(request)).await?)
    }

    /// The table, as of now, for a caller who passes `check` in it.
    async fn table(
        &self,
        envelope: &Envelope,
        check: impl Fn(&Access, &Caller) -> Result<(), Error>,
    ) -> Result<Arc<Access>, Error> {
        self.linearizer.linearize_locally(envelope).await?;
        self.source.catch_up_with_users(envelope).await?;
        let access = self.permissions.access.borrow().clone();
        check(&access, &envelope.caller).map(|()| access)
    }
}

#[tonic::async_trait]
impl Auth for AuthService {
    async fn authenticate(
        &self,
        request: Request<pb::AuthenticateRequest>,
    ) -> Answer<pb::AuthenticateResponse> {
        let (envelope, pb::AuthenticateRequest { name, password }) = open(request)?;
        let user = shorten(&name);
        let issued = self.log_in(&envelope, name, &password).await;
        if let Err(error @ (Error::AuthFailed | Error::NoPasswordUser | Error::PasswordTooLong)) =
            &issued
            && let Some(not_logged) = self.failed_logins.admit()
        {
            let (client, not_logged) =
                (envelope.client, Some(not_logged).filter(|count| *count > 0));
            tracing::warn!(user, %client, %error, not_logged, "invalid authentication was requested");
        }
        let token = match issued? {
            Issued::Jwt(token) => token,
            Issued::Simple(secret, login) => {
                self.proposer.write(&self.deadlines.internal(&envelope), *login).await?;
                secret.token(self.status.store().applied)
            }
        };
        Ok(Response::new(pb::AuthenticateResponse { header: self.header(), token }))
    }

    async fn auth_status(
        &self,
        request: Request<pb::AuthStatusRequest>,
    ) -> Answer<pb::AuthStatusResponse> {
        // It needs no token, but tells a client that the one it has is no good.
        let valid = |access: &Access, caller: &Caller| {
            if *caller == Caller::Rejected { access.user(caller) } else { Ok(()) }
        };
        let Access { enabled, revision: auth_revision, .. } =
            *self.table(&open(request)?.0, valid).await?;
        Ok(Response::new(pb::AuthStatusResponse { header: self.header(), enabled, auth_revision }))
    }

    async fn user_add(
        &self,
        request: Request<pb::AuthUserAddRequest>,
    ) -> Answer<pb::AuthUserAddResponse> {
        let (envelope, mut request) = open(request)?;
        let given = Kind::UserAdd(request.clone());
        let password = std::mem::take(&mut request.password);
        let brings_hash = password.is_empty() && !request.hashed_password.is_empty();
        if !brings_hash && !request.options.is_some_and(|options| options.no_password) {
            request.hashed_password =
                with_password(&envelope, self.authenticator.hash_password(password)).await?;
        }
        let header =
            self.change(&self.deadlines.renew(&envelope), Kind::UserAdd(request), given).await?;
        Ok(Response::new(pb::AuthUserAddResponse { header }))
    }

    async fn user_change_password(
        &self,
        request: Request<pb::AuthUserChangePasswordRequest>,
    ) -> Answer<pb::AuthUserChangePasswordResponse> {
        let (envelope, mut request) = open(request)?;
        let given = Kind::UserChangePassword(request.clone());
        if !request.password.is_empty() {
            request.hashed_password = with_password(
                &envelope,
                self.authenticator.hash_password(std::mem::take(&mut request.password)),
            )
            .await?;
        }
        let header = self
            .change(&self.deadlines.renew(&envelope), Kind::UserChangePassword(request), given)
            .await?;
        Ok(Response::new(pb::AuthUserChangePasswordResponse { header }))
    }

    async fn user_get(
        &self,
        request: Request<pb::AuthUserGetRequest>,
    ) -> Answer<pb::AuthUserGetResponse> {
        let (envelope, pb::AuthUserGetRequest { name }) = open(request)?;
        let access = self
            .table(&envelope, |access, caller| access.root_or(caller, |own, _| own == name))
            .await?;
        let roles = access.accounts.get(&name).ok_or(Error::UserNotFound)?.user.roles.clone();
        Ok(Response::new(pb::AuthUserGetResponse { header: self.header(), roles }))
    }

    async fn role_get(
        &self,
        request: Request<pb::AuthRoleGetRequest>,
    ) -> Answer<pb::AuthRoleGetResponse> {
        let (envelope, pb::AuthRoleGetRequest { role }) = open(request)?;
        let access = self
            .table(&envelope, |access, caller| access.root_or(caller, |_, own| own.has_role(&role)))
            .await?;
        let mut perm = access.roles.get(&role).ok_or(Error::RoleNotFound)?.key_permission.clone();
        if role == ROOT {
            perm = vec![Permission {
                perm_type: Type::Readwrite as i32,
                key: "".into(),
                range_end: "\0".into(),
            }];
        }
        Ok(Response::new(pb::AuthRoleGetResponse { header: self.header(), perm }))
    }

    async fn user_list(
        &self,
        request: Request<pb::AuthUserListRequest>,
    ) -> Answer<pb::AuthUserListResponse> {
        let users =
            self.table(&open(request)?.0, Access::root).await?.accounts.keys().cloned().collect();
        Ok(Response::new(pb::AuthUserListResponse { header: self.header(), users }))
    }

    async fn role_list(
        &self,
        request: Request<pb::AuthRoleListRequest>,
    ) -> Answer<pb::AuthRoleListResponse> {
        let roles =
            self.table(&open(request)?.0, Access::root).await?.roles.keys().cloned().collect();
        Ok(Response::new(pb::AuthRoleListResponse { header: self.header(), roles }))
    }

    async fn auth_enable(
        &self,
        request: Request<pb::AuthEnableRequest>,
    ) -> Answer<pb::AuthEnableResponse> {
        let header = self.submit(request, Kind::Enable).await?;
        Ok(Response::new(pb::AuthEnableResponse { header }))
    }

    async fn auth_disable(
        &self,
        request: Request<pb::AuthDisableRequest>,
    ) -> Answer<pb::AuthDisableResponse> {
        let header = self.submit(request, Kind::Disable).await?;
        Ok(Response::new(pb::AuthDisableResponse { header }))
    }

    async fn user_delete(
        &self,
        request: Request<pb::AuthUserDeleteRequest>,
    ) -> Answer<pb::AuthUserDeleteResponse> {
        let header = self.submit(request, Kind::UserDelete).await?;
        Ok(Response::new(pb::AuthUserDeleteResponse { header }))
    }

    async fn user_grant_role(
        &self,
        request: Request<pb::AuthUserGrantRoleRequest>,
    ) -> Answer<pb::AuthUserGrantRoleResponse> {
        let header = self.submit(request, Kind::UserGrantRole).await?;
        Ok(Response::new(pb::AuthUserGrantRoleResponse { header }))
    }

    async fn user_revoke_role(
        &self,
        request: Request<pb::AuthUserRevokeRoleRequest>,
    ) -> Answer<pb::AuthUserRevokeRoleResponse> {
        let header = self.submit(request, Kind::UserRevokeRole).await?;
        Ok(Response::new(pb::AuthUserRevokeRoleResponse { header }))
    }

    async fn role_add(
        &self,
        request: Request<pb::AuthRoleAddRequest>,
    ) -> Answer<pb::AuthRoleAddResponse> {
        let header = self.submit(request, Kind::RoleAdd).await?;
        Ok(Response::new(pb::AuthRoleAddResponse { header }))
    }

    async fn role_delete(
        &self,
        request: Request<pb::AuthRoleDeleteRequest>,
    ) -> Answer<pb::AuthRoleDeleteResponse> {
        let header = self.submit(request, Kind::RoleDelete).await?;
        Ok(Response::new(pb::AuthRoleDeleteResponse { header }))
    }

    async fn role_grant_permission(
        &self,
        request: Request<pb::AuthRoleGrantPermissionRequest>,
    ) -> Answer<pb::AuthRoleGrantPermissionResponse> {
        let header = self.submit(request, Kind::RoleGrantPermission).await?;
        Ok(Response::new(pb::AuthRoleGrantPermissionResponse { header }))
    }

    async fn role_revoke_permission(
        &self,
        request: Request<pb::AuthRoleRevokePermissionRequest>,
    ) -> Answer<pb::AuthRoleRevokePermissionResponse> {
        let header = self.submit(request, Kind::RoleRevokePermission).await?;
        Ok(Response::new(pb::AuthRoleRevokePermissionResponse { header }))
    }
}
