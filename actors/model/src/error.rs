//! Why a request fails, with etcd's gRPC code and text. Clients match on both.

use std::sync::Arc;

use tonic::{Code, Status};

use crate::LimitBound;

const OVER_LIMIT: &str = "etcdserver: limit exceeded: ";

macro_rules! errors {
    ($($(#[$doc:meta])* $name:ident => $code:ident, $text:literal;)+) => {
        #[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
        pub enum Error {
            $($(#[$doc])* #[error($text)] $name,)+
            #[error("{OVER_LIMIT}{0}")]
            OverLimit(Arc<LimitBound>),
            /// As another cluster has worded it: a standby's source.
            #[error("{OVER_LIMIT}{0}")]
            OverRemoteLimit(Arc<String>),
        }

        impl Error {
            pub fn code(&self) -> Code {
                match self {
                    $(Self::$name => Code::$code,)+
                    Self::OverLimit(_) | Self::OverRemoteLimit(_) => Code::ResourceExhausted,
                }
            }

            pub fn from_text(text: &str) -> Option<Self> {
                match text {
                    $($text => Some(Self::$name),)+
                    _ => Some(Self::OverRemoteLimit(text.strip_prefix(OVER_LIMIT)?.to_owned().into())),
                }
            }
        }
    };
}

errors! {
    EmptyKey => InvalidArgument, "etcdserver: key is not provided";
    KeyNotFound => InvalidArgument, "etcdserver: key not found";
    ValueProvided => InvalidArgument, "etcdserver: value is provided";
    LeaseProvided => InvalidArgument, "etcdserver: lease is provided";
    TooManyOps => InvalidArgument, "etcdserver: too many operations in txn request";
    NestedTooDeeply => InvalidArgument, "etcdserver: txn request is nested too deeply";
    DuplicateKey => InvalidArgument, "etcdserver: duplicate key given in txn request";
    InvalidSortOption => InvalidArgument, "etcdserver: invalid sort option";
    InvalidAlarm => InvalidArgument, "etcdserver: invalid alarm action or type";
    RequestTooLarge => InvalidArgument, "etcdserver: request is too large";
    UsageOutOfBounds => InvalidArgument,
        "etcdserver: usage takes a prefix of up to 1024 bytes, and a limit from 1 to 1000";
    StreamSorted => Unimplemented, "RangeStream does not support custom sort orders";
    StreamFiltered => Unimplemented, "RangeStream does not support revision filters";

    Compacted => OutOfRange, "etcdserver: mvcc: required revision has been compacted";
    FutureRevision => OutOfRange, "etcdserver: mvcc: required revision is a future revision";
    TimeUnknown => OutOfRange,
        "etcdserver: the revisions of that time were restored or copied, and have no time of their own";
    NoSpace => ResourceExhausted, "etcdserver: mvcc: database space exceeded";
    /// A transaction that ends so has been applied.
    ResponseTooLarge => ResourceExhausted, "grpc: trying to send message larger than max (2147483647)";
    TooManyRequests => ResourceExhausted, "etcdserver: too many requests";
    Corrupt => DataLoss, "etcdserver: corrupt cluster";

    NoRoomToDefragment => ResourceExhausted,
        "etcdserver: defragmentation needs room on the disk for a second copy of the data";
    BackupStalled => Aborted, "etcdserver: the client stopped reading the snapshot";
    BackupTooSlow => ResourceExhausted,
        "etcdserver: the snapshot is read too slowly, and the member's disk cannot keep the rest of it";
    BadDowngradeVersion => InvalidArgument, "etcdserver: wrong downgrade target version format";
    BadDowngradeTarget => InvalidArgument, "etcdserver: invalid downgrade target version";
    UnknownMethod => Unknown, "etcdserver: unknown method";

    LeaseNotFound => NotFound, "etcdserver: requested lease not found";
    LeaseExists => FailedPrecondition, "etcdserver: lease already exists";
    LeaseTtlTooLarge => OutOfRange, "etcdserver: too large lease TTL";

    SessionExpired => Unknown, "mutex: session is expired";
    NotElected => Unknown, "election: not leader";
    NobodyElected => Unknown, "election: no leader";
    LeaderKeyMissing => Unknown, "\"leader\" field must be provided";

    UserEmpty => InvalidArgument, "etcdserver: user name is empty";
    UserExists => FailedPrecondition, "etcdserver: user name already exists";
    UserNotFound => FailedPrecondition, "etcdserver: user name not found";
    RoleEmpty => InvalidArgument, "etcdserver: role name is empty";
    RoleExists => FailedPrecondition, "etcdserver: role name already exists";
    RoleNotFound => FailedPrecondition, "etcdserver: role name not found";
    RoleNotGranted => FailedPrecondition, "etcdserver: role is not granted to the user";
    RootUserMissing => FailedPrecondition, "etcdserver: root user does not exist";
    RootRoleMissing => FailedPrecondition, "etcdserver: root user does not have root role";
    PermissionNotGiven => InvalidArgument, "etcdserver: permission not given";
    PermissionNotGranted => FailedPrecondition, "etcdserver: permission is not granted to the role";
    PermissionDenied => PermissionDenied, "etcdserver: permission denied";
    InvalidAuthManagement => InvalidArgument, "etcdserver: invalid auth management";
    InvalidToken => Unauthenticated, "etcdserver: invalid auth token";
    OldAuthRevision => InvalidArgument, "etcdserver: revision of auth store is old";
    AuthFailed => InvalidArgument, "etcdserver: authentication failed, invalid user ID or password";
    NoPasswordUser => Unknown,
        "auth: authentication failed, password was given for no password user";
    PasswordTooLong => Unknown, "bcrypt: password length exceeds 72 bytes";
    VerifyOnlyKey => Unknown, "auth: token signing attempted with verify-only key";
    AuthNotEnabled => FailedPrecondition, "etcdserver: authentication is not enabled";

    InvalidLimit => InvalidArgument,
        "etcdserver: a limit needs a name or prefix of 1 to 1024 bytes, and at least one maximum that suits its kind";
    LimitNotFound => NotFound, "etcdserver: there is no such limit";
    TooManyLimits => FailedPrecondition, "etcdserver: there may be at most 1000 limits";
    RootHasNoLimits => InvalidArgument, "etcdserver: users with the root role cannot be limited";
    LimitsNeedUpgrade => FailedPrecondition,
        "etcdserver: limits can be set once every member runs this release";

    PeerUrlExists => FailedPrecondition, "etcdserver: Peer URLs already exists";
    BadMemberUrls => InvalidArgument, "etcdserver: given member URLs are invalid";
    MemberNotFound => NotFound, "etcdserver: member not found";
    NotEnoughStarted => FailedPrecondition,
        "etcdserver: re-configuration failed due to not enough started members";
    Unhealthy => Unavailable, "etcdserver: unhealthy cluster";
    NotALearner => FailedPrecondition, "etcdserver: can only promote a learner member";
    LearnerNotReady => FailedPrecondition,
        "etcdserver: can only promote a learner member which is in sync with leader";
    TooManyLearners => FailedPrecondition, "etcdserver: too many learner members in cluster";
    NotForLearners => FailedPrecondition, "etcdserver: rpc not supported for learner";
    BadTransferee => FailedPrecondition, "etcdserver: bad leader transferee";
    TransferTimeout => Unknown, "etcdserver: request timed out, leader transfer took too long";

    Seeding => Unavailable, "etcdserver: the standby is being seeded from its source";
    SourceUnavailable => Unavailable, "etcdserver: the standby cannot reach its source";
    /// The request has had no effect, and goes to the source or waits.
    NotPrimary => Unavailable, "etcdserver: the cluster is a standby";
    PhaseChanged => Aborted, "etcdserver: the standby's phase has changed";
    Diverged => DataLoss, "etcdserver: the source's history is not the one that the standby has copied";

    NoLeader => Unavailable, "etcdserver: no leader";
    NotLeader => FailedPrecondition, "etcdserver: not leader";
    LeaderChanged => Unavailable, "etcdserver: leader changed";
    NotCapable => FailedPrecondition, "etcdserver: not capable";
    Stopped => Unavailable, "etcdserver: server stopped";
    /// A write that ends so may or may not have taken effect.
    Timeout => Unavailable, "etcdserver: request timed out";
    /// A write that ends so may or may not have taken effect.
    TimeoutLeaderFailed => Unavailable,
        "etcdserver: request timed out, possibly due to previous leader failure";
    DeadlineExceeded => DeadlineExceeded, "context deadline exceeded";
}

impl From<quorate_runtime::Unanswered> for Error {
    fn from(_: quorate_runtime::Unanswered) -> Self {
        Self::Stopped
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self::new(error.code(), error.to_string())
    }
}
