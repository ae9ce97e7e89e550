//! Questions about commands.

use std::collections::BTreeSet;

use prost::Message;

use crate::etcdserverpb::{TxnRequest, request_op::Request};
use crate::quorate::{AuthChange, Command, auth_change::Kind as Auth, command::Kind};

/// The first byte of an encoded revocation: its field's number, and that a length follows.
const LEASE_REVOKE_TAG: u8 = 6 << 3 | 2;

impl Command {
    /// The lease that an encoded command revokes. No other command is decoded.
    pub fn revoked_lease(encoded: &[u8]) -> Option<i64> {
        let command = Self::decode(Some(encoded).filter(|e| e.first() == Some(&LEASE_REVOKE_TAG))?);
        match command.ok()?.kind? {
            Kind::LeaseRevoke(revoke) => Some(revoke.id),
            _ => None,
        }
    }
}

impl TxnRequest {
    /// Those that its puts name, in both branches and at every depth.
    pub fn leases(&self) -> BTreeSet<i64> {
        let of_each = self.success.iter().chain(&self.failure).map(|op| match &op.request {
            Some(Request::RequestPut(put)) if put.lease != 0 => BTreeSet::from([put.lease]),
            Some(Request::RequestTxn(nested)) => nested.leases(),
            _ => BTreeSet::new(),
        });
        of_each.flatten().collect()
    }
}

impl Kind {
    /// Whether only a primary decides it. A standby leaves these to its source.
    pub fn is_for_the_primary(&self) -> bool {
        match self {
            Self::Put(_)
            | Self::DeleteRange(_)
            | Self::Txn(_)
            | Self::Compact(_)
            | Self::LeaseGrant(_)
            | Self::LeaseRevoke(_)
            | Self::LeaseExpire(_)
            | Self::LeaseCheckpoints(_) => true,
            Self::Auth(change) => !matches!(change.kind, Some(Auth::Login(_) | Auth::Replace(_))),
            Self::Alarm(_)
            | Self::Publish(_)
            | Self::Members(_)
            | Self::FeatureLevel(_)
            | Self::Digest(_)
            | Self::Archived(_)
            | Self::SetLimit(_)
            | Self::RemoveLimit(_)
            | Self::QuotaCount(_)
            | Self::Standby(_)
            | Self::SourceChange(_) => false,
        }
    }

    /// Whether it is a copy of something that has happened on a standby's source.
    pub fn is_from_the_source(&self) -> bool {
        matches!(
            self,
            Self::SourceChange(_) | Self::Auth(AuthChange { kind: Some(Auth::Replace(_)) })
        )
    }

    /// What metrics and logs call it. The names are etcd's, where it has one.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Put(_) => "Put",
            Self::DeleteRange(_) => "DeleteRange",
            Self::Txn(_) => "Txn",
            Self::Compact(_) => "Compaction",
            Self::LeaseGrant(_) => "LeaseGrant",
            Self::LeaseRevoke(_) | Self::LeaseExpire(_) => "LeaseRevoke",
            Self::LeaseCheckpoints(_) => "LeaseCheckpoint",
            Self::Alarm(_) => "Alarm",
            Self::FeatureLevel(_) => "ClusterVersionSet",
            Self::Digest(_) => "Digest",
            Self::Standby(_) => "StandbyState",
            Self::SourceChange(_) => "SourceChange",
            Self::Archived(_) => "Archived",
            Self::SetLimit(_) => "SetLimit",
            Self::RemoveLimit(_) => "RemoveLimit",
            Self::QuotaCount(_) => "QuotaCount",
            Self::Publish(_) => "ClusterMemberAttrSet",
            Self::Members(_) => "MemberChange",
            Self::Auth(change) => match change.kind {
                Some(Auth::Enable(_)) => "AuthEnable",
                Some(Auth::Disable(_)) => "AuthDisable",
                Some(Auth::UserAdd(_)) => "AuthUserAdd",
                Some(Auth::UserDelete(_)) => "AuthUserDelete",
                Some(Auth::UserChangePassword(_)) => "AuthUserChangePassword",
                Some(Auth::UserGrantRole(_)) => "AuthUserGrantRole",
                Some(Auth::UserRevokeRole(_)) => "AuthUserRevokeRole",
                Some(Auth::RoleAdd(_)) => "AuthRoleAdd",
                Some(Auth::RoleDelete(_)) => "AuthRoleDelete",
                Some(Auth::RoleGrantPermission(_)) => "AuthRoleGrantPermission",
                Some(Auth::RoleRevokePermission(_)) => "AuthRoleRevokePermission",
                Some(Auth::Login(_)) => "Authenticate",
                Some(Auth::Replace(_)) => "AuthReplace",
                None => "unknown",
            },
        }
    }
}
