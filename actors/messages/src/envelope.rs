//! What accompanies a request through every actor and across peers.

use std::time::Duration;

use prost::Message;
use quorate_model::{Author, Caller, ClientAddress};
use quorate_proto::quorate as wire;
use quorate_runtime::fairness::Share;
use quorate_runtime::{Time, Timeline, TraceContext};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub caller: Caller,
    pub client: ClientAddress,
    /// When a write was proposed, by that member's time of day. Until then it is zero.
    pub unix_ms: u64,
    pub trace: TraceContext,
    /// After this nobody waits for the cluster's agreement. A write may still take effect.
    pub deadline: Time,
    /// These two stay on this member.
    pub timeline: Timeline,
    pub share: Share,
}

impl Envelope {
    pub fn internal(deadline: Time) -> Self {
        let (client, unix_ms, trace, timeline, share) = Default::default();
        Self { caller: Caller::Internal, client, unix_ms, trace, deadline, timeline, share }
    }

    pub fn author(&self) -> Author {
        Author { unix_ms: self.unix_ms, user: self.caller.name().to_owned(), client: self.client }
    }

    pub fn to_wire(&self, now: Time) -> wire::Envelope {
        let mut client = Vec::with_capacity(self.client.encoded_len());
        self.client.encode_to(&mut client);
        let mut sent = wire::Envelope {
            client: client.into(),
            unix_ms: self.unix_ms,
            trace_state: self.trace.state(),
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
            client: ClientAddress::decode(&received.client),
            unix_ms: received.unix_ms,
            trace: TraceContext::from_wire(&received.trace).with_state(&received.trace_state),
            deadline: now + Duration::from_millis(received.timeout_ms),
            timeline: Timeline::default(),
            share: Share::default(),
        }
    }
}

/// The trace in an encoded `EntryHeader`, found without decoding the rest of it.
pub fn entry_trace(header: &[u8]) -> TraceContext {
    // Most headers lack the two bytes that begin a trace's field: its tag and its length.
    if !header.windows(2).any(|pair| pair == [4 << 3 | 2, 16 + 8]) {
        return TraceContext::NONE;
    }
    let envelope = TracedHeader::decode(header).ok().and_then(|header| header.envelope);
    envelope.map_or(TraceContext::NONE, |envelope| {
        TraceContext::from_wire(&envelope.trace).with_state(&envelope.trace_state)
    })
}

#[derive(Message)]
struct TracedHeader {
    #[prost(message, optional, tag = "3")]
    envelope: Option<TracedEnvelope>,
}

#[derive(Message)]
struct TracedEnvelope {
    #[prost(bytes = "vec", tag = "4")]
    trace: Vec<u8>,
    #[prost(string, tag = "9")]
    trace_state: String,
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
            let (client, unix_ms) = (ClientAddress::Unix, 5);
            let sent = Envelope { caller, client, unix_ms, trace, ..Envelope::internal(at(15)) };
            let received = Envelope::from_wire(sent.to_wire(at(10)), at(100));
            assert_eq!(received, Envelope { deadline: at(105), ..sent });
        }
    }

    #[test]
    fn an_entrys_trace_is_found_without_its_header_being_decoded() {
        for trace in [TraceContext::from_wire(&[7; 24]), TraceContext::NONE] {
            let envelope = Some(Envelope { trace, ..Envelope::internal(at(0)) }.to_wire(at(0)));
            let header = wire::EntryHeader { incarnation: 1, sequence: 2, envelope };
            assert_eq!(entry_trace(&header.encode_to_vec()), trace);
        }
    }
}
