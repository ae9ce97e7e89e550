//! `mvccpb.KeyValue`, held in its wire form so that replies and events copy it whole.

use std::fmt;

use bytes::{Buf, BufMut, Bytes};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

const KEY: u32 = 1;
const CREATE_REVISION: u32 = 2;
const MOD_REVISION: u32 = 3;
const VERSION: u32 = 4;
const VALUE: u32 = 5;
const LEASE: u32 = 6;

/// One version of a key. Its bytes are exactly those that etcd stores and hashes.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct KeyValue(Bytes);

/// A [`KeyValue`]'s fields, borrowed from its bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct KeyValueFields<'a> {
    pub key: &'a [u8],
    pub create_revision: i64,
    pub mod_revision: i64,
    pub version: i64,
    pub value: &'a [u8],
    pub lease: i64,
}

impl KeyValue {
    /// Wraps bytes that [`KeyValueFields::encode_to`] wrote.
    pub fn from_encoded(encoded: Bytes) -> Self {
        Self(encoded)
    }

    pub fn encoded(&self) -> &Bytes {
        &self.0
    }

    pub fn fields(&self) -> KeyValueFields<'_> {
        KeyValueFields::parse(&self.0)
    }

    pub fn key(&self) -> Bytes {
        self.0.slice_ref(self.fields().key)
    }
}

impl<'a> KeyValueFields<'a> {
    /// Reads what [`Self::encode_to`] wrote. Other bytes give the fields before the first oddity.
    pub fn parse(mut encoded: &'a [u8]) -> Self {
        let mut fields = Self::default();
        while !encoded.is_empty() && fields.parse_one(&mut encoded).is_some() {}
        fields
    }

    fn parse_one(&mut self, rest: &mut &'a [u8]) -> Option<()> {
        let (tag, _) = encoding::decode_key(rest).ok()?;
        let number = encoding::decode_varint(rest).ok()?;
        match tag {
            KEY => self.key = rest.split_off(..usize::try_from(number).ok()?)?,
            CREATE_REVISION => self.create_revision = number as i64,
            MOD_REVISION => self.mod_revision = number as i64,
            VERSION => self.version = number as i64,
            VALUE => self.value = rest.split_off(..usize::try_from(number).ok()?)?,
            LEASE => self.lease = number as i64,
            _ => return None,
        }
        Some(())
    }

    /// An upper bound on the encoded size: six tags, each with a varint of up to ten bytes.
    pub fn encoded_len_max(&self) -> usize {
        self.key.len() + self.value.len() + 6 * 11
    }

    pub fn encode_to(&self, out: &mut Vec<u8>) {
        put_bytes(KEY, self.key, out);
        put_number(CREATE_REVISION, self.create_revision, out);
        put_number(MOD_REVISION, self.mod_revision, out);
        put_number(VERSION, self.version, out);
        put_bytes(VALUE, self.value, out);
        put_number(LEASE, self.lease, out);
    }

    pub fn encode(&self) -> KeyValue {
        let mut out = Vec::with_capacity(self.encoded_len_max());
        self.encode_to(&mut out);
        KeyValue(out.into())
    }
}

fn put_bytes(tag: u32, bytes: &[u8], out: &mut Vec<u8>) {
    if !bytes.is_empty() {
        encoding::encode_key(tag, WireType::LengthDelimited, out);
        encoding::encode_varint(bytes.len() as u64, out);
        out.extend_from_slice(bytes);
    }
}

fn put_number(tag: u32, number: i64, out: &mut Vec<u8>) {
    if number != 0 {
        encoding::int64::encode(tag, &number, out);
    }
}

impl Message for KeyValue {
    fn encode_raw(&self, buf: &mut impl BufMut) {
        buf.put_slice(&self.0);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buf: &mut impl Buf,
        ctx: DecodeContext,
    ) -> Result<(), DecodeError> {
        let mut fields = self.fields();
        let mut bytes = Bytes::new();
        match tag {
            KEY | VALUE => {
                encoding::bytes::merge(wire_type, &mut bytes, buf, ctx)?;
                *(if tag == KEY { &mut fields.key } else { &mut fields.value }) = &bytes;
            }
            CREATE_REVISION => {
                encoding::int64::merge(wire_type, &mut fields.create_revision, buf, ctx)?;
            }
            MOD_REVISION => encoding::int64::merge(wire_type, &mut fields.mod_revision, buf, ctx)?,
            VERSION => encoding::int64::merge(wire_type, &mut fields.version, buf, ctx)?,
            LEASE => encoding::int64::merge(wire_type, &mut fields.lease, buf, ctx)?,
            _ => encoding::skip_field(wire_type, tag, buf, ctx)?,
        }
        *self = fields.encode();
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        self.0.len()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// Leaves the value out, so that it cannot reach a log.
impl fmt::Debug for KeyValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.fields();
        write!(f, "\"{}\"@{}", fields.key.escape_ascii(), fields.mod_revision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: KeyValueFields<'_> = KeyValueFields {
        key: b"k",
        create_revision: 2,
        mod_revision: 300,
        version: 1,
        value: b"v",
        lease: -1,
    };

    #[test]
    fn fields_are_encoded_in_tag_order_without_defaults() {
        let unleased = KeyValueFields { lease: 0, ..SAMPLE }.encode();
        assert_eq!(unleased.encoded().as_ref(), b"\x0a\x01k\x10\x02\x18\xac\x02\x20\x01\x2a\x01v");
    }

    #[test]
    fn decoding_restores_every_field() {
        let decoded = KeyValue::decode(SAMPLE.encode().encode_to_vec().as_slice()).unwrap();
        assert!(decoded.fields() == SAMPLE);
    }
}
