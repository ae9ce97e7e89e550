//! Put.

use quorate_messages::watch::Change;
use quorate_model::{Error, LeaseId};
use quorate_proto::{KeyValue, KeyValueFields, etcdserverpb as pb};
use quorate_runtime::TraceContext;

use super::EntryWriter;
use crate::database::Table;
use crate::links::IndexRow;
use crate::records::{Position, lease_key_row};
use crate::small_bytes::SmallBytes;
use crate::{ReadView, StoreError};

/// Enough for one link and the number before it, or for a lease.
const LINK_BYTES_MAX: usize = 16;

impl ReadView {
    pub(crate) fn check_put(&self, put: &pb::PutRequest) -> Result<(), StoreError> {
        let lease = LeaseId(put.lease);
        if lease != LeaseId::NONE && self.lease(lease)?.is_none() {
            return Err(Error::LeaseNotFound.into());
        }
        if (put.ignore_value || put.ignore_lease) && !self.latest(&put.key)?.holds_a_value() {
            return Err(Error::KeyNotFound.into());
        }
        Ok(())
    }

    pub(super) fn add_version(
        &mut self,
        position: Position,
        before: &IndexRow<'_>,
        fields: &KeyValueFields<'_>,
        author: &[u8],
    ) -> KeyValue {
        let mut row = Vec::with_capacity(LINK_BYTES_MAX + author.len() + fields.encoded_len_max());
        self.index_version(position, before, fields, author, &mut row);
        let links_bytes = row.len();
        fields.encode_to(&mut row);
        let (key, row) = (SmallBytes::copy(&position.encode()), bytes::Bytes::from(row));
        let current = KeyValue::from_encoded(row.slice(links_bytes..));
        self.view_mut().active.set(Table::History, key, Some(row.into()));
        current
    }

    /// Brings the index and the leases' keys into line with a new version, and begins its history row.
    pub(crate) fn index_version(
        &mut self,
        position: Position,
        before: &IndexRow<'_>,
        fields: &KeyValueFields<'_>,
        author: &[u8],
        history_row: &mut Vec<u8>,
    ) {
        let (mut index_row, lease) =
            (Vec::with_capacity(8 * LINK_BYTES_MAX), LeaseId(fields.lease));
        before.add(position, lease, self.compacted(), author, (history_row, &mut index_row));

        let view = self.view_mut();
        let index_row = Some(SmallBytes::copy(&index_row));
        view.active.set(Table::Index, SmallBytes::copy(fields.key), index_row);

        if before.lease != lease {
            for (lease, row) in [(before.lease, None), (lease, Some(SmallBytes::copy(&[])))] {
                if lease != LeaseId::NONE {
                    view.active.set(Table::LeaseKeys, lease_key_row(lease, fields.key).into(), row);
                }
            }
        }

        view.progress.revision = position.revision.0;
        view.progress.replaced_values += u64::from(before.latest().holds_a_value());
        let live_keys = view.progress.live_keys + u64::from(!position.tombstone);
        view.progress.live_keys = live_keys.saturating_sub(before.latest().holds_a_value().into());
    }
}

impl EntryWriter<'_> {
    pub(super) fn put(&mut self, put: &pb::PutRequest) -> Result<pb::PutResponse, StoreError> {
        let index_row = SmallBytes::copy(&self.store.index_row(&put.key)?);
        let index_row = IndexRow::parse(&index_row);
        let latest = index_row.latest();
        let replaced = latest.holds_a_value().then(|| self.store.version(latest)).transpose()?;
        let replaced = replaced.map(|version| version.key_value());
        let old = match &replaced {
            Some(old) => old.fields(),
            None if put.ignore_value || put.ignore_lease => return Err(Error::KeyNotFound.into()),
            None => KeyValueFields { create_revision: self.revision.0, ..Default::default() },
        };
        let fields = KeyValueFields {
            key: &put.key,
            create_revision: old.create_revision,
            mod_revision: self.revision.0,
            version: old.version + 1,
            value: if put.ignore_value { old.value } else { &put.value },
            lease: if put.ignore_lease { old.lease } else { put.lease },
        };

        let replaced_bytes = replaced.as_ref().map(|_| old.value.len());
        self.note_for_quotas(&put.key, replaced_bytes, Some(fields.value.len()));
        if !self.can_be_undone {
            self.check_quotas()?;
        }

        let revision = self.revision;
        let previous = if latest.revision < revision {
            replaced.clone()
        } else {
            self.store.before(latest, revision)?
        };
        let position = Position { revision, sub: self.changed, tombstone: false };
        let current = self.store.add_version(position, &index_row, &fields, &self.author.bytes);
        self.changed += 1;
        self.counts.puts += 1;
        self.counts.put_bytes += (fields.key.len() + fields.value.len()) as u64;
        let trace = TraceContext::NONE;
        self.changes.list.push(Change { revision, deleted: false, current, previous, trace });
        Ok(pb::PutResponse {
            header: self.store.header(),
            prev_kv: replaced.filter(|_| put.prev_kv),
        })
    }
}
