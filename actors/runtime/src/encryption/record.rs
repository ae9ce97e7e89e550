//! Seals and opens one record.

use std::ops::Range;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::key_wrap::{AES_256, AesKek, KeyWrap};

use super::keys::{EncryptionKey, KEY_BYTES, KeyId, random_key};

const MARK: u8 = 0;
const KEY_ID: Range<usize> = 1..9;
const WRAPPED_KEY: Range<usize> = 9..49;
const COUNTER: Range<usize> = 49..57;
const TAG_BYTES: usize = 16;
/// By so much a record is longer than what it holds.
pub const RECORD_OVERHEAD_BYTES: usize = COUNTER.end + TAG_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it fails authentication, so it has been altered or cut short")]
pub struct Altered;

pub struct Sealer {
    /// Of the next record.
    header: [u8; COUNTER.end],
    count: u64,
    cipher: LessSafeKey,
}

fn cipher(data_key: &[u8; KEY_BYTES]) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, data_key).expect("the key has AES-256's length"))
}

fn nonce(header: &[u8]) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[..COUNTER.len()].copy_from_slice(&header[COUNTER]);
    Nonce::assume_unique_for_key(nonce)
}

impl KeyId {
    /// `None` for a protobuf message in the clear.
    pub fn of_record(record: &[u8]) -> Option<Self> {
        let id = record.strip_prefix(&[MARK])?.first_chunk()?;
        Some(Self(u64::from_be_bytes(*id)))
    }
}

impl EncryptionKey {
    fn wrapper(&self) -> AesKek {
        AesKek::new(&AES_256, &self.wrapping_key).expect("the key has AES-256's length")
    }

    /// With a new data key.
    pub fn sealer(&self) -> Sealer {
        let (data_key, mut header) = (random_key(), [MARK; COUNTER.end]);
        header[KEY_ID].copy_from_slice(&self.id().0.to_be_bytes());
        self.wrapper().wrap(&data_key, &mut header[WRAPPED_KEY]).expect("the wrapped key fits");
        Sealer { header, count: 0, cipher: cipher(&data_key) }
    }

    /// Decrypts the record where it lies, and returns where in it the plaintext is.
    pub fn open(&self, place: &[u8], record: &mut [u8]) -> Result<Range<usize>, Altered> {
        if record.len() < RECORD_OVERHEAD_BYTES || KeyId::of_record(record) != Some(self.id()) {
            return Err(Altered);
        }
        let ((header, sealed), mut data_key) = (record.split_at_mut(COUNTER.end), [0; KEY_BYTES]);
        self.wrapper().unwrap(&header[WRAPPED_KEY], &mut data_key).map_err(|_| Altered)?;
        let opened = cipher(&data_key).open_in_place(nonce(header), Aad::from(place), sealed);
        opened.map(|plaintext| COUNTER.end..COUNTER.end + plaintext.len()).map_err(|_| Altered)
    }
}

impl Sealer {
    /// Appends to `out` a record of what `write` appends there.
    pub fn seal(&mut self, place: &[u8], out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
        self.header[COUNTER].copy_from_slice(&self.count.to_le_bytes());
        self.count = self.count.checked_add(1).expect("no sealer lives for 2^64 records");
        out.extend(self.header);
        let start = out.len();
        write(out);
        let (nonce, place) = (nonce(&self.header), Aad::from(place));
        let tag = self.cipher.seal_in_place_separate_tag(nonce, place, &mut out[start..]);
        out.extend(tag.expect("a record is far below GCM's 64 GiB").as_ref());
    }

    pub fn record_of(&mut self, place: &[u8], plaintext: &[u8]) -> Vec<u8> {
        let mut record = Vec::with_capacity(plaintext.len() + RECORD_OVERHEAD_BYTES);
        self.seal(place, &mut record, |out| out.extend_from_slice(plaintext));
        record
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_record_opens_only_whole_in_its_place_and_with_its_key() {
        let key = EncryptionKey::random();
        let record = key.sealer().record_of(b"here", b"secret");
        let open = |key: &EncryptionKey, place: &[u8], record: &[u8]| {
            let mut record = record.to_vec();
            key.open(place, &mut record).map(|held| record[held].to_vec())
        };
        assert_eq!(open(&key, b"here", &record).unwrap(), b"secret");
        assert_eq!(open(&key, b"there", &record), Err(Altered));
        assert_eq!(open(&EncryptionKey::random(), b"here", &record), Err(Altered));
        for at in 0..record.len() {
            let mut changed = record.clone();
            changed[at] ^= 1;
            assert_eq!(open(&key, b"here", &changed), Err(Altered), "byte {at}");
            assert_eq!(open(&key, b"here", &record[..at]), Err(Altered), "length {at}");
        }
    }

    #[test]
    fn no_two_records_share_a_data_key_and_a_nonce() {
        let mut seen = BTreeSet::new();
        for _start in 0..100 {
            let mut sealer = EncryptionKey::new(&[7; KEY_BYTES]).sealer();
            for _ in 0..100 {
                assert!(seen.insert(sealer.record_of(b"", b"")[..COUNTER.end].to_vec()));
            }
        }
    }

    /// Python's `cryptography` made this record, from the format's description.
    #[test]
    fn the_format_is_the_documented_one() {
        let hex = "00df5d57e92a54eaf621faec4f09b8ad926dc63fdc42b4bf3b20c755705e44cefd38b2c36dea63b3\
                   eb1b3fc1a471e05d400500000000000000950eceb356d33921f523067d3fde6d6a3a2c74bfb846";
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let mut record = Vec::from_iter((0..hex.len()).step_by(2).map(byte));
        let held = EncryptionKey::new(&[7; KEY_BYTES]).open(b"here", &mut record).unwrap();
        assert_eq!(&record[held], b"secret");
    }
}
