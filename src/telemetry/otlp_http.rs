//! Posts the OTLP exporter's requests through our own dialler, so that TLS is as it is for gRPC.

use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use opentelemetry_http::{HttpClient, HttpError};
use tokio::runtime::Handle;

use crate::config::Url;
use crate::net::dial::Dialer;

const RESPONSE_BYTES_MAX: usize = 1 << 20;

/// Each request has a connection of its own. There are a few in a second at most.
#[derive(Clone)]
pub struct CollectorClient {
    pub dialer: Dialer,
    pub url: Url,
    pub timeout: Duration,
    /// The exporter's own thread has none.
    pub runtime: Handle,
}

impl std::fmt::Debug for CollectorClient {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("CollectorClient").field(&self.url).finish()
    }
}

impl CollectorClient {
    async fn post(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
        request.headers_mut().insert(HOST, self.url.authority().as_str().parse()?);
        let socket = TokioIo::new(self.dialer.dial(&self.url).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
        let _connection = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
        let (head, body) = sender.send_request(request.map(Full::new)).await?.into_parts();
        let body = Limited::new(body, RESPONSE_BYTES_MAX).collect().await?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

#[tonic::async_trait]
impl HttpClient for CollectorClient {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let client = self.clone();
        let posting =
            async move { tokio::time::timeout(client.timeout, client.post(request)).await };
        self.runtime.spawn(posting).await??
    }
}
