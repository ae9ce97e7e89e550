//! The store as a state machine: batches go in, and [`Effects`] come out.
//!
//! An [`Input`] only notes what is wanted. [`Core::advance`] then does, in this order, a step of the
//! compaction sweep, the queued batches, and the start of a flush, and publishes one view for all of it.
//!
//! There is one flush at a time. If the disk is slow the active overlay grows, and at 64 MiB batches stay
//! in the queue. The raft node then hears of no progress, and stops handing over entries.

mod inputs;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use quorate_messages::apply::{
    APPLY_WINDOW_BYTES, Action, ApplyBatch, AwaitCompaction, DecodedEntry, Defragment, StoreStatus,
};
use quorate_messages::auth::AuthRecord;
use quorate_messages::consensus::StoreProgress;
use quorate_messages::lease::{LeaseChange, LeaseChanges};
use quorate_messages::snapshot::StagedSnapshot;
use quorate_messages::watch::Advanced;
use quorate_messages::{Outcome, Reply, Waiter};
use quorate_model::{Author, Error, LogIndex, Revision, Term};
use quorate_proto::quorate::{Cluster, Progress};
use quorate_runtime::{Fault, Span, Stopwatch};

use crate::compaction::is_swept;
use crate::database::DatabaseFiles;
use crate::defragment::{Defragmentations, RewriteStatus};
use crate::view::View;
use crate::workers::ReadTask;
use crate::write::{BatchChanges, EntryWriter, WriteCounts};
use crate::{FlushJob, KvHash, ReadJob, ReadView, StoreError, StoreReader};

use inputs::StoreTimers;
pub use inputs::{Input, StorePace, Timer};

/// An overlay of this size is flushed without waiting for the timer. The sync of a larger one holds up
/// the log's for longer, a restart replays more, and 4 MiB saves no CPU.
const FLUSH_BYTES: usize = 2 << 20;
/// So is one of this many entries, since the time of a replay goes by their number.
const FLUSH_ENTRIES: u64 = 1000;
/// At this size, with the last flush still under way, applying waits for it.
const OVERLAY_BYTES_MAX: usize = 64 << 20;
/// As many as etcd remembers.
const HASHES_KEPT: usize = 10;

/// What the other actors start from.
pub struct Recovered {
    pub status: StoreStatus,
    pub applied_term: Term,
    pub cluster: Cluster,
    pub auth: Vec<AuthRecord>,
}

/// To be carried out in the order of the fields, so that whoever gets an answer finds the hub, the
/// lessor and the status already up to date.
#[derive(Default)]
pub struct Effects {
    pub watch: Vec<Advanced>,
    pub leases: Option<LeaseChanges>,
    pub status: StoreStatus,
    pub answers: Vec<(Waiter, Result<Outcome, Error>)>,
    pub progress: Vec<StoreProgress>,
    pub flush: Option<FlushJob>,
    pub reads: Vec<ReadJob>,
    /// Each asks for [`Input::Timer`] after that long.
    pub timers: Vec<(Timer, Duration)>,
    /// A compaction still has rows to free.
    pub sweep: bool,

    /// These are only to be measured.
    pub applied: Vec<AppliedEntry>,
    /// How many versions a step of the sweep removed, and in what time.
    pub swept: Option<(usize, Duration)>,
    pub defragmenting: bool,
    /// How many bytes a step of the scrub read, and whether it was the last.
    pub scrubbed: Option<(usize, bool)>,
}

pub struct AppliedEntry {
    pub name: &'static str,
    pub succeeded: bool,
    pub took: Duration,
    pub counts: WriteCounts,
    pub revision: Revision,
    pub author: Author,
    /// It has ended, and is kept for the warning that a slow entry gets.
    pub span: Span,
}

pub struct Core {
    files: Arc<dyn DatabaseFiles>,
    reader: StoreReader,
    queue: VecDeque<ApplyBatch>,
    lease_changes: Vec<LeaseChange>,
    /// The applied term and index that the lessor was last sent.
    announced_term: Term,
    announced_index: LogIndex,
    unreported_bytes: usize,
    progress_reports: Vec<StoreProgress>,

    /// What the database holds, and what it will hold after the flush that is under way.
    durable: Progress,
    flushing: Option<Progress>,
    flush_wanted: bool,
    /// How many rows the next step of the sweep may visit, once it is due.
    sweep_wanted: Option<usize>,
    /// Since the last flush began: the sweep's steps, and the versions that entries have written.
    unflushed_steps: usize,
    unflushed_versions: usize,
    hashing: bool,
    /// While the hash reads, no page can be used again, so all that a sweep wrote would add to the file.
    /// One that is already behind goes on, or frequent compactions could stop it for ever.
    sweep_awaits_hash: bool,
    digesting: bool,
    defragmentations: Defragmentations,
    compaction_waiters: Vec<(AwaitCompaction, Span)>,
    /// With the index that it waits for. Entries go on arriving, and it does not wait for those.
    close: Option<(Reply<()>, LogIndex)>,
    timers: StoreTimers,
}

