//! Every message that passes between Quorate's actors.
//!
//! Actors know each other only through this crate. Each module holds what one actor receives:
//!
//! | Module | Receiver |
//! |---|---|
//! | [`consensus`], [`membership`] | the raft node |
//! | [`archive`] | the log writer |
//! | [`apply`] | the applier and the store |
//! | [`query`] | the store's query runner |
//! | [`auth`] | the auth store |
//! | [`lease`] | the lessor |
//! | [`watch`] | the watch hub |
//! | [`coordinator`] | the coordinator |
//! | [`standby`] | the standby actor |
//! | [`peer`], [`snapshot`] | the transport and its forwarder |
//!
//! All messages are one-way. One that wants an answer carries a [`Reply`], and whatever is done for
//! a client carries that client's [`Envelope`]. Both are passed on with the work, so the actor that
//! finishes a request answers it. The store answers a put, for example:
//!
//! ```text
//! API ── Propose ──▶ raft node ── Committed ──▶ applier ── ApplyBatch ──▶ store
//!  ▲                                                                        │
//!  └──────────────────────────────── Reply ─────────────────────────────────┘
//! ```

pub mod apply;
pub mod archive;
pub mod auth;
pub mod consensus;
pub mod coordinator;
pub mod lease;
pub mod membership;
pub mod peer;
pub mod query;
pub mod snapshot;
pub mod standby;
pub mod watch;

mod disk;
mod envelope;
mod outcome;

pub use disk::DiskState;
pub use envelope::{Envelope, entry_trace};
pub use outcome::{Outcome, UnreadRange, Waiter};

/// Where an answer, or one of etcd's errors, is sent.
pub type Reply<T> = quorate_runtime::Reply<T, quorate_model::Error>;
pub type Pending<T> = quorate_runtime::Pending<T, quorate_model::Error>;
