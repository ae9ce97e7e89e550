//! Brings the target up to this cluster, the *origin*, and keeps it there.

use std::collections::VecDeque;
use std::process::ExitCode;
use std::time::Duration;

use quorate_model::{Error, Revision};
use quorate_proto::etcdserverpb::CompactionRequest;
use quorate_proto::mvccpb::Event;
use quorate_proto::quorate::command::Kind;
use quorate_runtime::Stopwatch;
use quorate_standby::{Changes, RemoteCluster, RemoteError, Watched};
use tokio::time::{sleep, timeout};

use super::error::{FeedError, RESTORE_AGAIN, diverged};
use super::leases::TargetLeases;
use super::replay;
use crate::cli::output;

/// For what a watch does not show.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A cluster that is out of reach for so long ends the feed.
const OUTAGE_MAX: Duration = Duration::from_secs(60);
const SHORT_ROUND: Duration = Duration::from_millis(50);
const ROUND_MAX: Duration = Duration::from_secs(1);
const HASH_ATTEMPTS: usize = 3;

pub struct Feed<'a> {
    pub origin: &'a RemoteCluster,
    pub target: &'a RemoteCluster,
    pub leases: &'a TargetLeases<'a>,
    /// The target's.
    revision: Revision,
    compacted: Revision,
    changes: Option<Changes>,
    /// Received, and not yet replayed.
    queue: VecDeque<(Revision, Vec<Event>)>,
    polled: Stopwatch,
    reported: Stopwatch,
}

impl<'a> Feed<'a> {
    /// Fails unless the target's history is a start of the origin's.
    pub async fn begin(
        origin: &'a RemoteCluster,
        target: &'a RemoteCluster,
        leases: &'a TargetLeases<'a>,
    ) -> Result<Self, String> {
        target
            .check_as_source(u64::MAX)
            .await
            .map_err(|cause| format!("cannot feed the target: {cause}"))?;
        if !target.corrupt_alarms().await?.is_empty() {
            return Err(format!(
                "the target has a CORRUPT alarm, as a former source does; {RESTORE_AGAIN}"
            ));
        }
        let (revision, now) = (target.revision().await?, Stopwatch::start());
        let compacted = target.compacted_after(Revision(0)).await?.unwrap_or_default();
        let (changes, queue) = Default::default();
        let mut feed = Self {
            origin,
            target,
            leases,
            revision,
            compacted,
            changes,
            queue,
            polled: now,
            reported: now,
        };
        if revision > origin.revision().await? {
            return Err(diverged(format_args!(
                "it is at revision {revision}, ahead of this cluster"
            ))
            .into());
        }
        // The watch is open first, so that no compaction passes it while the hashes are taken.
        feed.changes = Some(origin.changes_after(revision).await?);
        feed.compare_hashes().await?;
        Ok(feed)
    }

    pub async fn run(&mut self) -> Result<ExitCode, String> {
        self.catch_up().await?;
        output::print(&format!("The target is in step, at revision {}.\n", self.revision));
        self.follow(None).await.map(|()| ExitCode::SUCCESS)
    }

    /// Each round replays what was written during the last. It returns once they are short, or get no
    /// shorter and would fit in a hold.
    pub async fn catch_up(&mut self) -> Result<(), String> {
        let mut last = Duration::MAX;
        loop {
            let began = Stopwatch::start();
            self.follow(Some(self.origin.revision().await?)).await?;
            let took = began.elapsed();
            if took <= SHORT_ROUND || (last <= took && took <= ROUND_MAX) {
                return Ok(());
            }
            if last <= took && took > REPORT_INTERVAL {
                eprintln!("Warning: writes come faster than the target takes them, one at a time");
            }
            last = took;
        }
    }

    /// Up to that revision, or for ever.
    async fn follow(&mut self, goal: Option<Revision>) -> Result<(), String> {
        let mut outage = None;
        while goal.is_none_or(|goal| self.revision < goal) {
            let stepped = async {
                self.poll_if_due().await?;
                self.step().await
            };
            match stepped.await {
                Ok(()) => outage = None,
                Err(FeedError::Unreachable(cause)) => {
                    let since = outage.get_or_insert_with(|| {
                        eprintln!("Warning: {}; trying again", crate::printable(&cause));
                        Stopwatch::start()
                    });
                    if since.elapsed() > OUTAGE_MAX {
                        return Err(cause);
                    }
                    sleep(RETRY_PAUSE).await;
                }
                Err(FeedError::Fatal(cause)) => return Err(cause),
            }
        }
        Ok(())
    }

    /// For the origin's last revision, while it holds writes.
    pub async fn drain(&mut self, last: Revision) -> Result<(), FeedError> {
        while self.revision < last {
            self.step().await?;
        }
        self.check_revision().await
    }

