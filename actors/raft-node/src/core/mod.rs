//! Consensus as a state machine: messages and time go in, and [`Effect`]s come out.
//!
//! An input only changes state, and asks for [`Timer::Advance`]. That comes when the mailbox is empty
//! and does the work for all inputs at once, which is what batches proposals, barriers, peer messages
//! and log writes.

mod backlog;
mod catch_up;
mod inbound;
mod inputs;
mod leadership;
mod membership;
mod pacing;
mod persistence;
mod proposals;
mod reads;
mod ready;
mod trimming;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_messages::apply::Committed;
use quorate_messages::consensus::{RaftStatus, StoreProgress};
use quorate_messages::lease::Leading;
use quorate_messages::peer::ToPeer;
use quorate_messages::snapshot::StagedSnapshot;
use quorate_model::{LogIndex, MemberId, Term};
use quorate_proto::quorate::{Cluster, peer_message};
use quorate_runtime::{Fault, Time};
use raft::{RawNode, StateRole};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::entries::Entries;
use crate::log::{LogEvent, LogRequest, RecoveredLog};
use backlog::Backlog;
use inputs::Schedule;
pub use inputs::{Input, Timer};
use leadership::Leadership;
pub(crate) use membership::conf_change;
use pacing::Pacing;
use persistence::Persistence;
use proposals::Proposals;
use reads::ReadBarriers;

/// One append or forward carries about this much.
const MESSAGE_BYTES: usize = 1 << 20;
/// So many of them fit in a transport's queue. With more, catching up would overflow it.
const APPENDS_IN_FLIGHT: usize = 32;
/// A leader refuses proposals while this much is uncommitted.
const UNCOMMITTED_BYTES_MAX: u64 = 128 << 20;
/// A member takes no more entries while this much waits for its disk or its store.
const BACKLOG_BYTES_MAX: usize = 256 << 20;

#[derive(Clone, Debug)]
pub struct Config {
    pub id: MemberId,
    /// The heartbeat interval.
    pub tick: Duration,
    pub election_ticks: usize,
    pub pre_vote: bool,
    /// Counts most of an election timeout as having passed at start.
    pub early_first_election: bool,
    /// The log is trimmed when it can lose this many entries.
    pub trim_entries: u64,
    /// This many entries are kept in memory for members that are behind.
    pub catchup_entries: u64,
    /// Must differ between runs of a member.
    pub seed: u64,
}

impl Config {
    fn election_timeout(&self) -> Duration {
        self.tick * self.election_ticks as u32
    }
}

pub enum Effect {
    Peer(ToPeer),
    Log(LogRequest),
    Apply(Committed),
    Lessor(Leading),
    /// Comes before the effects of the same batch, so that nobody sees those and an older status.
    Publish(RaftStatus),
    /// Asks for [`Input::Timer`] after this long. Zero means as soon as the mailbox is empty.
    Timer(Timer, Duration),
    /// The leader's ticks were this far apart. It is only to be reported.
    LateHeartbeat(Duration),
}

pub struct Core {
    config: Config,
    raw: RawNode<Entries>,
    rng: StdRng,
    proposals: Proposals,
    reads: ReadBarriers,
    persistence: Persistence,
    backlog: Backlog,
    leadership: Leadership,
    pacing: Pacing,
    schedule: Schedule,
    /// A snapshot that raft has accepted, until it goes to the store.
    accepted_snapshot: Option<StagedSnapshot>,
    /// The first of the entries that the log writer is reading back.
    reading: Option<LogIndex>,
    outbox: BTreeMap<MemberId, Vec<peer_message::Kind>>,
    effects: Vec<Effect>,
}

