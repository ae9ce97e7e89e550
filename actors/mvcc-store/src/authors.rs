//! Who wrote each version. Its history row says so after its links, in 13 bytes for an IPv4 client:
//!
//! ```text
//! varint(2 × the user's number + 1 if a lease expired)   Unix time in ms   the client's address
//!                                                        6 bytes           0, 1, 6 or 18 bytes
//! ```
//!
//! The `meta` table gives each name a number when it first changes a key, and no name has 0. A tombstone
//! that is not its revision's first version has no author of its own: the first is kept as long as it is.
//!
//! No hash or digest covers authors, since a member of the first release keeps none.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{decode_varint, encode_varint};
use quorate_model::{Author, ClientAddress};
use quorate_runtime::Fault;

use crate::ReadView;
use crate::database::Table;

const TIME_BYTES: usize = 6;
const USER_COUNT_KEY: &[u8] = b"users";

fn number_key(name: &str) -> Vec<u8> {
    [b"user-number/", name.as_bytes()].concat()
}

fn name_key(number: u64) -> Vec<u8> {
    [&b"user-name/"[..], &number.to_be_bytes()].concat()
}

#[derive(Default)]
pub struct EncodedAuthor {
    /// Empty if nothing is known.
    pub bytes: Vec<u8>,
    /// The user's number, if [`ReadView::add_user`] has yet to give it.
    pub new_number: Option<u64>,
}

impl ReadView {
    fn number(&self, key: &[u8]) -> Result<Option<u64>, Fault> {
        Ok(self.get(Table::Meta, key)?.and_then(|row| u64::decode(&row[..]).ok()))
    }

    pub(crate) fn encode_author(
        &self,
        Author { unix_ms, user, client }: &Author,
        is_expiry: bool,
    ) -> Result<EncodedAuthor, Fault> {
        if *unix_ms == 0 {
            return Ok(EncodedAuthor::default());
        }
        let known = if user.is_empty() { Some(0) } else { self.number(&number_key(user))? };
        let number = match known {
            Some(number) => number,
            None => self.number(USER_COUNT_KEY)?.unwrap_or(0) + 1,
        };
        let mut bytes = Vec::with_capacity(32);
        encode_varint(number << 1 | u64::from(is_expiry), &mut bytes);
        bytes.extend_from_slice(&unix_ms.to_le_bytes()[..TIME_BYTES]);
        client.encode_to(&mut bytes);
        Ok(EncodedAuthor { bytes, new_number: known.is_none().then_some(number) })
    }

    pub(crate) fn add_user(&mut self, name: &str, number: u64) {
        let encoded = Some(Bytes::from(number.encode_to_vec()));
        self.set(Table::Meta, number_key(name).into(), encoded.clone());
        self.set(Table::Meta, name_key(number).into(), Some(name.to_owned().into()));
        self.set(Table::Meta, USER_COUNT_KEY.into(), encoded);
    }

    /// With whether a lease expired.
    pub(crate) fn decode_author(&self, mut bytes: &[u8]) -> Result<(Author, bool), Fault> {
        let head = decode_varint(&mut bytes).unwrap_or(0);
        let Some((time, client)) = bytes.split_at_checked(TIME_BYTES) else {
            return Ok(Default::default());
        };
        let unix_ms = time.iter().rev().fold(0, |time, byte| time << 8 | u64::from(*byte));
        let name = self.get(Table::Meta, &name_key(head >> 1))?;
        let user = name.map(|name| String::from_utf8_lossy(&name).into()).unwrap_or_default();
        Ok((Author { unix_ms, user, client: ClientAddress::decode(client) }, head & 1 == 1))
    }
}
