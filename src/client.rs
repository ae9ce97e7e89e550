//! A gRPC connection to another server's client port, Quorate's or etcd's.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use quorate_proto::etcdserverpb::AuthenticateRequest;
use quorate_proto::etcdserverpb::auth_client::AuthClient;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::{Interceptor, interceptor::InterceptedService};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

use crate::config::{ClientSettings, Url};
use crate::sockets;
use crate::tls::Tls;

pub type Connection = InterceptedService<Channel, Token>;

#[derive(Clone)]
pub struct Token(Option<AsciiMetadataValue>);

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            request.metadata_mut().insert("token", token.clone());
        }
        Ok(request)
    }
}

pub struct Dialling {
    settings: ClientSettings,
    tls: Arc<Tls>,
}

impl Dialling {
    pub fn new(settings: ClientSettings) -> Result<Self, String> {
        Ok(Self { tls: Tls::for_dialling(settings.tls.clone())?, settings })
    }

    /// Logs in, if there is a user and the server wants one.
    pub async fn connect(&self, endpoint: &str) -> Result<Connection, Status> {
        let channel = self.channel(self.settings.url(endpoint).map_err(Status::unknown)?);
        let Some((name, password)) = self.settings.login.clone() else {
            return Ok(InterceptedService::new(channel, Token(None)));
        };
        let request = AuthenticateRequest { name, password: password.0 };
        let token = match AuthClient::new(channel.clone()).authenticate(request).await {
            Ok(response) => response.into_inner().token.parse().ok(),
            Err(refusal) if refusal.code() == tonic::Code::FailedPrecondition => None,
            Err(refusal) => return Err(refusal),
        };
        Ok(InterceptedService::new(channel, Token(token)))
    }

    /// It dials at the first call, and again whenever the connection has been lost.
    fn channel(&self, url: Url) -> Channel {
        let (settings, tls) = (&self.settings, self.tls.clone());
        let mut endpoint = Endpoint::from_static("http://localhost");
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
            let (url, tls) = (url.clone(), tls.clone());
            async move {
                let socket = sockets::dial(&url, None).await?;
                let socket = if url.tls { tls.connect(socket, url.host()).await? } else { socket };
                io::Result::Ok(TokioIo::new(socket))
            }
        }))
    }
}

/// tonic says "transport error", and leaves the reason at the end of the chain.
pub fn cause(status: &Status) -> String {
    let sources = std::iter::successors(status.source(), |error| (*error).source());
    sources.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}
