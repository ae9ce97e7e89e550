//! Turns one revision's events into one request that has the same effect.
//!
//! That is a transaction with an operation for each event, unless there are more than etcd takes. So
//! many come from a lease's end, which is replayed as such, or from deleted ranges.
//!
//! etcd refuses most transactions that change one key twice. A revision that does so is given one of the
//! two forms that it lets through, as the original must have had.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::BoxFuture;
use quorate_model::{Error, Revision};
use quorate_proto::KeyValue;
use quorate_proto::etcdserverpb::compare::{CompareResult, CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::{self as pb, RequestOp};
use quorate_proto::mvccpb::Event;
use quorate_proto::mvccpb::event::EventType;
use quorate_proto::quorate::command::Kind;
use quorate_standby::{RemoteCluster, RemoteError};

use super::error::{FeedError, diverged};
use super::leases::TargetLeases;

/// etcd's default `--max-txn-ops`. Nested transactions share it, level by level.
const OPS_MAX: usize = 128;

fn is_deletion(event: &Event) -> bool {
    event.r#type() == EventType::Delete
}

fn version(event: &Event) -> KeyValue {
    event.kv.clone().unwrap_or_default()
}

pub async fn replay(
    origin: &RemoteCluster,
    leases: &TargetLeases<'_>,
    revision: Revision,
    events: &[Event],
) -> Result<(), FeedError> {
    // An earlier attempt may have taken effect, and the keys that this one would count are then gone.
    let is_plain = events.len() <= OPS_MAX && !repeats_a_key(events);
    if !is_plain && leases.target.revision().await? == revision {
        return Ok(());
    }
    let command = command_for(leases.target, revision, events).await?;
    if let Kind::Txn(txn) = &command {
        leases.prepare(origin, txn.leases()).await?;
    }
    if events.iter().any(is_deletion) {
        leases.forget_alignment();
    }
    match leases.write(&command).await {
        Ok(reached) if reached == revision => Ok(()),
        Ok(reached) => Err(diverged(format_args!("revision {revision} has left it at {reached}"))),
        Err(RemoteError::Refused(error @ (Error::TooManyOps | Error::RequestTooLarge))) => {
            Err(FeedError::Fatal(format!(
                "the target refuses revision {revision}: {error}; raise its --max-txn-ops or --max-request-bytes"
            )))
        }
        Err(RemoteError::Refused(error)) if error != Error::TooManyRequests => {
            Err(FeedError::Fatal(format!("the target refuses revision {revision}: {error}")))
        }
        Err(error) => Err(error.into()),
    }
}

async fn command_for(
    target: &RemoteCluster,
    revision: Revision,
    events: &[Event],
) -> Result<Kind, RemoteError> {
    let mut ops = Vec::new();
    if repeats_a_key(events) {
        ops = ops_with_repeats(events);
    } else if events.len() <= OPS_MAX {
        ops.extend(events.iter().map(op_for));
    } else if let Some(id) = ended_lease(target, events).await? {
        return Ok(Kind::LeaseRevoke(pb::LeaseRevokeRequest { id }));
    } else {
        for run in events.chunk_by(are_ascending_deletions) {
            add_run(target, run, &mut ops).await?;
        }
    }
    let compare = events.first().map(|first| not_yet_replayed(first, revision)).unwrap_or_default();
    Ok(Kind::Txn(pb::TxnRequest { compare, success: nest(ops), failure: Vec::new() }))
}

fn are_ascending_deletions(a: &Event, b: &Event) -> bool {
    is_deletion(a) && is_deletion(b) && version(a).key() < version(b).key()
}

fn repeats_a_key(events: &[Event]) -> bool {
    BTreeSet::from_iter(events.iter().map(|event| version(event).key())).len() < events.len()
}

/// A put may come before its key's deletion if each is in a transaction of its own, and after it only if
/// the deletion is of all keys from one on.
fn ops_with_repeats(events: &[Event]) -> Vec<Request> {
    let puts = events.iter().enumerate().filter(|(_, event)| !is_deletion(event));
    let last_puts = BTreeMap::from_iter(puts.map(|(place, put)| (version(put).key(), place)));
    let (mut ops, mut end) = (Vec::new(), 0);
    for run in events.chunk_by(are_ascending_deletions) {
        end += run.len();
        for event in run {
            let key = version(event).key();
            if is_deletion(event) && last_puts.get(&key).is_some_and(|place| *place >= end) {
                let from_key =
                    pb::DeleteRangeRequest { key, range_end: "\0".into(), prev_kv: false };
                ops.push(Request::RequestDeleteRange(from_key));
                break;
            }
            ops.push(op_for(event));
        }
    }
    let alone =
        |op| Request::RequestTxn(pb::TxnRequest { success: nest(vec![op]), ..Default::default() });
    ops.into_iter().map(alone).collect()
}

fn op_for(event: &Event) -> Request {
    let version = version(event);
    let (key, fields) = (version.key(), version.fields());
    if is_deletion(event) {
        return Request::RequestDeleteRange(pb::DeleteRangeRequest { key, ..Default::default() });
    }
    let value = version.encoded().slice_ref(fields.value);
    Request::RequestPut(pb::PutRequest { key, value, lease: fields.lease, ..Default::default() })
}

/// So a request whose outcome is unknown can be sent again.
fn not_yet_replayed(first: &Event, revision: Revision) -> Vec<pb::Compare> {
    let modified = |result: CompareResult, bound| pb::Compare {
        key: version(first).key(),
        target: CompareTarget::Mod.into(),
        result: result.into(),
        target_union: Some(TargetUnion::ModRevision(bound)),
        ..Default::default()
    };
    let exists =
        (version(first).fields().version != 1).then(|| modified(CompareResult::Greater, 0));
    exists.into_iter().chain([modified(CompareResult::Less, revision.0)]).collect()
}

/// The lease whose keys the events delete, all of them and in the order in which its revocation does.
async fn ended_lease(target: &RemoteCluster, events: &[Event]) -> Result<Option<i64>, RemoteError> {
    let Some(first) = events.first().filter(|_| events.iter().all(is_deletion)) else {
        return Ok(None);
    };
    let found =
        target.range(&pb::RangeRequest { key: version(first).key(), ..Default::default() }).await?;
    let id = found.kvs.first().map_or(0, |found| found.fields().lease);
    let mut keys = target.time_to_live(pb::LeaseTimeToLiveRequest { id, keys: true }).await?.keys;
    keys.sort();
    Ok(keys.into_iter().eq(events.iter().map(|event| version(event).key())).then_some(id))
}

/// A run of deletions is one range if the target has no other key in it, and is halved if it has.
fn add_run<'a>(
    target: &'a RemoteCluster,
    run: &'a [Event],
    ops: &'a mut Vec<Request>,
) -> BoxFuture<'a, Result<(), RemoteError>> {
    Box::pin(async move {
        let [first, _, .., last] = run else {
            ops.extend(run.iter().map(op_for));
            return Ok(());
        };
        let (key, range_end) =
            (version(first).key(), [&version(last).key()[..], b"\0"].concat().into());
        let counting = pb::RangeRequest { key, range_end, count_only: true, ..Default::default() };
        if target.range(&counting).await?.count == run.len() as i64 {
            let range = pb::DeleteRangeRequest {
                key: counting.key,
                range_end: counting.range_end,
                prev_kv: false,
            };
            ops.push(Request::RequestDeleteRange(range));
            return Ok(());
        }
        let (left, right) = run.split_at(run.len() / 2);
        add_run(target, left, ops).await?;
        add_run(target, right, ops).await
    })
}

