//! The standby's procedures. Each can be dropped at any point and begun again, here or on the next
//! leader, because it reads where to go on from in the store and the replicated state.
//!
//! | File | Does |
//! |---|---|
//! | `seeding` | loads the source's snapshot |
//! | `following` | copies the source's revisions, from one watch |
//! | `polling` | copies what a watch does not show: users, leases, the compaction point |
//! | `promotion` | the checks before a promotion, and the fence |
//! | `status`, `hashes`, `clients` | what an operator is told |

mod clients;
mod following;
mod hashes;
mod polling;
mod promotion;
mod seeding;
mod status;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use quorate_messages::Reply;
use quorate_messages::apply::StoreStatus;
use quorate_messages::consensus::Propose;
use quorate_model::access::Access;
use quorate_model::{Error, Revision, Term};
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::{Cluster, SourceChange, StandbyState, source_change};
use quorate_proto::quoratepb::SeedProgress;
use quorate_runtime::{Batch, Clock, Fault, Inbox, Stopwatch, Time};
use tokio::sync::watch;

use crate::core::Config;
use crate::local::LocalData;
use crate::metrics::StandbyMetrics;
use crate::remote::RemoteCluster;
use crate::source::SourceLink;

/// After each further failure that comes at once, a task waits twice as long, up to the second.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));

const DIVERGED: &str = "the source has another history than the one that was copied, as after a restore \
    from a backup, so the standby has stopped. To keep the standby's data, stop the source and promote with \
    --force. To keep the source's, start the standby again with empty data directories";

/// What any member's jobs have.
pub struct Jobs {
    pub config: Config,
    pub store: watch::Receiver<StoreStatus>,
    pub cluster: watch::Receiver<Arc<Cluster>>,
    pub access: watch::Receiver<Arc<Access>>,
    pub clock: Clock,
    pub link: Arc<SourceLink>,
    pub local: Arc<dyn LocalData>,
    pub spool_dir: PathBuf,
    pub proposals: Inbox<Batch<Propose>>,
    pub metrics: StandbyMetrics,
    pub report: Mutex<JobReport>,
    /// Held from listing the source's leases until the difference is applied, so that an older list
    /// never follows a newer one. It has the known lease that was last looked up again.
    pub lease_turn: tokio::sync::Mutex<i64>,
}

/// It is only to be shown.
#[derive(Default)]
pub struct JobReport {
    /// By the task that has each.
    problems: BTreeMap<&'static str, String>,
    seeding: Option<SeedProgress>,
    last_contact: Option<(Time, Revision)>,
}

/// Keeps a task's problem in the report for as long as the task runs.
struct Problem<'a>(&'a Jobs, &'static str);

impl Drop for Problem<'_> {
    fn drop(&mut self) {
        self.0.report().problems.remove(self.1);
    }
}

impl Jobs {
    pub fn revision(&self) -> Revision {
        self.store.borrow().revision
    }

    fn state(&self) -> StandbyState {
        self.cluster.borrow().standby_state()
    }

    fn source(&self) -> Arc<RemoteCluster> {
        self.link.of(&self.state())
    }

    fn report(&self) -> MutexGuard<'_, JobReport> {
        self.report.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn reach(&self, revision: Revision) -> Result<(), String> {
        let mut store = self.store.clone();
        let reached = store.wait_for(|status| status.revision >= revision).await.map(drop);
        reached.map_err(|_| Error::Stopped.to_string())
    }

    async fn read_local<T: Send + 'static>(
        &self,
        read: impl FnOnce(&dyn LocalData) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, String> {
        let local = self.local.clone();
        let read = tokio::task::spawn_blocking(move || read(&*local)).await;
        read.map_err(Fault::new).flatten().map_err(|fault| fault.to_string())
    }

    /// Runs a task for ever, with a pause after each turn. A failure is logged when it is new.
    ///
    /// A turn that took long is followed by as long a pause, since it may have cost the source a snapshot.
    async fn repeat(
        &self,
        task: &'static str,
        interval: Duration,
        turn: impl AsyncFn() -> Result<(), String>,
    ) {
        let (_problem, mut retry_pause) = (Problem(self, task), RETRY_PAUSES.0);
        loop {
            let began = Stopwatch::start();
            let pause = match turn().await {
                Ok(()) => {
                    self.clear_problem(task);
                    retry_pause = RETRY_PAUSES.0;
                    if interval.is_zero() { interval } else { interval.max(began.elapsed()) }
                }
                Err(cause) => {
                    if self.report().problems.insert(task, cause.clone()).as_ref() != Some(&cause) {
                        tracing::warn!(cause, "standby: cannot {task}; trying again");
                    }
                    let has_lasted = began.elapsed() > RETRY_PAUSES.1;
                    let pause = if has_lasted { RETRY_PAUSES.0 } else { retry_pause };
                    retry_pause = (2 * pause).min(RETRY_PAUSES.1);
                    pause
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    fn clear_problem(&self, task: &'static str) {
        if self.report().problems.remove(task).is_some() {
            tracing::info!("standby: can {task} again");
        }
    }
}

/// The jobs of the leader of one term. What they propose is appended in that term, or not at all.
pub struct LeaderJobs {
    jobs: Arc<Jobs>,
    term: Term,
}

impl LeaderJobs {
    pub fn new(jobs: Arc<Jobs>, term: Term) -> Self {
        Self { jobs, term }
    }

    pub async fn propose(&self, command: Kind) -> Result<(), Error> {
        let (reply, outcome) = Reply::channel();
        let deadline = self.jobs.clock.now() + self.jobs.config.request_timeout;
        let propose = Propose::internal(command, deadline, reply);
        self.jobs.proposals.send_all(vec![Propose { required_term: Some(self.term), ..propose }]);
        outcome.await.map(drop)
    }

    async fn commit(&self, command: Kind) -> Result<(), String> {
        self.propose(command).await.map_err(|error| error.to_string())
    }

    async fn copy(&self, change: source_change::Kind) -> Result<(), String> {
        self.commit(Kind::SourceChange(SourceChange { kind: Some(change) })).await
    }

    /// Afterwards the store has all that earlier leaders, and earlier turns of a job, have proposed.
    async fn settle(&self) -> Result<(), String> {
        self.copy(source_change::Kind::Leases(Default::default())).await
    }

    pub async fn follow(&self) {
        tokio::join!(self.copy_revisions(), self.poll());
    }
}
