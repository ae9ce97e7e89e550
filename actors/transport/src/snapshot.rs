//! Streams a snapshot, a part at a time, on a connection of its own.
//!
//! A leader gives one to a member that has fallen behind its log:
//!
//! ```text
//! leader (give)                   follower (receive)
//!   Hello { GiveSnapshot }    ->
//!                             <-    HelloReply      refused while another snapshot is arriving
//!   SnapshotPart, ...         ->                    rows go into a new database file
//!   SnapshotPart { last }     ->                    the file is synced, and the raft node told
//!                             <-    HelloReply
//!   tells its raft node
//! ```
//!
//! The second reply means that the snapshot is on the follower's disk. The follower's raft node then
//! decides whether to install it.
//!
//! A member without a database fetches one, from any other, before it takes part in anything. It
//! dials ([`fetch`]), and the parts travel the other way ([`serve_fetch`]).
//!
//! The disk work runs off the actors' thread.

use std::time::Duration;

use quorate_messages::consensus::PeerEvent;
use quorate_messages::snapshot::{SnapshotExport, SnapshotParts, StagedSnapshot};
use quorate_model::{LogIndex, MemberId, Term};
use quorate_proto::quorate::hello::Purpose;
use quorate_proto::quorate::{HelloReply, SnapshotPart};
use quorate_runtime::{Fault, GaugeGuard};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::connection::PeerConnection;
use crate::environment::MeshShared;
use crate::handshake::{self, Identity};
use crate::network::Connector;
use crate::wire::{FRAME_BYTES_MAX, WireError};

/// How long either end waits for the other, whose disk may be slow.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Parts of about 1 MiB go on arriving while the disk takes earlier ones.
const PARTS_AHEAD: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error(transparent)]
    Store(#[from] Fault),
}

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(Fault::new)?
}

/// Tells the raft node how it went, once the peer has the snapshot on its disk.
pub async fn give(shared: &MeshShared, url: &str, to: MemberId, term: Term) {
    let transfer = async {
        let purpose = Some(Purpose::GiveSnapshot(term.0));
        let mut connection = shared.env.dial(to, url, purpose).await?;
        let bytes = write_parts(&mut connection, shared.env.snapshots.export()?).await?;
        let stored = timeout(STALL_TIMEOUT, connection.read(FRAME_BYTES_MAX)).await;
        handshake::check_accepted(stored.map_err(WireError::from)??)?;
        Ok(bytes)
    };
    send_and_report(shared, to, transfer).await;
}

pub async fn receive(
    shared: &MeshShared,
    mut connection: PeerConnection,
    reply: HelloReply,
    from: MemberId,
    term: Term,
) -> Result<(), WireError> {
    let Ok(_permit) = shared.snapshot_receive_permit.try_acquire() else {
        let refusal = "another snapshot is being received";
        return handshake::refuse(&mut connection, reply, refusal).await;
    };
    handshake::reply(&mut connection, reply).await?;
    tracing::info!("remote-snapshot-sender-id" = %from, "receiving database snapshot");
    let snapshots = shared.env.snapshots.clone();
    let metrics = &shared.metrics;
    let transfer = async {
        let _arriving = GaugeGuard::new(&metrics.snapshots_arriving, 1);
        let _saving = metrics.snapshot_save_seconds.start_timer();
        let sync_seconds = metrics.snapshot_sync_seconds.clone();
        let import = move |parts: SnapshotParts<'_>| {
            let mut syncing = None;
            snapshots.import(&mut parts.inspect(|part| {
                syncing.replace(part.last.then(|| sync_seconds.start_timer()));
            }))
        };
        read_parts(&mut connection, import).await
    };
    let refusal = match metrics.snapshots_received.measure(from, transfer).await {
        Ok(snapshot) => {
            tracing::info!("remote-snapshot-sender-id" = %from, index = snapshot.index.0, "received and saved database snapshot");
            shared.outputs.raft_node.do_send(PeerEvent::SnapshotReceived { from, term, snapshot });
            String::new()
        }
        Err(error) => format!("the snapshot from {from} failed: {error}"),
    };
    handshake::reply(&mut connection, HelloReply { refusal, ..HelloReply::default() }).await
}

