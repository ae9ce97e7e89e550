//! One connection to a server.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::select;
use h2::Reason;
use h2::client::{Builder, SendRequest};
use http::{Request, Response};
use http_body::Body as _;
use http_body_util::BodyExt;
use quorate_transport::Connection;
use tokio::runtime::Handle;
use tokio::sync::{Notify, oneshot};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tonic::body::Body;

use super::incoming_body::{self, BodyReader};
use super::input::POLL_FRAMES_MAX;
use super::outgoing_body::BodySender;
use super::{
    CONNECTION_WINDOW_BYTES, ConnectionInput, HEADER_BYTES_MAX, PingSettings, SEND_BUFFER_BYTES,
};
use crate::net::memory::Charge;

/// Until the server's settings have arrived. The protocol advises servers to allow this many.
const FIRST_STREAMS_MAX: usize = 100;

/// The connection is closed once this and its calls are gone.
pub struct Http2Client {
    sender: SendRequest<Bytes>,
    /// The connection's. Its streams' tasks must run between its polls.
    runtime: Handle,
    calls: TaskTracker,
    call_began: Arc<Notify>,
}

impl Http2Client {
    pub async fn handshake(
        socket: impl Connection + 'static,
        stream_window_bytes: u32,
        pings: PingSettings,
        pings_when_idle: bool,
    ) -> Result<Self, h2::Error> {
        let (socket, reads) = ConnectionInput::http_2(socket);
        let (sender, mut connection) = Builder::new()
            .enable_push(false)
            .initial_max_send_streams(FIRST_STREAMS_MAX)
            .max_header_list_size(HEADER_BYTES_MAX)
            .initial_window_size(stream_window_bytes)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_send_buffer_size(SEND_BUFFER_BYTES)
            .data_frame_budget(usize::MAX)
            // Answers to a burst of cancelled calls count as errors once h2 has forgotten those.
            .max_local_error_reset_streams(None)
            .handshake(socket)
            .await?;
        let (calls, call_began) = Default::default();
        let client = Self { sender, runtime: Handle::current(), calls, call_began };
        let (calls, call_began) = (client.calls.clone(), client.call_began.clone());
        tokio::spawn(async move {
            // etcd closes a connection that is pinged while it has no call.
            let allowed = || async {
                while !pings_when_idle && calls.is_empty() {
                    call_began.notified().await;
                }
            };
            let unanswered = pin!(pings.unanswered(connection.ping_pong(), &reads, allowed));
            let driver = poll_fn(|cx| {
                reads.begin_poll(POLL_FRAMES_MAX);
                Pin::new(&mut connection).poll(cx)
            });
            select(driver, unanswered).await;
        });
        Ok(client)
    }

    /// Also while the server is going away, and only finishes the calls that it has.
    pub fn is_closed(&self) -> bool {
        let ready = self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(ready, Poll::Ready(Err(_)))
    }

    /// Dropping the future, or the response's body, cancels the call. The caller accounts for the
    /// stream's window.
    pub async fn send(
        &self,
        request: Request<Body>,
    ) -> Result<Response<impl http_body::Body<Data = Bytes, Error = h2::Error> + use<>>, h2::Error>
    {
        let (respond, response) = oneshot::channel();
        let call = call(self.sender.clone(), request, respond);
        let task = AbortOnDropHandle::new(self.calls.spawn_on(call, &self.runtime));
        self.call_began.notify_one();
        let Ok(response) = response.await else {
            return Err(task.await.ok().and_then(Result::err).unwrap_or(Reason::CANCEL.into()));
        };
        Ok(response.map(|body| {
            body.map_frame(move |frame| {
                let _running = &task;
                frame
            })
        }))
    }
}

