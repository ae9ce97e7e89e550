//! A gRPC connection to another server's client port, Quorate's or etcd's.

use std::error::Error;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use quorate_proto::etcdserverpb::AuthenticateRequest;
use quorate_proto::etcdserverpb::auth_client::AuthClient;
use quorate_transport::Connection;
use tonic::body::Body;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};
use tower::ServiceExt;

use crate::config::{ClientSettings, Url};
use crate::net::dial::Dialer;

/// The least that Go's gRPC allows. By default a server that has nothing to send closes a connection
/// on which pings come less than five seconds apart.
const STREAM_KEEPALIVE_TIME_MIN: Duration = Duration::from_secs(10);
const PAGE_BYTES_MAX: usize = 16 << 20;
const PAGE_TIMEOUT: Duration = Duration::from_secs(10);

pub type GrpcChannel = InterceptedService<Channel, TokenInterceptor>;

#[derive(Clone)]
pub struct TokenInterceptor(Option<AsciiMetadataValue>);

impl Interceptor for TokenInterceptor {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            request.metadata_mut().insert("token", token.clone());
        }
        Ok(request)
    }
}

pub struct GrpcConnector {
    pub settings: ClientSettings,
    dialer: Dialer,
    /// A learner logs nobody in, and takes the token that another member gave.
    last_token: Mutex<Option<AsciiMetadataValue>>,
}

impl GrpcConnector {
    pub fn new(settings: ClientSettings) -> Result<Self, String> {
        Ok(Self {
            dialer: Dialer::for_clients(settings.tls.clone())?,
            settings,
            last_token: Mutex::default(),
        })
    }

    /// Logs in, if there is a user and the server wants one.
    pub async fn connect(&self, endpoint: &str) -> Result<GrpcChannel, Status> {
        let channel = self.channel(self.settings.url(endpoint).map_err(Status::unknown)?);
        let Some((name, password)) = self.settings.login.clone() else {
            return Ok(InterceptedService::new(channel, TokenInterceptor(None)));
        };
        let request = AuthenticateRequest { name, password: password.0 };
        let token = match AuthClient::new(channel.clone()).authenticate(request).await {
            Ok(response) => response.into_inner().token.parse().ok(),
            // Authentication is off.
            Err(refusal) if refusal.code() == tonic::Code::FailedPrecondition => None,
            Err(refusal) => return Err(refusal),
        };
        let mut last = self.last_token.lock().unwrap_or_else(PoisonError::into_inner);
        *last = token.or(last.take());
        Ok(InterceptedService::new(channel, TokenInterceptor(last.clone())))
    }

    /// For calls that may take any time. Pings still find out if a server has gone.
    pub fn without_request_timeout(&self) -> Self {
        let mut connector = self.for_idle_streams();
        connector.settings.request_timeout = Duration::ZERO;
        connector
    }

    /// The request timeout still bounds the wait for a response to begin.
    pub fn for_idle_streams(&self) -> Self {
        let mut settings = self.settings.clone();
        if !settings.keepalive_time.is_zero() {
            settings.keepalive_time = settings.keepalive_time.max(STREAM_KEEPALIVE_TIME_MIN);
        }
        Self { settings, dialer: self.dialer.clone(), last_token: Mutex::default() }
    }

    /// Without a timeout, and with the token of the last `connect`.
    pub fn connect_for_stream(&self, endpoint: &str) -> Result<GrpcChannel, String> {
        let channel = self.without_request_timeout().channel(self.settings.url(endpoint)?);
        let token = self.last_token.lock().unwrap_or_else(PoisonError::into_inner).clone();
        Ok(InterceptedService::new(channel, TokenInterceptor(token)))
    }

    pub fn has_login(&self) -> bool {
        self.settings.login.is_some()
    }

    /// See [`Dialer::diagnose`].
    pub async fn diagnose(&self, endpoint: &str) -> Option<String> {
        self.dialer.diagnose(&self.settings.url(endpoint).ok()?).await
    }

