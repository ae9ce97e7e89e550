//! This member's proposals, from the client's request until the entry commits.
//!
//! Raft may drop a proposal, and does not recognise one that is repeated. So a proposal is submitted
//! again only when the committed log proves that its last submission can no longer commit. A write
//! therefore survives a change of leader or a lost message, and is applied at most once. There are
//! two such proofs:
//!
//! 1. **A later term has committed.** A submission names one term, and only that term's leader may
//!    append it. Terms never fall along the log, so if it has not been seen by then, it never will be.
//! 2. **A later batch of this member has committed.** Proposals are forwarded in numbered batches, and
//!    the leader never appends a batch after a later one.
//!
//! If there may be no later batch, the member forwards a *marker*: a batch of one entry with no
//! command. It does so when its connection to the leader breaks, or after an election timeout.
//!
//! ```text
//! follower                                leader
//! batch 1: put ────────── delayed
//! batch 2: marker ───────────────────────▶ appended and committed
//! sees 2 commit, and has not seen 1
//! batch 3: put ──────────────────────────▶ appended and committed
//!                         batch 1 ───────▶ ignored, since it is not after 3
//! ```
//!
//! Each proposal is an entry of its own. All that is done for each entry, and not for each batch, is 7% of a
//! busy put's CPU, so one entry for a batch is not worth a new format. Nor does it help to run one round
//! of consensus at a time: under load a round carries dozens of writes already.
//!
//! A snapshot hides the entries that it stands for, so neither proof holds across one. Such a proposal
//! is never submitted again, and ends in a timeout, which tells the client that the outcome is unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use quorate_messages::Waiter;
use quorate_messages::consensus::Propose;
use quorate_model::{Error, LeaseId, LogIndex, Term};
use quorate_proto::quorate::{self as wire, Command, Declined, EntryHeader, Forward, peer_message};
use quorate_runtime::{Span, Stage, Time};
use raft::eraftpb::{Entry, Message, MessageType};

use super::{Core, MESSAGE_BYTES};

/// A marker's sequence number is this plus the number of its batch. No proposal's comes near it.
const MARKERS_FROM: u64 = 1 << 63;

struct OpenProposal {
    entry: wire::Proposal,
    required_term: Option<Term>,
    waiter: Waiter,
    submitted: Option<Submission>,
    /// When to stop waiting, and what to say then.
    give_up: (Time, Error),
    /// From leaving for the leader until the entry comes back from it.
    forwarding: Span,
    span: Span,
}

/// An [`EntryHeader`] without its envelope, which is most of the work of decoding it.
#[derive(prost::Message)]
struct EntryOwner {
    #[prost(fixed64, tag = "1")]
    incarnation: u64,
    #[prost(uint64, tag = "2")]
    sequence: u64,
}

impl OpenProposal {
    fn fail(self, error: Error) {
        self.span.fail(&error);
        self.waiter.reply.send(Err(error));
    }
}

#[derive(Clone, Copy)]
struct Submission {
    term: Term,
    batch: u64,
    /// False after a snapshot, which may hold the entry without showing it.
    visible_in_log: bool,
    forwarded: bool,
}

