//! Keeps the target's leases the same as the origin's, and alive whatever their clients do. When a
//! lease ends on the origin, its keys are deleted by the revision that is replayed for that.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use quorate_model::{Error, Revision};
use quorate_proto::etcdserverpb as pb;
use quorate_proto::quorate::command::Kind;
use quorate_standby::{RemoteCluster, RemoteError};
use tokio::time::{Instant, sleep, timeout};

const TICK: Duration = Duration::from_millis(100);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const WRITES_IN_FLIGHT: usize = 64;
/// For a lease that has ended on the origin before its keys are replayed.
const ENDED_LEASE_TTL_S: i64 = 60;

pub struct TargetLeases<'a> {
    pub target: &'a RemoteCluster,
    /// When each is to be renewed next.
    due: RefCell<BTreeMap<i64, Instant>>,
}

impl<'a> TargetLeases<'a> {
    pub async fn of(target: &'a RemoteCluster) -> Result<Self, RemoteError> {
        let due = target.lease_ids().await?.into_iter().map(|id| (id, Instant::now()));
        Ok(Self { target, due: RefCell::new(due.collect()) })
    }

    /// Returns the target's revision afterwards.
    pub async fn write(&self, command: &Kind) -> Result<Revision, RemoteError> {
        let late = |_| {
            RemoteError::UnknownOutcome(format!("the target has not answered in {WRITE_TIMEOUT:?}"))
        };
        Ok(timeout(WRITE_TIMEOUT, self.target.write(command)).await.map_err(late)??.1)
    }

    pub async fn keep_alive(&self) -> Infallible {
        loop {
            // If this fails, so does the feed's next request, which says why.
            let _ = self.renew(|due| due <= Instant::now()).await;
            sleep(TICK).await;
        }
    }

    /// Afterwards none ends there before it would have on the origin.
    pub async fn renew_all(&self) -> Result<(), RemoteError> {
        self.renew(|_| true).await
    }

    async fn renew(&self, is_wanted: impl Fn(Instant) -> bool) -> Result<(), RemoteError> {
        let ids = Vec::from_iter(
            self.due.borrow().iter().filter(|(_, due)| is_wanted(**due)).map(|(id, _)| *id),
        );
        let began = Instant::now();
        for pb::LeaseKeepAliveResponse { id, ttl, .. } in self.target.renew(&ids).await? {
            if ttl <= 0 {
                self.due.borrow_mut().remove(&id);
            } else if let Some(due) = self.due.borrow_mut().get_mut(&id) {
                *due = began + Duration::from_secs(ttl.unsigned_abs()) / 4;
            }
        }
        Ok(())
    }

    /// Those that the target has already are left as they are.
    pub async fn grant(&self, origin: &RemoteCluster, ids: Vec<i64>) -> Result<(), RemoteError> {
        let ttls = &origin.granted_ttls(ids.clone()).await?;
        let grant = |id| async move {
            let ttl = ttls.get(&id).copied().unwrap_or(ENDED_LEASE_TTL_S);
            match self.write(&Kind::LeaseGrant(pb::LeaseGrantRequest { id, ttl })).await {
                Ok(_) | Err(RemoteError::Refused(Error::LeaseExists)) => {}
                Err(error) => return Err(error),
            }
            self.due.borrow_mut().insert(id, Instant::now());
            Ok(())
        };
        stream::iter(ids).map(grant).buffer_unordered(WRITES_IN_FLIGHT).try_collect().await
    }

    /// It must not run beside a replay, which could give a key to a lease that this has found empty.
    pub async fn reconcile(&self, origin: &RemoteCluster) -> Result<(), RemoteError> {
        let (own, theirs) = tokio::try_join!(origin.lease_ids(), self.target.lease_ids())?;
        self.grant(origin, own.difference(&theirs).copied().collect()).await?;
        let ended = stream::iter(theirs.difference(&own)).map(|id| self.revoke_if_empty(*id));
        ended.buffer_unordered(WRITES_IN_FLIGHT).try_collect().await
    }

    /// Revoking a lease without keys makes no revision.
    async fn revoke_if_empty(&self, id: i64) -> Result<(), RemoteError> {
        if self
            .target
            .time_to_live(pb::LeaseTimeToLiveRequest { id, keys: true })
            .await?
            .keys
            .is_empty()
        {
            match self.write(&Kind::LeaseRevoke(pb::LeaseRevokeRequest { id })).await {
                Ok(_) | Err(RemoteError::Refused(Error::LeaseNotFound)) => {}
                Err(error) => return Err(error),
            }
            self.due.borrow_mut().remove(&id);
        }
        Ok(())
    }
}
