//! A port for clients, a member's or a proxy's. It assigns connections to its threads in rotation,
//! and each stays on its thread.
//!
//! ```text
//! accept ─▶ TLS, if the URL has it ─▶ read the first bytes ─┬─ "PRI * HTTP/2.0" ─▶ http2 ─┬─▶ handler
//!                                                           └─ anything else ────▶ http1 ─┘
//! ```
//!
//! So one port serves gRPC, the JSON gateway and pages. The handler finds four things among a
//! request's extensions: the client's address, the connection's [`Share`], its [`TlsSession`], if there is one,
//! and its memory account.
//! The port charges each response to that account, and closes the connection if it is evicted.

mod half_close;
mod http1;
mod paths;
#[cfg(test)]
mod tests;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use actix::ArbiterHandle;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::header::DATE;
use http::{HeaderMap, HeaderValue, Request, Response};
use quorate_model::ClientAddress;
use quorate_runtime::fairness::{Share, ShareId};
use quorate_runtime::{Fault, Metrics};
use quorate_transport::Connection;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::body::Body;

use crate::config::Settings;
use crate::net::coalesce::coalesce;
use crate::net::http2::{ConnectionInput, Http2Server, PingSettings, is_grpc};
use crate::net::memory::MemoryBudget;
use crate::net::sockets::{Accepted, ConnectionLimit, Listener, TlsUse};
use crate::net::tls::{Tls, TlsSession};

/// From accepting a connection to its first request's headers, or to the end of HTTP/2's preface.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct PortServer {
    http2: Http2Server,
    budget: Arc<MemoryBudget>,
    tls: Arc<Tls>,
    threads: Vec<ArbiterHandle>,
    connections: TaskTracker,
    last_connection: AtomicU64,
    /// Once it is cancelled, connections take no new requests.
    pub stopping: CancellationToken,
}

impl PortServer {
    pub fn new(
        settings: &Settings,
        metrics: &Metrics,
        tls: Arc<Tls>,
        threads: Vec<ArbiterHandle>,
        connections: TaskTracker,
    ) -> Arc<Self> {
        let (budget, stopping) = (MemoryBudget::new(metrics), CancellationToken::new());
        let pings = PingSettings {
            interval: settings.grpc_keepalive_interval,
            timeout: settings.grpc_keepalive_timeout,
        };
        let http2 = Http2Server::new(settings.max_concurrent_streams, pings);
        let last_connection = AtomicU64::new(0);
        Arc::new(Self { http2, budget, tls, threads, connections, last_connection, stopping })
    }

    /// Returns when the server is stopping.
    pub async fn listen<A, F>(
        self: Arc<Self>,
        listener: Listener,
        limit: ConnectionLimit,
        answer: A,
    ) -> Result<(), Fault>
    where
        A: Fn(Request<Body>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response<Body>> + Send + Unpin + 'static,
    {
        let (mut next_thread, tls_use) = (0, listener.tls_use());
        let accepting = listener.incoming(limit)?.for_each(|accepted| {
            let (server, answer) = (self.clone(), answer.clone());
            next_thread = (next_thread + 1) % self.threads.len();
            self.threads[next_thread].spawn(self.connections.track_future(async move {
                if let Err(error) = server.secure_and_serve(accepted, tls_use, answer).await {
                    tracing::debug!(%error, "a client's connection failed");
                }
            }));
            std::future::ready(())
        });
        self.stopping.run_until_cancelled(accepting).await;
        Ok(())
    }

    async fn secure_and_serve<F: Future<Output = Response<Body>> + Send + Unpin + 'static>(
        &self,
        accepted: Accepted,
        tls_use: TlsUse,
        answer: impl Fn(Request<Body>) -> F + Send + Sync,
    ) -> io::Result<()> {
        let (from, client, socket) =
            (accepted.from, accepted.client_address(), accepted.into_client()?);
        let (socket, session) = self.tls.accept(socket, from, tls_use).await?;
        self.serve(socket, client, session, answer).await
    }

    async fn serve<F: Future<Output = Response<Body>> + Send + Unpin + 'static>(
        &self,
        socket: Box<dyn Connection>,
        client: ClientAddress,
        session: Option<TlsSession>,
        answer: impl Fn(Request<Body>) -> F + Send + Sync,
    ) -> io::Result<()> {
        let (deadline, (socket, flusher)) =
            (Instant::now() + FIRST_REQUEST_TIMEOUT, coalesce(socket));
        let opening = timeout_at(deadline, ConnectionInput::open(socket));
        let Some(input) = self.stopping.run_until_cancelled(opening).await else { return Ok(()) };
        let (input, account) = (input??, self.budget.open());
        let share = Share::new(ShareId(self.last_connection.fetch_add(1, Ordering::Relaxed) + 1));
        let answer = |mut request: Request<Body>| {
            if let Some(session) = &session {
                request.extensions_mut().insert(session.clone());
            }
            request.extensions_mut().insert(client);
            request.extensions_mut().insert(share.clone());
            request.extensions_mut().insert(account.clone());
            let (account, is_page) = (account.clone(), !is_grpc(&request));
            let response = match is_page.then(|| paths::redirect(request.uri())).flatten() {
                Some(redirect) => Box::pin(std::future::ready(redirect)).left_future(),
                None => answer(request).right_future(),
            };
            response.map(move |mut response| {
                if is_page {
                    add_date(response.headers_mut());
                }
                response.map(|body| account.charge_body(body))
            })
        };
        let connection = pin!(match input.reads.clone() {
            Some(reads) => {
                let charge = account.charge(0);
                self.http2.serve(input, reads, charge, &self.stopping, answer).left_future()
            }
            None => http1::serve(input, deadline, &self.stopping, answer).right_future(),
        });
        // This is polled only when it has woken the task, and not at each read.
        let mut eviction = FuturesUnordered::from_iter([account.evicted()]);
        tokio::select! {
            biased;
            result = flusher.drive(connection) => result?,
            _ = eviction.next() => Err(io::ErrorKind::OutOfMemory.into()),
        }
    }
}

/// As in etcd, pages have a date and gRPC replies have none.
fn add_date(page: &mut HeaderMap) {
    let now = HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now()));
    page.extend(now.map(|now| (DATE, now)));
}
