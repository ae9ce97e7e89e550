//! Hands a request to its service, counts its messages, and charges them to the connection's memory.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;

use super::message_counter::MessageCounter;
use super::methods::Method;
use super::notes::CallNotes;
use crate::net::memory::{Charge, OVERHEAD_BYTES};

/// What a call holds of its client's memory, until its service has answered and its body is gone.
pub fn charge(request: &Request<Body>) -> Arc<Mutex<Charge>> {
    let mut charge = Charge::on_connection(request.extensions());
    charge.set(OVERHEAD_BYTES);
    Arc::new(Mutex::new(charge))
}

pub fn serve(
    method: &Arc<Method>,
    mut request: Request<Body>,
    charge: &Arc<Mutex<Charge>>,
    notes: &CallNotes,
) -> impl Future<Output = Response<Body>> + Unpin + use<> {
    // As in Go, replies are compressed for the client that compresses its requests.
    if !request.headers().contains_key("grpc-encoding") {
        request.headers_mut().remove("grpc-accept-encoding");
    }
    let counted = |body| Received {
        body,
        method: method.clone(),
        counter: MessageCounter::default(),
        charge: charge.clone(),
        notes: notes.clone(),
    };
    (method.service)(request.map(|body| Body::new(counted(body)))).map(|Ok(response)| response)
}

/// A request's body.
struct Received {
    body: Body,
    method: Arc<Method>,
    counter: MessageCounter,
    /// Shared with the call, since a message outlives the body that brought it.
    charge: Arc<Mutex<Charge>>,
    notes: CallNotes,
}

impl http_body::Body for Received {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { body, method, counter, charge, notes } = &mut *self;
        let frame = ready!(Pin::new(body).poll_frame(cx));
        if let Some(Ok(frame)) = &frame {
            counter.count(frame, &method.received);
            let mut notes = notes.lock();
            (notes.requests, notes.request_bytes) = (counter.messages, counter.bytes);
        }
        charge.lock().unwrap_or_else(PoisonError::into_inner).set(OVERHEAD_BYTES + counter.largest);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
