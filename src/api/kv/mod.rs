//! The KV service. A write goes to the [`Proposer`], and a read to a view of the store.

mod range_metrics;
mod stream;
mod validate;

use std::sync::Arc;

use quorate_messages::apply::AwaitCompaction;
use quorate_messages::{Envelope, Outcome, Reply};
use quorate_model::access::Access;
use quorate_model::{Caller, Error, KeyRange, Revision};
use quorate_mvcc_store::{ReadPool, ReadView, Reserve};
use quorate_proto::etcdserverpb::kv_server::Kv;
use quorate_proto::etcdserverpb::{self as pb, request_op};
use quorate_proto::quorate::command::Kind;
use quorate_runtime::{Inbox, Stopwatch};
use tonic::Request;
use tonic::codegen::BoxStream;

use super::handles::{MemberStatus, Permissions, Proposer, RequestMetrics, outcome};
use super::request::{answer, open, open_noted};
use crate::rpc::{Answer, ResponseBudget, ResponsePermit};

pub use range_metrics::RangeMetrics;

pub struct KvService {
    pub proposer: Arc<Proposer>,
    pub permissions: Arc<Permissions>,
    pub status: Arc<MemberStatus>,
    pub pool: ReadPool,
    pub budget: ResponseBudget,
    pub compactions: Inbox<AwaitCompaction>,
    pub max_txn_ops: usize,
    pub requests: Arc<RequestMetrics>,
    pub ranges: RangeMetrics,
}

#[tonic::async_trait]
impl Kv for KvService {
    async fn put(&self, request: Request<pb::PutRequest>) -> Answer<pb::PutResponse> {
        let (envelope, request, notes) = open_noted(request)?;
        validate::put(&request)?;
        let mut response = outcome!(Put, self.proposer.write(&envelope, Kind::Put(request)).await?);
        self.status.fill_header(&mut response.header);
        Ok(answer(&notes, response))
    }

    async fn range(&self, request: Request<pb::RangeRequest>) -> Answer<pb::RangeResponse> {
        let (envelope, request, notes) = open_noted(request)?;
        if !request.serializable && self.status.is_learner() {
            return Err(Error::NotForLearners.into());
        }
        let (began, range) = (Stopwatch::start(), self.read_range(&envelope, request).await);
        let (response, permit) = self.requests.record("Range", began, range)?;
        Ok(ResponsePermit::attach(permit, answer(&notes, response).into_inner()))
    }

    async fn range_stream(
        &self,
        request: Request<pb::RangeRequest>,
    ) -> Answer<BoxStream<pb::RangeStreamResponse>> {
        let (envelope, request) = open(request)?;
        let (chunks, permit) = stream::start(self, envelope, request).await?;
        Ok(ResponsePermit::attach(permit, chunks))
    }

    async fn delete_range(
        &self,
        request: Request<pb::DeleteRangeRequest>,
    ) -> Answer<pb::DeleteRangeResponse> {
        let (envelope, request, notes) = open_noted(request)?;
        Ok(answer(&notes, self.delete(&envelope, request).await?))
    }

    async fn txn(&self, request: Request<pb::TxnRequest>) -> Answer<pb::TxnResponse> {
        let (envelope, request, notes) = open_noted(request)?;
        let (response, permit) = self.run_txn(&envelope, request).await?;
        Ok(ResponsePermit::attach(permit, answer(&notes, response).into_inner()))
    }

    async fn compact(
        &self,
        request: Request<pb::CompactionRequest>,
    ) -> Answer<pb::CompactionResponse> {
        let (envelope, request, notes) = open_noted(request)?;
        let current = outcome!(At, self.proposer.write(&envelope, Kind::Compact(request)).await?);
        if request.physical {
            let ((reply, done), revision) = (Reply::channel(), Revision(request.revision));
            self.compactions.do_send(AwaitCompaction { envelope, revision, reply });
            done.await?;
        }
        Ok(answer(&notes, pb::CompactionResponse { header: self.status.header(current) }))
    }
}

