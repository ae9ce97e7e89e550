//! What a request on a standby asks of the source. The standby calls as root, so it judges each caller
//! itself, by users and roles that it first makes sure are the source's latest.
//!
//! | Request | On a standby |
//! |---|---|
//! | a write | goes to the source, and is answered once this member has copied it |
//! | a linearizable read | waits until this member has the source's revision, and is served here |
//! | a keep-alive, a time to live | goes to the source |
//!
//! The phase may change under any of them. Then the source's answer is not waited for, unless it is to
//! a write, and the request is served as the new phase has it.

use std::sync::Arc;
use std::time::Duration;

use quorate_messages::{Envelope, Outcome};
use quorate_model::access::Access;
use quorate_model::{Error, Revision};
use quorate_proto::quorate::Cluster;
use quorate_proto::quorate::command::Kind;
use quorate_proto::quoratepb::StandbyPhase;
use quorate_runtime::Stage;
use quorate_standby::{RemoteCluster, RemoteError, SourceLink};
use tokio::sync::watch;

use super::status::MemberStatus;
use crate::rpc::Deadlines;
use crate::telemetry::RateLimit;

/// Before a request is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// A source that cannot be reached is not dialled without a break.
const REDIAL_PAUSE: Duration = Duration::from_millis(100);
/// A write stops waiting for the source this long before its deadline, to say that it had no effect.
const REFUSAL_MARGIN: Duration = Duration::from_millis(250);
const BRIEF_WAIT: Duration = Duration::from_secs(1);

pub struct SourceCalls {
    pub link: Arc<SourceLink>,
    pub status: Arc<MemberStatus>,
    pub access: watch::Receiver<Arc<Access>>,
    pub deadlines: Deadlines,
    /// For their lines in the log.
    pub failures: RateLimit,
}

/// Whether the source has the cluster's latest state.
fn follows(cluster: &Cluster) -> bool {
    matches!(cluster.phase(), StandbyPhase::Following | StandbyPhase::Fencing)
}

async fn until<T>(status: &watch::Receiver<T>, holds: impl FnMut(&T) -> bool) -> Result<(), Error> {
    status.clone().wait_for(holds).await.map(drop).or(Err(Error::Stopped))
}

impl SourceCalls {
    fn source(&self, cluster: &Cluster) -> Result<Arc<RemoteCluster>, Error> {
        let state = cluster.standby_state();
        if state.diverged { Err(Error::Diverged) } else { Ok(self.link.of(&state)) }
    }

    /// For a request that is served without the source if that does not answer.
    pub fn briefly(&self, envelope: &Envelope) -> Envelope {
        let deadline = envelope.deadline.min(self.deadlines.clock.now() + BRIEF_WAIT);
        Envelope { deadline, ..envelope.clone() }
    }

    /// Asks the source, and again until it answers. `None` if the cluster does not follow one, or no longer.
    pub async fn ask<T, F>(
        &self,
        envelope: &Envelope,
        call: impl Fn(Arc<RemoteCluster>) -> F,
    ) -> Result<Option<T>, Error>
    where
        F: Future<Output = Result<T, RemoteError>>,
    {
        let cluster = self.status.cluster();
        if follows(&cluster) {
            envelope.timeline.enter(Stage::Source);
            let (source, span) =
                (self.source(&cluster)?, envelope.trace.span("standby.ask_source"));
            let answer = async {
                loop {
                    match call(source.clone()).await {
                        Ok(answer) => return Ok(Some(answer)),
                        Err(RemoteError::Refused(error)) => return Err(error),
                        Err(_) => tokio::time::sleep(REDIAL_PAUSE).await,
                    }
                }
            };
            let remaining = envelope.deadline - self.deadlines.clock.now();
            let answer = tokio::select! {
                answer = answer => answer,
                ended = until(&self.status.cluster, |cluster| !follows(cluster)) => ended.map(|()| None),
                () = tokio::time::sleep(remaining) => Err(Error::SourceUnavailable),
            };
            if let Some(answer) = answer.inspect_err(|error| span.fail(error))? {
                return Ok(Some(answer));
            }
        }
        self.status.check_seeded().map(|()| None)
    }

    /// Returns once this member has all that the source had acknowledged before the call. Only after a
    /// read barrier does that cover every write, since the cluster may have been promoted.
    pub async fn catch_up(&self, envelope: &Envelope) -> Result<(), Error> {
        let with_auth = self.access.borrow().enabled;
        self.catch_up_with(envelope, with_auth).await
    }

    /// The source may just have turned authentication on, so this asks for its users in any case.
    pub async fn catch_up_with_users(&self, envelope: &Envelope) -> Result<(), Error> {
        self.catch_up_with(envelope, true).await
    }

