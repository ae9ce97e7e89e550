//! The lessor as a state machine, and the steps by which the leader answers a call about a lease.
//!
//! A keep-alive is not written to the log, and is still a promise for the whole cluster. So it goes:
//!
//! 1. **A read barrier.** A deposed leader that has not heard of it yet must promise nothing.
//! 2. **A wait for the store, only if the log holds a revocation of this lease.** The store may be
//!    busy for seconds, and other leases must not run out meanwhile.
//! 3. **The caller's permission** to write the lease's keys, if it is limited.
//! 4. **The renewal,** in the [`LeaseTable`].
//!
//! A refusal in 3 or 4 may only mean that the store is behind: the lease or the permission has just
//! been granted. Then the call waits for all that the barrier covers, and tries once more. A
//! question for the time to live always waits for that.
//!
//! Between steps a call is inside the [`Reply`] that it waits for, and comes back in an [`Event`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use quorate_messages::Reply;
use quorate_messages::apply::StoreStatus;
use quorate_messages::consensus::{Confirmed, Propose, ReadBarrier};
use quorate_messages::lease::{Leading, LeaseCall, LeaseChanges, LeaseList, LeaseQuery};
use quorate_messages::query::{Question, StoreQuery};
use quorate_model::access::Access;
use quorate_model::{Error, LogIndex};
use quorate_proto::etcdserverpb as pb;
use quorate_proto::quorate::leader_response::Kind as Response;
use quorate_runtime::{ReplyTo, Span, Stage, Time, one_way};

use crate::leader_state::{Proposal, ProposalTag, Renewal};
use crate::table::LeaseTable;

/// How late after its deadline a lease's end may be noticed.
pub const TICK: Duration = Duration::from_millis(100);

pub struct Config {
    /// Added to every lease when leadership changes.
    pub grace: Duration,
    pub proposal_timeout: Duration,
}

#[derive(Default)]
pub struct Effects {
    pub barriers: Vec<ReadBarrier>,
    pub queries: Vec<StoreQuery>,
    pub proposals: Vec<Propose>,
    /// Call [`Core::observe`] and [`Core::advance`] when the store's status next changes.
    pub awaits_store: bool,
    /// How many leases have run out. It is only to be measured.
    pub expired: u64,
}

/// An answer that the lessor has asked for, on its way through the lessor's own mailbox.
pub struct Event(Answered);

one_way!(Event);

enum Answered {
    Barrier(LeaseCall, Result<Confirmed, Error>),
    MayRenew(Attempt, Result<(), Error>),
    Keys(Attempt, Result<Vec<Bytes>, Error>),
    Refused(Attempt, Error),
    Proposal(ProposalTag, Result<(), Error>),
}

/// A call that has passed its barrier.
struct Attempt {
    call: LeaseCall,
    confirmed: Confirmed,
    /// The store had applied all that the barrier covers, so a refusal stands.
    is_final: bool,
}

pub struct Core {
    table: LeaseTable,
    proposal_timeout: Duration,
    /// Never ahead of the table, so that no answer names a revision by which its lease was revoked.
    store: StoreStatus,
    access: Arc<Access>,
    /// By the index that the store has to reach.
    waiting: BTreeMap<LogIndex, Vec<(Attempt, Span)>>,
    mailbox: ReplyTo<Event>,
    effects: Effects,
}

impl Core {
    pub fn new(config: Config, mailbox: ReplyTo<Event>) -> Self {
        Self {
            table: LeaseTable::new(config.grace),
            proposal_timeout: config.proposal_timeout,
            store: StoreStatus::default(),
            access: Arc::default(),
            waiting: BTreeMap::new(),
            mailbox,
            effects: Effects::default(),
        }
    }

    /// Takes what the store and the auth store have published, read in that order. Call it before
    /// any other input.
    pub fn observe(&mut self, store: StoreStatus, access: Arc<Access>) {
        // Otherwise changes are still in the mailbox, and bring a status of their own.
        if (store.leases_sent_at..=store.applied).contains(&self.store.applied) {
            self.store = store;
        }
        self.access = access;
    }

    /// Only a primary counts down.
    pub fn suspend(&mut self, is_suspended: bool, now: Time) {
        self.table.suspend(is_suspended, now);
    }

    pub fn leading(&mut self, leading: Leading, now: Time) {
        self.table.leading(leading, now);
    }

    pub fn changed(&mut self, changes: LeaseChanges, now: Time) {
        self.table.changed(changes.changes, changes.applied_term, now);
        self.store = changes.status;
    }

    pub fn list(&self) -> LeaseList {
        self.table.list()
    }

    pub fn call(&mut self, call: LeaseCall) {
        let envelope = call.envelope.clone();
        let lease = (call.query == LeaseQuery::KeepAlive).then_some(call.id);
        let reply = self.mailbox.reply(|confirmed| Event(Answered::Barrier(call, confirmed)));
        self.effects.barriers.push(ReadBarrier { envelope, lease, reply });
    }

    pub fn event(&mut self, Event(answer): Event, now: Time) {
        match answer {
            Answered::Barrier(call, Err(error)) => call.reply.send(Err(error)),
            Answered::Barrier(call, Ok(confirmed)) => {
                let index = match call.query {
                    LeaseQuery::KeepAlive => confirmed.revocation,
                    LeaseQuery::TimeToLive { .. } => confirmed.index,
                };
                self.attempt_at(index, Attempt { call, confirmed, is_final: false }, now);
            }
            Answered::MayRenew(attempt, Ok(())) => self.renew(attempt, now),
            Answered::MayRenew(attempt, Err(error)) | Answered::Refused(attempt, error) => {
                self.refuse(attempt, error, now);
            }
            Answered::Keys(Attempt { call, .. }, keys) => self.time_to_live(call, keys, now),
            Answered::Proposal(tag, result) => {
                self.effects.expired += u64::from(tag.is_expiry() && result.is_ok());
                self.table.settled(tag, result, now);
            }
        }
    }

