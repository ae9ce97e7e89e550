//! The JSON gateway. Its routes come from the descriptors' HTTP annotations, and each request
//! becomes a gRPC call that passes the same middleware as any other, without leaving the process.

mod json;
mod replies;
mod requests;
mod websocket;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Request, WebSocketUpgrade};
use axum::response::Response;
use axum::routing::any;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use http_body::Frame;
use http_body_util::StreamBody;
use prost_reflect::{DynamicMessage, MethodDescriptor};
use tonic::Status;

use super::middleware::Middleware;
use crate::net::memory::Charge;
use requests::JsonMessages;

pub use replies::{
    as_json as replies_as_json, over_http as replies_over_http, refusal as json_refusal,
};
pub use requests::frame_of_json;

/// A call's replies as JSON. An error is the last of them.
pub type Replies = BoxStream<'static, Result<Vec<u8>, Status>>;

pub fn routes(grpc: Arc<Middleware>, max_message_bytes: usize) -> Router {
    // base64 makes a third more of a message, and field names the rest.
    let json_bytes_max = 2 * max_message_bytes;
    let mut router = Router::new();
    for (grpc_path, method) in grpc.methods() {
        let uri = Uri::try_from(grpc_path).expect("a method's path is a URI");
        let route =
            Arc::new(Route { grpc: grpc.clone(), uri, method: method.clone(), json_bytes_max });
        for path in http_paths(method) {
            let route = route.clone();
            let handler = any(move |request| route.answer(request));
            router = router.route(&path.replacen("/v3/", "/v3beta/", 1), handler.clone());
            router = router.route(&path, handler);
        }
    }
    let unknown = any(async || replies::refusal(&Status::not_found("Not Found")));
    let others = ["/v3/", "/v3/{*rest}", "/v3beta/", "/v3beta/{*rest}"];
    others.into_iter().fold(router, |router, path| router.route(path, unknown.clone()))
}

fn http_paths(method: &MethodDescriptor) -> Vec<String> {
    let options = method.options();
    let rule =
        options.extensions().find(|(extension, _)| extension.full_name() == "google.api.http");
    let Some(rule) = rule.and_then(|(_, rule)| rule.as_message()) else { return Vec::new() };
    let others = rule.get_field_by_name("additional_bindings");
    let others = others.iter().filter_map(|list| list.as_list()).flatten();
    let path = |rule: &DynamicMessage| Some(rule.get_field_by_name("post")?.as_str()?.to_owned());
    [rule]
        .into_iter()
        .chain(others.filter_map(|other| other.as_message()))
        .filter_map(path)
        .collect()
}

struct Route {
    grpc: Arc<Middleware>,
    uri: Uri,
    method: MethodDescriptor,
    json_bytes_max: usize,
}

impl Route {
    async fn answer(self: Arc<Self>, request: Request) -> Response {
        let (mut head, body) = request.into_parts();
        if let Ok(upgrade) = WebSocketUpgrade::from_request_parts(&mut head, &()).await {
            return websocket::serve(self, head, upgrade);
        }
        if head.method != Method::POST {
            return replies::refusal(&Status::unimplemented("Method Not Allowed"));
        }
        match self.call(head, bytes_of(body)).await {
            Ok((replies, extensions)) => {
                let mut response =
                    replies::over_http(replies, self.method.is_server_streaming()).await;
                response.extensions_mut().extend(extensions);
                response
            }
            Err(status) => replies::refusal(&status),
        }
    }

    /// Fails if the first message is malformed. A later one ends the replies with its error.
    async fn call(
        &self,
        head: Parts,
        json: impl Stream<Item = Result<Bytes, Status>> + Send + 'static,
    ) -> Result<(Replies, http::Extensions), Status> {
        let mut charge = Charge::on_connection(&head.extensions);
        let buffered = Box::new(move |bytes| charge.set(bytes));
        let mut messages =
            JsonMessages::new(json.boxed(), self.method.input(), self.json_bytes_max, buffered);
        let frames = if self.method.is_client_streaming() {
            stream::iter(messages.next_frame().await?.map(Ok)).chain(messages.into_frames()).boxed()
        } else {
            stream::iter([Ok(messages.only_frame().await?)]).boxed()
        };

        let body = tonic::body::Body::new(StreamBody::new(frames.map_ok(Frame::data)));
        let mut request = http::Request::new(body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = metadata(&head.headers);
        *request.extensions_mut() = head.extensions;
        let mut response = self.grpc.clone().call(request).await;
        let extensions = std::mem::take(response.extensions_mut());
        Ok((replies::as_json(response, self.method.output()), extensions))
    }
}

fn bytes_of(body: Body) -> impl Stream<Item = Result<Bytes, Status>> {
    let cause = |error: axum::Error| Status::from_error(error.into_inner());
    body.into_data_stream().map_err(move |error| Status::invalid_argument(cause(error).message()))
}

/// `Grpc-Metadata-X` becomes `x`. A few headers pass as they are, and none that frames the call.
fn metadata(headers: &HeaderMap) -> HeaderMap {
    let mut metadata = HeaderMap::new();
    for (name, value) in headers {
        let prefixed =
            name.as_str().strip_prefix("grpc-metadata-").filter(|n| !n.starts_with("grpc-"));
        if let Some(Ok(name)) = prefixed.map(HeaderName::try_from) {
            metadata.insert(name, value.clone());
        } else if [AUTHORIZATION.as_str(), "grpc-timeout", "traceparent", "tracestate"]
            .contains(&name.as_str())
        {
            metadata.insert(name, value.clone());
        }
    }
    metadata.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    metadata
}
