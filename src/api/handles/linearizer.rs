//! Makes a read linearizable: the raft node names an index that covers every acknowledged write, and
//! the read waits until this member's store has applied it. A standby then catches up with its source.

use std::sync::Arc;
use std::time::Duration;

use prometheus::IntCounter;
use quorate_messages::consensus::ReadBarrier;
use quorate_messages::{Envelope, Reply};
use quorate_model::{Error, LogIndex};
use quorate_runtime::{BatchSender, Metrics, Stage, Stopwatch};

use super::source_calls::SourceCalls;
use super::status::MemberStatus;
use crate::rpc::Deadlines;

/// etcd repeats a ReadIndex after this long, and counts it as slow.
const SLOW_BARRIER: Duration = Duration::from_millis(500);

pub struct Linearizer {
    raft_node: BatchSender<ReadBarrier>,
    status: Arc<MemberStatus>,
    source: Arc<SourceCalls>,
    deadlines: Deadlines,
    failed: IntCounter,
    slow: IntCounter,
}

impl Linearizer {
    pub fn new(
        raft_node: BatchSender<ReadBarrier>,
        status: Arc<MemberStatus>,
        source: Arc<SourceCalls>,
        deadlines: Deadlines,
        metrics: &Metrics,
    ) -> Self {
        let failed = metrics.counter(
            "etcd_server_read_indexes_failed_total",
            "Reads for which no leader was confirmed.",
        );
        let slow = metrics.counter(
            "etcd_server_slow_read_indexes_total",
            "Reads that waited over 500 ms for the leader's confirmation.",
        );
        Self { raft_node, status, source, deadlines, failed, slow }
    }

    /// Returns once this member's store holds every write acknowledged before the call.
    pub async fn linearize(&self, envelope: &Envelope) -> Result<(), Error> {
        self.linearize_locally(envelope).await?;
        if self.status.is_primary() {
            Ok(())
        } else {
            Box::pin(self.source.catch_up(envelope)).await
        }
    }

    /// For what a standby does not take from its source, such as its members and its tokens.
    pub async fn linearize_locally(&self, envelope: &Envelope) -> Result<(), Error> {
        envelope.timeline.enter(Stage::Queue);
        let (began, (reply, confirmed)) = (Stopwatch::start(), Reply::channel());
        self.raft_node.do_send(ReadBarrier { envelope: envelope.clone(), lease: None, reply });
        let confirmed = self.deadlines.limit(envelope, confirmed).await;
        let index = confirmed.inspect_err(|_| self.failed.inc())?.index;
        if began.elapsed() > SLOW_BARRIER {
            self.slow.inc();
        }
        self.wait_until_applied(envelope, index).await
    }

    /// For what must work without a quorum too. It waits for none if there is no leader, and not for
    /// long for a standby's source.
    pub async fn linearize_if_led(&self, envelope: &Envelope) -> Result<(), Error> {
        if !self.status.has_leader() {
            return Err(Error::NoLeader);
        }
        self.linearize_locally(envelope).await?;
        if self.status.is_primary() {
            return Ok(());
        }
        self.source.catch_up_with_users(&self.source.briefly(envelope)).await
    }

    pub fn has_applied(&self, index: LogIndex) -> bool {
        self.status.store().applied >= index
    }

    pub async fn wait_until_applied(
        &self,
        envelope: &Envelope,
        index: LogIndex,
    ) -> Result<(), Error> {
        if self.has_applied(index) {
            return Ok(());
        }
        envelope.timeline.enter(Stage::Apply);
        let _span = envelope.trace.span("store.await_index");
        let mut store = self.status.store.clone();
        let applied = async {
            store.wait_for(|status| status.applied >= index).await.map(drop).or(Err(Error::Stopped))
        };
        self.deadlines.limit(envelope, applied).await
    }
}
