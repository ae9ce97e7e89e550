use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tonic::Status;

use super::*;

const PING_INTERVAL: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// A request that has reached the service, and where its response goes.
type ReceivedCall = (Body, tokio::sync::oneshot::Sender<Response<Body>>);

struct Fixture {
    server: Arc<PortServer>,
    serving: JoinHandle<io::Result<()>>,
    calls: mpsc::UnboundedReceiver<ReceivedCall>,
}

fn start() -> (Fixture, DuplexStream) {
    let settings = Settings {
        grpc_keepalive_interval: PING_INTERVAL,
        grpc_keepalive_timeout: PING_TIMEOUT,
        ..Settings::default()
    };
    let metrics = Metrics::default();
    let tls = Tls::for_clients(&settings, &metrics).unwrap();
    let server = PortServer::new(&settings, &metrics, tls, Vec::new(), TaskTracker::new());
    let ((near, far), (sender, calls)) = (tokio::io::duplex(16 << 20), mpsc::unbounded_channel());
    let answer = move |request: Request<Body>| -> BoxFuture<'static, _> {
        let (respond, response) = tokio::sync::oneshot::channel();
        sender.send((request.into_body(), respond)).unwrap();
        response.map(Result::unwrap_or_default).boxed()
    };
    let serving = server.clone();
    let serving = tokio::spawn(async move {
        serving.serve(Box::new(far), ClientAddress::Unix, None, answer).await
    });
    (Fixture { server, serving, calls }, near)
}

async fn connect() -> (Fixture, SendRequest<Bytes>) {
    let (fixture, socket) = start();
    let (client, connection) = h2::client::handshake(socket).await.unwrap();
    tokio::spawn(connection);
    (fixture, client)
}

impl Fixture {
    async fn call(
        &mut self,
        client: &SendRequest<Bytes>,
    ) -> (ResponseFuture, SendStream<Bytes>, ReceivedCall) {
        let request = Request::post("http://member/").body(()).unwrap();
        let mut client = client.clone().ready().await.unwrap();
        let (response, stream) = client.send_request(request, false).unwrap();
        (response, stream, self.calls.recv().await.unwrap())
    }
}

/// With the clock paused, this returns once no other task can go on.
async fn until_idle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

/// The preface, and empty settings.
const OPENING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

