//! Serves a connection that a peer has dialled.

use std::sync::Arc;

use actix::Addr;
use quorate_messages::consensus::PeerEvent;
use quorate_messages::peer::LeaderCall;
use quorate_messages::{ClusterId, Envelope, Error, MemberId, Reply, Term};
use quorate_proto::quorate::{Call, Hello, PeerBatch, peer_message::Kind};
use tokio::sync::Semaphore;

use crate::mesh::{Shared, Transports};
use crate::shell::{ForPeer, Transport};
use crate::wire::{self, FrameReader, PROTOCOL_VERSION, WireError};
use crate::{Connection, Site, calls, snapshot};

/// Reading pauses while the raft node has this much from one peer in its mailbox.
const UNHANDLED_BYTES_MAX: usize = 16 << 20;
/// Calls wait for raft's messages, so too many are refused rather than left to block the stream.
const CALLS_IN_FLIGHT_MAX: usize = 65_536;

pub async fn serve(shared: Arc<Shared>, transports: Transports, connection: Box<dyn Connection>) {
    match converse(&shared, &transports, connection).await {
        Ok(()) | Err(WireError::Closed | WireError::Io(_)) => {}
        Err(error) => tracing::warn!(%error, "ended a connection to the peer port"),
    }
}

async fn converse(
    shared: &Shared,
    transports: &Transports,
    mut connection: Box<dyn Connection>,
) -> Result<(), WireError> {
    let mut frames = FrameReader::default();
    let hello = frames.read::<Hello>(&mut connection, wire::HANDSHAKE_BYTES_MAX);
    let (hello, _) = tokio::time::timeout(wire::HANDSHAKE_TIMEOUT, hello).await??;
    let from = MemberId(hello.from);
    let admitted = check(&shared.site, &hello).and_then(|()| {
        transports.get(&from).ok_or_else(|| format!("{from} is not a member of this cluster"))
    });

    if let Some(term) = hello.snapshot_term {
        let busy = |_| "another snapshot is being received".to_owned();
        let slot = admitted.and_then(|_| shared.snapshot_slot.try_acquire().map_err(busy));
        let _slot = wire::write_verdict(&mut connection, slot).await?;
        return snapshot::receive(shared, connection, from, Term(term)).await;
    }
    let transport = wire::write_verdict(&mut connection, admitted).await?;
    transport.do_send(ForPeer::Seen);

    let received_bytes = shared.received_bytes.with_label_values(&[from.to_string()]);
    let unhandled = Arc::new(Semaphore::new(UNHANDLED_BYTES_MAX));
    let call_slots = Arc::new(Semaphore::new(CALLS_IN_FLIGHT_MAX));
    loop {
        let (batch, size) =
            frames.read::<PeerBatch>(&mut connection, wire::FRAME_BYTES_MAX).await?;
        received_bytes.inc_by(size as u64);
        let mut messages = Vec::with_capacity(batch.messages.len());
        for kind in batch.messages.into_iter().filter_map(|message| message.kind) {
            match kind {
                Kind::Call(call) => serve_call(shared, transport, &call_slots, call),
                Kind::Answer(answer) => transport.do_send(ForPeer::Answered(answer)),
                for_raft => messages.push(for_raft),
            }
        }
        if !messages.is_empty() {
            let share = size.min(UNHANDLED_BYTES_MAX) as u32;
            let permit = unhandled.clone().acquire_many_owned(share).await.ok();
            shared.outputs.raft_node.do_send(PeerEvent::Received { from, messages, permit });
        }
    }
}

fn check(site: &Site, hello: &Hello) -> Result<(), String> {
    let (from, to) = (MemberId(hello.from), MemberId(hello.to));
    if hello.protocol_version != PROTOCOL_VERSION {
        Err(format!(
            "member {from} speaks peer protocol {}, and member {} speaks {PROTOCOL_VERSION}",
            hello.protocol_version, site.id
        ))
    } else if hello.cluster_id != site.cluster_id.0 {
        Err(format!(
            "cluster ID mismatch: member {from} belongs to cluster {}, and member {} to {}; \
             founding members need the same --initial-cluster and --initial-cluster-token",
            ClusterId(hello.cluster_id),
            site.id,
            site.cluster_id
        ))
    } else if to != site.id {
        Err(format!("the peer URL of member {to} leads to member {}", site.id))
    } else {
        Ok(())
    }
}

fn serve_call(shared: &Shared, caller: &Addr<Transport>, slots: &Arc<Semaphore>, call: Call) {
    let (reply, result) = Reply::channel();
    let slot = slots.clone().try_acquire_owned();
    match (call.envelope, call.request.and_then(|request| request.kind)) {
        _ if slot.is_err() => reply.send(Err(Error::TooManyRequests)),
        (Some(envelope), Some(request)) => {
            let envelope = Envelope::from_wire(envelope, shared.site.clock.now());
            shared.outputs.api.do_send(LeaderCall { envelope, request, reply });
        }
        _ => reply.send(Err(Error::NotCapable)),
    }
    let caller = caller.clone();
    actix::spawn(async move {
        caller.do_send(ForPeer::Messages(vec![calls::answer(call.id, result.await)]));
        drop(slot);
    });
}
