//! The limits on users that each member enforces for itself: rates, and the number of watchers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use quorate_model::access::Access;
use quorate_model::{Caller, LimitBound};
use quorate_proto::quorate::Cluster;
use quorate_proto::quoratepb::LimitMeasure::{
    self, BytesPerSecond, ReadsPerSecond, WritesPerSecond,
};
use quorate_runtime::Clock;
use tokio::sync::watch;

use super::status::MemberStatus;
use crate::rpc::{LimitReports, RateMeter};

pub struct UserLimits {
    pub status: Arc<MemberStatus>,
    pub access: watch::Receiver<Arc<Access>>,
    pub reports: Arc<LimitReports>,
    pub clock: Clock,
    pub meters: Mutex<UserMeters>,
}

/// By user. Each has the bounds of these two tables.
#[derive(Default)]
pub struct UserMeters {
    by_user: HashMap<String, Arc<RateMeter>>,
    cluster: Weak<Cluster>,
    access: Weak<Access>,
}

const RATES: [LimitMeasure; 3] = [WritesPerSecond, ReadsPerSecond, BytesPerSecond];

fn bounds_of(
    user: &str,
    measures: &[LimitMeasure],
    cluster: &Cluster,
    access: &Access,
) -> Vec<LimitBound> {
    let account = access.accounts.get(user).filter(|_| access.enabled);
    let limits = account.into_iter().flat_map(|account| account.limits(cluster));
    limits
        .flat_map(|limit| measures.iter().filter_map(|measure| LimitBound::of(limit, *measure)))
        .collect()
}

impl UserLimits {
    pub fn watcher_bounds(&self, caller: &Caller) -> Vec<LimitBound> {
        let Caller::User { name, .. } = caller else { return Vec::new() };
        let cluster = self.status.cluster();
        bounds_of(name, &[LimitMeasure::Watchers], &cluster, &self.access.borrow())
    }

    /// `None` if the caller has no rates.
    pub fn meter(&self, caller: &Caller) -> Option<Arc<RateMeter>> {
        let Caller::User { name, .. } = caller else { return None };
        self.meter_of(name)
    }

    pub fn meter_of(&self, user: &str) -> Option<Arc<RateMeter>> {
        let cluster = Some(self.status.cluster()).filter(|cluster| !cluster.limits.is_empty())?;
        let access = self.access.borrow().clone();
        access.accounts.get(user)?.limits(&cluster).next()?;

        let mut meters = self.meters.lock().unwrap_or_else(PoisonError::into_inner);
        let update = |user: &str, meter: &RateMeter| {
            let bounds = bounds_of(user, &RATES, &cluster, &access);
            let is_needed = !bounds.is_empty();
            meter.set_bounds(bounds);
            is_needed
        };
        if meters.cluster.as_ptr() != Arc::as_ptr(&cluster)
            || meters.access.as_ptr() != Arc::as_ptr(&access)
        {
            (meters.cluster, meters.access) = (Arc::downgrade(&cluster), Arc::downgrade(&access));
            meters.by_user.retain(|user, meter| update(user, meter));
        }
        if !meters.by_user.contains_key(user) {
            let meter = RateMeter::new(self.clock, self.reports.clone());
            update(user, &meter);
            meters.by_user.insert(user.to_owned(), meter.into());
        }
        meters.by_user.get(user).cloned()
    }
}
