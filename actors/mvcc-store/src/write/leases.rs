//! Grants, revokes and checkpoints. Time plays no part here: that is the lessor's.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use quorate_messages::lease::{LeaseChange, LeaseRecord};
use quorate_model::{Error, LeaseId, LeaseOwner, LimitBound};
use quorate_proto::etcdserverpb::LeaseGrantRequest;
use quorate_proto::quorate::{LeaseCheckpoints, LeaseGrantId};
use quorate_runtime::Fault;

use super::EntryWriter;
use crate::database::Table;
use crate::records::{lease_count_row, lease_row};
use crate::{ReadView, StoreError};

impl EntryWriter<'_> {
    pub(super) fn grant(
        &mut self,
        grant: &LeaseGrantRequest,
        owner: LeaseOwner,
        mut bounds: Vec<LimitBound>,
    ) -> Result<(), StoreError> {
        let id = LeaseId(grant.id);
        if self.store.lease(id)?.is_some() {
            return Err(Error::LeaseExists.into());
        }
        let held = self.store.lease_count(owner)?;
        bounds.retain(|bound| held >= bound.max);
        self.refuse_or_warn(bounds)?;
        let ttl = Duration::from_secs(grant.ttl.unsigned_abs());
        let granted_at = self.store.applied().next();
        let lease = LeaseRecord { id, granted_at, ttl, spent: Duration::ZERO, owner };
        self.store.add_lease(lease)?;
        self.lease_changes.push(LeaseChange::Granted(lease));
        Ok(())
    }

    pub(super) fn revoke(&mut self, id: LeaseId) -> Result<(), StoreError> {
        let lease = self.store.lease(id)?.ok_or(Error::LeaseNotFound)?;
        self.delete_keys_of(id)?;
        self.store.remove_lease(lease)?;
        self.lease_changes.push(LeaseChange::Revoked(id));
        Ok(())
    }

    pub(super) fn expire(&mut self, grant: LeaseGrantId) -> Result<(), StoreError> {
        self.revoke(self.granted(grant)?.ok_or(Error::LeaseNotFound)?.id)
    }

    fn granted(&self, grant: LeaseGrantId) -> Result<Option<LeaseRecord>, Fault> {
        let lease = self.store.lease(LeaseId(grant.id))?;
        Ok(lease.filter(|lease| lease.granted_at.0 == grant.granted_at))
    }

    pub(super) fn checkpoint(&mut self, batch: &LeaseCheckpoints) -> Result<(), Fault> {
        for checkpoint in &batch.checkpoints {
            if let Some(lease) = self.granted(checkpoint.lease.unwrap_or_default())? {
                let spent = Duration::from_millis(checkpoint.spent_ms);
                let lease = LeaseRecord { spent, ..lease };
                self.store.save_lease(lease);
                self.lease_changes.push(LeaseChange::Checkpointed(lease));
            }
        }
        Ok(())
    }
}

impl ReadView {
    pub(crate) fn add_lease(&mut self, lease: LeaseRecord) -> Result<(), Fault> {
        self.save_lease(lease);
        self.count_lease(lease.owner, 1)
    }

    pub(crate) fn remove_lease(&mut self, lease: LeaseRecord) -> Result<(), Fault> {
        self.set(Table::Leases, Bytes::copy_from_slice(&lease_row(lease.id)), None);
        self.count_lease(lease.owner, -1)
    }

    fn count_lease(&mut self, owner: LeaseOwner, more: i64) -> Result<(), Fault> {
        if owner != LeaseOwner::default() {
            let count = self.lease_count(owner)?.saturating_add_signed(more);
            self.set(
                Table::Meta,
                lease_count_row(owner),
                (count > 0).then(|| count.encode_to_vec().into()),
            );
        }
        Ok(())
    }

    pub(crate) fn save_lease(&mut self, lease: LeaseRecord) {
        let key = Bytes::copy_from_slice(&lease_row(lease.id));
        self.set(Table::Leases, key, Some(lease.to_row().encode_to_vec().into()));
    }
}
