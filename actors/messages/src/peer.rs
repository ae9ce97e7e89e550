//! What the transport receives, and the calls that it carries to the leader.

use quorate_model::{LeaseId, MemberId, Term};
use quorate_proto::quorate::{leader_request, leader_response, peer_message};
use quorate_runtime::{Batch, Inbox, one_way};

use crate::coordinator::CoordinatorRequest;
use crate::lease::{LeaseCall, LeaseQuery};
use crate::{Envelope, Reply};

/// From the raft node. Delivery is not promised.
#[derive(Debug)]
pub enum ToPeer {
    Messages {
        to: MemberId,
        messages: Vec<peer_message::Kind>,
    },
    /// Always answered by `PeerEvent::SnapshotSent`.
    Snapshot {
        to: MemberId,
        term: Term,
    },
}

/// A request that only the leader can answer. It must be safe to repeat, and there is no way to
/// send one without its envelope.
pub struct LeaderCall {
    pub envelope: Envelope,
    pub request: leader_request::Kind,
    pub reply: Reply<leader_response::Kind>,
}

pub struct ForwardCall {
    pub to: MemberId,
    pub call: LeaderCall,
}

/// A call, as the message for the actor that answers it.
pub enum Routed {
    Lessor(LeaseCall),
    Coordinator(CoordinatorRequest),
}

impl LeaderCall {
    pub fn route(self) -> Routed {
        use leader_request::Kind;
        let Self { envelope, request, reply } = self;
        let (id, query) = match request {
            Kind::KeepAlive(asked) => (asked.id, LeaseQuery::KeepAlive),
            Kind::TimeToLive(asked) => (asked.id, LeaseQuery::TimeToLive { keys: asked.keys }),
            Kind::Members(change) => {
                let request = CoordinatorRequest::ChangeMembers(envelope, change.into(), reply);
                return Routed::Coordinator(request);
            }
            Kind::FeatureLevel(_) => {
                return Routed::Coordinator(CoordinatorRequest::FeatureLevel(reply));
            }
            Kind::HasLightCallers(_) => {
                return Routed::Coordinator(CoordinatorRequest::HasLightCallers(reply));
            }
            Kind::Hash(query) => {
                return Routed::Coordinator(CoordinatorRequest::Hash(envelope, query, reply));
            }
        };
        Routed::Lessor(LeaseCall { envelope, id: LeaseId(id), query, reply })
    }
}

/// The actors that answer calls on this member.
#[derive(Clone)]
pub struct CallRouter {
    pub lessor: Inbox<Batch<LeaseCall>>,
    pub coordinator: Inbox<CoordinatorRequest>,
}

impl CallRouter {
    pub fn deliver(&self, calls: Vec<LeaderCall>) {
        let mut for_lessor = Vec::new();
        for call in calls {
            match call.route() {
                Routed::Lessor(call) => for_lessor.push(call),
                Routed::Coordinator(request) => self.coordinator.do_send(request),
            }
        }
        self.lessor.send_all(for_lessor);
    }
}

one_way!(ToPeer);
one_way!(LeaderCall => |call, visit| visit(call.envelope.trace));
one_way!(ForwardCall => |forward, visit| visit(forward.call.envelope.trace));
