//! A client of another cluster. Most of its calls need root's rights.
//!
//! It has one session at a time, with a member that has proved that it reaches a quorum: the leader, if that
//! answers. A call that gets no answer abandons the session, and the next call opens another. A call is sent
//! again here only if it is a read, or certainly had no effect.

mod auth;
mod error;
mod keys;
mod leases;
mod maintenance;
mod rounds;
mod session;
mod watch;
mod writes;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use quorate_model::{ClusterId, Error, Revision};
use tokio::time::timeout;
use tonic::Status;

use rounds::Rounds;
use session::RemoteSession;

pub use error::RemoteError;
pub use keys::RemotePosition;
pub use session::Dial;
pub use watch::{Changes, Watched};

/// A member that takes longer over a small read is left for another.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
/// It covers a TLS handshake and a password's check.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Once a follower has answered, the leader is given this much longer.
const LEADER_TIMEOUT: Duration = Duration::from_millis(500);
/// So many calls are under way at once, where each lease or user needs its own.
const LOOKUPS_IN_FLIGHT: usize = 64;

type Opened = Result<Arc<RemoteSession>, RemoteError>;

struct OpenFailure {
    cause: String,
    is_rejection: bool,
}

pub struct RemoteCluster {
    dial: Arc<dyn Dial>,
    endpoints: Vec<String>,
    /// With zero, any cluster will do.
    cluster_id: u64,
    /// What it reads to find out how far a member has come, if it is not root.
    probe_key: Option<Bytes>,
    session: ArcSwapOption<RemoteSession>,
    is_rejected: AtomicBool,
    connecting: Rounds<Opened>,
    revisions: Rounds<Result<Revision, RemoteError>>,
    auth_versions: Rounds<Result<(u64, bool), RemoteError>>,
}

impl RemoteCluster {
    pub fn new(dial: Arc<dyn Dial>, endpoints: Vec<String>, cluster_id: u64) -> Self {
        let (session, is_rejected, connecting, revisions, auth_versions) = Default::default();
        Self {
            dial,
            endpoints,
            cluster_id,
            probe_key: None,
            session,
            is_rejected,
            connecting,
            revisions,
            auth_versions,
        }
    }

    /// For a user who may read this key, and not every key.
    #[must_use]
    pub fn reading(self, key: Bytes) -> Self {
        Self { probe_key: Some(key), ..self }
    }

    pub(crate) fn is(&self, endpoints: &[String], cluster_id: u64) -> bool {
        self.cluster_id == cluster_id && self.endpoints == endpoints
    }

    pub async fn cluster_id(&self) -> Result<u64, RemoteError> {
        Ok(self.session().await?.cluster_id)
    }

    /// Whether, at the last attempt to connect, a member was up and would not take these credentials.
    pub(crate) fn is_rejected(&self) -> bool {
        self.is_rejected.load(Ordering::Relaxed)
    }

    async fn session(&self) -> Opened {
        let open = || self.session.load_full().filter(|session| !session.abandoned.is_cancelled());
        if let Some(session) = open() {
            return Ok(session);
        }
        let connect = async {
            let Some(session) = open() else { return self.connect().await };
            Ok(session)
        };
        self.connecting.next(Box::pin(connect)).await
    }

    async fn connect(&self) -> Opened {
        let mut attempts = FuturesUnordered::new();
        self.endpoints.iter().for_each(|endpoint| attempts.push(self.open_session(endpoint)));
        let (mut failures, mut is_rejected) = (Vec::new(), false);
        while let Some(attempt) = attempts.next().await {
            match attempt.map(Arc::new) {
                Ok(mut session) => {
                    if !session.is_leader {
                        let leader = first_session(&mut attempts, |other| other.is_leader);
                        let leader = timeout(LEADER_TIMEOUT, leader).await.ok().flatten();
                        session = leader.map_or(session, Arc::new);
                    }
                    self.session.store(Some(session.clone()));
                    return Ok(session);
                }
                Err(OpenFailure { cause, is_rejection }) => {
                    failures.push(cause);
                    is_rejected |= is_rejection;
                }
            }
        }
        self.is_rejected.store(is_rejected, Ordering::Relaxed);
        failures.sort();
        let none = failures.is_empty().then(|| "no endpoints are set; see --standby-of".to_owned());
        Err(RemoteError::NotSent(none.unwrap_or_else(|| failures.join("; "))))
    }

