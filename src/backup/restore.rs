//! Builds a new cluster's database from etcd's buckets.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;
use quorate_messages::lease::LeaseRecord;
use quorate_model::access::{Access, Account};
use quorate_model::{Fence, LeaseId, LeaseOwner, LogIndex, Revision};
use quorate_mvcc_store::{DatabaseFiles, Rebuild};
use quorate_proto::authpb::{Role, User};
use quorate_proto::etcdserverpb::AlarmMember;
use quorate_proto::quorate::Cluster;
use quorate_proto::quoratepb::Limit;
use quorate_runtime::Fault;
use quorate_runtime::checksum::{crc32c, crc32c_append};

use super::schema::*;
use super::{BackupError, Buckets, Progress, damaged};

pub struct Restored {
    pub revision: Revision,
    pub alarms: Vec<AlarmMember>,
    /// Equal for two restores only if they hold the same state.
    pub digest: u32,
}

/// A `bump` above zero raises the revision by that much, and marks all before it as compacted.
pub fn restore(
    source: &dyn Buckets,
    files: &dyn DatabaseFiles,
    mut cluster: Cluster,
    bump: u64,
    progress: Progress<'_>,
) -> Result<Restored, BackupError> {
    check_schema(source)?;
    let compacted = compacted(source)?;
    let mut rebuild = Rebuild::begin(files, compacted)?;
    let mut digest = crc32c(format!("{compacted:?} {bump}").as_bytes());
    let mut note = |bytes: &[u8]| digest = crc32c_append(digest, bytes);
    source.each(KEY, &mut |key, value| {
        progress((key.len() + value.len()) as u64)?;
        [key, value].into_iter().for_each(&mut note);
        Ok(rebuild.add_etcd_row(key, value)?)
    })?;
    if bump > 0 {
        rebuild.bump(bump)?;
    }
    each_lease(source, &mut |lease| {
        [lease.id.0, lease.ttl.as_secs() as i64]
            .iter()
            .for_each(|number| note(&number.to_be_bytes()));
        rebuild.add_lease(lease)
    })?;
    if let Some(row) = source.get(META, LIMITS)? {
        note(&row);
        cluster.limits = limits(&row)?;
    }
    source.each(ALARM, &mut |key, _| {
        note(key);
        decode(key, "alarm").map(|alarm| cluster.alarms.push(alarm))
    })?;
    // A standby's fence stops the cluster that it was raised on, and no other.
    cluster.alarms.retain(|alarm| Fence::from_alarm(alarm).is_none());
    cluster.alarms.sort_by_key(|alarm| (alarm.alarm, alarm.member_id));
    let auth = quorate_auth_store::dump(&access(source)?);
    auth.iter().flat_map(|record| &record.value).for_each(|value| note(value));

    let revision = rebuild.revision();
    rebuild.finish(&cluster, auth)?;
    Ok(Restored { revision, alarms: cluster.alarms, digest })
}

fn limits(row: &[u8]) -> Result<Vec<Limit>, BackupError> {
    let LimitsRow { limits } = decode(row, "limit")?;
    let is_sound = limits.is_sorted_by(|a, b| (a.kind, &a.name) < (b.kind, &b.name))
        && limits.iter().all(|limit| !limit.name.is_empty());
    if is_sound { Ok(limits) } else { Err(damaged("its limits are out of order, or lack a name")) }
}

/// As the log's first entry would have granted them.
pub fn each_lease(
    source: &dyn Buckets,
    visit: &mut dyn FnMut(LeaseRecord) -> Result<(), Fault>,
) -> Result<(), BackupError> {
    source.each(LEASE, &mut |_, value| {
        let EtcdLease { id, ttl_s, remaining_s, owner } = decode(value, "lease")?;
        let (ttl_s, seconds) =
            (ttl_s.clamp(1, crate::LEASE_TTL_MAX_S), |s: i64| Duration::from_secs(s as u64));
        let spent_s = if (1..ttl_s).contains(&remaining_s) { ttl_s - remaining_s } else { 0 };
        let (id, ttl, spent, owner) =
            (LeaseId(id), seconds(ttl_s), seconds(spent_s), LeaseOwner(owner));
        Ok(visit(LeaseRecord { id, granted_at: LogIndex(1), ttl, spent, owner })?)
    })
}

fn decode<M: Message + Default>(bytes: &[u8], what: &str) -> Result<M, BackupError> {
    M::decode(bytes).map_err(|_| damaged(format_args!("the record of a {what} cannot be decoded")))
}

pub fn check_schema(source: &dyn Buckets) -> Result<(), BackupError> {
    if ![KEY, META].iter().all(|bucket| source.names().contains(bucket)) {
        return Err(Fault::new(
            "this is a bbolt file, but not etcd's: it lacks the key or meta bucket",
        )
        .into());
    }
    // Before 3.6 there is none.
    let version = source.get(META, STORAGE_VERSION)?.unwrap_or_default();
    if version.is_empty()
        || [b"3.5.", b"3.6.", b"3.7."].iter().any(|known| version.starts_with(*known))
    {
        return Ok(());
    }
    Err(Fault::new(format_args!(
        "the snapshot has storage version {}, and this release reads those of etcd 3.4 to 3.7",
        version.escape_ascii()
    ))
    .into())
}

/// A compaction that etcd had only begun counts, as it would when etcd started again.
pub fn compacted(source: &dyn Buckets) -> Result<Option<Revision>, BackupError> {
    let point = |name| {
        let read = |bytes: Vec<u8>| {
            number(&bytes).ok_or_else(|| damaged("its compaction point is cut short"))
        };
        source.get(META, name)?.map(read).transpose()
    };
    Ok(point(FINISHED_COMPACTION)?.max(point(SCHEDULED_COMPACTION)?).map(Revision))
}

pub fn access(source: &dyn Buckets) -> Result<Access, BackupError> {
    let revision = source.get(AUTH, AUTH_REVISION)?.and_then(|bytes| number(&bytes));
    let mut access = Access {
        enabled: source.get(AUTH, AUTH_ENABLED)?.is_some_and(|flag| flag != [0]),
        revision: revision.unwrap_or(1).max(1) as u64,
        ..Access::default()
    };
    let name =
        |key: &[u8]| String::from_utf8(key.to_vec()).map_err(|_| damaged("a name is not text"));
    source.each(ROLES, &mut |key, value| {
        let mut role: Role = decode(value, "role")?;
        role.key_permission.sort_by(|a, b| a.key.cmp(&b.key));
        access.roles.insert(name(key)?, Arc::new(role));
        Ok(())
    })?;
    source.each(USERS, &mut |key, value| {
        let mut user: User = decode(value, "user")?;
        user.roles.sort();
        // etcd does not record when a password changed, so it may have been just now.
        let account = Account::new(user, access.revision, &access.roles);
        access.accounts.insert(name(key)?, Arc::new(account));
        Ok(())
    })?;
    Ok(access)
}
