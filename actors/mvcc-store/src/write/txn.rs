//! Runs the operations that a transaction's comparisons chose.

use quorate_messages::{Outcome, UnreadRange};
use quorate_proto::etcdserverpb::{self as pb, request_op::Request, response_op::Response};

use super::EntryWriter;
use crate::StoreError;
use crate::read::TxnPlan;
use crate::records::Position;

/// Past this, a transaction's ranges are left to its proposer, who reads within a shared bound.
const READ_BYTES_MAX: usize = 64 << 10;

impl EntryWriter<'_> {
    pub(super) fn txn(&mut self, txn: &pb::TxnRequest) -> Result<Outcome, StoreError> {
        let plan = self.store.plan(txn)?;
        // Planning has checked each operation against the state before the transaction. A later
        // one can still be refused for what an earlier one did, such as deleting its key.
        let several_ops = plan.ops.len() > 1 || !plan.nested.is_empty();
        let undo = several_ops.then(|| (self.store.view.clone(), self.changes.list.len()));
        self.can_be_undone = several_ops;
        let response = self.run(plan).and_then(|response| {
            if several_ops {
                self.check_quotas()?;
            }
            Ok(response)
        });
        match response {
            Ok(response) => {
                let response = pb::TxnResponse { header: self.store.header(), ..response };
                Ok(match std::mem::take(&mut self.unread) {
                    unread if unread.is_empty() => Outcome::Txn(response),
                    unread => Outcome::TxnWithGaps(response, unread),
                })
            }
            Err(failure) => {
                if let Some((view, change_count)) = undo {
                    self.store.view = view;
                    self.changes.list.truncate(change_count);
                    (self.counts, self.is_unreported) = Default::default();
                }
                Err(failure)
            }
        }
    }

    fn range(
        &mut self,
        request: &pb::RangeRequest,
    ) -> Result<Option<pb::RangeResponse>, StoreError> {
        let mut response = None;
        if self.unread.is_empty() {
            let end = Position::end_of(self.store.readable(request.revision)?);
            response = Some(self.store.range_before(request, end, None, &mut |bytes| {
                self.read_bytes += bytes;
                self.read_bytes <= READ_BYTES_MAX
            })?);
        }
        if self.read_bytes <= READ_BYTES_MAX {
            return Ok(response);
        }
        let (request, revision, changes) = (request.clone(), self.revision, self.changed);
        self.unread.push(UnreadRange { request, revision, changes });
        Ok(None)
    }

    fn run(&mut self, plan: TxnPlan<'_>) -> Result<pb::TxnResponse, StoreError> {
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
                    self.range(range)?.map(Response::ResponseRange)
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