    /// A session with a follower that this client does not otherwise use, if one answers.
    async fn spare_session(&self) -> Result<Option<RemoteSession>, RemoteError> {
        let used = self.session().await?;
        let others = self.endpoints.iter().filter(|endpoint| **endpoint != used.endpoint);
        let mut attempts = FuturesUnordered::new();
        others.for_each(|endpoint| attempts.push(self.open_session(endpoint)));
        Ok(first_session(&mut attempts, |session| !session.is_leader).await)
    }

    async fn open_session(&self, endpoint: &str) -> Result<RemoteSession, OpenFailure> {
        let key = self.probe_key.clone().filter(|key| !key.is_empty()).unwrap_or("\0".into());
        let opened =
            timeout(CONNECT_TIMEOUT, RemoteSession::open(&*self.dial, endpoint, key)).await;
        let (cause, is_rejection) = match opened {
            Ok(Ok(session)) if [0, session.cluster_id].contains(&self.cluster_id) => {
                return Ok(session);
            }
            Ok(Ok(session)) => {
                let [found, wanted] = [session.cluster_id, self.cluster_id].map(ClusterId);
                (format!("it is a member of cluster {found}, and not of {wanted}"), false)
            }
            Ok(Err(RemoteError::Refused(error))) if self.probe_key.is_some() => {
                (error.to_string(), true)
            }
            Ok(Err(RemoteError::Refused(error))) => (explain_refusal(error), true),
            Ok(Err(error)) => {
                (self.dial.diagnose(endpoint).await.unwrap_or(error.to_string()), false)
            }
            Err(_) => (format!("no linearizable read was answered in {CONNECT_TIMEOUT:?}"), false),
        };
        Err(OpenFailure { cause: format!("{endpoint}: {cause}"), is_rejection })
    }

    /// Makes a call once, or twice if the first needed a new login.
    async fn send<T, F>(&self, call: impl Fn(Arc<RemoteSession>) -> F) -> Result<T, RemoteError>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let mut has_logged_in_again = false;
        loop {
            let session = self.session().await?;
            let error = match call(session.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(status) => RemoteError::from(status).at(&session.endpoint),
            };
            let logs_in = error.calls_for_a_login() && !has_logged_in_again;
            if logs_in || !matches!(error, RemoteError::Refused(_)) {
                session.abandoned.cancel();
            }
            match error {
                _ if logs_in => has_logged_in_again = true,
                // It is about this client's token, and must not be taken for a verdict on a caller's.
                RemoteError::Refused(stale @ (Error::InvalidToken | Error::OldAuthRevision)) => {
                    session.abandoned.cancel();
                    return Err(RemoteError::NotSent(stale.to_string()));
                }
                error => return Err(error),
            }
        }
    }

    /// For a small call that may be repeated. If one member does not answer it, another is asked.
    async fn read<T, F>(&self, call: impl Fn(Arc<RemoteSession>) -> F) -> Result<T, RemoteError>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let limited = |session| {
            let answer = timeout(READ_TIMEOUT, call(session));
            async { answer.await.unwrap_or_else(|_| Err(Error::Timeout.into())) }
        };
        self.session().await?;
        match self.send(&limited).await {
            Err(RemoteError::NotSent(_) | RemoteError::UnknownOutcome(_)) => {
                self.send(&limited).await
            }
            answer => answer,
        }
    }
}

async fn first_session(
    attempts: &mut FuturesUnordered<impl Future<Output = Result<RemoteSession, OpenFailure>>>,
    is_wanted: fn(&RemoteSession) -> bool,
) -> Option<RemoteSession> {
    while let Some(attempt) = attempts.next().await {
        if let Some(session) = attempt.ok().filter(is_wanted) {
            return Some(session);
        }
    }
    None
}

fn explain_refusal(error: Error) -> String {
    match error {
        Error::UserEmpty => {
            "authentication is on there, so a user with the root role is needed, by a password or a certificate".into()
        }
        Error::PermissionDenied | Error::UserNotFound => {
            "the user, or the certificate's common name, does not have the root role there".into()
        }
        other => other.to_string(),
    }
}
