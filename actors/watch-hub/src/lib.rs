//! The watch hub owns the watchers, indexed by range, and what each has been sent.
//!
//! It receives every change from the store, and each stream's requests from the API. It sends each
//! stream its responses in one order, as long as the client keeps reading. A watcher that cannot be
//! served holds only a cursor, and later catches up from the store's history. The gRPC proxy
//! builds its streams from the same [`Watcher`]s and [`responses`].

pub mod responses;

mod core;
mod index;
mod shell;
mod stream;
mod watcher;

#[cfg(test)]
mod tests;

pub use crate::core::Core;
pub use shell::WatchHub;
pub use watcher::{WatchId, WatchIds, Watcher};
