//! Runs a cluster of the production cores, log and store on one thread, from a seed.
//!
//! What is simulated is the rest: the threads and mailboxes (`process`), the disks, the clocks, the
//! network and the clients. For a while the `nemesis` does harm. Then everything is healed, and the
//! cluster must settle. Throughout, whatever a member or a client sees is checked against the
//! `model`, which applies the committed log with none of the store's code. A failed check panics.
//!
//! ```
//! let tally = quorate_simulator::run(7);
//! assert_eq!(tally, quorate_simulator::run(7));
//! ```

pub mod fuzzing;

mod clients;
mod database;
mod disk;
mod model;
mod nemesis;
mod network;
mod operator;
mod process;
mod site;
mod verdicts;
mod watchers;
mod weather;
mod world;

use std::time::Duration;

pub use weather::Weather;
pub use world::{Tally, World};

const STORM: Duration = Duration::from_secs(20);

/// Returns how often each thing happened.
pub fn run(seed: u64) -> Tally {
    let mut world = World::new(seed, Weather::drawn(seed));
    world.run_for(STORM);
    world.settle()
}
