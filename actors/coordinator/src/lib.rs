//! The coordinator owns what the leader decides over time. Every member runs one, so that a new
//! leader carries on at once.
//!
//! | Module | Decides | When |
//! |---|---|---|
//! | `membership`, `rules` | whether a member may be added, removed, promoted or moved | on request |
//! | `promotion` | that a learner has caught up | every election timeout |
//! | `compaction` | the revision to compact at | by the retention |
//! | `corruption`, `hash_round` | which member's history differs | at start, and periodically |
//! | `features` | that every member has this release's feature level | until they all do |
//! | `quotas` | what a prefix held when it got its quota | after a limit is set |
//! | `light_callers` | that a peer's callers need this member's writers held back | while it has a heavy one |
//! | `join` | that this member may serve | once |
//!
//! It keeps no replicated state. It reads what the other actors publish, asks the raft node, the
//! store and the peers, and acts by proposing.
//!
//! Each of these procedures has several steps, and the actor never waits. So a procedure is an enum
//! of the answers that it can be waiting for, and one function that takes the next step. Its state
//! travels inside the reply, and comes back through the mailbox with the answer:
//!
//! ```text
//! input                                  effect                 its reply comes back as
//! ChangeMembers(promote 7)               a read barrier         ChangeStep::Confirmed
//! ChangeStep::Confirmed(change, index)   the peers' progress    ChangeStep::Polled
//! ChangeStep::Polled(change, peers)      append the change      ChangeStep::Applied
//! ChangeStep::Applied(change, ok)        none; the caller gets its answer
//! ```

mod compaction;
mod config;
mod context;
mod core;
mod corruption;
mod features;
mod hash_round;
mod join;
mod light_callers;
mod membership;
mod promotion;
mod quotas;
mod rules;
mod shell;

#[cfg(test)]
mod tests;

pub use crate::core::{Core, Event};
pub use config::{Config, Retention};
pub use context::{Effect, Observed};
pub use promotion::PromotionMetrics;
pub use shell::{Coordinator, Inputs, Outputs};
