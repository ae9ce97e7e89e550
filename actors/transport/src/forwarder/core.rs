//! The forwarder as a state machine: calls, answers and time go in, and attempts come out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quorate_messages::consensus::RaftStatus;
use quorate_messages::peer::{ForwardCall, LeaderCall};
use quorate_model::{Error, MemberId, Term};
use quorate_proto::quorate::{leader_request, leader_response};
use quorate_runtime::{ReplyTo, Span, Time, one_way};

pub struct Config {
    pub id: MemberId,
    /// How long a peer gets to answer. It doubles each time that the same leader does not.
    pub first_timeout: Duration,
    /// Before asking again of a leader that was not ready.
    pub pause: Duration,
}

#[derive(Default)]
pub struct Effects {
    /// For this member's own actors, since it leads.
    pub local: Vec<LeaderCall>,
    pub remote: Vec<ForwardCall>,
    /// When [`Core::advance`] is due next.
    pub wake_at: Option<Time>,
}

/// The answer to an attempt, on its way through the forwarder's own mailbox.
pub struct Attempted {
    call: u64,
    attempt: u32,
    result: Result<leader_response::Kind, Error>,
}

one_way!(Attempted);

struct OpenCall {
    call: LeaderCall,
    attempts: u32,
    timeout: Duration,
    /// When the next attempt is made, unless this one is answered.
    due: Time,
    span: Span,
}

pub struct Core {
    config: Config,
    leader: (Option<MemberId>, Term),
    last_number: u64,
    calls: BTreeMap<u64, OpenCall>,
    due: BTreeSet<(Time, u64)>,
    mailbox: ReplyTo<Attempted>,
}

impl Core {
    pub fn new(config: Config, mailbox: ReplyTo<Attempted>) -> Self {
        let (leader, last_number, calls, due) = Default::default();
        Self { config, leader, last_number, calls, due, mailbox }
    }

    pub fn call(&mut self, call: LeaderCall, now: Time) {
        self.last_number += 1;
        let (timeout, span) = (self.first_timeout(&call), Span::default());
        let open = OpenCall { call, attempts: 0, timeout, due: now, span };
        self.schedule(self.last_number, open, now);
    }

    /// A new leader, or a new term, is asked at once.
    pub fn observe(&mut self, RaftStatus { leader, term, .. }: RaftStatus, now: Time) {
        if std::mem::replace(&mut self.leader, (leader, term)) != (leader, term) {
            self.due.clear();
            for (number, open) in std::mem::take(&mut self.calls) {
                let timeout = self.first_timeout(&open.call);
                self.schedule(number, OpenCall { timeout, ..open }, now);
            }
        }
    }

    pub fn attempted(&mut self, Attempted { call: number, attempt, result }: Attempted, now: Time) {
        // A success holds whichever attempt had it. A refusal may be overturned by a later attempt.
        if self.calls.get(&number).is_none_or(|open| open.attempts != attempt && result.is_err()) {
            return;
        }
        let mut open = self.take(number);
        open.span = Span::default();
        let is_renewal = matches!(open.call.request, leader_request::Kind::KeepAlive(_));
        match result {
            Err(Error::NotLeader | Error::Stopped) => {}
            // A refusal would end the client's stream, with all of its other renewals.
            Err(Error::TooManyRequests) if is_renewal => {}
            result => return open.call.reply.send(result),
        }
        open.timeout = self.first_timeout(&open.call);
        self.schedule(number, open, now + self.config.pause);
    }

    /// What is to be sent now. Call it after any input.
    pub fn advance(&mut self, now: Time) -> Effects {
        let mut effects = Effects::default();
        while let Some(&(_, number)) = self.due.first().filter(|(due, _)| *due <= now) {
            let open = self.take(number);
            if open.call.envelope.deadline <= now || open.call.reply.is_abandoned() {
                open.span.fail(Error::Timeout);
                open.call.reply.send(Err(Error::Timeout));
            } else {
                self.attempt(number, open, now, &mut effects);
            }
        }
        Effects { wake_at: self.due.first().map(|(due, _)| *due), ..effects }
    }

    fn attempt(&mut self, number: u64, mut open: OpenCall, now: Time, effects: &mut Effects) {
        let Some(leader) = self.leader.0 else {
            // Looked at again by then, in case its client has left.
            return self.schedule(number, open, now + self.config.first_timeout);
        };
        open.attempts += 1;
        let attempt = open.attempts;
        let mut call = LeaderCall {
            envelope: open.call.envelope.clone(),
            request: open.call.request.clone(),
            reply: self.mailbox.reply(move |result| Attempted { call: number, attempt, result }),
        };
        let due = if leader == self.config.id {
            effects.local.push(call);
            // Nothing is lost on the way to this member's own actors.
            open.call.envelope.deadline
        } else {
            open.span = call.envelope.trace.span("peer.forward");
            call.envelope.trace = open.span.context();
            effects.remote.push(ForwardCall { to: leader, call });
            let timeout = open.timeout;
            open.timeout *= 2;
            now + timeout
        };
        self.schedule(number, open, due);
    }

    /// The coordinator takes up to an election timeout to refuse a change of membership.
    fn first_timeout(&self, call: &LeaderCall) -> Duration {
        match call.request {
            leader_request::Kind::Members(_) => 2 * self.config.first_timeout,
            _ => self.config.first_timeout,
        }
    }

    fn schedule(&mut self, number: u64, mut open: OpenCall, due: Time) {
        open.due = due.min(open.call.envelope.deadline);
        self.due.insert((open.due, number));
        self.calls.insert(number, open);
    }

    fn take(&mut self, number: u64) -> OpenCall {
        let open = self.calls.remove(&number).expect("the call is open");
        self.due.remove(&(open.due, number));
        open
    }
}
