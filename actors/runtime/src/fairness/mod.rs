//! How callers share a busy member. Each call belongs to a [`Share`]: its user's, or else its connection's.
//!
//! A [`FairSemaphore`] orders those who wait for memory or a thread by what their shares have had. That
//! is not enough, since work that has been let in also delays others: in mailboxes, and on the processors.
//! So [`Contention`] tracks whether a share that asks for much runs beside one that asks for little, and
//! only then is the former held to a part of what the member could do.

mod contention;
mod semaphore;
mod share;

pub use contention::Contention;
pub use semaphore::{FairPermit, FairSemaphore};
pub use share::{Resource, Share, ShareId};
