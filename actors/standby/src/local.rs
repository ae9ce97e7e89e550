//! What the jobs read of this member's store, and of a snapshot's file. These methods may block.

use quorate_messages::lease::LeaseRecord;
use quorate_model::Revision;
use quorate_proto::KeyValue;
use quorate_proto::quorate::{AuthTable, CopiedVersion, command};
use quorate_runtime::Fault;
use quorate_runtime::encryption::ScratchFile;

pub trait LocalData: Send + Sync {
    /// Gives what the store lacks of the snapshot. It gives nothing unless the snapshot is whole, and
    /// continues the store's history.
    fn read_seed(
        &self,
        snapshot: ScratchFile,
        take: &mut dyn FnMut(SeedPart) -> Result<(), Fault>,
    ) -> Result<(), Fault>;

    fn read_auth_table(&self, snapshot: ScratchFile) -> Result<AuthTable, Fault>;

    /// As a watch's events have them.
    fn versions_at(&self, revision: Revision) -> Result<Vec<KeyValue>, Fault>;

    fn leases(&self) -> Result<Vec<LeaseRecord>, Fault>;

    /// HashKV's hash. `None` unless the store has that revision, and that compaction point.
    fn hash(&self, revision: Revision, compacted: Revision) -> Result<Option<u32>, Fault>;

    fn used_bytes(&self) -> u64;
}

/// They come in this order.
pub enum SeedPart {
    /// With the store's revision.
    Begin(Revision),
    /// For the users, the leases and the compaction point.
    Command(Box<command::Kind>),
    Version(CopiedVersion),
    /// With the snapshot's revision.
    End(Revision),
}