/// Locks, elections and probes use these too.
impl KvService {
    pub async fn read_range(
        &self,
        envelope: &Envelope,
        request: pb::RangeRequest,
    ) -> Result<(pb::RangeResponse, Option<ResponsePermit>), Error> {
        validate::range(&request)?;
        let keys = KeyRange::new(&request.key, &request.range_end);
        let rule = |access: &Access, caller: &Caller| access.read(caller, &keys);
        self.permissions.prepare_read(envelope, request.serializable, rule).await?;
        let (began, is_later_page) = (Stopwatch::start(), request.revision > 0);
        let response = if request.range_end.is_empty() {
            self.pool.read_short(envelope, move |store| Ok((store.range(&request)?, None))).await
        } else {
            let read = move |store: &ReadView, reserve: Reserve<'_>| {
                store.range_reserving(&request, reserve)
            };
            Box::pin(self.budget.read(&self.pool, envelope, read)).await
        };
        self.ranges.record(began, response.is_ok());
        let (mut response, permit) = response?;
        // What was read may have been written after the permission was taken away.
        self.permissions.check(envelope, rule)?;
        if is_later_page && response.more {
            self.pool.read_ahead();
        }
        self.status.fill_header(&mut response.header);
        Ok((response, permit))
    }

    pub async fn delete(
        &self,
        envelope: &Envelope,
        request: pb::DeleteRangeRequest,
    ) -> Result<pb::DeleteRangeResponse, Error> {
        validate::delete_range(&request)?;
        let outcome = self.proposer.write(envelope, Kind::DeleteRange(request)).await?;
        let mut response = outcome!(DeleteRange, outcome);
        self.status.fill_header(&mut response.header);
        Ok(response)
    }

    pub async fn run_txn(
        &self,
        envelope: &Envelope,
        request: pb::TxnRequest,
    ) -> Result<(pb::TxnResponse, Option<ResponsePermit>), Error> {
        validate::txn(&request, self.max_txn_ops)?;
        let ranges = request.success.iter().chain(&request.failure).map(|op| match &op.request {
            Some(request_op::Request::RequestRange(range)) => Some(range.serializable),
            _ => None,
        });
        let (mut response, permit) = match ranges.collect::<Option<Vec<bool>>>() {
            None => self.write_txn(envelope, request).await?,
            Some(serializable) => {
                // With only comparisons, nothing has asked for a stale answer.
                let serializable = !serializable.is_empty() && !serializable.contains(&false);
                let (began, read) =
                    (Stopwatch::start(), self.read_txn(envelope, request, serializable));
                self.requests.record("ReadonlyTxn", began, Box::pin(read).await)?
            }
        };
        self.status.fill_header(&mut response.header);
        Ok((response, permit))
    }

    async fn write_txn(
        &self,
        envelope: &Envelope,
        request: pb::TxnRequest,
    ) -> Result<(pb::TxnResponse, Option<ResponsePermit>), Error> {
        let (response, unread) = match self.proposer.write(envelope, Kind::Txn(request)).await? {
            Outcome::TxnWithGaps(response, unread) => (response, unread),
            whole => return Ok((outcome!(Txn, whole), None)),
        };
        let fill = move |store: &ReadView, reserve: Reserve<'_>| {
            let mut response = response.clone();
            store.fill_gaps(&mut response, &mut unread.iter(), reserve).map(|()| response)
        };
        Box::pin(self.budget.read(&self.pool, envelope, fill)).await
    }

    async fn read_txn(
        &self,
        envelope: &Envelope,
        request: pb::TxnRequest,
        serializable: bool,
    ) -> Result<(pb::TxnResponse, Option<ResponsePermit>), Error> {
        let request = Arc::new(request);
        let rule = |access: &Access, caller: &Caller| access.txn(caller, &request);
        self.permissions.prepare_read(envelope, serializable, rule).await?;
        let shared = request.clone();
        let read = move |store: &ReadView, reserve: Reserve<'_>| store.read_txn(&shared, reserve);
        let response = self.budget.read(&self.pool, envelope, read).await?;
        self.permissions.check(envelope, rule).map(|()| response)
    }
}
