//! What peers send, checked before raft sees it.

use bytes::Bytes;
use protobuf::Message as _;
use quorate_messages::consensus::PeerEvent;
use quorate_messages::snapshot::StagedSnapshot;
use quorate_model::{MemberId, Term};
use quorate_proto::quorate::Forward;
use quorate_proto::quorate::peer_message::Kind;
use quorate_runtime::{Fault, Time};
use raft::SnapshotStatus;
use raft::eraftpb::{Message, MessageType};

use super::Core;
use crate::{NUMBER_MAX, entries};

impl Core {
    pub(super) fn peer_event(&mut self, event: PeerEvent, now: Time) -> Result<(), Fault> {
        match event {
            PeerEvent::Received { from, messages, permit: _permit } => {
                self.leadership.heard_from(from, now);
                for message in messages {
                    match message {
                        Kind::Raft(encoded) => self.receive_raft(from, &encoded)?,
                        Kind::Forward(batch) => self.receive_forward(from, batch),
                        Kind::Declined(declined) => self.proposals.declined(declined),
                        // The transport serves these itself.
                        Kind::Call(_) | Kind::Answer(_) | Kind::Ping(_) | Kind::Pong(_) => {}
                    }
                }
            }
            PeerEvent::Unreachable(peer) => {
                self.raw.report_unreachable(peer.0);
                self.lost_contact(peer, now);
                self.proposals.may_be_lost |= self.status().leader == Some(peer);
            }
            PeerEvent::SnapshotSent { to, delivered } => {
                let status =
                    if delivered { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
                self.raw.report_snapshot(to.0, status);
                if !delivered {
                    self.leadership.joining.remove(&to);
                }
            }
            PeerEvent::SnapshotFetched { by, index } => self.member_is_joining(by, index),
            PeerEvent::SnapshotReceived { from, term, snapshot } => {
                self.receive_snapshot(from, term, snapshot);
            }
        }
        Ok(())
    }

    fn receive_raft(&mut self, from: MemberId, encoded: &Bytes) -> Result<(), Fault> {
        let message = Message::parse_from_carllerche_bytes(encoded).ok().filter(|message| {
            // A member that no longer leads passes a ReadIndex on, in the name of whoever asked.
            let is_relayed = message.msg_type == MessageType::MsgReadIndex && message.from != 0;
            (message.from == from.0 || is_relayed)
                && message.to == self.config.id.0
                && is_well_formed(message)
        });
        let Some(message) = message else {
            tracing::warn!(peer = %from, "ignored a malformed raft message");
            return Ok(());
        };

        if matches!(message.msg_type, MessageType::MsgAppend | MessageType::MsgHeartbeat) {
            self.leadership.leader_commit = message.commit.max(self.leadership.leader_commit);
        }
        let raft = &self.raw.raft;
        match message.msg_type {
            MessageType::MsgHeartbeat
                if message.term >= raft.term && message.commit > raft.raft_log.last_index() =>
            {
                return Err(Fault::new(format_args!(
                    "this member once acknowledged entry {}, but its log ends at {}: its data was \
                     wiped or replaced by an older copy, and it cannot rejoin under the same id",
                    message.commit,
                    raft.raft_log.last_index()
                )));
            }
            // Raft acknowledges whatever lies below the commit index without looking.
            MessageType::MsgAppend if message.term >= raft.term && self.contradicts(&message) => {
                return Err(Fault::new(format_args!(
                    "leader {from} has a different history from what this member has committed, \
                     so a member must have voted after losing its data; this member's data \
                     directory may hold writes that the others lack"
                )));
            }
            // The leader sends them again once this member has caught up with itself.
            MessageType::MsgAppend if !message.entries.is_empty() && self.is_backlogged() => {}
            MessageType::MsgReadIndex if self.is_quorum_with(MemberId(message.from)) => {
                self.answer_read(message);
            }
            // Raft would stay silent. Without pre-vote, a member that has not heard of the candidate
            // could then run ahead of it in terms for ever, and never give the vote that it needs.
            MessageType::MsgRequestVote if message.term < raft.term => {
                let (msg_type, term) = (MessageType::MsgRequestVoteResponse, raft.term);
                let (from, to) = (message.to, message.from);
                let refusal =
                    Message { msg_type, from, to, term, reject: true, ..Message::default() };
                self.raw.raft.msgs.push(refusal);
            }
            MessageType::MsgHeartbeatResponse => self.step_heartbeat_reply(message),
            MessageType::MsgTimeoutNow if !self.may_take_over() => {}
            MessageType::MsgTimeoutNow
            | MessageType::MsgRequestPreVoteResponse
            | MessageType::MsgRequestVoteResponse
                if self.would_lead_unsynced() => {}
            _ => self.step(message),
        }
        Ok(())
    }

    fn contradicts(&self, append: &Message) -> bool {
        let log = &self.raw.raft.raft_log;
        let entries = append.entries.iter().map(|entry| (entry.index, entry.term));
        let points = [(append.index, append.log_term)].into_iter().chain(entries);
        let mut committed = points.take_while(|(index, _)| *index <= log.committed);
        // Raft gives term 0 for an entry that has been trimmed.
        committed.any(|(index, term)| {
            term != 0 && log.term(index).is_ok_and(|own| own != 0 && own != term)
        })
    }

    pub(super) fn step(&mut self, message: Message) {
        if let Err(error) = self.raw.step(message) {
            tracing::debug!(%error, "raft refused a message");
        }
    }

    fn receive_forward(&mut self, from: MemberId, batch: Forward) {
        // Only the leader of the batch's term knows that it has not appended the batch already, so
        // nobody else may decline it. The sender learns the outcome from the log.
        let leads = self.is_leader() && batch.term == self.raw.raft.term;
        if leads && !batch.proposals.is_empty() && self.leadership.is_new_batch(from, &batch) {
            let first = self.raw.raft.raft_log.last_index() + 1;
            match self.append(batch) {
                Ok(()) => self.pacing.proposed(from, first..=self.raw.raft.raft_log.last_index()),
                Err(declined) => self.send(from, Kind::Declined(declined)),
            }
        }
    }

    /// A snapshot that raft does not want is dropped here, which removes its file.
    fn receive_snapshot(&mut self, from: MemberId, term: Term, staged: StagedSnapshot) {
        let is_in_range =
            (1..=NUMBER_MAX).contains(&term.0) && staged.index.0.max(staged.term.0) <= NUMBER_MAX;
        if !is_in_range || self.is_installing() {
            return;
        }
        let mut message = Message {
            msg_type: MessageType::MsgSnapshot,
            from: from.0,
            to: self.config.id.0,
            term: term.0,
            ..Message::new()
        };
        let metadata = message.mut_snapshot().mut_metadata();
        (metadata.index, metadata.term) = (staged.index.0, staged.term.0);
        metadata.set_conf_state(entries::conf_state(&staged.cluster));
        self.step(message);
        if self.raw.snap().is_some() {
            self.accepted_snapshot = Some(staged);
        }
    }

    pub(super) fn is_installing(&self) -> bool {
        self.accepted_snapshot.is_some() || self.persistence.has_snapshot()
    }
}

/// Raft trusts its input, and panics on some that no peer would send.
fn is_well_formed(message: &Message) -> bool {
    use MessageType::*;

    let Message { term, log_term, commit_term, index, commit, reject_hint, .. } = *message;
    match message.msg_type {
        _ if [term, log_term, commit_term, index, commit, reject_hint]
            .iter()
            .any(|n| *n > NUMBER_MAX) =>
        {
            false
        }
        _ if message.request_snapshot != 0 => false,
        MsgReadIndex => message.term == 0 && message.entries.len() == 1,
        MsgAppend => {
            let mut indexes = message.entries.iter().map(|entry| entry.index).zip(1..);
            let terms = message.entries.iter().map(|entry| entry.term);
            [1, log_term].into_iter().chain(terms).chain([term]).is_sorted()
                && indexes.all(|(own, n)| own == index + n)
        }
        MsgAppendResponse
        | MsgHeartbeat
        | MsgHeartbeatResponse
        | MsgReadIndexResp
        | MsgRequestVote
        | MsgRequestVoteResponse
        | MsgRequestPreVote
        | MsgRequestPreVoteResponse
        | MsgTimeoutNow => message.term > 0,
        _ => false,
    }
}
