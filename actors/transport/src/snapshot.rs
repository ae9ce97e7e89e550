//! Streams a snapshot, a part at a time. The disk work runs off the actors' thread.

use std::time::Duration;

use quorate_messages::consensus::PeerEvent;
use quorate_messages::snapshot::StagedSnapshot;
use quorate_messages::{Fault, MemberId, Term};
use quorate_proto::quorate::SnapshotPart;
use tokio::time::timeout;

use crate::Connection;
use crate::mesh::Shared;
use crate::wire::{self, FrameReader, WireError};

/// How long either end waits for the other, whose disk may be slow.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    Store(#[from] Fault),
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(Fault::new)?
}

/// Returns the bytes sent, once the peer has them on its disk.
pub async fn send(
    shared: &Shared,
    url: &str,
    to: MemberId,
    term: Term,
) -> Result<usize, TransferError> {
    let mut connection = wire::dial(&shared.site, url, to, Some(term)).await?;
    // Failing to read its own database is not something that a member carries on from.
    let fatal = |fault: &Fault| shared.halt.raise(fault.clone());
    let mut export = shared.site.snapshots.export().inspect_err(fatal)?;
    let mut bytes = 0;
    loop {
        let part;
        let next = off_thread(move || Ok((export.next_part()?, export)));
        (part, export) = next.await.inspect_err(fatal)?;
        let written = timeout(STALL_TIMEOUT, wire::write(&mut connection, &part)).await;
        bytes += written.map_err(WireError::from)?.map_err(WireError::from)?;
        if part.last {
            break;
        }
    }
    drop(export);
    timeout(STALL_TIMEOUT, wire::read_verdict(&mut connection))
        .await
        .map_err(WireError::from)??;
    Ok(bytes)
}

pub async fn receive(
    shared: &Shared,
    mut connection: Box<dyn Connection>,
    from: MemberId,
    term: Term,
) -> Result<(), WireError> {
    let result = stage(shared, &mut connection).await.map(|snapshot| {
        tracing::info!(peer = %from, index = snapshot.index.0, "received a snapshot");
        shared.outputs.raft_node.do_send(PeerEvent::SnapshotReceived { from, term, snapshot });
    });
    let verdict = result.map_err(|error| format!("the snapshot from {from} failed: {error}"));
    wire::write_verdict(&mut connection, verdict).await
}

async fn stage(
    shared: &Shared,
    connection: &mut Box<dyn Connection>,
) -> Result<StagedSnapshot, TransferError> {
    let snapshots = shared.site.snapshots.clone();
    let mut import = off_thread(move || snapshots.import()).await?;
    let mut frames = FrameReader::default();
    loop {
        let next = frames.read::<SnapshotPart>(connection, wire::FRAME_BYTES_MAX);
        let (part, _) = timeout(STALL_TIMEOUT, next).await.map_err(WireError::from)??;
        let last = part.last;
        import = off_thread(move || import.add_part(part).map(|()| import)).await?;
        if last {
            return Ok(off_thread(move || import.finish()).await?);
        }
    }
}