fn current(files: &dyn DatabaseFiles) -> Result<ReadView, Fault> {
    ReadView::load(files.current().ok_or_else(|| Fault::new("the database is missing"))?)
}

fn has_room(store: &ReadView) -> bool {
    store.view.active.bytes() < OVERLAY_BYTES_MAX
}

fn status(store: &ReadView, leases_sent_at: LogIndex) -> StoreStatus {
    let (applied, revision, compacted) = (store.applied(), store.revision(), store.compacted());
    let (digested, has_uncounted_quota) = (store.view.digest.0, store.view.quotas.has_uncounted);
    StoreStatus { applied, revision, compacted, leases_sent_at, digested, has_uncounted_quota }
}

impl Core {
    pub fn open(files: Arc<dyn DatabaseFiles>) -> Result<(Self, Recovered), Fault> {
        let store = current(&*files)?;
        let recovered = Recovered {
            status: status(&store, LogIndex(0)),
            applied_term: store.applied_term(),
            cluster: store.cluster()?,
            auth: store.auth_records()?,
        };
        let core = Self {
            files,
            reader: StoreReader::new(store.view.clone()),
            queue: VecDeque::new(),
            lease_changes: vec![LeaseChange::Reset(store.leases()?)],
            announced_term: Term(0),
            announced_index: LogIndex(0),
            unreported_bytes: 0,
            progress_reports: Vec::new(),
            durable: store.view.progress,
            flushing: None,
            flush_wanted: false,
            sweep_wanted: None,
            unflushed_steps: 0,
            unflushed_versions: 0,
            hashing: false,
            sweep_awaits_hash: false,
            digesting: false,
            defragmentations: Defragmentations::default(),
            compaction_waiters: Vec::new(),
            close: None,
            timers: StoreTimers::default(),
        };
        Ok((core, recovered))
    }

    pub fn reader(&self) -> &StoreReader {
        &self.reader
    }

    pub(crate) fn enqueue(&mut self, batch: ApplyBatch) {
        self.queue.push_back(batch);
    }

    pub(crate) fn await_compaction(&mut self, waiter: AwaitCompaction) {
        let span = waiter.envelope.trace.span("store.compact");
        self.compaction_waiters.push((waiter, span));
    }

    pub(crate) fn flush_soon(&mut self) {
        self.flush_wanted = true;
    }

    pub(crate) fn defragment(&mut self, request: Defragment) {
        self.defragmentations.add(request, Revision(self.reader.progress().compacted));
    }

    pub(crate) fn sweep(&mut self, rows: usize) {
        self.sweep_wanted = Some(rows);
    }

    /// Answers once all that has been applied is in the database.
    pub(crate) fn close(&mut self, reply: Reply<()>) {
        self.close = Some((reply, LogIndex(self.reader.progress().applied_index)));
    }

    /// The [`FlushJob`] has run.
    pub(crate) fn flushed(&mut self, rewriting: Option<RewriteStatus>) -> Result<(), Fault> {
        self.durable = self.flushing.take().expect("a flush was under way");
        let (index, size) = (LogIndex(self.durable.applied_index), self.reader.size());
        self.progress_reports.push(StoreProgress::Flushed { index, data_bytes: size.used_bytes });
        let replaced =
            matches!(rewriting, Some(RewriteStatus::Done)).then(|| current(&*self.files));
        let replaced = replaced.transpose()?;
        self.change_view(|view| {
            (view.flushing, view.generation) = (None, view.generation + 1);
            if let Some(fresh) = replaced {
                (view.database, view.generation) =
                    (fresh.view.database.clone(), fresh.view.generation);
            }
        })?;
        rewriting.into_iter().for_each(|outcome| self.defragmentations.stepped(outcome));
        Ok(())
    }

    /// The [`FlushJob`] has found the disk full, and will be run again.
    pub(crate) fn flush_delayed(&mut self) {
        self.defragmentations.refuse_all();
    }

    /// The hash of a compaction has been taken.
    pub(crate) fn hashed(&mut self, hash: KvHash) -> Result<(), Fault> {
        (self.hashing, self.sweep_awaits_hash) = (false, false);
        self.change_view(|view| {
            let kept = &view.hashes[view.hashes.len().saturating_sub(HASHES_KEPT - 1)..];
            view.hashes = [kept, &[hash]].concat().into();
        })
    }

    pub(crate) fn digested(&mut self, index: LogIndex, digest: u32) -> Result<(), Fault> {
        self.digesting = false;
        self.change_view(|view| view.digest = (index, digest))
    }

