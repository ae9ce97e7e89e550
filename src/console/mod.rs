//! The browser console: a client of the cluster, which serves pages and answers their requests.
//!
//! ```text
//! browser ─▶ port ─▶ guard ─┬─▶ files             the pages in web/, built into the program
//!                           └─▶ routes ─┬─▶ relay                       one call, from a list of those allowed
//!                                       ├─▶ keys, leases, diff          what takes many calls, or a library
//!                                       └─▶ overview ◀── every 2 s      statuses and metrics, for the charts
//!                                            all through `session`, which keeps a connection to each member
//! ```
//!
//! It holds one set of credentials, and a page can do what those allow. All of it runs in one task.

mod diff;
mod files;
mod guard;
mod keys;
mod leases;
mod overview;
mod rates;
mod relay;
mod routes;
mod session;

use std::cell::RefCell;

use futures_util::{FutureExt, StreamExt, stream};
use quorate_runtime::Metrics;
use quorate_runtime::thread::{Sockets, Thread};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::TaskTracker;
use tonic::body::Body;

use crate::config::Settings;
use crate::net::client::GrpcConnector;
use crate::net::port::PortServer;
use crate::net::sockets::{ConnectionLimits, Listener, PortKind};
use crate::net::tls::Tls;
use guard::RequestGuard;
use routes::ConsoleRoutes;
use session::ClusterSession;

/// More than this wait on their connections.
const REQUESTS_MAX: usize = 256;

pub struct ConsoleOptions {
    pub read_only: bool,
    pub jaeger_url: Option<String>,
}

/// It returns only if it fails. `settings` are those of the port, and `announce` gets the address to open.
pub async fn serve(
    options: ConsoleOptions,
    settings: &Settings,
    connector: &GrpcConnector,
    endpoints: &[String],
    announce: impl FnOnce(&str),
) -> Result<(), String> {
    let text = |fault: quorate_runtime::Fault| fault.to_string();
    let metrics = Metrics::default();
    let tls = Tls::for_clients(settings, &metrics)?;
    let listener = Listener::bind_all(&settings.listen_client_urls, false).map_err(text)?.remove(0);
    let session = ClusterSession::open(connector.for_idle_streams(), endpoints).await?;
    let routes = ConsoleRoutes {
        options,
        session,
        overview: RefCell::default(),
        checked: Default::default(),
    };
    overview::sample(&routes.session, &routes.overview).await;

    let guard = RequestGuard::new(&listener.urls[0]);
    announce(&guard.address());
    let (requests, mut received) = mpsc::channel(REQUESTS_MAX);
    let answer = move |request: http::Request<Body>| {
        let (early, requests) =
            (guard.check(&request).or_else(|| files::answer(&request)), requests.clone());
        let response = async move {
            if early.is_some() {
                return early;
            }
            let (reply, response) = oneshot::channel();
            requests.send((request, reply)).await.ok()?;
            response.await.ok()
        };
        response
            .map(|response| guard::with_policy(response.unwrap_or_default()).map(Body::new))
            .boxed()
    };
    let thread = Thread::start("console", Sockets::Some).map_err(text)?;
    let port = PortServer::new(settings, &metrics, tls, vec![thread.handle()], TaskTracker::new());
    let answering = stream::poll_fn(|cx| received.poll_recv(cx)).for_each_concurrent(
        REQUESTS_MAX,
        async |(request, mut reply)| {
            tokio::select! {
                response = routes.answer(request) => drop(reply.send(response)),
                () = reply.closed() => {}
            }
        },
    );
    tokio::select! {
        result = port.listen(listener, ConnectionLimits::new(&metrics).of(PortKind::Client), answer) => result.map_err(text),
        () = answering => Ok(()),
        never = routes.session.keep_connected() => never,
        never = overview::keep_sampling(&routes.session, &routes.overview) => never,
    }
}
