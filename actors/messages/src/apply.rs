//! What the applier and the store receive, and what a command's proposer gets back.

use std::sync::Arc;

use bytes::Bytes;
use quorate_model::access::{Access, Account};
use quorate_model::{Author, Error, LeaseOwner, LimitBound, LogIndex, Revision, Term};
use quorate_proto::etcdserverpb as pb;
use quorate_proto::quorate::{Cluster, LeaseCheckpoints, LeaseGrantId, QuotaCount, source_change};
use quorate_runtime::{TraceContext, one_way};

use crate::auth::AuthRecord;
use crate::snapshot::StagedSnapshot;
use crate::{Envelope, Outcome, Reply, Waiter};

/// How many bytes of committed entries may be on their way to the store at once.
pub const APPLY_WINDOW_BYTES: usize = 8 << 20;

/// From the raft node to the applier, in log order.
#[expect(clippy::large_enum_variant, reason = "a message is boxed whole when it is sent")]
pub enum Committed {
    Entries(Vec<CommittedEntry>),
    Snapshot(StagedSnapshot),
}

pub struct CommittedEntry {
    pub index: LogIndex,
    pub term: Term,
    /// An encoded `EntryHeader`.
    pub header: Bytes,
    /// An encoded `Command`.
    pub command: Bytes,
    /// As the header has it.
    pub trace: TraceContext,
    /// Present only on the member that proposed the entry.
    pub waiter: Option<Waiter>,
}

impl CommittedEntry {
    /// What the entry takes of [`APPLY_WINDOW_BYTES`].
    pub fn weight(header: &[u8], command: &[u8]) -> usize {
        header.len() + command.len() + 128
    }
}

/// From the applier to the store, in log order.
#[expect(clippy::large_enum_variant, reason = "a message is boxed whole when it is sent")]
pub enum ApplyBatch {
    Entries(Vec<DecodedEntry>),
    Snapshot(StagedSnapshot, Arc<Access>),
}

/// One log entry, decoded and checked.
pub struct DecodedEntry {
    pub index: LogIndex,
    pub term: Term,
    pub weight: usize,
    /// What metrics and logs call the command.
    pub name: &'static str,
    pub trace: TraceContext,
    pub author: Author,
    pub action: Action,
    /// The caller, if its permissions are limited. The store checks them against leases' keys.
    pub non_root_account: Option<Arc<Account>>,
    pub waiter: Option<Waiter>,
}

pub enum Action {
    Put(pb::PutRequest),
    DeleteRange(pb::DeleteRangeRequest),
    Txn(pb::TxnRequest),
    Compact(Revision),
    /// With the maxima for the owner's leases.
    LeaseGrant(pb::LeaseGrantRequest, LeaseOwner, Vec<LimitBound>),
    LeaseRevoke(pb::LeaseRevokeRequest),
    LeaseExpire(LeaseGrantId),
    LeaseCheckpoints(LeaseCheckpoints),
    SourceChange(source_change::Kind),
    /// The applier changed its own state, which the store commits with the entry's index.
    SaveCluster(Cluster, Outcome),
    /// Likewise, and the change was to the limits.
    SaveLimits(Cluster),
    QuotaCount(QuotaCount),
    /// The auth store changed these records, and the table that it publishes.
    Auth(Vec<AuthRecord>, Arc<Access>),
    /// The store is to take a digest of its state as of this entry.
    Digest,
    /// The applier settled the entry, and nothing changes.
    NoChange(Result<Outcome, Error>),
}

/// Asks the store to answer once all that compaction at this revision discards is off the disk.
pub struct AwaitCompaction {
    pub envelope: Envelope,
    pub revision: Revision,
    pub reply: Reply<()>,
}

/// Asks the store to rewrite its database without the free pages, and to answer once it has.
pub struct Defragment {
    pub envelope: Envelope,
    pub reply: Reply<()>,
}

/// What readers can see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StoreStatus {
    pub applied: LogIndex,
    pub revision: Revision,
    pub compacted: Revision,
    /// The applied index when the store last sent the lessor a message.
    pub leases_sent_at: LogIndex,
    /// The last entry at which a digest has been taken.
    pub digested: LogIndex,
    /// The keys under some quota have yet to be counted.
    pub has_uncounted_quota: bool,
}

one_way!(AwaitCompaction => |request, visit| visit(request.envelope.trace));
one_way!(Defragment => |request, visit| visit(request.envelope.trace));
one_way!(Committed => |committed, visit| if let Committed::Entries(entries) = committed {
    entries.iter().for_each(|entry| visit(entry.trace));
});
one_way!(ApplyBatch => |batch, visit| if let ApplyBatch::Entries(steps) = batch {
    steps.iter().for_each(|step| visit(step.trace));
});
