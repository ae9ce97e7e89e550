//! /health, /version and /metrics.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus::TextEncoder;
use quorate_proto::etcdserverpb::RangeRequest;

use super::{Member, Phase};
use crate::ETCD_VERSION;

pub fn routes(member: &Arc<Member>) -> Router {
    describe(member);
    Router::new()
        .route("/health", get(health))
        .route("/version", get(async || ([(CONTENT_TYPE, "application/json")], version_json())))
        .route("/metrics", get(metrics))
        .with_state(member.clone())
}

pub fn version_json() -> String {
    let version = ETCD_VERSION;
    format!(r#"{{"etcdserver":"{version}","etcdcluster":"{version}","storage":"{version}"}}"#)
}

async fn health(State(member): State<Arc<Member>>, RawQuery(query): RawQuery) -> Response {
    let query = query.unwrap_or_default();
    let has = |name: &str, value: &str| {
        form_urlencoded::parse(query.as_bytes()).any(|pair| pair == (name.into(), value.into()))
    };
    let reason = ailment(&member, has("serializable", "true"), |alarm| has("exclude", alarm)).await;
    let status = if reason.is_none() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let body = serde_json::json!({ "health": reason.is_none().to_string(), "reason": reason.unwrap_or_default() });
    (status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

async fn ailment(
    member: &Arc<Member>,
    serializable: bool,
    is_excluded: impl Fn(&str) -> bool,
) -> Option<String> {
    let cluster = member.cluster();
    let mut alarms = cluster.alarms.iter().map(|alarm| alarm.alarm().as_str_name());
    if let Some(alarm) = alarms.find(|alarm| !is_excluded(alarm)) {
        return Some(format!("ALARM {alarm}"));
    }
    if !serializable && member.raft().leader.is_none() {
        return Some("RAFT NO LEADER".to_owned());
    }
    if !serializable && member.phase() != Phase::Serving {
        return Some("NOT SERVING".to_owned());
    }
    let request = RangeRequest { key: "health".into(), serializable, ..Default::default() };
    let read = member.range(&member.own_envelope(), request).await;
    read.err().map(|error| format!("RANGE ERROR:{error}"))
}

async fn metrics(State(member): State<Arc<Member>>) -> Response {
    match TextEncoder::new().encode_to_string(&member.links.metrics.registry().gather()) {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// The series that describe the member as a whole.
fn describe(member: &Member) {
    let metrics = &member.links.metrics;
    let fact = |name, help, label, value: &str| {
        metrics.gauges(name, help, &[label]).with_label_values(&[value]).set(1);
    };
    fact("etcd_server_version", "The etcd API's version.", "server_version", ETCD_VERSION);
    fact("etcd_server_id", "This member's id.", "server_id", &member.id.to_string());
    fact("quorate_version", "Quorate's own version.", "version", env!("CARGO_PKG_VERSION"));
    let quota = metrics.gauge("etcd_server_quota_backend_bytes", "The quota on the database.");
    quota.set(member.settings.quota_bytes());
    #[cfg(target_os = "linux")]
    metrics
        .registry()
        .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))
        .expect("each metric is declared once");
}
