//! Follows a call to its end, which for a stream is the last frame of the response's body.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Extensions, HeaderMap, Response};
use http_body::Frame;
use quorate_model::Error;
use quorate_model::text::shorten;
use quorate_runtime::{Span, Stage, Stopwatch, Timeline};
use tonic::body::Body;
use tonic::{Code, Status};

use super::activity::Totals;
use super::ended::Ended;
use super::message_counter::MessageCounter;
use super::methods::Method;
use super::notes::{CallNotes, Notes};
use super::observers::Observers;

/// How often a stream that is busy adds to the member's activity.
const STREAM_REPORT_INTERVAL: Duration = Duration::from_millis(500);

/// Counts the call, ends its span and tells the observers when it is dropped.
pub struct Call {
    method: Arc<Method>,
    /// From the service's answer until its last byte is with the connection.
    replying: Span,
    span: Span,
    timeline: Timeline,
    pub notes: CallNotes,
    observers: Arc<Observers>,
    /// A call that is dropped before it has a status was given up by its client.
    code: Code,
    error: String,
    sent: MessageCounter,
    /// What a stream has added to the activity so far, and when it last did.
    reported: Totals,
    reported_at: Option<Stopwatch>,
}

impl Call {
    pub fn begin(
        method: Arc<Method>,
        request: &Extensions,
        span: Span,
        timeline: Timeline,
        observers: Arc<Observers>,
    ) -> Self {
        let notes = observers.begin_notes(request.get().copied().unwrap_or_default(), &span).into();
        let (replying, error, sent, reported, reported_at) = Default::default();
        let code = Code::Cancelled;
        Self {
            method,
            replying,
            span,
            timeline,
            notes,
            observers,
            code,
            error,
            sent,
            reported,
            reported_at,
        }
    }

    /// The service is to run in it, so that what the service logs joins the call's trace.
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
        self.timeline.enter(Stage::Reply);
        if interruption.is_none() {
            self.replying = self.span.child("rpc.reply");
        }
        response.map(|body| Body::new(Followed { call: self, body: Some(body), interruption }))
    }

    /// False if the headers hold no status.
    fn note_status(&mut self, headers: &mut HeaderMap) -> bool {
        let Some(code) = code(headers) else { return false };
        self.code = code;
        if code != Code::Ok
            && let Some(status) = Status::from_header_map(headers)
        {
            let reworded =
                as_etcd_says(&status).filter(|status| status.add_header(headers).is_ok());
            let status = reworded.unwrap_or(status);
            (self.code, self.error) = (status.code(), shorten(status.message()));
        }
        true
    }

    /// What has not been added to the activity yet.
    fn unreported(&self, notes: &Notes) -> Totals {
        let calls = if self.method.descriptor.is_client_streaming() { notes.requests } else { 1 };
        let bytes = notes.request_bytes + self.sent.bytes;
        let (calls, bytes) = (calls - self.reported.calls, bytes - self.reported.bytes);
        Totals { calls, bytes, ..Totals::default() }
    }

    fn report_stream(&mut self) {
        if self.reported_at.is_none_or(|at| at.elapsed() >= STREAM_REPORT_INTERVAL) {
            let notes = self.notes.lock();
            let more = self.unreported(&notes);
            self.observers.activity.add(self.method.descriptor.name(), &notes, more);
            self.reported.add(more);
            self.reported_at = Some(Stopwatch::start());
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let (method, code, spent) = (&*self.method, self.code, self.timeline.so_far());
        method.count_ended(code, spent.total());
        let notes = &*self.notes.lock();
        let (error, response_bytes) = (&*self.error, self.sent.bytes);
        let ended = Ended { method, notes, code, error, spent, response_bytes };
        let time_us = if method.may_last() { 0 } else { spent.total().as_micros() as u64 };
        let (errors, refusals) =
            (ended.has_failed().into(), (code == Code::ResourceExhausted).into());
        let last = Totals { time_us, errors, refusals, ..self.unreported(notes) };
        notes.rates.iter().for_each(|(meter, _)| meter.add_response(response_bytes));
        self.observers.activity.add(method.descriptor.name(), notes, last);
        self.observers.call_ended(&ended, &mut self.span);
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
        let _entered = call.span.enter();
        // A body waits only between two messages, so a stream can end whenever it does.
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
        call.sent.count(&frame, &call.method.sent);
        if call.method.descriptor.is_server_streaming() {
            call.report_stream();
        }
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
