//! The client port. Connections are dealt out to the API's threads, and each stays on its own.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use quorate_messages::Halt;
use tokio_util::task::TaskTracker;

use super::sockets::{Accepted, Listener};
use super::threads::{Thread, Threads};
use crate::api::{Api, Member, Phase};

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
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
    member: Arc<Member>,
}

/// Returns the open connections, which end once the member is stopping.
pub fn listen(
    listeners: Vec<Listener>,
    member: &Arc<Member>,
    threads: &Threads,
    halt: &Halt,
) -> TaskTracker {
    let server = Arc::new(Server::new(member));
    let connections = TaskTracker::new();
    for listener in listeners {
        let (server, connections, halt) = (server.clone(), connections.clone(), halt.clone());
        let handles: Vec<_> = threads.for_clients().iter().map(Thread::handle).collect();
        threads.for_clients()[0].spawn(async move {
            let mut turn = 0;
            let deal = |accepted| {
                turn = (turn + 1) % handles.len();
                handles[turn].spawn(connections.track_future(server.clone().serve(accepted)));
            };
            tokio::select! {
                fault = listener.accept_each(deal) => halt.raise(fault),
                () = server.member.reached(Phase::Stopping) => {}
            }
        });
    }
    connections
}

impl Server {
    fn new(member: &Arc<Member>) -> Self {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        http.http2()
            .timer(TokioTimer::new())
            .max_concurrent_streams(None)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .max_pending_accept_reset_streams(CANCELLED_STREAMS_MAX);
        Self { http, api: Arc::new(Api::new(member)), member: member.clone() }
    }

    async fn serve(self: Arc<Self>, accepted: Accepted) {
        if let Err(error) = self.converse(accepted).await {
            tracing::debug!(%error, "a client's connection failed");
        }
    }

    async fn converse(&self, accepted: Accepted) -> io::Result<()> {
        let api = self.api.clone();
        let service = hyper::service::service_fn(move |request| {
            api.clone().answer(request).map(Ok::<_, Infallible>)
        });
        let socket = TokioIo::new(accepted.into_client()?);
        let mut connection = pin!(self.http.serve_connection_with_upgrades(socket, service));
        tokio::select! {
            biased;
            result = &mut connection => return result.map_err(io::Error::other),
            () = self.member.reached(Phase::Stopping) => {}
        }
        connection.as_mut().graceful_shutdown();
        connection.await.map_err(io::Error::other)
    }
}
