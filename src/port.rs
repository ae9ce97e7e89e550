//! A port for clients, a member's or a proxy's. Connections are dealt out to some threads, and each
//! stays on its own.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use actix::ArbiterHandle;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::header::DATE;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use quorate_messages::{Fault, Metrics};
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::body::Body;

use crate::api::{Ledger, is_grpc};
use crate::config::Settings;
use crate::gather::gather;
use crate::sockets::{Accepted, Listener};
use crate::tls::Tls;

/// From accepting a connection to its first request's headers, or to the end of HTTP/2's preface.
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// For an HTTP/1 connection, from one request's end to the end of the next one's headers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const HEADER_BYTES_MAX: u32 = 64 << 10;
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Several streams' worth, so that one which is not being read does not stop the others.
const CONNECTION_WINDOW_BYTES: u32 = 4 * STREAM_WINDOW_BYTES;
/// What a stream holds for a client that has stopped reading.
const SEND_BUFFER_BYTES: usize = 128 << 10;
/// A client whose deadlines pass together cancels this many calls in one burst, in good faith.
const CANCELLED_STREAMS_MAX: usize = 4096;

pub struct Server {
    http: auto::Builder<TokioExecutor>,
    ledger: Arc<Ledger>,
    tls: Arc<Tls>,
    threads: Vec<ArbiterHandle>,
    connections: TaskTracker,
    /// Once it is cancelled, connections take no new requests.
    pub stopping: CancellationToken,
}

impl Server {
    pub fn new(
        settings: &Settings,
        metrics: &Metrics,
        tls: Arc<Tls>,
        threads: Vec<ArbiterHandle>,
        connections: TaskTracker,
    ) -> Arc<Self> {
        let (ping_after, ping_timeout) =
            (settings.grpc_keepalive_interval, settings.grpc_keepalive_timeout);
        let pings = !ping_after.is_zero() && !ping_timeout.is_zero();
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(HEADER_BYTES_MAX as usize);
        http.http2()
            .timer(TokioTimer::new())
            .auto_date_header(false)
            .keep_alive_interval(pings.then_some(ping_after))
            .keep_alive_timeout(ping_timeout)
            .max_concurrent_streams(settings.max_concurrent_streams)
            .max_header_list_size(HEADER_BYTES_MAX)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .max_pending_accept_reset_streams(CANCELLED_STREAMS_MAX);
        let (ledger, stopping) = (Ledger::new(metrics), CancellationToken::new());
        Arc::new(Self { http, ledger, tls, threads, connections, stopping })
    }

    /// Returns when the server is stopping.
    pub async fn listen<A, F>(self: Arc<Self>, listener: Listener, answer: A) -> Result<(), Fault>
    where
        A: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let (mut turn, is_tls) = (0, listener.tls);
        let deal = |accepted| {
            let (server, answer) = (self.clone(), answer.clone());
            turn = (turn + 1) % self.threads.len();
            self.threads[turn].spawn(self.connections.track_future(async move {
                if let Err(error) = server.converse(accepted, is_tls, answer).await {
                    tracing::debug!(%error, "a client's connection failed");
                }
            }));
        };
        self.stopping.run_until_cancelled(listener.accept_each(deal)).await.map_or(Ok(()), Err)
    }

    async fn converse<F: Future<Output = Response<Body>> + Send + 'static>(
        &self,
        accepted: Accepted,
        is_tls: bool,
        answer: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    ) -> io::Result<()> {
        let (from, mut socket, mut proof) = (accepted.from, accepted.into_client()?, None);
        if is_tls {
            let secured = Box::pin(self.tls.accept(socket, from)).await?;
            (socket, proof) = (secured.0, Some(secured.1));
        }
        let (greeting, account) = (Arc::new(Greeting::default()), self.ledger.open());
        let (on_request, on_read, payer) = (greeting.clone(), greeting.clone(), account.clone());
        let service = hyper::service::service_fn(move |mut request: Request<_>| {
            on_request.complete();
            if let Some(proof) = &proof {
                request.extensions_mut().insert(proof.clone());
            }
            request.extensions_mut().insert(payer.clone());
            let (payer, is_page) = (payer.clone(), !is_grpc(&request));
            answer(request).map(move |mut response| {
                if is_page {
                    date(&mut response);
                }
                Ok::<_, Infallible>(response.map(|body| payer.cover(body)))
            })
        });
        let (socket, courier) = gather(socket);
        let socket = InspectReader::new(socket, move |bytes| on_read.read(bytes));
        let mut connection =
            pin!(self.http.serve_connection_with_upgrades(TokioIo::new(socket), service));
        let silent = async {
            tokio::time::sleep(GREETING_TIMEOUT).await;
            (!greeting.is_complete()).then_some(())
        };
        let interruption = async {
            tokio::select! {
                Some(()) = silent => Err(io::ErrorKind::TimedOut),
                () = account.evicted() => Err(io::ErrorKind::OutOfMemory),
                () = self.stopping.cancelled() => Ok(()),
            }
        };
        // This polls only the one that has woken it, where `select!` would poll both at each read.
        let mut interruption = FuturesUnordered::from_iter([interruption]);
        tokio::select! {
            biased;
            result = courier.attend(connection.as_mut()) => return result?.map_err(io::Error::other),
            Some(cause) = interruption.next() => cause?,
        }
        connection.as_mut().graceful_shutdown();
        courier.attend(connection).await?.map_err(io::Error::other)
    }
}

/// As in etcd, pages have a date and gRPC replies have none.
fn date(page: &mut Response<Body>) {
    let now = HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now()));
    page.headers_mut().extend(now.map(|now| (DATE, now)));
}

/// How far a client has come in opening its connection. A gRPC client may then stay idle.
#[derive(Default)]
struct Greeting(AtomicUsize);

impl Greeting {
    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    const NOT_HTTP_2: usize = usize::MAX;

    fn read(&self, bytes: &[u8]) {
        let matched = self.0.load(Ordering::Relaxed);
        if let Some(rest) = Self::PREFACE.get(matched..).filter(|rest| !rest.is_empty()) {
            let length = rest.len().min(bytes.len());
            let goes_on = rest[..length] == bytes[..length];
            self.0.store(
                if goes_on { matched + length } else { Self::NOT_HTTP_2 },
                Ordering::Relaxed,
            );
        }
    }

    fn complete(&self) {
        self.0.store(Self::PREFACE.len(), Ordering::Relaxed);
    }

    fn is_complete(&self) -> bool {
        self.0.load(Ordering::Relaxed) == Self::PREFACE.len()
    }
}
