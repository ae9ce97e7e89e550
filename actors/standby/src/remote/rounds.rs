//! Lets many callers share one request, without giving any of them an answer from before it asked.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Mutex;

pub struct Rounds<T> {
    begun: AtomicU64,
    /// Held during a round. It has the last one's number and answer.
    last: Mutex<Option<(u64, T)>>,
}

impl<T> Default for Rounds<T> {
    fn default() -> Self {
        Self { begun: AtomicU64::new(0), last: Mutex::new(None) }
    }
}

impl<T: Clone> Rounds<T> {
    /// The answer of a round that begins after this call does.
    pub async fn next(&self, request: impl Future<Output = T>) -> T {
        let earlier = self.begun.load(Ordering::SeqCst);
        let mut last = self.last.lock().await;
        if let Some((_, answer)) = last.as_ref().filter(|(round, _)| *round > earlier) {
            return answer.clone();
        }
        let round = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
        last.insert((round, request.await)).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn those_who_arrive_during_a_round_share_the_next() {
        let rounds = Rounds::default();
        let ask = |answer| {
            rounds.next(async move {
                tokio::task::yield_now().await;
                answer
            })
        };
        assert_eq!(tokio::join!(biased; ask(1), ask(2), ask(3)), (1, 2, 2));
    }
}