    async fn catch_up_with(&self, envelope: &Envelope, with_auth: bool) -> Result<(), Error> {
        let before = self.status.store().revision;
        let position = self.ask(envelope, |source| async move { source.position(with_auth).await });
        let Some(position) = position.await? else { return Ok(()) };
        if position.revision < before && follows(&self.status.cluster()) {
            return Err(Error::Diverged);
        }
        let _span = envelope.trace.span("standby.await_copy");
        let copied = async {
            until(&self.status.store, |store| store.revision >= position.revision).await?;
            until(&self.access, |access| access.version() >= position.auth_version).await
        };
        let ended = until(&self.status.cluster, |cluster| !follows(cluster));
        let either = async {
            tokio::select! { copied = copied => copied, ended = ended => ended }
        };
        self.deadlines.limit(envelope, either).await?;
        self.status.check_seeded()
    }

    /// Waits while writes are held. `None` if the cluster is then a primary.
    pub async fn await_route(
        &self,
        envelope: &Envelope,
    ) -> Result<Option<Arc<RemoteCluster>>, Error> {
        let is_held = |cluster: &Cluster| {
            matches!(cluster.phase(), StandbyPhase::Fencing | StandbyPhase::HandingOver)
        };
        loop {
            let cluster = self.status.cluster();
            if !is_held(&cluster) {
                self.status.check_seeded()?;
                return follows(&cluster).then(|| self.source(&cluster)).transpose();
            }
            envelope.timeline.enter(Stage::Source);
            let _span = envelope.trace.span("standby.hold");
            let released = until(&self.status.cluster, |cluster| !is_held(cluster));
            self.deadlines.limit(envelope, released).await?;
        }
    }

    /// `None` if the write has had no effect that counts, and is to be tried again.
    pub async fn write(
        &self,
        source: &RemoteCluster,
        envelope: &Envelope,
        command: &Kind,
    ) -> Result<Option<Outcome>, Error> {
        envelope.timeline.enter(Stage::Source);
        let (span, before) =
            (envelope.trace.span("standby.ask_source"), self.status.store().revision);
        let written =
            self.deadlines.limit(envelope, async { Ok(source.write(command).await) }).await?;
        let written = written.inspect_err(|error| span.fail(error));
        drop(span);
        let (refusal, pause) = match written {
            Ok((outcome, _)) if matches!(command, Kind::Auth(_)) => {
                return Ok(self.await_users(source, envelope).await?.then_some(outcome));
            }
            Ok((_, revision)) if revision < before => return Err(Error::Diverged),
            Ok((outcome, revision)) => {
                return self.await_copy(envelope, revision).await.map(|()| Some(outcome));
            }
            // It is this cluster's fence, if a promotion has begun that this member has yet to hear of.
            Err(RemoteError::Refused(Error::Corrupt)) => (Error::Corrupt, RETRY_PAUSE),
            Err(RemoteError::Refused(error)) => return Err(error),
            Err(RemoteError::NotSent(_)) => (Error::SourceUnavailable, REDIAL_PAUSE),
            Err(RemoteError::UnknownOutcome(cause)) => {
                if let Some(not_logged) = self.failures.admit() {
                    tracing::warn!(
                        cause,
                        not_logged,
                        "standby: the source has not answered a write"
                    );
                }
                return Err(Error::Timeout);
            }
        };
        if envelope.deadline - self.deadlines.clock.now() < REFUSAL_MARGIN + pause {
            return Err(refusal);
        }
        tokio::time::sleep(pause).await;
        Ok(None)
    }

    /// So a write that a standby has acknowledged outlives its source. One that a promotion by force has
    /// left behind is never acknowledged.
    async fn await_copy(&self, envelope: &Envelope, revision: Revision) -> Result<(), Error> {
        let _span = envelope.trace.span("standby.await_copy");
        let is_left_behind = |cluster: &Arc<Cluster>| {
            cluster.is_primary() && cluster.standby_state().takeover_revision < revision.0
        };
        let either = async {
            tokio::select! {
                copied = until(&self.status.store, |store| store.revision >= revision) => copied,
                ended = until(&self.status.cluster, is_left_behind) => ended,
            }
        };
        match self.deadlines.limit(envelope, either).await {
            Ok(()) if !is_left_behind(&self.status.cluster()) => Ok(()),
            _ => Err(Error::Timeout),
        }
    }

    /// Whether a change to users or roles has been copied. A fence does not stop those, so one can reach
    /// the source too late for a promotion.
    async fn await_users(
        &self,
        source: &RemoteCluster,
        envelope: &Envelope,
    ) -> Result<bool, Error> {
        let copied = async {
            let version = source.auth_version().await.or(Err(Error::Timeout))?;
            tokio::select! {
                copied = until(&self.access, |access| access.version() >= version) => copied?,
                ended = until(&self.status.cluster, |cluster| cluster.is_primary()) => ended?,
            }
            Ok(self.access.borrow().version() >= version)
        };
        self.deadlines.limit(envelope, copied).await.or(Err(Error::Timeout))
    }
}