    /// Call it every [`TICK`].
    pub fn tick(&mut self, now: Time) {
        self.waiting.retain(|_, attempts| {
            let late = attempts.extract_if(.., |(late, _)| late.call.envelope.deadline <= now);
            late.for_each(|(late, _)| late.call.reply.send(Err(Error::Timeout)));
            !attempts.is_empty()
        });
    }

    /// What is to be done now. Call it after any input.
    pub fn advance(&mut self, now: Time) -> Effects {
        while let Some(first) = self.waiting.first_entry()
            && *first.key() <= self.store.applied
        {
            first.remove().into_iter().for_each(|(attempt, _)| self.attempt(attempt, now));
        }
        for Proposal { command, tag } in self.table.advance(now) {
            let reply =
                self.mailbox.reply(move |result| Event(Answered::Proposal(tag, result.map(drop))));
            let propose = Propose::internal(command, now + self.proposal_timeout, reply);
            self.effects.proposals.push(Propose { required_term: Some(tag.term), ..propose });
        }
        Effects { awaits_store: !self.waiting.is_empty(), ..std::mem::take(&mut self.effects) }
    }

    fn attempt_at(&mut self, index: LogIndex, attempt: Attempt, now: Time) {
        if index <= self.store.applied {
            return self.attempt(attempt, now);
        }
        attempt.call.envelope.timeline.enter(Stage::Apply);
        let span = attempt.call.envelope.trace.span("store.await_index");
        self.waiting.entry(index).or_default().push((attempt, span));
    }

    fn attempt(&mut self, mut attempt: Attempt, now: Time) {
        attempt.is_final = attempt.confirmed.index <= self.store.applied;
        let LeaseCall { id, query, ref envelope, .. } = attempt.call;
        let (envelope, account) = (envelope.clone(), self.access.limited_user(&envelope.caller));
        let question = match (query, account) {
            (_, Err(error)) => return self.refuse(attempt, error, now),
            (LeaseQuery::KeepAlive, Ok(None)) => return self.renew(attempt, now),
            (LeaseQuery::KeepAlive, Ok(Some(account))) => {
                let reply = self.mailbox.reply(|may| Event(Answered::MayRenew(attempt, may)));
                Question::MayRenew(id, account, reply)
            }
            (LeaseQuery::TimeToLive { keys: false }, Ok(_)) => {
                return self.time_to_live(attempt.call, Ok(Vec::new()), now);
            }
            (LeaseQuery::TimeToLive { keys: true }, Ok(_)) => {
                let reply = self.mailbox.reply(|keys| Event(Answered::Keys(attempt, keys)));
                Question::LeaseKeys(id, reply)
            }
        };
        self.effects.queries.push(StoreQuery { envelope, question });
    }

    fn renew(&mut self, attempt: Attempt, now: Time) {
        let _span = attempt.call.envelope.trace.span("lessor.query");
        let (id, term) = (attempt.call.id, attempt.confirmed.term);
        let (deadline, header) = (attempt.call.envelope.deadline, self.header());
        let mailbox = self.mailbox.clone();
        // A success needs nothing more of the lessor, and so spares it a message.
        let reply = Reply::callback(move |renewed: Result<Duration, Error>| match renewed {
            Ok(ttl) => answer_keep_alive(attempt.call, header, ttl),
            Err(error) => mailbox.send(Event(Answered::Refused(attempt, error))),
        });
        self.table.renew(id, term, Renewal { deadline, reply }, now);
    }

    fn refuse(&mut self, attempt: Attempt, error: Error, now: Time) {
        match error {
            _ if error != Error::Timeout && !attempt.is_final => {
                self.attempt_at(attempt.confirmed.index, attempt, now)
            }
            Error::LeaseNotFound => answer_keep_alive(attempt.call, self.header(), Duration::ZERO),
            _ => {
                attempt.call.envelope.trace.span("lessor.query").fail(&error);
                attempt.call.reply.send(Err(error));
            }
        }
    }

    /// A lease that is gone has a TTL of -1.
    fn time_to_live(&mut self, call: LeaseCall, keys: Result<Vec<Bytes>, Error>, now: Time) {
        let span = call.envelope.trace.span("lessor.query");
        let (header, id) = (self.header(), call.id.0);
        let gone = pb::LeaseTimeToLiveResponse { header, id, ttl: -1, ..Default::default() };
        let response = keys.and_then(|keys| {
            self.access.read_keys(&call.envelope.caller, &keys)?;
            match self.table.time_to_live(call.id, now) {
                Ok(time) => Ok(pb::LeaseTimeToLiveResponse {
                    ttl: time.remaining.as_secs() as i64,
                    granted_ttl: time.granted.as_secs() as i64,
                    keys,
                    ..gone
                }),
                Err(Error::LeaseNotFound) => Ok(gone),
                Err(error) => Err(error),
            }
        });
        call.reply.send(response.map(Response::TimeToLive).inspect_err(|error| span.fail(error)));
    }

    /// The member that has the client fills in the rest.
    fn header(&self) -> Option<pb::ResponseHeader> {
        Some(pb::ResponseHeader { revision: self.store.revision.0, ..Default::default() })
    }
}

/// A lease that is gone has a TTL of 0.
fn answer_keep_alive(call: LeaseCall, header: Option<pb::ResponseHeader>, ttl: Duration) {
    let response = pb::LeaseKeepAliveResponse { header, id: call.id.0, ttl: ttl.as_secs() as i64 };
    call.reply.send(Ok(Response::KeepAlive(response)));
}
