//! Runs the [`Core`] as an actor while this member leads. On every member it tells the log how much to
//! keep, and publishes the backup's age.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Arc;

use actix::prelude::*;
use futures_util::{StreamExt, stream};
use prometheus::{IntCounter, IntGauge};
use quorate_messages::Reply;
use quorate_messages::archive::ArchiveRequest;
use quorate_messages::consensus::{Propose, RaftStatus};
use quorate_model::{ClusterId, FeatureLevel, LogIndex, MemberId, Term};
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::{ArchiveState, Cluster};
use quorate_proto::quoratepb::StandbyPhase;
use quorate_runtime::{Batch, Clock, Halt, Inbox, Lifeline, Metrics};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::core::{ArchiveJob, Config, Core, Effects, Input, SegmentsEnd};
use crate::jobs::{ArchivedState, HistoryWriter, unix_ms};
use crate::location::Archive;

/// Small objects take a few round trips each, so several are rewritten at once.
const REKEYS_IN_FLIGHT: usize = 8;

pub struct Inputs {
    pub id: MemberId,
    pub cluster_id: ClusterId,
    pub cluster: watch::Receiver<Arc<Cluster>>,
    pub raft: watch::Receiver<RaftStatus>,
    pub clock: Clock,
    pub state: Arc<dyn ArchivedState>,
    /// For a full backup on its way out, in a file without a name.
    pub spool_dir: PathBuf,
}

pub struct Outputs {
    pub archive: Arc<Archive>,
    pub proposals: Inbox<Batch<Propose>>,
    pub log: Inbox<ArchiveRequest>,
}

pub struct Archiver {
    config: Config,
    inputs: Inputs,
    outputs: Outputs,
    leading: Option<ArchivingTerm>,
    metrics: ArchiveMetrics,
    _lifeline: Lifeline,
}

/// Dropping it ends its jobs.
struct ArchivingTerm {
    term: Term,
    core: Core,
    writer: HistoryWriter,
    /// As last proposed.
    state: ArchiveState,
    jobs: DropGuard,
}

struct ArchiveMetrics {
    saved: IntGauge,
    broken: IntGauge,
    failures: IntCounter,
}

impl Archiver {
    pub fn new(config: Config, inputs: Inputs, outputs: Outputs, m: &Metrics, halt: &Halt) -> Self {
        let interval = m.gauge("quorate_backup_interval_seconds", "How often changes are saved.");
        interval.set(config.interval.as_secs_f64().ceil() as i64);
        let place = m.gauges("quorate_backup_info", "1 for this member's backup URL.", &["url"]);
        place.with_label_values(&[outputs.archive.url().to_string()]).set(1);
        let metrics = ArchiveMetrics {
            saved: m.gauge(
                "quorate_backup_last_saved_timestamp_seconds",
                "The backup has every change up to this time. 0 until the first full backup.",
            ),
            broken: m.gauge(
                "quorate_backup_last_break_timestamp_seconds",
                "When some moments last turned out to be lost. 0 if none ever has.",
            ),
            failures: m
                .counter("quorate_backup_failures_total", "Jobs of the backup that failed here."),
        };
        Self {
            config,
            inputs,
            outputs,
            leading: None,
            metrics,
            _lifeline: halt.lifeline("archiver"),
        }
    }

    fn watch_statuses(&mut self, ctx: &mut Context<Self>) {
        let (mut raft, mut cluster) = (self.inputs.raft.clone(), self.inputs.cluster.clone());
        let status = *raft.borrow_and_update();
        let seen = (status, cluster.borrow_and_update().clone());
        self.observe(seen.0, &seen.1, ctx);
        let changed = async move {
            tokio::select! {
                changed = raft.changed() => changed,
                changed = cluster.changed() => changed,
            }
        };
        // An actor that has stopped is not watched again.
        ctx.spawn(changed.into_actor(self).map(|changed, archiver, ctx| {
            if changed.is_ok() {
                archiver.watch_statuses(ctx);
            }
        }));
    }

    fn observe(&mut self, raft: RaftStatus, cluster: &Cluster, ctx: &mut Context<Self>) {
        let recorded = cluster.archive_state();
        let ArchiveState { saved_index, saved_unix_ms, broken_unix_ms, history_id, .. } =
            recorded.unwrap_or_default();
        self.outputs.log.do_send(ArchiveRequest::Retain(LogIndex(saved_index)));
        self.metrics.saved.set((saved_unix_ms / 1000) as i64);
        self.metrics.broken.set((broken_unix_ms / 1000) as i64);

        let may_archive = FeatureLevel::of(cluster) >= FeatureLevel::FORMAT_2
            && cluster.phase() != StandbyPhase::Seeding;
        let term = (raft.leader == Some(self.inputs.id) && may_archive).then_some(raft.term);
        self.leading.take_if(|old| Some(old.term) != term || old.state.history_id != history_id);
        match (term, recorded) {
            (Some(term), None) => {
                let history_id = self.config.seed.wrapping_add(term.0);
                self.record(
                    term,
                    ArchiveState { history_id, lineage: cluster.lineage, ..Default::default() },
                );
            }
            (Some(term), Some(state)) if self.leading.is_none() => self.begin(term, state, ctx),
            _ => {}
        }
    }

