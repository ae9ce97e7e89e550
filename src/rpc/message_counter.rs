//! Counts the messages in a gRPC body, and their bytes, as its frames go by.

use bytes::Bytes;
use http_body::Frame;
use prometheus::IntCounter;

/// A flag, and then the message's length.
const PREFIX_BYTES: usize = 5;

/// One direction's counters.
pub struct Flow {
    pub messages: IntCounter,
    pub bytes: IntCounter,
}

#[derive(Default)]
pub struct MessageCounter {
    prefix: [u8; PREFIX_BYTES],
    prefix_seen: usize,
    /// What is still to come of the current message.
    remaining: usize,
    /// The most that has been seen of any one message.
    pub largest: usize,
    pub messages: u64,
    pub bytes: u64,
}

impl MessageCounter {
    pub fn count(&mut self, frame: &Frame<Bytes>, flow: &Flow) {
        let mut rest: &[u8] = frame.data_ref().map_or(&[], |data| data);
        loop {
            let passed = self.remaining.min(rest.len());
            flow.bytes.inc_by(passed as u64);
            self.bytes += passed as u64;
            self.remaining -= passed;
            if passed > 0 {
                self.largest = self.largest.max(self.length() - self.remaining);
            }
            let taken = (PREFIX_BYTES - self.prefix_seen).min(rest.len() - passed);
            self.prefix[self.prefix_seen..][..taken].copy_from_slice(&rest[passed..][..taken]);
            (self.prefix_seen, rest) = (self.prefix_seen + taken, &rest[passed + taken..]);
            if self.prefix_seen < PREFIX_BYTES {
                return;
            }
            (self.prefix_seen, self.remaining) = (0, self.length());
            flow.messages.inc();
            self.messages += 1;
        }
    }

    fn length(&self) -> usize {
        let [_, length @ ..] = self.prefix;
        u32::from_be_bytes(length) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_counted_wherever_the_frames_are_cut() {
        let body = b"\0\0\0\0\x03abc\0\0\0\0\0\0\0\0\0\x01z";
        for frame_bytes in 1..=body.len() {
            let counter = || IntCounter::new("n", "n").unwrap();
            let (flow, mut counter) =
                (Flow { messages: counter(), bytes: counter() }, MessageCounter::default());
            body.chunks(frame_bytes)
                .for_each(|data| counter.count(&Frame::data(data.into()), &flow));
            assert_eq!((flow.messages.get(), flow.bytes.get(), counter.largest), (3, 4, 3));
        }
    }
}
