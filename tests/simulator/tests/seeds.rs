use std::time::Duration;

use quorate_simulator::{SimulationSettings, Statistics, World, run};

fn run_all(seeds: impl IntoIterator<Item = u64>) -> Statistics {
    let mut total = Statistics::default();
    for seed in seeds {
        println!("seed {seed}");
        total.add(run(seed));
    }
    total
}

#[test]
fn the_first_seeds_pass_and_between_them_meet_every_rare_event() {
    let total = run_all(0..130);
    for what in [
        "changes of membership",
        "crashes within a disk operation",
        "databases fetched",
        "defragmentations",
        "leases expired",
        "members that left",
        "reads of evicted entries",
        "auto-compactions",
        "automatic promotions",
        "hashes asked of peers",
        "lease ids granted again",
        "leases renewed",
        "pacing timers",
        "times that live watchers fell behind",
        "turns of catching up",
        "waits for the auth store",
        "waits of the lessor for the store",
        "snapshots installed",
        "torn writes",
        "watches compacted",
        "writes over a limit",
    ] {
        assert!(total.of(what) >= 10, "{what}: {total:?}");
    }
}

#[test]
fn the_rest_of_two_hundred_seeds_pass() {
    assert_eq!(run_all(130..200).of("runs"), 70);
}

#[test]
fn a_sweep_at_the_slowest_pace_ends() {
    let mut slowest = SimulationSettings::fault_free(1);
    (slowest.clients, slowest.sweep_rows) = (8, 1..2);
    let mut world = World::new(0, slowest);
    world.run_for(Duration::from_secs(20));
    // At 20 steps a second, it has outlasted the minute in which all else must settle.
    let steps = world.settle().of("steps of sweeps");
    assert!(steps > 20 * (20 + 60), "{steps} steps");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 200..210 {
        assert_eq!(run(seed), run(seed));
        assert_ne!(run(seed).digest, run(seed + 1).digest);
    }
}