    fn begin(&mut self, term: Term, state: ArchiveState, ctx: &mut Context<Self>) {
        let writer = HistoryWriter {
            archive: self.outputs.archive.clone(),
            history: format!("{}-{:016x}", self.inputs.cluster_id, state.history_id),
            state: self.inputs.state.clone(),
            log: self.outputs.log.clone(),
            spool_dir: self.inputs.spool_dir.clone(),
            keys: self.config.keys.clone(),
        };
        tracing::info!(history = writer.history, "this member now writes the continuous backup");
        let (core, jobs) = (Core::new(self.config.clone()), CancellationToken::new().drop_guard());
        self.leading = Some(ArchivingTerm { term, core, writer, state, jobs });
        self.step(Input::Tick, ctx);
    }

    /// If it fails, the next one makes up for it.
    fn record(&self, term: Term, state: ArchiveState) {
        let deadline = self.inputs.clock.now() + self.config.request_timeout;
        let propose = Propose::internal(Kind::Archived(state), deadline, Reply::callback(drop));
        self.outputs.proposals.send_all(vec![Propose { required_term: Some(term), ..propose }]);
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        if self.leading.is_some() {
            self.step(Input::Tick, ctx);
        } else {
            let status = *self.inputs.raft.borrow();
            let seen = (status, self.inputs.cluster.borrow().clone());
            self.observe(seen.0, &seen.1, ctx);
        }
        ctx.run_later(self.config.interval, Self::tick);
    }

    fn step(&mut self, input: Input, ctx: &mut Context<Self>) {
        let Some(leading) = &mut self.leading else { return };
        let (Effects { jobs, saved, broken, unreadable }, before) =
            (leading.core.handle(input, unix_ms()), leading.state);
        if let Some(saved) = saved {
            (leading.state.saved_index, leading.state.saved_unix_ms) =
                (saved.index.0, saved.unix_ms);
        }
        if let Some(stale) = leading.core.stale_objects() {
            leading.state.key_id = self.config.keys.current_id().map_or(0, |key| key.0);
            leading.state.stale_objects = stale as u64;
        }
        if let Some((object, cause)) = unreadable {
            tracing::warn!(object, cause, "this member cannot read all of the continuous backup");
        }
        if let Some(cause) = broken {
            tracing::error!(
                cause,
                "the continuous backup has a gap; a new full backup starts it again"
            );
            leading.state.broken_unix_ms = unix_ms();
        }
        let (term, state) = (leading.term, leading.state);
        let (writer, wanted) = (leading.writer.clone(), leading.jobs.token().clone());
        if state != before {
            self.record(term, state);
        }
        for job in jobs {
            let work = run(writer.clone(), job, self.metrics.failures.clone());
            let work = wanted.clone().run_until_cancelled_owned(work).into_actor(self);
            ctx.spawn(work.map(|ended, archiver, ctx| {
                ended.into_iter().for_each(|input| archiver.step(input, ctx))
            }));
        }
    }
}

async fn run(writer: HistoryWriter, job: ArchiveJob, failures: IntCounter) -> Input {
    let failed = |doing: &'static str| {
        let failures = &failures;
        move |cause: String| {
            failures.inc();
            tracing::warn!(cause, "the continuous backup cannot {doing}; trying again");
        }
    };
    match job {
        ArchiveJob::List => Input::Listed(writer.list().await.map_err(failed("list its objects"))),
        ArchiveJob::SaveFull => {
            Input::FullSaved(writer.save_full().await.map_err(failed("save a full backup")))
        }
        ArchiveJob::SaveSegments(after) => {
            let mut saved = Vec::new();
            let end = writer
                .save_segments(after, &mut saved)
                .await
                .map_err(failed("save the latest changes"));
            Input::SegmentsSaved(saved, end.unwrap_or(SegmentsEnd::Failed))
        }
        ArchiveJob::Delete(names) => {
            // What is left is found again by the next listing.
            let _ = writer
                .archive
                .delete(&writer.history, &names)
                .await
                .map_err(failed("delete expired objects"));
            Input::Deleted
        }
        ArchiveJob::Rekey(objects) => {
            // After a failure no more are begun, since the store may be down.
            let has_failed = Cell::new(false);
            let rekey = async |(object, copies): (String, _)| {
                let outcome = writer.rekey(&object, copies).await;
                has_failed.set(has_failed.get() || outcome.is_err());
                if let Err(cause) = &outcome {
                    failed("rewrite an object for its new encryption setting")(cause.to_string());
                }
                (object, outcome)
            };
            let wanted = stream::iter(objects.into_iter().take_while(|_| !has_failed.get()));
            Input::Rekeyed(wanted.map(&rekey).buffer_unordered(REKEYS_IN_FLIGHT).collect().await)
        }
    }
}

impl Actor for Archiver {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.watch_statuses(ctx);
        ctx.run_later(self.config.interval, Self::tick);
    }
}