#[tokio::test(start_paused = true)]
async fn unread_frames_of_one_byte_are_merged_and_charged_and_none_is_lost() {
    let (mut fixture, client) = connect().await;
    let (_response, mut stream, (body, _respond)) = fixture.call(&client).await;
    let sent: Vec<_> = (0..50_000).map(|n| (n % 251) as u8).collect();
    sent.iter().for_each(|byte| stream.send_data(vec![*byte].into(), false).unwrap());
    stream.send_data(Bytes::new(), true).unwrap();
    until_idle().await;
    let held = fixture.server.budget.held_bytes();
    assert!((sent.len() - 4096..2 * sent.len()).contains(&held), "{held}");
    assert!(body.collect().await.unwrap().to_bytes() == sent);
    assert_eq!(fixture.server.budget.held_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn small_and_full_frames_keep_their_order() {
    let (mut fixture, client) = connect().await;
    let (_response, mut stream, (body, _respond)) = fixture.call(&client).await;
    let lengths = [1, 16_384, 16_383, 1, 1, 40_000, 9_000, 9_000, 16_384, 5];
    let frames = Vec::from_iter((0..).zip(lengths).map(|(byte, length)| vec![byte; length]));
    frames.iter().for_each(|frame| stream.send_data(frame.clone().into(), false).unwrap());
    stream.send_data(Bytes::new(), true).unwrap();
    until_idle().await;
    assert!(body.collect().await.unwrap().to_bytes() == frames.concat());
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_not_read_takes_its_window_and_holds_up_no_other() {
    let (mut fixture, client) = connect().await;
    let (mut calls, sent) = (Vec::new(), Bytes::from(vec![7; 3 << 20]));
    for _ in 0..10 {
        let (response, mut stream, call) = fixture.call(&client).await;
        stream.send_data(sent.clone(), true).unwrap();
        calls.push((response, call));
    }
    until_idle().await;
    assert!((10 << 20..11 << 20).contains(&fixture.server.budget.held_bytes()));
    let (_response, (body, _respond)) = calls.pop().unwrap();
    assert!(body.collect().await.unwrap().to_bytes() == sent);
}

#[tokio::test(start_paused = true)]
async fn a_reset_drops_the_call_and_half_a_request_never_looks_whole() {
    let (mut fixture, client) = connect().await;
    for (reason, is_whole) in [(Reason::CANCEL, true), (Reason::NO_ERROR, false)] {
        let (_response, mut stream, (body, mut respond)) = fixture.call(&client).await;
        stream.send_data("part".into(), is_whole).unwrap();
        until_idle().await;
        stream.send_reset(reason);
        respond.closed().await;
        assert_eq!(body.collect().await.is_ok(), is_whole);
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_cancelled_calls_keeps_the_connection() {
    let ((fixture, mut socket), mut frames) = (start(), OPENING.to_vec());
    for id in (1..40_000_u32).step_by(2).map(u32::to_be_bytes) {
        // The headers of GET http:/, and RST_STREAM with CANCEL.
        frames.extend([&[0, 0, 3, 1, 5][..], &id, &[0x82, 0x86, 0x84]].concat());
        frames.extend([&[0, 0, 4, 3, 0][..], &id, &[0, 0, 0, 8]].concat());
    }
    socket.write_all(&frames).await.unwrap();
    until_idle().await;
    assert_eq!((fixture.calls.len(), fixture.serving.is_finished()), (20_000, false));
}

#[tokio::test(start_paused = true)]
async fn a_page_loses_its_connection_headers_and_one_that_fails_is_reset() {
    let (mut fixture, client) = connect().await;
    let (response, _stream, (_, respond)) = fixture.call(&client).await;
    let page = Response::builder().header("connection", "close").header("keep-alive", "max=1");
    respond.send(page.body(Body::new("text".to_owned())).unwrap()).unwrap();
    let (head, mut body) = response.await.unwrap().into_parts();
    assert_eq!(Vec::from_iter(head.headers.keys()), ["date", "content-length"]);
    assert_eq!(body.data().await.unwrap().unwrap(), "text");
    assert!(body.is_end_stream());

    let (response, _stream, (_, respond)) = fixture.call(&client).await;
    let failure = async {
        until_idle().await;
        Err::<Frame<Bytes>, _>(Status::aborted(""))
    };
    respond.send(Response::new(Body::new(StreamBody::new(stream::once(failure))))).unwrap();
    let failure = response.await.unwrap().into_body().data().await.unwrap().unwrap_err();
    assert_eq!(failure.reason(), Some(Reason::INTERNAL_ERROR));
}

#[tokio::test(start_paused = true)]
async fn only_a_client_that_answers_no_ping_loses_an_idle_connection() {
    let ((answering, _client), (silent, mut socket)) = (connect().await, start());
    socket.write_all(OPENING).await.unwrap();
    let began = Instant::now();
    socket.read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(began.elapsed(), PING_INTERVAL + PING_TIMEOUT);
    assert_eq!(silent.serving.await.unwrap().unwrap_err().kind(), io::ErrorKind::TimedOut);
    tokio::time::sleep(10 * PING_INTERVAL).await;
    assert!(!answering.serving.is_finished());
}

#[tokio::test(start_paused = true)]
async fn half_a_preface_is_given_up() {
    let ((fixture, mut socket), began) = (start(), Instant::now());
    socket.write_all(&OPENING[..10]).await.unwrap();
    assert_eq!(fixture.serving.await.unwrap().unwrap_err().kind(), io::ErrorKind::TimedOut);
    assert_eq!(began.elapsed(), FIRST_REQUEST_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn stopping_refuses_new_calls_and_waits_for_those_in_flight() {
    let (mut fixture, client) = connect().await;
    let (response, _stream, (_, respond)) = fixture.call(&client).await;
    fixture.server.stopping.cancel();
    until_idle().await;
    assert!(client.ready().await.unwrap_err().is_go_away());
    respond.send(Response::default()).unwrap();
    assert!(response.await.unwrap().status().is_success());
    fixture.serving.await.unwrap().unwrap();
}
