//! The actor that writes the log. It blocks its thread, so it has one to itself.

use std::time::Duration;

use actix::prelude::*;
use prometheus::Histogram;
use quorate_messages::{Halt, Lifeline, LogIndex, Metrics, TraceContext, one_way};
use quorate_proto::quorate::{LogBatch, LogRecord};

use super::{Log, LogError};

const FULL_DISK_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct LogWrite {
    /// Rises from write to write.
    pub number: u64,
    /// The last is the vote state.
    pub records: Vec<LogRecord>,
    /// The sampled requests among the entries.
    pub traces: Vec<TraceContext>,
}

#[derive(Debug)]
pub enum LogRequest {
    Write(LogWrite),
    /// The entries up to this one are no longer needed.
    Trim(LogIndex),
}

/// Every write up to this number is durable.
pub struct Persisted(pub u64);

struct Commit;

one_way!(LogRequest, Persisted, Commit);

pub struct LogWriter {
    log: Log,
    pending: Option<LogWrite>,
    /// An earlier group is still waiting for room.
    disk_full: bool,
    raft_node: Recipient<Persisted>,
    sync_seconds: Histogram,
    lifeline: Lifeline,
}

impl LogWriter {
    pub fn new(log: Log, raft_node: Recipient<Persisted>, metrics: &Metrics, halt: &Halt) -> Self {
        let sync_seconds = metrics.disk_seconds(
            "etcd_disk_wal_fsync_duration_seconds",
            "How long each group commit took to write and sync.",
        );
        Self {
            log,
            pending: None,
            disk_full: false,
            raft_node,
            sync_seconds,
            lifeline: halt.lifeline("log writer"),
        }
    }
}

impl Actor for LogWriter {
    type Context = Context<Self>;
}

impl Handler<LogRequest> for LogWriter {
    type Result = ();

    fn handle(&mut self, request: LogRequest, ctx: &mut Context<Self>) {
        match (request, &mut self.pending) {
            (LogRequest::Write(write), Some(pending)) => {
                pending.number = write.number;
                pending.records.extend(write.records);
                pending.traces.extend(write.traces);
            }
            (LogRequest::Write(write), None) => {
                self.pending = Some(write);
                // This is handled once the mailbox is empty, which is what makes the group.
                ctx.notify(Commit);
            }
            (LogRequest::Trim(through), _) => {
                if let Err(error) = self.log.trim(through) {
                    self.lifeline.fail(error.into(), ctx);
                }
            }
        }
    }
}

impl Handler<Commit> for LogWriter {
    type Result = ();

    fn handle(&mut self, _: Commit, ctx: &mut Context<Self>) {
        let Some(LogWrite { number, records, traces }) = self.pending.take_if(|_| !self.disk_full)
        else {
            return;
        };
        self.commit(number, LogBatch { records }, traces, ctx);
    }
}

impl LogWriter {
    fn commit(
        &mut self,
        number: u64,
        batch: LogBatch,
        traces: Vec<TraceContext>,
        ctx: &mut Context<Self>,
    ) {
        let spans: Vec<_> = traces.iter().map(|trace| trace.span("log.sync")).collect();
        let result = self.sync_seconds.observe_closure_duration(|| self.log.append(&batch));
        drop(spans);
        match result {
            Ok(()) => {
                self.raft_node.do_send(Persisted(number));
                if std::mem::take(&mut self.disk_full) {
                    tracing::info!("the log's disk has room again");
                    ctx.notify(Commit);
                }
            }
            // The very same bytes are written again, so a crash meanwhile leaves only a torn tail.
            Err(full @ LogError::Full { .. }) => {
                if !std::mem::replace(&mut self.disk_full, true) {
                    tracing::error!("{full}; waiting for room");
                }
                ctx.run_later(FULL_DISK_PAUSE, move |writer, ctx| {
                    writer.commit(number, batch, Vec::new(), ctx)
                });
            }
            // After a failed sync the kernel may have dropped the pages, so a retry proves nothing.
            Err(error) => self.lifeline.fail(error.into(), ctx),
        }
    }
}
