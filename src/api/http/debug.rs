//! /debug/pprof/profile, /debug/requests and /debug/vars.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header::CONTENT_TYPE;
use rustix::process::{Resource, getrlimit};

use crate::api::handles::MemberStatus;
use crate::config;
use crate::rpc::Observers;
use crate::rpc::pages::profile_routes;

pub fn routes(observers: Arc<Observers>) -> Router {
    profile_routes().route("/debug/requests", get(move || async move { observers.recent.page() }))
}

/// Unlike the others, this page is always served, as in etcd.
pub fn variable_routes(status: Arc<MemberStatus>) -> Router {
    Router::new().route("/debug/vars", get(variables)).with_state(status)
}

async fn variables(State(member): State<Arc<MemberStatus>>) -> Response {
    let (raft, applied) = (member.raft(), member.store().applied);
    let page = serde_json::json!({
        "cmdline": config::without_secrets(std::env::args_os()),
        "file_descriptor_limit": getrlimit(Resource::Nofile).current,
        "raft.status": {
            "id": member.id.to_string(),
            "term": raft.term.0,
            "commit": raft.committed.0,
            "lead": raft.leader.unwrap_or_default().to_string(),
            "raftState": if member.leads() { "StateLeader" } else { "StateFollower" },
            "applied": applied.0,
        },
    });
    ([(CONTENT_TYPE, "application/json; charset=utf-8")], format!("{page}\n")).into_response()
}
