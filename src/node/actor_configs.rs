//! Each actor's share of the settings.

use quorate_model::MemberId;
use quorate_runtime::encryption::Keyring;
use quorate_transport::forwarder;
use {quorate_coordinator as coordinator, quorate_lessor as lessor, quorate_raft_node as raft};

use crate::config::{Gate, Settings};

pub fn raft(settings: &Settings, id: MemberId) -> raft::Config {
    let (tick, election_timeout) = (settings.heartbeat_interval.0, settings.election_timeout.0);
    raft::Config {
        id,
        tick,
        election_ticks: (election_timeout.as_millis() / tick.as_millis()) as usize,
        pre_vote: settings.pre_vote,
        early_first_election: settings.initial_election_tick_advance,
        trim_entries: settings.snapshot_count,
        catchup_entries: settings.snapshot_catchup_entries,
        seed: rand::random(),
    }
}

pub fn lessor(settings: &Settings) -> lessor::Config {
    lessor::Config {
        grace: settings.election_timeout.0,
        proposal_timeout: settings.request_timeout(),
    }
}

pub fn forwarder(settings: &Settings, id: MemberId) -> forwarder::Config {
    let pause = settings.heartbeat_interval.0 / 4;
    forwarder::Config { id, first_timeout: settings.election_timeout.0, pause }
}

pub fn coordinator(settings: &Settings, id: MemberId) -> coordinator::Config {
    let gates = &settings.feature_gates;
    coordinator::Config {
        id,
        heartbeat_interval: settings.heartbeat_interval.0,
        election_timeout: settings.election_timeout.0,
        request_timeout: settings.request_timeout(),
        strict_reconfig_check: settings.strict_reconfig_check,
        max_learners: settings.max_learners.0,
        auto_promote_learners: settings.auto_promote_learners,
        // An invalid one has stopped the start.
        retention: settings.retention().unwrap_or_default(),
        compares_hashes_at_start: gates.is_on(Gate::InitialCorruptCheck),
        history_check_interval: Some(settings.corrupt_check_time).filter(|time| !time.is_zero()),
        compaction_check_interval: Some(settings.compact_hash_check_time)
            .filter(|time| gates.is_on(Gate::CompactHashCheck) && !time.is_zero()),
        seed: rand::random(),
    }
}

pub fn standby(settings: &Settings) -> quorate_standby::Config {
    quorate_standby::Config {
        request_timeout: settings.request_timeout(),
        quota_bytes: settings.data_bytes_max(),
        seed: rand::random(),
    }
}

pub fn archiver(settings: &Settings, keys: Keyring) -> quorate_archiver::Config {
    quorate_archiver::Config {
        interval: settings.backup_interval,
        full_interval: settings.backup_full_interval,
        retention: settings.backup_retention,
        keys,
        request_timeout: settings.request_timeout(),
        seed: rand::random(),
    }
}
