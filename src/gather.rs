//! Gathers what is written to a socket until the next flush. HTTP/2 writes each frame of data by
//! itself, and a system call costs more than copying it. An idle connection holds no buffer.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const GATHERED_BYTES_MAX: usize = 256 << 10;

pub struct Gather<S> {
    socket: S,
    buffer: Vec<u8>,
    sent: usize,
    /// The socket takes no more for now, so nothing is added for it.
    is_blocked: bool,
}

impl<S: AsyncWrite + Unpin> Gather<S> {
    pub fn new(socket: S) -> Self {
        Self { socket, buffer: Vec::new(), sent: 0, is_blocked: false }
    }

    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.is_blocked = true;
        while self.sent < self.buffer.len() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.buffer[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent => self.sent += sent,
            }
        }
        (self.buffer, self.sent, self.is_blocked) = (Vec::new(), 0, false);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Gather<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.is_blocked || self.buffer.len() == GATHERED_BYTES_MAX {
            ready!(self.poll_drain(cx))?;
        }
        let (buffer, offered) =
            (&mut self.buffer, parts.iter().map(|part| part.len()).sum::<usize>());
        let before = buffer.len();
        // A full frame means a large response, for which doubling would copy again and again.
        buffer.reserve_exact(if offered >= 16 << 10 { GATHERED_BYTES_MAX - before } else { 0 });
        buffer.reserve((offered + 64).min(GATHERED_BYTES_MAX - before));
        for part in parts {
            buffer.extend_from_slice(&part[..part.len().min(GATHERED_BYTES_MAX - buffer.len())]);
        }
        Poll::Ready(Ok(buffer.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_drain(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Gather<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, into)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn every_byte_arrives_in_order_through_a_narrow_socket() {
        let (near, mut far) = tokio::io::duplex(1000);
        let (bytes, mut arrived): (Vec<_>, _) =
            ((0..900_000).map(|n| (n % 251) as u8).collect(), Vec::new());
        let send = async {
            let mut near = Gather::new(near);
            for part in [&bytes[..7], &bytes[7..600_000], &bytes[600_000..]] {
                near.write_all(part).await?;
            }
            near.shutdown().await
        };
        tokio::try_join!(send, far.read_to_end(&mut arrived)).unwrap();
        assert!(arrived == bytes);
    }
}
