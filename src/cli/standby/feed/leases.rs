//! Keeps the target's leases the same as the origin's, and alive whatever their clients do. When a
//! lease ends on the origin, its keys are deleted by the revision that is replayed for that.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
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
    /// Those whose TTLs have been compared since they could last have been revoked.
    aligned: RefCell<BTreeSet<i64>>,
}

impl<'a> TargetLeases<'a> {
    pub async fn of(target: &'a RemoteCluster) -> Result<Self, RemoteError> {
        let due = target.lease_ids().await?.into_iter().map(|id| (id, Instant::now()));
        Ok(Self { target, due: RefCell::new(due.collect()), aligned: RefCell::default() })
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
    async fn grant(&self, origin: &RemoteCluster, ids: Vec<i64>) -> Result<(), RemoteError> {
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

    /// Before keys are attached to these leases.
    pub async fn prepare(
        &self,
        origin: &RemoteCluster,
        mut ids: BTreeSet<i64>,
    ) -> Result<(), RemoteError> {
        ids.retain(|id| !self.aligned.borrow().contains(id));
        self.align(origin, ids.iter().copied().collect()).await?;
        self.aligned.borrow_mut().extend(ids);
        Ok(())
    }

    /// After keys have been deleted, which is how a revocation shows.
    pub fn forget_alignment(&self) {
        self.aligned.borrow_mut().clear();
    }

    /// Grants each as the origin has it now: an id may have been revoked, and granted again with another
    /// TTL. That cannot be mended while it has keys, so this returns one that would end early, if any.
    pub async fn align(
        &self,
        origin: &RemoteCluster,
        ids: Vec<i64>,
    ) -> Result<Option<i64>, RemoteError> {
        let (own, theirs) = tokio::try_join!(
            origin.granted_ttls(ids.clone()),
            self.target.granted_ttls(ids.clone())
        )?;
        let (mut missing, mut too_short) = (Vec::new(), None);
        for id in ids {
            match (own.get(&id), theirs.get(&id)) {
                (Some(own), Some(theirs)) if own != theirs => match self.revoke_if_empty(id).await?
                {
                    true => missing.push(id),
                    false => too_short = too_short.or((theirs < own).then_some(id)),
                },
                (_, None) => missing.push(id),
                _ => {}
            }
        }
        self.grant(origin, missing).await.map(|()| too_short)
    }

    /// It must not run beside a replay, which could give a key to a lease that this has found empty.
    pub async fn reconcile(&self, origin: &RemoteCluster) -> Result<(), RemoteError> {
        self.forget_alignment();
        let (own, theirs) = tokio::try_join!(origin.lease_ids(), self.target.lease_ids())?;
        self.grant(origin, own.difference(&theirs).copied().collect()).await?;
        let ended = stream::iter(theirs.difference(&own)).map(|id| self.revoke_if_empty(*id));
        ended.buffer_unordered(WRITES_IN_FLIGHT).map_ok(drop).try_collect().await
    }

    /// Revoking a lease without keys makes no revision.
    async fn revoke_if_empty(&self, id: i64) -> Result<bool, RemoteError> {
        let found = self.target.time_to_live(pb::LeaseTimeToLiveRequest { id, keys: true }).await?;
        if !found.keys.is_empty() {
            return Ok(false);
        }
        match self.write(&Kind::LeaseRevoke(pb::LeaseRevokeRequest { id })).await {
            Ok(_) | Err(RemoteError::Refused(Error::LeaseNotFound)) => {}
            Err(error) => return Err(error),
        }
        self.due.borrow_mut().remove(&id);
        Ok(true)
    }
}
