//! The way back to whoever asked. It travels with the request, from actor to actor.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::Error;

pub struct Reply<T>(oneshot::Sender<Result<T, Error>>);

/// The asker's end. It yields [`Error::Stopped`] if the [`Reply`] is dropped unanswered.
pub struct Pending<T>(oneshot::Receiver<Result<T, Error>>);

impl<T> Reply<T> {
    pub fn channel() -> (Self, Pending<T>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), Pending(receiver))
    }

    pub fn send(self, result: Result<T, Error>) {
        // The asker is free to have given up.
        let _ = self.0.send(result);
    }

    pub fn is_abandoned(&self) -> bool {
        self.0.is_closed()
    }
}

impl<T> Pending<T> {
    /// The answer if it has come, for callers that do not wait.
    pub fn try_take(&mut self) -> Option<Result<T, Error>> {
        self.0.try_recv().ok()
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx).map(|answer| answer.unwrap_or(Err(Error::Stopped)))
    }
}
