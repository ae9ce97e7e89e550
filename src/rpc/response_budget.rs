//! The memory for large responses. A read reserves it as it goes, and it is released when the client
//! has taken the response, or has stalled. A read that finds none starts again in its turn.
//!
//! With 200 of the 256 MiB taken, a range of 100 MiB reserves 56 and then only counts. It drops what
//! it has read, waits until 113 MiB are free, and reads again. So nobody waits while holding any.
//! Those who wait are served by shares.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use quorate_messages::Envelope;
use quorate_model::Error;
use quorate_mvcc_store::{RESPONSE_BYTES_MAX, ReadPool, ReadView, Reserve, StoreError};
use quorate_runtime::fairness::{FairPermit, FairSemaphore, Share, ShareId};
use tokio::sync::mpsc;
use tonic::Status;
use tonic::body::Body;

/// Memory is reserved in these, and a response's first is free.
const UNIT_BYTES: usize = 1 << 20;
/// While it is encoded a response takes twice its size. One that is larger than all this goes alone.
const UNITS: usize = 256;
/// Others may be waiting for the memory of a client that takes nothing.
pub const STALL_MAX: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct ResponseBudget(FairSemaphore);

impl Default for ResponseBudget {
    fn default() -> Self {
        Self(FairSemaphore::new(UNITS))
    }
}

#[derive(Clone)]
pub struct ResponsePermit {
    memory: Arc<FairPermit>,
    pool: ReadPool,
    share: Share,
}

struct Reservation {
    free: FairSemaphore,
    share: ShareId,
    held: Option<FairPermit>,
    read_bytes: usize,
    /// From here on the read only counts.
    is_short: bool,
}

impl Reservation {
    fn units_needed(&self) -> usize {
        (self.read_bytes / UNIT_BYTES).min(UNITS)
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        self.read_bytes += bytes;
        let held = self.held.as_ref().map_or(0, FairPermit::units);
        let lacking = self.units_needed().saturating_sub(held);
        self.is_short |= self.read_bytes > RESPONSE_BYTES_MAX;
        if lacking > 0 && !self.is_short {
            self.is_short = match &mut self.held {
                Some(held) => !held.try_grow(lacking),
                None => {
                    self.held = self.free.try_acquire(self.share, lacking);
                    self.held.is_none()
                }
            };
        }
        !self.is_short
    }
}

impl ResponseBudget {
    /// The read may be made more than once, each time on the latest view.
    pub async fn read<T: Send + 'static>(
        &self,
        pool: &ReadPool,
        envelope: &Envelope,
        read: impl Fn(&ReadView, Reserve<'_>) -> Result<T, StoreError> + Send + Sync + 'static,
    ) -> Result<(T, Option<ResponsePermit>), Error> {
        let (read, share, mut held) = (Arc::new(read), envelope.share.id(), None);
        loop {
            let mut reservation =
                Reservation { free: self.0.clone(), share, held, read_bytes: 0, is_short: false };
            let read = read.clone();
            let attempt = move |store: &ReadView| {
                let result = read(store, &mut |bytes| reservation.reserve(bytes))?;
                // Freeing a large one takes long, so that too is done on this thread.
                Ok(((!reservation.is_short).then_some(result), reservation))
            };
            let (result, reservation) = pool.read_blocking(envelope, attempt).await?;
            if let Some(result) = result {
                let permit = |memory| ResponsePermit {
                    memory: Arc::new(memory),
                    pool: pool.clone(),
                    share: envelope.share.clone(),
                };
                return Ok((result, reservation.held.map(permit)));
            }
            if reservation.read_bytes > RESPONSE_BYTES_MAX {
                return Err(Error::ResponseTooLarge);
            }
            // With a margin for what is written meanwhile.
            let units = (reservation.units_needed() * 9 / 8 + 1).min(UNITS);
            drop(reservation);
            held = Some(self.0.acquire(share, units).await);
        }
    }
}

impl ResponsePermit {
    pub fn attach<T>(permit: Option<Self>, message: T) -> tonic::Response<T> {
        let mut response = tonic::Response::new(message);
        permit.into_iter().for_each(|permit| drop(response.extensions_mut().insert(permit)));
        response
    }

    /// The first poll of a body encodes its whole message, which would hold up every connection of this thread.
    pub fn hold_until_sent(self, mut body: Body) -> Body {
        let Self { memory, pool, share } = self;
        let encode = move || (body.frame().now_or_never().flatten(), body);
        relayed(memory, async move { pool.run_paced(&share, encode).await.ok() })
    }
}

/// `None` is the body's end.
type Piece = Option<Result<Frame<Bytes>, Status>>;

/// The connection gets copies of small pieces. Whatever it held of the whole could not be taken
/// back from a client that has stalled.
fn relayed(
    memory: Arc<FairPermit>,
    begun: impl Future<Output = Option<(Piece, Body)>> + Send + 'static,
) -> Body {
    let (sender, pieces) = mpsc::channel(1);
    tokio::spawn(async move {
        let (first, rest) = begun.await?;
        let encoded = first.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref().cloned());
        relay(first, rest, sender).await;
        Some(tokio::task::spawn_blocking(move || drop((encoded, memory))))
    });
    let frames = stream::unfold(Some(pieces), async |pieces| {
        let mut pieces = pieces?;
        match pieces.recv().await {
            Some(piece) => Some((piece?, Some(pieces))),
            None => Some((Err(Status::aborted("the client stopped reading")), None)),
        }
    });
    Body::new(StreamBody::new(frames))
}

async fn relay(first: Piece, rest: Body, sender: mpsc::Sender<Piece>) -> Option<()> {
    let mut frames = stream::iter(first).chain(BodyStream::new(rest));
    let send = async |piece| sender.send_timeout(piece, STALL_MAX).await.ok();
    while let Some(frame) = frames.next().await {
        match frame.map(Frame::into_data) {
            Ok(Ok(data)) => {
                for piece in data.chunks(UNIT_BYTES / 4) {
                    send(Some(Ok(Frame::data(Bytes::copy_from_slice(piece))))).await?;
                }
            }
            Ok(Err(trailers)) => send(Some(Ok(trailers))).await?,
            Err(error) => send(Some(Err(error))).await?,
        }
    }
    send(None).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn memory_comes_back_from_a_client_that_reads_leaves_or_stalls() {
        let free = FairSemaphore::new(1);
        let all = async || free.acquire(ShareId(1), 1).await;
        let body = |memory| {
            relayed(Arc::new(memory), async { Some((None, Body::new("x".repeat(3 * UNIT_BYTES)))) })
        };
        assert_eq!(body(all().await).collect().await.unwrap().to_bytes().len(), 3 * UNIT_BYTES);
        drop(body(all().await));

        let (stalled, began) = (body(all().await), tokio::time::Instant::now());
        drop(all().await);
        assert_eq!(began.elapsed(), STALL_MAX);
        assert_eq!(stalled.collect().await.unwrap_err().message(), "the client stopped reading");
    }
}
