//! The raft node owns consensus: the raft state, proposals in flight and read barriers.
//!
//! It receives proposals and barriers from the API, the lessor and the coordinator, and messages from
//! peers. It sends messages to the transport and committed entries to the applier. It never touches
//! the disk: the [`LogWriter`] does, on another thread, with one `fdatasync` for all that has queued up.
//!
//! A write through a follower, in a cluster of three:
//!
//! ```text
//! follower                      leader                        leader's log writer
//!    │ Propose                     │                               │
//!    ├── Forward ─────────────────▶│ appends the entry             │
//!    │◀──────────────── MsgAppend ─┼── LogRequest::Write ─────────▶│ one fdatasync for
//!    │ writes and syncs            │◀──────── LogEvent::Persisted ─┤ the whole group
//!    ├── MsgAppendResponse ───────▶│ two have it: it is committed  │
//!    │◀─ MsgAppend (commit index) ─┼─▶ applier                     │
//!    └─▶ applier, with the client's reply
//! ```
//!
//! The `raft` crate has the algorithm. What is added to it is in `core`, each part with an opening
//! that says why it is safe:
//!
//! | Module | Adds |
//! |---|---|
//! | `proposals` | resubmission of a write after a change of leader or a lost message, at most once |
//! | `reads` | one ReadIndex for many reads, and a follower's read without a round of heartbeats |
//! | `pacing` | holding appends for up to 3 ms, so that followers work in batches |
//! | `ready`, `persistence` | which messages wait for the disk, and which do not |
//! | `trimming`, `catch_up` | keeping entries on disk for a slow follower, and sending them from there |
//! | `membership`, `leadership` | one change at a time, and transfers of the leadership |
//! | `inbound` | checks of what peers send |
//!
//! [`log`] has the format on disk, group commit and recovery.

pub mod log;

mod core;
mod entries;
mod evicted;
mod force_new_cluster;
mod logger;
mod metrics;
mod shell;

pub use crate::core::{Config, Core, Effect, Input, Timer};
pub use log::{DiskFiles, Log, LogError, LogFiles, LogKeys, LogWriter, RecoveredLog};
pub use shell::{Outputs, RaftNode};

/// No real term or index comes near this, and no sum of two below it overflows.
const NUMBER_MAX: u64 = 1 << 62;
