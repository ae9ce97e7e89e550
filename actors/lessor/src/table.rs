//! The lessor's copy of the lease table, and on the leader the countdowns that go with it. Changes and
//! time go in, and proposals come out.

use std::time::Duration;

use quorate_messages::lease::{Leading, LeaseChange, LeaseList, LeaseRecord};
use quorate_model::{Error, LeaseId, Term};
use quorate_runtime::Time;

use crate::countdown::Countdown;
use crate::leader_state::{LeaderState, Leases, Proposal, ProposalTag, Renewal};

pub struct TimeToLive {
    pub granted: Duration,
    pub remaining: Duration,
}

pub struct LeaseTable {
    grace: Duration,
    leases: Leases,
    leading: Option<Term>,
    applied_term: Term,
    /// A standby's leases run out on its source.
    is_suspended: bool,
    /// Present while this member leads and has applied all that earlier leaders committed.
    leader: Option<LeaderState>,
}

impl LeaseTable {
    /// `grace` is added to every lease when leadership changes.
    pub fn new(grace: Duration) -> Self {
        let (leases, leading, applied_term, is_suspended, leader) = Default::default();
        Self { grace, leases, leading, applied_term, is_suspended, leader }
    }

    /// When the suspension ends, the countdowns begin as they do for a new leader.
    pub fn suspend(&mut self, is_suspended: bool, now: Time) {
        if std::mem::replace(&mut self.is_suspended, is_suspended) != is_suspended {
            self.review_leadership(now);
        }
    }

    pub fn leading(&mut self, Leading(term): Leading, now: Time) {
        self.leading = term;
        self.review_leadership(now);
    }

    pub fn changed(&mut self, changes: Vec<LeaseChange>, applied_term: Term, now: Time) {
        for change in changes {
            match change {
                LeaseChange::Granted(lease) => {
                    self.leases.insert(lease.id, lease);
                    if let Some(leader) = &mut self.leader {
                        leader.set_countdown(lease.id, Countdown::fresh(&lease, now));
                    }
                }
                LeaseChange::Checkpointed(lease) => drop(self.leases.insert(lease.id, lease)),
                LeaseChange::Revoked(id) => {
                    self.leases.remove(&id);
                    if let Some(leader) = &mut self.leader {
                        leader.forget(id);
                    }
                }
                LeaseChange::Reset(leases) => {
                    self.leases = leases.into_iter().map(|lease| (lease.id, lease)).collect();
                    self.leader.take().into_iter().for_each(LeaderState::end);
                }
            }
        }
        self.applied_term = applied_term;
        self.review_leadership(now);
    }

    fn review_leadership(&mut self, now: Time) {
        let term = self.leading.filter(|term| *term == self.applied_term && !self.is_suspended);
        self.leader
            .take_if(|leader| Some(leader.term) != term)
            .into_iter()
            .for_each(LeaderState::end);
        if let (Some(term), None) = (term, &self.leader) {
            self.leader = Some(LeaderState::begin(term, &self.leases, now, self.grace));
        }
    }

    /// Starts the lease's time anew, and answers with its TTL. `confirmed` is a read barrier's term,
    /// and proves that no other member had taken the leases over.
    pub fn renew(&mut self, id: LeaseId, confirmed: Term, renewal: Renewal, now: Time) {
        match self.leader_and_lease(id) {
            Ok((leader, _)) if leader.term < confirmed => renewal.reply.send(Err(Error::NotLeader)),
            Ok((leader, lease)) => leader.renew(lease, renewal, now),
            Err(error) => renewal.reply.send(Err(error)),
        }
    }

    pub fn time_to_live(&mut self, id: LeaseId, now: Time) -> Result<TimeToLive, Error> {
        let (leader, lease) = self.leader_and_lease(id)?;
        Ok(TimeToLive { granted: lease.ttl, remaining: leader.deadline(id) - now })
    }

    /// The maps are persistent, so copying them takes no time.
    pub fn list(&self) -> LeaseList {
        let leases = self.leases.clone();
        let countdowns = self.leader.as_ref().map(|leader| leader.countdowns.clone());
        let ids = move || {
            let Some(countdowns) = &countdowns else { return leases.keys().copied().collect() };
            let mut ends = Vec::from_iter(countdowns.iter().map(|(id, time)| (time.deadline, *id)));
            ends.sort_unstable();
            ends.into_iter().map(|(_, id)| id).collect()
        };
        LeaseList { count: self.leases.len(), ids: Box::new(ids) }
    }

    fn leader_and_lease(&mut self, id: LeaseId) -> Result<(&mut LeaderState, &LeaseRecord), Error> {
        let refusal = if self.is_suspended { Error::NotPrimary } else { Error::NotLeader };
        let leader = self.leader.as_mut().ok_or(refusal)?;
        Ok((leader, self.leases.get(&id).ok_or(Error::LeaseNotFound)?))
    }

    pub fn settled(&mut self, tag: ProposalTag, result: Result<(), Error>, now: Time) {
        if let Some(leader) = self.leader.as_mut().filter(|leader| leader.term == tag.term) {
            leader.settled(&self.leases, tag, result, now + self.grace);
        }
    }

    /// What is to be proposed now. Call it after any input, and often enough to notice deadlines.
    pub fn advance(&mut self, now: Time) -> Vec<Proposal> {
        self.leader.as_mut().map(|leader| leader.advance(&self.leases, now)).unwrap_or_default()
    }
}
