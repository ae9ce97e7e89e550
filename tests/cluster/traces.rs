use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use etcd_client::{Channel, Client};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::harness::{Cluster, own_host, until};

/// An OTLP receiver. It keeps each span with the name of the member that sent it.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<(String, Span)>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        for batch in request.into_inner().resource_spans {
            let mut attributes = batch.resource.unwrap().attributes.into_iter();
            let instance = attributes.find(|attribute| attribute.key == "service.instance.id");
            let Some(Value::StringValue(member)) = instance.unwrap().value.unwrap().value else {
                panic!("the instance id is not text");
            };
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0.lock().unwrap().extend(spans.map(|span| (member.clone(), span)));
        }
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    /// Waits for these spans in a trace, and checks that each hangs under the client's.
    async fn expect(&self, trace: u8, expected: &[(usize, &str)]) {
        let expected: BTreeSet<_> =
            expected.iter().map(|(n, name)| (format!("m{n}"), name.to_string())).collect();
        let spans = until("the spans arrive", async || {
            let mut spans = self.0.lock().unwrap().clone();
            spans.retain(|(_, span)| span.trace_id == [trace; 16]);
            let found =
                spans.iter().map(|(member, span)| (member.clone(), span.name.clone())).collect();
            expected.is_subset(&found).then_some(spans)
        })
        .await;
        for (_, span) in &spans {
            let has_parent = spans.iter().any(|(_, other)| other.span_id == span.parent_span_id);
            assert!(has_parent || span.parent_span_id == [0xcc; 8], "{} is an orphan", span.name);
            assert!(!format!("{span:?}").contains("secret"));
        }
    }
}

async fn traced_client(url: String, trace: u8, flags: &str) -> Client {
    let parent = format!("00-{}-{}-{flags}", format!("{trace:02x}").repeat(16), "cc".repeat(8));
    let channel = tonic::transport::Channel::from_shared(url).unwrap().connect().await.unwrap();
    let traced = tower::ServiceBuilder::new()
        .map_err(Into::into)
        .map_request(move |mut request: http::Request<tonic::body::Body>| {
            request.headers_mut().insert("traceparent", parent.parse().unwrap());
            request
        })
        .service(channel);
    Client::from_channel(Channel::Custom(tower::util::BoxCloneSyncService::new(traced)), None)
        .await
        .unwrap()
}

#[tokio::test]
async fn a_request_through_a_follower_is_one_trace_on_every_member() {
    let (collector, address) = (Collector::default(), format!("{}:24317", own_host()));
    let incoming = TcpIncoming::bind(address.parse().unwrap()).unwrap();
    let service = TraceServiceServer::new(collector.clone());
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
    let settings =
        format!("enable-distributed-tracing: true\ndistributed-tracing-address: {address}");
    let cluster = Cluster::start(3, &settings).await;
    let [leader, follower, other] = cluster.roles().await;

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

    let mut put = vec![(follower, "etcdserverpb.KV/Put"), (follower, "raft.replicate")];
    put.extend(
        [leader, follower, other].iter().flat_map(|n| [(*n, "log.sync"), (*n, "store.apply")]),
    );
    collector.expect(1, &put).await;
    let forwarded = [
        (follower, "etcdserverpb.Lease/LeaseTimeToLive"),
        (follower, "peer.forward"),
        (leader, "raft.read_barrier"),
        (leader, "lessor.query"),
    ];
    collector.expect(2, &forwarded).await;
    assert!(collector.0.lock().unwrap().iter().all(|(_, span)| span.trace_id != [3; 16]));
}
