//! The queue behind locks and elections. One named N is the keys `N/LEASE`, in the order of their creation.
//!
//! ```text
//! N/7f  created at 10   the head: it holds the lock, or leads
//! N/2a  created at 12   waits for N/7f to be deleted
//! N/55  created at 15   waits for N/2a
//! ```
//!
//! A deletion wakes one waiter, which looks again: the key before it may have left from the middle.

use std::sync::Arc;

use bytes::Bytes;
use quorate_messages::Envelope;
use quorate_model::{Error, Revision};
use quorate_proto::etcdserverpb::compare::{CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::range_request::{SortOrder, SortTarget};
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::response_op::Response;
use quorate_proto::etcdserverpb::watch_create_request::FilterType;
use quorate_proto::etcdserverpb::watch_request::RequestUnion;
use quorate_proto::{KeyValue, etcdserverpb as pb};

use crate::api::handles::{Lifecycle, MemberStatus, WatchStreams};
use crate::api::kv::KvService;
use crate::api::lease::LeaseService;
use crate::net::memory::Charge;
use crate::rpc::Deadlines;

/// The TTL of the lease that is made for a caller who brings none.
const DEFAULT_TTL_S: i64 = 60;

/// Queues are made of ordinary requests, with the caller's own permissions.
pub struct Queues {
    pub kv: Arc<KvService>,
    pub leases: Arc<LeaseService>,
    pub watches: Arc<WatchStreams>,
    pub status: Arc<MemberStatus>,
    pub lifecycle: Lifecycle,
    pub deadlines: Deadlines,
}

impl Queues {
    /// Its response is small, so it holds no memory permit.
    pub async fn txn(
        &self,
        envelope: &Envelope,
        txn: pb::TxnRequest,
    ) -> Result<pb::TxnResponse, Error> {
        Ok(self.kv.run_txn(envelope, txn).await?.0)
    }
}

#[derive(Clone)]
pub struct Queue {
    pub queues: Arc<Queues>,
    pub envelope: Envelope,
    pub name: Bytes,
}

/// A place at the head of a queue.
pub struct Turn {
    pub key: Bytes,
    pub lease: i64,
    pub created: Revision,
    /// When the caller joined, and when it was found to be at the head.
    pub joined: Revision,
    pub reached: Revision,
}

pub fn txn(compare: Vec<pb::Compare>, ops: impl IntoIterator<Item = Request>) -> pb::TxnRequest {
    let success = ops.into_iter().map(|request| pb::RequestOp { request: Some(request) });
    pb::TxnRequest { compare, success: success.collect(), failure: Vec::new() }
}

pub fn equals(key: &Bytes, target: CompareTarget, operand: TargetUnion) -> Vec<pb::Compare> {
    let (key, target, target_union) = (key.clone(), target as i32, Some(operand));
    vec![pb::Compare { key, target, target_union, ..Default::default() }]
}

pub fn delete(key: &Bytes) -> Request {
    Request::RequestDeleteRange(pb::DeleteRangeRequest { key: key.clone(), ..Default::default() })
}

fn get(key: &Bytes) -> Request {
    Request::RequestRange(pb::RangeRequest { key: key.clone(), ..Default::default() })
}

/// The first key that each of a transaction's ranges found, and its revision.
fn found<const N: usize>(response: pb::TxnResponse) -> ([Option<KeyValue>; N], Revision) {
    let mut ranges = response.responses.into_iter().filter_map(|op| match op.response {
        Some(Response::ResponseRange(range)) => Some(range.kvs.into_iter().next()),
        _ => None,
    });
    let revision = Revision(response.header.unwrap_or_default().revision);
    (std::array::from_fn(|_| ranges.next().flatten()), revision)
}

impl Queue {
    /// A `key` and a `range_end` that cover the queue.
    pub fn bounds(&self) -> (Bytes, Bytes) {
        ([&self.name[..], b"/"].concat().into(), [&self.name[..], b"0"].concat().into())
    }

    fn by_age(&self, order: SortOrder) -> pb::RangeRequest {
        let ((key, range_end), sort_target) = (self.bounds(), SortTarget::Create as i32);
        let sort_order = order as i32;
        pb::RangeRequest { key, range_end, sort_target, sort_order, limit: 1, ..Default::default() }
    }

    pub fn head(&self) -> pb::RangeRequest {
        self.by_age(SortOrder::Ascend)
    }

    /// Joins the queue, and waits to be at its head. Dropping the future leaves the queue.
    pub async fn await_turn(&self, lease: i64, value: Bytes) -> Result<Turn, Error> {
        // In a task of its own, so that a caller who goes away meanwhile still gets its key removed.
        let joining = tokio::spawn(self.clone().join(lease, value));
        let (mut turn, at_head, mut place) = joining.await.map_err(|_| Error::Stopped)??;
        if !at_head {
            place.leaves = true;
            turn.reached = self.wait(&turn).await?;
        }
        place.leaves = false;
        Ok(turn)
    }

    async fn join(self, mut lease: i64, value: Bytes) -> Result<(Turn, bool, QueuedKey), Error> {
        if lease == 0 {
            let request = pb::LeaseGrantRequest { ttl: DEFAULT_TTL_S, id: 0 };
            lease = self.queues.leases.grant(&self.envelope, request).await?.id;
        }
        let suffix = format!("/{}{:x}", if lease < 0 { "-" } else { "" }, lease.unsigned_abs());
        let key = Bytes::from([&self.name[..], suffix.as_bytes()].concat());
        // A key that is already there keeps its place. It is put all the same, so that the removal
        // for an earlier, abandoned call cannot take the turn that this one is about to get.
        let put = pb::PutRequest { key: key.clone(), value, lease, ..Default::default() };
        let ops = [Request::RequestPut(put), get(&key), Request::RequestRange(self.head())];
        let ([own, head], joined) = found(self.queues.txn(&self.envelope, txn(vec![], ops)).await?);

        let created = Revision(own.as_ref().map_or(0, |own| own.fields().create_revision));
        let place = QueuedKey { queue: self, key: key.clone(), joined, leaves: created == joined };
        Ok((Turn { key, lease, created, joined, reached: joined }, own == head, place))
    }

    /// Each waiter watches only the one before it, and itself: when its lease ends, so does the wait.
    async fn wait(&self, turn: &Turn) -> Result<Revision, Error> {
        let max_create_revision = turn.created.previous().0;
        let ahead = pb::RangeRequest { max_create_revision, ..self.by_age(SortOrder::Descend) };
        let look = txn(vec![], [get(&turn.key), Request::RequestRange(ahead)]);
        loop {
            let envelope = self.queues.deadlines.renew(&self.envelope);
            let ([own, ahead], revision) = match self.queues.txn(&envelope, look.clone()).await {
                Err(Error::Timeout) => continue,
                response => found(response?),
            };
            if own.is_none_or(|own| own.fields().create_revision != turn.created.0) {
                return Err(Error::SessionExpired);
            }
            let Some(ahead) = ahead else { return Ok(revision) };

            let mut stream = self.queues.watches.open(Charge::default(), Default::default());
            for key in [turn.key.clone(), ahead.key()] {
                let (start_revision, filters) = (revision.next().0, vec![FilterType::Noput as i32]);
                let watch =
                    pb::WatchCreateRequest { key, start_revision, filters, ..Default::default() };
                stream.request(envelope.clone(), RequestUnion::CreateRequest(watch)).await?;
            }
            while stream.next().await?.iter().all(|r| r.runs.is_empty() && !r.fields.canceled) {}
        }
    }
}

/// A key in a queue. A waiter that gives up must not be left there, to get a turn that nobody uses.
struct QueuedKey {
    queue: Queue,
    key: Bytes,
    joined: Revision,
    leaves: bool,
}

impl Drop for QueuedKey {
    fn drop(&mut self) {
        if !self.leaves {
            return;
        }
        let unchanged =
            equals(&self.key, CompareTarget::Mod, TargetUnion::ModRevision(self.joined.0));
        let (queues, request) = (self.queue.queues.clone(), txn(unchanged, [delete(&self.key)]));
        // On the member's own authority, since the caller may have lost its permission.
        let envelope = queues.deadlines.internal(&self.queue.envelope);
        // If this fails, the key goes when its lease does.
        self.queue
            .queues
            .lifecycle
            .tasks
            .spawn(async move { queues.txn(&envelope, request).await });
    }
}
