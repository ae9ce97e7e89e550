//! What a procedure can see and do while it takes one step.

use std::sync::Arc;
use std::time::Duration;

use quorate_messages::apply::StoreStatus;
use quorate_messages::consensus::{Propose, RaftStatus, ReadBarrier};
use quorate_messages::membership::MembershipRequest;
use quorate_messages::peer::ForwardCall;
use quorate_messages::query::{Question, StoreQuery};
use quorate_messages::{Envelope, Reply};
use quorate_model::Error;
use quorate_model::access::Access;
use quorate_proto::quorate::{Cluster, command};
use quorate_runtime::{Fault, ReplyTo, Time};

use crate::config::Config;

/// How often a procedure looks again at what it waits for. Such waits are rare and short.
pub const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What the other actors have published. Read `store` first: the others then cover its applied index.
pub struct Observed {
    pub store: StoreStatus,
    pub cluster: Arc<Cluster>,
    pub access: Arc<Access>,
    pub raft: RaftStatus,
    /// Among this member's own callers.
    pub has_heavy_writers: bool,
    pub has_light_callers: bool,
    pub now: Time,
    /// Only to derive a new member's id.
    pub unix_time: Duration,
}

pub enum Effect {
    Barrier(ReadBarrier),
    Propose(Propose),
    Membership(Box<MembershipRequest>),
    Query(StoreQuery),
    Forward(ForwardCall),
    /// Answer the reply after this long.
    Timer(Duration, Reply<()>),
    /// An automatic promotion has ended. It is only to be measured.
    Promoted(Result<(), Error>),
    /// A peer has a light caller.
    LightPeer,
    Halt(Fault),
}

/// `S` is the steps of the procedure that is running.
pub struct StepContext<'a, S> {
    pub config: &'a Config,
    pub seen: &'a Observed,
    pub effects: &'a mut Vec<Effect>,
    pub mailbox: ReplyTo<S>,
}

impl<S: Send + Sync + 'static> StepContext<'_, S> {
    pub fn leads(&self) -> bool {
        self.seen.raft.leader == Some(self.config.id)
    }

    /// For a request of the cluster's own.
    pub fn envelope(&self) -> Envelope {
        Envelope::internal(self.seen.now + self.config.request_timeout)
    }

    pub fn after(&mut self, delay: Duration, step: S) {
        self.effects.push(Effect::Timer(delay, self.mailbox.reply(|_| step)));
    }

    pub fn propose(
        &mut self,
        command: command::Kind,
        then: impl FnOnce(Result<(), Error>) -> S + Send + Sync + 'static,
    ) {
        let reply = self.mailbox.reply(|outcome| then(outcome.map(drop)));
        let propose = Propose::internal(command, self.envelope().deadline, reply);
        self.effects.push(Effect::Propose(propose));
    }

    pub fn query(&mut self, question: Question) {
        self.effects.push(Effect::Query(StoreQuery { envelope: self.envelope(), question }));
    }

    pub fn ask_raft(&mut self, request: MembershipRequest) {
        self.effects.push(Effect::Membership(request.into()));
    }

    /// The context of a procedure that runs as a part of this one.
    pub fn nested<T: 'static>(&mut self, wrap: fn(T) -> S) -> StepContext<'_, T> {
        let outer = self.mailbox.clone();
        let mailbox = ReplyTo::new(move |step| outer.send(wrap(step)));
        StepContext { config: self.config, seen: self.seen, effects: self.effects, mailbox }
    }
}
