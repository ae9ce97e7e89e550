//! /health, /livez, /readyz and /version.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use prometheus::{IntCounter, IntCounterVec, IntGaugeVec};
use quorate_messages::Envelope;
use quorate_model::Error;
use quorate_proto::etcdserverpb::{AlarmType, RangeRequest};
use quorate_runtime::Metrics;

use crate::ETCD_VERSION;
use crate::api::handles::{Disks, Lifecycle, MemberStatus, Phase};
use crate::api::kv::KvService;
use crate::rpc::Deadlines;
use crate::rpc::pages::{Query, health_page};

pub struct Probes {
    pub kv: Arc<KvService>,
    pub status: Arc<MemberStatus>,
    pub disks: Disks,
    pub lifecycle: Lifecycle,
    pub deadlines: Deadlines,
    pub metrics: ProbeMetrics,
}

pub struct ProbeMetrics {
    health_successes: IntCounter,
    health_failures: IntCounter,
    checks: IntCounterVec,
    last_checks: IntGaugeVec,
}

impl ProbeMetrics {
    pub fn new(m: &Metrics) -> Self {
        Self {
            health_successes: m
                .counter("etcd_server_health_success", "Times that /health said yes."),
            health_failures: m
                .counter("etcd_server_health_failures", "Times that /health said no."),
            checks: m.counters(
                "etcd_server_healthchecks_total",
                "Checks made for /livez and /readyz.",
                &["type", "name", "status"],
            ),
            last_checks: m.gauges(
                "etcd_server_healthcheck",
                "1 if the check passed when it was last made.",
                &["type", "name"],
            ),
        }
    }

    fn count_check(&self, probe: &str, check: &str, passed: bool) {
        self.last_checks.with_label_values(&[probe, check]).set(passed.into());
        self.checks
            .with_label_values(&[probe, check, if passed { "success" } else { "error" }])
            .inc();
    }
}

#[derive(Clone, Copy)]
enum ProbeCheck {
    DataCorruption,
    SerializableRead,
    LinearizableRead,
    NonLearner,
    DiskWrite,
}

const PROBES: [(&str, &[ProbeCheck]); 2] = [
    ("livez", &[ProbeCheck::SerializableRead]),
    (
        "readyz",
        &[
            ProbeCheck::DataCorruption,
            ProbeCheck::SerializableRead,
            ProbeCheck::LinearizableRead,
            ProbeCheck::NonLearner,
            ProbeCheck::DiskWrite,
        ],
    ),
];

pub fn routes(probes: Probes) -> Router {
    let mut routes = Router::new()
        .route("/health", get(health))
        .route("/version", get(async || ([(CONTENT_TYPE, "application/json")], version_json())));
    for (name, checks) in PROBES {
        let singly = checks.chunks(1).map(|one| (format!("/{name}/{}", one[0].name()), one));
        for (path, checks) in singly.chain([(format!("/{name}"), checks)]) {
            let handler =
                move |State(probes), RawQuery(query)| probe(probes, name, checks, Query(query));
            routes = routes.route(&path, get(handler));
        }
    }
    routes.with_state(Arc::new(probes))
}

pub fn version_json() -> String {
    let version = ETCD_VERSION;
    format!(r#"{{"etcdserver":"{version}","etcdcluster":"{version}","storage":"{version}"}}"#)
}

impl ProbeCheck {
    fn name(self) -> &'static str {
        match self {
            Self::DataCorruption => "data_corruption",
            Self::SerializableRead => "serializable_read",
            Self::LinearizableRead => "linearizable_read",
            Self::NonLearner => "non_learner",
            Self::DiskWrite => "disk_write",
        }
    }

    async fn run(self, probes: &Probes) -> Result<(), String> {
        let is_corrupt =
            || probes.status.cluster().alarms.iter().any(|a| a.alarm() == AlarmType::Corrupt);
        match self {
            Self::DataCorruption if is_corrupt() => Err("alarm activated: CORRUPT".into()),
            Self::NonLearner if probes.status.is_learner() => {
                Err("not supported for learner".into())
            }
            Self::DataCorruption | Self::NonLearner => Ok(()),
            Self::DiskWrite => probes.disks.failure().map_or(Ok(()), Err),
            Self::SerializableRead => read(probes, true).await,
            Self::LinearizableRead => match unready(probes) {
                Some(why) => Err(why.to_lowercase()),
                None => read(probes, false).await,
            },
        }
    }
}

/// Why a linearizable read is not worth waiting for.
fn unready(probes: &Probes) -> Option<&'static str> {
    let leaderless = (!probes.status.has_leader()).then_some("RAFT NO LEADER");
    leaderless.or((probes.lifecycle.phase() != Phase::Serving).then_some("NOT SERVING"))
}

async fn read(probes: &Probes, serializable: bool) -> Result<(), String> {
    let request = RangeRequest { key: "health".into(), serializable, ..Default::default() };
    let read = probes.kv.read_range(&Envelope::internal(probes.deadlines.next()), request).await;
    match read {
        // A restart would only make the seeding begin again.
        Err(Error::Seeding) if serializable => Ok(()),
        read => read.map(drop).map_err(|error| error.to_string()),
    }
}

async fn probe(probes: Arc<Probes>, probe: &str, checks: &[ProbeCheck], query: Query) -> Response {
    let (mut report, mut healthy) = (String::new(), true);
    for check in checks.iter().filter(|check| !query.has("exclude", check.name())) {
        let (name, result) = (check.name(), check.run(&probes).await);
        probes.metrics.count_check(probe, name, result.is_ok());
        healthy &= result.is_ok();
        report += &match result {
            // etcd lacks this check, and a healthy member's report stays as etcd's.
            Ok(()) if matches!(check, ProbeCheck::DiskWrite) && checks.len() > 1 => String::new(),
            Ok(()) => format!("[+]{name} ok\n"),
            Err(why) => format!("[-]{name} failed: {why}\n"),
        };
    }
    let (status, body) = match (healthy, query.values("verbose").next()) {
        (true, None) => (StatusCode::OK, "ok\n".to_owned()),
        (true, Some(_)) => (StatusCode::OK, report + "ok\n"),
        (false, _) => (StatusCode::SERVICE_UNAVAILABLE, report + "\n"),
    };
    (status, [(X_CONTENT_TYPE_OPTIONS, "nosniff")], body).into_response()
}

async fn health(State(probes): State<Arc<Probes>>, RawQuery(query): RawQuery) -> Response {
    let reason = why_unhealthy(&probes, &Query(query)).await;
    match reason {
        None => probes.metrics.health_successes.inc(),
        Some(_) => probes.metrics.health_failures.inc(),
    }
    health_page(reason)
}

async fn why_unhealthy(probes: &Probes, query: &Query) -> Option<String> {
    let (cluster, serializable) = (probes.status.cluster(), query.has("serializable", "true"));
    let mut alarms = cluster.alarms.iter().map(|alarm| alarm.alarm().as_str_name());
    if let Some(alarm) = alarms.find(|alarm| !query.has("exclude", alarm)) {
        return Some(format!("ALARM {alarm}"));
    }
    // The serializable form is for liveness probes, and a restart would not help a disk.
    if let Some(why) = probes.disks.failure().filter(|_| !serializable) {
        return Some(format!("DISK ERROR:{why}"));
    }
    if let Some(why) = unready(probes).filter(|_| !serializable) {
        return Some(why.to_owned());
    }
    read(probes, serializable).await.err().map(|error| format!("RANGE ERROR:{error}"))
}
