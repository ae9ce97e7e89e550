//! DeleteRange, and the deletion of a lease's keys. Either may take millions of keys, or gigabytes.
//!
//! The index tells all that a tombstone needs, so values are read only for whoever wants them, and under
//! a quota. If they would be too much for the watch hub, it is told to read that revision from the
//! history instead.

use quorate_messages::watch::Change;
use quorate_model::{KeyRange, LeaseId};
use quorate_proto::{KeyValue, KeyValueFields, etcdserverpb as pb};
use quorate_runtime::{Fault, TraceContext};

use super::EntryWriter;
use crate::ReadView;
use crate::database::{RowValue, Table};
use crate::links::IndexRow;
use crate::overlay::PackedRows;
use crate::read::KeyVersion;
use crate::records::{Position, lease_row};

/// The hub is sent no larger deletion than this.
pub const SENT_KEYS_MAX: usize = 128 << 10;

/// The rows that delete some keys. The keys must come in order.
struct Tombstones {
    next: Position,
    /// Only a revision's first version needs it.
    author: Vec<u8>,
    history: PackedRows,
    index: PackedRows,
    /// Of each key.
    leases: Vec<LeaseId>,
    buffers: (Vec<u8>, Vec<u8>),
}

impl Tombstones {
    fn add(&mut self, store: &ReadView, key: &[u8], row: &IndexRow<'_>) {
        if !row.latest().holds_a_value() {
            return;
        }
        let (history_row, index_row) = &mut self.buffers;
        let author = std::mem::take(&mut self.author);
        row.add(self.next, LeaseId::NONE, store.compacted(), &author, (history_row, index_row));
        let mod_revision = self.next.revision.0;
        KeyValueFields { key, mod_revision, ..Default::default() }.encode_to(history_row);
        self.history.push((&self.next.encode(), Some(history_row)));
        self.index.push((key, Some(index_row)));
        self.leases.push(row.lease);
        self.next.sub += 1;
        history_row.clear();
        index_row.clear();
    }

    /// The rows that take the keys from their leases.
    fn detachments(&mut self) -> PackedRows {
        let (leases, mut rows) = (std::mem::take(&mut self.leases), PackedRows::default());
        let is_in_order = leases.is_sorted_by_key(|lease| lease_row(*lease));
        let held = leases.into_iter().zip(self.index.rows());
        let held = held.filter(|(lease, _)| *lease != LeaseId::NONE);
        let held = held.map(|(lease, (key, _))| (lease_row(lease), key));
        let detach = |(lease, key): ([u8; 8], &[u8])| rows.push((&[&lease, key].concat(), None));
        if is_in_order {
            held.for_each(detach);
        } else {
            itertools::sorted_unstable(held).for_each(detach);
        }
        rows
    }

    fn versions(&self) -> impl Iterator<Item = Result<KeyVersion<'_>, Fault>> {
        self.history.rows().map(|(key, row)| {
            KeyVersion::new(Position::decode(key)?, RowValue::Borrowed(row.unwrap_or_default()))
        })
    }
}

impl EntryWriter<'_> {
    pub(super) fn delete_range(
        &mut self,
        delete: &pb::DeleteRangeRequest,
    ) -> Result<pb::DeleteRangeResponse, Fault> {
        let mut tombstones = self.tombstones();
        let range = KeyRange::new(&delete.key, &delete.range_end);
        self.store.each_index_row(&range, |key, row| {
            tombstones.add(self.store, key, &row);
            Ok(std::ops::ControlFlow::Continue(()))
        })?;

        let mut prev_kvs: Vec<KeyValue> = Vec::new();
        for tombstone in tombstones.versions().take_while(|_| delete.prev_kv && self.answered) {
            prev_kvs.push(self.store.version(tombstone?.previous)?.key_value());
        }
        let deleted = tombstones.history.len() as i64;
        self.write(tombstones)?;
        Ok(pb::DeleteRangeResponse { header: self.store.header(), deleted, prev_kvs })
    }

    pub(super) fn delete_keys_of(&mut self, lease: LeaseId) -> Result<(), Fault> {
        let mut tombstones = self.tombstones();
        self.store.each_lease_key(lease, |key| {
            tombstones.add(self.store, key, &IndexRow::parse(&self.store.index_row(key)?));
            Ok::<_, Fault>(())
        })?;
        self.write(tombstones)
    }

    fn tombstones(&self) -> Tombstones {
        let next = Position { revision: self.revision, sub: self.changed, tombstone: true };
        let (history, index, leases, buffers) = Default::default();
        let author = if self.changed == 0 { self.author.bytes.clone() } else { Vec::new() };
        Tombstones { next, author, history, index, leases, buffers }
    }

    fn write(&mut self, mut tombstones: Tombstones) -> Result<(), Fault> {
        let count = tombstones.history.len();
        if count == 0 {
            return Ok(());
        }
        self.note_deletions_for_quotas(&tombstones)?;
        self.report(&tombstones)?;
        let (detachments, view) = (tombstones.detachments(), self.store.view_mut());
        view.active.set_all(Table::History, tombstones.history);
        view.active.set_all(Table::Index, tombstones.index);
        view.active.set_all(Table::LeaseKeys, detachments);
        view.progress.revision = self.revision.0;
        view.progress.live_keys = view.progress.live_keys.saturating_sub(count as u64);
        view.progress.replaced_values += count as u64;
        self.changed = tombstones.next.sub;
        self.counts.deletes += count as u64;
        Ok(())
    }

    fn note_deletions_for_quotas(&mut self, tombstones: &Tombstones) -> Result<(), Fault> {
        if self.store.quotas().next().is_none() {
            return Ok(());
        }
        for ((key, _), tombstone) in tombstones.index.rows().zip(tombstones.versions()) {
            if self.has_quota(key) {
                let bytes = self.store.version(tombstone?.previous)?.fields().value.len();
                self.note_for_quotas(key, Some(bytes), None);
            }
        }
        Ok(())
    }

    fn report(&mut self, tombstones: &Tombstones) -> Result<(), Fault> {
        self.is_unreported |= tombstones.history.len() > SENT_KEYS_MAX;
        for tombstone in tombstones.versions() {
            self.is_unreported |= self.changes.bytes_left == 0;
            if self.is_unreported {
                break;
            }
            let tombstone = tombstone?;
            let previous = self.store.before(tombstone.previous, self.revision)?;
            let bytes = previous.as_ref().map_or(0, |previous| previous.encoded().len());
            self.changes.bytes_left = self.changes.bytes_left.saturating_sub(bytes);
            self.changes.list.push(Change {
                revision: self.revision,
                deleted: true,
                current: tombstone.key_value(),
                previous,
                trace: TraceContext::NONE,
            });
        }
        Ok(())
    }
}
