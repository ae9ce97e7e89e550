//! How a proposal ends, and who waits for that. A [`Waiter`] travels with its entry from the raft
//! node to the store.

use quorate_model::{LimitBound, Revision};
use quorate_proto::etcdserverpb as pb;
use quorate_runtime::fairness::FairPermit;

use crate::{Envelope, Reply};

/// Whoever waits for a proposal's outcome.
pub struct Waiter {
    pub envelope: Envelope,
    pub reply: Reply<Outcome>,
    /// The proposal's share of the memory for writes in flight. Mailboxes have no bound of their
    /// own, so this is what keeps them short.
    pub permit: Option<FairPermit>,
}

/// A command's result. Its header holds only the revision.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Put(pb::PutResponse),
    DeleteRange(pb::DeleteRangeResponse),
    Txn(pb::TxnResponse),
    /// Some ranges were too large to read while applying. Each has left a gap in the response.
    TxnWithGaps(pb::TxnResponse, Vec<UnreadRange>),
    /// The command has passed these maxima, of limits that only warn.
    Warned(Box<Self>, Vec<LimitBound>),
    Alarms(Vec<pb::AlarmMember>),
    /// The command has nothing to report but the store's revision.
    At(Revision),
    /// The entry's own index.
    Index(quorate_model::LogIndex),
    Nothing,
}

/// A range, and the moment within a transaction at which it is to be read.
#[derive(Clone, Debug, PartialEq)]
pub struct UnreadRange {
    pub request: pb::RangeRequest,
    /// The revision that the transaction's changes get, and how many it had made by then.
    pub revision: Revision,
    pub changes: u32,
}
