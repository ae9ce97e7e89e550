//! /metrics, with the series that are worked out when they are asked for.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use quorate_model::MemberId;
use quorate_runtime::Metrics;

use crate::ETCD_VERSION;
use crate::api::handles::MemberStatus;
use crate::config::Settings;
use crate::rpc::pages::metrics_page;

pub fn routes(metrics: Metrics, status: Arc<MemberStatus>, settings: Arc<Settings>) -> Router {
    let page = move || metrics_page(metrics, move |now| describe_member(&status, &settings, now));
    Router::new().route("/metrics", get(page))
}

fn describe_member(member: &MemberStatus, settings: &Settings, m: &Metrics) {
    let (own, cluster) = (member.id.to_string(), member.cluster());
    let fact = |name, help, label, value: &str| {
        m.gauges(name, help, &[label]).with_label_values(&[value]).set(1);
    };
    fact("etcd_server_version", "The etcd API's version.", "server_version", ETCD_VERSION);
    fact(
        "etcd_cluster_version",
        "The cluster's version.",
        "cluster_version",
        ETCD_VERSION.trim_end_matches(".0"),
    );
    fact("etcd_server_id", "This member's id.", "server_id", &own);
    fact("quorate_version", "Quorate's own version.", "version", env!("CARGO_PKG_VERSION"));
    m.gauge("etcd_server_quota_backend_bytes", "The quota on the database.")
        .set(settings.quota_bytes());
    m.gauge("etcd_server_is_learner", "1 if this member is a learner.")
        .set(member.is_learner().into());
    m.gauge("quorate_auto_compaction_enabled", "1 if --auto-compaction-retention is set.")
        .set(settings.retention().is_ok_and(|retention| retention.is_some()).into());
    if let Ok(disk) = rustix::fs::statvfs(settings.data_dir().join("member/snap")) {
        m.gauge("quorate_store_disk_free_bytes", "The room that is left on the database's disk.")
            .set(disk.f_bavail.saturating_mul(disk.f_frsize).try_into().unwrap_or(i64::MAX));
    }

    let gates =
        m.gauges("etcd_server_feature_enabled", "1 if the feature gate is on.", &["name", "stage"]);
    for (name, stage, is_on) in settings.feature_gates.list() {
        gates.with_label_values(&[name, stage]).set(is_on.into());
    }
    let known = m.gauges(
        "etcd_network_known_peers",
        "1 for each member of the cluster.",
        &["Local", "Remote"],
    );
    for other in &cluster.members {
        known.with_label_values(&[&own, &MemberId(other.id).to_string()]).set(1);
    }
    let alarms = m.gauges(
        "etcd_debugging_server_alarms",
        "1 for each alarm that is raised.",
        &["server_id", "alarm_type"],
    );
    for alarm in &cluster.alarms {
        alarms
            .with_label_values(&[
                &MemberId(alarm.member_id).to_string(),
                alarm.alarm().as_str_name(),
            ])
            .set(1);
    }
}
