//! The client port. Connections are dealt out to the API's threads, and each stays on its own.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use quorate_messages::Halt;
use tokio_util::io::InspectReader;

use super::threads::{Thread, Threads};
use crate::api::{Api, Ledger, Member, Phase, Port};
use crate::gather::Gather;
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

struct Server {
    http: auto::Builder<TokioExecutor>,
    api: Arc<Api>,
    ledger: Arc<Ledger>,
    member: Arc<Member>,
}

pub fn listen(
    listeners: impl IntoIterator<Item = (Port, Vec<Listener>)>,
    tls: &Arc<Tls>,
    member: &Arc<Member>,
    threads: &Threads,
    halt: &Halt,
) {
    let server = Arc::new(Server::new(member));
    let listeners =
        listeners.into_iter().flat_map(|(port, all)| all.into_iter().map(move |one| (port, one)));
    for (port, listener) in listeners {
        let (server, connections, halt) = (server.clone(), member.tasks.clone(), halt.clone());
        let tls = listener.tls.then(|| tls.clone());
        let handles: Vec<_> = threads.api.iter().map(Thread::handle).collect();
        threads.api[0].spawn(async move {
            let mut turn = 0;
            let deal = |accepted| {
                turn = (turn + 1) % handles.len();
                handles[turn].spawn(connections.track_future(server.clone().serve(
                    port,
                    tls.clone(),
                    accepted,
                )));
            };
            tokio::select! {
                fault = listener.accept_each(deal) => halt.raise(fault),
                () = server.member.reached(Phase::Stopping) => {}
            }
        });
    }
}

impl Server {
    fn new(member: &Arc<Member>) -> Self {
        let settings = &member.settings;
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
            .keep_alive_interval(pings.then_some(ping_after))
            .keep_alive_timeout(ping_timeout)
            .max_concurrent_streams(settings.max_concurrent_streams)
            .max_header_list_size(HEADER_BYTES_MAX)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .max_pending_accept_reset_streams(CANCELLED_STREAMS_MAX);
        let (api, ledger) = (Arc::new(Api::new(member)), Ledger::new(&member.links.metrics));
        Self { http, api, ledger, member: member.clone() }
    }

    async fn serve(self: Arc<Self>, port: Port, tls: Option<Arc<Tls>>, accepted: Accepted) {
        if let Err(error) = self.converse(port, tls, accepted).await {
            tracing::debug!(%error, "a client's connection failed");
        }
    }

    async fn converse(
        &self,
        port: Port,
        tls: Option<Arc<Tls>>,
        accepted: Accepted,
    ) -> io::Result<()> {
        let (from, socket) = (accepted.from, accepted.into_client()?);
        let (socket, proof) = match tls {
            Some(tls) => Box::pin(tls.accept(socket, from))
                .await
                .map(|(socket, proof)| (socket, Some(proof)))?,
            None => (socket, None),
        };
        let greeting = Arc::new(Greeting::default());
        let (api, on_request, on_read) = (self.api.clone(), greeting.clone(), greeting.clone());
        let account = self.ledger.open();
        let evicted = account.clone();
        let service = hyper::service::service_fn(move |mut request: http::Request<_>| {
            on_request.complete();
            if let Some(proof) = &proof {
                request.extensions_mut().insert(proof.clone());
            }
            request.extensions_mut().insert(account.clone());
            let account = account.clone();
            api.answer(port, request)
                .map(|response| Ok::<_, Infallible>(response.map(|body| account.cover(body))))
        });
        let socket = InspectReader::new(Gather::new(socket), move |bytes| on_read.read(bytes));
        let mut connection =
            pin!(self.http.serve_connection_with_upgrades(TokioIo::new(socket), service));
        let silent = async {
            tokio::time::sleep(GREETING_TIMEOUT).await;
            (!greeting.is_complete()).then_some(())
        };
        tokio::select! {
                    biased;
                    result = &mut connection => return result.map_err(io::Error::other),
                    Some(()) = silent => return Err(io::ErrorKind::TimedOut.into()),
                    () = evicted.evicted() => return Err(io::ErrorKind::OutOfMemory.into()),
        () = self.member.reached(Phase::Stopping) => {}
                }
        connection.as_mut().graceful_shutdown();
        connection.await.map_err(io::Error::other)
    }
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