    /// Replays one revision, if there is one before long.
    async fn step(&mut self) -> Result<(), FeedError> {
        let Some((revision, events)) = self.queue.front() else { return self.receive().await };
        replay::replay(self.origin, self.leases, *revision, events).await?;
        self.revision = *revision;
        self.queue.pop_front();
        Ok(())
    }

    async fn receive(&mut self) -> Result<(), FeedError> {
        let mut changes = match self.changes.take() {
            Some(changes) => changes,
            None => self.origin.changes_after(self.revision).await?,
        };
        let received = timeout(POLL_INTERVAL, changes.next()).await.ok().transpose()?;
        // After a hand-over by another feed, these would be the target's own writes.
        if self.origin.phase().await?.has_source() {
            return Err(FeedError::Fatal(
                "this cluster has handed over, so there is nothing more to feed".into(),
            ));
        }
        match received {
            Some(Watched::Revisions(revisions)) => self.queue.extend(revisions),
            Some(Watched::Gap) => return Err(self.compacted_away()),
            None => {}
        }
        self.changes = Some(changes);
        Ok(())
    }

    fn compacted_away(&self) -> FeedError {
        FeedError::Fatal(format!(
            "this cluster has been compacted past the target's revision, {}; {RESTORE_AGAIN}",
            self.revision
        ))
    }

    async fn poll_if_due(&mut self) -> Result<(), FeedError> {
        if self.polled.elapsed() < POLL_INTERVAL {
            return Ok(());
        }
        if self.queue.is_empty() {
            self.check_revision().await?;
        }
        self.copy_compaction().await?;
        self.leases.reconcile(self.origin).await?;
        self.polled = Stopwatch::start();
        if self.reported.elapsed() >= REPORT_INTERVAL {
            let lag = self.origin.revision().await?.0 - self.revision.0;
            eprintln!("The target is at revision {}, {lag} behind.", self.revision);
            if let Err(FeedError::Fatal(cause)) = self.check_users().await {
                eprintln!("Warning: {cause}");
            }
            self.reported.lap();
        }
        Ok(())
    }

    async fn check_revision(&self) -> Result<(), FeedError> {
        match self.target.revision().await? {
            found if found == self.revision => Ok(()),
            found => Err(diverged(format_args!(
                "it is at revision {found}, and was fed up to {}",
                self.revision
            ))),
        }
    }

    /// No call returns a password's hash, so a change to users and roles cannot be replayed.
    pub async fn check_users(&self) -> Result<(), FeedError> {
        let (own, theirs) =
            tokio::try_join!(self.origin.auth_version(), self.target.auth_version())?;
        if own == theirs {
            return Ok(());
        }
        Err(FeedError::Fatal(format!(
            "users or roles have changed since the backup (auth revision {} here, {} on the target); \
             make the same changes there, or {RESTORE_AGAIN}",
            own.0, theirs.0
        )))
    }

    /// Returns whether the two are compacted alike.
    pub async fn copy_compaction(&mut self) -> Result<bool, FeedError> {
        let Some(point) = self.origin.compacted_after(self.compacted).await? else {
            return Ok(true);
        };
        if point > self.revision {
            return Ok(false);
        }
        let compaction = Kind::Compact(CompactionRequest { revision: point.0, physical: false });
        match self.leases.write(&compaction).await {
            Ok(_) | Err(RemoteError::Refused(Error::Compacted)) => self.compacted = point,
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    /// At the target's revision.
    pub async fn compare_hashes(&mut self) -> Result<(), FeedError> {
        let mut difference = diverged("it is compacted at another revision");
        for _ in 0..HASH_ATTEMPTS {
            if !self.copy_compaction().await? {
                return Err(self.compacted_away());
            }
            let (own, theirs) =
                tokio::try_join!(self.origin.hash(self.revision.0), self.target.hash(0))?;
            self.check_revision().await?;
            // Asked for the revision of a compaction, HashKV gives the hash from before it.
            let own = match self.revision == self.compacted {
                true => self.origin.hash(0).await?,
                false => own,
            };
            if own.hash_revision != theirs.hash_revision {
                self.follow(Some(self.revision.next())).await.map_err(FeedError::Fatal)?;
                continue;
            }
            if own.compact_revision.max(1) == theirs.compact_revision.max(1) {
                if own.hash == theirs.hash {
                    return Ok(());
                }
                difference = diverged(format_args!(
                    "its hash at revision {} is not this cluster's",
                    self.revision
                ));
            }
            // etcd's hash can differ while its compaction is under way.
            sleep(POLL_INTERVAL).await;
        }
        Err(difference)
    }
}
