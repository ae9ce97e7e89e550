//! Writes an undo's changes. Each is a transaction of its own within a batch, so a key that has been
//! changed meanwhile is left out, and the rest of its batch is not.

use std::process::ExitCode;
use std::time::Duration;

use prost::Message;
use quorate_messages::Outcome;
use quorate_model::Error;
use quorate_model::text::escape;
use quorate_proto::etcdserverpb::compare::{CompareTarget, TargetUnion};
use quorate_proto::etcdserverpb::request_op::Request;
use quorate_proto::etcdserverpb::response_op::Response;
use quorate_proto::etcdserverpb::{self as pb, RequestOp};
use quorate_proto::quorate::command::Kind;
use quorate_standby::{RemoteCluster, RemoteError};

use super::plan::{KeyChange, UndoPlan};
use crate::cli::{output, progress};

/// With one more for the level within, it stays below the default `--max-txn-ops`.
const BATCH_KEYS: usize = 120;
const BATCH_BYTES: usize = 512 << 10;
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const NAMED_MAX: usize = 20;

#[derive(Default)]
struct UndoResult {
    made: u64,
    left: usize,
}

impl UndoResult {
    fn leave(&mut self, change: &KeyChange, why: &str) {
        self.left += 1;
        if self.left <= NAMED_MAX {
            eprintln!("Left as it is, since {why}: {}", escape(&change.key));
        }
    }
}

pub async fn apply(
    cluster: &RemoteCluster,
    plan: &UndoPlan,
    advice: &str,
) -> Result<ExitCode, String> {
    let (bar, mut result) = (progress::counter("Undoing", plan.len()), UndoResult::default());
    let mut changes =
        plan.changes()?.filter(|change| !change.as_ref().is_ok_and(|c| c.is_skipped)).peekable();
    while changes.peek().is_some() {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(change) = changes.next_if(|next| {
            bytes += next.as_ref().map_or(0, Message::encoded_len);
            batch.is_empty() || (batch.len() < BATCH_KEYS && bytes <= BATCH_BYTES)
        }) {
            batch.push(change?);
        }
        write(cluster, &batch, &mut result).await.map_err(|cause| {
            format!(
                "{cause}. {} of {} changes are known to be made; {advice}",
                result.made,
                plan.len()
            )
        })?;
        bar.inc(batch.len() as u64);
    }
    drop(bar);
    let printed = output::print(&format!("Made {} of {} changes.\n", result.made, plan.len()));
    if result.left > 0 {
        return Err(format!("keys left as they are, for the reasons above: {}", result.left));
    }
    Ok(printed)
}

/// A batch that is refused as a whole is halved, down to the key that is the cause.
async fn write(
    cluster: &RemoteCluster,
    batch: &[KeyChange],
    result: &mut UndoResult,
) -> Result<(), String> {
    let mut parts = vec![batch];
    while let Some(part) = parts.pop() {
        let txn = match part {
            [one] => guarded(one),
            _ => pb::TxnRequest {
                success: part
                    .iter()
                    .map(|change| op(Request::RequestTxn(guarded(change))))
                    .collect(),
                ..Default::default()
            },
        };
        let written = tokio::time::timeout(WRITE_TIMEOUT, cluster.write(&Kind::Txn(txn))).await;
        match (written.map_err(|_| Error::Timeout.to_string())?, part) {
            (Ok((Outcome::Txn(response), _)), _) => {
                let nested = response.responses.iter().map(
                    |op| matches!(&op.response, Some(Response::ResponseTxn(txn)) if txn.succeeded),
                );
                let made =
                    if part.len() == 1 { vec![response.succeeded] } else { nested.collect() };
                for (change, is_made) in part.iter().zip(made) {
                    if is_made {
                        result.made += 1
                    } else {
                        result.leave(change, "it has changed meanwhile")
                    }
                }
            }
            (Ok(_), _) => unreachable!("a transaction's outcome is a transaction's"),
            (Err(RemoteError::Refused(Error::LeaseNotFound)), [one]) => {
                result.leave(one, "its lease has ended meanwhile")
            }
            (Err(RemoteError::Refused(Error::PermissionDenied)), [one]) if one.lease != 0 => {
                result.leave(one, "permission is denied for it, or for another key of its lease")
            }
            (
                Err(RemoteError::Refused(
                    Error::LeaseNotFound
                    | Error::PermissionDenied
                    | Error::TooManyOps
                    | Error::RequestTooLarge,
                )),
                [_, _, ..],
            ) => {
                let (first, second) = part.split_at(part.len() / 2);
                parts.extend([second, first]);
            }
            (Err(error), _) => {
                return Err(format!("cannot write {}: {error}", escape(&part[0].key)));
            }
        }
    }
    Ok(())
}

fn op(request: Request) -> RequestOp {
    RequestOp { request: Some(request) }
}

fn guarded(KeyChange { key, mod_revision, value, lease, .. }: &KeyChange) -> pb::TxnRequest {
    let unchanged = pb::Compare {
        key: key.clone(),
        target: CompareTarget::Mod.into(),
        target_union: Some(TargetUnion::ModRevision(*mod_revision)),
        ..Default::default()
    };
    let key = key.clone();
    let write = match value.clone() {
        Some(value) => {
            Request::RequestPut(pb::PutRequest { key, value, lease: *lease, ..Default::default() })
        }
        None => Request::RequestDeleteRange(pb::DeleteRangeRequest { key, ..Default::default() }),
    };
    pb::TxnRequest { compare: vec![unchanged], success: vec![op(write)], failure: Vec::new() }
}
