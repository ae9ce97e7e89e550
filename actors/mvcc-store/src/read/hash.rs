//! HashKV, equal to etcd's for the same history.
//!
//! etcd runs CRC-32C over the name of its key bucket, and then over each row's revision and
//! encoded `KeyValue`. Rows after the compaction point all count. Of those at or before it, only
//! the ones that still hold their key's value at the hashed revision do.

use std::ops::ControlFlow;

use bytes::Bytes;
use prost::Message;
use quorate_model::{KeyRange, Revision};
use quorate_runtime::Fault;
use quorate_runtime::checksum::{crc32c, crc32c_append};

use super::KeyVersion;
use crate::database::Table;
use crate::links::IndexRow;
use crate::records::Position;
use crate::{KvHash, ReadView, StoreError};

impl KeyVersion<'_> {
    fn append_to_hash(&self, hash: u32) -> u32 {
        self.as_etcd_stores(|key, value| crc32c_append(crc32c_append(hash, key), value))
    }
}

impl ReadView {
    /// At a recent compaction's revision this is, as in etcd, the hash of what it compacted.
    pub fn hash_kv(&self, requested: Revision) -> Result<KvHash, StoreError> {
        let cached = self.compaction_hashes().iter().find(|hash| hash.revision == requested);
        if let Some(hash) = cached.filter(|_| requested != Revision(0)) {
            return Ok(*hash);
        }
        self.hash_history(requested)
    }

    /// Of the history as it is now, whichever revision is asked for.
    pub fn hash_history(&self, requested: Revision) -> Result<KvHash, StoreError> {
        let revision = if requested.0 < 0 { requested } else { self.readable(requested.0)? };
        // With no key left, etcd skips nothing, and so counts all that compaction kept.
        let live_at =
            if revision.0 < 0 || self.has_keys(revision)? { revision } else { self.compacted() };
        Ok(self.hash(self.compacted(), revision, live_at)?)
    }

    /// Those taken at recent compactions, oldest first.
    pub fn compaction_hashes(&self) -> &[KvHash] {
        &self.view.hashes
    }

    /// Covers all that HashKV leaves out: the index, the leases and their keys, users, roles and quotas. It
    /// is equal on members that have applied the same entries, however far each one's sweep has come.
    pub fn digest(&self) -> Result<u32, Fault> {
        let mut digest = 0;
        let mut add = |table: Table, key: &[u8], value: &[u8]| {
            let head = [table as u32, key.len() as u32, value.len() as u32].map(u32::to_le_bytes);
            digest = [head.as_flattened(), key, value].into_iter().fold(digest, crc32c_append);
        };
        for table in [Table::Index, Table::Leases, Table::LeaseKeys, Table::Auth] {
            let mut rows = self.scan(table, &[])?;
            while let Some((key, value)) = rows.next_row()? {
                match (table == Table::Index).then(|| IndexRow::parse(value)) {
                    None => add(table, key, value),
                    Some(row) if row.latest().holds_a_value() => {
                        add(table, key, &row.latest().encode());
                        add(table, &[], &row.lease.0.to_le_bytes());
                    }
                    Some(_) => {}
                }
            }
        }
        self.quotas().for_each(|quota| add(Table::Meta, &[], &quota.encode_to_vec()));
        Ok(digest)
    }

    /// Of the versions after a revision, so it costs only as much as they do. `None` if some are compacted.
    pub fn hash_after(&self, revision: Revision) -> Result<Option<u32>, Fault> {
        if revision < self.compacted() {
            return Ok(None);
        }
        let mut versions = self.versions(Position::start_of(revision.next()))?;
        versions.try_fold(0, |hash, version| Ok(version?.append_to_hash(hash))).map(Some)
    }

    fn has_keys(&self, at: Revision) -> Result<bool, Fault> {
        let mut found = false;
        self.each_key(&KeyRange::From(Bytes::new()), at, |_, _| {
            found = true;
            Ok(ControlFlow::Break(()))
        })?;
        Ok(found)
    }

    pub(crate) fn hash(
        &self,
        compacted: Revision,
        revision: Revision,
        live_at: Revision,
    ) -> Result<KvHash, Fault> {
        let mut hash = crc32c(b"key");
        for version in self.versions(Position::NONE)? {
            let version = version?;
            let position = version.position;
            if position.revision > revision {
                break;
            }
            if position.revision > compacted
                || self.as_of(version.fields().key, live_at)? == Some(position)
            {
                hash = version.append_to_hash(hash);
            }
        }
        Ok(KvHash { hash, compacted, revision })
    }
}
