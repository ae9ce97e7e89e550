//! What a standby copies from its source: versions at the positions that they have there, leases, and
//! the compaction point.

use std::time::Duration;

use quorate_messages::lease::{LeaseChange, LeaseRecord};
use quorate_messages::watch::Change;
use quorate_model::{Error, LeaseId, LogIndex, Revision};
use quorate_proto::KeyValueFields;
use quorate_proto::quorate::source_change::Kind;
use quorate_proto::quorate::{CopiedLeases, CopiedVersion, CopiedVersions};
use quorate_runtime::{Fault, TraceContext};

use super::EntryWriter;
use super::deletions::SENT_KEYS_MAX;
use crate::StoreError;
use crate::links::IndexRow;
use crate::records::Position;
use crate::small_bytes::SmallBytes;

/// Of a lease that has not been looked up. It counts only if the source is lost before that.
const PROVISIONAL_TTL: Duration = Duration::from_secs(60);

impl EntryWriter<'_> {
    pub(super) fn copy(&mut self, change: Kind) -> Result<(), StoreError> {
        match change {
            Kind::Versions(versions) => self.copy_versions(&versions)?,
            Kind::Leases(leases) => self.copy_leases(leases)?,
            Kind::Compact(at) if at > self.store.revision().0 => {}
            Kind::Compact(at) | Kind::CompactAhead(at) if at > self.store.compacted().0 => {
                self.store.move_compaction_point(Revision(at));
            }
            Kind::Compact(_) | Kind::CompactAhead(_) => {}
        }
        Ok(())
    }

    fn copy_versions(&mut self, copied: &CopiedVersions) -> Result<(), StoreError> {
        if copied.after_revision != self.store.revision().0 {
            return Err(Error::PhaseChanged.into());
        }
        let undo = (self.store.view.clone(), self.changes.list.len(), self.lease_changes.len());
        self.is_unreported = copied.has_gaps || copied.versions.len() > SENT_KEYS_MAX;
        let mut versions = copied.versions.iter();
        if let Err(failure) = versions.try_for_each(|one| self.copy_version(one, copied.has_gaps)) {
            self.store.view = undo.0;
            self.changes.list.truncate(undo.1);
            self.lease_changes.truncate(undo.2);
            (self.counts, self.is_unreported) = Default::default();
            return Err(failure);
        }
        self.store.view_mut().progress.revision = copied.revision;
        Ok(())
    }

    fn copy_version(&mut self, copied: &CopiedVersion, has_gaps: bool) -> Result<(), StoreError> {
        let (revision, tombstone) = (Revision(copied.revision), copied.tombstone);
        let mut fields = KeyValueFields::parse(&copied.key_value);
        if tombstone {
            fields =
                KeyValueFields { key: fields.key, mod_revision: revision.0, ..Default::default() };
        }
        let index_row = SmallBytes::copy(&self.store.index_row(fields.key)?);
        let index_row = IndexRow::parse(&index_row);
        let latest = index_row.latest();
        // A source that has been restored, or replaced, soon changes a key in a way that cannot be.
        if !has_gaps && latest.holds_a_value() != (tombstone || fields.version > 1) {
            return Err(Error::Diverged.into());
        }
        let lease = LeaseId(fields.lease);
        if lease != LeaseId::NONE && self.store.lease(lease)?.is_none() {
            self.set_lease(lease, LogIndex(0), PROVISIONAL_TTL)?;
        }

        if self.has_quota(fields.key) {
            let replaced =
                latest.holds_a_value().then(|| self.store.version(latest)).transpose()?;
            let replaced_bytes = replaced.map(|version| version.fields().value.len());
            self.note_for_quotas(
                fields.key,
                replaced_bytes,
                (!tombstone).then_some(fields.value.len()),
            );
        }
        let previous =
            if self.is_unreported { None } else { self.store.before(latest, revision)? };
        let position = Position { revision, sub: copied.sub, tombstone };
        let current = self.store.add_version(position, &index_row, &fields, &[]);
        if tombstone {
            self.counts.deletes += 1;
        } else {
            self.counts.puts += 1;
            self.counts.put_bytes += (fields.key.len() + fields.value.len()) as u64;
        }
        let held_bytes = previous.as_ref().map_or(0, |previous| previous.encoded().len());
        self.changes.bytes_left = self.changes.bytes_left.saturating_sub(held_bytes);
        self.is_unreported |= self.changes.bytes_left == 0;
        if !self.is_unreported {
            let (deleted, trace) = (tombstone, TraceContext::NONE);
            self.changes.list.push(Change { revision, deleted, current, previous, trace });
        }
        Ok(())
    }

    fn copy_leases(&mut self, CopiedLeases { ttls_s, gone }: CopiedLeases) -> Result<(), Fault> {
        for (id, ttl_s) in ttls_s {
            let ttl = Duration::from_secs(ttl_s.unsigned_abs());
            self.set_lease(LeaseId(id), self.store.applied().next(), ttl)?;
        }
        for id in gone.into_iter().map(LeaseId) {
            if let Some(lease) = self.store.lease(id)?
                && !self.store.lease_has_keys(id)?
            {
                self.store.remove_lease(lease)?;
                self.lease_changes.push(LeaseChange::Revoked(id));
            }
        }
        Ok(())
    }

    fn set_lease(&mut self, id: LeaseId, granted_at: LogIndex, ttl: Duration) -> Result<(), Fault> {
        // It has one only if this cluster granted it, before it handed over to its source.
        let owner = self.store.lease(id)?.map(|known| known.owner).unwrap_or_default();
        let lease = LeaseRecord { id, granted_at, ttl, spent: Duration::ZERO, owner };
        self.store.save_lease(lease);
        self.lease_changes.push(LeaseChange::Granted(lease));
        Ok(())
    }
}
