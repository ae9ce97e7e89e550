//! Runs [`GroupCommit`] as an actor. It blocks its thread, so it has one to itself.

use std::time::Duration;

use actix::prelude::*;
use prometheus::{Histogram, IntGauge};
use quorate_messages::DiskState;
use quorate_messages::archive::ArchiveRequest;
use quorate_proto::quorate::log_record::Kind;
use quorate_runtime::{Halt, Inbox, Lifeline, Metrics, TraceContext, one_way, receives};
use tokio::sync::watch;

use super::{AppendCost, GroupCommit, Log, LogEffect, LogError, LogEvent, LogRequest, WriteGroup};

const SLOW_SYNC: Duration = Duration::from_secs(1);

struct CommitDue;

one_way!(CommitDue);

pub struct LogWriter {
    core: GroupCommit,
    raft_node: Inbox<LogEvent>,
    disk: watch::Sender<DiskState>,
    sync_seconds: Histogram,
    write_seconds: Histogram,
    written_bytes: IntGauge,
    lifeline: Lifeline,
}

impl LogWriter {
    pub fn new(
        log: Log,
        raft_node: Inbox<LogEvent>,
        disk: watch::Sender<DiskState>,
        metrics: &Metrics,
        halt: &Halt,
    ) -> Self {
        let sync_seconds = metrics.disk_seconds(
            "etcd_disk_wal_fsync_duration_seconds",
            "How long each group commit took to sync.",
        );
        Self {
            core: GroupCommit::new(log),
            raft_node,
            disk,
            sync_seconds,
            write_seconds: metrics.disk_seconds(
                "etcd_disk_wal_write_duration_seconds",
                "How long each group commit took to write.",
            ),
            written_bytes: metrics
                .gauge("etcd_disk_wal_write_bytes_total", "Bytes written to the log."),
            lifeline: halt.lifeline("log writer"),
        }
    }

    fn carry_out(
        &self,
        effects: Result<impl IntoIterator<Item = LogEffect>, LogError>,
        ctx: &mut Context<Self>,
    ) {
        let effects = match effects {
            Ok(effects) => effects,
            Err(error) => return self.lifeline.fail(error.into(), ctx),
        };
        for effect in effects {
            match effect {
                LogEffect::RaftNode(event) => {
                    if let LogEvent::Full = event {
                        self.disk.send_replace(DiskState::Full);
                    }
                    self.raft_node.do_send(event);
                }
                LogEffect::Commit(delay) if delay.is_zero() => ctx.notify(CommitDue),
                LogEffect::Commit(delay) => _ = ctx.notify_later(CommitDue, delay),
                LogEffect::Synced(group, cost) => {
                    self.disk.send_replace(DiskState::Idle);
                    self.measure(&group, cost);
                }
            }
        }
    }

    fn measure(&self, WriteGroup { batch, traces, .. }: &WriteGroup, cost: AppendCost) {
        let AppendCost { bytes, write, sync, ended } = cost;
        self.written_bytes.add(bytes as i64);
        self.write_seconds.observe(write.as_secs_f64());
        self.sync_seconds.observe(sync.as_secs_f64());
        if sync > SLOW_SYNC {
            tracing::warn!(took = ?sync, bytes, "slow fdatasync");
        }
        if !traces.is_empty() {
            let entries = batch.records.iter().filter(|r| matches!(r.kind, Some(Kind::Entry(_))));
            let size = [("batch.entries", entries.count() as i64), ("batch.bytes", bytes as i64)];
            let synced = ended.elapsed();
            let written = synced + sync;
            TraceContext::record_batch(traces, "log.write", (written + write, written), &size);
            TraceContext::record_batch(traces, "log.sync", (written, synced), &size);
        }
    }
}

receives!(LogWriter: LogRequest, ArchiveRequest);

impl Actor for LogWriter {
    type Context = Context<Self>;
}

impl Handler<LogRequest> for LogWriter {
    type Result = ();

    fn handle(&mut self, request: LogRequest, ctx: &mut Context<Self>) {
        let effect = self.core.request(request);
        self.carry_out(effect, ctx);
    }
}

impl Handler<ArchiveRequest> for LogWriter {
    type Result = ();

    fn handle(&mut self, request: ArchiveRequest, ctx: &mut Context<Self>) {
        let served = self.core.serve_archiver(request);
        self.carry_out(served.map(|()| None), ctx);
    }
}

impl Handler<CommitDue> for LogWriter {
    type Result = ();

    fn handle(&mut self, _: CommitDue, ctx: &mut Context<Self>) {
        self.disk.send_modify(DiskState::begin_write);
        let effects = self.core.commit();
        self.carry_out(effects, ctx);
    }
}
