//! The ways from a handler to the actors. Each does one thing, and a service holds those it uses.
//!
//! | Handle | Lets a handler | Through |
//! |---|---|---|
//! | [`Proposer`] | write | the raft node |
//! | [`Linearizer`] | wait until a read would be linearizable | the raft node |
//! | [`Leader`] | ask what only the leader knows | the forwarder |
//! | [`LeaseCalls`] | renew a lease, or ask for its time | the leader, or a standby's source |
//! | [`SourceCalls`] | serve a request on a standby | the source's client port |
//! | [`WatchStreams`] | watch | the watch hub |
//! | [`Callers`], [`Permissions`] | name a caller, and check it | the auth store's table |
//! | [`MemberStatus`], [`Disks`] | see how the member is doing | what the actors publish |
//! | [`Lifecycle`] | see whether the member serves | the node |

mod admission;
mod callers;
mod disks;
mod leader;
mod lease_calls;
mod lifecycle;
mod linearizer;
mod permissions;
mod proposer;
mod request_metrics;
mod source_calls;
mod status;
mod watch_streams;

pub use admission::Admission;
pub use callers::{Callers, Credentials};
pub use disks::Disks;
pub use leader::Leader;
pub use lease_calls::{LeaseCalls, LeaseQuestion};
pub use lifecycle::{Lifecycle, Phase};
pub use linearizer::Linearizer;
pub use permissions::Permissions;
pub use proposer::Proposer;
pub(super) use proposer::outcome;
pub use request_metrics::RequestMetrics;
pub use source_calls::SourceCalls;
pub use status::MemberStatus;
pub use watch_streams::WatchStreams;
