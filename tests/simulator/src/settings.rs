//! The conditions of one run. Each seed leaves some kinds of fault out, so that the others reach rare
//! states.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use quorate_coordinator::Retention;
use quorate_model::MemberId;
use rand::prelude::*;

use crate::nemesis::InjectedFault;

pub const TICK: Duration = Duration::from_millis(100);
const ELECTION_TICKS: usize = 10;
pub const ELECTION_TIMEOUT: Duration = TICK.saturating_mul(ELECTION_TICKS as u32);
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(7);
/// No clock runs faster than this, nor slower than its inverse.
pub const CLOCK_RATE_MAX: f64 = 1.1;
/// Few, so that a sweep takes many steps.
const SWEEP_ROWS: Range<usize> = 1..20;

#[derive(Clone, Debug)]
pub struct SimulationSettings {
    pub founders: u64,
    pub clients: usize,
    /// How long a packet, a sync, and a message between threads take, in microseconds.
    pub packet_us: RangeInclusive<u64>,
    pub sync_us: RangeInclusive<u64>,
    pub hop_us: RangeInclusive<u64>,
    pub loss: f64,
    /// The share of packets that come a second time, up to seconds later.
    pub duplication: f64,
    pub reordering: bool,
    pub clocks_drift: bool,
    /// Clients call within a few milliseconds of each other, which makes the leader pace its appends.
    pub bursts: bool,
    /// The hub is told that memory is short, so a stream's window is small enough to fill.
    pub narrow_windows: bool,
    /// The rows in a step of a sweep, drawn at each start of a member.
    pub sweep_rows: Range<usize>,
    pub changes_members: bool,
    pub changes_auth: bool,
    pub changes_limits: bool,
    pub flags: MemberFlags,
    pub(crate) faults: Vec<InjectedFault>,
    /// The time between two faults is up to this.
    pub(crate) fault_interval_max: Duration,
}

/// What an operator would set. It is the same on every member, and healing does not change it.
#[derive(Clone, Copy, Debug)]
pub struct MemberFlags {
    pub pre_vote: bool,
    pub catchup_entries: u64,
    pub strict_reconfig_check: bool,
    pub max_learners: usize,
    pub auto_promote_learners: bool,
    /// With auto-compaction, clients do not compact.
    pub retention: Option<Duration>,
    /// Turns on all three corruption checks.
    pub corruption_check_interval: Option<Duration>,
}

impl SimulationSettings {
    pub fn fault_free(founders: u64) -> Self {
        Self {
            founders,
            clients: 3,
            packet_us: 100..=1000,
            sync_us: 200..=2000,
            hop_us: 5..=100,
            loss: 0.0,
            duplication: 0.0,
            reordering: false,
            clocks_drift: false,
            bursts: false,
            narrow_windows: false,
            sweep_rows: SWEEP_ROWS,
            flags: MemberFlags {
                pre_vote: true,
                catchup_entries: 5000,
                strict_reconfig_check: true,
                max_learners: 1,
                auto_promote_learners: false,
                retention: None,
                corruption_check_interval: None,
            },
            changes_members: false,
            changes_auth: false,
            changes_limits: false,
            faults: Vec::new(),
            fault_interval_max: ELECTION_TIMEOUT,
        }
    }

    pub fn random(seed: u64) -> Self {
        let rng = &mut StdRng::seed_from_u64(!seed);
        let changes_members = rng.random_bool(0.4);
        // A member without a database cannot vote, so with members leaving too the cluster could be
        // lost through the operator's own fault.
        let may_happen =
            |fault: &InjectedFault| !(changes_members && *fault == InjectedFault::LoseDatabase);
        Self {
            founders: pick(rng, &[1, 2, 3, 3, 3, 3, 4, 5]),
            clients: rng.random_range(2..=8),
            packet_us: 50..=pick(rng, &[1000, 1000, 20_000, 200_000]),
            sync_us: 100..=pick(rng, &[2000, 2000, 30_000, 300_000]),
            hop_us: 1..=pick(rng, &[100, 100, 5000, 50_000]),
            loss: pick(rng, &[0.0, 0.0, 0.02, 0.2]),
            duplication: pick(rng, &[0.0, 0.01, 0.1]),
            reordering: rng.random(),
            clocks_drift: rng.random(),
            bursts: rng.random(),
            narrow_windows: rng.random_bool(0.8),
            sweep_rows: SWEEP_ROWS,
            flags: MemberFlags {
                pre_vote: rng.random_bool(0.8),
                catchup_entries: pick(rng, &[0, 3, 30, 5000]),
                strict_reconfig_check: rng.random_bool(0.3),
                max_learners: rng.random_range(1..=2),
                auto_promote_learners: rng.random(),
                retention: pick(rng, &[None, None, None, Some(1), Some(3)])
                    .map(Duration::from_secs),
                corruption_check_interval: pick(rng, &[None, None, Some(300), Some(2000)])
                    .map(Duration::from_millis),
            },
            changes_members,
            changes_auth: rng.random_bool(0.3),
            faults: InjectedFault::ALL
                .into_iter()
                .filter(may_happen)
                .filter(|_| rng.random())
                .collect(),
            fault_interval_max: Duration::from_millis(pick(rng, &[700, 3000, 6000])),
            changes_limits: rng.random(),
        }
    }

    pub(crate) fn raft(&self, id: MemberId, seed: u64) -> quorate_raft_node::Config {
        quorate_raft_node::Config {
            id,
            tick: TICK,
            election_ticks: ELECTION_TICKS,
            pre_vote: self.flags.pre_vote,
            early_first_election: true,
            trim_entries: 1,
            catchup_entries: self.flags.catchup_entries,
            seed,
        }
    }

    pub(crate) fn coordinator(&self, id: MemberId, seed: u64) -> quorate_coordinator::Config {
        let flags = self.flags;
        quorate_coordinator::Config {
            id,
            heartbeat_interval: TICK,
            election_timeout: ELECTION_TIMEOUT,
            request_timeout: REQUEST_TIMEOUT,
            strict_reconfig_check: flags.strict_reconfig_check,
            max_learners: flags.max_learners,
            auto_promote_learners: flags.auto_promote_learners,
            retention: flags.retention.map(Retention::Period),
            compares_hashes_at_start: flags.corruption_check_interval.is_some(),
            history_check_interval: flags.corruption_check_interval,
            compaction_check_interval: flags.corruption_check_interval,
            seed,
        }
    }
}

pub fn pick<T: Clone>(rng: &mut StdRng, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())].clone()
}
