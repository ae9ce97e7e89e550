//! The peer port. A connection begins as HTTP, so that anything else that answers there can be told
//! apart, and is then upgraded to the transport's frames.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use futures_util::future::BoxFuture;
use http::header::{CONNECTION, HOST, UPGRADE};
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use quorate_messages::Halt;
use quorate_transport::{Accepted, Connection, Network};

use super::sockets::{self, Listener};
use super::threads::Thread;
use crate::config::Url;
use crate::tls::Tls;

const PATH: &str = "/quorate/peer";
const PROTOCOL: HeaderValue = HeaderValue::from_static("quorate-peer");
const UPGRADE_OPTION: HeaderValue = HeaderValue::from_static("upgrade");
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);

pub fn listen(
    listeners: Vec<Listener>,
    tls: &Arc<Tls>,
    mesh: Recipient<Accepted>,
    thread: &Thread,
    halt: &Halt,
) {
    for listener in listeners {
        let (tls, mesh, halt) = (listener.tls.then(|| tls.clone()), mesh.clone(), halt.clone());
        thread.spawn(async move {
            let serve = |accepted| drop(tokio::spawn(serve(accepted, tls.clone(), mesh.clone())));
            halt.raise(listener.accept_each(serve).await);
        });
    }
}

async fn serve(
    accepted: sockets::Accepted,
    tls: Option<Arc<Tls>>,
    mesh: Recipient<Accepted>,
) -> io::Result<()> {
    let (from, mut socket) = (accepted.from, accepted.into_peer()?);
    if let Some(tls) = tls {
        (socket, _) = tls.accept(socket, from).await?;
    }
    let service = hyper::service::service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(answer(request, mesh.clone())))
    });
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let connection = server.serve_connection(TokioIo::new(socket), service);
    connection.with_upgrades().await.map_err(io::Error::other)
}

fn answer(request: Request<Incoming>, mesh: Recipient<Accepted>) -> Response<String> {
    let mut response = Response::new(String::new());
    if request.uri().path() == PATH && request.headers().get(UPGRADE) == Some(&PROTOCOL) {
        tokio::spawn(async move {
            if let Ok(upgraded) = hyper::upgrade::on(request).await {
                mesh.do_send(Accepted(Box::new(TokioIo::new(upgraded))));
            }
        });
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        response.headers_mut().extend([(CONNECTION, UPGRADE_OPTION), (UPGRADE, PROTOCOL)]);
    } else if request.uri().path() == "/version" {
        *response.body_mut() = crate::api::version_json();
    } else {
        *response.status_mut() = StatusCode::NOT_FOUND;
        *response.body_mut() = "This is a Quorate member's peer port.\n".to_owned();
    }
    response
}

pub struct Dialer(pub Arc<Tls>);

impl Network for Dialer {
    fn connect<'a>(&'a self, peer_url: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Connection>>> {
        Box::pin(async move {
            let url = Url::new(peer_url).map_err(io::Error::other)?;
            let mut socket = sockets::dial_peer(&url).await?;
            if url.tls {
                socket = self.0.connect(socket, url.host()).await?;
            }
            // hyper says only that the connection failed. Its source says that a peer refused our certificate.
            upgrade(socket).await.map_err(|error| {
                io::Error::other(error.source().map_or(error.to_string(), ToString::to_string))
            })
        })
    }
}

async fn upgrade(
    connection: Box<dyn Connection>,
) -> Result<Box<dyn Connection>, Box<dyn std::error::Error + Send + Sync>> {
    let (mut sender, driver) =
        hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
    let _driver = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(driver.with_upgrades()));
    let request = Request::get(PATH)
        .header(HOST, "peer")
        .header(CONNECTION, UPGRADE_OPTION)
        .header(UPGRADE, PROTOCOL)
        .body(String::new())?;
    let response = sender.send_request(request).await?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        let status = response.status();
        return Err(format!(
            "it answers {status}, so it is not a Quorate member's peer port; \
             etcd and Quorate members cannot share a cluster"
        )
        .into());
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
}
