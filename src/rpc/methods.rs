//! What the middleware knows of each method, from its descriptor.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fnv::FnvHashMap;
use http::{HeaderMap, Request};
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec};
use prost_reflect::{DescriptorPool, MethodDescriptor};
use quorate_proto::quoratepb::LimitMeasure;
use quorate_runtime::Metrics;
use quorate_standby::CLIENT_LABEL;
use tonic::{Code, Status};

use super::message_counter::Flow;
use super::policy::Need;
use super::service::{DESCRIPTORS, Service};
use crate::config::MetricsDetail;

/// How a member is doing, and a backup of it, matter most while it cannot find its cluster.
const SERVED_WHILE_JOINING: [&str; 4] = [
    "/grpc.",
    "/quoratepb.Inspect/Top",
    "/etcdserverpb.Maintenance/Status",
    "/etcdserverpb.Maintenance/Snapshot",
];
/// A learner serves these alone, and of ranges only the serializable.
const SERVED_BY_LEARNERS: [&str; 6] = [
    "/quoratepb.Inspect/History",
    "/quoratepb.Inspect/Usage",
    "/quoratepb.Inspect/Top",
    "/etcdserverpb.Maintenance/Status",
    "/etcdserverpb.Maintenance/Snapshot",
    "/etcdserverpb.KV/Range",
];
/// A standby serves these alone while it is being seeded.
const SERVED_WHILE_SEEDING: [&str; 8] = [
    "/grpc.",
    "/quoratepb.Standby/",
    "/quoratepb.Inspect/Top",
    "/etcdserverpb.Cluster/",
    "/etcdserverpb.Auth/Authenticate",
    "/etcdserverpb.Maintenance/Status",
    "/etcdserverpb.Maintenance/Alarm",
    "/etcdserverpb.Maintenance/MoveLeader",
];
/// These streams end by themselves, so they may finish while the member drains.
const FINITE_STREAMS: [&str; 2] =
    ["/etcdserverpb.KV/RangeStream", "/etcdserverpb.Maintenance/Snapshot"];
/// These calls have one answer, but may wait for it for ever.
const QUEUEING: [&str; 2] = ["/v3lockpb.Lock/Lock", "/v3electionpb.Election/Campaign"];

/// These change nothing and administer nothing, so the audit log has them only if it is asked to.
const READS: [&str; 15] = [
    "Range",
    "RangeStream",
    "Watch",
    "LeaseKeepAlive",
    "LeaseTimeToLive",
    "LeaseLeases",
    "Leader",
    "Observe",
    "MemberList",
    "Status",
    "AuthStatus",
    "Top",
    "NotableCalls",
    "RevisionAt",
    "ListLimits",
];

/// These count towards a user's rates. Keep-alives, watches, logins and questions about members do not.
const RATED_WRITES: [&str; 10] = [
    "Put",
    "DeleteRange",
    "Txn",
    "LeaseGrant",
    "LeaseRevoke",
    "Lock",
    "Unlock",
    "Campaign",
    "Proclaim",
    "Resign",
];
const RATED_READS: [&str; 9] = [
    "Range",
    "RangeStream",
    "LeaseTimeToLive",
    "LeaseLeases",
    "Leader",
    "Observe",
    "History",
    "Usage",
    "RevisionAt",
];

const API_VERSIONS: [&str; 12] =
    ["3.0", "3.1", "3.2", "3.3", "3.4", "3.5", "3.6", "3.7", "3.8", "3.9", "unknown", CLIENT_LABEL];

pub struct Method {
    pub path: Arc<str>,
    pub descriptor: MethodDescriptor,
    pub service: Service,
    pub need: Need,
    pub needs_cluster: bool,
    pub needs_voter: bool,
    pub needs_keys: bool,
    pub is_open_ended: bool,
    pub is_lock_or_election: bool,
    pub is_read: bool,
    pub rate: Option<LimitMeasure>,
    pub received: Flow,
    pub sent: Flow,
    started: IntCounter,
    by_version: [OnceLock<IntCounter>; API_VERSIONS.len()],
    succeeded: IntCounter,
    seconds: Option<Histogram>,
    shared: Arc<LabelledCounters>,
}

