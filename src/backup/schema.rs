//! The names and small records of etcd's database.

pub const ALARM: &[u8] = b"alarm";
pub const AUTH: &[u8] = b"auth";
pub const ROLES: &[u8] = b"authRoles";
pub const USERS: &[u8] = b"authUsers";
pub const CLUSTER: &[u8] = b"cluster";
pub const KEY: &[u8] = b"key";
pub const LEASE: &[u8] = b"lease";
pub const MEMBERS: &[u8] = b"members";
pub const META: &[u8] = b"meta";

/// In order. The members' buckets stay empty, since every restore creates a cluster of its own.
pub const BUCKETS: [&[u8]; 10] =
    [ALARM, AUTH, ROLES, USERS, CLUSTER, KEY, LEASE, MEMBERS, b"members_removed", META];

pub const AUTH_ENABLED: &[u8] = b"authEnabled";
pub const AUTH_REVISION: &[u8] = b"authRevision";
pub const CLUSTER_VERSION: &[u8] = b"clusterVersion";
pub const DOWNGRADE: &[u8] = b"downgrade";
pub const APPLIED_INDEX: &[u8] = b"consistent_index";
pub const FINISHED_COMPACTION: &[u8] = b"finishedCompactRev";
pub const SCHEDULED_COMPACTION: &[u8] = b"scheduledCompactRev";
pub const STORAGE_VERSION: &[u8] = b"storageVersion";
/// Quorate's own, in the meta bucket. etcd passes over it, and keeps it.
pub const LIMITS: &[u8] = b"quorateLimits";
pub const APPLIED_TERM: &[u8] = b"term";

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct EtcdLease {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(int64, tag = "2")]
    pub ttl_s: i64,
    /// At the last checkpoint, or zero.
    #[prost(int64, tag = "3")]
    pub remaining_s: i64,
    /// Quorate's own, which etcd passes over.
    #[prost(fixed64, tag = "100")]
    pub owner: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct LimitsRow {
    #[prost(message, repeated, tag = "1")]
    pub limits: Vec<quorate_proto::quoratepb::Limit>,
}

/// The number that a revision, or a counter, begins with.
pub fn number(bytes: &[u8]) -> Option<i64> {
    bytes.first_chunk().copied().map(i64::from_be_bytes)
}
