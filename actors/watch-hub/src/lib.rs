//! The watch hub owns the watchers, indexed by range, and what each has been sent.
//!
//! It receives every change from the store, and each stream's requests from the API. It sends each
//! stream its responses in one order, as long as the client keeps reading.
//!
//! ```text
//! store ── changes ─▶ index.rs ─▶ runs.rs ────▶ stream.rs ─▶ Delivery ─▶ the stream's task
//!                     who watches  encodes once  has the window room?
//!                     the key?        ▲             │ no
//!                                     │             ▼
//! store's history ─── one scan ─── cohorts.rs: the watchers that are behind
//! ```
//!
//! A watcher is *live* or *behind*. A live one gets each change as it is applied. One that starts in the
//! past, or whose client reads too slowly, is behind: nothing is queued for it, and the hub keeps only the
//! next revision that it needs. It catches up from the store's history, and is live again when it reaches
//! the hub's revision. If the history has been compacted by then, it is cancelled, as in etcd.
//!
//! The gRPC proxy builds its streams from the same [`WatchSet`], [`runs`] and [`responses`].

pub mod responses;
pub mod runs;

mod census;
mod cohorts;
mod core;
mod index;
mod pool;
mod shell;
mod stream;
mod streams;
mod watch_set;
mod watcher;

#[cfg(test)]
mod tests;

pub use crate::core::{Core, Effects, Input, Timer};
pub use pool::Pool;
pub use responses::WatchId;
pub use shell::WatchHub;
pub use watch_set::WatchSet;
pub use watcher::{Watcher, watched_keys};
