//! The Snapshot RPC: one view of the store, turned into etcd's file as fast as the client takes it.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use prometheus::Histogram;
use quorate_messages::{Envelope, Error, Metrics};
use quorate_mvcc_store::{Failure, Snapshot};
use quorate_proto::etcdserverpb::SnapshotResponse;
use tokio::sync::{Semaphore, mpsc};
use tonic::codegen::BoxStream;

use super::Member;
use crate::ETCD_VERSION;
use crate::backup::{self, BackupError, Export};

const BLOB_BYTES: usize = 256 << 10;
/// Each holds one of the readers' threads. More wait for their turn.
const BACKUPS_MAX: usize = 2;
/// While the view is held the database cannot reuse its pages, and grows.
const STALL_MAX: Duration = Duration::from_secs(60);

pub struct Backups {
    turns: Arc<Semaphore>,
    seconds: Histogram,
}

impl From<BackupError> for Failure {
    fn from(error: BackupError) -> Self {
        match error {
            BackupError::Broken(fault) => Self::Broken(fault),
            BackupError::Io(_) => Self::Refused(Error::BackupStalled),
        }
    }
}

impl Backups {
    pub fn new(metrics: &Metrics) -> Self {
        let seconds = metrics.histogram(
            "etcd_disk_backend_snapshot_duration_seconds",
            "How long each backup took.",
            (0.01, 17),
        );
        Self { turns: Arc::new(Semaphore::new(BACKUPS_MAX)), seconds }
    }

    pub async fn start(
        &self,
        member: Arc<Member>,
        envelope: Envelope,
    ) -> Result<BoxStream<SnapshotResponse>, Error> {
        let turn = self.turns.clone().acquire_owned().await.map_err(|_| Error::Stopped)?;
        member.catch_up_if_possible(&envelope).await;
        let ((sender, made), (relay, mut relayed)) =
            (mpsc::channel(2), mpsc::channel::<SnapshotResponse>(2));
        tokio::spawn(relay_until_stalled(made, relay));
        let seconds = self.seconds.clone();
        let writing = tokio::spawn(async move {
            let _turn = (turn, seconds.start_timer());
            member.read_aside(&envelope, |store| Ok(write(store, sender)?)).await
        });
        Ok(Box::pin(async_stream::try_stream! {
            let mut whole = false;
            while let Some(response) = relayed.recv().await {
                whole = response.remaining_bytes == 0;
                yield response;
            }
            let hash = writing.await.map_err(|_| Error::Stopped)??;
            yield whole.then_some(hash).ok_or(Error::BackupStalled)?;
        }))
    }
}

async fn relay_until_stalled(
    mut made: mpsc::Receiver<SnapshotResponse>,
    relay: mpsc::Sender<SnapshotResponse>,
) {
    while let Some(Some(response)) =
        tokio::select! { made = made.recv() => Some(made), () = relay.closed() => None }
    {
        if relay.send_timeout(response, STALL_MAX).await.is_err() {
            return;
        }
    }
}

fn response(blob: Vec<u8>, remaining_bytes: u64) -> SnapshotResponse {
    SnapshotResponse {
        header: None,
        remaining_bytes,
        blob: blob.into(),
        version: ETCD_VERSION.into(),
    }
}

/// Returns the last response, which holds the hash of all the others.
fn write(
    store: &Snapshot,
    sender: mpsc::Sender<SnapshotResponse>,
) -> Result<SnapshotResponse, BackupError> {
    let layout = backup::measure(&Export(store), &mut WhileWanted(&sender))?;
    tracing::info!(revision = store.revision().0, bytes = layout.bytes(), "sending a backup");
    let mut blobs =
        Blobs { sender, blob: Vec::new(), remaining: layout.bytes(), sha: Context::new(&SHA256) };
    backup::write(&Export(store), layout, &mut blobs)?;
    blobs.flush()?;
    Ok(response(blobs.sha.finish().as_ref().to_vec(), 0))
}

struct WhileWanted<'a>(&'a mpsc::Sender<SnapshotResponse>);

impl Write for WhileWanted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush().map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.0.is_closed() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

struct Blobs {
    sender: mpsc::Sender<SnapshotResponse>,
    blob: Vec<u8>,
    remaining: u64,
    sha: Context,
}

impl Write for Blobs {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.blob.len() == BLOB_BYTES {
            self.flush()?;
        }
        let taken = bytes.len().min(BLOB_BYTES - self.blob.len());
        self.blob.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        let blob = std::mem::replace(&mut self.blob, Vec::with_capacity(BLOB_BYTES));
        self.sha.update(&blob);
        self.remaining -= blob.len() as u64;
        self.sender.blocking_send(response(blob, self.remaining)).map_err(io::Error::other)
    }
}