pub struct Proposals {
    incarnation: u64,
    /// Boxed, since taking the first from a node of the map moves all the others.
    by_sequence: BTreeMap<u64, Box<OpenProposal>>,
    unsubmitted: BTreeSet<u64>,
    next_sequence: u64,
    last_batch: u64,
    committed_term: Term,
    /// The leader has declined a batch, so the next waits for a tick or a new leader.
    paused: bool,
    /// The latest of this member's batches that has been seen to commit.
    committed_batch: u64,
    /// The oldest forwarded batch that has not been seen, and since when it has been waited for.
    oldest_forward: Option<(u64, Time)>,
    /// The connection to the leader has broken since the last tick.
    pub may_be_lost: bool,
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
            committed_batch: 0,
            oldest_forward: None,
            may_be_lost: false,
        }
    }

    pub fn len(&self) -> usize {
        self.by_sequence.len()
    }

    pub fn add(&mut self, Propose { command, required_term, waiter }: Propose, now: Time) {
        let (incarnation, sequence) = (self.incarnation, self.next_sequence);
        self.next_sequence += 1;
        waiter.envelope.timeline.enter(Stage::Consensus);
        let span = waiter.envelope.trace.span("raft.replicate");
        let envelope =
            wire::Envelope { trace: span.context().to_wire(), ..waiter.envelope.to_wire(now) };
        let header = EntryHeader { incarnation, sequence, envelope: Some(envelope) };
        let entry = wire::Proposal { header: header.encode_to_vec().into(), data: command };
        let give_up = (waiter.envelope.deadline, Error::Timeout);
        let proposal = OpenProposal {
            entry,
            required_term,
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
        proposal.submitted =
            Some(Submission { term, batch, visible_in_log: true, forwarded: false });
        if !append(&proposal.entry.header) {
            self.fail(|submission| submission.batch == batch, Error::TooManyRequests);
        }
    }

    /// Call for every committed entry, in order. Returns its waiter, if that is here.
    pub fn committed(&mut self, term: Term, header: &Bytes) -> Option<Waiter> {
        if term > self.committed_term {
            self.committed_term = term;
            let superseded = |submission: Submission| submission.term < term;
            self.fail(|s| superseded(s) && !s.visible_in_log, Error::TimeoutLeaderFailed);
            self.requeue(superseded);
        }
        let sequence = self.own_sequence(header)?;
        if let Some(batch) = sequence.checked_sub(MARKERS_FROM) {
            self.committed_batch = batch;
        }
        let OpenProposal { waiter, submitted, .. } = *self.by_sequence.remove(&sequence)?;
        self.committed_batch = submitted.map_or(self.committed_batch, |seen| seen.batch);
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
        let header = EntryOwner::decode(&header[..]).ok()?;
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
            self.requeue(in_batch);
            self.paused = true;
        }
    }

    pub fn skipped_by_snapshot(&mut self) {
        for submission in self.by_sequence.values_mut().filter_map(|p| p.submitted.as_mut()) {
            submission.visible_in_log = false;
        }
    }

    /// If no later term has committed by `give_up_at`, what is in flight has an unknown outcome.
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
        let over = |_: &u64, p: &mut Box<OpenProposal>| {
            p.give_up.0 <= now || p.waiter.reply.is_abandoned()
        };
        for (sequence, proposal) in self.by_sequence.extract_if(.., over) {
            self.unsubmitted.remove(&sequence);
            let error = proposal.give_up.1.clone();
            proposal.fail(error);
        }
    }

    /// Requeues what a later batch has overtaken. True if a marker should follow the rest.
    fn requeue_lost(&mut self, timeout: Duration, now: Time) -> bool {
        let (committed, is_watched) =
            (self.committed_batch, |s: &Submission| s.forwarded && s.visible_in_log);
        self.requeue(|submission| is_watched(&submission) && submission.batch < committed);
        let submissions = self.by_sequence.values().filter_map(|proposal| proposal.submitted);
        let oldest = submissions.filter(is_watched).map(|submission| submission.batch).min();
        let since =
            self.oldest_forward.filter(|(batch, _)| Some(*batch) == oldest).map_or(now, |a| a.1);
        let is_due = std::mem::take(&mut self.may_be_lost) || now - since >= timeout;
        self.oldest_forward = oldest.map(|batch| (batch, if is_due { now } else { since }));
        is_due && oldest.is_some()
    }

    fn marker(&mut self, term: Term) -> Forward {
        self.last_batch += 1;
        let (incarnation, number) = (self.incarnation, self.last_batch);
        let header = EntryHeader { incarnation, sequence: MARKERS_FROM + number, envelope: None };
        let marker = wire::Proposal { header: header.encode_to_vec().into(), data: Bytes::new() };
        Forward { term: term.0, incarnation, number, proposals: vec![marker] }
    }

    fn fail(&mut self, which: impl Fn(Submission) -> bool, error: Error) {
        let chosen = self.by_sequence.extract_if(.., |_, p| p.submitted.is_some_and(&which));
        chosen.for_each(|(_, proposal)| proposal.fail(error.clone()));
    }

    /// For submissions that are certain not to commit.
    fn requeue(&mut self, which: impl Fn(Submission) -> bool) {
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
            if proposal.required_term.is_none_or(|only| leading && only == term) {
                let forwarded = !leading;
                proposal.submitted =
                    Some(Submission { term, batch, visible_in_log: true, forwarded });
                if forwarded {
                    proposal.forwarding = proposal.span.context().span("peer.forward");
                }
                bytes += proposal.entry.data.len() + proposal.entry.header.len();
                proposals.push(proposal.entry.clone());
            } else if let Some(stale) = self.by_sequence.remove(&sequence) {
                stale.fail(Error::NotLeader);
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

    /// A batch can also be lost without a sign, as when it is declined and that reply is lost.
    pub(super) fn detect_lost_forwards(&mut self, now: Time) {
        let status = self.status();
        if self.proposals.requeue_lost(self.config.election_timeout(), now)
            && let Some(leader) = status.leader.filter(|_| !self.is_leader())
        {
            let marker = self.proposals.marker(status.term);
            self.send(leader, peer_message::Kind::Forward(marker));
        }
    }

    /// Appends all of a batch or none. The caller leads in the batch's term.
    pub(super) fn append(&mut self, batch: Forward) -> Result<(), Declined> {
        let Forward { incarnation, number, proposals, .. } = batch;
        if self.raw.raft.lead_transferee.is_some() {
            return Err(Declined { incarnation, number, overloaded: false });
        }
        let traces =
            proposals.iter().map(|proposal| quorate_messages::entry_trace(&proposal.header));
        let _spans: Vec<_> =
            traces.filter(|t| t.is_sampled()).map(|t| t.span("raft.append")).collect();
        let indexes = (self.raw.raft.raft_log.last_index() + 1..).map(LogIndex);
        let revocations: Vec<_> = (proposals.iter().zip(indexes))
            .filter_map(|(proposal, index)| Some((Command::revoked_lease(&proposal.data)?, index)))
            .collect();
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
        for (lease, index) in revocations {
            self.reads.revocation_appended(LeaseId(lease), index);
        }
        Ok(())
    }
}
