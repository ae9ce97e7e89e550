//! Makes the connections of one thread take turns.
//!
//! One read can bring a thousand calls, and a call on another connection would wait for them all. So while
//! others use the thread too, a connection starts only a few calls before the thread looks at its sockets again.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

const TURN_CALLS: u64 = 16;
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
}

impl Turns {
    pub fn new() -> Self {
        Self { own_calls: 0, other_calls: CALLS.get(), turn_calls: 0, shared_until: None }
    }

    pub fn begin(&mut self) {
        self.turn_calls = 0;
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
        self.shared_until.is_some_and(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_turn_ends_only_while_another_connection_makes_calls() {
        let (mut flood, mut light) = (Turns::new(), Turns::new());
        let mut turn = || {
            flood.begin();
            (1..=1000).find(|_| flood.add_call())
        };
        assert_eq!(turn(), None);
        assert!(!light.add_call());
        assert_eq!([turn(), turn()], [Some(TURN_CALLS); 2]);
        tokio::time::advance(SHARED_FOR).await;
        assert_eq!(turn(), None);
    }
}
