//! Starts a transport for each peer, and routes messages and connections to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::prelude::*;
use prometheus::IntCounterVec;
use quorate_messages::consensus::PeerEvent;
use quorate_messages::peer::{ForwardCall, LeaderCall, ToPeer};
use quorate_messages::snapshot::Snapshots;
use quorate_messages::{Clock, ClusterId, Error, Halt, Lifeline, MemberId, Metrics, one_way};
use quorate_proto::quorate::Cluster;
use tokio::sync::Semaphore;

use crate::shell::{ForPeer, Transport};
use crate::{Connection, Network, inbound};

/// Who this member is, and what it runs on.
pub struct Site {
    pub id: MemberId,
    pub cluster_id: ClusterId,
    pub network: Arc<dyn Network>,
    pub snapshots: Arc<dyn Snapshots>,
    pub clock: Arc<dyn Clock>,
    /// Must differ between runs of a member.
    pub seed: u64,
}

pub struct Outputs {
    pub raft_node: Recipient<PeerEvent>,
    pub api: Recipient<LeaderCall>,
}

/// A connection that a peer, or a stranger, has dialled.
pub struct Accepted(pub Box<dyn Connection>);

one_way!(Accepted);

pub(crate) struct Shared {
    pub site: Site,
    pub outputs: Outputs,
    pub halt: Halt,
    /// One snapshot is received at a time, which bounds the disk and memory that they take.
    pub snapshot_slot: Semaphore,
    pub sent_bytes: IntCounterVec,
    pub received_bytes: IntCounterVec,
}

pub(crate) type Transports = Arc<BTreeMap<MemberId, Addr<Transport>>>;

pub struct Mesh {
    shared: Arc<Shared>,
    transports: Transports,
    _lifeline: Lifeline,
}

impl Mesh {
    /// Call it on the thread where the mesh and its transports are to run.
    pub fn new(
        site: Site,
        cluster: &Cluster,
        outputs: Outputs,
        metrics: &Metrics,
        halt: &Halt,
    ) -> Self {
        let shared = Arc::new(Shared {
            site,
            outputs,
            halt: halt.clone(),
            snapshot_slot: Semaphore::new(1),
            sent_bytes: metrics.counters(
                "etcd_network_peer_sent_bytes_total",
                "Bytes sent to each peer.",
                &["To"],
            ),
            received_bytes: metrics.counters(
                "etcd_network_peer_received_bytes_total",
                "Bytes received from each peer.",
                &["From"],
            ),
        });
        let peers = cluster.members.iter().filter(|member| member.id != shared.site.id.0);
        let transports = peers.map(|peer| {
            let id = MemberId(peer.id);
            (id, Transport::new(id, peer.peer_ur_ls.clone(), shared.clone()).start())
        });
        Self {
            transports: Arc::new(transports.collect()),
            shared,
            _lifeline: halt.lifeline("mesh"),
        }
    }
}

impl Actor for Mesh {
    type Context = Context<Self>;
}

impl Handler<ToPeer> for Mesh {
    type Result = ();

    fn handle(&mut self, message: ToPeer, _: &mut Context<Self>) {
        let (to, message) = match message {
            ToPeer::Messages { to, messages } => (to, ForPeer::Messages(messages)),
            ToPeer::Snapshot { to, term } => (to, ForPeer::Snapshot(term)),
        };
        if let Some(transport) = self.transports.get(&to) {
            transport.do_send(message);
        }
    }
}

impl Handler<ForwardCall> for Mesh {
    type Result = ();

    fn handle(&mut self, ForwardCall { to, call }: ForwardCall, _: &mut Context<Self>) {
        match self.transports.get(&to) {
            Some(transport) => transport.do_send(ForPeer::Call(call)),
            None => call.reply.send(Err(Error::NotLeader)),
        }
    }
}

impl Handler<Accepted> for Mesh {
    type Result = ();

    fn handle(&mut self, Accepted(connection): Accepted, _: &mut Context<Self>) {
        actix::spawn(inbound::serve(self.shared.clone(), self.transports.clone(), connection));
    }
}
