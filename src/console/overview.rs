//! The members as they are now, and their last five minutes for the charts.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use futures_util::future::join_all;
use quorate_proto::etcdserverpb::{Member, StatusResponse};
use quorate_runtime::{Clock, Stopwatch};
use serde::Serialize;
use tokio::time::MissedTickBehavior;

use super::rates::{self, MemberRates};
use super::session::ClusterSession;
use crate::client::check::metrics_page::MetricsPage;
use crate::client::members::{self, MemberChannel};

const INTERVAL: Duration = Duration::from_secs(2);
const POINTS_MAX: usize = 150;
const VERSION: &str = "quorate_version";
const BACKUP_SAVED: &str = "quorate_backup_last_saved_timestamp_seconds";
const STANDBY: [&str; 3] =
    ["quorate_standby_phase", "quorate_standby_lag_revisions", "quorate_standby_source_up"];

#[derive(Default)]
pub struct ClusterOverview(BTreeMap<u64, MemberHistory>);

#[derive(Default)]
struct MemberHistory {
    page: Option<(MetricsPage, Stopwatch)>,
    /// Why there is no page.
    failure: Option<String>,
    rates: MemberRates,
    points: VecDeque<ChartPoint>,
}

#[derive(Serialize)]
struct ChartPoint {
    unix_ms: u64,
    requests_per_second: Option<f64>,
    latency_p99_ms: Option<f64>,
    fsync_p99_ms: Option<f64>,
    size_bytes: i64,
}

#[derive(Serialize)]
pub struct ShownCluster<'a> {
    id: Option<String>,
    unix_ms: u64,
    has_leader: bool,
    refusal: Option<&'static str>,
    standby: Option<ShownStandby<'a>>,
    /// Zero if nothing has been saved yet.
    backup_saved_unix_s: Option<i64>,
    members: Vec<ShownMember<'a>>,
}

#[derive(Serialize)]
struct ShownStandby<'a> {
    phase: &'a str,
    lag_revisions: f64,
    is_source_up: bool,
}

#[derive(Serialize)]
struct ShownMember<'a> {
    id: String,
    name: String,
    urls: Vec<String>,
    is_learner: bool,
    /// Why it has no status.
    failure: Option<String>,
    status: Option<ShownStatus>,
    quorate_version: Option<&'a str>,
    metrics_failure: Option<&'a str>,
    rates: Option<&'a MemberRates>,
    points: Option<&'a VecDeque<ChartPoint>>,
}

#[derive(Serialize)]
struct ShownStatus {
    is_leader: bool,
    term: u64,
    revision: i64,
    lag_entries: u64,
    version: String,
    size_bytes: i64,
    used_bytes: i64,
    quota_bytes: i64,
    errors: Vec<String>,
}

fn now_ms() -> u64 {
    Clock::since_unix_epoch().as_millis() as u64
}

impl MemberHistory {
    fn add(
        &mut self,
        status: Option<&StatusResponse>,
        page: Result<MetricsPage, String>,
        unix_ms: u64,
    ) {
        let rates = self
            .page
            .as_ref()
            .zip(page.as_ref().ok())
            .map(|((earlier, read), later)| rates::between(earlier, later, read.elapsed()));
        let requests_per_second = rates
            .as_ref()
            .map(|rates| rates.methods.iter().map(|rate| rate.calls_per_second).sum());
        (self.failure, self.rates) = (page.as_ref().err().cloned(), rates.unwrap_or_default());
        self.page = page.ok().map(|page| (page, Stopwatch::start()));
        if let Some(status) = status {
            let MemberRates { latency_p99_ms, fsync_p99_ms, .. } = self.rates;
            self.points.drain(..(self.points.len() + 1).saturating_sub(POINTS_MAX));
            self.points.push_back(ChartPoint {
                unix_ms,
                requests_per_second,
                latency_p99_ms,
                fsync_p99_ms,
                size_bytes: status.db_size,
            });
        }
    }

