//! The lease table, and the keys that each lease holds.

use bytes::Bytes;
use prost::Message;
use quorate_messages::apply::Action;
use quorate_messages::lease::LeaseRecord;
use quorate_model::access::Account;
use quorate_model::{Error, KeyRange, KeySet, LeaseId, LeaseOwner};
use quorate_proto::quorate::Lease;
use quorate_runtime::Fault;

use crate::database::Table;
use crate::records::{damaged_row, lease_count_row, lease_row};
use crate::{ReadView, StoreError};

fn decode(key: &[u8], value: &[u8]) -> Result<LeaseRecord, Fault> {
    let (Ok(id), Ok(lease)) = (key.try_into(), Lease::decode(value)) else {
        return Err(damaged_row(Table::Leases, "cannot be decoded"));
    };
    Ok(LeaseRecord::from_row(LeaseId(i64::from_be_bytes(id)), lease))
}

impl ReadView {
    pub fn lease(&self, id: LeaseId) -> Result<Option<LeaseRecord>, Fault> {
        let key = lease_row(id);
        self.get(Table::Leases, &key)?.map(|value| decode(&key, &value)).transpose()
    }

    pub fn leases(&self) -> Result<Vec<LeaseRecord>, Fault> {
        let (mut rows, mut leases) = (self.scan(Table::Leases, &[])?, Vec::new());
        while let Some((key, value)) = rows.next_row()? {
            leases.push(decode(key, value)?);
        }
        Ok(leases)
    }

    pub fn lease_count(&self, owner: LeaseOwner) -> Result<u64, Fault> {
        if owner == LeaseOwner::default() {
            return Ok(0);
        }
        let row = self.get(Table::Meta, &lease_count_row(owner))?;
        let count = row.map_or(Ok(0), |row| u64::decode(&row[..]));
        count.map_err(|_| damaged_row(Table::Meta, "cannot be decoded"))
    }

    /// Revoking a lease, renewing it or attaching a key to it needs permission for all of its keys.
    pub fn check_lease_keys(&self, id: LeaseId, permitted: &KeySet) -> Result<(), StoreError> {
        self.each_lease_key(id, |key| {
            let is_permitted = permitted.covers(&KeyRange::Single(Bytes::copy_from_slice(key)));
            if is_permitted { Ok(()) } else { Err(Error::PermissionDenied.into()) }
        })
    }

    pub(crate) fn check_leases_of(
        &self,
        action: &Action,
        account: &Account,
    ) -> Result<(), StoreError> {
        match action {
            Action::Put(put) => self.check_leases([put.lease], account),
            Action::LeaseRevoke(revoke) => self.check_leases([revoke.id], account),
            Action::Txn(txn) => self.check_leases(txn.leases(), account),
            _ => Ok(()),
        }
    }

    pub fn check_leases(
        &self,
        leases: impl IntoIterator<Item = i64>,
        account: &Account,
    ) -> Result<(), StoreError> {
        let mut leases = leases.into_iter().map(LeaseId).filter(|id| *id != LeaseId::NONE);
        leases.try_for_each(|id| self.check_lease_keys(id, account.writable()))
    }

    pub(crate) fn lease_has_keys(&self, id: LeaseId) -> Result<bool, Fault> {
        let prefix = lease_row(id);
        let mut rows = self.scan(Table::LeaseKeys, &prefix)?;
        Ok(rows.next_row()?.is_some_and(|(row, _)| row.starts_with(&prefix)))
    }

    /// In key order.
    pub fn lease_keys(&self, id: LeaseId) -> Result<Vec<Bytes>, Fault> {
        let mut keys = Vec::new();
        self.each_lease_key(id, |key| {
            keys.push(Bytes::copy_from_slice(key));
            Ok::<_, Fault>(())
        })?;
        Ok(keys)
    }

    pub(crate) fn each_lease_key<E: From<Fault>>(
        &self,
        id: LeaseId,
        mut visit: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let prefix = lease_row(id);
        let mut rows = self.scan(Table::LeaseKeys, &prefix)?;
        while let Some(key) = rows.next_row()?.and_then(|(row, _)| row.strip_prefix(&prefix)) {
            self.work.add_rows(1);
            visit(key)?;
        }
        Ok(())
    }
}