impl Core {
    /// `applied` and `cluster` are as the database has them.
    pub fn new(
        config: Config,
        log: RecoveredLog,
        applied: LogIndex,
        cluster: &Cluster,
    ) -> Result<Self, Fault> {
        let raft_config = raft::Config {
            id: config.id.0,
            election_tick: config.election_ticks,
            heartbeat_tick: 1,
            applied: applied.0,
            max_size_per_msg: MESSAGE_BYTES as u64,
            max_inflight_msgs: APPENDS_IN_FLIGHT,
            max_uncommitted_size: UNCOMMITTED_BYTES_MAX,
            check_quorum: true,
            pre_vote: config.pre_vote,
            // It can commit an entry that no follower holds. Proposals are batched before raft.
            batch_append: false,
            ..Default::default()
        };
        let durable_term = Term(log.state.term);
        let entries = Entries::new(log, cluster, applied);
        let raw = RawNode::new(&raft_config, entries, &crate::logger::logger());
        let mut rng = StdRng::seed_from_u64(config.seed);
        let incarnation = rng.random();
        let mut core = Self {
            raw: raw.map_err(|error| Fault::new(format_args!("raft cannot start: {error}")))?,
            rng,
            proposals: Proposals::new(incarnation),
            reads: ReadBarriers::new(config.id, incarnation),
            persistence: Persistence::new(durable_term),
            backlog: Backlog::default(),
            leadership: Leadership::default(),
            pacing: Pacing::default(),
            schedule: Schedule::default(),
            accepted_snapshot: None,
            reading: None,
            outbox: BTreeMap::new(),
            effects: Vec::new(),
            config,
        };
        core.prepare_first_election();
        Ok(core)
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn status(&self) -> RaftStatus {
        let raft = &self.raw.raft;
        RaftStatus {
            leader: (raft.leader_id != raft::INVALID_ID).then_some(MemberId(raft.leader_id)),
            term: Term(raft.term),
            committed: LogIndex(raft.raft_log.committed),
        }
    }

    pub fn proposals_pending(&self) -> usize {
        self.proposals.len()
    }

    fn log_event(&mut self, event: LogEvent) {
        match event {
            LogEvent::Persisted(number) => {
                self.persistence.written(number);
                self.release_persisted();
                self.campaign_if_alone();
            }
            LogEvent::Full => self.drop_evicted(),
            LogEvent::Read(records) => self.send_evicted(records),
        }
    }

    fn store_progress(&mut self, progress: StoreProgress) {
        match progress {
            StoreProgress::Applied(index) => self.backlog.applied(index),
            StoreProgress::Flushed { index, data_bytes } => {
                self.backlog.applied(index);
                self.reads.flushed(index);
                self.raw.mut_store().set_flushed(index);
                self.trim(data_bytes);
            }
            StoreProgress::Installed(index) => {
                self.backlog.applied(index);
                let writes = self.persistence.snapshot_installed().map(LogRequest::Write);
                self.effects.extend(writes.map(Effect::Log));
            }
        }
    }

    fn tick(&mut self, now: Time) {
        self.tick_raft(now);
        self.proposals.tick(now);
        self.detect_lost_forwards(now);
        self.reads.tick(now);
    }

    /// Does all the work that the inputs so far call for.
    fn advance(&mut self, now: Time) -> Vec<Effect> {
        self.release_overdue(now);
        loop {
            self.observe_leadership(now);
            self.submit_proposals();
            self.submit_reads(now);
            if !self.raw.has_ready() && !self.persistence.wants_last_write() {
                break;
            }
            self.choose_needed_followers();
            self.handle_ready(now);
        }
        self.read_evicted();
        while !self.persistence.is_reconfiguring()
            && !self.must_keep_voting()
            && let Some(entries) = self.backlog.next_batch()
        {
            self.effects.push(Effect::Apply(Committed::Entries(entries)));
        }
        for (to, messages) in std::mem::take(&mut self.outbox) {
            self.effects.push(Effect::Peer(ToPeer::Messages { to, messages }));
        }
        std::mem::take(&mut self.effects)
    }

    fn is_leader(&self) -> bool {
        self.raw.raft.state == StateRole::Leader
    }

    fn is_backlogged(&self) -> bool {
        self.backlog.bytes() + self.persistence.bytes() > BACKLOG_BYTES_MAX
    }

    fn send(&mut self, to: MemberId, message: peer_message::Kind) {
        self.outbox.entry(to).or_default().push(message);
    }
}
