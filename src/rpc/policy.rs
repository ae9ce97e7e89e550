//! What each method needs of its caller once authentication is on. One that is not named here is
//! for root alone.

use quorate_model::access::Access;
use quorate_model::{Caller, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Nothing,
    /// It depends on the message, so `Access` is asked on the way to the store: every write as it is
    /// applied, every read before and after, and every watch in the hub.
    WhatItTouches,
    /// A valid token or certificate, and perhaps more once the message has been read.
    User,
    Root,
}

impl Need {
    pub fn of(service: &str, method: &str) -> Self {
        match (service.strip_prefix("etcdserverpb.").unwrap_or(service), method) {
            ("Auth", "Authenticate" | "AuthStatus") => Self::Nothing,
            ("grpc.health.v1.Health", _) => Self::Nothing,
            (
                "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection",
                _,
            ) => Self::Nothing,

            ("KV", "Range" | "RangeStream" | "Put" | "DeleteRange" | "Txn") => Self::WhatItTouches,
            ("Watch", "Watch") | ("Lease", "LeaseKeepAlive") => Self::WhatItTouches,
            ("quoratepb.Inspect", "History" | "Usage") => Self::WhatItTouches,
            ("v3lockpb.Lock", "Lock" | "Unlock") => Self::WhatItTouches,
            (
                "v3electionpb.Election",
                "Campaign" | "Proclaim" | "Leader" | "Observe" | "Resign",
            ) => Self::WhatItTouches,

            ("Lease", "LeaseGrant" | "LeaseRevoke" | "LeaseTimeToLive" | "LeaseLeases") => {
                Self::User
            }
            ("Cluster", "MemberList") | ("Maintenance", "Status" | "Alarm") => Self::User,
            ("Auth", "UserGet" | "RoleGet") | ("quoratepb.Inspect", "RevisionAt") => Self::User,

            _ => Self::Root,
        }
    }

    pub fn check(self, access: &Access, caller: &Caller) -> Result<(), Error> {
        match self {
            Self::Nothing | Self::WhatItTouches => Ok(()),
            Self::User => access.user(caller),
            Self::Root => access.root(caller),
        }
    }
}
