//! Makes the connections of one thread take turns.
//!
//! One read can bring a thousand calls, and a call on another connection would wait for them all. So while
//! others use the thread too, a connection starts only a few calls before the thread looks at its sockets again.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

use super::input::POLL_FRAMES_MAX;

const TURN_CALLS: u64 = 16;
const TURN_FRAMES: usize = 64;
/// For so long after another connection's call, the thread counts as shared.
const SHARED_FOR: Duration = Duration::from_secs(1);

thread_local! {
    /// Of all connections. Their tasks stay on one thread.
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

pub struct Turns {
    own_calls: u64,
    /// When a turn was last full.
    other_calls: u64,
    turn_calls: u64,
    shared_until: Option<Instant>,
    /// Whether the last turn ended with calls perhaps still in h2.
    has_backlog: bool,
}

impl Turns {
    pub fn new() -> Self {
        let (own_calls, turn_calls, shared_until, has_backlog) = Default::default();
        Self { own_calls, other_calls: CALLS.get(), turn_calls, shared_until, has_backlog }
    }

    /// Returns how many frames it may read.
    pub fn begin(&mut self) -> usize {
        self.turn_calls = 0;
        match (std::mem::take(&mut self.has_backlog), self.shared_until) {
            // Calls in h2 are charged to no account, so no more are read until those have begun.
            (true, _) => 0,
            (false, Some(_)) => TURN_FRAMES,
            (false, None) => POLL_FRAMES_MAX,
        }
    }

    /// Returns whether that has ended the turn.
    pub fn add_call(&mut self) -> bool {
        CALLS.set(CALLS.get() + 1);
        (self.own_calls, self.turn_calls) = (self.own_calls + 1, self.turn_calls + 1);
        if !self.turn_calls.is_multiple_of(TURN_CALLS) {
            return false;
        }
        let (other_calls, now) = (CALLS.get() - self.own_calls, Instant::now());
        if other_calls != self.other_calls {
            (self.other_calls, self.shared_until) = (other_calls, Some(now + SHARED_FOR));
        }
        self.shared_until.take_if(|until| *until <= now);
        self.has_backlog = self.shared_until.is_some();
        self.has_backlog
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_turn_ends_only_while_another_connection_makes_calls() {
        let (mut flood, mut light) = (Turns::new(), Turns::new());
        let mut turn = |calls| (flood.begin(), (1..=calls).find(|_| flood.add_call()));
        assert_eq!(turn(1000), (POLL_FRAMES_MAX, None));
        assert!(!light.add_call());
        assert_eq!(
            [20, 4, 20].map(&mut turn),
            [(POLL_FRAMES_MAX, Some(16)), (0, None), (TURN_FRAMES, Some(16))]
        );
        tokio::time::advance(SHARED_FOR).await;
        assert_eq!([1000, 0].map(turn), [(0, None), (POLL_FRAMES_MAX, None)]);
    }
}
