//! What clients see. It turns calls into messages for the actors, and decides nothing for the cluster.
//!
//! ```text
//! gRPC ───────────────┬─▶ middleware ─▶ a service ─▶ handles ─▶ an actor
//! JSON ─▶ gateway ────┘   caller,       kv, lease,   propose, linearize,
//!                         deadline,     cluster, …   ask the leader, …
//! HTTP ─▶ http            span
//! ```
//!
//! A handler validates, sends, awaits and converts. `services` gives each service its handles.

mod auth;
mod cluster;
mod concurrency;
mod gateway;
mod handles;
mod health;
mod http;
mod inspect;
mod kv;
mod lease;
mod limits;
mod maintenance;
mod middleware;
mod request;
mod services;
mod standby;
mod subjects;
mod watch;

use std::sync::Arc;

use ::http::{Request, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quorate_runtime::Metrics;
use tonic::body::Body;
use tower::ServiceExt;

use self::http::{cors, debug, metrics, probes};
use crate::config::Settings;
use crate::net::http2::is_grpc;
use crate::rpc::ResponsePermit;
use crate::telemetry::AuditLog;
use middleware::Middleware;

pub use self::http::probes::version_json;
pub use gateway::{Replies, frame_of_json, json_refusal, replies_as_json, replies_over_http};
pub use handles::{Disks, Lifecycle, MemberStatus, Phase};
pub use services::Dependencies;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Client,
    /// All that a client port serves but gRPC.
    Http,
    /// Only /metrics and the probes.
    Metrics,
}

/// Everything that is served on a client port.
pub struct Api {
    grpc: Arc<Middleware>,
    http: axum::Router,
    probes: axum::Router,
}

impl Api {
    pub fn new(
        dependencies: Dependencies,
        settings: &Arc<Settings>,
        audit: Option<AuditLog>,
        registry: &Metrics,
    ) -> Self {
        let (grpc, probes) = services::build(dependencies, settings, audit, registry);
        let (status, grpc) = (grpc.status.clone(), Arc::new(grpc));
        let metrics = metrics::routes(registry.clone(), status.clone(), settings.clone());
        let probes = probes::routes(probes).merge(metrics);
        let mut http = probes.clone().merge(debug::variable_routes(status));
        if settings.serves_debug_pages() {
            http = http.merge(debug::routes(grpc.observers.clone()));
        }
        if settings.enable_grpc_gateway {
            http = http.merge(gateway::routes(grpc.clone(), settings.max_message_bytes()));
        }
        let http =
            http.fallback(async || (axum::http::StatusCode::NOT_FOUND, "404 page not found\n"));
        let guard = axum::middleware::from_fn_with_state(settings.clone(), cors::guard);
        Self { grpc, http: http.layer(guard), probes }
    }

    /// Boxed, since the port and the runtime would each move kilobytes of future several times.
    pub fn answer(
        &self,
        port: Port,
        request: Request<Body>,
    ) -> impl Future<Output = Response<Body>> + Unpin + use<> {
        self.route(port, request).map(|mut response| {
            match response.extensions_mut().remove::<ResponsePermit>() {
                Some(permit) => response.map(|body| permit.hold_until_sent(body)),
                None => response,
            }
        })
    }

    fn route(&self, port: Port, request: Request<Body>) -> BoxFuture<'static, Response<Body>> {
        if port == Port::Client && is_grpc(&request) {
            return self.grpc.clone().call(request).boxed();
        }
        let routes = if port == Port::Metrics { &self.probes } else { &self.http };
        routes.clone().oneshot(request).map(|Ok(response)| response.map(Body::new)).boxed()
    }
}
