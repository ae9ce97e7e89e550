//! What accompanies a request through every actor and across peers.

use std::time::Duration;

use quorate_proto::quorate as wire;

use crate::{Time, Timeline, TraceContext};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub caller: Caller,
    pub trace: TraceContext,
    /// After this nobody waits for the cluster's agreement. A write may still take effect.
    pub deadline: Time,
    /// Stays on this member.
    pub timeline: Timeline,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    Anonymous,
    /// Brought a token that is not valid. While authentication is off that does no harm.
    Rejected,
    /// A JWT cannot be called back, so it names the auth revision that it was issued at.
    User {
        name: String,
        jwt_revision: Option<u64>,
    },
    /// The cluster acting on its own behalf, as when a lease expires.
    Internal,
}

impl Envelope {
    pub fn internal(deadline: Time) -> Self {
        let (trace, timeline) = Default::default();
        Self { caller: Caller::Internal, trace, deadline, timeline }
    }

    pub fn to_wire(&self, now: Time) -> wire::Envelope {
        let mut sent = wire::Envelope {
            trace: self.trace.to_wire(),
            timeout_ms: u64::try_from((self.deadline - now).as_millis()).unwrap_or(u64::MAX),
            ..Default::default()
        };
        match &self.caller {
            Caller::Anonymous => {}
            Caller::Rejected => sent.rejected = true,
            Caller::User { name, jwt_revision } => {
                sent.user.clone_from(name);
                sent.jwt_revision = *jwt_revision;
            }
            Caller::Internal => sent.internal = true,
        }
        sent
    }

    pub fn from_wire(received: wire::Envelope, now: Time) -> Self {
        let caller = if received.internal {
            Caller::Internal
        } else if received.rejected {
            Caller::Rejected
        } else if received.user.is_empty() {
            Caller::Anonymous
        } else {
            Caller::User { name: received.user, jwt_revision: received.jwt_revision }
        };
        Self {
            caller,
            trace: TraceContext::from_wire(&received.trace),
            deadline: now + Duration::from_millis(received.timeout_ms),
            timeline: Timeline::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Time {
        Time(Duration::from_secs(seconds))
    }

    #[test]
    fn an_envelope_crosses_to_another_clock_whole() {
        let trace = TraceContext::from_wire(&[7; 24]);
        let user = Caller::User { name: "ops".into(), jwt_revision: Some(9) };
        for caller in [Caller::Anonymous, Caller::Rejected, Caller::Internal, user] {
            let sent = Envelope { caller: caller.clone(), trace, ..Envelope::internal(at(15)) };
            let received = Envelope::from_wire(sent.to_wire(at(10)), at(100));
            assert_eq!(received, Envelope { caller, trace, ..Envelope::internal(at(105)) });
        }
    }
}
