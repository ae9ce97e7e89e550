//! Read barriers. A linearizable read needs an index that covers every write acknowledged before the
//! read began. Raft's ReadIndex gives one: the leader takes its commit index, and then confirms with a
//! round of heartbeats that it still leads.
//!
//! One ReadIndex, an *attempt*, serves every read that arrived before it was sent. A read that comes
//! later waits for the next, since a write may have been acknowledged in between:
//!
//! ```text
//! read a arrives      attempt 1 is sent
//! reads b, c arrive   they wait: attempt 1 may have taken its index already
//! answer to 1         a passes, and attempt 2 is sent
//! answer to 2         b and c pass
//! ```
//!
//! An attempt that gets no answer is followed by another after three ticks, or as soon as there is a
//! new leader. Each has a context that no member has used before.
//!
//! Where the leader and the asking follower are a quorum, the leader answers without the round: see
//! [`Core::is_quorum_with`].

use std::collections::{BTreeMap, VecDeque};

use quorate_messages::consensus::{Confirmed, ReadBarrier};
use quorate_model::{Error, LeaseId, LogIndex, MemberId, Term};
use quorate_runtime::{Span, Stage, Time};
use raft::ReadState;
use raft::eraftpb::{Message, MessageType};

use super::Core;

/// Raft drops a ReadIndex silently, for example until its leader has committed in its term.
const RETRY_TICKS: u32 = 3;

struct WaitingRead {
    barrier: ReadBarrier,
    /// This attempt, or any later one, can answer it.
    first_attempt: u64,
    span: Span,
}

pub struct ReadBarriers {
    /// A context that is used twice gives stale reads. This makes ours differ from those of other
    /// members and of earlier runs.
    context_prefix: Vec<u8>,
    waiting: VecDeque<WaitingRead>,
    last_attempt: u64,
    /// Set while the last attempt may still be answered.
    retry_at: Option<Time>,
    /// The last revocation of each lease that this member appended as leader, until it is applied.
    revocations: BTreeMap<LeaseId, LogIndex>,
}

impl ReadBarriers {
    pub fn new(id: MemberId, incarnation: u64) -> Self {
        let context_prefix = [id.0.to_be_bytes(), incarnation.to_be_bytes()].concat();
        let (waiting, revocations) = Default::default();
        Self { context_prefix, waiting, last_attempt: 0, retry_at: None, revocations }
    }

    /// Those of earlier terms need no note: the lessor renews nothing until they are applied.
    pub fn revocation_appended(&mut self, lease: LeaseId, index: LogIndex) {
        self.revocations.insert(lease, index);
    }

    pub fn flushed(&mut self, flushed: LogIndex) {
        self.revocations.retain(|_, index| *index > flushed);
    }

    pub fn add(&mut self, barrier: ReadBarrier) {
        barrier.envelope.timeline.enter(Stage::Consensus);
        let span = barrier.envelope.trace.span("raft.read_barrier");
        self.waiting.push_back(WaitingRead { barrier, first_attempt: self.last_attempt + 1, span });
    }

    pub fn confirmed(&mut self, state: &ReadState, term: Term) {
        let attempt = state.request_ctx.strip_prefix(self.context_prefix.as_slice());
        let Some(Ok(attempt)) = attempt.map(|bytes| bytes.try_into().map(u64::from_be_bytes))
        else {
            return;
        };
        while let Some(read) = self.waiting.pop_front_if(|read| read.first_attempt <= attempt) {
            let (index, ReadBarrier { lease, reply, .. }) = (LogIndex(state.index), read.barrier);
            let last = lease.and_then(|lease| self.revocations.get(&lease));
            let revocation = last.map_or(LogIndex(0), |last| index.min(*last));
            reply.send(Ok(Confirmed { index, term, revocation }));
        }
        if attempt == self.last_attempt {
            self.retry_at = None;
        }
    }

    /// The last attempt has probably been dropped.
    pub fn retry(&mut self) {
        self.retry_at = None;
    }

    pub fn tick(&mut self, now: Time) {
        for read in std::mem::take(&mut self.waiting) {
            if read.barrier.envelope.deadline <= now || read.barrier.reply.is_abandoned() {
                read.span.fail(Error::Timeout);
                read.barrier.reply.send(Err(Error::Timeout));
            } else {
                self.waiting.push_back(read);
            }
        }
    }
}

impl Core {
    /// True if a follower's ReadIndex needs no round of heartbeats, as in a cluster of three.
    ///
    /// The round would show that a quorum was still in this term at some time after the read began.
    /// The leader is so now, and the follower takes the answer only if it is so then.
    pub(super) fn is_quorum_with(&self, follower: MemberId) -> bool {
        let (raft, pair) = (&self.raw.raft, [self.config.id.0, follower.0]);
        self.is_leader()
            && follower != self.config.id
            && raft.commit_to_current_term()
            && raft.prs().has_quorum(&pair.into_iter().collect())
    }

    pub(super) fn answer_read(&mut self, request: Message) {
        let raft = &mut self.raw.raft;
        raft.msgs.push(Message {
            msg_type: MessageType::MsgReadIndexResp,
            from: request.to,
            to: request.from,
            term: raft.term,
            index: raft.raft_log.committed,
            entries: request.entries,
            ..Message::new()
        });
    }

    pub(super) fn submit_reads(&mut self, now: Time) {
        let reads = &mut self.reads;
        let has_leader = self.raw.raft.leader_id != raft::INVALID_ID;
        if has_leader && !reads.waiting.is_empty() && reads.retry_at.is_none_or(|at| at <= now) {
            reads.last_attempt += 1;
            reads.retry_at = Some(now + self.config.tick * RETRY_TICKS);
            let context = [&reads.context_prefix[..], &reads.last_attempt.to_be_bytes()].concat();
            self.raw.read_index(context);
        }
    }
}
