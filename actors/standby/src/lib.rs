//! The standby actor owns the copying of another cluster, the *source*, and the changes of phase. The
//! source is etcd or Quorate, and is reached through its client API.
//!
//! ```text
//!            snapshot loaded          promote             fenced, and caught up
//! seeding ──────────────────▶ following ─────▶ fencing ────────────────────────▶ primary
//!    ▲                         │   ▲  ▲           │                               │   ▲
//!    └─────────────────────────┘   │  └───────────┘ too slow, or a new leader     │   │ likewise
//!        behind a compaction       │                                              ▼   │
//!                                  └──────────────────────────────────────── handing over
//!                                           the target has caught up
//! ```
//!
//! The phase is in the log, and the actor keeps nothing else that matters. So any member may die at any
//! step, and the next leader starts from the phase and the store's revision.
//!
//! `core` decides which jobs run and which phase is proposed. `jobs` has the procedures, which talk to
//! the source through `remote` and change the store only by proposing. The API sends a standby's writes
//! to the source through `remote` too.

mod core;
mod jobs;
mod local;
mod metrics;
mod remote;
mod shell;
mod source;

#[cfg(test)]
mod tests;

pub use crate::core::Config;
pub use local::{LocalData, SeedPart};
pub use remote::{Changes, Dial, RemoteCluster, RemoteError, RemotePosition, Watched};
pub use shell::{Inputs, Outputs, StandbyActor};
pub use source::SourceLink;

/// The `client-api-version` of a standby's calls, by which the source's metrics tell them from others.
pub const CLIENT_LABEL: &str = "standby";