/// Fetches a snapshot that reaches at least `index`.
pub async fn fetch(
    connector: &Connector,
    own: &Identity,
    (from, url): (MemberId, &str),
    index: LogIndex,
    import: impl FnOnce(SnapshotParts<'_>) -> Result<StagedSnapshot, Fault> + Send + 'static,
) -> Result<StagedSnapshot, TransferError> {
    let hello = own.hello(from, Some(Purpose::FetchSnapshot(index.0)));
    read_parts(&mut handshake::dial(connector, url, &hello).await?, import).await
}

/// Answers a [`fetch`].
pub async fn serve_fetch(
    shared: &MeshShared,
    mut connection: PeerConnection,
    reply: HelloReply,
    to: MemberId,
    wanted: LogIndex,
) -> Result<(), WireError> {
    let is_listed = shared.env.cluster.borrow().member(to.0).is_some();
    let offer = match (shared.snapshot_fetch_permits.try_acquire(), shared.env.snapshots.export()) {
        _ if !is_listed => Err(format!("{to} is not a member of this cluster")),
        (Err(_), _) => Err("too many snapshots are being fetched".to_owned()),
        (_, Err(fault)) => Err(fault.to_string()),
        (_, Ok(export)) if export.index() < wanted => Err("this member is too far behind".into()),
        (Ok(permit), Ok(export)) => Ok((permit, export)),
    };
    let (_permit, export) = match offer {
        Ok(offer) => offer,
        Err(refusal) => return handshake::refuse(&mut connection, reply, refusal).await,
    };
    handshake::reply(&mut connection, reply).await?;
    shared.outputs.raft_node.do_send(PeerEvent::SnapshotFetched { by: to, index: export.index() });
    send_and_report(shared, to, write_parts(&mut connection, export)).await;
    Ok(())
}

async fn send_and_report(
    shared: &MeshShared,
    to: MemberId,
    transfer: impl Future<Output = Result<usize, TransferError>>,
) {
    tracing::info!("remote-peer-id" = %to, "sending database snapshot");
    let result = shared.metrics.snapshots_sent.measure(to, transfer).await;
    match &result {
        Ok(bytes) => tracing::info!("remote-peer-id" = %to, bytes, "sent database snapshot"),
        Err(error) => {
            tracing::warn!("remote-peer-id" = %to, %error, "failed to send database snapshot")
        }
    }
    shared.outputs.raft_node.do_send(PeerEvent::SnapshotSent { to, delivered: result.is_ok() });
}

async fn write_parts(
    connection: &mut PeerConnection,
    mut export: Box<dyn SnapshotExport>,
) -> Result<usize, TransferError> {
    let mut bytes = 0;
    loop {
        let part;
        (part, export) = run_blocking(move || Ok((export.next_part()?, export))).await?;
        let written = timeout(STALL_TIMEOUT, connection.write(&part)).await;
        bytes += written.map_err(WireError::from)?.map_err(WireError::from)?;
        if part.last {
            return Ok(bytes);
        }
    }
}

async fn read_parts(
    connection: &mut PeerConnection,
    import: impl FnOnce(SnapshotParts<'_>) -> Result<StagedSnapshot, Fault> + Send + 'static,
) -> Result<StagedSnapshot, TransferError> {
    let (sender, mut arrived) = mpsc::channel(PARTS_AHEAD);
    let storing = run_blocking(move || import(&mut std::iter::from_fn(|| arrived.blocking_recv())));
    let receiving = async move {
        loop {
            let part: SnapshotPart =
                timeout(STALL_TIMEOUT, connection.read(FRAME_BYTES_MAX)).await??;
            let last = part.last;
            // If storing has failed, it says why.
            if sender.send(part).await.is_err() || last {
                return Ok::<_, WireError>(());
            }
        }
    };
    let (stored, received) = tokio::join!(storing, receiving);
    // A lost connection fails the import too, and is the cause.
    received?;
    Ok(stored?)
}
