//! The Inspect service, which is Quorate's own: who changed a key, what fills the store, who is busy.

use std::sync::Arc;
use std::time::Duration;

use quorate_messages::watch::CountWatchers;
use quorate_messages::{Envelope, Reply};
use quorate_model::access::Access;
use quorate_model::{Error, KeyRange};
use quorate_mvcc_store::{ReadPool, ReadView, UsageCount, VersionWalk};
use quorate_proto::quoratepb as pb;
use quorate_proto::quoratepb::inspect_server::Inspect;
use quorate_runtime::{Fault, Inbox, Stopwatch};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tonic::codegen::BoxStream;
use tonic::{Request, Response};

use super::handles::{Linearizer, Permissions};
use super::request::open;
use crate::rpc::{Answer, Observers};

/// How often a count that is under way reports its progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

pub struct InspectService {
    pub walks: Arc<PacedWalks>,
    pub watch_hub: Inbox<CountWatchers>,
    pub observers: Arc<Observers>,
}

/// Long reads that yield to other requests. However many there are, they take one step at a time, and
/// each step is followed by as long a pause. So together they take half of one thread.
pub struct PacedWalks {
    pub pool: ReadPool,
    pub linearizer: Arc<Linearizer>,
    pub permissions: Arc<Permissions>,
    pub election_timeout: Duration,
    pub turn: Mutex<()>,
}

impl PacedWalks {
    /// An incident may have cost the quorum. Returns whether this member is known to be up to date.
    async fn begin(&self, envelope: &Envelope, keys: &KeyRange) -> Result<bool, Error> {
        let caught_up = self.linearizer.linearize_if_led(envelope);
        let is_current = tokio::time::timeout(self.election_timeout, caught_up).await == Ok(Ok(()));
        self.permissions.check(envelope, |access, caller| access.read(caller, keys))?;
        Ok(is_current)
    }

    /// The state goes to the pool's thread and comes back. A step is a task of its own, since a stream
    /// whose client has stopped reading is not polled, and would keep the turn.
    async fn step<S: Send + 'static, T: Send + 'static>(
        self: &Arc<Self>,
        (envelope, keys): (&Envelope, &KeyRange),
        mut state: S,
        step: fn(&mut S, &ReadView) -> Result<T, Fault>,
    ) -> Result<(T, S), Error> {
        let (walks, for_task) = (self.clone(), envelope.clone());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            let (_turn, began) = (walks.turn.lock().await, Stopwatch::start());
            let read = move |store: &ReadView| Ok((step(&mut state, store)?, state));
            let stepped = walks.pool.read_blocking(&for_task, read).await;
            tokio::time::sleep(began.elapsed()).await;
            stepped
        }));
        let stepped = task.await.unwrap_or(Err(Error::Stopped))?;
        self.permissions.check(envelope, |access, caller| access.go_on_reading(caller, keys))?;
        Ok(stepped)
    }
}

#[tonic::async_trait]
impl Inspect for InspectService {
    async fn history(
        &self,
        request: Request<pb::HistoryRequest>,
    ) -> Answer<BoxStream<pb::HistoryResponse>> {
        let ((envelope, request), walks) = (open(request)?, self.walks.clone());
        if request.key.is_empty() {
            return Err(Error::EmptyKey.into());
        }
        let keys = KeyRange::new(&request.key, &request.range_end);
        let may_be_stale = !walks.begin(&envelope, &keys).await?;
        let mut walk = VersionWalk::new(keys.clone());
        Ok(Response::new(Box::pin(async_stream::try_stream! {
            while !walk.is_done() {
                let step = |walk: &mut VersionWalk, store: &ReadView| Ok((walk.next_records(store)?, store.compacted()));
                let ((mut records, compacted), rest) = walks.step((&envelope, &keys), walk, step).await?;
                let hides_authors = Access::root(&walks.permissions.access.borrow(), &envelope.caller).is_err();
                for record in records.iter_mut().filter(|_| hides_authors) {
                    (record.user, record.client) = Default::default();
                }
                walk = rest;
                yield pb::HistoryResponse { records, compact_revision: compacted.0.max(0), may_be_stale, hides_authors };
            }
        })))
    }

    async fn usage(
        &self,
        request: Request<pb::UsageRequest>,
    ) -> Answer<BoxStream<pb::UsageResponse>> {
        let ((envelope, request), walks) = (open(request)?, self.walks.clone());
        let (keys, mut count) =
            (KeyRange::prefix(request.prefix.clone()), UsageCount::new(request)?);
        let may_be_stale = !walks.begin(&envelope, &keys).await?;
        let mut reported = Stopwatch::start();
        Ok(Response::new(Box::pin(async_stream::try_stream! {
            while !count.is_done() {
                let (response, rest) = walks.step((&envelope, &keys), count, UsageCount::step).await?;
                count = rest;
                if count.is_done() || reported.elapsed() >= PROGRESS_INTERVAL {
                    reported.lap();
                    yield pb::UsageResponse { may_be_stale, ..response };
                }
            }
        })))
    }

    async fn revision_at(
        &self,
        request: Request<pb::RevisionAtRequest>,
    ) -> Answer<pb::RevisionAtResponse> {
        let (envelope, pb::RevisionAtRequest { unix_ms }) = open(request)?;
        self.walks.linearizer.linearize(&envelope).await?;
        let found =
            self.walks.pool.read_blocking(&envelope, move |store| store.revision_at(unix_ms));
        Ok(Response::new(pb::RevisionAtResponse { revision: found.await?.0 }))
    }

    async fn notable_calls(
        &self,
        _: Request<pb::NotableCallsRequest>,
    ) -> Answer<pb::NotableCallsResponse> {
        Ok(Response::new(pb::NotableCallsResponse {
            calls: self.observers.recent.slow_or_failed(),
        }))
    }

    async fn top(&self, _: Request<pb::TopRequest>) -> Answer<pb::TopResponse> {
        let ((reply, watchers), mut report) = (Reply::channel(), self.observers.activity.report());
        self.watch_hub.do_send(CountWatchers(reply));
        report.rows.extend(watchers.await?);
        Ok(Response::new(report))
    }
}
