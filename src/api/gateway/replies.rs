//! Turns a gRPC response into JSON, and that into an HTTP response.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prost_reflect::MessageDescriptor;
use tonic::codec::{DecodeBuf, Decoder};
use tonic::{Code, Status, Streaming};

use super::{Replies, json};

struct ToJson(MessageDescriptor);

impl Decoder for ToJson {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        json::from_protobuf(message.copy_to_bytes(message.remaining()), &self.0).map(Some)
    }
}

pub fn as_json(response: http::Response<tonic::body::Body>, output: MessageDescriptor) -> Replies {
    if let Some(refusal) = Status::from_header_map(response.headers()) {
        return stream::iter([Err(refusal)]).boxed();
    }
    let (status, body) = (response.status(), response.into_body());
    Streaming::new_response(ToJson(output), body, status, None, Some(usize::MAX)).boxed()
}

/// The HTTP status is the first reply's, so the response begins only when that is there.
pub async fn over_http(mut replies: Replies, streaming: bool) -> Response {
    let first = replies.next().await;
    let status = match &first {
        Some(Err(status)) => http_status(status.code()),
        _ => StatusCode::OK,
    };
    if streaming {
        let line = |reply| {
            Ok::<_, Infallible>(Bytes::from([json::in_stream(reply), vec![b'\n']].concat()))
        };
        return respond(status, Body::from_stream(stream::iter(first).chain(replies).map(line)));
    }
    // Reading on to the trailers is what counts the call as a success.
    replies.next().await;
    match first {
        Some(Ok(reply)) => respond(status, reply.into()),
        Some(Err(status)) => refusal(&status),
        None => refusal(&Status::internal("the call ended without a reply")),
    }
}

pub fn refusal(status: &Status) -> Response {
    respond(http_status(status.code()), json::from_status(status).into())
}

fn respond(status: StatusCode, body: Body) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body).into_response()
}

fn http_status(code: Code) -> StatusCode {
    let number = match code {
        Code::Ok => 200,
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => 400,
        Code::Unauthenticated => 401,
        Code::PermissionDenied => 403,
        Code::NotFound => 404,
        Code::AlreadyExists | Code::Aborted => 409,
        Code::ResourceExhausted => 429,
        Code::Cancelled => 499,
        Code::Unknown | Code::Internal | Code::DataLoss => 500,
        Code::Unimplemented => 501,
        Code::Unavailable => 503,
        Code::DeadlineExceeded => 504,
    };
    StatusCode::from_u16(number).expect("these are all valid")
}
