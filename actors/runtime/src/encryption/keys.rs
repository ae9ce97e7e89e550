//! The operator's keys, and which of them new data gets.

use std::fmt;
use std::sync::Arc;

use aws_lc_rs::hmac;

pub(super) const KEY_BYTES: usize = 32;

/// Names a key in files, logs and metrics. It tells nothing of the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyId(pub u64);

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone)]
pub struct EncryptionKey {
    id: KeyId,
    pub(super) wrapping_key: [u8; KEY_BYTES],
}

pub(super) fn random_key() -> [u8; KEY_BYTES] {
    let mut key = [0; KEY_BYTES];
    aws_lc_rs::rand::fill(&mut key).expect("the system has random numbers");
    key
}

impl EncryptionKey {
    /// The id and the wrapping key are each an HMAC-SHA-256 of a label, under the secret.
    pub fn new(secret: &[u8; KEY_BYTES]) -> Self {
        fn derive<const N: usize>(secret: &[u8], label: &str) -> [u8; N] {
            let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), label.as_bytes());
            *tag.as_ref().first_chunk().expect("SHA-256 gives 32 bytes")
        }
        Self {
            id: KeyId(u64::from_be_bytes(derive(secret, "quorate key id"))),
            wrapping_key: derive(secret, "quorate key wrap"),
        }
    }

    /// For a file that only this process will read.
    pub fn random() -> Self {
        Self::new(&random_key())
    }

    pub fn id(&self) -> KeyId {
        self.id
    }
}

/// What is done about data in the clear.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Plaintext {
    /// New data is in the clear, and the keys only read.
    #[default]
    Written,
    /// New data gets the first key.
    Read,
    /// Likewise, and data in the clear counts as forged.
    Refused,
}

/// The default has no key, and encrypts nothing.
#[derive(Clone, Default)]
pub struct Keyring {
    keys: Arc<[EncryptionKey]>,
    plaintext: Plaintext,
}

/// Each goes on from the name of a file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("it is encrypted with key {0}; give --encryption-key-file")]
    NoKeys(KeyId),
    #[error(
        "it is encrypted with key {needed}, and --encryption-key-file has only {held}; add the \
         missing key as another line"
    )]
    Missing { needed: KeyId, held: String },
    #[error(
        "it is not encrypted, and --encryption-key-file says `strict`; if it has never been \
         encrypted, take that line out until it is"
    )]
    InTheClear,
}

impl Keyring {
    pub fn new(keys: Vec<EncryptionKey>, plaintext: Plaintext) -> Self {
        Self { keys: keys.into(), plaintext }
    }

    /// For the temporary files of a command that was given these keys.
    pub fn for_scratch(&self) -> Self {
        match self.is_empty() {
            true => Self::default(),
            false => Self::new(vec![EncryptionKey::random()], Plaintext::Read),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn ids(&self) -> impl Iterator<Item = KeyId> {
        self.keys.iter().map(EncryptionKey::id)
    }

    /// The key that new data gets. `None` leaves it in the clear.
    pub fn current(&self) -> Option<&EncryptionKey> {
        self.keys.first().filter(|_| self.plaintext != Plaintext::Written)
    }

    pub fn current_id(&self) -> Option<KeyId> {
        self.current().map(EncryptionKey::id)
    }

    /// The key for data that names this one, or that names none.
    pub fn find(&self, id: Option<KeyId>) -> Result<Option<&EncryptionKey>, KeyError> {
        match id {
            None if self.plaintext == Plaintext::Refused => Err(KeyError::InTheClear),
            None => Ok(None),
            Some(needed) if self.is_empty() => Err(KeyError::NoKeys(needed)),
            Some(needed) => {
                self.keys.iter().find(|key| key.id == needed).map(Some).ok_or_else(|| {
                    let held = Vec::from_iter(self.ids().map(|id| id.to_string())).join(", ");
                    KeyError::Missing { needed, held }
                })
            }
        }
    }
}
