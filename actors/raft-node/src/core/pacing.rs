//! While writes follow each other closely, a leader holds some appends back for up to 3 ms, so that
//! its followers wake and sync once for several writes.
//!
//! The followers with the most on disk, as many as a quorum needs, are *needed*, and the others are
//! *spare*. A *commit notice* is an append without entries, which only carries a new commit index.
//!
//! - A needed follower gets each entry at once, so no write waits. Its commit notices are held, and
//!   the entries that pass them carry the old commit index. So it applies several writes together.
//! - A spare follower's entries are held too, so it syncs several together. When they leave it races
//!   the others for the latest, and takes the place of a needed follower that it overtakes.
//!
//! With a write every millisecond:
//!
//! ```text
//! time   write   to the needed follower    to the spare follower
//! 0 ms   3       entry 3, then commit 3    entry 3, then commit 3      not a stream yet
//! 1 ms   4       entry 4                   held
//! 2 ms   5       entry 5, still commit 3   held
//! 3 ms   6       entry 6 with commit 5     entries 4, 5 and 6          held for over 1.5 ms
//! 6 ms           commit 6                  commit 6                    the timer
//! ```
//!
//! Nothing is held from a follower that waits for a write of its own, and any other message, such as
//! the answer to a read, takes along what was held. Nor does a follower answer a commit notice, which
//! would wake the leader only to repeat its last acknowledgement.
//!
//! # Safety
//!
//! Raft allows any message to be late, and takes a commit index only as a lower bound, with one
//! exception. A change of membership takes effect on a member when it learns of the commit, and the
//! quorums of two memberships are sure to overlap only if those are one change apart. So a follower
//! must learn that one change has committed no later than it gets the next. Otherwise it would be two
//! changes behind its log, and could be elected by a quorum that shares no member with the leader's.
//!
//! Hence the condition `sent_commit >= pending_conf_index`: nothing is held from a follower, and no
//! commit index is lowered, until it has been sent the commit of the latest change.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use quorate_model::MemberId;
use quorate_runtime::Time;
use raft::ProgressState;
use raft::eraftpb::{Message, MessageType};

use super::Core;

/// Writes that are closer than this are a stream, and a message is held for this long. So this is
/// also what a write can lose when a needed follower stalls.
const HOLD: Duration = Duration::from_millis(3);
/// Once a message has been held for this long, the next entries take it along.
const PIGGYBACK_AFTER: Duration = Duration::from_micros(1500);

#[derive(Default)]
pub struct Pacing {
    now: Time,
    peers: BTreeMap<MemberId, Follower>,
    /// The term and index that this member last acknowledged, and when.
    acknowledged: ((u64, u64), Time),
}

#[derive(Default)]
struct Follower {
    /// Appends, oldest first. Only the last can be a commit notice.
    held: Vec<Message>,
    held_since: Option<Time>,
    /// The commit index in the last append that it has been sent.
    sent_commit: u64,
    /// The last entries that it forwarded. Its clients wait until it hears of their commit.
    first_proposed: u64,
    last_proposed: u64,
    /// When it last had entries coming, and whether that was soon after the time before.
    last_entries_at: Option<Time>,
    is_streaming: bool,
    is_needed: bool,
}

impl Follower {
    fn has_waited(&self, time: Duration, now: Time) -> bool {
        self.held_since.is_some_and(|since| now - since >= time)
    }

    fn release(&mut self) -> Vec<Message> {
        self.held_since = None;
        self.sent_commit = self.held.last().map_or(self.sent_commit, |last| last.commit);
        std::mem::take(&mut self.held)
    }

    /// Takes an append, and returns those that leave now.
    fn pace(&mut self, mut append: Message, may_wait: bool, now: Time) -> Vec<Message> {
        let has_entries = !append.entries.is_empty();
        if has_entries {
            self.is_streaming = self.last_entries_at.replace(now).is_some_and(|at| now - at < HOLD);
        }
        let waits = may_wait
            && self.is_streaming
            && !(has_entries && self.has_waited(PIGGYBACK_AFTER, now));
        let notice = self.held.pop_if(|last| last.entries.is_empty());
        if waits && !(has_entries && self.is_needed) {
            self.held_since.get_or_insert(now);
            self.held.push(append);
            return Vec::new();
        }
        if let Some(notice) = notice.filter(|_| waits && self.held.is_empty()) {
            self.held.push(notice);
            append.commit = append.commit.min(self.sent_commit);
            return vec![append];
        }
        self.held.push(append);
        self.release()
    }
}

