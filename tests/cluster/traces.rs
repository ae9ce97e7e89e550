use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use etcd_client::{Channel, Client, MemberAddOptions};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::Event;
use serde_json::Value as Json;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::harness::{Cluster, own_host, peer_url, until};

/// An OTLP receiver. It keeps each span with the name of the member that sent it. What Jaeger shows on
/// the span's row becomes the attribute `row`.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<(String, Span)>>>);

fn text(attributes: &[KeyValue], key: &str) -> String {
    let found = attributes.iter().find(|attribute| attribute.key == key);
    match found.and_then(|attribute| attribute.value.clone()?.value) {
        Some(Value::StringValue(text)) => text,
        Some(Value::IntValue(number)) => number.to_string(),
        Some(Value::BoolValue(flag)) => flag.to_string(),
        _ => "absent".into(),
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let resource = batch.resource.unwrap().attributes;
            for mut span in batch.scope_spans.into_iter().flat_map(|scope| scope.spans) {
                let row = format!("{}: {}", text(&resource, "service.name"), span.name);
                let value = Some(AnyValue { value: Some(Value::StringValue(row)) });
                span.attributes.push(KeyValue { key: "row".into(), value, ..Default::default() });
                self.0.lock().unwrap().push((text(&resource, "service.instance.id"), span));
            }
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    /// Returns its address too.
    fn start() -> (Self, String) {
        let (collector, address) = (Self::default(), format!("{}:24317", own_host()));
        let incoming = TcpIncoming::bind(address.parse().unwrap()).unwrap();
        let service = TraceServiceServer::new(collector.clone());
        tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
        (collector, address)
    }

    async fn with_cluster(size: usize) -> (Self, Cluster) {
        let (collector, address) = Self::start();
        (collector, Cluster::start(size, &exporting_to(&address)).await)
    }

    /// Waits until a trace has these spans, and each of its spans hangs under the client's.
    async fn expect(&self, trace: u8, expected: &[(usize, &str)]) {
        let expected: BTreeSet<_> =
            expected.iter().map(|(n, name)| (format!("m{n}"), name.to_string())).collect();
        until(&format!("{expected:?} arrive, and no orphan"), async || {
            let mut spans = self.0.lock().unwrap().clone();
            spans.retain(|(_, span)| span.trace_id == [trace; 16]);
            assert!(!format!("{spans:?}").contains("secret"));
            let is_known =
                |id: &[u8]| id == [0xcc; 8] || spans.iter().any(|(_, s)| s.span_id == id);
            let is_whole = spans.iter().all(|(_, span)| is_known(&span.parent_span_id));
            let found = spans.iter().map(|(member, span)| (member.clone(), span.name.clone()));
            (is_whole && expected.is_subset(&found.collect())).then_some(())
        })
        .await;
    }

    /// Waits for a span, and checks `name=value` attributes of it and its error.
    async fn span(
        &self,
        trace: u8,
        member: usize,
        name: &str,
        attributes: &str,
        error: &str,
    ) -> Span {
        let awaited = format!("{name} arrives");
        let span = until(&awaited, async || {
            let spans = self.0.lock().unwrap();
            let is_it =
                |span: &Span| span.name == name && (trace == 0 || span.trace_id == [trace; 16]);
            spans.iter().find(|(from, span)| *from == format!("m{member}") && is_it(span)).cloned()
        });
        let (_, span) = span.await;
        for (key, value) in attributes.split(';').filter_map(|pair| pair.split_once('=')) {
            assert_eq!(text(&span.attributes, key), value, "{key} of {name}");
        }
        assert_eq!(span.status.clone().unwrap_or_default().message, error, "{name}");
        span
    }

    /// Waits until a member has exported this span of a trace with this event on it.
    async fn event(&self, trace: u8, member: usize, span: &str, name: &str) -> Event {
        until(&format!("{span} arrives with {name:?}"), async || {
            let spans = self.0.lock().unwrap();
            let fitting = spans.iter().filter(|(from, found)| {
                *from == format!("m{member}") && found.trace_id == [trace; 16] && found.name == span
            });
            fitting.flat_map(|(_, span)| &span.events).find(|event| event.name == name).cloned()
        })
        .await
    }
}

/// The `trace_id` of each line with this message.
fn trace_ids(log: &str, message: &str) -> Vec<Option<String>> {
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Json>(line).ok());
    let id = |line: Json| line["trace_id"].as_str().map(str::to_owned);
    lines.filter(|line| line["msg"] == message).map(id).collect()
}

