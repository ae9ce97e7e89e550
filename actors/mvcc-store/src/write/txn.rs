//! Runs the operations that a transaction's comparisons chose.

use quorate_messages::Error;
use quorate_proto::etcdserverpb::{self as pb, request_op::Request, response_op::Response};

use super::Writer;
use crate::read::Plan;
use crate::{Failure, RESPONSE_BYTES_MAX};

impl Writer<'_> {
    pub(super) fn txn(&mut self, txn: &pb::TxnRequest) -> Result<pb::TxnResponse, Failure> {
        let plan = self.store.plan(txn)?;
        // Planning has checked each operation against the state before the transaction. A later
        // one can still be refused for what an earlier one did, such as deleting its key.
        let several_ops = plan.ops.len() > 1 || !plan.nested.is_empty();
        let undo = several_ops.then(|| (self.store.view.clone(), self.changes.len()));
        match self.run(plan) {
            // The other members, which skip the ranges, have applied it, so it is not undone.
            Ok(_) if self.read_bytes > RESPONSE_BYTES_MAX => Err(Error::ResponseTooLarge.into()),
            Ok(response) => Ok(pb::TxnResponse { header: self.store.header(), ..response }),
            Err(failure) => {
                if let Some((view, change_count)) = undo {
                    self.store.view = view;
                    self.changes.truncate(change_count);
                }
                Err(failure)
            }
        }
    }

    fn run(&mut self, plan: Plan<'_>) -> Result<pb::TxnResponse, Failure> {
        let mut nested = plan.nested.into_iter();
        let mut responses = Vec::with_capacity(plan.ops.len());
        for op in plan.ops {
            let response = match &op.request {
                Some(Request::RequestPut(put)) => Some(Response::ResponsePut(self.put(put)?)),
                Some(Request::RequestDeleteRange(delete)) => {
                    Some(Response::ResponseDeleteRange(self.delete_range(delete)?))
                }
                Some(Request::RequestTxn(_)) => {
                    let plan = nested.next().expect("each nested transaction was planned");
                    Some(Response::ResponseTxn(self.run(plan)?))
                }
                // Planning checked its revision, so skipping it cannot change the outcome.
                Some(Request::RequestRange(range)) if self.answered => {
                    let mut pay = |bytes| {
                        self.read_bytes += bytes;
                        self.read_bytes <= RESPONSE_BYTES_MAX
                    };
                    Some(Response::ResponseRange(self.store.range_paying(range, &mut pay)?))
                }
                Some(Request::RequestRange(_)) | None => None,
            };
            responses.push(pb::ResponseOp { response });
        }
        // A nested transaction's header is present but empty in etcd.
        let header = Some(pb::ResponseHeader::default());
        Ok(pb::TxnResponse { header, succeeded: plan.succeeded, responses })
    }
}