/// The series whose labels are known only as a call goes on.
struct LabelledCounters {
    handled: IntCounterVec,
    by_version: IntCounterVec,
    stream_failures: IntCounterVec,
}

/// By path. Only these methods are counted, so a client cannot invent label values.
pub struct Methods(FnvHashMap<String, Arc<Method>>);

impl Methods {
    pub fn new(services: Vec<(&str, Service)>, metrics: &Metrics, detail: MetricsDetail) -> Self {
        let labels = ["grpc_service", "grpc_method", "grpc_type", "grpc_code"];
        let started = metrics.counters("grpc_server_started_total", "Calls begun.", &labels[..3]);
        let received =
            metrics.counters("grpc_server_msg_received_total", "Messages received.", &labels[..3]);
        let sent = metrics.counters("grpc_server_msg_sent_total", "Messages sent.", &labels[..3]);
        let received_bytes = metrics.counter(
            "etcd_network_client_grpc_received_bytes_total",
            "Bytes of messages from clients.",
        );
        let sent_bytes = metrics
            .counter("etcd_network_client_grpc_sent_bytes_total", "Bytes of messages to clients.");
        let seconds = (detail == MetricsDetail::Extensive).then(|| {
            let options =
                HistogramOpts::new("grpc_server_handling_seconds", "How long calls took.");
            metrics.register(HistogramVec::new(options, &labels[..3]))
        });
        let shared = Arc::new(LabelledCounters {
            handled: metrics.counters(
                "grpc_server_handled_total",
                "Calls ended, by code.",
                &labels,
            ),
            by_version: metrics.counters(
                "etcd_server_client_requests_total",
                "Calls, by the client's version.",
                &["type", "client_api_version"],
            ),
            stream_failures: metrics.counters(
                "etcd_network_server_stream_failures_total",
                "Streams that ended in an error.",
                &["Type", "API"],
            ),
        });
        let mut pool = DescriptorPool::new();
        for set in DESCRIPTORS {
            pool.decode_file_descriptor_set(set).expect("the descriptors are valid");
        }

        let mut table = FnvHashMap::default();
        for (name, service) in services {
            for descriptor in pool.get_service_by_name(name).expect("it has a descriptor").methods()
            {
                let path = format!("/{name}/{}", descriptor.name());
                let values = [name, descriptor.name(), kind(&descriptor), code_name(Code::Ok)];
                let flow = |messages: &IntCounterVec, bytes: &IntCounter| Flow {
                    messages: messages.with_label_values(&values[..3]),
                    bytes: bytes.clone(),
                };
                // A rate over a series that begins at 1 misses the first failure.
                for code in CODE_NAMES {
                    shared.handled.with_label_values(&[values[0], values[1], values[2], code]);
                }
                let method = Method {
                    path: path.as_str().into(),
                    service: service.clone(),
                    need: Need::of(name, descriptor.name()),
                    needs_cluster: !SERVED_WHILE_JOINING
                        .iter()
                        .any(|start| path.starts_with(start)),
                    needs_voter: !path.starts_with("/grpc.")
                        && !SERVED_BY_LEARNERS.contains(&&*path),
                    needs_keys: !SERVED_WHILE_SEEDING.iter().any(|start| path.starts_with(start)),
                    is_open_ended: descriptor.is_server_streaming()
                        && !FINITE_STREAMS.contains(&&*path),
                    is_lock_or_election: QUEUEING.contains(&&*path),
                    is_read: path.starts_with("/grpc.") || READS.contains(&descriptor.name()),
                    rate: match descriptor.name() {
                        name if RATED_WRITES.contains(&name) => Some(LimitMeasure::WritesPerSecond),
                        name if RATED_READS.contains(&name) => Some(LimitMeasure::ReadsPerSecond),
                        _ => None,
                    },
                    started: started.with_label_values(&values[..3]),
                    by_version: Default::default(),
                    received: flow(&received, &received_bytes),
                    sent: flow(&sent, &sent_bytes),
                    succeeded: shared.handled.with_label_values(&values),
                    seconds: seconds
                        .as_ref()
                        .map(|seconds| seconds.with_label_values(&values[..3])),
                    shared: shared.clone(),
                    descriptor,
                };
                table.insert(path, Arc::new(method));
            }
        }
        Self(table)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Method>> {
        self.0.values()
    }

    /// Finds a call's method, and counts the call as begun.
    pub fn begin<B>(&self, request: &Request<B>) -> Result<&Arc<Method>, Status> {
        let path = request.uri().path();
        let unknown = || Status::unimplemented(format!("unknown method {path}"));
        self.0
            .get(path)
            .ok_or_else(unknown)
            .inspect(|method| method.count_started(request.headers()))
    }
}

impl Method {
    /// A stream, or a wait for a lock, is meant to last.
    pub fn may_last(&self) -> bool {
        self.is_lock_or_election || self.descriptor.is_server_streaming()
    }

