//! Applies a continuous backup's entries to its full backup, with the cores that a member runs. So each
//! entry has the outcome that it had in the cluster.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use prost::Message;
use quorate_applier::Effect;
use quorate_archiver::Goal;
use quorate_auth_store::Tokens;
use quorate_messages::Reply;
use quorate_messages::apply::{Committed, CommittedEntry};
use quorate_messages::auth::AuthRecord;
use quorate_messages::lease::LeaseRecord;
use quorate_model::{LeaseId, LogIndex, Revision, Term};
use quorate_mvcc_store::{DatabaseFiles, Flushed, Input, ReadView, Rebuild, StorePace, Timer};
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::{
    Command, EntryHeader, FullBackupHeader, LogEntry, SourceChange, source_change,
};
use quorate_runtime::{Fault, Time, TraceContext};

use super::restore::{check_schema, compacted};
use super::schema::KEY;
use super::{BackupError, Buckets, Progress};

const BATCH_ENTRIES: usize = 1000;
/// More than a batch makes, so that the sweep keeps up and the file stays small.
const SWEEP_ROWS: usize = 4 * BATCH_ENTRIES;

pub struct LogReplay {
    applier: quorate_applier::Core,
    auth: quorate_auth_store::Core,
    store: quorate_mvcc_store::Core,
    /// The next batches are applied meanwhile.
    flush: Option<JoinHandle<Result<Flushed, Fault>>>,
    applied: LogIndex,
    revision: Revision,
}

impl LogReplay {
    pub fn begin(
        header: FullBackupHeader,
        snapshot: &dyn Buckets,
        files: Arc<dyn DatabaseFiles>,
        progress: Progress<'_>,
    ) -> Result<Self, BackupError> {
        check_schema(snapshot)?;
        let mut rebuild = Rebuild::begin(&*files, compacted(snapshot)?)?;
        rebuild.continue_from(header.applied.unwrap_or_default());
        snapshot.each(KEY, &mut |key, value| {
            progress((key.len() + value.len()) as u64)?;
            Ok(rebuild.add_etcd_row(key, value)?)
        })?;
        for (id, row) in header.leases {
            rebuild.add_lease(LeaseRecord::from_row(LeaseId(id), row))?;
        }
        header.quotas.into_iter().for_each(|quota| rebuild.add_quota(quota));
        let auth =
            header.auth.into_iter().map(|row| AuthRecord { key: row.key, value: Some(row.value) });
        rebuild.finish(&header.cluster.unwrap_or_default(), auth.collect())?;

        let (store, recovered) = quorate_mvcc_store::Core::open(files)?;
        let auth = quorate_auth_store::Core::open(
            recovered.auth,
            Arc::new(Tokens::new(Default::default())),
        )?;
        let (applied, revision) = (recovered.status.applied, recovered.status.revision);
        let applier =
            quorate_applier::Core::new(applied, recovered.cluster.into(), auth.access().clone());
        let mut replay = Self { applier, auth, store, flush: None, applied, revision };
        replay.drive(Input::Start(StorePace { sweep_rows: SWEEP_ROWS, ..Default::default() }))?;
        Ok(replay)
    }

    pub fn view(&self) -> Result<ReadView, Fault> {
        self.store.reader().read_view()
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Passes over the entries that have been applied. Returns whether it has stopped at the goal.
    pub fn apply(&mut self, entries: Vec<LogEntry>, goal: Goal) -> Result<bool, Fault> {
        let mut entries =
            VecDeque::from_iter(entries.into_iter().filter(|entry| entry.index > self.applied.0));
        if let Goal::Time(unix_ms) = goal
            && let Some(later) = entries.iter().position(|entry| time_of(entry) > unix_ms)
        {
            entries.truncate(later);
            return self.apply(entries.into(), Goal::Latest).map(|_| true);
        }
        loop {
            let left = match goal {
                Goal::Revision(Revision(goal)) => {
                    usize::try_from(goal - self.revision.0).unwrap_or(0)
                }
                Goal::Latest | Goal::Time(_) => usize::MAX,
            };
            if left == 0 || entries.is_empty() {
                return Ok(left == 0);
            }
            // An entry makes one revision at most, unless it is a standby's copy of several.
            let mut batch = Vec::new();
            while let Some(mut entry) =
                entries.pop_front_if(|_| batch.len() < left.min(BATCH_ENTRIES))
            {
                let is_copy = matches!(goal, Goal::Revision(goal) if cut_copy(&mut entry, goal));
                batch.push(committed(entry));
                if is_copy {
                    break;
                }
            }
            // The cores would log each change of members and users as if it happened now.
            tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || {
                self.apply_batch(batch)
            })?;
        }
    }