    /// One of a member's HTTP pages, over a connection of its own.
    pub async fn page(&self, endpoint: &str, path: &'static str) -> Result<String, String> {
        let url = self.settings.url(endpoint)?;
        if url.tls {
            return get(&InterceptedService::new(self.channel(url), TokenInterceptor(None)), path)
                .await;
        }
        let socket = self.dialer.dial(&url).await.map_err(|error| error.to_string())?;
        let response = get_without_tls(socket, &url, path).await;
        text_of(response.map_err(|error| error.to_string())?).await
    }

    /// It dials at the first call, and again whenever the connection has been lost.
    pub fn channel(&self, url: Url) -> Channel {
        let (settings, dialer) = (&self.settings, self.dialer.clone());
        // Requests name the origin. tonic must not see `https` as the address, or it would add TLS.
        let origin = url.uri(PathAndQuery::from_static("/"));
        let mut endpoint = Endpoint::from_static("http://localhost").origin(origin);
        let is_set = |duration: &Duration| !duration.is_zero();
        if is_set(&settings.dial_timeout) {
            endpoint = endpoint.connect_timeout(settings.dial_timeout);
        }
        if is_set(&settings.request_timeout) {
            endpoint = endpoint.timeout(settings.request_timeout);
        }
        if is_set(&settings.keepalive_time) && is_set(&settings.keepalive_timeout) {
            endpoint = endpoint
                .http2_keep_alive_interval(settings.keepalive_time)
                .keep_alive_timeout(settings.keepalive_timeout);
        }
        endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
            let (url, dialer) = (url.clone(), dialer.clone());
            async move { dialer.dial(&url).await.map(TokioIo::new) }
        }))
    }
}

/// A page from the same port, over the same connection.
async fn get(connection: &GrpcChannel, path: &'static str) -> Result<String, String> {
    let mut request = http::Request::new(Body::empty());
    *request.uri_mut() = http::Uri::from_static(path);
    let response = connection.clone().oneshot(request).await;
    let response = response.map_err(|error| cause(&Status::from_error(error.into())))?;
    text_of(response.map(Body::new)).await
}

/// Without TLS, etcd takes all of HTTP/2 for gRPC.
pub async fn get_without_tls(
    socket: Box<dyn Connection>,
    url: &Url,
    path: &'static str,
) -> Result<http::Response<Body>, Box<dyn Error + Send + Sync>> {
    let request = http::Request::get(path).header("host", url.authority().as_str());
    let (mut sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request.body(Body::empty())?).await?.map(Body::new))
}

async fn text_of(response: http::Response<Body>) -> Result<String, String> {
    if !response.status().is_success() {
        return Err(response.status().to_string());
    }
    let page = Limited::new(response.into_body(), PAGE_BYTES_MAX).collect();
    let page = tokio::time::timeout(PAGE_TIMEOUT, page).await.map_err(|late| late.to_string())?;
    Ok(String::from_utf8_lossy(&page.map_err(|error| error.to_string())?.to_bytes()).into_owned())
}

/// tonic says "transport error", and leaves the reason at the end of the chain.
pub fn cause(status: &Status) -> String {
    let sources = std::iter::successors(status.source(), |error| (*error).source());
    let Some(root) = sources.last() else { return status.message().to_owned() };
    let in_http2 = root.downcast_ref::<h2::Error>();
    let in_socket = in_http2.map_or_else(|| root.downcast_ref(), h2::Error::get_io);
    let is_cut = in_socket.map(std::io::Error::kind).is_some_and(|kind| {
        matches!(kind, std::io::ErrorKind::BrokenPipe | std::io::ErrorKind::ConnectionReset)
    });
    if is_cut || in_http2.is_some_and(|error| error.reason() == Some(h2::Reason::FRAME_SIZE_ERROR))
    {
        return "the connection ended without an answer in gRPC; is this a running member's client port, and not its peer or metrics port?".to_owned();
    }
    root.to_string()
}