/// An error is one that came instead of the response's headers. A later one ends its body.
async fn call(
    mut sender: SendRequest<Bytes>,
    request: Request<Body>,
    respond: oneshot::Sender<Response<BodyReader>>,
) -> Result<(), h2::Error> {
    let (head, body) = request.into_parts();
    let is_empty = body.is_end_stream();
    let (response, stream) = sender.send_request(Request::from_parts(head, ()), is_empty)?;
    let mut sending = BodySender::new(body, stream);
    // A server may answer and stop reading. If the stream has failed, the response says so.
    let sent = poll_fn(|cx| if is_empty { Poll::Pending } else { sending.poll(cx) });
    let received = async {
        let (head, stream) = response.await?.into_parts();
        let (mut filler, body) = incoming_body::split(stream, Charge::default());
        let _ = respond.send(Response::from_parts(head, body));
        if let Err(error) = poll_fn(|cx| filler.fill(cx)).await {
            filler.fail(error);
        }
        Ok(())
    };
    tokio::select! {
        biased;
        result = sent.then(|_| pending()) => result,
        result = received => result,
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use h2::server::SendResponse;
    use http::HeaderMap;
    use tokio::io::AsyncReadExt;
    use tokio::sync::mpsc;
    use tokio::time::{Instant, sleep};
    use tonic::Status;

    use super::*;

    const PINGS: PingSettings =
        PingSettings { interval: Duration::from_secs(10), timeout: Duration::from_secs(20) };

    fn request() -> Request<Body> {
        Request::post("http://member/").body(Body::empty()).unwrap()
    }

    async fn connect() -> (Http2Client, mpsc::UnboundedReceiver<SendResponse<Bytes>>) {
        let ((near, far), (sender, calls)) =
            (tokio::io::duplex(1 << 20), mpsc::unbounded_channel());
        tokio::spawn(async move {
            let mut connection = h2::server::handshake(far).await.unwrap();
            while let Some(Ok((_, respond))) = connection.accept().await {
                sender.send(respond).unwrap();
            }
        });
        (Http2Client::handshake(near, 1 << 20, PINGS, false).await.unwrap(), calls)
    }

    #[tokio::test(start_paused = true)]
    async fn unread_frames_of_one_byte_are_merged_and_the_trailers_follow_them() {
        let (client, mut calls) = connect().await;
        let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, 0.into())]);
        let (response, ()) = tokio::join!(client.send(request()), async {
            let mut respond = calls.recv().await.unwrap();
            let mut stream = respond.send_response(Response::new(()), false).unwrap();
            (0..30_000).for_each(|_| stream.send_data("x".into(), false).unwrap());
            stream.send_trailers(trailers.clone()).unwrap();
            sleep(Duration::from_millis(1)).await;
        });
        let mut body = response.unwrap().into_body();
        for length in [16_384, 30_000 - 16_384] {
            assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap().len(), length);
        }
        assert_eq!(body.frame().await.unwrap().unwrap().into_trailers().unwrap(), trailers);
        assert!(body.frame().await.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn either_side_can_end_a_call_and_the_other_is_told() {
        let (client, mut calls) = connect().await;
        let mut begin = async || {
            let (response, stream) = tokio::join!(client.send(request()), async {
                calls.recv().await.unwrap().send_response(Response::new(()), false).unwrap()
            });
            (response.unwrap().into_body(), stream)
        };
        let (body, mut stream) = begin().await;
        drop(body);
        assert_eq!(poll_fn(|cx| stream.poll_reset(cx)).await.unwrap(), Reason::CANCEL);

        let (mut body, mut stream) = begin().await;
        stream.send_reset(Reason::INTERNAL_ERROR);
        assert_eq!(body.frame().await.unwrap().unwrap_err().reason(), Some(Reason::INTERNAL_ERROR));
        assert!(!client.is_closed());
    }

    #[tokio::test(start_paused = true)]
    async fn a_frozen_server_is_pinged_only_once_there_is_a_call_and_is_then_given_up() {
        let (near, mut far) = tokio::io::duplex(1 << 20);
        let client = Http2Client::handshake(near, 1 << 20, PINGS, false).await.unwrap();
        tokio::spawn(async move { far.read_to_end(&mut Vec::new()).await });
        sleep(10 * PINGS.timeout).await;
        assert!(!client.is_closed());
        let began = Instant::now();
        assert!(client.send(request()).await.is_err());
        assert_eq!((began.elapsed(), client.is_closed()), (PINGS.timeout, true));
    }
}
