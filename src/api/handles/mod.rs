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
//! | [`UserLimits`] | hold a user to its rates and watchers | the applier's list of limits |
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
mod shares;
mod source_calls;
mod status;
mod user_limits;
mod watch_streams;
mod write_window;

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
pub use shares::Shares;
pub use source_calls::SourceCalls;
pub use status::MemberStatus;
pub use user_limits::UserLimits;
pub use watch_streams::{HubStream, WatchStreams};