fn trace_id(trace: u8) -> Option<String> {
    Some(format!("{trace:02x}").repeat(16))
}

fn exporting_to(address: &str) -> String {
    format!(
        "enable-distributed-tracing: true
distributed-tracing-address: {address}"
    )
}

fn traceparent(trace: u8, flags: &str) -> String {
    format!("00-{}-{}-{flags}", format!("{trace:02x}").repeat(16), "cc".repeat(8))
}

async fn traced_client(url: String, trace: u8, flags: &str) -> Client {
    let parent = traceparent(trace, flags);
    let channel = tonic::transport::Channel::from_shared(url).unwrap().connect().await.unwrap();
    let traced = tower::ServiceBuilder::new()
        .map_err(Into::into)
        .map_request(move |mut request: http::Request<tonic::body::Body>| {
            request.headers_mut().insert("traceparent", parent.parse().unwrap());
            request.headers_mut().insert("tracestate", "vendor=1".parse().unwrap());
            request
        })
        .service(channel);
    Client::from_channel(Channel::Custom(tower::util::BoxCloneSyncService::new(traced)), None)
        .await
        .unwrap()
}

#[tokio::test]
async fn a_request_through_a_follower_is_one_trace_on_every_member() {
    let (collector, cluster) = Collector::with_cluster(3).await;
    let [leader, follower, other] = cluster.roles().await;
    let mut watch = cluster[other].client().await.watch("k", None).await.unwrap();
    watch.message().await.unwrap();

    traced_client(cluster[follower].url(), 3, "00")
        .await
        .put("k", "unsampled", None)
        .await
        .unwrap();
    traced_client(cluster[follower].url(), 1, "01").await.put("k", "secret", None).await.unwrap();
    traced_client(cluster[follower].url(), 2, "01")
        .await
        .lease_time_to_live(1, None)
        .await
        .unwrap();

    let on_the_follower = [
        "etcdserverpb.KV/Put",
        "auth.check",
        "raft_node.mailbox",
        "raft.replicate",
        "peer.forward",
        "rpc.reply",
    ];
    let everywhere = [
        "log_writer.mailbox",
        "log.write",
        "log.sync",
        "applier.mailbox",
        "applier.check",
        "store.mailbox",
        "store.apply",
    ];
    let mut put =
        vec![(leader, "raft_node.mailbox"), (leader, "raft.append"), (other, "watch.deliver")];
    put.extend(on_the_follower.map(|name| (follower, name)));
    put.extend((0..3).flat_map(|n| everywhere.map(|name| (n, name))));
    collector.expect(1, &put).await;
    let call = "row=etcd: etcdserverpb.KV/Put;key=k;revision=3;request_bytes=11";
    collector.span(1, follower, "etcdserverpb.KV/Put", call, "").await;
    let row = format!("row=etcd/m{leader} (leader): log.sync");
    assert_eq!(collector.span(1, leader, "log.sync", &row, "").await.trace_state, "vendor=1");
    let delivery = format!("row=etcd/m{other}: watch.deliver;watch.id=0;key=k;revision=3");
    collector.span(1, other, "watch.deliver", &delivery, "").await;
    let forwarded = [
        (follower, "etcdserverpb.Lease/LeaseTimeToLive"),
        (follower, "peer.forward"),
        (leader, "raft.read_barrier"),
        (leader, "lessor.query"),
    ];
    collector.expect(2, &forwarded).await;
    assert!(collector.0.lock().unwrap().iter().all(|(_, span)| span.trace_id != [3; 16]));
}

