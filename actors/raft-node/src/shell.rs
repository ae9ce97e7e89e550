//! Runs the [`Core`] as an actor.

use actix::prelude::*;
use quorate_messages::apply::Committed;
use quorate_messages::consensus::{
    Close, HandOver, PeerEvent, Propose, RaftStatus, ReadBarrier, StoreProgress,
};
use quorate_messages::lease::Leading;
use quorate_messages::membership::MembershipRequest;
use quorate_messages::peer::ToPeer;
use quorate_runtime::{Clock, Halt, Inbox, Lifeline, Metrics, one_way, receives, receives_batches};
use tokio::sync::watch;

use crate::log::{LogEvent, LogRequest};
use crate::metrics::RaftMetrics;
use crate::{Core, Effect, Input, Timer};

pub struct Outputs {
    pub transport: Inbox<ToPeer>,
    pub log_writer: Inbox<LogRequest>,
    pub applier: Inbox<Committed>,
    pub lessor: Inbox<Leading>,
    pub status: watch::Sender<RaftStatus>,
}

pub struct RaftNode {
    core: Core,
    outputs: Outputs,
    clock: Clock,
    metrics: RaftMetrics,
    lifeline: Lifeline,
}

impl RaftNode {
    pub fn new(core: Core, outputs: Outputs, clock: Clock, metrics: &Metrics, halt: &Halt) -> Self {
        let (metrics, lifeline) = (RaftMetrics::new(metrics), halt.lifeline("raft node"));
        Self { core, outputs, clock, metrics, lifeline }
    }

    fn step(&mut self, input: Input, ctx: &mut Context<Self>) {
        match self.core.handle(input, self.clock.now()) {
            Ok(effects) => effects.into_iter().for_each(|effect| self.carry_out(effect, ctx)),
            Err(fault) => self.lifeline.fail(fault, ctx),
        }
    }

    fn carry_out(&self, effect: Effect, ctx: &mut Context<Self>) {
        match effect {
            Effect::Peer(message) => self.outputs.transport.do_send(message),
            Effect::Apply(committed) => self.outputs.applier.do_send(committed),
            Effect::Lessor(leading) => self.outputs.lessor.do_send(leading),
            Effect::Log(request) => {
                if let LogRequest::Trim(through) = request {
                    self.metrics.trimmed(through);
                }
                self.outputs.log_writer.do_send(request);
            }
            Effect::Publish(status) => {
                let changed = self.outputs.status.send_if_modified(|published| {
                    let before = std::mem::replace(published, status);
                    (before.leader, before.term) != (status.leader, status.term)
                });
                self.metrics.observe(&self.core, changed);
            }
            Effect::Timer(timer, delay) if delay.is_zero() => ctx.notify(timer),
            Effect::Timer(timer, delay) => _ = ctx.notify_later(timer, delay),
            Effect::LateHeartbeat(took) => self.metrics.late_heartbeat(took),
        }
    }
}

one_way!(Timer);
receives_batches!(RaftNode: Propose, ReadBarrier);
receives!(RaftNode: Propose, PeerEvent, LogEvent, StoreProgress, HandOver, MembershipRequest, Close);

impl Actor for RaftNode {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.step(Input::Start, ctx);
    }
}

/// Implements handlers that give a message to the core.
macro_rules! inputs {
    ($($message:ty => $wrap:expr;)+) => {
        $(impl Handler<$message> for RaftNode {
            type Result = ();

            fn handle(&mut self, message: $message, ctx: &mut Context<Self>) {
                self.step($wrap(message), ctx);
            }
        })+
    };
}

inputs! {
    Propose => |mut propose: Propose| {
        propose.waiter.envelope.unix_ms = Clock::since_unix_epoch().as_millis() as u64;
        Input::Propose(propose)
    };
    ReadBarrier => Input::Barrier;
    MembershipRequest => |request| Input::Membership(Box::new(request));
    PeerEvent => Input::Peer;
    LogEvent => Input::Log;
    StoreProgress => Input::Store;
    HandOver => |HandOver(reply)| Input::HandOver(reply);
    Close => |Close(reply)| Input::Close(reply);
    Timer => Input::Timer;
}