    fn change_view(&self, change: impl FnOnce(&mut View)) -> Result<(), Fault> {
        let mut store = self.reader.read_view()?;
        change(store.view_mut());
        self.reader.publish(store.view);
        Ok(())
    }

    /// Does all the work that can be done now, and publishes one view for it.
    pub(crate) fn advance(&mut self) -> Result<Effects, Fault> {
        let mut effects = Effects::default();
        let mut store = self.reader.read_view()?;

        effects.swept = self.sweep_if_due(&mut store)?;
        while let Some(batch) = self.queue.pop_front_if(|batch| match batch {
            ApplyBatch::Entries(_) => has_room(&store),
            ApplyBatch::Snapshot(..) => self.flushing.is_none(),
        }) {
            match batch {
                ApplyBatch::Entries(steps) => self.apply(&mut store, steps, &mut effects)?,
                ApplyBatch::Snapshot(snapshot, access) => {
                    effects.watch.push(Advanced::Permissions(access));
                    store = self.install(snapshot, &mut effects)?;
                }
            }
        }
        effects.flush = self.start_flush(&mut store);
        self.reader.publish(store.view.clone());

        self.answer_waiters();
        self.report(&store, &mut effects);
        Ok(effects)
    }

    /// Each row that goes may rewrite a block, and the log's syncs wait behind the sync of a large flush. So
    /// a flush carries one step, and more only to stay ahead of the writes in it.
    fn sweep_if_due(&mut self, store: &mut ReadView) -> Result<Option<(usize, Duration)>, Fault> {
        let may_sweep = has_room(store) && !self.sweep_awaits_hash;
        let Some(rows) = self.sweep_wanted.filter(|_| may_sweep) else { return Ok(None) };
        if self.unflushed_steps > 2 * self.unflushed_versions / rows.max(1) {
            self.flush_soon();
            return Ok(None);
        }
        self.sweep_wanted = None;
        if !store.needs_sweeping() {
            return Ok(None);
        }
        let (stopwatch, removed) = (Stopwatch::start(), store.sweep_step(rows)?);
        self.unflushed_steps += usize::from(removed > 0);
        Ok(Some((removed, stopwatch.elapsed())))
    }

    fn apply(
        &mut self,
        store: &mut ReadView,
        steps: Vec<DecodedEntry>,
        effects: &mut Effects,
    ) -> Result<(), Fault> {
        let (mut changes, mut stopwatch) =
            (BatchChanges::with_capacity(steps.len()), Stopwatch::start());
        effects.applied.reserve(steps.len());
        effects.answers.reserve(steps.iter().filter(|step| step.waiter.is_some()).count());
        let mut steps = steps.into_iter();
        // A small entry can write a great deal, by `ignore_value`, so a batch may have to be cut.
        while has_room(store)
            && let Some(DecodedEntry {
                index,
                term,
                weight,
                name,
                trace,
                author,
                action,
                non_root_account,
                waiter,
            }) = steps.next()
        {
            assert_eq!(index, store.applied().next(), "entries are applied once each, in order");
            let mut span = trace.span("store.apply");
            let (compacted, was_sweeping) = (store.compacted(), store.needs_sweeping());
            if let Action::Auth(_, access) = &action {
                let earlier = Advanced::Changes(std::mem::take(&mut changes.list));
                effects.watch.extend([earlier, Advanced::Permissions(access.clone())]);
            }

            let (earlier, wants_digest) = (changes.list.len(), matches!(action, Action::Digest));
            let is_settled = matches!(action, Action::NoChange(_));
            let mut writer =
                EntryWriter::new(store, &mut changes, &mut self.lease_changes, waiter.is_some());
            let result = match writer.apply(action, &author, non_root_account.as_deref()) {
                Ok(outcome) => Ok(outcome),
                Err(StoreError::Refused(error)) => Err(error),
                Err(StoreError::Broken(fault)) => return Err(fault),
            };
            let counts = writer.counts;
            if writer.is_unreported {
                changes.list.truncate(earlier);
                let earlier = Advanced::Changes(std::mem::take(&mut changes.list));
                effects.watch.extend([earlier, Advanced::Unreported(store.revision())]);
            }
            self.unflushed_versions += (counts.puts + counts.deletes) as usize;
            let cost = store.work.take_apply_cost(counts.puts + counts.deletes);
            waiter.iter().for_each(|waiter| waiter.envelope.share.note_apply_cost(cost));
            let progress = &mut store.view_mut().progress;
            (progress.applied_index, progress.applied_term) = (index.0, term.0);
            self.unreported_bytes += weight;

            if store.compacted() != compacted
                && !store.is_incomplete()
                && !std::mem::replace(&mut self.hashing, true)
            {
                self.sweep_awaits_hash = !was_sweeping;
                effects
                    .reads
                    .push(ReadJob { store: store.fork()?, task: ReadTask::Hash(compacted) });
            }
            if wants_digest && !std::mem::replace(&mut self.digesting, true) {
                effects.reads.push(ReadJob { store: store.fork()?, task: ReadTask::Digest });
            }
            if let Some(first) = changes.list.get_mut(earlier) {
                first.trace = span.context();
            }
            span.set("log.index", || index.0 as i64);
            span.set("store.revision", || store.revision().0);
            result.as_ref().err().filter(|_| !is_settled).into_iter().for_each(|e| span.fail(e));
            span.stop_clock();
            let (succeeded, took) = (result.is_ok(), stopwatch.lap());
            let revision = store.revision();
            effects.applied.push(AppliedEntry {
                name,
                succeeded,
                took,
                counts,
                revision,
                author,
                span,
            });
            effects.answers.extend(waiter.map(|waiter| (waiter, result)));
        }
        if steps.len() > 0 {
            self.queue.push_front(ApplyBatch::Entries(steps.collect()));
        }
        if !changes.list.is_empty() {
            effects.watch.push(Advanced::Changes(changes.list));
        }
        Ok(())
    }

