//! Rewrites a backup so that an older etcd takes it.
//!
//! etcd 3.5 to 3.7 store keys, leases and accounts alike, but a file names its release. 3.6 refuses a
//! later one, also in a database that 3.5 has used since.
//!
//! ```text
//! cluster  clusterVersion   is lowered
//!          downgrade        is dropped: it tells of a downgrade of the cluster that was backed up
//! meta     storageVersion   is lowered, or dropped for 3.5, which has none
//! ```

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use quorate_runtime::Fault;

use super::bolt::{self, BoltFile};
use super::checksum::ChecksumWriter;
use super::schema::*;
use super::{BackupError, Buckets, Progress, Visit};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum EtcdRelease {
    #[value(name = "3.5")]
    V3_5 = 5,
    #[value(name = "3.6")]
    V3_6 = 6,
    #[value(name = "3.7")]
    V3_7 = 7,
}

pub struct Downgrade {
    source: BoltFile,
    target: EtcdRelease,
}

impl Downgrade {
    pub fn open(backup: File, target: EtcdRelease) -> Result<Self, BackupError> {
        Ok(Self { source: BoltFile::open(Arc::new(backup))?, target })
    }

    /// About how many bytes `write` reports as its progress.
    pub fn work_bytes(&self) -> u64 {
        2 * self.source.bytes()
    }

    pub fn write(&self, out: &mut dyn Write, progress: Progress<'_>) -> Result<(), BackupError> {
        let buckets = DowngradedBuckets { source: &self.source, target: self.target, progress };
        let layout = bolt::measure(&buckets, &mut io::sink())?;
        let mut out = ChecksumWriter::new(out);
        bolt::write(&buckets, layout, &mut out)?;
        Ok(out.finish()?)
    }
}

struct DowngradedBuckets<'a> {
    source: &'a dyn Buckets,
    target: EtcdRelease,
    progress: Progress<'a>,
}

impl Buckets for DowngradedBuckets<'_> {
    fn names(&self) -> Vec<&[u8]> {
        self.source.names()
    }

    fn each(&self, bucket: &[u8], visit: Visit<'_>) -> Result<(), BackupError> {
        self.source.each(bucket, &mut |key, value| {
            (self.progress)((key.len() + value.len()) as u64)?;
            match (bucket, key) {
                (CLUSTER, DOWNGRADE) => Ok(()),
                (CLUSTER, CLUSTER_VERSION) | (META, STORAGE_VERSION) => {
                    let minor = known_minor(value)?.min(self.target as u8);
                    if key == STORAGE_VERSION && minor <= EtcdRelease::V3_5 as u8 {
                        return Ok(());
                    }
                    visit(key, format!("3.{minor}.0").as_bytes())
                }
                _ => visit(key, value),
            }
        })
    }
}

/// A later release may store more than a new number, and lowering that would hide it.
fn known_minor(version: &[u8]) -> Result<u8, Fault> {
    let minor =
        || str::from_utf8(version).ok()?.strip_prefix("3.")?.split('.').next()?.parse().ok();
    minor().filter(|minor| *minor <= EtcdRelease::V3_7 as u8).ok_or_else(|| {
        Fault::new(format_args!(
            "the snapshot has version {}, and this release converts those up to etcd 3.7",
            version.escape_ascii()
        ))
    })
}
