//! Passes one gRPC call on for a page, with its messages in protobuf's JSON.

use std::sync::LazyLock;

use axum::response::Response;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_TYPE, TE};
use http_body_util::Full;
use prost_reflect::{DescriptorPool, MethodDescriptor};
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;

use super::session::ClusterSession;
use crate::api::{Replies, frame_of_json, replies_as_json, replies_over_http};
use crate::net::client::GrpcChannel;

const READS: [&str; 9] = [
    "etcdserverpb.KV/Range",
    "etcdserverpb.Auth/AuthStatus",
    "etcdserverpb.Auth/UserList",
    "etcdserverpb.Auth/UserGet",
    "etcdserverpb.Auth/RoleList",
    "etcdserverpb.Auth/RoleGet",
    "quoratepb.Inspect/History",
    "quoratepb.Inspect/Usage",
    "quoratepb.Standby/Status",
];
/// The console changes nothing in any other way.
const WRITES: [&str; 11] = [
    "etcdserverpb.KV/Txn",
    "etcdserverpb.Lease/LeaseRevoke",
    "etcdserverpb.Auth/UserAdd",
    "etcdserverpb.Auth/UserDelete",
    "etcdserverpb.Auth/UserChangePassword",
    "etcdserverpb.Auth/UserGrantRole",
    "etcdserverpb.Auth/UserRevokeRole",
    "etcdserverpb.Auth/RoleAdd",
    "etcdserverpb.Auth/RoleDelete",
    "etcdserverpb.Auth/RoleGrantPermission",
    "etcdserverpb.Auth/RoleRevokePermission",
];

static DESCRIPTORS: LazyLock<DescriptorPool> = LazyLock::new(|| {
    DescriptorPool::decode(quorate_proto::API_DESCRIPTORS).expect("the build made them")
});

fn descriptor(name: &str) -> Option<MethodDescriptor> {
    let (service, method) = name.split_once('/')?;
    DESCRIPTORS.get_service_by_name(service)?.methods().find(|found| found.name() == method)
}

pub async fn call(
    session: &ClusterSession,
    name: &str,
    json: &[u8],
    read_only: bool,
) -> tonic::Result<Response> {
    let is_write = WRITES.contains(&name);
    let method = descriptor(name).filter(|_| is_write || READS.contains(&name));
    let method = method.ok_or_else(|| Status::not_found("The console makes no such call."))?;
    if is_write && read_only {
        return Err(Status::permission_denied("The console was started with --read-only."));
    }
    let frame = frame_of_json(json, &method.input())?;
    // It waits for the first reply, so that the session sees a refusal.
    let call = async |channel: GrpcChannel| -> tonic::Result<Replies> {
        let request = http::Request::post(format!("/{name}"))
            .header(CONTENT_TYPE, "application/grpc")
            .header(TE, "trailers");
        let request = request
            .body(Body::new(Full::new(frame.clone())))
            .expect("the listed names are valid paths");
        let response =
            channel.oneshot(request).await.map_err(|error| Status::from_error(error.into()))?;
        let mut replies = replies_as_json(response.map(Body::new), method.output());
        let first = replies.next().await.transpose()?;
        Ok(stream::iter(first.map(Ok)).chain(replies).boxed())
    };
    let replies = if is_write { session.write(call).await? } else { session.read(call).await? };
    Ok(replies_over_http(replies, method.is_server_streaming()).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_listed_call_exists_and_takes_one_message() {
        for name in READS.iter().chain(&WRITES) {
            assert!(!descriptor(name).unwrap().is_client_streaming(), "{name}");
        }
    }
}