    fn apply_batch(&mut self, batch: Vec<CommittedEntry>) -> Result<(), Fault> {
        let last = batch.last().map_or(self.applied, |last| last.index);
        let mut effects = VecDeque::from(self.applier.committed(Committed::Entries(batch))?);
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Publish(_) => {}
                Effect::Store(batch) => self.drive(Input::Apply(batch))?,
                Effect::AuthStore(request) => {
                    effects.extend(
                        self.applier.auth_settled(self.auth.settle(request, Time::default())?)?,
                    );
                }
            }
        }
        self.auth.tick(Time::default());
        self.drive(Input::Timer(Timer::Sweep))?;
        // With a full overlay the store applies nothing until its flush has ended.
        while self.applied < last || self.flush.as_ref().is_some_and(JoinHandle::is_finished) {
            self.await_flush()?;
        }
        Ok(())
    }

    fn drive(&mut self, input: Input) -> Result<(), Fault> {
        let effects = self.store.handle(input)?;
        (self.applied, self.revision) = (effects.status.applied, effects.status.revision);
        if let Some(job) = effects.flush {
            let thread = std::thread::Builder::new().name("flush".into()).spawn(|| job.run());
            self.flush = Some(thread.map_err(Fault::new)?);
        }
        Ok(())
    }

    fn await_flush(&mut self) -> Result<(), Fault> {
        let thread = self.flush.take().expect("the store waits only for a flush");
        match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))? {
            Flushed::DiskFull(_) => Err(Fault::new("the temporary directory is full; set TMPDIR")),
            done => self.drive(Input::Flushed(done)),
        }
    }

    pub fn finish(mut self) -> Result<ReadView, Fault> {
        self.drive(Input::Close(Reply::callback(drop)))?;
        while self.flush.is_some() {
            self.await_flush()?;
        }
        self.view()
    }
}

fn time_of(entry: &LogEntry) -> u64 {
    let envelope =
        EntryHeader::decode(entry.header.clone()).ok().and_then(|header| header.envelope);
    envelope.map_or(0, |envelope| envelope.unix_ms)
}

/// A change of members is in raft's own form, and a restore makes members of its own. So it counts as empty.
fn committed(entry: LogEntry) -> CommittedEntry {
    let (header, command) =
        if entry.r#type == 0 { (entry.header, entry.data) } else { Default::default() };
    let (index, term) = (LogIndex(entry.index), Term(entry.term));
    CommittedEntry { index, term, header, command, trace: TraceContext::NONE, waiter: None }
}

/// Whether the entry holds a standby's copied versions. If so, those after `last` are taken out.
fn cut_copy(entry: &mut LogEntry, Revision(last): Revision) -> bool {
    let Ok(Command { kind: Some(Kind::SourceChange(change)) }) =
        Command::decode(entry.data.clone())
    else {
        return false;
    };
    let Some(source_change::Kind::Versions(mut copied)) = change.kind else { return false };
    copied.versions.retain(|version| version.revision <= last);
    copied.revision = copied.revision.min(last);
    let kind = Some(source_change::Kind::Versions(copied));
    entry.data =
        Command { kind: Some(Kind::SourceChange(SourceChange { kind })) }.encode_to_vec().into();
    true
}
