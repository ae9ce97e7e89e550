//! Cuts a body into its JSON objects, and turns each into a gRPC frame.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::stream::BoxStream;
use futures_util::{Stream, TryStreamExt};
use prost_reflect::MessageDescriptor;
use tonic::Status;

use super::json;

/// How long a call that takes one message waits for all of it.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct JsonMessages {
    body: BoxStream<'static, Result<Bytes, Status>>,
    descriptor: MessageDescriptor,
    bytes_max: usize,
    buffer: BytesMut,
    scanner: Scanner,
    buffered: Buffered,
}

/// Is told how much memory the buffer takes.
pub type Buffered = Box<dyn FnMut(usize) + Send>;

impl JsonMessages {
    pub fn new(
        body: BoxStream<'static, Result<Bytes, Status>>,
        descriptor: MessageDescriptor,
        bytes_max: usize,
        buffered: Buffered,
    ) -> Self {
        let body = Box::pin(futures_util::StreamExt::fuse(body));
        Self {
            body,
            descriptor,
            bytes_max,
            buffer: BytesMut::new(),
            scanner: Scanner::default(),
            buffered,
        }
    }

    /// As in etcd, an empty body is an empty message, and what follows the first is ignored.
    pub async fn only_frame(mut self) -> Result<Bytes, Status> {
        let late = |_| Status::deadline_exceeded(format!("the body took over {BODY_TIMEOUT:?}"));
        let first = tokio::time::timeout(BODY_TIMEOUT, self.next_frame()).await.map_err(late)??;
        Ok(first.unwrap_or_else(|| frame(&[])))
    }

    pub fn into_frames(self) -> impl Stream<Item = Result<Bytes, Status>> {
        futures_util::stream::try_unfold(self, async |mut messages| {
            Ok(messages.next_frame().await?.map(|frame| (frame, messages)))
        })
    }

    pub async fn next_frame(&mut self) -> Result<Option<Bytes>, Status> {
        loop {
            if self.scanner.seen == 0 {
                self.buffer.advance(self.buffer.len() - self.buffer.trim_ascii_start().len());
                if self.buffer.first().is_some_and(|first| *first != b'{') {
                    return Err(Status::invalid_argument("the body is not a JSON object"));
                }
            }
            if let Some(end) = self.scanner.end_of_object(&self.buffer) {
                let message = json::to_protobuf(&self.buffer.split_to(end), &self.descriptor)?;
                return Ok(Some(frame(&message)));
            }
            if self.buffer.len() > self.bytes_max {
                let text = format!("a JSON message is larger than {} bytes", self.bytes_max);
                return Err(Status::resource_exhausted(text));
            }
            (self.buffered)(self.buffer.capacity());
            match self.body.try_next().await? {
                Some(bytes) => self.buffer.put(bytes),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(Status::invalid_argument("unexpected EOF")),
            }
        }
    }
}

pub fn frame_of_json(json: &[u8], descriptor: &MessageDescriptor) -> Result<Bytes, Status> {
    Ok(frame(&json::to_protobuf(json, descriptor)?))
}

fn frame(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

/// Finds where an object ends, looking at each byte once however the bytes trickle in.
#[derive(Default)]
struct Scanner {
    seen: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Scanner {
    /// `buffer` begins with `{`.
    fn end_of_object(&mut self, buffer: &[u8]) -> Option<usize> {
        for &byte in &buffer[self.seen..] {
            self.seen += 1;
            match (byte, self.in_string) {
                _ if std::mem::take(&mut self.escaped) => {}
                (b'\\', true) => self.escaped = true,
                (b'"', _) => self.in_string = !self.in_string,
                (b'{', false) => self.depth += 1,
                (b'}', false) if self.depth == 1 => return Some(std::mem::take(self).seen),
                (b'}', false) => self.depth -= 1,
                _ => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use futures_util::StreamExt;

    use super::*;

    #[tokio::test]
    async fn objects_are_found_wherever_the_chunks_are_cut() {
        let pool = prost_reflect::DescriptorPool::decode(quorate_proto::API_DESCRIPTORS).unwrap();
        let descriptor = pool.get_message_by_name("etcdserverpb.LeaseKeepAliveRequest").unwrap();
        let body = br#" {"ID":1,"x":{"y":"}\"{\\"}}{"ID":"2"}
            {}"#;
        for size in 1..body.len() {
            let chunks = futures_util::stream::iter(body.chunks(size).map(|c| Ok(Bytes::from(c))));
            let frames = JsonMessages::new(chunks.boxed(), descriptor.clone(), 100, Box::new(drop))
                .into_frames();
            let frames: Vec<_> = frames.try_collect().await.unwrap();
            assert_eq!(frames, [frame(&[8, 1]), frame(&[8, 2]), frame(&[])]);
        }
    }
}
