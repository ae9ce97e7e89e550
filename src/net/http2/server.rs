//! Serves a client's connection.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Poll, ready};

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use h2::server::{Builder, SendResponse};
use http::header::{CONNECTION, CONTENT_LENGTH, TE, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderMap, Request, Response};
use http_body::Body as _;
use http_body_util::BodyExt;
use quorate_transport::Connection;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::body::Body;

use super::incoming_body::{self, BodyFiller};
use super::input::{POLL_FRAMES_MAX, ReadBudget};
use super::outgoing_body::BodySender;
use super::turns::Turns;
use super::{CONNECTION_WINDOW_BYTES, HEADER_BYTES_MAX, PingSettings, SEND_BUFFER_BYTES, is_grpc};
use crate::net::memory::{Charge, ChargedBody};

const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Calls that are cancelled before they are accepted. Each takes two frames, so one poll does not
/// read this many, even with the read that passes its limit.
const CANCELLED_STREAMS_MAX: usize = 2 * POLL_FRAMES_MAX;

pub struct Http2Server {
    builder: Builder,
    pings: PingSettings,
}

impl Http2Server {
    pub fn new(streams_max: u32, pings: PingSettings) -> Self {
        let mut builder = Builder::new();
        builder
            .max_concurrent_streams(streams_max)
            .max_header_list_size(HEADER_BYTES_MAX)
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .max_pending_accept_reset_streams(CANCELLED_STREAMS_MAX)
            .data_frame_budget(usize::MAX);
        Self { builder, pings }
    }

    /// `charge` names the account for requests that have not been read.
    pub async fn serve<F: Future<Output = Response<ChargedBody>> + Send + Unpin + 'static>(
        &self,
        socket: impl Connection,
        reads: ReadBudget,
        charge: Charge,
        stopping: &CancellationToken,
        answer: impl Fn(Request<Body>) -> F,
    ) -> io::Result<()> {
        let handshake = Box::pin(self.builder.handshake(socket));
        let mut connection = handshake.await.map_err(io::Error::other)?;
        let silence = self.pings.unanswered(connection.ping_pong(), &reads, || async {});
        // This polls only the one that has woken it, where `select!` would poll both at each read.
        let mut interruptions = FuturesUnordered::from_iter([
            silence.map(|()| Err(io::ErrorKind::TimedOut)).left_future(),
            stopping.cancelled().map(Ok).right_future(),
        ]);
        let mut turns = Turns::new();
        poll_fn(|cx| {
            while let Poll::Ready(Some(interruption)) = interruptions.poll_next_unpin(cx) {
                interruption?;
                connection.graceful_shutdown();
            }
            reads.begin_poll(turns.begin());
            while let Some(accepted) = ready!(connection.poll_accept(cx)) {
                let (request, respond) = accepted.map_err(io::Error::other)?;
                let (is_page, (head, stream)) = (!is_grpc(&request), request.into_parts());
                let (filler, body) = incoming_body::split(stream, charge.another());
                let body = Body::new(body.map_err(|_| Status::cancelled("the call has ended")));
                let response = answer(Request::from_parts(head, body));
                tokio::spawn(serve_stream(filler, response, is_page, respond));
                if turns.add_call() {
                    return pin!(tokio::task::yield_now()).poll(cx).map(Ok);
                }
            }
            Poll::Ready(Ok(()))
        })
        .await
    }
}

/// A reset, or the end of the connection, drops the call.
async fn serve_stream(
    mut filler: BodyFiller,
    mut response: impl Future<Output = Response<ChargedBody>> + Unpin,
    is_page: bool,
    mut respond: SendResponse<Bytes>,
) -> Result<(), h2::Error> {
    let mut sending = {
        let response = poll_fn(|cx| {
            let _ = filler.fill(cx)?;
            match response.poll_unpin(cx) {
                Poll::Ready(response) => Poll::Ready(Ok(response)),
                Poll::Pending => Poll::Ready(Err(h2::Error::from(ready!(respond.poll_reset(cx))?))),
            }
        });
        let mut response = response.await?;
        if is_page {
            complete_page(&mut response);
        }
        let (head, body) = response.into_parts();
        let stream = respond.send_response(Response::from_parts(head, ()), body.is_end_stream())?;
        if body.is_end_stream() {
            return Ok(());
        }
        BodySender::new(body, stream)
    };
    poll_fn(|cx| {
        let _ = filler.fill(cx)?;
        sending.poll(cx)
    })
    .await
}

fn complete_page(page: &mut Response<ChargedBody>) {
    let (length, headers) = (page.body().size_hint().exact(), page.headers_mut());
    remove_connection_headers(headers);
    if let Some(length @ 1..) = length {
        headers.entry(CONTENT_LENGTH).or_insert(length.into());
    }
}

/// HTTP/2 forbids them, and a page may have come over HTTP/1.
fn remove_connection_headers(headers: &mut HeaderMap) {
    for name in [CONNECTION, TE, TRANSFER_ENCODING, UPGRADE] {
        headers.remove(name);
    }
    headers.remove("keep-alive");
    headers.remove("proxy-connection");
}
