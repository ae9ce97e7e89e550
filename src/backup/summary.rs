//! Hashes over all of the buckets.

use std::collections::HashSet;

use quorate_proto::KeyValueFields;
use quorate_runtime::checksum::crc32c_append;

use super::schema::*;
use super::{BackupError, Buckets, Progress, damaged};

/// What `etcdutl snapshot status` reports.
#[derive(Default)]
pub struct Summary {
    pub hash: u32,
    pub revision: i64,
    pub keys: usize,
    pub version: String,
}

impl Summary {
    pub fn of(buckets: &dyn Buckets, progress: Progress<'_>) -> Result<Self, BackupError> {
        let (mut summary, mut live) = (Self::default(), HashSet::<Box<[u8]>>::new());
        for name in buckets.names() {
            summary.hash = crc32c_append(summary.hash, name);
            buckets.each(name, &mut |key, value| {
                progress((key.len() + value.len()) as u64)?;
                summary.hash = crc32c_append(crc32c_append(summary.hash, key), value);
                match (name, key) {
                    (META, STORAGE_VERSION) => summary.version = value.escape_ascii().to_string(),
                    (KEY, _) => {
                        summary.revision =
                            number(key).ok_or_else(|| damaged("a revision is cut short"))?;
                        let changed = KeyValueFields::parse(value).key;
                        if key.get(17) == Some(&b't') {
                            live.remove(changed)
                        } else {
                            live.insert(changed.into())
                        };
                    }
                    _ => {}
                }
                Ok(())
            })?;
        }
        Ok(Self { keys: live.len(), ..summary })
    }
}

/// For the Hash RPC. Members that have applied the same writes agree on it.
pub fn hash(buckets: &dyn Buckets) -> Result<u32, BackupError> {
    let mut hash = 0;
    for name in buckets.names() {
        hash = crc32c_append(hash, name);
        buckets.each(name, &mut |key, value| {
            if name != META || ![APPLIED_INDEX, APPLIED_TERM, STORAGE_VERSION].contains(&key) {
                hash = crc32c_append(crc32c_append(hash, key), value);
            }
            Ok(())
        })?;
    }
    Ok(hash)
}
