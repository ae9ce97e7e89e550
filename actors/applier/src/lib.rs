//! The applier owns the applied index, the membership, the alarms and a standby's phase.
//!
//! It receives committed entries from the raft node. It decodes each, checks it against the alarms and
//! the caller's permissions as of that entry, and sends the results to the store in batches of
//! consecutive entries. Every member does so alike, so every member refuses the same entries.
//!
//! An entry about the members or the alarms takes effect here, and the store commits the new record
//! together with the entry's index. An auth entry may change who is allowed to do what, so it ends a
//! batch, and the entries after it wait for the auth store:
//!
//! ```text
//! Committed [7 put, 8 revoke alice's role, 9 put by alice]
//!     ─▶ store       ApplyBatch [7 put]
//!     ─▶ auth store  entry 8
//! AuthSettled
//!     ─▶ store       ApplyBatch [8 the changed auth records]
//!     ─▶ store       ApplyBatch [9 refused: permission denied]
//! ```
//!
//! A refused entry still goes to the store, which advances its index and answers the client.

mod alarms;
mod core;
mod events;
mod limits;
mod members;
mod phases;
mod shell;

pub use crate::core::{Core, Effect};
pub use alarms::takes_space;
pub use shell::{Applier, Outputs};
