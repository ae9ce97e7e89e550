//! Counts the messages in a gRPC body, and their bytes, as its frames go by.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body::Frame;
use prometheus::IntCounter;
use tonic::Status;
use tonic::body::Body;

use super::methods::Method;
use crate::api::ledger::{Charge, OVERHEAD_BYTES};

/// A flag, and then the message's length.
const PREFIX_BYTES: usize = 5;

/// One direction's counters.
pub struct Flow {
    pub messages: IntCounter,
    pub bytes: IntCounter,
}

#[derive(Default)]
pub struct Tally {
    prefix: [u8; PREFIX_BYTES],
    prefix_seen: usize,
    /// What is still to come of the current message.
    owed: usize,
    /// The most that has been seen of any one message.
    largest: usize,
}

impl Tally {
    pub fn count(&mut self, frame: &Frame<Bytes>, flow: &Flow) {
        let mut rest: &[u8] = frame.data_ref().map_or(&[], |data| data);
        loop {
            let paid = self.owed.min(rest.len());
            flow.bytes.inc_by(paid as u64);
            self.owed -= paid;
            if paid > 0 {
                self.largest = self.largest.max(self.length() - self.owed);
            }
            let taken = (PREFIX_BYTES - self.prefix_seen).min(rest.len() - paid);
            self.prefix[self.prefix_seen..][..taken].copy_from_slice(&rest[paid..][..taken]);
            (self.prefix_seen, rest) = (self.prefix_seen + taken, &rest[paid + taken..]);
            if self.prefix_seen < PREFIX_BYTES {
                return;
            }
            (self.prefix_seen, self.owed) = (0, self.length());
            flow.messages.inc();
        }
    }

    fn length(&self) -> usize {
        let [_, length @ ..] = self.prefix;
        u32::from_be_bytes(length) as usize
    }
}

/// What a call holds of its client's memory, until its service has answered and its body is gone.
pub fn charge(request: &Request<Body>) -> Arc<Mutex<Charge>> {
    let mut charge = Charge::beside(request.extensions());
    charge.set(OVERHEAD_BYTES);
    Arc::new(Mutex::new(charge))
}

/// Hands a request to its service, with its messages counted and charged.
pub fn serve(
    method: &Arc<Method>,
    mut request: Request<Body>,
    charge: &Arc<Mutex<Charge>>,
) -> impl Future<Output = Response<Body>> + Unpin + use<> {
    // As in Go, replies are compressed for the client that compresses its requests.
    if !request.headers().contains_key("grpc-encoding") {
        request.headers_mut().remove("grpc-accept-encoding");
    }
    let counted = |body| Received {
        body,
        method: method.clone(),
        tally: Tally::default(),
        charge: charge.clone(),
    };
    (method.service)(request.map(|body| Body::new(counted(body)))).map(|Ok(response)| response)
}

/// A request's body.
struct Received {
    body: Body,
    method: Arc<Method>,
    tally: Tally,
    /// Shared with the call, since a message outlives the body that brought it.
    charge: Arc<Mutex<Charge>>,
}

impl http_body::Body for Received {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Self { body, method, tally, charge } = &mut *self;
        let frame = ready!(Pin::new(body).poll_frame(cx));
        frame.iter().flatten().for_each(|frame| tally.count(frame, &method.received));
        charge.lock().unwrap_or_else(PoisonError::into_inner).set(OVERHEAD_BYTES + tally.largest);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_counted_wherever_the_frames_are_cut() {
        let body = b"\0\0\0\0\x03abc\0\0\0\0\0\0\0\0\0\x01z";
        for frame_bytes in 1..=body.len() {
            let counter = || IntCounter::new("n", "n").unwrap();
            let (flow, mut tally) =
                (Flow { messages: counter(), bytes: counter() }, Tally::default());
            body.chunks(frame_bytes).for_each(|data| tally.count(&Frame::data(data.into()), &flow));
            assert_eq!((flow.messages.get(), flow.bytes.get(), tally.largest), (3, 4, 3));
        }
    }
}
