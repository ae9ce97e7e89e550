//! This member's proposals, from the client's request until the entry commits.
//!
//! Raft does not recognise a repeated proposal, so each is submitted for one term, and only that
//! term's leader may append it. Terms never fall along the log. So when an entry of a later term
//! commits and the proposal has not been seen, it never will be, and it is submitted again. A
//! write therefore survives a change of leader, and is applied at most once.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use prost::Message as _;
use quorate_messages::consensus::{Propose, Waiter};
use quorate_messages::{Envelope, Error, Span, Stage, Term, Time, TraceContext};
use quorate_proto::quorate::{self as wire, Declined, EntryHeader, Forward, peer_message};
use raft::eraftpb::{Entry, Message, MessageType};

use super::{Core, MESSAGE_BYTES};

struct Proposal {
    entry: wire::Proposal,
    only_in: Option<Term>,
    waiter: Waiter,
    submitted: Option<Submission>,
    /// When to stop waiting, and what to say then.
    give_up: (Time, Error),
    /// From leaving for the leader until the entry comes back from it.
    forwarding: Span,
    span: Span,
}

#[derive(Clone, Copy)]
struct Submission {
    term: Term,
    batch: u64,
    /// False after a snapshot, which may hold the entry without showing it.
    traceable: bool,
}

pub struct Proposals {
    incarnation: u64,
    /// Boxed, since taking the first from a node of the map moves all the others.
    by_sequence: BTreeMap<u64, Box<Proposal>>,
    unsubmitted: BTreeSet<u64>,
    next_sequence: u64,
    last_batch: u64,
    committed_term: Term,
    /// The leader has declined a batch, so the next waits for a tick or a new leader.
    paused: bool,
}

impl Proposals {
    pub fn new(incarnation: u64) -> Self {
        Self {
            incarnation,
            by_sequence: BTreeMap::new(),
            unsubmitted: BTreeSet::new(),
            next_sequence: 0,
            last_batch: 0,
            committed_term: Term(0),
            paused: false,
        }
    }

    pub fn len(&self) -> usize {
        self.by_sequence.len()
    }

    pub fn add(&mut self, Propose { command, only_in, waiter }: Propose, now: Time) {
        let (incarnation, sequence) = (self.incarnation, self.next_sequence);
        self.next_sequence += 1;
        waiter.envelope.timeline.enter(Stage::Consensus);
        let span = waiter.envelope.trace.span("raft.replicate");
        let envelope = Envelope { trace: span.context(), ..waiter.envelope.clone() };
        let header = EntryHeader { incarnation, sequence, envelope: Some(envelope.to_wire(now)) };
        let entry = wire::Proposal { header: header.encode_to_vec().into(), data: command };
        let give_up = (envelope.deadline, Error::Timeout);
        let proposal = Proposal {
            entry,
            only_in,
            waiter,
            submitted: None,
            give_up,
            forwarding: Span::default(),
            span,
        };
        self.by_sequence.insert(sequence, Box::new(proposal));
        self.unsubmitted.insert(sequence);
    }

    /// For an entry that the leader appends by other means, given its header.
    pub fn submit_alone(
        &mut self,
        propose: Propose,
        term: Term,
        now: Time,
        append: impl FnOnce(&Bytes) -> bool,
    ) {
        self.add(propose, now);
        let sequence = self.unsubmitted.pop_last().expect("it was just added");
        let proposal = self.by_sequence.get_mut(&sequence).expect("it was just added");
        self.last_batch += 1;
        let batch = self.last_batch;
        proposal.submitted = Some(Submission { term, batch, traceable: true });
        if !append(&proposal.entry.header) {
            self.fail(|submission| submission.batch == batch, Error::TooManyRequests);
        }
    }

    /// Call for every committed entry, in order. Returns its waiter, if that is here.
    pub fn committed(&mut self, term: Term, header: &Bytes) -> Option<Waiter> {
        if term > self.committed_term {
            self.committed_term = term;
            let superseded = |submission: Submission| submission.term < term;
            self.fail(|s| superseded(s) && !s.traceable, Error::TimeoutLeaderFailed);
            self.take_back(superseded);
        }
        let waiter = self.by_sequence.remove(&self.own_sequence(header)?)?.waiter;
        waiter.envelope.timeline.enter(Stage::Apply);
        Some(waiter)
    }

    /// A sampled entry has reached this member's log.
    pub fn appended(&mut self, header: &Bytes) {
        if let Some(own) = self.own_sequence(header).and_then(|n| self.by_sequence.get_mut(&n)) {
            own.forwarding = Span::default();
        }
    }

    fn own_sequence(&self, header: &Bytes) -> Option<u64> {
        if self.by_sequence.is_empty() || header.is_empty() {
            return None;
        }
        let header = EntryHeader::decode(header.clone()).ok()?;
        (header.incarnation == self.incarnation).then_some(header.sequence)
    }

