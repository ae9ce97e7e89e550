//! What the door knows of each method, from its descriptor.

use std::collections::HashMap;
use std::sync::Arc;

use prometheus::{IntCounter, IntCounterVec};
use prost_reflect::{DescriptorPool, MethodDescriptor};
use quorate_messages::Metrics;
use tonic::Code;

use super::policy::Need;
use super::services::{DESCRIPTORS, Service};

/// How a member is doing, and a backup of it, matter most while it cannot find its cluster.
const SERVED_WHILE_JOINING: [&str; 3] =
    ["/grpc.", "/etcdserverpb.Maintenance/Status", "/etcdserverpb.Maintenance/Snapshot"];
/// A learner serves these alone, and of ranges only the serializable.
const SERVED_BY_LEARNERS: [&str; 3] = [
    "/etcdserverpb.Maintenance/Status",
    "/etcdserverpb.Maintenance/Snapshot",
    "/etcdserverpb.KV/Range",
];
/// These streams end by themselves, so they may finish while the member drains.
const FINITE_STREAMS: [&str; 2] =
    ["/etcdserverpb.KV/RangeStream", "/etcdserverpb.Maintenance/Snapshot"];
/// These calls have one answer, but may wait for it for ever.
const QUEUEING: [&str; 2] = ["/v3lockpb.Lock/Lock", "/v3electionpb.Election/Campaign"];

pub struct Method {
    pub descriptor: MethodDescriptor,
    pub service: Service,
    pub need: Need,
    pub needs_cluster: bool,
    pub needs_voter: bool,
    pub is_open_ended: bool,
    pub queues: bool,
    pub started: IntCounter,
    succeeded: IntCounter,
    handled: IntCounterVec,
}

/// By path. Only these methods are counted, so a client cannot invent label values.
pub fn table(services: Vec<(&str, Service)>, metrics: &Metrics) -> HashMap<String, Arc<Method>> {
    let labels = ["grpc_service", "grpc_method", "grpc_type", "grpc_code"];
    let started = metrics.counters("grpc_server_started_total", "Calls begun.", &labels[..3]);
    let handled = metrics.counters("grpc_server_handled_total", "Calls ended, by code.", &labels);
    let mut pool = DescriptorPool::new();
    for set in DESCRIPTORS {
        pool.decode_file_descriptor_set(set).expect("the descriptors are valid");
    }

    let mut table = HashMap::new();
    for (name, service) in services {
        for descriptor in pool.get_service_by_name(name).expect("it has a descriptor").methods() {
            let path = format!("/{name}/{}", descriptor.name());
            let values = [name, descriptor.name(), kind(&descriptor), code_name(Code::Ok)];
            let method = Method {
                service: service.clone(),
                need: Need::of(name, descriptor.name()),
                needs_cluster: !SERVED_WHILE_JOINING.iter().any(|start| path.starts_with(start)),
                needs_voter: !path.starts_with("/grpc.") && !SERVED_BY_LEARNERS.contains(&&*path),
                is_open_ended: descriptor.is_server_streaming()
                    && !FINITE_STREAMS.contains(&&*path),
                queues: QUEUEING.contains(&&*path),
                started: started.with_label_values(&values[..3]),
                succeeded: handled.with_label_values(&values),
                handled: handled.clone(),
                descriptor,
            };
            table.insert(path, Arc::new(method));
        }
    }
    table
}

impl Method {
    pub fn count_ended(&self, code: Code) {
        if code == Code::Ok {
            return self.succeeded.inc();
        }
        let (method, service) = (&self.descriptor, self.descriptor.parent_service());
        let values = [service.full_name(), method.name(), kind(method), code_name(code)];
        self.handled.with_label_values(&values).inc();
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
fn code_name(code: Code) -> &'static str {
    const NAMES: [&str; 17] = [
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
    NAMES[code as usize]
}
