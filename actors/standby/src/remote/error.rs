//! How a call to another cluster fails, and whether it may have taken effect.

use std::error::Error as _;

use quorate_model::Error;
use tonic::{Code, Status};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RemoteError {
    /// The cluster has answered, and the call has had no effect.
    #[error(transparent)]
    Refused(Error),
    /// No member took the call, so it may be sent again.
    #[error("{0}")]
    NotSent(String),
    #[error("{0}")]
    UnknownOutcome(String),
}

impl From<Status> for RemoteError {
    fn from(status: Status) -> Self {
        let sources = || std::iter::successors(status.source(), |error| (*error).source());
        let cause = sources().last().map_or_else(|| status.message().into(), ToString::to_string);
        let cause = quorate_model::text::shorten(&cause);
        match Error::from_text(status.message()) {
            Some(Error::NoLeader | Error::NotForLearners | Error::Seeding) => Self::NotSent(cause),
            Some(error) if matches!(error.code(), Code::Unavailable | Code::DeadlineExceeded) => {
                Self::UnknownOutcome(cause)
            }
            Some(error) => Self::Refused(error),
            None if sources().any(|error| error.is::<tonic::ConnectError>()) => {
                Self::NotSent(cause)
            }
            None if cause == "raft proposal dropped" => Self::NotSent(cause),
            None if cause.starts_with("grpc: received message larger than max") => {
                Self::Refused(Error::RequestTooLarge)
            }
            None => Self::UnknownOutcome(cause),
        }
    }
}

impl From<RemoteError> for String {
    fn from(error: RemoteError) -> Self {
        error.to_string()
    }
}

impl RemoteError {
    pub(super) fn at(self, endpoint: &str) -> Self {
        match self {
            Self::Refused(_) => self,
            Self::NotSent(cause) => Self::NotSent(format!("{endpoint}: {cause}")),
            Self::UnknownOutcome(cause) => Self::UnknownOutcome(format!("{endpoint}: {cause}")),
        }
    }

    /// A token has expired, or authentication has been turned on since the login.
    pub(super) fn calls_for_a_login(&self) -> bool {
        use Error::{InvalidToken, OldAuthRevision, PermissionDenied, UserEmpty};
        matches!(self, Self::Refused(InvalidToken | OldAuthRevision | UserEmpty | PermissionDenied))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_that_certainly_had_no_effect_counts_as_refused_or_not_sent() {
        let of = |error: Error| RemoteError::from(Status::from(error));
        assert_eq!(of(Error::Corrupt), RemoteError::Refused(Error::Corrupt));
        assert!(matches!(of(Error::NoLeader), RemoteError::NotSent(_)));
        for error in [Error::Timeout, Error::Stopped, Error::LeaderChanged, Error::DeadlineExceeded]
        {
            assert!(matches!(of(error.clone()), RemoteError::UnknownOutcome(_)), "{error}");
        }
        let cut = RemoteError::from(Status::unavailable("connection reset"));
        assert_eq!(cut, RemoteError::UnknownOutcome("connection reset".into()));
    }
}
