//! What the lessor receives.

use std::time::Duration;

use quorate_model::{LeaseId, LeaseOwner, LogIndex, Term};
use quorate_proto::quorate::{Lease, leader_response};
use quorate_runtime::one_way;

use crate::apply::StoreStatus;
use crate::{Envelope, Reply};

/// A lease as the store keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseRecord {
    pub id: LeaseId,
    /// Tells this lease from earlier and later ones with the same id.
    pub granted_at: LogIndex,
    pub ttl: Duration,
    /// How much of the TTL had passed at the last checkpoint.
    pub spent: Duration,
    pub owner: LeaseOwner,
}

impl LeaseRecord {
    pub fn from_row(id: LeaseId, row: Lease) -> Self {
        let (ttl, spent) =
            (Duration::from_secs(row.ttl_s.unsigned_abs()), Duration::from_millis(row.spent_ms));
        Self { id, granted_at: LogIndex(row.granted_at), ttl, spent, owner: LeaseOwner(row.owner) }
    }

    pub fn to_row(self) -> Lease {
        let (ttl_s, spent_ms) = (self.ttl.as_secs() as i64, self.spent.as_millis() as u64);
        Lease { ttl_s, spent_ms, granted_at: self.granted_at.0, owner: self.owner.0 }
    }

    /// No entry granted it: a key that a standby copied has named it, and its TTL is yet to be looked up.
    pub fn is_provisional(&self) -> bool {
        self.granted_at == LogIndex(0)
    }
}

/// From the store, before the changes are visible to anyone else.
#[derive(Debug, PartialEq, Eq)]
pub struct LeaseChanges {
    pub changes: Vec<LeaseChange>,
    /// The term of the last applied entry. Once it is the leader's own, the table is complete.
    pub applied_term: Term,
    /// The store, with these changes and no later ones.
    pub status: StoreStatus,
}

#[derive(Debug, PartialEq, Eq)]
pub enum LeaseChange {
    Granted(LeaseRecord),
    Checkpointed(LeaseRecord),
    Revoked(LeaseId),
    /// The whole table, at start and after a snapshot.
    Reset(Vec<LeaseRecord>),
}

/// From the raft node: the term in which this member leads, if it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leading(pub Option<Term>);

/// A question that only the leader can answer, from this member's forwarder or from a peer.
pub struct LeaseCall {
    pub envelope: Envelope,
    pub id: LeaseId,
    pub query: LeaseQuery,
    pub reply: Reply<leader_response::Kind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseQuery {
    KeepAlive,
    /// Only a member of an earlier release asks the leader for the keys. Others read their own store.
    TimeToLive {
        keys: bool,
    },
}

/// Any member answers this, from its own table.
pub struct ListLeases {
    pub envelope: Envelope,
    pub reply: Reply<LeaseList>,
}

/// The leases at one moment. Taking it costs the lessor nothing, and whoever asked does the work.
pub struct LeaseList {
    pub count: usize,
    /// On the leader, the first to expire comes first.
    pub ids: Box<dyn Fn() -> Vec<LeaseId> + Send + Sync>,
}

one_way!(LeaseChanges, Leading);
one_way!(LeaseCall => |call, visit| visit(call.envelope.trace));
one_way!(ListLeases => |request, visit| visit(request.envelope.trace));
