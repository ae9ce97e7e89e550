//! The proxy's one connection to the cluster. It stays with a member until the connection is lost,
//! or the member says that it is stopping, is a learner or has no leader. The next call then dials
//! the endpoints in rotation. A call that may have reached a member is never sent again here.

use std::convert::Infallible;
use std::error::Error as StdError;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use futures_util::future::BoxFuture;
use http::uri::PathAndQuery;
use http::{Request, Response};
use http_body_util::BodyExt;
use quorate_model::Error;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tonic::Status;
use tonic::body::Body;

use crate::config::{ClientSettings, Url};
use crate::net::client::get_without_tls;
use crate::net::dial::Dialer;
use crate::net::http2::{Http2Client, PingSettings};

/// What a member may send ahead on one stream. The connection's own window is as good as endless,
/// so a stream that nobody reads holds up no other.
pub const STREAM_WINDOW_BYTES: usize = 256 << 10;
/// How long a call waits for any member to be reachable.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// With these a member says that another would do better.
const FAIL_OVER_ERRORS: [Error; 3] = [Error::NoLeader, Error::Stopped, Error::NotForLearners];

type UpstreamError = Box<dyn StdError + Send + Sync>;

#[derive(Clone)]
pub struct Upstream(Arc<UpstreamState>);

struct UpstreamState {
    settings: ClientSettings,
    pings_when_idle: bool,
    dialer: Dialer,
    endpoints: ArcSwap<Vec<Url>>,
    current: ArcSwapOption<MemberConnection>,
    /// Held while dialling. It counts the attempts, and so says which endpoint is next.
    attempts: Mutex<usize>,
}

struct MemberConnection {
    url: Url,
    sender: Http2Client,
    since: Instant,
}

impl Upstream {
    pub fn new(
        settings: ClientSettings,
        endpoints: Vec<Url>,
        pings_when_idle: bool,
    ) -> Result<Self, String> {
        let (dialer, attempts) = (
            Dialer::for_clients(settings.tls.clone())?,
            rand::random_range(..endpoints.len()).into(),
        );
        let (endpoints, current) = (ArcSwap::from_pointee(endpoints), ArcSwapOption::empty());
        Ok(Self(Arc::new(UpstreamState {
            settings,
            pings_when_idle,
            dialer,
            endpoints,
            current,
            attempts,
        })))
    }

    /// For the next time that it has to move.
    pub fn set_endpoints(&self, endpoints: Vec<Url>) {
        if !endpoints.is_empty() {
            self.0.endpoints.store(Arc::new(endpoints));
        }
    }

    pub async fn send(self, request: Request<Body>) -> Response<Body> {
        let sent = async {
            let member = tokio::time::timeout(CONNECT_TIMEOUT, self.connection()).await;
            let member =
                member.map_err(|_| Status::unavailable("grpcproxy: no member can be reached"))?;
            let response = member.sender.send(member.readdress(request)).await.map_err(lost)?;
            let mut response = response.map(|body| Body::new(body.map_err(lost)));
            Status::from_header_map(response.headers())
                .iter()
                .for_each(|status| self.fail_over_if_needed(&member, status));
            response.extensions_mut().insert(member);
            Ok(response)
        };
        sent.await.unwrap_or_else(Status::into_http)
    }

    /// For the status that ends a stream, given the extensions of its response.
    pub fn on_stream_error(&self, response: &http::Extensions, status: &Status) {
        response.get().into_iter().for_each(|member| self.fail_over_if_needed(member, status));
    }

    /// Moves on if the status calls for it. Calls that are under way on the connection go on.
    fn fail_over_if_needed(&self, member: &Arc<MemberConnection>, status: &Status) {
        let should_fail_over = Error::from_text(status.message())
            .is_some_and(|error| FAIL_OVER_ERRORS.contains(&error));
        // While no member has a leader, each refusal would otherwise cost a connection.
        if should_fail_over && member.since.elapsed() >= RETRY_PAUSE {
            self.0.current.compare_and_swap(&Some(member.clone()), None);
        }
    }

    async fn connection(&self) -> Arc<MemberConnection> {
        let open = || self.0.current.load_full().filter(|member| !member.sender.is_closed());
        if let Some(member) = open() {
            return member;
        }
        let (mut attempts, mut failures) = (self.0.attempts.lock().await, 0);
        loop {
            if let Some(member) = open() {
                return member;
            }
            let endpoints = self.0.endpoints.load_full();
            *attempts += 1;
            let url = &endpoints[*attempts % endpoints.len()];
            let dialled =
                tokio::time::timeout(self.0.settings.dial_timeout, self.connect(url)).await;
            match dialled.unwrap_or_else(|late| Err(late.into())) {
                Ok(sender) => {
                    tracing::info!(%url, "connected to a member");
                    let member = Arc::new(MemberConnection {
                        url: url.clone(),
                        sender,
                        since: Instant::now(),
                    });
                    self.0.current.store(Some(member.clone()));
                    return member;
                }
                Err(error) if failures < endpoints.len() => {
                    // On a task of its own, so that the next endpoint is tried meanwhile.
                    let (dialer, url, error) =
                        (self.0.dialer.clone(), url.clone(), error.to_string());
                    tokio::spawn(async move {
                        let error = dialer.diagnose(&url).await.unwrap_or(error);
                        tracing::warn!(%url, error, "cannot reach a member");
                    });
                }
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
            failures += 1;
        }
    }

    async fn connect(&self, url: &Url) -> Result<Http2Client, UpstreamError> {
        let ClientSettings { keepalive_time, keepalive_timeout, .. } = self.0.settings;
        let pings = PingSettings { interval: keepalive_time, timeout: keepalive_timeout };
        let (socket, window) = (self.0.dialer.dial(url).await?, STREAM_WINDOW_BYTES as u32);
        let sender = Http2Client::handshake(socket, window, pings, self.0.pings_when_idle).await?;
        // The kernel accepts connections even for a member that is frozen. Any answer will do.
        let check =
            Request::post(url.uri(PathAndQuery::from_static("/grpc.health.v1.Health/Check")))
                .header("content-type", "application/grpc");
        let check = check.header("te", "trailers").body(Body::new("\0\0\0\0\0".to_owned()))?;
        sender.send(check).await?;
        Ok(sender)
    }

    /// One of the member's HTTP pages.
    pub async fn page(&self, path: &'static str) -> Result<Response<Body>, UpstreamError> {
        let member = tokio::time::timeout(CONNECT_TIMEOUT, self.connection()).await?;
        if !member.url.tls {
            return get_without_tls(self.0.dialer.dial(&member.url).await?, &member.url, path)
                .await;
        }
        let request = Request::get(path).body(Body::empty())?;
        Ok(member.sender.send(member.readdress(request)).await?.map(Body::new))
    }
}

impl MemberConnection {
    fn readdress(&self, request: Request<Body>) -> Request<Body> {
        let (mut head, body) = request.into_parts();
        let path = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        (head.uri, head.extensions) = (self.url.uri(path), Default::default());
        Request::from_parts(head, body)
    }
}

/// As a client's own library would say of a member that went away.
fn lost(error: h2::Error) -> Status {
    Status::unavailable(format!("grpcproxy: the connection to the member was lost: {error}"))
}

impl tower::Service<Request<Body>> for Upstream {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let upstream = self.clone();
        Box::pin(async move { Ok(upstream.send(request).await) })
    }
}
