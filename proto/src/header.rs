//! `etcdserverpb.ResponseHeader`. prost would append its two long ids byte by byte, which is much of
//! the cost of a watch event. Here it is put together on the stack, and appended whole.

use bytes::{Buf, BufMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

/// Four fields, each a tag and a varint of up to ten bytes.
const ENCODED_BYTES_MAX: usize = 4 * 11;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResponseHeader {
    pub cluster_id: u64,
    pub member_id: u64,
    pub revision: i64,
    pub raft_term: u64,
}

impl ResponseHeader {
    /// Those that are not zero, by number.
    fn fields(&self) -> impl Iterator<Item = (u8, u64)> {
        let values = [self.cluster_id, self.member_id, self.revision as u64, self.raft_term];
        (1..).zip(values).filter(|(_, value)| *value != 0)
    }
}

impl Message for ResponseHeader {
    fn encode_raw(&self, buf: &mut impl BufMut) {
        let (mut bytes, mut length) = ([0; ENCODED_BYTES_MAX], 0);
        let mut push = |byte| {
            bytes[length] = byte;
            length += 1;
        };
        for (number, mut value) in self.fields() {
            push(number << 3 | WireType::Varint as u8);
            while value >= 0x80 {
                push(value as u8 | 0x80);
                value >>= 7;
            }
            push(value as u8);
        }
        buf.put_slice(&bytes[..length]);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buf: &mut impl Buf,
        ctx: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            1 => encoding::uint64::merge(wire_type, &mut self.cluster_id, buf, ctx),
            2 => encoding::uint64::merge(wire_type, &mut self.member_id, buf, ctx),
            3 => encoding::int64::merge(wire_type, &mut self.revision, buf, ctx),
            4 => encoding::uint64::merge(wire_type, &mut self.raft_term, buf, ctx),
            _ => encoding::skip_field(wire_type, tag, buf, ctx),
        }
    }

    fn encoded_len(&self) -> usize {
        self.fields().map(|(_, value)| 1 + encoding::encoded_len_varint(value)).sum()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Message)]
    struct Derived(
        #[prost(uint64, tag = "1")] u64,
        #[prost(uint64, tag = "2")] u64,
        #[prost(int64, tag = "3")] i64,
        #[prost(uint64, tag = "4")] u64,
    );

    #[test]
    fn it_is_encoded_as_prost_would_and_decodes_again() {
        let edges = [0, 1, 127, 128, 1 << 14, (1 << 63) - 1, u64::MAX];
        for n in 0..edges.len().pow(4) {
            let [cluster_id, member_id, revision, raft_term] =
                [0, 1, 2, 3].map(|place| edges[n / edges.len().pow(place) % edges.len()]);
            let revision = revision as i64;
            let header = ResponseHeader { cluster_id, member_id, revision, raft_term };
            let expected = Derived(cluster_id, member_id, revision, raft_term).encode_to_vec();
            assert_eq!(
                (header.encoded_len(), &header.encode_to_vec()),
                (expected.len(), &expected)
            );
            assert_eq!(ResponseHeader::decode(&expected[..]).unwrap(), header);
        }
    }
}
