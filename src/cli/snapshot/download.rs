//! Fetches a member's backup, and checks it against its SHA-256.

use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::time::Duration;

use quorate_proto::etcdserverpb::SnapshotRequest;
use quorate_proto::etcdserverpb::maintenance_client::MaintenanceClient;
use tokio::sync::mpsc;

use crate::backup::{BackupError, ChecksumVerifier};
use crate::cli::progress;
use crate::client::members;
use crate::net::client::{GrpcChannel, GrpcConnector, cause};
use crate::printable;

/// Each is a gRPC message, of 4 MiB at most.
const QUEUED_PARTS_MAX: usize = 8;

pub async fn download(
    connector: &GrpcConnector,
    endpoints: &[String],
    idle_timeout: Duration,
    mut file: File,
) -> Result<(), String> {
    let endpoint = choose(connector, endpoints).await?;
    let connection = connector.connect_for_stream(endpoint)?;
    let (parts, mut queue) = mpsc::channel::<bytes::Bytes>(QUEUED_PARTS_MAX);
    // On a thread of its own, since pings must be answered while the disk is slow.
    let writer = tokio::task::spawn_blocking(move || {
        let mut verifier = ChecksumVerifier::default();
        while let Some(part) = queue.blocking_recv() {
            file.write_all(&part)?;
            verifier.update(&part);
        }
        verifier.finish()
    });
    receive(connection, idle_timeout, parts)
        .await
        .map_err(|cause| format!("{endpoint}: {}", printable(&cause)))?;
    writer.await.map_err(|error| error.to_string())?.map_err(|error| match error {
        BackupError::Io(error) => error.to_string(),
        BackupError::Broken(damage) => format!("{endpoint}: {damage}"),
    })
}

/// The first endpoint that has a leader, or else the first that answers. One that is cut off from
/// the others serves a backup too, of whatever it last heard.
async fn choose<'e>(connector: &GrpcConnector, endpoints: &'e [String]) -> Result<&'e str, String> {
    let (mut leaderless, mut failures) = (None, Vec::new());
    for endpoint in endpoints {
        let status = async {
            let (_, connection) = members::identify(connector, endpoint).await?;
            members::status(&connection).await.map_err(|cause| format!("{endpoint}: {cause}"))
        };
        match status.await {
            Ok(status) if status.leader != 0 => return Ok(endpoint),
            Ok(_) => leaderless = leaderless.or(Some(endpoint)),
            Err(cause) => failures.push(cause),
        }
    }
    let endpoint = leaderless.ok_or_else(|| failures.join("; "))?;
    // A simple token is good only on a member that has applied its login.
    members::identify(connector, endpoint).await?;
    eprintln!("Warning: {endpoint} has no leader, so its backup may lack the latest changes");
    Ok(endpoint)
}

/// Ends early, and with no error of its own, if the writer has failed.
async fn receive(
    connection: GrpcChannel,
    idle_timeout: Duration,
    parts: mpsc::Sender<bytes::Bytes>,
) -> Result<(), String> {
    let mut client = MaintenanceClient::new(connection);
    let mut stream = within(idle_timeout, client.snapshot(SnapshotRequest {})).await?.into_inner();
    let (bar, mut received, mut remaining) = (progress::bar("Saving", 0), 0, 0);
    while let Some(part) = within(idle_timeout, stream.message()).await? {
        (received, remaining) = (received + part.blob.len() as u64, part.remaining_bytes);
        bar.set_length(received.saturating_add(remaining));
        bar.set_position(received);
        if parts.send(part.blob).await.is_err() {
            return Ok(());
        }
    }
    match remaining {
        0 => Ok(()),
        _ => Err(format!("the snapshot ended {remaining} bytes early")),
    }
}

async fn within<T>(
    idle_timeout: Duration,
    answer: impl Future<Output = tonic::Result<T>>,
) -> Result<T, String> {
    let limit = if idle_timeout.is_zero() { Duration::MAX } else { idle_timeout };
    match tokio::time::timeout(limit, answer).await {
        // Only the transport's errors have a source. The member has just answered, so `cause` would
        // be wrong to doubt the port.
        Ok(Err(status)) if status.source().is_some() => {
            Err("the connection was lost, or the member stopped answering pings".to_owned())
        }
        Ok(answer) => answer.map_err(|status| cause(&status)),
        Err(_) => Err(format!(
            "it has sent nothing for {}; if it is only slow, raise --idle-timeout",
            humantime::format_duration(idle_timeout)
        )),
    }
}
