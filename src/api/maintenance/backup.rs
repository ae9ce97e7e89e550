//! The Snapshot RPC: one view of the store, turned into etcd's file and passed on through a spool.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use prometheus::Histogram;
use prost::Message;
use quorate_messages::Envelope;
use quorate_model::Error;
use quorate_mvcc_store::{
    ReadPool, ReadView, SpoolChunk, SpoolError, SpoolWriter, StoreError, spool,
};
use quorate_proto::etcdserverpb::SnapshotResponse;
use quorate_runtime::{Metrics, in_current_span};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tonic::codegen::BoxStream;

use crate::ETCD_VERSION;
use crate::backup::{self, BackupError, StoreBuckets};

const BLOB_BYTES: usize = 256 << 10;
/// Each holds one of the readers' threads, or a copy on disk. More wait for their turn.
const BACKUPS_MAX: usize = 2;
/// Another backup may be waiting for the turn of a client that takes nothing.
const STALL_MAX: Duration = Duration::from_secs(60);

pub struct BackupStreams {
    turns: Arc<Semaphore>,
    /// Where a backup waits for a slow client.
    spool_dir: PathBuf,
    seconds: Histogram,
}

impl From<BackupError> for StoreError {
    fn from(error: BackupError) -> Self {
        match error {
            BackupError::Broken(fault) => Self::Broken(fault),
            BackupError::Io(error) => Self::Refused(match error.downcast() {
                Ok(error) => refusal(error),
                Err(_) => Error::BackupStalled,
            }),
        }
    }
}

fn refusal(error: SpoolError) -> Error {
    if let SpoolError::Closed = error {
        return Error::BackupStalled;
    }
    tracing::warn!(%error, "gave up a backup");
    Error::BackupTooSlow
}

impl BackupStreams {
    pub fn new(spool_dir: PathBuf, metrics: &Metrics) -> Self {
        let seconds = metrics.histogram(
            "etcd_disk_backend_snapshot_duration_seconds",
            "How long each backup took.",
            (0.01, 17),
        );
        Self { turns: Arc::new(Semaphore::new(BACKUPS_MAX)), spool_dir, seconds }
    }

    pub async fn wait_for_turn(&self) -> Result<OwnedSemaphorePermit, Error> {
        self.turns.clone().acquire_owned().await.map_err(|_| Error::Stopped)
    }

    pub fn start(
        &self,
        turn: OwnedSemaphorePermit,
        pool: ReadPool,
        envelope: Envelope,
    ) -> BoxStream<SnapshotResponse> {
        let (writer, chunks) = spool(self.spool_dir.clone());
        let (relay, mut relayed) = mpsc::channel(2);
        let timer = self.seconds.start_timer();
        let relaying = tokio::spawn(in_current_span(async move {
            let _turn = (turn, timer);
            let writing = pool.read_blocking(&envelope, |store| {
                // A standby may have begun to seed again while this waited for its turn.
                store.readable(0)?;
                Ok(write(store, writer)?)
            });
            let (hash, relayed) = tokio::join!(writing, relay_until_stalled(chunks, relay));
            relayed.and(hash)
        }));
        Box::pin(async_stream::try_stream! {
            while let Some(response) = relayed.recv().await {
                yield response;
            }
            yield relaying.await.map_err(|_| Error::Stopped)??;
            tracing::info!("successfully sent database snapshot to client");
        })
    }
}

async fn relay_until_stalled(
    mut chunks: mpsc::UnboundedReceiver<SpoolChunk>,
    relay: mpsc::Sender<SnapshotResponse>,
) -> Result<(), Error> {
    loop {
        let chunk = tokio::select! {
            chunk = chunks.recv() => chunk,
            () = relay.closed() => return Err(Error::BackupStalled),
        };
        let Some(chunk) = chunk else { return Ok(()) };
        let loaded = tokio::task::spawn_blocking(|| chunk.load()).await;
        let encoded = loaded.map_err(|_| Error::Stopped)?.map_err(refusal)?;
        let response = SnapshotResponse::decode(encoded).expect("it was encoded here");
        relay.send_timeout(response, STALL_MAX).await.map_err(|_| Error::BackupStalled)?;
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
fn write(store: &ReadView, mut spool: SpoolWriter) -> Result<SnapshotResponse, BackupError> {
    spool.copy_of(store);
    let layout = backup::measure(&StoreBuckets(store), &mut WhileWanted(&spool))?;
    tracing::info!(
        revision = store.revision().0,
        "total-bytes" = layout.bytes(),
        "sending database snapshot to client"
    );
    let mut blobs =
        Blobs { spool, blob: Vec::new(), remaining: layout.bytes(), sha: Context::new(&SHA256) };
    backup::write(&StoreBuckets(store), layout, &mut blobs)?;
    blobs.flush()?;
    Ok(response(blobs.sha.finish().as_ref().to_vec(), 0))
}

struct WhileWanted<'a>(&'a SpoolWriter);

impl Write for WhileWanted<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush().map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.0.is_closed() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

struct Blobs {
    spool: SpoolWriter,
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
        let encoded = response(blob, self.remaining).encode_to_vec();
        self.spool.push(encoded.into()).map_err(io::Error::other)
    }
}
