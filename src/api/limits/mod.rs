//! The Limits service, which is Quorate's own. Changes are writes, and the list has this member's view of the use.

mod metrics;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use quorate_messages::watch::CountShareWatchers;
use quorate_messages::{Envelope, Reply};
use quorate_model::access::Access;
use quorate_model::{Error, FeatureLevel, lease_owner};
use quorate_mvcc_store::{ReadPool, ReadView, StoreError};
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::{Cluster, Quota};
use quorate_proto::quoratepb::limits_server::Limits;
use quorate_proto::quoratepb::{self as pb, LimitKind, LimitMeasure, LimitUse};
use quorate_runtime::Inbox;
use quorate_runtime::fairness::ShareId;
use tonic::{Request, Response};

use super::handles::{Linearizer, Proposer, Shares, UserLimits};
use super::request::open;
use crate::rpc::Answer;

pub use metrics::register_quota_metrics;

pub struct LimitsService {
    pub proposer: Arc<Proposer>,
    pub linearizer: Arc<Linearizer>,
    pub pool: ReadPool,
    pub users: Arc<UserLimits>,
    pub shares: Arc<Shares>,
    pub watch_hub: Inbox<CountShareWatchers>,
    pub election_timeout: Duration,
}

#[tonic::async_trait]
impl Limits for LimitsService {
    async fn set_limit(
        &self,
        request: Request<pb::SetLimitRequest>,
    ) -> Answer<pb::SetLimitResponse> {
        let (envelope, request) = open(request)?;
        self.change(&envelope, Kind::SetLimit(request)).await?;
        Ok(Response::new(pb::SetLimitResponse {}))
    }

    async fn remove_limit(
        &self,
        request: Request<pb::RemoveLimitRequest>,
    ) -> Answer<pb::RemoveLimitResponse> {
        let (envelope, request) = open(request)?;
        self.change(&envelope, Kind::RemoveLimit(request)).await?;
        Ok(Response::new(pb::RemoveLimitResponse {}))
    }

    async fn list_limits(
        &self,
        request: Request<pb::ListLimitsRequest>,
    ) -> Answer<pb::ListLimitsResponse> {
        let (envelope, _) = open(request)?;
        let caught_up = self.linearizer.linearize_locally(&envelope);
        let may_be_stale =
            tokio::time::timeout(self.election_timeout, caught_up).await != Ok(Ok(()));
        let (reply, watchers) = Reply::channel();
        self.watch_hub.do_send(CountShareWatchers(reply));
        let survey = UseSurvey {
            watchers: watchers.await?,
            users: self.users.clone(),
            shares: self.shares.clone(),
        };
        let access = self.users.access.borrow().clone();
        let auth_enabled = access.enabled;
        let limits =
            self.pool.read_blocking(&envelope, move |store| survey.of_all(store, &access)).await?;
        Ok(Response::new(pb::ListLimitsResponse { limits, auth_enabled, may_be_stale }))
    }
}

impl LimitsService {
    async fn change(&self, envelope: &Envelope, command: Kind) -> Result<(), Error> {
        self.linearizer.linearize_locally(envelope).await?;
        if FeatureLevel::of(&self.users.status.cluster()) < FeatureLevel::FORMAT_2 {
            return Err(Error::LimitsNeedUpgrade);
        }
        self.proposer.write(envelope, command).await.map(drop)
    }
}

/// Nothing while it is being counted.
fn use_of_quota(quota: &Quota) -> impl Iterator<Item = (LimitMeasure, u64)> {
    let used = [
        (LimitMeasure::Bytes, quota.bytes.unsigned_abs()),
        (LimitMeasure::Keys, quota.keys.unsigned_abs()),
        (LimitMeasure::HistoryBytes, quota.history_bytes),
    ];
    used.into_iter().filter(|_| quota.uncounted_since == 0)
}

struct UseSurvey {
    watchers: BTreeMap<ShareId, u64>,
    users: Arc<UserLimits>,
    shares: Arc<Shares>,
}

impl UseSurvey {
    fn of_all(&self, store: &ReadView, access: &Access) -> Result<Vec<LimitUse>, StoreError> {
        let cluster = store.cluster()?;
        let of_users = cluster.limits.iter().filter(|limit| limit.kind() != LimitKind::Prefix);
        let mut all = Vec::from_iter(
            of_users.map(|limit| LimitUse { limit: Some(limit.clone()), ..LimitUse::default() }),
        );
        self.add_users(&mut all, &cluster, store, access)?;
        all.extend(store.quotas().map(|quota| LimitUse {
            limit: quota.limit.clone(),
            used: use_of_quota(quota).map(|(measure, used)| (measure as i32, used)).collect(),
            is_counting: quota.uncounted_since != 0,
        }));
        Ok(all)
    }

    /// Limits on users and roles come first among the cluster's, so they have the same places in `all`.
    fn add_users(
        &self,
        all: &mut [LimitUse],
        cluster: &Cluster,
        store: &ReadView,
        access: &Access,
    ) -> Result<(), StoreError> {
        for (name, account) in &access.accounts {
            for limit in account.limits(cluster) {
                let Ok(place) = cluster.find_limit(limit.kind(), &limit.name) else { continue };
                for (measure, _) in limit.each_max() {
                    let used = match measure {
                        LimitMeasure::Leases => {
                            store.lease_count(lease_owner(&account.user.name))?
                        }
                        LimitMeasure::Watchers => {
                            self.watchers.get(&self.shares.id_of_user(name)).copied().unwrap_or(0)
                        }
                        rate => self.users.meter_of(name).map_or(0, |meter| meter.used(rate)),
                    };
                    let most = all[place].used.entry(measure as i32).or_default();
                    *most = used.max(*most);
                }
            }
        }
        Ok(())
    }
}