/// Keeps the widths of all levels together within the limit, for up to 42 cubed operations.
fn nest(ops: Vec<Request>) -> Vec<RequestOp> {
    const WIDTH: usize = OPS_MAX / 3;
    let wrap = |request| RequestOp { request: Some(request) };
    let mut ops = Vec::from_iter(ops.into_iter().map(wrap));
    let limit = if ops.len() < OPS_MAX { OPS_MAX } else { WIDTH };
    while ops.len() > limit {
        let txn =
            |ops: &[RequestOp]| pb::TxnRequest { success: ops.to_vec(), ..Default::default() };
        ops = ops.chunks(WIDTH).map(|ops| wrap(Request::RequestTxn(txn(ops)))).collect();
    }
    ops
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sum of the levels' widths, which etcd limits, and the number of operations.
    fn measure(ops: &[RequestOp]) -> (usize, usize) {
        let inner = ops.iter().map(|op| match &op.request {
            Some(Request::RequestTxn(txn)) => measure(&txn.success),
            _ => (0, 1),
        });
        inner.fold((ops.len(), 0), |(width, all), (more, count)| {
            (width.max(ops.len() + more), all + count)
        })
    }

    #[test]
    fn many_operations_are_nested_within_etcds_limit() {
        for count in [128, 129, 42 * 42 + 1, 42 * 42 * 42] {
            let (width, all) = measure(&nest(vec![Request::RequestPut(Default::default()); count]));
            assert!(width <= OPS_MAX && all == count, "{count}: {width}, {all}");
        }
    }
}
