//! Every message that passes between Quorate's actors, and the types inside them.
//!
//! Actors know each other only through this crate. Each module holds what one actor receives:
//! [`consensus`] and [`membership`] for the raft node, [`apply`] for the applier and the store,
//! [`auth`] for the auth store, [`lease`] for the lessor, [`watch`] for the watch hub and [`peer`]
//! for the transport. Whatever is done for a client carries that client's [`Envelope`].

/// Declares types as actix messages. All are one-way: an answer comes through a [`Reply`].
#[macro_export]
macro_rules! one_way {
    ($($message:ty),+ $(,)?) => {
        $(impl ::actix::Message for $message {
            type Result = ();
        })+
    };
}

pub mod access;
pub mod apply;
pub mod auth;
pub mod consensus;
pub mod lease;
pub mod membership;
pub mod peer;
pub mod snapshot;
pub mod watch;

mod clock;
mod envelope;
mod error;
mod fault;
mod ids;
mod key_range;
mod key_set;
mod metrics;
mod reply;
mod trace;

pub use clock::{Clock, SystemClock, Time};
pub use envelope::{Caller, Envelope};
pub use error::Error;
pub use fault::{Fault, Halt, Lifeline};
pub use ids::{ClusterId, LeaseId, LogIndex, MemberId, Revision, Term};
pub use key_range::KeyRange;
pub use key_set::KeySet;
pub use metrics::Metrics;
pub use reply::{Pending, Reply};
pub use trace::TraceContext;