    fn standby(&self) -> Option<ShownStandby<'_>> {
        let [phases, lag, source_up] = STANDBY;
        let phase =
            self.page.as_ref()?.0.gauges(phases, "phase").find(|(_, is_in)| *is_in > 0.0)?.0;
        Some(ShownStandby {
            phase: phase.filter(|phase| *phase != "primary")?,
            lag_revisions: self.gauge(lag, "")?.1,
            is_source_up: self.gauge(source_up, "")?.1 > 0.0,
        })
    }

    fn gauge(&self, name: &str, label: &str) -> Option<(Option<&str>, f64)> {
        self.page.as_ref()?.0.gauges(name, label).next()
    }
}

pub async fn sample(session: &ClusterSession, overview: &RefCell<ClusterOverview>) {
    session.update_statuses().await;
    let (members, statuses, unix_ms) = (session.members(), session.statuses(), now_ms());
    let series = [&rates::SERIES[..], &[VERSION, BACKUP_SAVED], &STANDBY].concat();
    let read = async |(member, connection): &(Member, Result<MemberChannel, String>)| {
        let page = async {
            let page = session.connector.page(&connection.as_ref()?.endpoint, "/metrics");
            MetricsPage::parse_only(
                &tokio::time::timeout(INTERVAL, page).await.or(Err("no answer in time"))??,
                &series,
            )
        };
        let page = page.await;
        overview.borrow_mut().0.entry(member.id).or_default().add(
            statuses.get(&member.id),
            page,
            unix_ms,
        );
    };
    join_all(members.iter().map(read)).await;
    overview.borrow_mut().0.retain(|id, _| members.iter().any(|(member, _)| member.id == *id));
}

/// This also keeps the tokens in use, and so from running out.
pub async fn keep_sampling<T>(session: &ClusterSession, overview: &RefCell<ClusterOverview>) -> T {
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + INTERVAL, INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        sample(session, overview).await;
    }
}

impl ClusterOverview {
    pub fn shown(&self, session: &ClusterSession, with_points: bool) -> ShownCluster<'_> {
        let statuses = session.statuses();
        let committed = statuses.values().map(|status| status.raft_index).max().unwrap_or(0);
        let member = |(member, connection): (Member, Result<MemberChannel, String>)| {
            let history = self.0.get(&member.id);
            ShownMember {
                id: format!("{:x}", member.id),
                name: members::name(&member),
                is_learner: member.is_learner,
                failure: connection.err(),
                status: statuses.get(&member.id).map(|status| ShownStatus {
                    is_leader: status.leader == member.id,
                    term: status.raft_term,
                    revision: status.header.unwrap_or_default().revision,
                    lag_entries: committed.saturating_sub(status.raft_applied_index),
                    version: status.version.clone(),
                    size_bytes: status.db_size,
                    used_bytes: status.db_size_in_use,
                    quota_bytes: status.db_size_quota,
                    errors: status.errors.clone(),
                }),
                urls: member.client_ur_ls,
                quorate_version: history.and_then(|history| history.gauge(VERSION, "version")?.0),
                metrics_failure: history.and_then(|history| history.failure.as_deref()),
                rates: history.map(|history| &history.rates),
                points: history.filter(|_| with_points).map(|history| &history.points),
            }
        };
        ShownCluster {
            id: statuses
                .values()
                .next()
                .map(|status| format!("{:x}", status.header.unwrap_or_default().cluster_id)),
            unix_ms: now_ms(),
            has_leader: statuses.values().any(|status| status.leader != 0),
            refusal: session.refusal(),
            standby: statuses
                .iter()
                .max_by_key(|(id, status)| status.leader == **id)
                .and_then(|(id, _)| self.0.get(id)?.standby()),
            backup_saved_unix_s: self
                .0
                .values()
                .filter_map(|history| Some(history.gauge(BACKUP_SAVED, "")?.1 as i64))
                .max(),
            members: session.members().into_iter().map(member).collect(),
        }
    }
}