impl Pacing {
    pub fn proposed(&mut self, by: MemberId, indexes: RangeInclusive<u64>) {
        let peer = self.peers.entry(by).or_default();
        (peer.first_proposed, peer.last_proposed) = indexes.into_inner();
    }
}

impl Core {
    /// How long until the oldest held append is due.
    pub(super) fn next_release_in(&self) -> Option<Duration> {
        let oldest = self.pacing.peers.values().filter_map(|peer| peer.held_since).min()?;
        Some(oldest + HOLD - self.pacing.now)
    }

    pub(super) fn release_overdue(&mut self, now: Time) {
        self.pacing.now = now;
        let (peers, progress) = (&mut self.pacing.peers, self.raw.raft.prs());
        peers.retain(|id, peer| !peer.held.is_empty() || progress.get(id.0).is_some());
        let overdue = peers.values_mut().filter(|peer| peer.has_waited(HOLD, now));
        for message in Vec::from_iter(overdue.flat_map(Follower::release)) {
            self.transmit(message);
        }
    }

    /// The needed followers are those with the most on disk. A tie goes to one that gets its entries
    /// at once anyway, and otherwise changes nothing.
    ///
    /// Before them all comes a follower that has forwarded every write that is in flight. It cannot
    /// answer its clients before it has synced those, so nobody gains by another that syncs them sooner.
    pub(super) fn choose_needed_followers(&mut self) {
        if !self.is_leader() {
            return;
        }
        let mut voters = Vec::from_iter(self.followers());
        let (peers, log) = (&mut self.pacing.peers, &self.raw.raft.raft_log);
        let in_flight = (log.committed + 1, log.last_index());
        voters.sort_by_key(|(matched, id)| {
            let peer = peers.get(id);
            let is_sole_writer =
                peer.is_some_and(|peer| (peer.first_proposed, peer.last_proposed) == in_flight);
            let claim = peer.map(|peer| (peer.sent_commit < peer.last_proposed, peer.is_needed));
            (Reverse((is_sole_writer, *matched, claim)), *id)
        });
        peers.values_mut().for_each(|peer| peer.is_needed = false);
        for (_, id) in voters.iter().take(raft::majority(voters.len() + 1) - 1) {
            peers.entry(*id).or_default().is_needed = true;
        }
    }

    /// The first may have been lost. The leader then asks again after each heartbeat, and is answered.
    fn repeats_acknowledgement(&mut self, message: &Message) -> bool {
        if message.msg_type != MessageType::MsgAppendResponse || message.reject {
            return false;
        }
        let (point, now) = ((message.term, message.index), self.pacing.now);
        let (last, at) = self.pacing.acknowledged;
        let repeats = point == last && now - at < self.config.tick / 2;
        if !repeats {
            self.pacing.acknowledged = (point, now);
        }
        repeats
    }

    pub(super) fn send_raft(&mut self, message: Message) {
        if self.repeats_acknowledgement(&message) {
            return;
        }
        let (raft, now) = (&self.raw.raft, self.pacing.now);
        let peer = self.pacing.peers.entry(MemberId(message.to)).or_default();
        if message.msg_type != MessageType::MsgAppend {
            peer.release().into_iter().for_each(|held| self.transmit(held));
            return self.transmit(message);
        }
        // This is the safety condition that the opening explains.
        let knows_membership = peer.sent_commit >= raft.pending_conf_index;
        let may_wait = knows_membership
            && peer.sent_commit >= peer.last_proposed
            && raft.prs().get(message.to).is_some_and(|p| p.state == ProgressState::Replicate);
        peer.pace(message, may_wait, now).into_iter().for_each(|append| self.transmit(append));
    }
}
