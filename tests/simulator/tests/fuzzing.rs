use quorate_simulator::fuzzing;
use rand::prelude::*;

fn survives(target: fn(&[u8]), rounds: u64, bytes_max: usize) {
    for seed in 0..rounds {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut data = vec![0; rng.random_range(0..bytes_max)];
        rng.fill_bytes(&mut data);
        assert!(std::panic::catch_unwind(|| target(&data)).is_ok(), "seed {seed}");
    }
}

#[test]
fn no_log_panics_its_reader() {
    survives(fuzzing::log, 5000, 200);
}

#[test]
fn no_message_from_a_peer_panics_a_member() {
    survives(fuzzing::peer_messages, 1000, 2000);
}

#[test]
fn no_snapshot_panics_the_store() {
    survives(fuzzing::snapshot, 1000, 12);
}
