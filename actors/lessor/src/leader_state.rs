//! What a leader keeps track of during its term: countdowns, expiries and checkpoints.
//!
//! Each lease has one due time, that of its next checkpoint or of its expiry. When it passes, the leader
//! proposes the one or the other. A renewal restarts the countdown. It is answered at once, unless the
//! next leader could count from an earlier start:
//!
//! | The lease | A renewal is answered |
//! |---|---|
//! | has no checkpoint | at once |
//! | has a checkpoint in the log, or on its way there | when a checkpoint of zero has been applied |
//! | has expired, and its revocation is proposed | when it is gone, with "lease not found" |
//!
//! All of this ends with the term. The next leader begins from the store's leases and their checkpoints.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use imbl::OrdMap;
use quorate_messages::Reply;
use quorate_messages::lease::LeaseRecord;
use quorate_model::{Error, LeaseId, Term};
use quorate_proto::quorate::command::Kind;
use quorate_proto::quorate::{LeaseCheckpoint, LeaseCheckpoints, LeaseGrantId};
use quorate_runtime::Time;

use crate::countdown::Countdown;

/// Leases that end together are revoked this many at a time, so that other writes get through.
const EXPIRIES_IN_FLIGHT_MAX: usize = 1024;
const CHECKPOINTS_PER_ENTRY: usize = 10_000;

/// To be appended in the tag's term or not at all. Its outcome is reported back with the tag.
#[derive(Debug)]
pub struct Proposal {
    pub command: Kind,
    pub tag: ProposalTag,
}

#[derive(Clone, Copy, Debug)]
pub struct ProposalTag {
    pub term: Term,
    /// `None` for a batch of checkpoints.
    expiry: Option<LeaseGrantId>,
}

impl ProposalTag {
    pub fn is_expiry(self) -> bool {
        self.expiry.is_some()
    }
}

/// A keep-alive that is to be answered with the lease's TTL.
pub struct Renewal {
    pub deadline: Time,
    pub reply: Reply<Duration>,
}

pub type Leases = OrdMap<LeaseId, LeaseRecord>;
type Renewals = VecDeque<Renewal>;

#[derive(Default)]
pub struct LeaderState {
    pub term: Term,
    pub countdowns: OrdMap<LeaseId, Countdown>,
    due: BTreeSet<(Time, LeaseId)>,
    /// Leases whose end is decided, with the renewals that came too late and wait for it.
    expiring: BTreeMap<LeaseId, Renewals>,
    expiries_in_flight: usize,
    /// Leases of which the log may hold a checkpoint. The next leader would go on from it, so a
    /// renewal is not answered until it has been set back to zero.
    checkpointed: BTreeSet<LeaseId>,
    next_checkpoints: BTreeMap<LeaseId, Renewals>,
    checkpoints_in_flight: Option<BTreeMap<LeaseId, Renewals>>,
}

fn grant_id(lease: &LeaseRecord) -> LeaseGrantId {
    LeaseGrantId { id: lease.id.0, granted_at: lease.granted_at.0 }
}

fn answer(renewals: impl IntoIterator<Item = Renewal>, result: Result<Duration, Error>) {
    renewals.into_iter().for_each(|renewal| renewal.reply.send(result.clone()));
}

/// The log may be stuck for long, so those whose clients have given up make room.
fn enqueue(waiting: &mut Renewals, renewal: Renewal, now: Time) {
    let late = std::iter::from_fn(|| waiting.pop_front_if(|first| first.deadline <= now));
    answer(late, Err(Error::Timeout));
    waiting.push_back(renewal);
}

impl LeaderState {
    pub fn begin(term: Term, leases: &Leases, now: Time, grace: Duration) -> Self {
        let mut leader = Self { term, ..Self::default() };
        for lease in leases.values() {
            leader.set_countdown(lease.id, Countdown::resumed(lease, now, grace));
            if !lease.spent.is_zero() {
                leader.checkpointed.insert(lease.id);
            }
        }
        leader
    }

    pub fn advance(&mut self, leases: &Leases, now: Time) -> Vec<Proposal> {
        let mut proposals = Vec::new();
        while self.expiries_in_flight < EXPIRIES_IN_FLIGHT_MAX
            && let Some(&(due, id)) = self.due.first()
            && due <= now
        {
            let (lease, mut countdown) = (&leases[&id], self.countdowns[&id]);
            if countdown.deadline <= now {
                self.due.pop_first();
                // Renewals that have waited a whole TTL for a checkpoint must not be told of success now.
                let in_flight =
                    self.checkpoints_in_flight.as_mut().and_then(|batch| batch.remove(&id));
                let waiting = [in_flight, self.next_checkpoints.remove(&id)];
                self.expiring
                    .entry(id)
                    .or_default()
                    .extend(waiting.into_iter().flatten().flatten());
                self.expiries_in_flight += 1;
                let tag = ProposalTag { term: self.term, expiry: Some(grant_id(lease)) };
                proposals.push(Proposal { command: Kind::LeaseExpire(grant_id(lease)), tag });
            } else {
                countdown.checkpointed(lease, now);
                self.set_countdown(id, countdown);
                self.next_checkpoints.entry(id).or_default();
            }
        }
        proposals.extend(self.checkpoint(leases, now));
        proposals
    }