    fn count_started(&self, headers: &HeaderMap) {
        self.started.inc();
        // Only versions that exist, so that a client cannot invent label values.
        let version = headers.get("client-api-version").and_then(|value| value.to_str().ok());
        let minor =
            version.and_then(|text| text.strip_prefix("3.")?.split('.').next()?.parse().ok());
        let is_standby = version == Some(CLIENT_LABEL);
        let place =
            minor.unwrap_or(usize::MAX).min(API_VERSIONS.len() - 2) + usize::from(is_standby);
        let counter = self.by_version[place].get_or_init(|| {
            let kind = if self.descriptor.is_server_streaming() { "stream" } else { "unary" };
            self.shared.by_version.with_label_values(&[kind, API_VERSIONS[place]])
        });
        counter.inc();
    }

    pub fn count_ended(&self, code: Code, took: Duration) {
        self.seconds.iter().for_each(|seconds| seconds.observe(took.as_secs_f64()));
        if code == Code::Ok {
            return self.succeeded.inc();
        }
        let (method, service) = (&self.descriptor, self.descriptor.parent_service());
        let values = [service.full_name(), method.name(), kind(method), code_name(code)];
        self.shared.handled.with_label_values(&values).inc();
        let api = match method.name() {
            _ if code == Code::Cancelled => return,
            "Watch" => "watch",
            "LeaseKeepAlive" => "lease-keepalive",
            _ => return,
        };
        let unreadable = matches!(code, Code::Internal | Code::ResourceExhausted | Code::Unknown);
        let direction = if unreadable { "receive" } else { "send" };
        self.shared.stream_failures.with_label_values(&[direction, api]).inc();
    }
}

fn kind(method: &MethodDescriptor) -> &'static str {
    match (method.is_client_streaming(), method.is_server_streaming()) {
        (false, false) => "unary",
        (false, true) => "server_stream",
        (true, false) => "client_stream",
        (true, true) => "bidi_stream",
    }
}

/// As Go spells them, which is what dashboards select by.
const CODE_NAMES: [&str; 17] = [
    "OK",
    "Canceled",
    "Unknown",
    "InvalidArgument",
    "DeadlineExceeded",
    "NotFound",
    "AlreadyExists",
    "PermissionDenied",
    "ResourceExhausted",
    "FailedPrecondition",
    "Aborted",
    "OutOfRange",
    "Unimplemented",
    "Internal",
    "Unavailable",
    "DataLoss",
    "Unauthenticated",
];

pub fn code_name(code: Code) -> &'static str {
    CODE_NAMES[code as usize]
}
