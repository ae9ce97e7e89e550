//! The lease table, and the keys that each lease holds.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use quorate_messages::lease::LeaseRecord;
use quorate_messages::{Fault, LeaseId, LogIndex};
use quorate_proto::quorate::Lease;

use crate::Snapshot;
use crate::database::Table;
use crate::records::{self, lease_row};

fn decode(key: &[u8], value: &[u8]) -> Result<LeaseRecord, Fault> {
    let (Ok(id), Ok(lease)) = (key.try_into(), Lease::decode(value)) else {
        return Err(records::damaged(Table::Leases, "cannot be decoded"));
    };
    Ok(LeaseRecord {
        id: LeaseId(i64::from_be_bytes(id)),
        granted_at: LogIndex(lease.granted_at),
        ttl: Duration::from_secs(lease.ttl_s.unsigned_abs()),
        spent: Duration::from_millis(lease.spent_ms),
    })
}

impl Snapshot {
    pub fn lease(&self, id: LeaseId) -> Result<Option<LeaseRecord>, Fault> {
        let key = lease_row(id);
        self.get(Table::Leases, &key)?.map(|value| decode(&key, &value)).transpose()
    }

    pub fn leases(&self) -> Result<Vec<LeaseRecord>, Fault> {
        let rows = self.scan(Table::Leases, &[])?;
        rows.map(|row| row.and_then(|(key, value)| decode(&key, &value))).collect()
    }

    /// In key order.
    pub fn lease_keys(&self, id: LeaseId) -> Result<Vec<Bytes>, Fault> {
        let (prefix, mut keys) = (lease_row(id), Vec::new());
        for row in self.scan(Table::LeaseKeys, &prefix)? {
            let (row, _) = row?;
            let Some(key) = row.strip_prefix(&prefix) else { break };
            keys.push(Bytes::copy_from_slice(key));
        }
        Ok(keys)
    }
}
