//! Why a feed cannot go on.

use quorate_model::Error;
use quorate_standby::RemoteError;

pub const RESTORE_AGAIN: &str = "restore the target from a new backup, and feed it at once";

pub enum FeedError {
    /// It may pass.
    Unreachable(String),
    Fatal(String),
}

impl From<RemoteError> for FeedError {
    fn from(error: RemoteError) -> Self {
        match error {
            RemoteError::Refused(error) if error != Error::TooManyRequests => {
                Self::Fatal(error.to_string())
            }
            other => Self::Unreachable(other.to_string()),
        }
    }
}

impl From<FeedError> for String {
    fn from((FeedError::Unreachable(cause) | FeedError::Fatal(cause)): FeedError) -> Self {
        cause
    }
}

pub fn diverged(how: impl std::fmt::Display) -> FeedError {
    FeedError::Fatal(format!(
        "the target has diverged: {how}. Something else has written to it, or a lease has run out \
         there; {RESTORE_AGAIN}"
    ))
}
