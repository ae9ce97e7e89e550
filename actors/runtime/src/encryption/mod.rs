//! Encryption at rest. The log, the database and the backups all store the same kind of *record*:
//!
//! ```text
//! ┌───┬────────┬──────────────────┬─────────┬────────────────────────┬─────┐
//! │ 0 │ key id │ wrapped data key │ counter │ AES-256-GCM ciphertext │ tag │
//! └───┴────────┴──────────────────┴─────────┴────────────────────────┴─────┘
//!   1     8             40             8                               16     bytes
//! ```
//!
//! A [`Sealer`] draws a random data key, wraps it with the operator's key (AES key wrap, RFC 3394), and
//! counts its nonces from zero. The data key lives only in that sealer, which cannot be cloned or stored.
//! So no nonce is used twice with one key, and nothing has to be remembered across a crash, a restore or
//! a copy of the directory to keep it so.
//!
//! The tag also covers the record's *place*, such as a block's number, so a record that is moved does not
//! open. No protobuf message begins with a zero, which tells a record from one in the clear.

mod keys;
mod record;
mod scratch;
mod stream;

pub use keys::{EncryptionKey, KeyError, KeyId, Keyring, Plaintext};
pub use record::{Altered, RECORD_OVERHEAD_BYTES, Sealer};
pub use scratch::{ScratchFile, ScratchWriter};
pub use stream::{OpeningReader, SealingWriter};