    pub fn settled(
        &mut self,
        leases: &Leases,
        tag: ProposalTag,
        result: Result<(), Error>,
        retry_at: Time,
    ) {
        if let Some(grant) = tag.expiry {
            self.expiries_in_flight -= 1;
            let id = LeaseId(grant.id);
            if leases.get(&id).is_some_and(|lease| grant_id(lease) == grant) {
                // It is still here, so the revocation failed, and is tried again.
                self.set_countdown(id, self.countdowns[&id].expiring_at(retry_at));
            }
            return;
        }
        for (id, renewals) in self.checkpoints_in_flight.take().unwrap_or_default() {
            if result.is_ok() && !renewals.is_empty() {
                self.checkpointed.remove(&id);
            }
            let ttl = leases.get(&id).map(|lease| lease.ttl).ok_or(Error::LeaseNotFound);
            answer(renewals, result.clone().and(ttl));
        }
    }

    pub fn set_countdown(&mut self, id: LeaseId, countdown: Countdown) {
        if let Some(old) = self.countdowns.insert(id, countdown) {
            self.due.remove(&(old.due(), id));
        }
        self.due.insert((countdown.due(), id));
    }

    pub fn deadline(&self, id: LeaseId) -> Time {
        if self.expiring.contains_key(&id) {
            Time::default()
        } else {
            self.countdowns[&id].deadline
        }
    }

    pub fn renew(&mut self, lease: &LeaseRecord, renewal: Renewal, now: Time) {
        if let Some(too_late) = self.expiring.get_mut(&lease.id) {
            return enqueue(too_late, renewal, now);
        }
        self.set_countdown(lease.id, Countdown::fresh(lease, now));
        if self.checkpointed.contains(&lease.id) {
            enqueue(self.next_checkpoints.entry(lease.id).or_default(), renewal, now);
        } else {
            // A checkpoint that has not been proposed yet would now be out of date.
            answer(self.next_checkpoints.remove(&lease.id).into_iter().flatten(), Ok(lease.ttl));
            renewal.reply.send(Ok(lease.ttl));
        }
    }

    /// One batch is in flight at a time, so its success tells what the log holds.
    fn checkpoint(&mut self, leases: &Leases, now: Time) -> Option<Proposal> {
        if self.checkpoints_in_flight.is_some() || self.next_checkpoints.is_empty() {
            return None;
        }
        let next = std::iter::from_fn(|| self.next_checkpoints.pop_first());
        let batch: BTreeMap<_, _> = next.take(CHECKPOINTS_PER_ENTRY).collect();
        let mut checkpoints = Vec::new();
        for (id, renewals) in &batch {
            let spent =
                if renewals.is_empty() { self.countdowns[id].spent(now) } else { Duration::ZERO };
            let (lease, spent_ms) = (Some(grant_id(&leases[id])), spent.as_millis() as u64);
            checkpoints.push(LeaseCheckpoint { lease, spent_ms });
            self.checkpointed.insert(*id);
        }
        self.checkpoints_in_flight = Some(batch);
        let command = Kind::LeaseCheckpoints(LeaseCheckpoints { checkpoints });
        Some(Proposal { command, tag: ProposalTag { term: self.term, expiry: None } })
    }

    pub fn forget(&mut self, id: LeaseId) {
        if let Some(countdown) = self.countdowns.remove(&id) {
            self.due.remove(&(countdown.due(), id));
        }
        self.checkpointed.remove(&id);
        let in_flight = self.checkpoints_in_flight.as_mut().and_then(|batch| batch.remove(&id));
        let waiting = [self.expiring.remove(&id), self.next_checkpoints.remove(&id), in_flight];
        answer(waiting.into_iter().flatten().flatten(), Err(Error::LeaseNotFound));
    }

    pub fn end(self) {
        let in_flight = self.checkpoints_in_flight.unwrap_or_default();
        let waiting = [self.expiring, self.next_checkpoints, in_flight];
        answer(
            waiting.into_iter().flat_map(BTreeMap::into_values).flatten(),
            Err(Error::NotLeader),
        );
    }
}