    pub fn declined(&mut self, declined: Declined) {
        if declined.incarnation != self.incarnation {
            return;
        }
        let in_batch = |submission: Submission| submission.batch == declined.number;
        if declined.overloaded {
            self.fail(in_batch, Error::TooManyRequests);
        } else {
            self.take_back(in_batch);
            self.paused = true;
        }
    }

    pub fn skipped_by_snapshot(&mut self) {
        for submission in self.by_sequence.values_mut().filter_map(|p| p.submitted.as_mut()) {
            submission.traceable = false;
        }
    }

    /// If no later term has committed by `give_up_at`, what is in flight has an unknown fate.
    pub fn leader_changed(&mut self, give_up_at: Time) {
        self.paused = false;
        for proposal in self.by_sequence.values_mut() {
            if proposal.submitted.is_some() && give_up_at < proposal.give_up.0 {
                proposal.give_up = (give_up_at, Error::TimeoutLeaderFailed);
            }
        }
    }

    pub fn tick(&mut self, now: Time) {
        self.paused = false;
        let over =
            |_: &u64, p: &mut Box<Proposal>| p.give_up.0 <= now || p.waiter.reply.is_abandoned();
        for (sequence, proposal) in self.by_sequence.extract_if(.., over) {
            self.unsubmitted.remove(&sequence);
            proposal.waiter.reply.send(Err(proposal.give_up.1));
        }
    }

    fn fail(&mut self, which: impl Fn(Submission) -> bool, error: Error) {
        let chosen = self.by_sequence.extract_if(.., |_, p| p.submitted.is_some_and(&which));
        chosen.for_each(|(_, proposal)| proposal.waiter.reply.send(Err(error)));
    }

    /// For submissions that are certain not to commit.
    fn take_back(&mut self, which: impl Fn(Submission) -> bool) {
        for (sequence, proposal) in &mut self.by_sequence {
            if proposal.submitted.take_if(|submission| which(*submission)).is_some() {
                proposal.give_up = (proposal.waiter.envelope.deadline, Error::Timeout);
                self.unsubmitted.insert(*sequence);
            }
        }
    }

    fn next_batch(&mut self, term: Term, leading: bool) -> Option<Forward> {
        let (mut proposals, mut bytes, batch) = (Vec::new(), 0, self.last_batch + 1);
        while !self.paused
            && bytes < MESSAGE_BYTES
            && let Some(sequence) = self.unsubmitted.pop_first()
            && let Some(proposal) = self.by_sequence.get_mut(&sequence)
        {
            if proposal.only_in.is_none_or(|only| leading && only == term) {
                proposal.submitted = Some(Submission { term, batch, traceable: true });
                if !leading {
                    proposal.forwarding = proposal.span.context().span("peer.forward");
                }
                bytes += proposal.entry.data.len() + proposal.entry.header.len();
                proposals.push(proposal.entry.clone());
            } else if let Some(stale) = self.by_sequence.remove(&sequence) {
                stale.waiter.reply.send(Err(Error::NotLeader));
            }
        }
        (!proposals.is_empty()).then(|| {
            self.last_batch = batch;
            Forward { term: term.0, incarnation: self.incarnation, number: batch, proposals }
        })
    }
}

impl Core {
    pub(super) fn submit_proposals(&mut self) {
        let status = self.status();
        let Some(leader) = status.leader else { return };
        while let Some(batch) = self.proposals.next_batch(status.term, self.is_leader()) {
            if !self.is_leader() {
                self.send(leader, peer_message::Kind::Forward(batch));
            } else if let Err(declined) = self.append(batch) {
                self.proposals.declined(declined);
            }
        }
    }

    /// Appends all of a batch or none. The caller leads in the batch's term.
    pub(super) fn append(&mut self, batch: Forward) -> Result<(), Declined> {
        let Forward { incarnation, number, proposals, .. } = batch;
        if self.raw.raft.lead_transferee.is_some() {
            return Err(Declined { incarnation, number, overloaded: false });
        }
        let traces = proposals.iter().map(|proposal| TraceContext::of_entry(&proposal.header));
        let _spans: Vec<_> =
            traces.filter(|t| t.is_sampled()).map(|t| t.span("raft.append")).collect();
        let entry = |p: wire::Proposal| Entry { context: p.header, data: p.data, ..Entry::new() };
        let message = Message {
            msg_type: MessageType::MsgPropose,
            from: self.config.id.0,
            entries: proposals.into_iter().map(entry).collect(),
            ..Message::new()
        };
        if self.is_backlogged() || self.raw.step(message).is_err() {
            return Err(Declined { incarnation, number, overloaded: true });
        }
        Ok(())
    }
}
