//! News of the commit index, for a follower that is not waiting for it. While writes follow each
//! other closely it is held back for a moment, and then rides on an append. The follower so applies
//! several writes in one wake-up, and has no notices to answer. Raft allows any message to be late
//! or lost, and takes a commit index only as a lower bound.

use std::collections::BTreeMap;
use std::time::Duration;

use quorate_messages::{MemberId, Time};
use raft::ProgressState;
use raft::eraftpb::{Message, MessageType};

use super::Core;

/// Writes that are closer than this are a stream, and a notice is held for this long.
const HOLD: Duration = Duration::from_millis(3);
/// Once it has been held for this long, the next append takes it along.
const RIDE_AFTER: Duration = Duration::from_micros(1500);

#[derive(Default)]
pub struct Notices {
    now: Time,
    peers: BTreeMap<MemberId, Follower>,
}

#[derive(Default)]
struct Follower {
    held: Option<(Message, Time)>,
    /// The highest commit index that it has been sent, and the last entry that it proposed.
    told: u64,
    awaits: u64,
    /// When it was last sent entries, and whether that was soon after the time before.
    fed_at: Option<Time>,
    is_streaming: bool,
}

impl Notices {
    pub fn proposed(&mut self, by: MemberId, last_index: u64) {
        self.peers.entry(by).or_default().awaits = last_index;
    }
}

impl Core {
    /// Set if [`Self::advance`] will have work by then without any input.
    pub fn advance_again_in(&self) -> Option<Duration> {
        self.notices.peers.values().any(|peer| peer.held.is_some()).then_some(HOLD)
    }

    pub(super) fn release_notices(&mut self, now: Time) {
        self.notices.now = now;
        let progress = self.raw.raft.prs();
        self.notices.peers.retain(|id, peer| peer.held.is_some() || progress.get(id.0).is_some());
        let overdue = |peer: &mut Follower| peer.held.take_if(|(_, since)| now - *since >= HOLD);
        for (notice, _) in Vec::from_iter(self.notices.peers.values_mut().filter_map(overdue)) {
            self.transmit(notice);
        }
    }

    pub(super) fn send_raft(&mut self, mut message: Message) {
        let (raft, now) = (&self.raw.raft, self.notices.now);
        let peer = self.notices.peers.entry(MemberId(message.to)).or_default();
        let held = peer.held.take();
        if message.msg_type != MessageType::MsgAppend {
            held.into_iter().for_each(|(notice, _)| self.transmit(notice));
            return self.transmit(message);
        }
        if !message.entries.is_empty() {
            peer.is_streaming = peer.fed_at.replace(now).is_some_and(|at| now - at < HOLD);
        }
        let can_wait = peer.is_streaming
            && peer.told >= peer.awaits.max(raft.pending_conf_index)
            && raft.prs().get(message.to).is_some_and(|p| p.state == ProgressState::Replicate);
        if can_wait && message.entries.is_empty() {
            peer.held = Some((message, held.map_or(now, |(_, since)| since)));
            return;
        }
        peer.held = held.filter(|(_, since)| can_wait && now - *since < RIDE_AFTER);
        if peer.held.is_some() {
            message.commit = peer.told.min(message.commit);
        }
        peer.told = message.commit;
        self.transmit(message);
    }
}
