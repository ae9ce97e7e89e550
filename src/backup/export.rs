//! A store, seen as etcd's buckets.

use std::borrow::Borrow;

use prost::Message;
use quorate_mvcc_store::{ReadView, etcd_revision_key};

use super::schema::*;
use super::{BackupError, Buckets, Visit};
use crate::ETCD_VERSION;

pub struct StoreBuckets<S>(pub S);

type BucketRows = Vec<(Vec<u8>, Vec<u8>)>;

fn row(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> (Vec<u8>, Vec<u8>) {
    (key.as_ref().to_vec(), value.as_ref().to_vec())
}

impl<S: Borrow<ReadView>> Buckets for StoreBuckets<S> {
    fn names(&self) -> Vec<&[u8]> {
        BUCKETS.to_vec()
    }

    fn each(&self, bucket: &[u8], visit: Visit<'_>) -> Result<(), BackupError> {
        if bucket == KEY {
            return self.0.borrow().each_etcd_row(visit);
        }
        let mut rows = small_bucket(self.0.borrow(), bucket)?;
        rows.sort_unstable();
        rows.iter().try_for_each(|(key, value)| visit(key, value))
    }
}

/// All of these are in a running member's memory anyway.
fn small_bucket(store: &ReadView, bucket: &[u8]) -> Result<BucketRows, BackupError> {
    let access = || store.auth_records().and_then(quorate_auth_store::load);
    Ok(match bucket {
        ALARM => {
            store.cluster()?.alarms.iter().map(|alarm| row(alarm.encode_to_vec(), [])).collect()
        }
        AUTH => {
            let access = access()?;
            vec![
                row(AUTH_ENABLED, [u8::from(access.enabled)]),
                row(AUTH_REVISION, access.revision.to_be_bytes()),
            ]
        }
        ROLES => {
            access()?.roles.iter().map(|(name, role)| row(name, role.encode_to_vec())).collect()
        }
        USERS => access()?
            .accounts
            .iter()
            .map(|(name, account)| row(name, account.user.encode_to_vec()))
            .collect(),
        CLUSTER => vec![row(CLUSTER_VERSION, ETCD_VERSION)],
        LEASE => leases(store)?,
        META => meta(store)?,
        _ => Vec::new(),
    })
}

fn leases(store: &ReadView) -> Result<BucketRows, BackupError> {
    let rows = store.leases()?.into_iter().map(|lease| {
        // Rounded up, since a lease may end late and never early.
        let (ttl_s, spent_s) = (lease.ttl.as_secs() as i64, lease.spent.as_secs() as i64);
        let remaining_s = if spent_s == 0 { 0 } else { (ttl_s - spent_s).max(1) };
        row(
            lease.id.0.to_be_bytes(),
            EtcdLease { id: lease.id.0, ttl_s, remaining_s, owner: lease.owner.0 }.encode_to_vec(),
        )
    });
    Ok(rows.collect())
}

fn meta(store: &ReadView) -> Result<BucketRows, BackupError> {
    let mut rows = vec![
        row(APPLIED_INDEX, store.applied().0.to_be_bytes()),
        row(APPLIED_TERM, store.applied_term().0.to_be_bytes()),
        row(STORAGE_VERSION, ETCD_VERSION),
    ];
    if store.compacted().0 >= 0 {
        let point = etcd_revision_key(store.compacted(), 0);
        rows.extend([row(FINISHED_COMPACTION, point), row(SCHEDULED_COMPACTION, point)]);
    }
    let limits = store.cluster()?.limits;
    if !limits.is_empty() {
        rows.push(row(LIMITS, LimitsRow { limits }.encode_to_vec()));
    }
    Ok(rows)
}