    fn install(
        &mut self,
        staged: StagedSnapshot,
        effects: &mut Effects,
    ) -> Result<ReadView, Fault> {
        staged.database.install()?;
        let store = current(&*self.files)?;
        tracing::info!(index = staged.index.0, revision = store.revision().0, "applied snapshot");
        self.reader.publish(store.view.clone());
        // A snapshot has no free pages.
        self.defragmentations.stepped(RewriteStatus::Done);
        (self.durable, self.unflushed_steps) = (store.view.progress, 0);
        self.lease_changes = vec![LeaseChange::Reset(store.leases()?)];
        self.progress_reports.push(StoreProgress::Installed(staged.index));
        effects.watch.push(Advanced::Unreported(store.revision()));
        Ok(store)
    }

    fn start_flush(&mut self, store: &mut ReadView) -> Option<FlushJob> {
        let awaited = self.close.is_some()
            || (!self.compaction_waiters.is_empty() && !store.needs_sweeping() && !self.hashing);
        let is_large = store.view.active.bytes() >= FLUSH_BYTES
            || store.applied().0 >= self.durable.applied_index + FLUSH_ENTRIES;
        let due = self.flush_wanted || awaited || is_large;
        if self.flushing.is_some() {
            return None;
        }
        self.flush_wanted = false;
        let rewrite = match self.close {
            None => self.defragmentations.next_step(&self.files, &store.view.progress),
            Some(_) => None,
        };
        // A step of the sweep may change rows alone.
        let has_changes = store.view.progress != self.durable || self.unflushed_steps > 0;
        if rewrite.is_none() && !(due && has_changes) {
            return None;
        }
        (self.unflushed_steps, self.unflushed_versions) = (0, 0);
        let view = store.view_mut();
        view.record_progress();
        let changes = std::mem::take(&mut view.active);
        view.flushing = Some(changes.clone());
        self.flushing = Some(view.progress);
        Some(FlushJob { database: view.database.clone(), changes, rewrite })
    }

    fn answer_waiters(&mut self) {
        let done = |(waiter, _): &mut (AwaitCompaction, Span)| {
            is_swept(&self.durable, waiter.revision) && !self.hashing
        };
        for (waiter, _span) in self.compaction_waiters.extract_if(.., done) {
            waiter.reply.send(Ok(()));
        }
        if let Some((reply, _)) =
            self.close.take_if(|(_, index)| self.durable.applied_index >= index.0)
        {
            reply.send(Ok(()));
        }
    }

    fn report(&mut self, store: &ReadView, effects: &mut Effects) {
        let applied_term = store.applied_term();
        if !self.lease_changes.is_empty() || applied_term != self.announced_term {
            (self.announced_term, self.announced_index) = (applied_term, store.applied());
            let status = status(store, self.announced_index);
            let changes = std::mem::take(&mut self.lease_changes);
            effects.leases = Some(LeaseChanges { changes, applied_term, status });
        }
        // Each report wakes another thread, so it is sent only as often as the window needs it.
        if self.unreported_bytes >= APPLY_WINDOW_BYTES / 4 {
            self.unreported_bytes = 0;
            self.progress_reports.push(StoreProgress::Applied(store.applied()));
        }
        effects.progress = std::mem::take(&mut self.progress_reports);
        effects.status = status(store, self.announced_index);
        effects.defragmenting = self.defragmentations.is_running();
        effects.sweep = store.needs_sweeping();
    }
}
