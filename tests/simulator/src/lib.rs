//! Runs a cluster of the production cores, log and store on one thread, from a seed.
//!
//! Only what does I/O is replaced:
//!
//! | In the product | Here |
//! |---|---|
//! | threads, mailboxes and timers | `process`, on the one queue of events in `world` |
//! | the log's files and LMDB | `disk` and `database` |
//! | connections between peers | `network` |
//! | the gRPC layer and its clients | `clients`, `watchers` and `operator` |
//!
//! For 20 simulated seconds the `nemesis` injects faults. Then everything is healed, and the cluster
//! must settle. Throughout, whatever a member or a client sees is checked against the `model`, which
//! applies the committed log with none of the store's code. A failed check panics, and its seed replays it:
//!
//! ```
//! let statistics = quorate_simulator::run(7);
//! assert_eq!(statistics, quorate_simulator::run(7));
//! ```

pub mod fuzzing;

mod checks;
mod clients;
mod database;
mod disk;
mod host;
mod limits;
mod model;
mod nemesis;
mod network;
mod operator;
mod process;
mod settings;
mod watchers;
mod world;

use std::time::Duration;

pub use settings::{MemberFlags, SimulationSettings};
pub use world::{Statistics, World};

const FAULT_PHASE: Duration = Duration::from_secs(20);

/// Returns how often each thing happened.
pub fn run(seed: u64) -> Statistics {
    let mut world = World::new(seed, SimulationSettings::random(seed));
    world.run_for(FAULT_PHASE);
    world.settle()
}
