//! Frames on a peer connection.
//!
//! A frame is its payload's length and CRC-32C, 32 bits each and little-endian, then one protobuf
//! message. TCP's own checksum is too weak for data that will be stored.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use prost::Message;
use quorate_proto::quorate::HelloReply;
use quorate_runtime::checksum::crc32c;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Well above a batch that ends with the largest request that can be configured.
pub const FRAME_BYTES_MAX: usize = 256 << 20;

const HEADER_BYTES: usize = 8;
const READ_BYTES_MIN: usize = 4 << 10;
const READ_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the connection was closed")]
    Closed,
    #[error("no answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("a frame {0}")]
    BadFrame(&'static str),
    #[error("refused: {}", .0.refusal)]
    Refused(HelloReply),
    #[error("it runs from another data directory than the one that the cluster knows")]
    Wiped,
}

pub async fn write(
    to: &mut (impl AsyncWrite + Unpin),
    message: &impl Message,
) -> io::Result<usize> {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(HEADER_BYTES + length);
    frame.put_u32_le(u32::try_from(length).map_err(io::Error::other)?);
    frame.put_u32_le(0);
    message.encode(&mut frame)?;
    let checksum = crc32c(&frame[HEADER_BYTES..]);
    frame[4..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
    to.write_all(&frame).await?;
    to.flush().await?;
    Ok(frame.len())
}

#[derive(Default)]
pub struct FrameReader(BytesMut);

impl FrameReader {
    /// The next message, and its size on the wire.
    pub async fn read<M: Message + Default>(
        &mut self,
        from: &mut (impl AsyncRead + Unpin),
        bytes_max: usize,
    ) -> Result<(M, usize), WireError> {
        self.fill(from, HEADER_BYTES).await?;
        let (length, checksum) = (self.0.get_u32_le() as usize, self.0.get_u32_le());
        if length > bytes_max {
            return Err(WireError::BadFrame("is too long"));
        }
        self.fill(from, length).await?;
        // Copied, so that one entry kept in the log does not keep a whole read buffer with it.
        let payload = bytes::Bytes::copy_from_slice(&self.0[..length]);
        self.0.advance(length);
        if crc32c(&payload) != checksum {
            return Err(WireError::BadFrame("fails its checksum"));
        }
        let message = M::decode(payload).map_err(|_| WireError::BadFrame("cannot be decoded"))?;
        Ok((message, HEADER_BYTES + length))
    }

    /// The buffer grows with what arrives, not with what a header claims.
    async fn fill(
        &mut self,
        from: &mut (impl AsyncRead + Unpin),
        bytes: usize,
    ) -> Result<(), WireError> {
        while self.0.len() < bytes {
            if self.0.capacity() - self.0.len() < READ_BYTES_MIN {
                self.0.reserve(READ_BYTES);
            }
            if from.read_buf(&mut self.0).await? == 0 {
                return Err(WireError::Closed);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn frame() -> Vec<u8> {
        let mut frame = Vec::new();
        write(&mut frame, &"a message".to_owned()).await.unwrap();
        frame
    }

    async fn read(mut frame: &[u8]) -> Result<String, WireError> {
        Ok(FrameReader::default().read(&mut frame, 1000).await?.0)
    }

    #[tokio::test]
    async fn a_frame_arrives_as_it_was_sent() {
        assert_eq!(read(&frame().await).await.unwrap(), "a message");
    }

    #[tokio::test]
    async fn no_flipped_bit_goes_unnoticed() {
        for bit in 0..frame().await.len() * 8 {
            let mut frame = frame().await;
            frame[bit / 8] ^= 1 << (bit % 8);
            let result = read(&frame).await;
            assert!(matches!(result, Err(WireError::BadFrame(_) | WireError::Closed)), "bit {bit}");
        }
    }
}
