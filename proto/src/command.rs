//! What commands are called in metrics and logs. The names are etcd's, where it has one.

use crate::quorate::{auth_change::Kind as Auth, command::Kind};

impl Kind {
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
                None => "unknown",
            },
        }
    }
}