#[tokio::test]
async fn reads_renewals_membership_and_the_gateway_are_traced_too() {
    let (collector, cluster) = Collector::with_cluster(3).await;
    let [leader, follower, _] = cluster.roles().await;
    let client = async |trace| traced_client(cluster[follower].url(), trace, "01").await;

    client(1).await.get("k", None).await.unwrap();
    let lease = cluster[leader].client().await.lease_grant(60, None).await.unwrap().id();
    let _still_open = client(2).await.lease_keep_alive(lease).await.unwrap();
    let learner = Some(MemberAddOptions::new().with_is_learner());
    client(3).await.member_add([peer_url(&own_host())], learner).await.unwrap();
    let (body, parent) = (r#"{"key":"YQ=="}"#, traceparent(4, "01"));
    let request = format!(
        "POST /v3/kv/put HTTP/1.0\r\nTraceparent: {parent}\r\nContent-Length: 14\r\n\r\n{body}"
    );
    assert_eq!(cluster[follower].http(&request).await.unwrap().0, 200);

    collector.expect(1, &[(follower, "raft.read_barrier"), (follower, "store.read")]).await;
    collector.expect(2, &[(follower, "lease.keep_alive"), (leader, "lessor.mailbox")]).await;
    collector.expect(3, &[(leader, "cluster.change"), (follower, "log.sync")]).await;
    collector.expect(4, &[(follower, "etcdserverpb.KV/Put"), (leader, "log.sync")]).await;
}

#[tokio::test]
async fn what_is_logged_for_a_traced_request_has_its_trace_id_and_is_an_event_on_its_span() {
    let (collector, address) = Collector::start();
    let all_are_slow = "warning-unary-request-duration: 1ns\nwarning-apply-duration: 1ns";
    let cluster = Cluster::start(3, &format!("{}\n{all_are_slow}", exporting_to(&address))).await;
    let [leader, follower, other] = cluster.roles().await;
    let client = async |trace, flags| traced_client(cluster[follower].url(), trace, flags).await;

    // Warnings about slow calls are limited to ten a second.
    until("a slow call is logged", async || {
        client(1, "01").await.put("k", "secret", None).await.unwrap();
        trace_ids(&cluster[follower].log(), "request stats").contains(&trace_id(1)).then_some(())
    })
    .await;
    let slow = collector.event(1, follower, "etcdserverpb.KV/Put", "request stats").await;
    let attribute = |key| slow.attributes.iter().find(|a| a.key == key)?.value.clone()?.value;
    assert_eq!(attribute("level"), Some(Value::StringValue("warn".into())));
    assert_eq!(attribute("code"), Some(Value::StringValue("OK".into())));
    collector.event(1, other, "store.apply", "apply request took too long").await;
    assert!(trace_ids(&cluster[other].log(), "apply request took too long").contains(&trace_id(1)));

    client(2, "01").await.defragment().await.unwrap();
    client(3, "00").await.defragment().await.unwrap();
    for message in ["starting defragment", "finished defragment"] {
        collector.event(2, follower, "etcdserverpb.Maintenance/Defragment", message).await;
        assert_eq!(trace_ids(&cluster[follower].log(), message), [trace_id(2), None]);
    }

    let mut root = client(4, "01").await;
    let learner = Some(MemberAddOptions::new().with_is_learner());
    root.member_add([peer_url(&own_host())], learner).await.unwrap();
    root.user_add("root", "secret", None).await.unwrap();
    root.user_grant_role("root", "root").await.unwrap();
    root.auth_enable().await.unwrap();
    collector
        .event(4, leader, "cluster.change", "applied a configuration change through raft")
        .await;
    collector.event(4, other, "applier.check", "added member").await;
    collector.event(4, other, "auth_store.apply", "enabled authentication").await;

    assert!(!format!("{:?}", collector.0.lock().unwrap()).contains("secret"));
    assert!(cluster.members.iter().all(|member| !member.log().contains("secret")));
}

#[tokio::test]
async fn writes_that_share_a_sync_are_linked_under_otels_own_variables() {
    let (collector, address) = Collector::start();
    let mut cluster = Cluster::prepare(1, "enable-distributed-tracing: true");
    cluster.members[0].variables = vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}")),
        ("OTEL_TRACES_SAMPLER", "always_on".into()),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.instance.id=far%20east".into()),
    ];
    cluster.start_all().await;
    let client = cluster[0].client().await;
    until("two writes share a sync", async || {
        let put = async |_| client.clone().put("k", "v", None).await.unwrap();
        futures_util::future::join_all((0..20).map(put)).await;
        let spans = collector.0.lock().unwrap();
        let (member, sync) =
            spans.iter().find(|(_, s)| s.name == "log.sync" && !s.links.is_empty())?;
        assert_eq!(member, "far east");
        assert!(sync.links.iter().all(|link| link.trace_id != sync.trace_id));
        Some(())
    })
    .await;
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_requests_nor_the_exit() {
    let silent = std::net::TcpListener::bind((own_host(), 0)).unwrap();
    let settings = exporting_to(&silent.local_addr().unwrap().to_string());
    let mut cluster = Cluster::prepare(1, &settings);
    cluster.members[0].variables = vec![
        ("OTEL_BSP_MAX_QUEUE_SIZE", "16".into()),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000".into()),
    ];
    cluster.start_all().await;
    let mut client = traced_client(cluster[0].url(), 1, "01").await;
    for _ in 0..100 {
        client.put("k", "v", None).await.unwrap();
    }
    cluster.members[0].terminate().await;
}

