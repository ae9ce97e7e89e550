//! What a connection reads: from a client first the bytes that tell HTTP/2 from HTTP/1, and then,
//! for HTTP/2, a limited amount in each poll of its task.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::authority::AuthorityFilter;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// h2 takes about 256 bytes for each frame that it has read, however small, until the stream's task
/// has run. That happens between two polls of the connection's task.
pub const POLL_FRAMES_MAX: usize = 2048;
const POLL_BYTES_MAX: usize = 1 << 20;
/// A frame begins with the length of its payload, and this much follows before the payload.
const HEADER_REST_BYTES: usize = 6;

pub struct ConnectionInput<S> {
    socket: S,
    /// Read from the socket, and not passed on yet.
    replay: Vec<u8>,
    /// For a client that speaks HTTP/2.
    filter: Option<AuthorityFilter>,
    /// `None` for HTTP/1.
    pub reads: Option<ReadBudget>,
}

/// Limits what one poll of the connection reads, and knows when something last arrived.
#[derive(Clone)]
pub struct ReadBudget(Arc<Mutex<ReadCounts>>);

struct ReadCounts {
    poll_bytes: usize,
    poll_frames: usize,
    poll_frames_max: usize,
    last: Instant,
    /// What has been read of the next frame's length, which has three bytes.
    length: [u8; 3],
    length_seen: usize,
    /// What is still to come of the current frame.
    frame_rest: usize,
}

impl ReadCounts {
    fn add(&mut self, mut bytes: &[u8]) {
        self.poll_bytes += bytes.len();
        self.last = Instant::now();
        loop {
            let skipped = self.frame_rest.min(bytes.len());
            self.frame_rest -= skipped;
            let Some((byte, rest)) = bytes[skipped..].split_first() else { return };
            self.length[self.length_seen] = *byte;
            (self.length_seen, bytes) = ((self.length_seen + 1) % self.length.len(), rest);
            if self.length_seen == 0 {
                let [high, middle, low] = self.length;
                self.frame_rest =
                    HEADER_REST_BYTES + u32::from_be_bytes([0, high, middle, low]) as usize;
                self.poll_frames += 1;
            }
        }
    }
}

impl ReadBudget {
    fn new() -> Self {
        let (poll_bytes, poll_frames, length, length_seen, frame_rest) = Default::default();
        let counts = ReadCounts {
            poll_bytes,
            poll_frames,
            poll_frames_max: POLL_FRAMES_MAX,
            last: Instant::now(),
            length,
            length_seen,
            frame_rest,
        };
        Self(Arc::new(Mutex::new(counts)))
    }

    /// The read that passes `frames_max` is the poll's last.
    pub fn begin_poll(&self, frames_max: usize) {
        let mut counts = self.lock();
        (counts.poll_bytes, counts.poll_frames, counts.poll_frames_max) = (0, 0, frames_max);
    }

    pub fn last(&self) -> Instant {
        self.lock().last
    }

    fn lock(&self) -> MutexGuard<'_, ReadCounts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<S: AsyncRead + Unpin> ConnectionInput<S> {
    pub(super) fn http_2(socket: S) -> (Self, ReadBudget) {
        let reads = ReadBudget::new();
        (Self { socket, replay: Vec::new(), filter: None, reads: Some(reads.clone()) }, reads)
    }

    /// Reads until the client has sent HTTP/2's preface, or something else.
    pub async fn open(mut socket: S) -> io::Result<Self> {
        let mut replay = Vec::with_capacity(PREFACE.len());
        while replay != PREFACE && PREFACE.starts_with(&replay) {
            let rest = (PREFACE.len() - replay.len()) as u64;
            if (&mut socket).take(rest).read_buf(&mut replay).await? == 0 {
                break;
            }
        }
        let reads = (replay == PREFACE).then(ReadBudget::new);
        let filter = reads.is_some().then(AuthorityFilter::default);
        Ok(Self { socket, replay, filter, reads })
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ConnectionInput<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, replay, filter, reads } = &mut *self;
        while replay.is_empty() {
            let Some(reads) = reads else { return Pin::new(socket).poll_read(cx, into) };
            let (mut counts, before) = (reads.lock(), into.filled().len());
            if counts.poll_frames >= counts.poll_frames_max || counts.poll_bytes >= POLL_BYTES_MAX {
                // Unlike waking the task at once, this lets the runtime look at its other sockets first.
                let _ = pin!(tokio::task::yield_now()).poll(cx);
                return Poll::Pending;
            }
            ready!(Pin::new(&mut *socket).poll_read(cx, into))?;
            let read = &into.filled()[before..];
            counts.add(read);
            let Some(filter) = filter.as_mut().filter(|_| !read.is_empty()) else {
                return Poll::Ready(Ok(()));
            };
            let unchanged = filter.pass(read, replay)?;
            into.set_filled(before + unchanged);
            if unchanged > 0 {
                return Poll::Ready(Ok(()));
            }
        }
        let rest = replay.split_off(replay.len().min(into.remaining()));
        into.put_slice(&std::mem::replace(replay, rest));
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ConnectionInput<S> {
    crate::net::sockets::forward_writes!(socket);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_counted_wherever_the_reads_end() {
        let frame =
            |length: u32| [&length.to_be_bytes()[1..], &vec![9; 6 + length as usize]].concat();
        let bytes = [0, 1, 70_000, 0, 300].map(frame).concat();
        for read_bytes in (1..20).chain([bytes.len()]) {
            let reads = ReadBudget::new();
            let mut counts = reads.lock();
            bytes.chunks(read_bytes).for_each(|read| counts.add(read));
            assert_eq!((counts.poll_frames, counts.frame_rest, counts.length_seen), (5, 0, 0));
        }
    }

    #[tokio::test]
    async fn the_protocol_is_found_and_no_byte_lost_wherever_the_first_read_ends() {
        let http_2 = [PREFACE, b"\0\0\x04\0\0\0\0\0\x01data"].concat();
        for sent in [&http_2[..], b"POST / HTTP/1.1\r\nHost: member\r\n\r\n", b"PRI * HT"] {
            for cut in 1..sent.len() {
                let mut input =
                    ConnectionInput::open(sent[..cut].chain(&sent[cut..])).await.unwrap();
                assert_eq!(input.reads.is_some(), sent == http_2);
                let mut read = Vec::new();
                input.read_to_end(&mut read).await.unwrap();
                assert_eq!(read, sent);
            }
        }
    }
}
