//! The work of a promotion, before writes are held and while they are, and the watch that follows it.

use std::time::Duration;

use quorate_model::{Error, Fence, MemberId, Revision};
use quorate_proto::quorate::StandbyState;
use quorate_proto::quorate::command::Kind;
use quorate_proto::quoratepb::verdict::Outcome;
use quorate_proto::quoratepb::{PromoteRequest, StandbyPhase};
use quorate_runtime::Stopwatch;
use tokio::time::{sleep, timeout};

use super::polling::LeaseLookup;
use super::{DIVERGED, LeaderJobs};
use crate::core::SourceCondition;

/// A source that answers no read for so long is not just electing a leader.
const LOST_AFTER: Duration = Duration::from_secs(5);
/// Writes are held only once the standby is so little behind.
const LAG_MAX: Duration = Duration::from_millis(200);
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const FORMER_SOURCE_INTERVAL: Duration = Duration::from_secs(2);

impl LeaderJobs {
    /// Does all that can be done while writes go on. It changes nothing on the source.
    pub async fn check(&self, request: PromoteRequest) -> Result<SourceCondition, String> {
        self.check_room()?;
        if self.jobs.state().diverged {
            return if request.force { Ok(SourceCondition::Lost) } else { Err(DIVERGED.into()) };
        }
        match self.await_source().await {
            Err(cause) if self.jobs.source().is_rejected() => {
                return Err(format!(
                    "the source is up, and the standby cannot log in there ({cause}); correct the standby's \
                     credentials, or stop the source and use --force"
                ));
            }
            Err(_) if request.force => return Ok(SourceCondition::Lost),
            Err(cause) => {
                return Err(format!(
                    "the source does not answer ({cause}); if it is lost for good, use --force"
                ));
            }
            Ok(()) => {}
        }
        self.check_alarms(None).await?;
        if !request.ignore_clients && !request.force {
            let clients = self.jobs.look_for_clients().await;
            if clients.outcome() == Outcome::Failed {
                return Err(format!(
                    "clients still use the source directly ({}), and would be left with stale data; \
                     move them first, or use --ignore-clients",
                    clients.detail
                ));
            }
        }
        self.catch_up().await?;
        let hashes = self.jobs.compare_hashes().await;
        match hashes.outcome() {
            Outcome::Passed => {}
            Outcome::Unknown => {
                return Err(format!("the hashes cannot be compared: {}", hashes.detail));
            }
            Outcome::Failed => {
                return Err(format!(
                    "the hashes differ: {}. Check that the source's members agree with each other, and \
                     start the standby again with empty data directories",
                    hashes.detail
                ));
            }
        }
        self.copy_leases(LeaseLookup::All).await?;
        self.catch_up().await.map(|()| SourceCondition::Ready)
    }

    fn check_room(&self) -> Result<(), String> {
        if let Some(alarm) = self.jobs.cluster.borrow().alarms.first() {
            return Err(format!("the standby has a {} alarm", alarm.alarm().as_str_name()));
        }
        let (used, quota) = (self.jobs.local.used_bytes(), self.jobs.config.quota_bytes);
        if used > quota {
            return Err(format!(
                "the data takes {used} bytes here, so the quota of {quota} would refuse every write; \
                 raise --quota-backend-bytes, or compact"
            ));
        }
        Ok(())
    }

    async fn await_source(&self) -> Result<(), String> {
        let began = Stopwatch::start();
        loop {
            match self.jobs.source().revision().await {
                Err(_) if began.elapsed() < LOST_AFTER => sleep(RETRY_PAUSE).await,
                answer => return Ok(answer.map(drop)?),
            }
        }
    }

    /// Two standbys that fence one source at once both see the other's fence, or one of them does.
    async fn check_alarms(&self, own: Option<Fence>) -> Result<(), String> {
        let (alarms, state) = (self.jobs.source().corrupt_alarms().await?, self.jobs.state());
        for alarm in &alarms {
            match Fence::from_alarm(alarm) {
                Some(fence) if Some(fence) == own || fence.is_abandoned_by(&state) => {}
                Some(_) => return Err("another standby has fenced the source".into()),
                None => {
                    let member = MemberId(alarm.member_id);
                    return Err(format!("the source has a CORRUPT alarm, for member {member}"));
                }
            }
        }
        match own.filter(|own| !alarms.iter().any(|alarm| alarm.member_id == own.0)) {
            Some(_) => Err("somebody has disarmed the fence".into()),
            None => Ok(()),
        }
    }

    async fn catch_up(&self) -> Result<(), String> {
        let caught_up = async {
            loop {
                let position = self.jobs.source().position(true).await?;
                let began = Stopwatch::start();
                self.jobs.reach(position.revision).await?;
                if began.elapsed() <= LAG_MAX && self.has_auth(position.auth_version) {
                    return Ok(());
                }
                sleep(RETRY_PAUSE).await;
            }
        };
        timeout(CATCH_UP_TIMEOUT, caught_up).await.unwrap_or_else(|_| {
            Err(format!(
                "the standby has not caught up with the source's keys and passwords in \
                 {CATCH_UP_TIMEOUT:?}; see `quorate standby status`"
            ))
        })
    }

    fn has_auth(&self, version: (u64, bool)) -> bool {
        let own = self.jobs.access.borrow();
        own.version() == version && !own.passwords_are_stale
    }

    /// Returns the source's last revision, once the standby has all that the source has.
    pub async fn fence(&self) -> Result<Revision, String> {
        let (fence, source) = (Fence::of(&self.jobs.state()), self.jobs.source());
        source.raise(fence).await?;
        tracing::info!("promotion: fenced the source");
        let position = async { Ok(source.position(true).await?) };
        let (last, ()) = tokio::try_join!(position, self.check_alarms(Some(fence)))?;
        self.jobs.reach(last.revision).await?;
        if self.jobs.revision() != last.revision {
            return Err(Error::Diverged.to_string());
        }
        tracing::info!(revision = last.revision.0, "promotion: reached the source's last revision");
        // The fence does not stop these.
        if !self.has_auth(last.auth_version) {
            return Err("users or roles have changed on the source just now; run this again".into());
        }
        tokio::try_join!(self.copy_leases(LeaseLookup::New), self.copy_compaction())?;
        Ok(last.revision)
    }

    /// A write there is one that this cluster lacks: the fence was lifted, or there was none.
    pub async fn watch_former_source(&self) {
        while self.jobs.link.is_configured() && self.jobs.state().source_moved_to == 0 {
            sleep(FORMER_SOURCE_INTERVAL).await;
            let state = self.jobs.state();
            // It is meant to be stopped, so silence is no problem.
            let Ok(Revision(revision)) = self.jobs.source().revision().await else { continue };
            if revision > state.takeover_revision {
                let moved =
                    StandbyState { source_moved_to: revision, ..state.then(StandbyPhase::Primary) };
                if self.propose(Kind::Standby(moved)).await.is_ok() {
                    tracing::error!(
                        revision,
                        "takeover-revision" = state.takeover_revision,
                        "the former source has taken writes that this cluster lacks; stop it"
                    );
                }
            }
        }
        std::future::pending().await
    }
}
