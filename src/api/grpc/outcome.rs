//! Follows a call to its end, which for a stream is the last frame of the response's body.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Response};
use http_body::Frame;
use quorate_messages::{Error, TraceContext};
use tonic::body::Body;
use tonic::{Code, Status};
use tracing::Span;
use tracing::field::Empty;

use super::methods::Method;

/// Counts the call and ends its span when it is dropped.
pub struct Call {
    method: Arc<Method>,
    span: Span,
    /// A call that is dropped before it has a status was given up by its client.
    code: Code,
}

impl Call {
    pub fn begin(method: Arc<Method>, parent: Option<TraceContext>) -> Self {
        method.started.inc();
        let span = parent.map_or_else(Span::none, |parent| {
            let (service, name) = (method.descriptor.parent_service(), method.descriptor.name());
            let span = tracing::info_span!(
                target: TraceContext::TARGET,
                parent: None,
                "rpc",
                otel.name = format!("{}/{name}", service.full_name()),
                otel.kind = "server",
                rpc.system = "grpc",
                rpc.service = service.full_name(),
                rpc.method = name,
                rpc.grpc.status_code = Empty,
            );
            parent.adopt(&span);
            span
        });
        Self { method, span, code: Code::Cancelled }
    }

    pub fn span(&self) -> &Span {
        &self.span
    }

    pub fn follow(
        mut self,
        mut response: Response<Body>,
        interruption: Option<BoxFuture<'static, Error>>,
    ) -> Response<Body> {
        if self.note_status(response.headers_mut()) {
            return response;
        }
        response.map(|body| Body::new(Followed { call: self, body: Some(body), interruption }))
    }

    /// False if the headers hold no status.
    fn note_status(&mut self, headers: &mut HeaderMap) -> bool {
        let Some(code) = code(headers) else { return false };
        self.code = code;
        if code != Code::Ok
            && let Some(status) = Status::from_header_map(headers).as_ref().and_then(as_etcd_says)
            && status.add_header(headers).is_ok()
        {
            self.code = status.code();
        }
        true
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.method.count_ended(self.code);
        self.span.record("rpc.grpc.status_code", self.code as i64);
    }
}

fn code(headers: &HeaderMap) -> Option<Code> {
    headers.get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()))
}

pub fn is_unavailable(response: &Response<Body>) -> bool {
    code(response.headers()) == Some(Code::Unavailable)
}

/// tonic refuses some messages before a service sees them, and words that in its own way.
fn as_etcd_says(status: &Status) -> Option<Status> {
    if status.code() == Code::Internal && status.message().ends_with("recursion limit reached") {
        return Some(Error::NestedTooDeeply.into());
    }
    let sizes = status.message().strip_prefix("Error, decoded message length too large: found ")?;
    let (found, limit) = sizes.strip_suffix(" bytes")?.split_once(" bytes, the limit is: ")?;
    let text = format!("grpc: received message larger than max ({found} vs. {limit})");
    Some(Status::resource_exhausted(text))
}

struct Followed {
    call: Call,
    /// `None` once the trailers are out.
    body: Option<Body>,
    interruption: Option<BoxFuture<'static, Error>>,
}

impl http_body::Body for Followed {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { call, body, interruption } = &mut *self;
        let Some(source) = body else { return Poll::Ready(None) };
        // tonic puts only whole messages into a frame, so a stream can end between any two.
        let mut frame = match Pin::new(source).poll_frame(cx) {
            Poll::Ready(Some(Ok(frame))) => frame,
            Poll::Ready(end) => return Poll::Ready(end),
            Poll::Pending => {
                let Some(interruption) = interruption else { return Poll::Pending };
                let mut trailers = HeaderMap::new();
                Status::from(ready!(interruption.poll_unpin(cx))).add_header(&mut trailers)?;
                Frame::trailers(trailers)
            }
        };
        if let Some(trailers) = frame.trailers_mut() {
            call.note_status(trailers);
            *body = None;
        }
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_none()
    }
}
