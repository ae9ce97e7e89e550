//! Reads that an actor needs of the store. They may be long, so they run on the pool of readers,
//! and the answer comes as a message.

use std::sync::Arc;

use bytes::Bytes;
use quorate_model::access::Account;
use quorate_model::{LeaseId, Revision};
use quorate_proto::etcdserverpb::HashKvResponse;
use quorate_proto::quorate::{HashQuery, QuotaCount};
use quorate_runtime::one_way;

use crate::{Envelope, Reply};

pub struct StoreQuery {
    pub envelope: Envelope,
    pub question: Question,
}

pub enum Question {
    /// Refused unless the account may write every key of the lease.
    MayRenew(LeaseId, Arc<Account>, Reply<()>),
    LeaseKeys(LeaseId, Reply<Vec<Bytes>>),
    /// The response's header holds only the store's revision.
    Hash(HashQuery, Reply<HashKvResponse>),
    /// The recent compactions at which a hash was taken, oldest first.
    HashedCompactions(Reply<Vec<Revision>>),
    /// Counts the keys of one quota that lacks its count, if any does.
    CountQuota(Reply<Option<QuotaCount>>),
}

one_way!(StoreQuery => |query, visit| visit(query.envelope.trace));