#[tokio::test]
async fn a_refusal_marks_the_step_that_made_it_and_a_call_says_what_it_asked() {
    use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp};
    let (collector, address) = Collector::start();
    let cluster = Cluster::start(1, &format!("{}\nbcrypt-cost: 4", exporting_to(&address))).await;
    let client = async |trace| traced_client(cluster[0].url(), trace, "01").await;

    client(1).await.put("k", "", Some(PutOptions::new().with_lease(7))).await.unwrap_err();
    client(2).await.member_remove(0xab).await.unwrap_err();
    let differs = Compare::version("c", CompareOp::Equal, 1);
    let txn = Txn::new().when([differs]).and_then([TxnOp::delete("d", None)]);
    client(3).await.txn(txn).await.unwrap();
    client(4).await.user_add("other", "secret", None).await.unwrap();
    cluster[0].enable_auth().await;
    client(5).await.put("k", "", None).await.unwrap_err();

    let (no_lease, no_user) =
        ("etcdserver: requested lease not found", "etcdserver: user name is empty");
    collector.span(1, 0, "store.apply", "", no_lease).await;
    collector.span(1, 0, "applier.check", "", "").await;
    let codes = "rpc.grpc.status_code=5;rpc.response.status_code=NOT_FOUND;rpc.system.name=grpc";
    collector.span(1, 0, "etcdserverpb.KV/Put", codes, no_lease).await;
    collector.span(2, 0, "cluster.change", "member.id=ab", "etcdserver: member not found").await;
    let txn = "compare_first_key=c;success_first_type=delete_range;success_len=1;branch=failure";
    collector.span(3, 0, "etcdserverpb.KV/Txn", txn, "").await;
    collector.span(4, 0, "auth.hash_password", "", "").await;
    collector.span(5, 0, "auth.authorize", "", no_user).await;
}

#[tokio::test]
async fn a_slow_call_is_exported_over_http_though_it_was_not_sampled() {
    use prost::Message;
    let (collector, listener) =
        (Collector::default(), tokio::net::TcpListener::bind((own_host(), 0)).await.unwrap());
    let (address, receiver) = (listener.local_addr().unwrap(), collector.clone());
    let receive = async move |body: bytes::Bytes| {
        receiver.export(Request::new(Message::decode(body).unwrap())).await.unwrap();
    };
    let routes = axum::Router::new().route("/otlp/v1/traces", axum::routing::post(receive));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let routes = routes.clone();
            let service = hyper::service::service_fn(move |request| {
                tower::ServiceExt::oneshot(routes.clone(), request)
            });
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(hyper_util::rt::TokioIo::new(socket), service),
            );
        }
    });
    let settings = exporting_to(&format!("http://{address}/otlp"))
        + "\ndistributed-tracing-protocol: http/protobuf\ndistributed-tracing-slow-threshold: 1ns\nredact-keys: true";
    let cluster = Cluster::start(1, &settings).await;
    cluster[0].client().await.put("private", "", None).await.unwrap();

    let attributes = "quorate.exported_because=slow;key=[redacted];revision=2";
    let call = collector.span(0, 0, "etcdserverpb.KV/Put", attributes, "").await;
    let stage = collector.span(0, 0, "stage.consensus", "", "").await;
    assert_eq!(stage.parent_span_id, call.span_id);
    assert!(
        call.start_time_unix_nano < stage.start_time_unix_nano
            && stage.end_time_unix_nano < call.end_time_unix_nano
    );
    cluster[0].until_logged(&format!("http://{address}/otlp/v1/traces")).await;
}
